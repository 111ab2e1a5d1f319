"""All findings and checks of one batch's rows and finished runs."""

import polars as pl

from logscope.diagnose import checks
from logscope.families.llamacpp import causes
from logscope.families.llamacpp import findings as llamacpp
from logscope.families.llamacpp.run import LlamaRun
from logscope.families.llamacpp.tables import BenchResult, Timing
from logscope.families.logits.tables import LogitReference
from logscope.families.pipeline import findings as pipeline
from logscope.families.pipeline.run import PipelineRun
from logscope.runs.assemble import Assembly
from logscope.runs.stalls import stalls
from logscope.tables.core import Check, Finding


def add_findings_and_checks(assembly: Assembly, frames: pl.DataFrame) -> None:
    findings, derived = assembly.rows[Finding], assembly.rows[Check]
    findings += stalls(frames)
    for run in assembly.closed:
        if isinstance(run, PipelineRun):
            findings += pipeline.RULES.findings(run)
            derived += checks.of_pipeline(run)
        elif isinstance(run, LlamaRun):
            findings += causes.failures(run)
            findings += llamacpp.RULES.findings(run)
            derived += checks.of_llama(run)
    for timing in assembly.rows[Timing]:
        derived += checks.of_timing(timing)
    for result in assembly.rows[BenchResult]:
        derived += checks.of_bench(result)
    for reference in assembly.rows[LogitReference]:
        derived += checks.of_logits(reference)
