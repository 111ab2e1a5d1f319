"""Percentiles, and the noise of timings: 95% intervals for small samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

# Two single runs of one command differ by up to this factor. It stands in where there are too few repeats.
SINGLE_RUN_NOISE = 1.35
# Student's t at 97.5%, for 1 to 9 degrees of freedom.
_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)


@dataclass(frozen=True)
class Sample:
    mean: float
    deviation: float = 0.0
    count: int = 1

    @classmethod
    def of(cls, values: Sequence[float]) -> "Sample":
        mean, count = fmean(values), len(values)
        return cls(mean, math.dist(values, [mean] * count) / math.sqrt(max(count - 1, 1)), count)

    @property
    def margin(self) -> float:
        """Half the width of the mean's interval."""
        return _t_value(self.count - 1) * self.deviation / math.sqrt(self.count)

    @property
    def single_margin(self) -> float:
        """How far one more value may lie from the mean."""
        return self.margin * math.sqrt(self.count + 1)


def _t_value(degrees: float) -> float:
    whole = max(1, int(degrees))
    return _T[whole - 1] if whole <= len(_T) else 1.96 + 2.372 / whole + 3.1 / whole**2


def difference_margin(a: Sample, b: Sample) -> float:
    """Half the width of Welch's interval for the difference of two means."""
    if min(a.count, b.count) == 1:
        # A lone figure is taken to vary as the other side's do.
        return max(a, b, key=lambda sample: sample.count).single_margin
    var_a, var_b = a.deviation**2 / a.count, b.deviation**2 / b.count
    spread = var_a**2 / (a.count - 1) + var_b**2 / (b.count - 1)
    return _t_value((var_a + var_b) ** 2 / spread) * math.sqrt(var_a + var_b) if spread else 0.0


def percentile(ordered: Sequence[float], percent: float) -> float:
    """By linear interpolation, as NumPy and the pipeline do it."""
    position = (len(ordered) - 1) * min(max(percent, 0), 100) / 100
    below = int(position)
    above = min(below + 1, len(ordered) - 1)
    return ordered[below] + (ordered[above] - ordered[below]) * (position - below)
