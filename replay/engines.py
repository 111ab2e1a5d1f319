"""The engines that can replay a run. This is the only list of them."""

from typing import Any

from logscope.replay import load_test
from logscope.replay.engine import Engine
from logscope.replay.llamacpp import library, logits, programs, remote
from logscope.replay.pipeline import execute as pipeline
from logscope.replay.request import NotReplayable, Request
from logscope.store.reader import reading
from logscope.tables.core import Run

AnyEngine = Engine[Any, Any]
# The first that takes a run replays it.
ENGINES: list[AnyEngine] = [each.ENGINE for each in (remote, programs, library, logits, pipeline, load_test)]


def engine_for(database: str, run: Run, request: Request) -> tuple[AnyEngine, Any]:
    """The engine and what it has read. The database is closed again before any work."""
    if request.load and run.kind != "llamacpp":
        raise NotReplayable("--load needs the log of a llama.cpp server, which gives each request's time and lengths.")
    with reading(database) as reader:
        for engine in ENGINES:
            if run.kind in engine.kinds and engine.takes(logged := engine.load(reader, run, request), request):
                return engine, logged
    raise NotReplayable(
        f"This run is of kind {run.kind}: logscope knows its errors, but not its program or its work, and a logged "
        "command is never run."
    )
