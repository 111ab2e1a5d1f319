"""Does a logits file add up?"""

from collections.abc import Iterator

from logscope.diagnose.checks import CheckSet, checked
from logscope.families.logits.tables import LogitReference
from logscope.tables.core import Check

_DESCRIPTIONS = {
    "prefill_logit_count, decode_logit_count": "One logit for each token of the vocabulary.",
    "logits_finite": "What the file claims (1 or 0), against its logits.",
    "token_ids": "The vocabulary's size; a mismatch shows the first id outside it.",
}


def _of_reference(row: LogitReference) -> Iterator[Check]:
    lists = {"prefill": row.prefill_last_logits, "decode": row.decode_logits}
    for name, logits in lists.items():
        yield checked(
            row.run_id, row.line_no, f"{name}_logit_count", row.vocab_size, None if logits is None else len(logits), 0
        )
    finite = all(None not in (logits or ()) for logits in lists.values())
    claimed = None if row.all_logits_finite is None else float(row.all_logits_finite)
    yield checked(row.run_id, row.line_no, "logits_finite", claimed, float(finite), 0)
    used = [
        *(row.prefill_token_ids or ()),
        *(row.smoke_token_ids or ()),
        *(row.eog_token_ids or ()),
        row.decode_token_id,
    ]
    special = [token for token in (row.bos_token_id, row.eos_token_id, row.pad_token_id) if token != -1]
    outside = [t for t in (*used, *special) if t is not None and not 0 <= t < (row.vocab_size or 0)]
    verdict = "unverifiable" if row.vocab_size is None else "mismatch" if outside else "ok"
    yield Check(
        row.run_id, row.line_no, "token_ids", row.vocab_size, outside[0] if outside else row.vocab_size, verdict
    )


CHECKS = CheckSet(_DESCRIPTIONS, of_row={LogitReference: _of_reference})
