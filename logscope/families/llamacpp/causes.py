"""What each error of llama.cpp's grammars means, and what to change.

Advice that starts with "Try" follows from the cause; the rest is the maintainers' own.
"""

from dataclasses import replace

from logscope.diagnose.causes import CAUSES, USE_LESS
from logscope.diagnose.error_rules import ErrorRule, Rank, Weight, by_name
from logscope.diagnose.shapes import SHAPES

_UPDATE = ("{update}",)
_GAVE_UP, _SUSPECT = Weight.GAVE_UP, Weight.SUSPECT


def _follow_on(rule: str, kind: str, message: str, weight: Weight = _GAVE_UP) -> ErrorRule:
    return ErrorRule(rule, kind, message, weight=weight, rank=Rank.FOLLOW_ON, quotes=True)


def _alias(cause: ErrorRule, rule: str) -> ErrorRule:
    """The same cause in words that other programs print too, so that its rule cannot be an opener."""
    return replace(cause, name=rule)


_ALLOCATION = ErrorRule("allocation_failed", "oom", "An allocation failed.", USE_LESS, _SUSPECT, is_general=True)
_ARCHITECTURE = ErrorRule(
    "unknown_architecture", "unsupported_model", "This build does not know the model's architecture.", _UPDATE
)
_ARGUMENT = ErrorRule(
    "bad_argument",
    "bad_argument",
    "A flag or its value was refused.",
    ("Check the flag against this build's --help.",),
    _GAVE_UP,
    quotes=True,
)

