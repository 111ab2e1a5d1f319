"""Whether a twin takes as long as the model that it stands in for: python -m benchmarks.replay_twin"""

import json
import tempfile
from pathlib import Path
from statistics import median

import logscope
from benchmarks.measure import heading, row
from logscope.replay.llamacpp import worker
from tests.models import smol_gguf
from tests.replay.recording import completion

PAIRS = 25


def main() -> None:
    """Both stay loaded and take turns, since a shared machine's speed drifts within seconds."""
    model = smol_gguf("Q4_K_M")
    with tempfile.TemporaryDirectory() as scratch:
        database, log = logscope.open(Path(scratch, "bench.duckdb")), Path(scratch, "twin.log")
        log.write_text(completion(model, build=5649, prompt=128, answer=64, threads=2))
        assert database.replay(log, repeats=1).mode == "twin"
        plan = json.loads(json.dumps(database.plan(log)), object_hook=lambda values: worker.Record(**values))
    contexts = [worker.Context(worker.Model(file, plan.settings), plan.settings) for file in (plan.model, str(model))]
    pairs = [[worker.time_item(context, plan.items[0]) for context in contexts] for _ in range(PAIRS + 1)]
    heading("Twin ÷ real model", "Median", "Range")
    for name in ("prompt_ms", "eval_ms"):
        ratios = [twin[name] / real[name] for twin, real in pairs[1:]]
        row(f"`{name}`", f"{median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}")


if __name__ == "__main__":
    main()
