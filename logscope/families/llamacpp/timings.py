"""Gather timing lines into blocks, and a server's interleaved lines into one block for each task."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from logscope.diagnose.observations import Seen
from logscope.families.llamacpp.tables import Timing
from logscope.parse.records.values import key_values
from logscope.runs.handlers import on
from logscope.runs.ledger import GENERATION, PROMPTS, START_UP
from logscope.tables.define import convert

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun

_BARE_TIMES = {"load_time": "load_ms", "sample_time": "sample_ms", "predict_time": "eval_ms"}


def request_ids(attributes: dict[str, str]) -> tuple[int | None, int | None]:
    slot, task = (convert(attributes.get(f"id_{x}", attributes.get(f"{x}_id")), int) for x in ("slot", "task"))
    return slot, task


def _shows_speed(block: Timing) -> bool:
    """Enough tokens, made alone, and with a cache that is small beside the weights."""
    depth = (block.full_prompt_tokens or block.prompt_tokens or 0) + (block.cached_tokens or 0)
    return (block.eval_tokens or 0) >= 16 and (block.concurrency or 1) == 1 and depth <= 8192


@dataclass(slots=True)
class Timings:
    """A block stays open until its slot is used again, since servers log facts about it afterwards."""

    run: "LlamaRun"
    open: dict[int | None, Timing] = field(default_factory=dict)  # by slot
    busy: dict[int, Timing] = field(default_factory=dict)
    addressed: Timing | None = None  # the request that lines without a slot belong to
    last_ended: Timing | None = None
    fastest: Timing | None = None
    report: Timing | None = None  # a host's own figures, which have a line each
    end_of_text_line: int | None = None
    empty_output: tuple[int, int] | None = None  # the lines of the end of text and of the eval time

    @on("end_of_text")
    def on_end_of_text(self, value: str | None) -> None:
        self.end_of_text_line = self.run.line
        self.run.on_hint("end_of_text", value or "")

    @on(*_BARE_TIMES)
    def on_bare_time(self, rule: str, ms: float | None) -> None:
        setattr(self.block_for(_BARE_TIMES[rule]), _BARE_TIMES[rule], ms)

    @on("prompt_time", "eval_time")
    def on_phase_time(
        self,
        rule: str,
        ms: float | None,
        tokens: int,
        rate: float | None,
        slot: int | None,
        task: int | None,
        attributes: str | None,
    ) -> None:
        if rule == "prompt_time":
            self._prompt_read(self._named("prompt_ms", slot, task, attributes), ms, tokens, rate)
        else:
            self._generated(self._named("eval_ms", slot, task, attributes), ms, tokens, rate)

    def _prompt_read(self, block: Timing, ms: float | None, tokens: int, rate: float | None) -> None:
        run = self.run
        block.line_no, block.logged_at, run.did_work = run.line, run.at, True
        block.prompt_ms, block.prompt_tokens, block.prompt_tokens_per_s = ms, tokens, rate
        if run.python.cached_tokens is not None:
            block.cached_tokens, run.python.cached_tokens = run.python.cached_tokens, None
        if ms and run.config.tool != "perplexity":
            run.went_on(Seen.SERVED)

    def _generated(self, block: Timing, ms: float | None, tokens: int, rate: float | None) -> None:
        block.eval_ms, block.eval_tokens, block.eval_tokens_per_s, block.eval_line_no = ms, tokens, rate, self.run.line
        if self.end_of_text_line and tokens <= 1 and ms == 0:
            self.empty_output = self.empty_output or (self.end_of_text_line, self.run.line)
        self.end_of_text_line = None

    @on("total_time")
    def on_total_time(self, ms: float | None, slot: int | None, task: int | None, attributes: str | None) -> None:
        block = self._named("total_ms", slot, task, attributes)
        block.total_ms, block.total_line_no = ms, self.run.line
        self.addressed, self.last_ended = None, block
        if block.slot is not None:
            self.busy.pop(block.slot, None)
        if block.task is not None:
            self.run.server.tasks.timed(block)
        elif block.slot is None and not self.run.server.tasks.has_tasks:
            self.run.python.timed(block)
        best = self.fastest.eval_tokens_per_s if self.fastest else None
        if _shows_speed(block) and (block.eval_tokens_per_s or 0) > (best or 0):
            self.fastest = block
        # Some tools print their timings on the way out after an error, too.
        if (block.prompt_ms or block.eval_ms) and self.run.config.tool != "perplexity":
            self.run.succeeded(Seen.READY)
        elif block.prompt_ms is not None or block.eval_ms is not None:
            self.run.has_finished_work = True

    @on("draft_acceptance")
    def on_draft_acceptance(self, number: int, total: int, slot: int | None, task: int | None) -> None:
        block = self.last_ended if slot is None else self.request(slot, task)
        if block:
            block.draft_accepted, block.draft_tokens = number, total

    @on("speed_summary")
    def on_speed_summary(self, prompt_rate: float | None, rate: float | None) -> None:
        self.run.set("tool", "cli")
        self.run.rows.append(
            Timing(
                self.run.id,
                self.run.line,
                prompt_tokens_per_s=prompt_rate,
                eval_tokens_per_s=rate,
                logged_at=self.run.at,
            )
        )
        self.run.succeeded(Seen.READY)

    def reported(self, column: str, value: float | None) -> None:
        """One figure of a host's own timings."""
        if self.report is None or getattr(self.report, column) is not None:
            self._end_report()
            self.report = Timing(self.run.id, self.run.line, logged_at=self.run.at, is_rounded=True)
        setattr(self.report, column, value)
        self.run.succeeded(Seen.SERVED)

    def _end_report(self) -> None:
        if self.report:
            self._keep(self.report)

    def _named(self, column: str, slot: int | None, task: int | None, attributes: str | None) -> Timing:
        return self.block_for(column, *(request_ids(key_values(attributes)) if attributes else (slot, task)))

    def request(self, slot: int, task: int | None) -> Timing:
        block = self.open.get(slot)
        if block is None or (task is not None and block.task != task):
            block = self._begin(slot)
            block.slot, block.task = slot, task
        return block

    def start(self, slot: int, task: int) -> None:
        self.busy[slot] = self.request(slot, task)
        for block in self.busy.values():
            block.concurrency = max(block.concurrency or 0, len(self.busy))

    def block_for(self, column: str, slot: int | None = None, task: int | None = None) -> Timing:
        """The block that a timing line belongs to: the open one, unless that has ended or has the figure."""
        if slot is not None:
            block: Timing | None = self.request(slot, task)
        else:
            only_request = next(iter(self.busy.values())) if len(self.busy) == 1 else None
            block = self.addressed or only_request or self.open.get(None)
        stale = block and column == "load_ms" and block.prompt_ms is not None
        if block is None or stale or block.total_ms is not None or getattr(block, column) is not None:
            self.addressed = None
            self.busy = {busy_slot: other for busy_slot, other in self.busy.items() if other is not block}
            block = self._begin(slot)
            block.slot, block.task = slot, task
        return block

    def _begin(self, slot: int | None) -> Timing:
        if slot in self.open:
            self._emit(self.open[slot])
        block = self.open[slot] = Timing(self.run.id, self.run.line)
        return block

    def _emit(self, block: Timing) -> None:
        only_generation = block.eval_ms is not None and block.eval_tokens is None  # the GGML era's "predict time"
        if block.prompt_ms is None and block.prompt_tokens_per_s is None and not only_generation:
            return
        if block.cached_tokens is None and block.prompt_tokens is not None:
            full = block.full_prompt_tokens
            if full is None and block.context_tokens and block.eval_tokens and not block.draft_tokens:
                full = block.context_tokens + 1 - block.eval_tokens  # the last token never enters the context
            if full is not None and full >= block.prompt_tokens and not block.truncated:
                block.cached_tokens = full - block.prompt_tokens
        self._keep(block)

    def _keep(self, block: Timing) -> None:
        """A server's time is counted by its requests. The load that a program repeats in each block is counted once."""
        run = self.run
        run.rows.append(block)
        if not run.requests.count:
            load_ms = None if START_UP in run.ledger.spent or run.loaded else block.load_ms
            for name, ms in ((START_UP, load_ms), (PROMPTS, block.prompt_ms), (GENERATION, block.eval_ms)):
                if ms:
                    run.ledger.spend(name, block.line_no, ms / 1000)

    def close(self) -> None:
        for block in self.open.values():
            self._emit(block)
        self._end_report()
