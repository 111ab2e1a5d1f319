"""llama-server's tasks become requests. The lines of one request are scattered, and their order differs by era."""

from dataclasses import dataclass

from logscope.diagnose.findings import quote
from logscope.families.llamacpp.saturation import Saturation
from logscope.families.llamacpp.tables import LlamaConfig, Timing
from logscope.runs.requests import Moment, Requests, outcome_of
from logscope.tables.core import Request

# Programs that run llama-server behind a server of their own, whose lines are the requests.
FRONTS = ("ollama", "lmstudio")
# An ended task is held for the timings, error, cancellation and HTTP line that may follow its release.
_MOST_ENDED = 64
_MOST_WAITING = 10_000
_ANSWER_WITHIN_LINES = 500
_WAIT_MS = 1000
_LEAST_STEPS = 8


@dataclass(slots=True)
class Task:
    request: Request
    block: Timing | None = None
    progress: tuple[int, float, str] | None = None  # its last such line, the seconds so far, and what it was at
    has_ended: bool = False
    is_answered: bool = False  # by an HTTP line with an error
    is_row: bool = True  # not where it is part of another request, or none at all

    @property
    def is_timed(self) -> bool:
        return self.block is not None and self.block.total_ms is not None

    @property
    def is_embedding(self) -> bool:
        """A request to embed is a task for each of its inputs."""
        return self.request.outcome == "ok" and not self.is_timed


