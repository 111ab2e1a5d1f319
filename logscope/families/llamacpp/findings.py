"""Why a llama.cpp run that did not fail was slow or empty."""

import re
from collections.abc import Iterator

from logscope.diagnose.findings import Found, RuleSet, quote
from logscope.families.llamacpp import load_times, speed
from logscope.families.llamacpp.advice import failures
from logscope.families.llamacpp.programs import program_of
from logscope.families.llamacpp.run import LlamaRun
from logscope.runs.ledger import PROMPTS
from logscope.runs.never_ready import ended_unready, never_ready
from logscope.runs.request_findings import died_silently, shared_log, unfinished_requests

RULES = RuleSet(failures=failures)
RULES.rule("slow_requests", scope="request")(speed.slow_requests)
RULES.rule("saturated")(speed.saturated)
RULES.rule("unfinished_requests", scope="request")(unfinished_requests)
RULES.rule("crash", "failure")(died_silently)
RULES.rule("never_ready")(never_ready)
RULES.rule("never_ready")(ended_unready)
RULES.rule("shared_log")(shared_log)
RULES.rule("slow_for_device")(speed.slow_for_device)
_TEMPLATE_MARKS = re.compile(r"\[INST\]|<\|[a-z_]+\|>|<start_of_turn>|<｜|### ")
_USUAL_SPLITS_FACTOR = 5
_SPARE_MIB = 2048
_NOTABLE_SHARE = 0.1
# A GPU reads a prompt 20 to 60 times as fast as it generates.
_PROMPT_FACTOR, _SLOW_TOKENS_PER_S = 150, 10
_SPLITS_A_LAYER = 3  # experts on the CPU cost two


def _say(run: LlamaRun, *sentences: str) -> str:
    return program_of(run).say(*sentences)


def _weights_only_on_cpu(run: LlamaRun) -> bool:
    weights = [buffer for buffer in run.load.buffers if buffer.purpose == "model"]
    # The context comes after all buffers, so without it the list may be cut short.
    return bool(weights) and run.config.n_ctx is not None and not any(buffer.on_gpu for buffer in weights)


def _is_fully_offloaded(run: LlamaRun) -> bool:
    layers = run.config.gpu_layers
    return bool(layers) and layers == run.config.gpu_layers_max and not _weights_only_on_cpu(run)


def _spare_mib(run: LlamaRun) -> float | None:
    used = sum(buffer.size_mib or 0 for buffer in run.load.buffers if buffer.on_gpu)
    return run.config.gpu_free_mib - used if run.config.gpu_free_mib else None


def _got_to_work(run: LlamaRun) -> bool:
    """What makes a run slow is no matter to one that never loaded its model."""
    return not run.is_host and (run.did_work or not (run.row.outcome == "failed" or run.is_starting))


def _hinted(run: LlamaRun, hint: str, message: str, *advice: str) -> Iterator[Found]:
    if seen := run.hints.get(hint):
        repeats = f" It happened {seen.count:,} times." if seen.count > 1 else ""
        yield Found(seen.line, message + repeats, _say(run, *advice), occurrences=seen.count)


@RULES.rule("empty_output")
def empty_output(run: LlamaRun) -> Iterator[Found]:
    """The first sampled token ended the text. A zero eval time alone does not count."""
    if not run.timings.empty_output:
        return
    message, evidence = "The run generated nothing: end-of-text was the first token.", list(run.timings.empty_output)
    template, prompt = run.load.metadata.get("tokenizer.chat_template"), run.config.prompt
    unused = bool(template and prompt and not _TEMPLATE_MARKS.search(prompt))
    if template and unused:
        message += " The model has a chat template and the prompt did not use it, which is the likely cause."
        evidence += [template.line_no, run.lines["prompt"]]
    advice = _say(run, "Try the model's chat template, through {chat_mode}.")
    yield Found(run.timings.empty_output[0], message, advice, evidence, inferred=unused, fix={"chat_template": True})


