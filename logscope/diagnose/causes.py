"""What each error of grammars/shared/causes.lark means, and what to change. A family may replace an entry."""

from logscope.diagnose.error_rules import ErrorRule, Rank, Weight, by_name

USE_LESS = ("Try a smaller model, or lower {n_ctx}.", "If it is the GPU's memory, lower {gpu_layers}.")
_GAVE_UP = Weight.GAVE_UP


def weak_cause(rule: str, kind: str, message: str, *advice: str, rank: Rank | None = None) -> ErrorRule:
    """A cause whose words are an error only on a line that has the shape of one."""
    return ErrorRule(rule, kind, message, advice, Weight.NONE, rank, quotes=True)


CAUSES = by_name(
    ErrorRule("oom_abort", "oom", "The program ran out of memory.", USE_LESS, _GAVE_UP, is_general=True),
    ErrorRule(
        "oom_submission",
        "oom",
        "The GPU's driver had no memory left to submit work; a lost device follows from that.",
        ("Free GPU memory, or lower {n_ctx}.", "Lower {gpu_layers}."),
        _GAVE_UP,
    ),
    ErrorRule(
        "no_cuda_kernel",
        "device",
        "The CUDA build has no code for this GPU.",
        ("Try a build that covers this GPU, or rebuild for it.",),
        _GAVE_UP,
    ),
    weak_cause(
        "old_driver",
        "device",
        "The GPU's driver is older than the CUDA version of this build.",
        "Update the driver, or use a build for an older CUDA.",
        rank=Rank.KNOWN,
    ),
    ErrorRule(
        "no_rocm_kernel",
        "device",
        "ROCm has no kernels for this GPU.",
        (
            "Set HSA_OVERRIDE_GFX_VERSION to a close target (10.3.0 for gfx1032); on Windows it may have no effect.",
            "Or use a build for this GPU.",
        ),
        _GAVE_UP,
    ),
    ErrorRule(
        "device_lost",
        "device",
        "The GPU was lost. A driver that times out a long job is the usual reason; the kernel log tells.",
        (
            "Try {n_ubatch:128}.",
            "Try a newer driver, and one GPU if you use several; for AMD on Linux, a higher amdgpu.lockup_timeout.",
        ),
        _GAVE_UP,
        lasts_as="process",
    ),
    ErrorRule(
        "device_error",
        "device",
        "The GPU runtime reported an error.",
        ("Try {gpu_layers:0} to confirm that it is the GPU.", "Try a newer version or driver.", "{fuller_log}"),
        _GAVE_UP,
        quotes=True,
        is_general=True,
    ),
    ErrorRule(
        "missing_library",
        "other",
        "A shared library that the program needs is missing or does not fit.",
        ("Try installing it, or adding its folder to the library path (LD_LIBRARY_PATH; on Windows, PATH).",),
        _GAVE_UP,
        quotes=True,
    ),
    ErrorRule("port_taken", "other", "The port is taken.", ("Try stopping the other server, or change {port}.",)),
    ErrorRule(
        "usage_error",
        "bad_argument",
        "The command line was refused.",
        ("Check it against this version's --help.",),
        _GAVE_UP,
        quotes=True,
    ),
    ErrorRule(
        "missing_program",
        "other",
        "A program was not found, or is built for another system.",
        ("Install it for this system, or give its full path.",),
        quotes=True,
    ),
    ErrorRule("out_of_memory", "oom", "Memory ran out.", USE_LESS, Weight.NONE, None, quotes=True, is_general=True),
    weak_cause("disk_full", "other", "The disk is full.", "Free space where the program writes.", rank=Rank.KNOWN),
    weak_cause(
        "gated_repository",
        "missing_file",
        "The hub refused access: the repository is gated or private, or its name is wrong.",
        "Check the name, accept the model's terms on its page, and give a token that may read it in {hub_token}.",
        rank=Rank.KNOWN,
    ),
    weak_cause(
        "unknown_repository",
        "missing_file",
        "The model or file is not on the hub under that name.",
        "Check the name against the repository's page; a private one needs a token in {hub_token}.",
        rank=Rank.KNOWN,
    ),
    weak_cause(
        "missing_module",
        "other",
        "A module or library is missing or does not fit.",
        "Install it where the program runs, or use a build that is made for this system's libraries.",
    ),
    weak_cause(
        "no_such_file", "missing_file", "A file is missing.", "Check the path as the process or its container sees it."
    ),
    weak_cause(
        "permission_denied", "other", "Access was denied.", "Give the program's user access to what the line names."
    ),
    weak_cause(
        "unreachable", "other", "A connection failed.", "Check that the other side is up and can be reached from here."
    ),
    weak_cause(
        "timed_out",
        "timeout",
        "Something took too long.",
        "Check that the other side is up and answers.",
        "{fuller_log}",
    ),
    weak_cause(
        "not_a_number",
        "other",
        "The computation met NaN or infinity.",
        "Try another file or precision of the model, as this one may be damaged or overflow in 16 bits.",
        "Try {gpu_layers:0} to rule out the GPU.",
    ),
    weak_cause("wrapper", "other", "The program reported an error.", "{fuller_log}", rank=Rank.FOLLOW_ON),
)
