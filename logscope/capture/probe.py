"""A short measure of this machine's speed at this moment, to hold a log's timings against a later replay's."""

import subprocess
import sys
import time
from math import sqrt
from statistics import median

_SECONDS = 0.3


def probe_ms() -> float | None:
    """More is slower. It runs in a process of its own, so that NumPy's threads end with it."""
    try:
        return float(subprocess.check_output([sys.executable, "-P", __file__], timeout=10, stderr=subprocess.DEVNULL))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _measure() -> float:
    """Reading a prompt multiplies matrices, and generating reads memory. This is the geometric mean of the two."""
    import numpy as np

    square, weights = np.ones((512, 512), np.float32), np.ones((4096, 4096), np.float32)
    times: tuple[list[float], list[float]] = [], []
    end = time.perf_counter() + _SECONDS
    while time.perf_counter() < end:
        for taken, (a, b) in zip(times, ((square, square), (weights, weights[0])), strict=True):
            started = time.perf_counter()
            a @ b
            taken.append(time.perf_counter() - started)
    return 1000 * sqrt(median(times[0]) * median(times[1]))


if __name__ == "__main__":
    print(f"{_measure():.4f}")