def _gpu_refused(run: LlamaRun) -> Found | None:
    """The runtime or Ollama said why it does without the GPU."""
    failed = run.hints.get("gpu_init_failed")
    old = run.hints.get("gpu_driver_old") or (failed if failed and "driver version" in failed.text else None)
    if old:
        message = f"The GPU's driver is too old, so the model runs on the CPU. The log says: {quote(old.text)}"
        return Found(old.line, message, "Update the driver, or use a build for an older runtime.", signature="driver")
    if unsupported := run.hints.get("gpu_unsupported"):
        message = f"This GPU is not supported, so the model runs on the CPU. The log says: {quote(unsupported.text)}"
        advice = "Try the Vulkan back end; for AMD on Linux, HSA_OVERRIDE_GFX_VERSION with a close target."
        return Found(unsupported.line, message, advice, signature="unsupported")
    if failed:
        advice = (
            "Check that rocm-smi sees the GPU, and that the user is in the groups video and render. A container needs "
            "--device /dev/kfd --device /dev/dri."
            if "ROCm" in failed.text or program_of(run).facts().get("amd")
            else "Check that the process sees the GPU (nvidia-smi, CUDA_VISIBLE_DEVICES). After a suspend, reload the "
            "module nvidia_uvm. Restart a container; for Docker, add native.cgroupdriver=cgroupfs to exec-opts."
        )
        return Found(
            failed.line, "The GPU runtime failed to start, so the model runs on the CPU.", advice, signature="init"
        )
    return None


@RULES.rule("gpu_unused")
def gpu_unused(run: LlamaRun) -> Iterator[Found]:
    """A GPU was found or asked for and holds no weights. The buffers decide, not `offloaded N/M`."""
    config = run.config
    if any(buffer.on_gpu for buffer in run.load.buffers if buffer.purpose == "model"):
        return
    shown = [buffer.line_no for buffer in run.load.buffers if buffer.purpose == "model"]
    shown += [run.lines["gpu_layers"]] if "gpu_layers" in run.lines else []
    build_advice = "Use {gpu_build}, and check CUDA_VISIBLE_DEVICES."
    if refused := _gpu_refused(run):
        refused.evidence = shown
        if shown or not config.gpu or "gpu_init_failed" in run.hints:  # else Ollama has another GPU to use
            yield refused
    elif missing := run.hints.get("no_gpu_backend"):
        message = "GPU layers were asked for, but this build has no GPU backend or sees no device."
        yield Found(missing.line, message, _say(run, build_advice), signature="backend")
    elif config.gpu_layers == 0 and (config.n_gpus or config.gpu):
        message = f"A GPU was found{f' ({config.gpu})' if config.gpu else ''} but got no layers."
        layers = config.gpu_layers_max or 99
        advice = _say(run, f"Try {{gpu_layers:{layers}}}, or as many layers as fit.")
        yield Found(
            run.line_of("gpu_layers"), message, advice, shown, signature="no layers", fix={"gpu_layers": layers}
        )
    elif config.gpu_layers and config.gpu_layers_max and _weights_only_on_cpu(run):
        message = (
            f"The log says offloaded {config.gpu_layers}/{config.gpu_layers_max}, but all weights are in CPU buffers."
        )
        yield Found(run.line_of("gpu_layers"), message, _say(run, build_advice), shown, signature="buffers")
    elif run.ollama.cpu_share and run.ollama.cpu_share[1] == 100:
        advice = _say(run, "If this machine has a GPU, the start of the log says why it is not used.", "{fuller_log}")
        yield Found(run.ollama.cpu_share[0], "The model runs wholly on the CPU.", advice, signature="ps")


