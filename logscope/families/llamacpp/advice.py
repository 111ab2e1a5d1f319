"""Fit a cause's advice to the log's own figures."""

from collections.abc import Iterator
from functools import partial

from logscope.diagnose.incidents import Incident
from logscope.families.llamacpp.programs import program_of
from logscope.families.llamacpp.run import LlamaRun
from logscope.runs import failures as shared
from logscope.runs.failures import Answer
from logscope.tables.core import Finding

_FILE_BY_MAGIC = {
    "tjgg": "the old GGML format",
    "67676a74": "the old GGML format",
    "'vers'": "a Git LFS pointer",
    "73726576": "a Git LFS pointer",
    "<!DO": "a web page",
    "<htm": "a web page",
    "failed to read magic": "an empty file or a folder",
}
# The word in "failed to load ...", then the file's name in a message and in advice.
_PARTS = {
    "lora": ("LoRA adapter", "{lora}"),
    "control vector": ("control vector", "{control_vector}"),
    "draft": ("draft model", "{draft}"),
    "multimodal": ("projector", "{projector}"),
    "vision": ("projector", "{projector}"),
    "CLIP": ("projector", "{projector}"),
}
_HIDES_THE_LOAD = ("ollama", "lmstudio", "koboldcpp", "python")
_CONTEXT_STEP = 256
_AMPLE_FACTOR = 3
_USUAL_HEADS, _SAFE_CONTEXT = 32, 8192
_RESERVE_MIB = 1024  # for compute buffers and the rest of the system


def failures(run: LlamaRun) -> Iterator[Finding]:
    if run.diagnosis.decided or run.stop_line:
        yield from shared.failures(run, program_of(run), partial(_refine, run))


def _refine(run: LlamaRun, incident: Incident, answer: Answer) -> None:
    cause = incident.most_specific.rule
    if refiner := _REFINERS.get(cause.name):
        refiner(run, incident, answer)
    if cause.kind in ("unsupported_model", "bad_file", "missing_file"):
        _name_the_part(run, incident, answer)
    _drop_needless_advice(run, answer)
    if incident.retry_lines and run.load.retried_context:
        before, after = run.load.retried_context
        answer.message += f" Ollama lowered the context from {before:,} to {after:,}, so longer prompts are cut."


def _drop_needless_advice(run: LlamaRun, answer: Answer) -> None:
    """Nothing is to be lowered that is that low already."""
    config = run.config
    if any(f"{{n_ubatch:{low}}}" in " ".join(answer.advice) for low in (64, 128) if (config.n_ubatch or 512) <= low):
        answer.moot.append("n_ubatch")
    is_on_cpu = run.load.buffers and config.n_ctx and not any(buffer.on_gpu for buffer in run.load.buffers)
    lists_no_gpu = config.cpu and not (config.gpu or config.n_gpus or config.gpu_free_mib or config.gpu_layers)
    if config.gpu_layers == 0 or is_on_cpu or (lists_no_gpu and "verbosity" in run.load.markers):
        answer.moot += ["gpu_layers", "fit_itself"]


def _name_the_part(run: LlamaRun, incident: Incident, answer: Answer) -> None:
    if part := _PARTS.get(incident.figure("part") or ("draft" if run.load.in_draft else "")):
        name, setting = part
        answer.message += f" It is the {name}."
        if incident.most_specific.rule.name == "missing_file":
            answer.message = f"The {name}'s file is missing or unreadable."
            answer.advice = (f"Give {setting} an absolute path that the process, or its container, can read.",)


def _not_gguf(run: LlamaRun, incident: Incident, answer: Answer) -> None:
    if "-dimensional" in incident.root.text:
        answer.message = "The model file is in an old GGML format, which this build misreads."
    elif actual := next((name for magic, name in _FILE_BY_MAGIC.items() if magic in incident.root.text), None):
        answer.message = f"The model file is not GGUF: it looks like {actual}."


def _crash(run: LlamaRun, incident: Incident, answer: Answer) -> None:
    config = run.config
    is_excerpt = not (run.load.markers or config.command) and (run.row.line_no < incident.root.line or run.next_line)
    shows_load = config.model_path or run.load.buffers or run.did_work or config.gpu
    if not (config.tool in _HIDES_THE_LOAD or shows_load or is_excerpt):
        answer.advice = ("if not docker_runner: The log shows no load, so try another build.", *answer.advice)
        answer.moot.append("gpu_layers")


def _killed(run: LlamaRun, incident: Incident, answer: Answer) -> None:
    """A kill is put down to memory only where the log does not speak against that."""
    buffers = run.load.buffers or run.ollama.planned_buffers.values()
    needed, free = sum(buffer.size_mib or 0 for buffer in buffers), run.config.host_free_mib
    if needed and free and run.config.tool == "ollama" and free > _AMPLE_FACTOR * (needed + _RESERVE_MIB):
        answer.kind = "crash"
        answer.message = (
            f"The process was killed. It needed {needed:,.0f} MiB and {free:,.0f} MiB were free at its load, so a "
            "lack of memory is unlikely."
        )
        answer.advice = ("Find who sent SIGKILL: the kernel's log (dmesg), a container's limit, a watchdog or a user.",)


