"""The causes that both engines share. Each has its own words for the settings that the advice names."""

from dataclasses import replace

from logscope.diagnose.causes import CAUSES, weak_cause
from logscope.diagnose.error_rules import ErrorRule, Rank, Weight, by_name
from logscope.diagnose.shapes import SHAPES

SMALLER_WEIGHTS = "Raise {tensor_parallel}, or use quantised weights ({quantization})."
_FEWER_GPUS = "Lower {tensor_parallel}, or check CUDA_VISIBLE_DEVICES and the container's GPUs."


def known(rule: str, kind: str, message: str, *advice: str) -> ErrorRule:
    return weak_cause(rule, kind, message, *advice, rank=Rank.KNOWN)


def _advised(rule: str, *advice: str) -> ErrorRule:
    return replace(CAUSES[rule], advice=advice)


ENGINE_DEAD = ErrorRule(
    "engine_dead",
    "other",
    "The engine died, and this line only reports that.",
    ("Look above it for the first worker's own exception; if there is none, check dmesg for a kill.", "{fuller_log}"),
    Weight.GAVE_UP,
    Rank.FOLLOW_ON,
    quotes=True,
    is_final=True,
)

ERROR_RULES = by_name(
    ENGINE_DEAD,
    weak_cause("peer_gone", "other", "Another process went away.", *ENGINE_DEAD.advice, rank=Rank.FOLLOW_ON),
    ErrorRule("carried_error", "other", "Another process raised an exception.", rank=Rank.FOLLOW_ON, quotes=True),
    known("client_left", "other", "A client closed its connection before the answer.", "Check the client's timeout."),
    # The libraries below these engines complain all the time, and every real failure is an exception.
    replace(SHAPES["complaint"], weight=Weight.NONE),
    _advised(
        "device_error",
        "Try {eager}, and another {attention_backend}.",
        "Check that the build matches the driver and the GPU; CUDA_LAUNCH_BLOCKING=1 shows the kernel at fault.",
    ),
    _advised("no_cuda_kernel", "Install a build that covers this GPU, or try another {attention_backend}."),
    _advised(
        "missing_module",
        "Install it where the server runs; an undefined symbol means that the package was built for another PyTorch "
        "or CUDA, so reinstall both in a fresh environment.",
    ),
    ErrorRule(
        "prompt_too_long",
        "context_overflow",
        "A request was longer than the context.",
        ("Shorten the prompt or its max_tokens, or raise {n_ctx}.", "{truncate} cuts such prompts instead."),
        lasts_as="request",
    ),
    known(
        "context_beyond_model",
        "bad_argument",
        "The context that was asked for is longer than the model's.",
        "Lower {n_ctx}.",
    ),
    known(
        "model_not_found",
        "missing_file",
        "The model was not found, or lacks one of its files.",
        "Check {model} as the server or its container sees it; a folder that is not there is tried as a hub name.",
        "A gated or private repository needs {hub_token}.",
    ),
    known(
        "unknown_architecture",
        "unsupported_model",
        "This version does not know the model's architecture.",
        "Upgrade the engine and transformers, or try --trust-remote-code or --model-impl transformers.",
    ),
    known(
        "needs_remote_code",
        "unsupported_model",
        "The model needs code from its own repository.",
        "If you trust that code, add --trust-remote-code.",
    ),
    known(
        "weights_incomplete",
        "bad_file",
        "The checkpoint is damaged, or lacks weights that the model needs.",
        "Compare its shards with the index and download it again; if it is whole, try a newer version.",
    ),
    known(
        "heads_not_divisible",
        "bad_argument",
        "The attention heads cannot be shared evenly among the GPUs.",
        "Choose a {tensor_parallel} that divides them, and use {pipeline_parallel} for further GPUs.",
    ),
    known(
        "shard_unfit",
        "bad_argument",
        "A quantised layer, as it is split among the GPUs, has a size that its kernel cannot take.",
        "Try a lower {tensor_parallel}, {expert_parallel} for a mixture of experts, or unquantised weights.",
    ),
    known(
        "size_not_divisible",
        "bad_argument",
        "One of the model's sizes cannot be shared evenly among the GPUs.",
        "Choose a {tensor_parallel} that divides it, and use {pipeline_parallel} for further GPUs.",
    ),
    known("swap_too_large", "oom", "The swap space needs more RAM than there is.", "Lower --swap-space."),
    known(
        "kernel_too_large",
        "device",
        "A kernel needs more shared memory than this GPU has.",
        "Try another {attention_backend}, weights in another quantisation, or a newer version.",
    ),
    known(
        "no_compiler",
        "other",
        "Kernels are compiled at the start, and a tool for that is missing.",
        "Install what the line names where the server runs, and put it on PATH.",
    ),
    known("too_few_gpus", "bad_argument", "More GPUs were asked for than the process can see.", _FEWER_GPUS),
    known("no_such_gpu", "device", "A worker was given a GPU that is not there, or that another has.", _FEWER_GPUS),
    known(
        "bad_setting", "bad_argument", "A setting was refused.", "Change what the line names; --help has the values."
    ),
    known(
        "no_device",
        "device",
        "No usable GPU was found.",
        "Check that nvidia-smi or rocm-smi works where the server runs (Docker needs --gpus), and that the build is "
        "for this hardware.",
    ),
    known(
        "gpu_too_old",
        "device",
        "This GPU lacks a number type or kernel that the model asks for.",
        "Try --dtype half, another {attention_backend}, or weights in another quantisation.",
    ),
    weak_cause(
        "nccl_error",
        "device",
        "The GPUs could not talk to each other.",
        "Give the container more shared memory (--shm-size or --ipc=host), and run with NCCL_DEBUG=INFO.",
        "Check that the build matches the driver; NCCL_P2P_DISABLE=1 rules out peer-to-peer transfers.",
    ),
    known(
        "workers_unreachable",
        "timeout",
        "The workers could not reach each other.",
        "Check that every worker started, and the address and interface that they use ({host_address}, "
        "GLOO_SOCKET_IFNAME, NCCL_SOCKET_IFNAME).",
    ),
    known(
        "engine_hung",
        "timeout",
        "A worker stopped answering.",
        "Try {eager} and --disable-custom-all-reduce; NCCL_DEBUG=INFO and `py-spy dump` show where it stands.",
    ),
    ErrorRule(
        "grammar_broke",
        "other",
        "A token did not fit a request's grammar or schema, so the request was ended.",
        ("Try another back end for structured output, no speculative decoding, or a newer version.",),
        lasts_as="request",
    ),
    ErrorRule("request_broke", "other", "A request failed.", rank=Rank.FOLLOW_ON, quotes=True, lasts_as="request"),
)
