"""What each error of grammars/failures.lark means, and what to change.

Advice that starts with "Try" follows from the cause; the rest is the maintainers' own.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from logscope.families.llamacpp.incidents import TENTATIVE, Incident
from logscope.families.llamacpp.run import LlamaRun
from logscope.runs.findings import Found, Rule, quote
from logscope.runs.fingerprint import shape_of
from logscope.tables.core import Finding


@dataclass(frozen=True)
class Cause:
    kind: str
    message: str
    advice: str
    inferred: bool = False


_UPDATE = "Update llama.cpp, or the program that bundles it"
_USE_LESS = "Try a lower -c or -ngl, or a smaller model."
_NO_CAUSE = "The log does not hold the cause."
CAUSES = {
    "oom_weights": Cause(
        "oom",
        "The weights do not fit in memory.",
        "Try a lower -ngl, or a smaller quantisation; give llama-bench -fitt.",
    ),
    "oom_kv_cache": Cause("oom", "The KV cache does not fit in memory.", "Try a smaller -c, set explicitly."),
    "oom_compute": Cause(
        "oom", "The compute buffer does not fit in memory.", "Lower -ub (for example -ub 64), turn on -fa, or lower -c."
    ),
    "oom_metal": Cause("oom", "Metal ran out of memory while computing; any output after it is unreliable.", _USE_LESS),
    "oom_system": Cause(
        "oom",
        "Ollama refused a load that needs more than the free RAM and swap.",
        "Close programs or add swap; lower num_ctx or OLLAMA_NUM_PARALLEL.",
    ),
    "oom_killed": Cause(
        "oom",
        "The process was killed, most likely by the kernel for its memory.",
        "Check the kernel log (dmesg), then try freeing RAM, adding swap or a smaller model.",
        True,
    ),
    "oom_abort": Cause("oom", "The engine ran out of memory and stopped.", _USE_LESS),
    "oom_buffer": Cause("oom", "A buffer does not fit in memory.", _USE_LESS),
    "allocation_failed": Cause("oom", "An allocation failed.", _USE_LESS),
    "unknown_architecture": Cause(
        "unsupported_model", "This build does not know the model's architecture.", f"{_UPDATE}."
    ),
    "unknown_tokenizer": Cause(
        "unsupported_model",
        "This build does not know the model's tokenizer.",
        f"{_UPDATE}; in LM Studio, also its llama.cpp runtime.",
    ),
    "unknown_tensors": Cause(
        "unsupported_model", "The file's tensors are not the ones this build expects.", f"{_UPDATE}."
    ),
    "not_gguf": Cause("bad_file", "The model file is not GGUF.", "Download the model as a GGUF file."),
    "truncated_file": Cause("bad_file", "The model file is cut short.", "Delete the file and download it again."),
    "missing_file": Cause(
        "missing_file",
        "The model file is missing or unreadable.",
        "Try -m with an absolute path that the process, or its container, can read.",
    ),
    "prompt_too_long": Cause(
        "context_overflow",
        "The prompt is longer than one slot's context.",
        "Raise -c; with -np N it must be N times one slot's size.",
    ),
    "kv_cache_full": Cause("context_overflow", "The KV cache filled up during decoding.", "Raise --ctx-size."),
    "kv_cache_tight": Cause("context_overflow", "The KV cache had no room for a batch.", "Raise --ctx-size."),
    "batch_too_small": Cause(
        "context_overflow",
        "An input is longer than the physical batch.",
        "Raise -ub to the input's length, or split the text.",
    ),
    "assert_batch": Cause(
        "assert", "More tokens were submitted at once than n_batch allows.", "Try raising -b to the prompt's length."
    ),
    "assert_metal_exit": Cause(
        "assert",
        "The program exited with Metal buffers still held; the results before it stand.",
        "Try freeing the context and model before exit, or GGML_METAL_NO_RESIDENCY=1.",
    ),
    "assert_other": Cause(
        "assert",
        "An assertion in the engine failed.",
        "Try a newer build; if it stays, report the line with the model and command.",
    ),
    "illegal_instruction": Cause(
        "crash",
        "The binary uses instructions that this CPU lacks.",
        "Try building on this machine with -DGGML_NATIVE=ON (LLAMA_NATIVE in old trees).",
    ),
    "segfault": Cause(
        "crash",
        f"The process crashed on a memory fault. {_NO_CAUSE}",
        "Retry with -ngl 0, and --no-mmproj-offload for images, to rule out the GPU.",
    ),
    "aborted": Cause(
        "crash", f"The process was aborted. {_NO_CAUSE}", "Run it again with -v and read the lines before the abort."
    ),
    "bad_argument": Cause(
        "bad_argument",
        "A flag is unknown, or is written differently in this build.",
        "Check the flag against -h; often it is a bare --flash-attn, which now needs `on`.",
    ),
    "quantized_v_cache": Cause(
        "bad_argument",
        "The V cache is quantised while flash attention is off.",
        "Try turning on -fa, or dropping -ctv.",
    ),
    "no_cuda_kernel": Cause(
        "device", "The CUDA build has no code for this GPU.", "Try a build that covers this GPU, or rebuild for it."
    ),
    "no_rocm_kernel": Cause(
        "device",
        "ROCm has no kernels for this GPU.",
        "Set HSA_OVERRIDE_GFX_VERSION to a close target (10.3.0 for gfx1032); on Windows it may have no effect.",
    ),
    "device_lost": Cause(
        "device",
        "The GPU was lost, usually because the driver timed out a long job.",
        "Try a lower -ub (Ollama: num_batch 128), or a higher amdgpu.lockup_timeout.",
    ),
    "device_error": Cause(
        "device",
        "The GPU runtime reported an error.",
        "Try -ngl 0 to confirm that it is the GPU, then a newer build or driver.",
    ),
    "device_aborted": Cause(
        "device",
        f"The GPU runtime stopped the process. {_NO_CAUSE}",
        "Run it again with -v and read the lines before the abort.",
    ),
    "missing_library": Cause(
        "other",
        "A shared library that the program needs was not found.",
        "Try installing it, or adding its folder to LD_LIBRARY_PATH.",
    ),
    "decode_failed": Cause("other", "The engine could not evaluate a batch.", "Run it again with -v to see why."),
    "port_taken": Cause("other", "The port is taken.", "Try stopping the other server, or another --port."),
    "request_failed": Cause("other", "The server refused a request.", "Fix what the error names in the request."),
    "load_failed": Cause("other", "The model failed to load.", "Run it again with -v to see why."),
}
RULES = {name: Rule(name, cause.kind, "failure", cause.message) for name, cause in CAUSES.items()}

_FILE_BY_MAGIC = {
    "tjgg": "the old GGML format",
    "67676a74": "the old GGML format",
    "vers": "a Git LFS pointer",
    "<!DO": "a web page",
    "<htm": "a web page",
}
_NAMES_THE_BUFFER = ("oom_kv_cache", "oom_compute", "oom_weights", "kv_cache_full")
_PROMPT_TOKENS = re.compile(r"\(([0-9]{1,12})(?: tokens|\) exceed)")
_ASKED_BYTES = re.compile(r"buffer of size ([0-9]{1,18})")
_ASKED_MIB = re.compile(r"(?:allocating|allocate) ([0-9]{1,12}(?:\.[0-9]+)?) Mi?B")
_CONTEXT_STEP = 256
_RESERVE_MIB = 1024  # for compute buffers and the rest of the system


def failures(run: LlamaRun) -> Iterator[Finding]:
    for incident in run.incidents.failures.values():
        yield _finding(run, incident, None)
    if run.incidents.open.errors:
        yield _finding(run, run.incidents.open, "warning")


def _finding(run: LlamaRun, incident: Incident, severity: str | None) -> Finding:
    root = incident.root
    name = root.rule
    if name in (*TENTATIVE, "oom_buffer"):
        same_kind = (e.rule for e in incident.errors if CAUSES[e.rule].kind == CAUSES[root.rule].kind)
        name = next((rule for rule in same_kind if rule in _NAMES_THE_BUFFER), name)
    cause = CAUSES[name]
    message, advice, signature = cause.message, cause.advice, ""
    if name == "oom_kv_cache":
        advice = _smaller_context(run, incident) or advice
    elif name == "prompt_too_long" and (tokens := _prompt_tokens(run, root.text)):
        slots = run.config.n_slots or 1
        needed = (tokens // _CONTEXT_STEP + 2) * _CONTEXT_STEP * slots
        message = f"The prompt, {tokens:,} tokens, is longer than one slot's context."
        advice = f"Set -c {needed}{f' for {slots} slots' if slots > 1 else ''}, or shorten the prompt."
    elif name == "not_gguf" and (actual := next((v for k, v in _FILE_BY_MAGIC.items() if k in root.text), None)):
        message = f"The model file is not GGUF: it looks like {actual}."
    elif name in ("load_failed", "request_failed", "assert_other", "device_error", "aborted", "missing_library"):
        signature = shape_of(root.text)
        gives_reason = re.search(r"error loading model: (?!llama_model_loader: failed|failed to load)", root.text)
        message += (
            f" {_NO_CAUSE}" if name == "load_failed" and not gives_reason else f" The log says: {quote(root.text)}"
        )
    if run.in_draft and cause.kind in ("unsupported_model", "bad_file", "missing_file"):
        message += " It is the draft model."
    if incident.count > 1:
        message += f" It happened {incident.count:,} times."
    if severity:
        message += " The log stops before it shows whether a retry worked."
    evidence = [error.line for error in incident.errors[:8]]
    found = Found(root.line, message, advice, evidence, cause.inferred, signature=signature, severity=severity)
    return RULES[name].finding(run.id, found)


def _prompt_tokens(run: LlamaRun, text: str) -> int | None:
    stated = _PROMPT_TOKENS.search(text)
    return int(stated[1]) if stated else run.longest_prompt


def _smaller_context(run: LlamaRun, incident: Incident) -> str | None:
    """The cache grows in step with the context, so the failed size tells what another would need."""
    config, text = run.config, " ".join(error.text for error in incident.errors)
    in_bytes, in_mib = _ASKED_BYTES.search(text), _ASKED_MIB.search(text)
    asked = int(in_bytes[1]) / 2**20 if in_bytes else float(in_mib[1]) if in_mib else None
    if not asked or not config.n_ctx or config.n_ctx <= _CONTEXT_STEP:
        return None
    on_cpu = "cpu" in text.lower() or "aligned_malloc" in text
    free = config.host_free_mib if on_cpu else config.gpu_free_mib
    weights = sum(b.size_mib or 0 for b in run.buffers if b.purpose == "model" and b.on_gpu != on_cpu)
    room = free - weights - _RESERVE_MIB if free else None
    per_token = asked / config.n_ctx
    if room is not None and 0 < room < asked:
        context, why = (
            min(room / per_token, config.n_ctx_train or config.n_ctx),
            f"fits the {free:,.0f} MiB that were free",
        )
    elif config.n_ctx_train and config.n_ctx_train < config.n_ctx:
        context, why = config.n_ctx_train, "is the length the model was trained for"
    else:
        context, why = config.n_ctx / 16, "is a guess, as the log does not say how much memory was usable"
    fitting = max(_CONTEXT_STEP, int(context) // _CONTEXT_STEP * _CONTEXT_STEP)
    return (
        f"Try -c {fitting}, which needs {fitting * per_token:,.0f} MiB and {why}. "
        f"A context of {config.n_ctx:,} asked for {asked:,.0f} MiB."
    )