class Tasks:
    def __init__(self, config: LlamaConfig, requests: Requests) -> None:
        self.config, self.requests = config, requests
        self.live: dict[int, Task] = {}  # waiting or in a slot, by id
        self.ended: dict[int, Task] = {}  # the oldest first; one that never got an id gets a key of its own
        self.in_slot: dict[int, Task] = {}
        self.last_in_slot: dict[int, Task] = {}
        self.saturation = Saturation()
        self.has_tasks = self.has_answers = False
        self._unnumbered = -(10**18)  # below any id that a line can hold

    def _task(self, number: int | None, line: int, moment: Moment = (None, None)) -> tuple[int, Task]:
        is_numbered = number is not None
        if number is None:
            number = self._unnumbered = self._unnumbered - 1
        task = self.live.get(number) or self.ended.get(number)
        if task is None:
            request = Request(self.config.run_id, line, start_s=moment[0], started_at=moment[1], total_has_wait=False)
            task = self.live[number] = Task(request)
            if is_numbered:
                request.task, self.has_tasks = number, True
        return number, task

    def queued(self, number: int, line: int, moment: Moment) -> None:
        self._task(number, line, moment)
        if len(self.live) > _MOST_WAITING:
            self._lost(next(iter(self.live.values())), line, None)

    def started(self, slot: int, block: Timing, line: int, moment: Moment, *, is_child: bool) -> None:
        assert block.task is not None
        if slot in self.in_slot:
            self._lost(self.in_slot[slot], line, moment[0])
        used = self.ended.get(block.task) or self.live.get(block.task)
        if used and used.request.slot is not None:  # another process counts from the same number
            self._lost(used, line, moment[0])
            self._emit(self.ended.pop(block.task))
        _, task = self._task(block.task, line, moment)
        request, now_s = task.request, moment[0]
        if request.line_no != line and request.start_s is not None and now_s is not None and now_s >= request.start_s:
            request.queue_ms, request.total_has_wait = round((now_s - request.start_s) * 1000, 3), True
        request.slot, task.block, task.is_row = slot, block, not is_child
        self.in_slot[slot] = task
        if now_s is not None and (slots := self.config.n_slots):
            has_waited = _has_waited(request, self.last_in_slot.get(slot))
            self.saturation.taken(
                request, line, now_s, free=slots - len(self.in_slot), slots=slots, has_waited=has_waited
            )
        self.last_in_slot[slot] = task

    def at_work(self, number: int, slot: int, line: int) -> Task:
        """An excerpt may begin in the middle of a task."""
        _, task = self._task(number, line)
        if not task.has_ended and task.request.slot is None:
            if slot in self.in_slot:
                self._lost(self.in_slot[slot], line, None)
            task.request.slot, self.in_slot[slot] = slot, task
        return task

    def timed(self, block: Timing, line: int, moment: Moment) -> None:
        number, task = self._task(block.task, line)
        task.block, task.request.slot = block, block.slot
        if not task.has_ended:
            self._end(number, task, line, moment[0], "ok")

    def released(self, slot: int, block: Timing, line: int, moment: Moment, *, logs_cancels: bool) -> None:
        number, task = self._task(block.task, line)
        task.block, task.request.slot = block, slot
        if self.in_slot.pop(slot, None) and moment[0] is not None:
            self.saturation.freed(line, moment[0])
        if not task.has_ended:
            # Servers that log no cancellation print their timings first, so tokens without them were cut short.
            has_generated = (block.context_tokens or 0) > (block.full_prompt_tokens or block.context_tokens or 0)
            self._end(number, task, line, moment[0], "cancelled" if has_generated and not logs_cancels else "ok")

    def cancelled(self, number: int, line: int, moment: Moment) -> None:
        """The server also cancels a task that has just failed or finished, and a status query that timed out."""
        is_known = number in self.live or number in self.ended
        if is_known or self.in_slot or not self.has_tasks:
            number, task = self._task(number, line)
            if not task.has_ended:
                self._end(number, task, line, moment[0], "cancelled")

    def failed(self, number: int | None, line: int, moment: Moment, status: int | None, reason: str | None) -> None:
        number, task = self._task(number, line, moment)
        if not task.has_ended:
            self._end(number, task, line, moment[0], "failed")
        _blame(task.request, line, status, reason)

    def answer_failed(self, line: int, moment: Moment, status: int, reason: str) -> None:
        """The error is in the answer of the task that has just ended."""
        task = next(reversed(self.ended.values()), None)
        if task and task.request.error is None and _is_near(task, line):
            _blame(task.request, line, status, reason)
        else:
            self.failed(None, line, moment, status, reason)

    def answered(self, line: int, moment: Moment, status: int, *, is_work: bool) -> None:
        """An HTTP line names no task. One below 400 may come at a stream's start or end, and so places none."""
        if status < 400:
            if is_work:
                self.has_answers = True
            if is_work and not self.has_tasks:
                number, task = self._task(None, line)
                self._end(number, task, line, moment[0], "ok")
            return
        near = [task for task in self.ended.values() if not task.is_answered and _is_near(task, line)]
        faulty = [task for task in near if task.request.outcome in ("refused", "failed")]
        unexplained = [task for task in near if not task.is_timed and task.request.task is not None]
        candidates = [task for task in faulty if task.request.status == status] or faulty or unexplained[-1:]
        if not is_work:
            if faulty and faulty[-1].request.slot is None and line - (faulty[-1].request.end_line_no or 0) <= 2:
                faulty[-1].is_answered, faulty[-1].is_row = True, False
        elif candidates:
            candidates[0].is_answered = True
            _blame(candidates[0].request, line, status, candidates[0].request.error)
        else:
            self.failed(None, line, moment, status, None)
            self.ended[self._unnumbered].is_answered = True

    def take(self, answer: Request) -> Request | None:
        """For a program in front of the server, which has a row of its own: the task behind its answer.

        A task that ended before a later one began has had its answer, or was one of several for the same.
        """
        tasks = [task for task in self.ended.values() if task.is_row and not task.is_embedding]
        if not tasks and answer.outcome != "ok" and answer.outcome != "refused":  # the engine died under it
            tasks = [task for task in self.in_slot.values() if task.is_row][:1]
        if not tasks or "embed" in (answer.route or ""):
            return None
        while len(tasks) > 1 and (tasks[0].request.end_line_no or 0) < tasks[-1].request.line_no:
            tasks.pop(0).is_row = False
        tasks[0].is_row = False
        self._add_figures(tasks[0])
        return tasks[0].request

    def idle(self, line: int, now_s: float | None) -> None:
        for task in list(self.in_slot.values()):
            self._lost(task, line, now_s)

    def _lost(self, task: Task, line: int, now_s: float | None) -> None:
        """Its slot is free, and its release is not in the log."""
        slot, number = task.request.slot, task.request.task
        if slot is not None and self.in_slot.get(slot) is task:
            del self.in_slot[slot]
            if now_s is not None:
                self.saturation.freed(line, task.request.end_s or self.saturation.last_s)
        if not task.has_ended and number is not None:
            self._end(number, task, None, None, "unfinished")

    def _end(self, number: int, task: Task, line: int | None, now_s: float | None, outcome: str) -> None:
        task.has_ended = True
        task.request.outcome, task.request.end_line_no, task.request.end_s = outcome, line, now_s
        self.ended[number] = self.live.pop(number)
        if len(self.ended) > _MOST_ENDED + len(self.in_slot):
            self._emit(self.ended.pop(next(iter(self.ended))))

    def _emit(self, task: Task, *, is_gap: bool = True) -> None:
        if task.is_row and not (self.config.tool in FRONTS and task.is_embedding):
            self._add_figures(task)
            if self.has_answers and task.request.outcome in ("ok", "cancelled") and task.request.status is None:
                task.request.status = 200
            self.requests.add(task.request, is_gap=is_gap)

    def _add_figures(self, task: Task) -> None:
        request, block = task.request, task.block
        if block is not None:
            request.prompt_ms, request.generation_ms = block.prompt_ms, block.eval_ms
            request.output_tokens, request.truncated = block.eval_tokens, block.truncated
            request.input_tokens, request.cached_tokens = _prompt_tokens(block, request.outcome, self.config.n_ctx_slot)
            if block.total_ms is not None:
                request.total_ms = round(block.total_ms + (request.queue_ms or 0), 3)
                if request.outcome == "ok":
                    request.end_line_no = block.total_line_no
                if request.start_s is None and request.end_s is not None:
                    request.start_s = round(request.end_s - block.total_ms / 1000, 6)
                return
        if request.task is None or request.end_line_no == request.line_no:
            return
        if request.start_s is not None and request.end_s is not None and request.end_s >= request.start_s:
            request.total_ms = round((request.end_s - request.start_s) * 1000, 3)
            if request.slot is None and request.outcome == "cancelled":  # it waited until its client left
                request.queue_ms, request.total_has_wait = request.total_ms, True

    def close(self, *, with_live: bool = True) -> None:
        self.saturation.end_stretch(self.config.n_slots or 0)
        for task in self.ended.values():
            self._emit(task)
        for task in self.live.values() if with_live else ():
            self._emit(task, is_gap=False)
            if task.progress and task.is_row:
                line, seconds, work = task.progress
                self.requests.durations.add(line, seconds * 1000, under_way=work)
        self.ended, self.live = {}, {}


