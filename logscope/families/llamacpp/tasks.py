"""Which request a line of llama-server is about. A task's lines are scattered, and their order differs by era."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from logscope.diagnose.distances import FAR, NEXT_TO
from logscope.diagnose.findings import quote
from logscope.families.llamacpp.rereads import Rereads
from logscope.families.llamacpp.saturation import Saturation
from logscope.families.llamacpp.tables import Timing
from logscope.families.llamacpp.waits import Arrivals, LongPrompts
from logscope.runs.ledger import Reason
from logscope.runs.requests import Now, Tracked, outcome_of
from logscope.tables.core import Request

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun

_WAIT_MS = 1000
_LEAST_STEPS = 8
_FIGURES = ("slot", "task", "prompt_ms", "generation_ms", "input_tokens", "cached_tokens", "output_tokens", "truncated")
_HELD_UP = Reason(
    "held_up",
    "Generation stood still while another request's prompt was read.",
    ("Lower {n_batch}, so that answers get a turn more often, or give long prompts a server of their own.",),
)


@dataclass(slots=True, eq=False, kw_only=True)
class Task(Tracked):
    run: "LlamaRun"
    block: Timing | None = None
    progress: tuple[int, float, str] | None = None  # its last progress line, the seconds so far, and its phase
    slot_s: float | None = None  # when a slot took it
    was_not_rewound: bool = False
    shared_tokens: int | None = None  # with its slot's last prompt, where the cache had to be rewound to them

    @property
    def is_timed(self) -> bool:
        return self.block is not None and self.block.total_ms is not None

    @property
    def is_embedding(self) -> bool:
        """A request to embed is a task for each of its inputs."""
        return self.row.outcome == "ok" and not self.is_timed

    def finish(self) -> None:
        self.is_row &= not (self.run.is_hosted and self.is_embedding)
        if self.is_row:
            self.add_figures()
            if self.run.server.tasks.has_answers and self.row.outcome in ("ok", "cancelled"):
                self.row.status = self.row.status or 200
            self._count_losses()

    def _count_losses(self) -> None:
        run, row = self.run, self.row
        if self.slot_s is not None and row.outcome == "ok" and self.block and (self.block.concurrency or 1) > 1:
            run.server.tasks.long_prompts.hold_up(row, self.slot_s)
        if row.held_ms:
            run.ledger.lose(_HELD_UP, row.line_no, row.held_ms / 1000, is_estimate=True)
        self.count_rereads(row)

    def count_rereads(self, row: Request) -> None:
        rereads, slots = self.run.server.tasks.rereads, self.run.config.n_slots or 1
        rereads.add(row, self.run.ledger, slots, self.shared_tokens, was_not_rewound=self.was_not_rewound)

    def add_figures(self) -> None:
        request, block = self.row, self.block
        if block is not None:
            request.prompt_ms, request.generation_ms = block.prompt_ms, block.eval_ms
            request.output_tokens, request.truncated = block.eval_tokens, block.truncated
            request.input_tokens, request.cached_tokens = _prompt_tokens(
                block, request.outcome, self.run.config.n_ctx_slot
            )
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


@dataclass(slots=True)
class Tasks:
    run: "LlamaRun"
    in_slot: dict[int, Task] = field(default_factory=dict)
    last_in_slot: dict[int, Task] = field(default_factory=dict)
    saturation: Saturation = field(default_factory=Saturation)
    arrivals: Arrivals = field(default_factory=Arrivals)
    long_prompts: LongPrompts = field(default_factory=LongPrompts)
    rereads: Rereads = field(default_factory=Rereads)
    stamp: tuple[int, datetime | None] = (0, None)  # the last line with a `timestamp=`, and its date
    has_tasks: bool = False
    has_answers: bool = False

    @property
    def now(self) -> Now:
        """With this line's own time only. The engine's clock says nothing of the requests of a host."""
        run = self.run
        if run.is_hosted:
            return Now(run.line, run.position)
        at = run.at if run.dated_line == run.line else self.stamp[1] if self.stamp[0] == run.line else None
        if run.clock_s is not None or at is None:
            return Now(run.line, run.position, run.clock_s, at)
        return Now(run.line, run.position, (at - (run.row.started_at or at)).total_seconds(), at)

    def _task(self, number: int | None, now: Now | None = None) -> Task:
        """With no `now`, a task that is new here began before this line, as in an excerpt."""
        run = self.run
        if isinstance(known := run.requests.find(number), Task):
            return known
        start_s, at = (now.seconds, now.at) if now else (None, None)
        row = Request(run.id, run.line, task=number, start_s=start_s, started_at=at, total_has_wait=False)
        self.has_tasks |= number is not None
        return run.requests.begin(Task(row, run=run), run.position, number)

    def _end(self, task: Task, outcome: str) -> None:
        if not task.has_ended:
            self.run.requests.end(task, outcome, self.now)

    def queued(self, number: int) -> None:
        self._task(number, self.now)

    def started(self, slot: int, block: Timing, *, is_child: bool) -> None:
        now = self.now
        if slot in self.in_slot:
            self._lost(self.in_slot[slot], now.seconds)
        used = self.run.requests.find(block.task)
        if isinstance(used, Task) and used.row.slot is not None:  # another process counts from the same number
            self._lost(used, now.seconds)
            self.run.requests.release(used)
        task = self._task(block.task, now)
        row, now_s = task.row, now.seconds
        if row.line_no != now.line and row.start_s is not None and now_s is not None and now_s >= row.start_s:
            row.queue_ms, row.total_has_wait = round((now_s - row.start_s) * 1000, 3), True
        row.slot, task.block, task.is_row = slot, block, not is_child
        self.in_slot[slot], task.slot_s = task, now_s
        if now_s is not None and (slots := self.run.config.n_slots):
            has_waited, free = _has_waited(row, self.last_in_slot.get(slot)), slots - len(self.in_slot)
            self.saturation.taken(row, now.line, now_s, free=free, slots=slots, has_waited=has_waited)
            wait_s = self.arrivals.wait_s(block.task or 0, slot, now_s, is_beside_another=len(self.in_slot) > 1)
            if wait_s and row.queue_ms is None and not is_child:
                row.likely_queue_ms = round(wait_s * 1000, 3)
        self.last_in_slot[slot] = task

    def at_work(self, number: int, slot: int) -> Task:
        task = self._task(number)
        if not task.has_ended and task.row.slot is None:
            if slot in self.in_slot:
                self._lost(self.in_slot[slot], None)
            task.row.slot, self.in_slot[slot] = slot, task
        return task

    def timed(self, block: Timing) -> None:
        task = self._task(block.task)
        task.block, task.row.slot = block, block.slot
        if task.slot_s is not None:
            self.long_prompts.add(task.slot_s, block)
        self._end(task, "ok")

    def released(self, slot: int, block: Timing, *, logs_cancels: bool) -> None:
        task = self._task(block.task)
        task.block, task.row.slot = block, slot
        if self.in_slot.pop(slot, None) and (now_s := self.now.seconds) is not None:
            self.saturation.freed(self.run.line, now_s)
            if task.slot_s is not None:
                self.arrivals.worked(slot, task.slot_s, now_s, block, self.run.config.n_batch)
        # Servers that log no cancellation print their timings first, so tokens without them were cut short.
        has_generated = (block.context_tokens or 0) > (block.full_prompt_tokens or block.context_tokens or 0)
        self._end(task, "cancelled" if has_generated and not logs_cancels else "ok")

    def cancelled(self, number: int) -> None:
        """The server also cancels a task that has just failed or finished, and a status query that timed out."""
        if self.run.requests.find(number) or self.in_slot or not self.has_tasks:
            self._end(self._task(number), "cancelled")

    def failed(self, number: int | None, status: int | None, reason: str | None) -> Task:
        task = self._task(number, self.now)
        self._end(task, "failed")
        self._blame(task, status, reason)
        return task

    def answer_failed(self, status: int, reason: str) -> None:
        """The error is in the answer of the task that has just ended."""
        recent = self._recent()
        if recent and recent[-1].row.error is None:
            self._blame(recent[-1], status, reason)
        else:
            self.failed(None, status, reason)

    def answered(self, status: int, *, is_work: bool) -> None:
        """An HTTP line names no task, so a bad status goes to one that just ended. A good one is matched to none."""
        if status < 400:
            self.has_answers |= is_work
            if is_work and not self.has_tasks:
                self._end(self._task(None), "ok")
            return
        recent = [task for task in self._recent() if not task.has_status]
        faulty = [task for task in recent if task.row.outcome in ("refused", "failed")]
        unexplained = [task for task in recent if not task.is_timed and task.row.task is not None]
        if is_work:
            candidates = [task for task in faulty if task.row.status == status] or faulty or unexplained[-1:]
            task = candidates[0] if candidates else self.failed(None, status, None)
            task.has_status = True
            self._blame(task, status, task.row.error)
        elif faulty and faulty[-1].row.slot is None and self.run.position - faulty[-1].position <= NEXT_TO:
            faulty[-1].has_status, faulty[-1].is_row = True, False  # such as a refusal to tokenize

    def give_figures(self, answer: Request) -> None:
        """For a host, which has a row of its own: add what the server logged of the task behind that answer.

        A task that ended before a later one began has had its answer, or was one of several for the same.
        """
        tasks = [task for task in _tasks(self.run.requests.ended.values()) if task.is_row and not task.is_embedding]
        if not tasks and answer.outcome not in ("ok", "refused"):  # the engine died under it
            tasks = [task for task in self.in_slot.values() if task.is_row][:1]
        if not tasks or "embed" in (answer.route or ""):
            return
        while len(tasks) > 1 and (tasks[0].row.end_line_no or 0) < tasks[-1].row.line_no:
            tasks.pop(0).is_row = False
        task = tasks[0]
        task.is_row = False
        task.add_figures()
        for name in _FIGURES:
            setattr(answer, name, getattr(task.row, name))
        if answer.outcome == "ok":  # a stream's status is sent before its end is known
            answer.outcome = task.row.outcome
        if answer.outcome != "ok":
            answer.error = task.row.error
        task.count_rereads(answer)

    def idle(self) -> None:
        for task in list(self.in_slot.values()):
            self._lost(task, self.now.seconds)

    def _lost(self, task: Task, now_s: float | None) -> None:
        """Its slot is free, and its release is not in the log."""
        slot = task.row.slot
        if slot is not None and self.in_slot.get(slot) is task:
            del self.in_slot[slot]
            if now_s is not None:
                self.saturation.freed(self.run.line, task.row.end_s or self.saturation.last_s)
        if not task.has_ended:
            self.run.requests.end(task, "unfinished")

    def _recent(self) -> list[Task]:
        ended = _tasks(self.run.requests.ended.values())
        return [task for task in ended if task.row.end_line_no and self.run.position - task.position <= FAR]

    def _blame(self, task: Task, status: int | None, reason: str | None) -> None:
        task.row.outcome, task.position = outcome_of(status) if status else "failed", self.run.position
        task.row.status, task.row.error, task.row.end_line_no = status, reason and quote(reason), self.run.line

    def close(self, *, with_open: bool) -> None:
        self.saturation.end_stretch(self.run.config.n_slots or 0)
        for task in _tasks(self.run.requests.open.values()):
            task.is_row &= with_open
            if task.progress and task.is_row:
                line, seconds, work = task.progress
                self.run.requests.durations.add(line, seconds * 1000, under_way=work)


def _tasks(requests: Iterable[Tracked]) -> list[Task]:
    """Not a host's own requests."""
    return [request for request in requests if isinstance(request, Task)]


def _has_waited(request: Request, before: Task | None) -> bool:
    """Each decoding step uses up a task id, so an id close to that of the slot's last task came while that ran."""
    if request.queue_ms is not None:
        return request.queue_ms >= _WAIT_MS
    if not (before and before.block and before.block.eval_tokens):
        return False
    steps = before.block.eval_tokens - (before.block.draft_accepted or 0)
    return steps >= _LEAST_STEPS and (request.task or 0) - (before.row.task or 0) < steps / 2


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
