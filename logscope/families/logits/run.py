"""A logits file: one JSON record, one run."""

from typing import Any

from logscope.families.logits.tables import LogitReference
from logscope.runs.handlers import Reply, on
from logscope.runs.open_run import OpenRun
from logscope.tables.define import TABLE_OF, assign

_KEYS = set(TABLE_OF[LogitReference].columns) - {"run_id", "line_no", "extra"}


class LogitsRun(OpenRun):
    is_read = False

    @on("logits_record")
    def on_logits_record(self, values: dict[str, Any]) -> Reply | None:
        if self.is_read:
            return Reply.NEXT_RUN
        self.is_read = True
        row = LogitReference(self.id, self.line)
        assign(row, {key: value for key, value in values.items() if key in _KEYS})
        assign(row, {"extra": {key: value for key, value in values.items() if key not in _KEYS} or None})
        self.row.model = row.model_type
        self.rows.append(row)
        return None

    def close(self) -> None:
        self.judge(has_succeeded=True)