def _blame(request: Request, line: int, status: int | None, reason: str | None) -> None:
    request.outcome = outcome_of(status) if status else "failed"
    request.status, request.error, request.end_line_no = status, reason and quote(reason), line


def _is_near(task: Task, line: int) -> bool:
    return line - (task.request.end_line_no or 0) <= _ANSWER_WITHIN_LINES


def _has_waited(request: Request, before: Task | None) -> bool:
    """Each decoding step uses up a task id, so an id close to that of the slot's last task came while that ran."""
    if request.queue_ms is not None:
        return request.queue_ms >= _WAIT_MS
    if not (before and before.block and before.block.eval_tokens):
        return False
    steps = before.block.eval_tokens - (before.block.draft_accepted or 0)
    return steps >= _LEAST_STEPS and (request.task or 0) - (before.request.task or 0) < steps / 2


def _prompt_tokens(block: Timing, outcome: str, slot_context: int | None) -> tuple[int | None, int | None]:
    """All of them, and those that were cached."""
    read, cached = block.prompt_tokens, block.cached_tokens
    whole, depth = block.full_prompt_tokens, block.context_tokens
    if read is None:  # an embedding has no timings, and leaves only its input in the slot
        return whole or (depth if outcome == "ok" and block.total_ms is None else None), cached
    if cached is not None:
        return read + cached, cached
    if whole is None and depth and block.eval_tokens:
        derived = depth + 1 - block.eval_tokens  # the last token never enters the context
        # A context that was shifted has lost tokens, and drafted ones may be left in it.
        is_sound = not block.draft_tokens and (not block.truncated or depth + 1 == slot_context)
        whole = derived if is_sound or derived == read else None
    return (whole, whole - read) if whole is not None and whole >= read else (None, None)