@RULES.rule("partial_offload")
def partial_offload(run: LlamaRun) -> Iterator[Found]:
    """Some layers stay on the CPU and set the pace."""
    config = run.config
    done, total, context = config.gpu_layers, config.gpu_layers_max, config.n_ctx or config.n_ctx_slot
    advice = [f"Lower {{n_ctx}}{f' from {context:,}' if context else ''}, which takes VRAM from the layers."]
    if done and total and done < total and not _weights_only_on_cpu(run):
        message, spare = f"Only {done} of {total} layers are on the GPU; the rest set the pace.", _spare_mib(run)
        on_gpu = sum(buffer.size_mib or 0 for buffer in run.load.buffers if buffer.on_gpu)
        if spare and on_gpu and spare - _SPARE_MIB / 2 > on_gpu / done * (total - done):
            said = _say(
                run, f"Set {{gpu_layers:{total}}}: about {spare:,.0f} MiB of VRAM are free, and all layers fit."
            )
            yield Found(run.line_of("gpu_layers"), message, said, fix={"gpu_layers": total})
            return
        # A program that chooses the layers itself has already taken as many as fit.
        if not (run.load.fits_itself or config.tool == "ollama"):
            advice.append(f"If VRAM is free, try {{gpu_layers:{total}}}.")
        yield Found(run.line_of("gpu_layers"), message, _say(run, *advice, "Or take a smaller quantisation."))
    elif run.ollama.cpu_share and 0 < run.ollama.cpu_share[1] < 100:
        line, share = run.ollama.cpu_share
        message = f"{share}% of the model is on the CPU, and sets the pace."
        yield Found(line, message, _say(run, *advice, "Or take a smaller quantisation."))


@RULES.rule("experts_on_cpu")
def experts_on_cpu(run: LlamaRun) -> Iterator[Found]:
    """All layers count as offloaded, yet much of a mixture of experts is in CPU buffers."""
    if not run.load.has_experts_on_cpu:
        return
    config, weights = run.config, [buffer for buffer in run.load.buffers if buffer.purpose == "model"]
    on_gpu = sum(buffer.size_mib or 0 for buffer in weights if buffer.on_gpu)
    spare = _spare_mib(run)
    if spare is not None and spare < _SPARE_MIB:
        advice = ["The GPU is full, so only a smaller quantisation or a lower {n_ctx} makes room for more of them."]
    else:
        room = f"About {spare:,.0f} MiB of VRAM are free, so" if spare else "If VRAM is free,"
        advice = [f"{room} keep fewer experts on the CPU.", "Use {experts_on_cpu}, with as low a number as fits."]
    if (splits := config.graph_splits or 0) > _SPLITS_A_LAYER * (config.gpu_layers or splits):
        advice.insert(0, f"{splits} graph splits mean much copying: override only the experts, and keep layers whole.")
    yield Found(
        next(buffer.line_no for buffer in weights if not buffer.on_gpu),
        f"Experts stay on the CPU and set the pace: only {on_gpu:,.0f} MiB of weights are on the GPU. "
        f"Offloaded {config.gpu_layers}/{config.gpu_layers_max} only repeats the layer setting.",
        _say(run, *advice),
        [buffer.line_no for buffer in weights],
    )


@RULES.rule("no_simd")
def no_simd(run: LlamaRun) -> Iterator[Found]:
    """An x86 build without AVX2 does the work. ARM's `AVX2 = 0` is normal."""
    features = (run.config.cpu_features or "").replace(" ", "")
    is_x86 = "SSE3=1" in features or "AVX=1" in features or re.search(r"x86_64|x64", run.config.compiler or "")
    is_whole = features.endswith("|") or "compiler=" in features
    lacks_it = is_whole and is_x86 and "AVX2=1" not in features and "NEON=1" not in features
    if lacks_it and _got_to_work(run) and not _is_fully_offloaded(run):
        yield Found(
            run.line_of("cpu_features"),
            "This x86 build does not use AVX2; such builds have measured 3 to 4 times slower.",
            _say(run, "If the CPU has AVX2, try {simd_build}."),
        )


@RULES.rule("too_many_threads")
def too_many_threads(run: LlamaRun) -> Iterator[Found]:
    """More threads than logical CPUs."""
    threads, cpus = run.config.n_threads, run.config.n_cpus
    if threads and cpus and threads > cpus:
        message = f"{threads} threads run on {cpus} logical CPUs, which can all but hang a run."
        advice = _say(run, f"Set {{n_threads}} to the number of physical cores, {cpus} at most.")
        yield Found(run.line_of("n_cpus"), message, advice, fix={"n_threads": cpus})


