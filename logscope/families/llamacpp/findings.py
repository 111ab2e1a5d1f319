"""Why a llama.cpp run that did not fail was slow or empty."""

import re
from collections.abc import Iterator

from logscope.families.llamacpp.causes import failures
from logscope.families.llamacpp.run import LlamaRun
from logscope.runs.findings import Found, RuleSet, counted

RULES = RuleSet(failures=failures)
_TEMPLATE_MARKS = re.compile(r"\[INST\]|<\|[a-z_]+\|>|<start_of_turn>|<｜|### ")
_USUAL_SPLITS_FACTOR = 5


def _weights_only_on_cpu(run: LlamaRun) -> bool:
    weights = [buffer for buffer in run.buffers if buffer.purpose == "model"]
    # The context comes after all buffers, so without it the list may be cut short.
    return bool(weights) and run.config.n_ctx is not None and not any(buffer.on_gpu for buffer in weights)


def _is_fully_offloaded(run: LlamaRun) -> bool:
    layers = run.config.gpu_layers
    return bool(layers) and layers == run.config.gpu_layers_max and not _weights_only_on_cpu(run)


def _hinted(run: LlamaRun, hint: str, message: str, advice: str) -> Iterator[Found]:
    if seen := run.hints.get(hint):
        yield Found(seen.line, message + (f" It happened {seen.count:,} times." if seen.count > 1 else ""), advice)


@RULES.rule("empty_output")
def empty_output(run: LlamaRun) -> Iterator[Found]:
    """The first sampled token ended the text. A zero eval time alone does not count."""
    if not run.empty_output:
        return
    message, evidence = "The run generated nothing: end-of-text was the first token.", list(run.empty_output)
    template, prompt = run.metadata.get("tokenizer.chat_template"), run.config.prompt
    unused = bool(template and prompt and not _TEMPLATE_MARKS.search(prompt))
    if template and unused:
        message += " The model has a chat template and the prompt did not use it, which is the likely cause."
        evidence += [template.line_no, run.lines["prompt"]]
    advice = "Try the model's chat template: -cnv, /v1/chat/completions, or --chat_format for the Python server."
    yield Found(run.empty_output[0], message, advice, evidence, inferred=unused)


@RULES.rule("gpu_unused")
def gpu_unused(run: LlamaRun) -> Iterator[Found]:
    """A GPU was found or asked for and holds no weights. The buffers decide, not `offloaded N/M`."""
    config = run.config
    if any(buffer.on_gpu for buffer in run.buffers if buffer.purpose == "model"):
        return
    shown = [buffer.line_no for buffer in run.buffers if buffer.purpose == "model"]
    shown += [run.lines["gpu_layers"]] if "gpu_layers" in run.lines else []
    build_advice = "Use a build with the GPU backend (-DGGML_CUDA=ON) and check CUDA_VISIBLE_DEVICES."
    if failed := run.hints.get("gpu_init_failed"):
        advice = "Try restarting the container; for Docker, add native.cgroupdriver=cgroupfs to exec-opts."
        yield Found(
            failed.line,
            "The GPU runtime failed to start, so the model runs on the CPU.",
            advice,
            shown,
            signature="init",
        )
    elif missing := run.hints.get("no_gpu_backend"):
        message = "GPU layers were asked for, but this build has no GPU backend or sees no device."
        yield Found(missing.line, message, build_advice, signature="backend")
    elif config.gpu_layers == 0 and (config.n_gpus or config.gpu):
        message = f"A GPU was found{f' ({config.gpu})' if config.gpu else ''} but got no layers."
        advice = f"Pass --n-gpu-layers {config.gpu_layers_max or 99}; in Python, n_gpu_layers=-1."
        yield Found(run.line_of("gpu_layers"), message, advice, shown, signature="no layers")
    elif config.gpu_layers and _weights_only_on_cpu(run):
        message = (
            f"The log says offloaded {config.gpu_layers}/{config.gpu_layers_max}, but all weights are in CPU buffers."
        )
        yield Found(run.line_of("gpu_layers"), message, build_advice, shown, signature="buffers")


@RULES.rule("partial_offload")
def partial_offload(run: LlamaRun) -> Iterator[Found]:
    """Some layers stay on the CPU and set the pace."""
    done, total = run.config.gpu_layers, run.config.gpu_layers_max
    if done and total and done < total and not _weights_only_on_cpu(run):
        context = f" (now {run.config.n_ctx:,})" if run.config.n_ctx else ""
        yield Found(
            run.line_of("gpu_layers"),
            f"Only {done} of {total} layers are on the GPU; the rest set the pace.",
            f"Lower -c{context}, which takes VRAM from the layers, or try -ngl {total} if VRAM is free.",
        )


@RULES.rule("no_simd")
def no_simd(run: LlamaRun) -> Iterator[Found]:
    """An x86 build without AVX2 does the work. ARM's `AVX2 = 0` is normal."""
    features = (run.config.cpu_features or "").replace(" ", "")
    is_x86 = "SSE3=1" in features or "AVX=1" in features or re.search(r"x86_64|x64", run.config.compiler or "")
    is_whole = features.endswith("|") or "compiler=" in features
    if is_whole and is_x86 and "AVX2=1" not in features and "NEON=1" not in features and not _is_fully_offloaded(run):
        yield Found(
            run.line_of("cpu_features"),
            "This x86 build does not use AVX2; such builds have measured 3 to 4 times slower.",
            "Try rebuilding with -DGGML_AVX2=ON and the AVX, FMA and F16C options.",
        )


