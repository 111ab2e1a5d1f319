"""Fit a cause's advice to what the engine was doing, and to the log's own figures."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from logscope.diagnose.causes import CAUSES
from logscope.diagnose.error_rules import Weight
from logscope.diagnose.incidents import Incident
from logscope.diagnose.shapes import SHAPES
from logscope.families.serving.run import ServingRun
from logscope.runs import failures as shared
from logscope.runs.failures import Answer
from logscope.tables.core import Finding

_OWN_ADVICE = {
    "device_error": (
        "Try {eager}, and another {attention_backend}.",
        "This is often a bug in one of the engine's kernels; search for it: {search}",
        "if amd: AMD_SERIALIZE_KERNEL=3 shows the kernel at fault.",
        "if not amd: CUDA_LAUNCH_BLOCKING=1 shows the kernel at fault.",
    ),
    "no_cuda_kernel": ("Install a build that covers this GPU, or try another {attention_backend}.",),
}
CHANGED_ERRORS = (
    *(replace(CAUSES[name], advice=advice) for name, advice in _OWN_ADVICE.items()),
    # The libraries below these engines complain all the time, and every real failure is an exception.
    replace(SHAPES["complaint"], weight=Weight.NONE),
)
_SMALLER_WEIGHTS = "Raise {tensor_parallel}, or use quantised weights ({quantization})."
_OFFLOAD = "{offload} keeps a part of them in RAM, at a cost in speed."
_SMALLER_BATCH = "Lower {memory_fraction}, {max_running} or {prefill_size}."
_OUT_OF_MEMORY = {
    "loading": ("The weights do not fit in the GPU's memory.", (_SMALLER_WEIGHTS, _OFFLOAD)),
    "allocating": ("The GPU ran out of memory for the KV cache.", ("Lower {memory_fraction}, or free the GPU.",)),
    "preparing": (
        "The GPU ran out of memory after the weights were loaded, in compiling, profiling or capturing graphs.",
        (
            _SMALLER_BATCH,
            "Try {eager}.",
            "Or lower {graph_size}.",
            "If the weights nearly fill it: " + _SMALLER_WEIGHTS,
        ),
    ),
    "serving": ("The GPU ran out of memory while it served requests.", (_SMALLER_BATCH,)),
    None: ("The GPU ran out of memory.", (_SMALLER_BATCH, "If it was in loading the weights: " + _SMALLER_WEIGHTS)),
}
_OF_THE_HOST = ("bad_alloc", "running low on memory")
_IN_A_SCRIPT = "In Python, a flag such as --max-model-len is the argument max_model_len."


def failures(run: ServingRun) -> Iterator[Finding]:
    return shared.failures(run, run.program, partial(_refine, run))


def _refine(run: ServingRun, incident: Incident, answer: Answer) -> None:
    if refiner := _REFINERS.get(incident.most_specific.rule.name):
        refiner(run, incident, answer)
    if incident.most_specific.rule.name == "exception" and (place := incident.root.fields.get("raised_in")):
        answer.message = f"An exception was raised in or below {place}."
    if "already takes all" in incident.most_specific.text:
        answer.moot.append("more_memory")
    if run.is_script and incident.most_specific.rule.name in _REFINERS:
        answer.advice += (_IN_A_SCRIPT,)


def _out_of_memory(run: ServingRun, incident: Incident, answer: Answer) -> None:
    if any(words in incident.most_specific.text for words in _OF_THE_HOST):
        answer.message, answer.advice = "The machine ran out of RAM.", ("Free RAM, or raise the container's limit.",)
    else:
        answer.message, answer.advice = _OUT_OF_MEMORY[run.activity]


def _cache_below_context(run: ServingRun, incident: Incident, answer: Answer) -> None:
    if fits := incident.figure("fits"):
        answer.message += f" It holds {fits:,} tokens."
        answer.advice = (f"Set {{n_ctx:{fits}}} or less.", *answer.advice[1:])


def _memory_taken(run: ServingRun, incident: Incident, answer: Answer) -> None:
    free, total = incident.figure("free_gib"), incident.figure("total_gib")
    if free is None or total is None or total <= 0 or not 0 <= free <= total:
        return
    answer.message += f" {free:g} of {total:g} GiB were free."
    share = math.floor(100 * free / total) / 100
    if share >= 0.1:
        answer.advice = (f"Stop what else uses the GPU, or set {{memory_fraction:{share}}} or less.",)


def _no_cache_pool(run: ServingRun, incident: Incident, answer: Answer) -> None:
    share, needed = incident.figure("fraction") or run.config.memory_fraction, incident.figure("needed")
    if needed and 0 < needed < 0.98:
        share = math.floor(100 * needed + 1) / 100
        answer.advice = (f"Set {{memory_fraction:{share}}} or more.", "If that is too much: " + _SMALLER_WEIGHTS)
    elif share is not None and share <= 0:
        answer.message += f" The share that SGLang worked out for itself is {share:g}."
        answer.advice = ("Give the share yourself, such as {memory_fraction:0.8}.",)


def _prompt_too_long(run: ServingRun, incident: Incident, answer: Answer) -> None:
    tokens, limit = incident.figure("tokens"), incident.figure("limit")
    if tokens and limit and tokens >= limit:
        needed = int(tokens) + 1
        answer.message = f"A request of {int(tokens):,} tokens did not fit in the {int(limit):,} that are allowed."
        first = f"Shorten the prompt or its max_tokens, or set {{n_ctx:{needed}}} or more if the model allows it."
        answer.advice = (first, *answer.advice[1:])


def _context_beyond_model(run: ServingRun, incident: Incident, answer: Answer) -> None:
    if limit := incident.figure("limit"):
        answer.advice = (f"Set {{n_ctx:{limit}}} or less.",)


def _heads_not_divisible(run: ServingRun, incident: Incident, answer: Answer) -> None:
    if heads := incident.figure("heads"):
        sizes = ", ".join(str(size) for size in range(1, 17) if heads % size == 0)
        answer.advice = (f"Set {{tensor_parallel}} to one of {sizes}, and use {{pipeline_parallel}} for further GPUs.",)


def _too_few_gpus(run: ServingRun, incident: Incident, answer: Answer) -> None:
    if gpus := incident.figure("gpus"):
        answer.advice = (f"Set {{tensor_parallel:{gpus}}}, or check {{visible_gpus}} and the container's GPUs.",)


_REFINERS: dict[str, Callable[[ServingRun, Incident, Answer], None]] = {
    "oom_abort": _out_of_memory,
    "cache_below_context": _cache_below_context,
    "memory_taken": _memory_taken,
    "no_cache_pool": _no_cache_pool,
    "prompt_too_long": _prompt_too_long,
    "context_beyond_model": _context_beyond_model,
    "heads_not_divisible": _heads_not_divisible,
    "too_few_gpus": _too_few_gpus,
}
