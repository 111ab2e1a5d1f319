"""The engine that replays llama.cpp runs with llama-cpp-python."""

from logscope.replay.engine import Budget, Engine
from logscope.replay.llamacpp import evidence, logged, models, plan, settings
from logscope.replay.llamacpp.plans import LlamaPlan, Measured
from logscope.replay.plans import from_data
from logscope.replay.request import Request, require
from logscope.replay.results import Evidence
from logscope.replay.supervise import run_worker


def _plan(run: logged.Logged, request: Request) -> LlamaPlan:
    require("llama_cpp")
    return plan.make(run, request)


def _measure(planned: LlamaPlan, run: logged.Logged, budget: Budget) -> Evidence:
    if planned.mode == "twin":
        from logscope.replay.llamacpp import twin

        twin.ensure(twin.design(run.config, run.metadata), budget)
    ending, result = run_worker(models.WORKER, planned, budget, planned.memory_mib)
    return evidence.of_run(planned, from_data(Measured, result), ending)


ENGINE = Engine(kinds=("llamacpp",), load=logged.load, plan=_plan, measure=_measure, fix=settings.fix_for)
