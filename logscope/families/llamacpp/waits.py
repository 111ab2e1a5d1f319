"""How long requests waited for a slot or were held up, where the log shows that only by their order and times."""

import math
from collections import deque
from dataclasses import dataclass, field

from logscope.families.llamacpp.saturation import HANDOVER_S
from logscope.families.llamacpp.tables import Timing
from logscope.tables.core import Request

_MOST_KEPT = 128
_USUAL_BATCH = 2048
_LEAST_STEPS_EARLY = 2
_LONG_PROMPT = 64  # tokens; fewer take about as long as one step of generation
_LEAST_STEPS_HELD = 4
_STAMP_S = 1  # Ollama's HTTP lines have whole seconds


@dataclass(slots=True)
class Arrivals:
    """llama-server gives a task its id on arrival, and uses up another with each decoding step.

    So the gap between two tasks' ids is the number of steps between their arrivals, and the timings of the tasks that
    held the slot meanwhile say when that was. What else takes an id, such as /metrics, makes a wait seem shorter.
    """

    phases: dict[int, deque[tuple[float, float, int]]] = field(default_factory=dict)  # by slot: from, to and steps
    last: tuple[int, float, float] = (-1, -math.inf, math.inf)  # the latest task to start, its arrival and its start

    def worked(self, slot: int, start_s: float, end_s: float, block: Timing, n_batch: int | None) -> None:
        """A task with no timings has steps that are not known, and is passed over."""
        phases = self.phases.setdefault(slot, deque(maxlen=_MOST_KEPT))
        read_s = start_s + (block.prompt_ms or 0) / 1000
        phases.append((start_s, read_s, math.ceil((block.prompt_tokens or 0) / (n_batch or _USUAL_BATCH))))
        phases.append((read_s, end_s, max(0, (block.eval_tokens or 1) - 1 - (block.draft_accepted or 0))))

    def wait_s(self, task: int, slot: int, now_s: float, *, is_beside_another: bool) -> float:
        (before, before_s, started_s), phases = self.last, self.phases.get(slot)
        steps, arrival_s, wait_s = task - before - 1, now_s, 0.0
        if phases and 0 <= now_s - phases[-1][1] <= HANDOVER_S and steps >= 0:
            arrival_s = _after(phases, before_s, steps) or now_s
            wait_s = now_s - arrival_s
        else:
            self.phases.pop(slot, None)  # the slot was free, so no later task came before this
            if steps in (0, 1) and now_s > started_s and is_beside_another:  # it came during that one's first batch
                arrival_s = (started_s + now_s) / 2 if steps else before_s
        if steps >= 0:
            self.last = (task, arrival_s, now_s)
        return wait_s


def _after(phases: deque[tuple[float, float, int]], at_s: float, steps: float) -> float | None:
    """When so many steps had passed. None if that is about the end, as for a client that awaits each answer."""
    found = None if steps else at_s
    at_s, steps = max(at_s, phases[0][0]), max(steps - 0.5, 0)
    for from_s, to_s, count in phases:
        if to_s > max(at_s, from_s) and count:
            step_s, from_s = (to_s - from_s) / count, max(from_s, at_s)
            if found is None and steps * step_s <= to_s - from_s:
                found = from_s + steps * step_s
            steps -= (to_s - from_s) / step_s
    return found if -steps >= _LEAST_STEPS_EARLY else None


@dataclass(slots=True)
class LongPrompts:
    """All slots share each batch, so while one reads a long prompt the others make a token for each batch."""

    read: deque[tuple[float, float, int]] = field(default_factory=lambda: deque(maxlen=_MOST_KEPT))

    def add(self, start_s: float, block: Timing) -> None:
        if (block.prompt_tokens or 0) >= _LONG_PROMPT and (block.concurrency or 1) > 1 and block.prompt_ms:
            self.read.append((start_s, start_s + block.prompt_ms / 1000, block.prompt_tokens or 0))

    def hold_up(self, row: Request, start_s: float) -> None:
        if not (self.read and row.generation_ms and (row.output_tokens or 0) > 1):
            return
        at_s = start_s + (row.prompt_ms or 0) / 1000
        end_s, held_s, longest = at_s + row.generation_ms / 1000, 0.0, 0
        for from_s, to_s, tokens in sorted(one for one in self.read if one[1] > at_s and start_s != one[0] < end_s):
            if (seconds := min(to_s, end_s) - max(from_s, at_s)) > 0:
                at_s, held_s, longest = to_s, held_s + seconds, max(longest, tokens)
        step_s = (row.generation_ms / 1000 - held_s) / (row.output_tokens or 1)
        if held_s > _LEAST_STEPS_HELD * step_s:
            row.held_ms, row.held_by_tokens = round((held_s - step_s) * 1000, 3), longest


@dataclass(slots=True)
class Turns:
    """Ollama logs only each request's end and total. One that began while all slots were taken had to wait."""

    ends_s: list[float] = field(default_factory=list)  # of each slot's latest request

    def wait_s(self, start_s: float, end_s: float, slots: int) -> float:
        free = [seconds for seconds in self.ends_s if seconds <= start_s + _STAMP_S]
        taken = max(free) if free else min(self.ends_s) if len(self.ends_s) >= slots else None
        if taken is not None:
            self.ends_s.remove(taken)
        self.ends_s.append(end_s)
        return 0 if free or taken is None else max(0, min(taken, end_s - _STAMP_S / 3) - start_s)


def whole_load_s(ready_s: float, logged_s: float, first: Request) -> float | None:
    """Ollama times only its runner's start. The request that asked for the model also waited for what came before."""
    end_s, total_s = first.end_s or 0, (first.total_ms or 0) / 1000
    earliest_s, latest_s = max(end_s, ready_s), min(end_s + _STAMP_S, ready_s - logged_s + total_s)
    return ready_s - ((earliest_s + latest_s) / 2 - total_s) if earliest_s <= latest_s else None