@RULES.rule("too_many_threads")
def too_many_threads(run: LlamaRun) -> Iterator[Found]:
    """More threads than logical CPUs."""
    threads, cpus = run.config.n_threads, run.config.n_cpus
    if threads and cpus and threads > cpus:
        message = f"{threads} threads run on {cpus} logical CPUs, which can all but hang a run."
        yield Found(run.line_of("n_cpus"), message, f"Try -t with the number of physical cores, {cpus} at most.")


@RULES.rule("single_thread")
def single_thread(run: LlamaRun) -> Iterator[Found]:
    """A CPU run uses one thread, and the log does not show that it has only one CPU."""
    config = run.config
    on_cpu = _weights_only_on_cpu(run) or not (config.gpu_layers or config.gpu or config.n_gpus)
    if config.n_threads == 1 and config.n_cpus != 1 and on_cpu and config.tool != "bench":
        advice = "Try -t (Ollama: num_thread) with the number of physical cores."
        yield Found(run.line_of("n_threads"), "The model runs on the CPU with a single thread.", advice)


@RULES.rule("prompt_cache_miss")
def prompt_cache_miss(run: LlamaRun) -> Iterator[Found]:
    """The server could not rewind its cache and read the whole prompt again."""
    advice = "Try --swa-full for a sliding-window model (more memory), or more --ctx-checkpoints for a recurrent one."
    return _hinted(
        run, "prompt_reprocessed", "The prompt cache could not be reused, so the whole prompt was read again.", advice
    )


@RULES.rule("context_truncated")
def context_truncated(run: LlamaRun) -> Iterator[Found]:
    """Part of a prompt was dropped, and the request went on."""
    seen = run.hints.get("prompt_truncated")
    length = re.search(r" prompt=([0-9]+)", seen.text) if seen else None
    needed = length[1] if length else "the length of the prompt"
    advice = f"Raise -c (Ollama: num_ctx or OLLAMA_CONTEXT_LENGTH) above {needed}."
    return _hinted(run, "prompt_truncated", "A prompt did not fit the context, and part of it was dropped.", advice)


@RULES.rule("attention_on_cpu")
def attention_on_cpu(run: LlamaRun) -> Iterator[Found]:
    """A quantised cache, a full offload, and graph splits far above the usual two for each GPU."""
    config = run.config
    quantised = [t for t in (config.type_k, config.type_v) if t and t not in ("f16", "f32", "bf16")]
    usual = 2 * (config.n_gpus or 1)
    if quantised and _is_fully_offloaded(run) and (config.graph_splits or 0) > _USUAL_SPLITS_FACTOR * usual:
        yield Found(
            run.line_of("graph_splits"),
            f"{config.graph_splits} graph splits with a {quantised[0]} cache suggest that attention runs on the CPU.",
            "Try an f16 cache, or quantise only K with flash attention off. "
            "GGML_SCHED_DEBUG=2 with -v lists what runs where.",
            [run.line_of("type_k")],
            inferred=True,
        )


@RULES.rule("gpu_memory_overcommit")
def gpu_memory_overcommit(run: LlamaRun) -> Iterator[Found]:
    """A Mac uses more memory than its GPU is allowed."""
    advice = "Lower -ngl or -c, or raise the GPU's memory limit."
    return _hinted(run, "metal_overcommitted", "More memory is in use than the Mac's GPU is allowed.", advice)


@RULES.rule("model_reload")
def model_reload(run: LlamaRun) -> Iterator[Found]:
    """Ollama loaded a model again. It is only a note where the context stayed the same."""
    advice = "Use one num_ctx in every client; keep_alive of -1 only prevents unloading when idle."
    line, context = run.earlier_loads.get(run.config.model_path or "", (None, None))
    if line is None or not run.has_finished_work:
        yield from _hinted(run, "model_evicted", "Ollama unloaded this model to make room for another load.", advice)
    elif context != run.config.n_ctx:
        message = f"Ollama loaded this model again because the context changed from {context} to {run.config.n_ctx}."
        yield Found(run.line_of("n_ctx"), message, advice, inferred=True)
    else:
        message = f"Ollama loaded this model again (before: line {line}) after it was idle or evicted."
        yield Found(
            run.line_of("n_ctx"), message, "Raise keep_alive if the wait matters.", inferred=True, severity="note"
        )


@RULES.rule("debug_build")
def debug_build(run: LlamaRun) -> Iterator[Found]:
    """The build is not optimised."""
    if seen := run.hints.get("debug_build"):
        yield Found(seen.line, "The build is not optimised.", "Rebuild with -DCMAKE_BUILD_TYPE=Release.")


@RULES.rule("http_5xx")
def http_5xx(run: LlamaRun) -> Iterator[Found]:
    """The server answered with status 500 or above. A GET answered 503 during the load does not count."""
    for route, tally in run.routes.items():
        if tally.errors:
            yield Found(
                tally.error_lines[0],
                f"{tally.errors:,} of {counted(tally.calls, 'call')} to {route} got a 5xx answer.",
                "Compare their durations with the client's timeout, and read the errors logged just before them.",
                tally.error_lines,
                subject=route,
            )
