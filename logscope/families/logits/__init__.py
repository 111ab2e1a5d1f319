"""Logits files."""

from logscope.families.logits.checks import CHECKS
from logscope.families.logits.run import LogitsRun
from logscope.families.logits.summary import summary
from logscope.families.logits.tables import LogitReference
from logscope.runs.family import Family

FAMILY = Family(
    kind="logits",
    run=LogitsRun,
    records={"prefill_last_logits": "logits_record"},
    tables=(LogitReference,),
    checks=CHECKS,
    summary=summary,
)
