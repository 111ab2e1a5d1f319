"""Gather timing lines into blocks, and a server's interleaved lines into requests."""

from typing import Any

from logscope.families.llamacpp.tables import Timing


class Timings:
    """A block stays open until its slot is used again, since servers log facts about it afterwards."""

    def __init__(self, run_id: str, rows: list[Any]) -> None:
        self.run_id = run_id
        self.rows = rows
        self.open: dict[int | None, Timing] = {}
        self.busy: dict[int, Timing] = {}
        self.addressed: Timing | None = None  # the request that lines without a slot belong to
        self.last_ended: Timing | None = None

    def request(self, line: int, slot: int, task: int | None) -> Timing:
        block = self.open.get(slot)
        if block is None or (task is not None and block.task != task):
            block = self._begin(line, slot)
            block.slot, block.task = slot, task
        return block

    def start(self, line: int, slot: int, task: int) -> None:
        self.busy[slot] = self.request(line, slot, task)
        for block in self.busy.values():
            block.concurrency = max(block.concurrency or 0, len(self.busy))

    def block_for(self, column: str, line: int, slot: int | None = None, task: int | None = None) -> Timing:
        """The block that a timing line belongs to: the open one, unless that has ended or has the figure."""
        if slot is not None:
            block: Timing | None = self.request(line, slot, task)
        else:
            only_request = next(iter(self.busy.values())) if len(self.busy) == 1 else None
            block = self.addressed or only_request or self.open.get(None)
        stale = block and column == "load_ms" and block.prompt_ms is not None
        if block is None or stale or block.total_ms is not None or getattr(block, column) is not None:
            self.addressed = None
            self.busy = {busy_slot: other for busy_slot, other in self.busy.items() if other is not block}
            block = self._begin(line, slot)
            block.slot, block.task = slot, task
        return block

    def end(self, block: Timing) -> None:
        self.addressed, self.last_ended = None, block
        if block.slot is not None:
            self.busy.pop(block.slot, None)

    def _begin(self, line: int, slot: int | None) -> Timing:
        if slot in self.open:
            self._emit(self.open[slot])
        block = self.open[slot] = Timing(self.run_id, line)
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
        self.rows.append(block)

    def close(self) -> None:
        for block in self.open.values():
            self._emit(block)
        self.open = {}
