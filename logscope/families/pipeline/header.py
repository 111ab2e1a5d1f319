"""A submission's header becomes its row and its latency points."""

from functools import lru_cache
from typing import Any

from logscope.families.pipeline.tables import LatencyPoint, Submission
from logscope.parse.records.values import python_literal
from logscope.tables.define import TABLE_OF, Json, assign, convert

_KINDS = {
    name: c.kind for name, c in TABLE_OF[Submission].columns.items() if name not in ("run_id", "line_no", "extra")
}
_ALSO_IN_GENERATION_PARAMS = ("best_of", "max_input_tokens", "max_output_tokens")

# Each key's line, and its value: text, or what a JSON header gave.
Header = dict[str, tuple[int, Any]]


def header_rows(run_id: str, header: Header) -> tuple[Submission, list[LatencyPoint]]:
    row = Submission(run_id, min(line for line, _ in header.values()))
    structures, extra = {}, {}
    for key, (_, value) in header.items():
        if isinstance(value, str):
            structures[key], typed = _from_text(key, value)
        else:
            structures[key], typed = value, convert(value, _KINDS[key]) if key in _KINDS else None
        if typed is not None:
            setattr(row, key, typed)
        elif key not in _KINDS or value not in (None, "", "None"):
            extra[key] = value if structures[key] is None else structures[key]
    assign(row, {"extra": extra or None})
    if isinstance(params := structures.get("generation_params"), dict):
        assign(row, {key: params.get(key) for key in _ALSO_IN_GENERATION_PARAMS}, overwrite=False)
    if row.family_friendly_score == 0 and row.family_friendly_standard_error == 0:
        row.family_friendly_score = row.family_friendly_standard_error = None
    latencies = structures.get("latencies")
    entries = [entry for entry in latencies if isinstance(entry, dict)] if isinstance(latencies, list) else []
    return row, [_point(run_id, header["latencies"][0], entry) for entry in entries]


@lru_cache(maxsize=1024)
def _from_text(key: str, text: str) -> tuple[Any, Any]:
    """The list or dict that the text spells, if any, and the value for the key's column."""
    structure, kind = python_literal(text), _KINDS.get(key)
    if kind is None or text == "None":
        return structure, None
    return structure, convert(structure if kind is Json else text, kind)


def _point(run_id: str, line: int, entry: dict[Any, Any]) -> LatencyPoint:
    figures = (convert(entry.get(key), float) for key in ("throughput", "latency_mean", "latency_p50", "latency_p90"))
    return LatencyPoint(run_id, line, convert(entry.get("batch_size"), int), *figures)
