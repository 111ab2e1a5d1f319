"""llama.cpp and the programs that wrap it."""

from logscope.families.llamacpp import comparison, tables
from logscope.families.llamacpp.checks import CHECKS
from logscope.families.llamacpp.findings import RULES
from logscope.families.llamacpp.fleet import FLEET
from logscope.families.llamacpp.run import LlamaRun
from logscope.families.llamacpp.summary import setup, summary
from logscope.runs.family import Family

_GRAMMARS = ("hints", "harmless", "engine", "requests", "hosts", "server", "ollama")

FAMILY = Family(
    kind="llamacpp",
    run=LlamaRun,
    grammars=tuple(f"llamacpp/{name}" for name in _GRAMMARS),
    catch_alls=("llamacpp/chatter",),
    shapes=("llamacpp/shapes",),
    causes=("llamacpp/failures",),
    follow_ons=("llamacpp/follow_ons",),
    records={"avg_ts": "bench_record", "speed_tg": "batched_record"},
    tables=(
        tables.LlamaConfig,
        tables.LlamaMetadata,
        tables.LlamaBuffer,
        tables.Timing,
        tables.BenchResult,
        tables.BatchedResult,
        tables.QualityResult,
    ),
    work_tables=("timings",),
    views=__name__,
    fleet=FLEET,
    findings=RULES,
    checks=CHECKS,
    curable=("oom", "context_overflow", "crash", "assert", "unsupported_model", "device"),
    summary=summary,
    setup=setup,
    compared_settings=comparison.settings,
    culprits=comparison.CULPRITS,
    compared_timings=comparison.timings,
)