@RULES.rule("single_thread")
def single_thread(run: LlamaRun) -> Iterator[Found]:
    """The log shows a run on the CPU with one thread, and not that it has only one CPU."""
    config = run.config
    has_no_gpu = not (config.gpu_layers or config.gpu or config.n_gpus)
    # New builds name no device by default, so only a log that lists its devices or features shows that it has none.
    on_cpu = _weights_only_on_cpu(run) or (has_no_gpu and (config.cpu or config.cpu_features))
    if config.n_threads == 1 and config.n_cpus != 1 and on_cpu and config.tool != "bench" and _got_to_work(run):
        advice = _say(run, "Set {n_threads} to the number of physical cores.")
        fix = {"n_threads": config.n_cpus} if config.n_cpus == 2 else None  # of more, half may be no cores
        yield Found(run.line_of("n_threads"), "The model runs on the CPU with a single thread.", advice, fix=fix)


@RULES.rule("prompt_cache_miss")
def prompt_cache_miss(run: LlamaRun) -> Iterator[Found]:
    """Prompts were read again: the server says so, or their lengths show it and it cost a tenth of the reading."""
    lost = [(reason, loss) for reason, loss in run.ledger.losses.items() if reason.cause == "cache_miss"]
    reason, loss = max(lost, key=lambda pair: pair[1].seconds or 0, default=(None, None))
    if reason and loss and loss.seconds and loss.seconds >= _NOTABLE_SHARE * run.ledger.spent[PROMPTS].seconds:
        message = f"About {loss.tokens:,} tokens were read again, in {loss.seconds:,.1f} s. {reason.text}"
        yield Found(loss.line_no, message, _say(run, *reason.remedies), inferred=True, occurrences=loss.occurrences)
        return
    yield from _hinted(
        run,
        "prompt_reprocessed",
        "The prompt cache could not be reused, so the whole prompt was read again.",
        "Keep the start of each prompt the same.",
        "For a sliding-window model, try {full_window}, which takes more memory.",
        "For a recurrent one, try more {checkpoints}.",
    )


@RULES.rule("context_truncated")
def context_truncated(run: LlamaRun) -> Iterator[Found]:
    """Part of a prompt was dropped, and the request went on."""
    advice = f"Raise {{n_ctx}} above {run.longest_cut_prompt or 'the length of the prompt'}."
    return _hinted(run, "prompt_truncated", "A prompt did not fit the context, and part of it was dropped.", advice)


def _has_many_splits(run: LlamaRun) -> bool:
    """Far above the usual two for each GPU, though all is on the GPU by the log's own account."""
    gpus = max(run.config.n_gpus or 1, len({buffer.device for buffer in run.load.buffers if buffer.on_gpu}))
    is_many = (run.config.graph_splits or 0) > _USUAL_SPLITS_FACTOR * 2 * gpus
    return is_many and _is_fully_offloaded(run) and not (run.load.has_experts_on_cpu or _cache_in_ram(run))


@RULES.rule("graph_splits")
def graph_splits(run: LlamaRun) -> Iterator[Found]:
    """A full offload, and graph splits far above the usual two for each GPU."""
    if _has_many_splits(run) and _got_to_work(run) and not run.config.quantised_caches:
        yield Found(
            run.line_of("graph_splits"),
            f"{run.config.graph_splits} graph splits suggest that some operations fall back on the CPU.",
            _say(run, "{update}", "Try it with {flash_attn} switched the other way.", "{show_splits}"),
            inferred=True,
        )


@RULES.rule("attention_on_cpu")
def attention_on_cpu(run: LlamaRun) -> Iterator[Found]:
    """The same with a quantised cache."""
    config = run.config
    if (quantised := config.quantised_caches) and _has_many_splits(run):
        yield Found(
            run.line_of("graph_splits"),
            f"{config.graph_splits} graph splits with a {quantised[0]} cache suggest that attention runs on the CPU.",
            _say(run, "Try {type_k:f16}.", "{show_splits}"),
            [run.line_of("type_k")],
            inferred=True,
            fix={"type_k": "f16", "type_v": "f16"},
        )


@RULES.rule("gpu_memory_overcommit")
def gpu_memory_overcommit(run: LlamaRun) -> Iterator[Found]:
    """A Mac uses more memory than its GPU is allowed."""
    advice = "Lower {gpu_layers} or {n_ctx}, or raise the GPU's memory limit."
    return _hinted(run, "metal_overcommitted", "More memory is in use than the Mac's GPU is allowed.", advice)