def _longer_context(run: LlamaRun, incident: Incident, answer: Answer) -> None:
    config, tokens = run.config, incident.figure("tokens") or run.server.longest_prompt
    if not tokens:
        return
    subject = "The longest prompt" if incident.count > 1 else "The prompt"
    limit = incident.figure("limit")
    answer.message = (
        f"{subject}, {tokens:,} tokens, is longer than one request's context{f' of {limit:,}' if limit else ''}."
    )
    if config.n_ctx_train and tokens >= config.n_ctx_train:
        answer.advice = (
            f"The model was trained for {config.n_ctx_train:,} tokens, so a larger context does not help: shorten "
            "the prompt, or take a model with a longer one.",
            "Some models can be stretched with {stretch}.",
        )
        return
    # With a unified cache one request may use the whole context, and Ollama multiplies by itself.
    is_whole = config.tool == "ollama" or (config.n_ctx and config.n_ctx == config.n_ctx_slot)
    slots = 1 if is_whole else config.n_slots or 1
    needed = slots * min((tokens // _CONTEXT_STEP + 2) * _CONTEXT_STEP, config.n_ctx_train or 2**62)
    answer.advice = (f"Set {{n_ctx:{needed}}}{f' for {slots} slots' if slots > 1 else ''}, or shorten the prompt.",)


def _larger_batch(run: LlamaRun, incident: Incident, answer: Answer) -> None:
    if tokens := incident.figure("tokens"):
        needed = -(-tokens // _CONTEXT_STEP) * _CONTEXT_STEP
        words = program_of(run).words
        has_two = words["n_batch"] != words["n_ubatch"]
        both = f"Set {{n_batch:{needed}}}" + (f" and {{n_ubatch:{needed}}}" if has_two else "")
        answer.advice = (f"{both}, or split the text.",)


def _asked_mib(incident: Incident) -> float | None:
    size = incident.figure("bytes")
    return float(size / 2**20 if size else incident.figure("mib") or 0) or None


def _is_on_cpu(incident: Incident) -> bool:
    device = incident.figure("device") or ""
    return device.startswith("CPU") or any("cpu_" in e.text or "aligned_malloc" in e.text for e in incident.errors)


def _smaller_context(run: LlamaRun, incident: Incident, answer: Answer) -> None:
    """The cache grows in step with the context, so the failed size tells what another would need."""
    config, asked, on_cpu = run.config, _asked_mib(incident), _is_on_cpu(incident)
    context = config.n_ctx or config.n_ctx_slot or run.load.sequence_context
    if not asked or not context or context <= _CONTEXT_STEP:
        return
    free = config.host_free_mib if on_cpu else config.gpu_free_mib
    weights = sum(b.size_mib or 0 for b in run.load.buffers if b.purpose == "model" and b.on_gpu != on_cpu)
    room = free - weights - _RESERVE_MIB if free else None
    per_token, trained = asked / context, config.n_ctx_train or context
    # The compute buffer holds a mask over the context and, without flash attention, each head's scores.
    heads = 0 if config.flash_attn else config.n_head or _USUAL_HEADS
    compute_per_token = (config.n_ubatch or 512) * (heads + 2) * 4 / 2**20
    if room is not None and 0 < room < asked:
        length = min(room / (per_token + compute_per_token), trained)
        why = f"fits the {free:,.0f} MiB that were free, with its compute buffer"
    else:
        length = min(context / 4, trained, _SAFE_CONTEXT)
        why = "is a cautious start, as the log does not say how much memory was usable"
    fitting = max(_CONTEXT_STEP, int(length) // _CONTEXT_STEP * _CONTEXT_STEP)
    each = fitting // (config.n_slots or 1) if config.tool == "ollama" else fitting  # Ollama's is for one request
    answer.advice = (
        f"Try {{n_ctx:{each}}}, which needs {fitting * per_token:,.0f} MiB and {why}.",
        f"A context of {context:,} asked for {asked:,.0f} MiB.",
    )


def _fewer_layers(run: LlamaRun, incident: Incident, answer: Answer) -> None:
    config, asked = run.config, _asked_mib(incident)
    if _is_on_cpu(incident):
        answer.advice = ("Try a smaller quantisation or model, or free some RAM.",)
        return
    layers, free = config.gpu_layers or config.n_layer, config.gpu_free_mib
    # With several GPUs the failed size is only one's share.
    if not (asked and layers and free and len(run.load.free_mib) <= 1 and 0 < free - _RESERVE_MIB < asked):
        return
    fitting = int(layers * (free - _RESERVE_MIB) / asked)
    answer.advice = (
        "{fit_itself}",
        f"Try {{gpu_layers:{fitting}}}, or a smaller quantisation: the layers asked for {asked:,.0f} MiB, and "
        f"{free:,.0f} MiB were free.",
    )


_REFINERS = {
    "not_gguf": _not_gguf,
    "segfault": _crash,
    "oom_killed": _killed,
    "runner_killed": _killed,
    "prompt_too_long": _longer_context,
    "batch_too_small": _larger_batch,
    "oom_kv_cache": _smaller_context,
    "oom_weights": _fewer_layers,
}
