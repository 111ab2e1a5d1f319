"""The engine that replays llama.cpp runs with llama-cpp-python."""

import json
from importlib.util import find_spec

from logscope.errors import LogscopeError, how_to_install
from logscope.replay.engine import Budget, Engine
from logscope.replay.llamacpp import evidence, logged, models, plan
from logscope.replay.llamacpp.plans import LlamaPlan, Measured
from logscope.replay.plans import as_data, from_data
from logscope.replay.request import Request
from logscope.replay.results import Evidence
from logscope.replay.supervise import run_worker

_KEYWORDS = ("n_ctx", "n_batch", "n_ubatch", "n_threads", "n_threads_batch", "flash_attn")


def _plan(run: logged.Logged, request: Request) -> LlamaPlan:
    if not find_spec("llama_cpp"):
        raise LogscopeError(
            "replay needs an engine: name the folder of your llama.cpp programs with --llama-cpp or "
            f"$LOGSCOPE_LLAMA_CPP, or put them on PATH; or, {how_to_install('replay')}"
        )
    return plan.make(run, request, models.inspect)


def _measure(planned: LlamaPlan, run: logged.Logged, budget: Budget) -> Evidence:
    plan.write_twin(planned, run, budget)
    ending, result = run_worker(models.WORKER, planned, budget, planned.memory_mib, capped=not planned.has_gpu)
    return evidence.of_run(planned, run, from_data(Measured, result), ending)


def _command(planned: LlamaPlan) -> str:
    import gguf

    settings = planned.settings
    keywords = {key: value for key, value in as_data(settings).items() if key in _KEYWORDS}
    for key, kind in (("type_k", settings.type_k), ("type_v", settings.type_v)):
        keywords[key] = gguf.GGMLQuantizationType[(kind or "f16").upper()].value
    keywords["n_gpu_layers"] = settings.gpu_layers or 0
    # In double quotes, so that it stays readable inside a shell's single ones.
    model = json.dumps(planned.model if planned.mode == "model" else "MODEL.gguf", ensure_ascii=False)
    return f"llama_cpp.Llama({model}, {', '.join(f'{key}={value}' for key, value in keywords.items())})"


ENGINE = Engine(
    kinds=("llamacpp",),
    load=logged.load,
    plan=_plan,
    measure=_measure,
    command=_command,
)