@RULES.rule("model_reload")
def model_reload(run: LlamaRun) -> Iterator[Found]:
    """A host loaded a model again. It is only a note where its settings stayed the same."""
    if not (run.loaded and (reason := load_times.reload_reason(run))):
        advice = "Use one num_ctx in every client; keep_alive of -1 only prevents unloading when idle."
        yield from _hinted(run, "model_evicted", "Ollama unloaded a model to make room for another.", advice)
        return
    line, options = run.ollama.earlier_loads.get(run.ollama.model_path or "", (run.row.line_no, run.ollama.options))
    took = f" That took about {run.loaded[1]:,.1f} s." if run.loaded[1] else ""
    is_same = all(run.ollama.options.get(name, value) == value for name, value in options.items())
    advice, severity = _say(run, *reason.remedies), "note" if is_same else None
    yield Found(run.line_of("n_ctx"), reason.text + took, advice, [line], inferred=True, severity=severity)


@RULES.rule("partial_offload")
def cache_off_gpu(run: LlamaRun) -> Iterator[Found]:
    """The KV cache is in RAM though all layers are on the GPU, or koboldcpp says so."""
    message = "The KV cache is kept off the GPU, which slows generation more as the context fills."
    if "cache_off_gpu" in run.hints:
        advice = "Leave lowvram out (Low VRAM), and lower {gpu_layers} if it must fit."
        yield from _hinted(run, "cache_off_gpu", message, advice)
    elif line := _cache_in_ram(run):
        yield Found(line, message, _say(run, "Leave {cache_on_cpu} out.", "If it does not fit, lower {n_ctx}."))


def _cache_in_ram(run: LlamaRun) -> int | None:
    caches = [buffer for buffer in run.load.buffers if buffer.purpose == "kv" and buffer.size_mib]
    is_off = caches and _is_fully_offloaded(run) and not any(buffer.on_gpu for buffer in caches)
    return caches[0].line_no if is_off and _got_to_work(run) else None


@RULES.rule("slow_generation")
def slow_generation(run: LlamaRun) -> Iterator[Found]:
    """Under 10 tokens a second, and 150 times slower than the prompt, with nothing known to be on the CPU."""
    block, config = run.timings.fastest, run.config
    is_explained = run.load.has_experts_on_cpu or _cache_in_ram(run) or _has_many_splits(run)
    if not block or is_explained or (config.gpu_layers is not None and not _is_fully_offloaded(run)):
        return
    rate, prompt_rate = block.eval_tokens_per_s or 0, block.prompt_tokens_per_s or 0
    if rate < _SLOW_TOKENS_PER_S and prompt_rate > _PROMPT_FACTOR * rate:
        message = (
            f"Generation, at {rate:,.1f} tokens/s, is far slower than the prompt, at {prompt_rate:,.0f}. "
            "That is usual where part of the model is read from RAM or from disk for each token."
        )
        advice = _say(run, "Lower {n_ctx} or take a smaller quantisation, and see whether the speed jumps.")
        yield Found(block.eval_line_no, message, advice, [block.line_no], inferred=True)


@RULES.rule("unfinished_requests", scope="request")
def stops_at_an_image(run: LlamaRun) -> Iterator[Found]:
    """The log ends, with no error and no answer, after an image was read."""
    if run.row.outcome == "incomplete" and not (run.diagnosis.has_served or run.requests.unfinished):
        message = "The log stops in a prompt with an image: the program died without a word, or is still at work."
        advice = "If it died, update the GPU's driver.", "Try {projector_on_cpu}."
        if image := run.hints.get("image_encoded"):
            yield Found(image.line, message, _say(run, *advice))


@RULES.rule("debug_build")
def debug_build(run: LlamaRun) -> Iterator[Found]:
    """The build is not optimised."""
    if seen := run.hints.get("debug_build"):
        yield Found(seen.line, "The build is not optimised.", "Rebuild with -DCMAKE_BUILD_TYPE=Release.")