_MEMORY = (
    ErrorRule(
        "oom_weights",
        "oom",
        "The weights do not fit in memory.",
        ("Try a smaller quantisation or model.", "To keep this one, lower {gpu_layers}.", "{fit_itself}"),
    ),
    ErrorRule(
        "oom_kv_cache", "oom", "The KV cache does not fit in memory.", ("Lower {n_ctx}, and set it explicitly.",)
    ),
    ErrorRule(
        "oom_compute",
        "oom",
        "The compute buffer does not fit in memory.",
        ("Try {n_ubatch:64}.", "Lower {n_ctx}.", "Turn on {flash_attn}, where it is off."),
    ),
    ErrorRule(
        "oom_metal",
        "oom",
        "Metal ran out of memory while computing; any output after it is unreliable.",
        USE_LESS,
        _GAVE_UP,
        lasts_as="process",
    ),
    ErrorRule(
        "oom_system",
        "oom",
        "The load was refused, as it needs more than the free memory.",
        ("Close programs, add swap, or lower {n_ctx}.", "Lower {n_slots}, which multiplies the context."),
        _GAVE_UP,
        quotes=True,
    ),
    ErrorRule(
        "oom_pool", "oom", "A pool that the engine sized itself was too small.", ("Lower {n_ubatch}.", "{update}")
    ),
    ErrorRule("oom_running", "oom", "The engine ran out of memory while it worked.", USE_LESS, is_general=True),
    ErrorRule("oom_buffer", "oom", "A buffer does not fit in memory.", USE_LESS, is_general=True),
    _ALLOCATION,
    _alias(_ALLOCATION, "oom_device"),
)
_FILES = (
    _ARCHITECTURE,
    _alias(_ARCHITECTURE, "other_architecture"),
    ErrorRule("unknown_tokenizer", "unsupported_model", "This build does not know the model's tokenizer.", _UPDATE),
    ErrorRule(
        "unknown_tensors",
        "unsupported_model",
        "The file's tensors are not the ones this build expects.",
        ("{update}", "A file made by or for another program may not load at all; then take another GGUF of the model."),
    ),
    ErrorRule(
        "build_before_gguf", "unsupported_model", "The file is GGUF, and this build is older than that format.", _UPDATE
    ),
    ErrorRule(
        "embedding_model",
        "bad_argument",
        "An embedding model, or a server started for embeddings, was asked to generate.",
        ("Use it for embeddings only, and another model for text.", "Start it with {embeddings}."),
    ),
    ErrorRule(
        "nan_perplexity",
        "other",
        "The perplexity is NaN: the model's computation broke down.",
        CAUSES["not_a_number"].advice,
        lasts_as="process",
    ),
    replace(CAUSES["not_a_number"], name="nan_found", weight=_GAVE_UP, rank=Rank.KNOWN),
    ErrorRule("not_gguf", "bad_file", "The model file is not GGUF.", ("Download the model as a GGUF file.",)),
    ErrorRule(
        "truncated_file",
        "bad_file",
        "The model file is cut short, or in a form that this build misreads.",
        ("Delete the file and download it again.", "If it stays, try a newer version."),
    ),
    ErrorRule(
        "missing_file",
        "missing_file",
        "The model file is missing or unreadable.",
        ("Give {model} an absolute path that the process, or its container, can read.", "{fetch_again}"),
    ),
    ErrorRule(
        "unknown_ollama_model",
        "missing_file",
        "There is no model of that name.",
        ("Check the name and tag against `ollama list` and the model's page, then `ollama pull` it.",),
    ),
    ErrorRule(
        "download_failed",
        "other",
        "The download failed.",
        ("Try again. If it stays, check what the line names: the model, DNS, the network or a proxy (HTTPS_PROXY).",),
        Weight.NONE,
        None,
        quotes=True,
    ),
    ErrorRule(
        "download_unwritten",
        "other",
        "The download could not be written.",
        ("Check that its folder has space left and is writable.",),
        quotes=True,
    ),
    ErrorRule(
        "wrong_projector",
        "bad_file",
        "The model and its projector do not belong together, or stand in each other's place.",
        ("Take the projector (mmproj) from the same repository as the model.", "Name the projector in {projector}."),
        quotes=True,
    ),
    ErrorRule(
        "wrong_adapter",
        "bad_file",
        "The LoRA adapter was made for another model.",
        ("Load it on the model that it was trained from.",),
    ),
)
_LENGTHS = (
    ErrorRule(
        "prompt_too_long",
        "context_overflow",
        "The prompt is longer than one request's context.",
        ("Raise {n_ctx}, or shorten the prompt.",),
        lasts_as="request",
    ),
    ErrorRule(
        "kv_cache_full",
        "context_overflow",
        "The KV cache filled up during decoding.",
        ("Raise {n_ctx}.", "Requests that run at once share it, so a lower {n_slots} helps too."),
        lasts_as="request",
    ),
    ErrorRule(
        "kv_cache_tight",
        "context_overflow",
        "The KV cache had no room for a batch.",
        ("Raise {n_ctx}.",),
        Weight.HINT,
        is_general=True,
    ),
    ErrorRule(
        "batch_too_small",
        "context_overflow",
        "An input that must be read at once is longer than the batch.",
        ("Raise {n_ubatch} to the input's length.", "Or split the text."),
        lasts_as="request",
    ),
    ErrorRule(
        "sequence_gap",
        "other",
        "A batch does not continue where the sequence's cache ends.",
        ("{update}", "Where your own code fills the batch, clear that sequence's cache before its positions restart."),
    ),
    ErrorRule(
        "assert_batch",
        "assert",
        "More tokens were submitted at once than n_batch allows.",
        ("Try raising {n_batch} to the prompt's length.", "Or send the prompt in smaller parts."),
    ),
)
_DEVICES = (
    ErrorRule(
        "assert_metal_exit",
        "assert",
        "The program exited with Metal buffers still held; the results before it stand.",
        ("Try freeing the context and model before exit, or GGML_METAL_NO_RESIDENCY=1.",),
    ),
    ErrorRule(
        "metal_timeout",
        "device",
        "macOS stopped a GPU job that ran too long. Later requests fail too, until the program restarts.",
        ("Restart the program.", "Try {n_ubatch:128}, which makes each job shorter."),
        _GAVE_UP,
        lasts_as="process",
    ),
    ErrorRule(
        "metal_failed",
        "device",
        "A Metal job failed, so later output is unreliable. The status does not tell why; often memory ran out.",
        USE_LESS,
        _GAVE_UP,
        Rank.THROWN,
        lasts_as="process",
    ),
    ErrorRule(
        "unsupported_operation",
        "device",
        "The GPU's back end cannot run one of this model's operations.",
        ("{update}", "Try an f16 cache if {type_k} is quantised.", "Try {gpu_layers:0} to run on the CPU."),
        quotes=True,
    ),
    ErrorRule(
        "rpc_gone",
        "other",
        "An RPC server is gone, cannot be reached, or is of another build.",
        ("Read that rpc-server's own log, start it again, and run the same build on both sides.",),
    ),
    ErrorRule(
        "no_backend",
        "other",
        "No back end is loaded, not even the CPU's.",
        ("Keep the ggml libraries beside the program; your own code must call ggml_backend_load_all().",),
    ),
)
_SETTINGS = (
    _ARGUMENT,
    _alias(_ARGUMENT, "stray_argument"),
    ErrorRule(
        "quantized_v_cache",
        "bad_argument",
        "The V cache is quantised while flash attention is off.",
        ("Try turning on {flash_attn}.", "Or leave the V cache at f16."),
    ),
    ErrorRule(
        "cache_type_unfit",
        "bad_argument",
        "This model's heads do not divide into the cache type's blocks.",
        ("Leave the cache at f16.", "That is the default of {type_k}."),
    ),
    replace(CAUSES["port_taken"], weight=_GAVE_UP),
    ErrorRule(
        "bad_template",
        "other",
        "The chat template could not be read, or refused the messages.",
        ("If it refused them, send the roles in the order that it asks for.", "Else try another in {template}."),
        Weight.NONE,
        quotes=True,
    ),
    ErrorRule(
        "bad_image",
        "other",
        "An image could not be used.",
        ("Send a whole JPEG or PNG to a model that can see.", "Its projector (mmproj) must be loaded too."),
        Weight.NONE,
        quotes=True,
    ),
    ErrorRule(
        "needs_imatrix",
        "bad_argument",
        "This quantisation needs an importance matrix.",
        ("Make one with llama-imatrix and pass it with --imatrix, or choose a larger type.",),
    ),
    ErrorRule(
        "requantizing",
        "bad_argument",
        "The input is quantised already.",
        ("Start from the F16 or BF16 file; --allow-requantize works, and costs quality.",),
    ),
    ErrorRule(
        "unknown_file_type",
        "bad_argument",
        "The quantisation's name is unknown, or an argument stands in another's place.",
        ("Take a name from llama-quantize --help, such as Q4_K_M, and put options before the files.",),
        _GAVE_UP,
        quotes=True,
    ),
    ErrorRule(
        "text_too_short",
        "bad_argument",
        "The text is shorter than two contexts.",
        ("Give a longer text, or lower {n_ctx}.",),
        quotes=True,
    ),
)
_OLLAMA = (
    ErrorRule(
        "load_abandoned",
        "timeout",
        "The client left before the model had loaded, so Ollama stopped the load.",
        ("Raise the client's timeout, or load the model beforehand and keep it with OLLAMA_KEEP_ALIVE.",),
        _GAVE_UP,
    ),
    ErrorRule(
        "load_timed_out",
        "timeout",
        "The load made no progress for longer than Ollama waits.",
        ("Raise OLLAMA_LOAD_TIMEOUT, or keep the models on a faster disk.", "{fuller_log}"),
        _GAVE_UP,
    ),
    ErrorRule(
        "ollama_down",
        "other",
        "Ollama's server is not running, or not there.",
        ("Start it with `ollama serve`, and check OLLAMA_HOST.", "{fuller_log}"),
    ),
    ErrorRule(
        "server_respawned",
        "crash",
        "Ollama's app reports that its server ended, and starts it again. The reason is in the server's own log.",
        weight=_GAVE_UP,
        rank=Rank.LINE,
    ),
    _follow_on("runner_ended", "other", "The engine's process ended with an error.", _SUSPECT),
    replace(SHAPES["oom_killed"], name="runner_killed", weight=_SUSPECT),
    _follow_on("runner_died", "crash", "The engine's process died."),
)
_FOLLOW_ONS = (
    ErrorRule(
        "request_failed",
        "other",
        "The server refused or failed a request.",
        ("Fix what the error names in the request.",),
        rank=Rank.THROWN,
        quotes=True,
        is_request=True,
    ),
    _follow_on("device_aborted", "device", "The GPU runtime stopped the process.", Weight.DIED),
    ErrorRule(
        "load_error",
        "other",
        "The model failed to load.",
        ("If the line names a setting, change it; if it is about the file, try another GGUF of the model.", "{update}"),
        _GAVE_UP,
        Rank.THROWN,
        quotes=True,
    ),
    ErrorRule(
        "quantize_error",
        "other",
        "The quantisation failed.",
        ("An iostream error means that the output could not be written: check its folder and the free space.",),
        _GAVE_UP,
        Rank.LINE,
        quotes=True,
    ),
    _follow_on("lm_studio_wrapper", "other", "LM Studio reported an error of its engine.", Weight.NONE),
    _follow_on("request_echo", "other", "The engine could not evaluate a batch.", Weight.NONE),
    _follow_on("batch_failed", "other", "The engine could not evaluate a batch.", Weight.NONE),
    _follow_on("decode_failed", "other", "The engine could not evaluate a batch.", Weight.ERROR),
    ErrorRule("no_model", "bad_argument", "No model was given.", ("Name one in {model}.",), _GAVE_UP, Rank.FOLLOW_ON),
    ErrorRule("python_no_model", "other", "The model failed to load.", weight=_GAVE_UP, rank=Rank.LINE),
    _follow_on("part_failed", "other", "A file beside the model failed to load."),
    _follow_on("load_failed", "other", "The model failed to load."),
    ErrorRule(
        "host_refused", "other", "The engine could not be started.", weight=_GAVE_UP, rank=Rank.LINE, quotes=True
    ),
    _follow_on("exiting", "other", "The server gave up."),
)
ERROR_RULES = by_name(*_MEMORY, *_FILES, *_LENGTHS, *_DEVICES, *_SETTINGS, *_OLLAMA, *_FOLLOW_ONS)
