"""What each shape of grammars/shared/shapes.lark proves, and what an exit status means."""

from dataclasses import replace

from logscope.diagnose.causes import CAUSES
from logscope.diagnose.error_rules import ErrorRule, Rank, Weight, by_name

_ELSEWHERE = (
    "if llama_swap: llama-swap only saw it end: the reason is in the upstream's own log, at /logs/stream/upstream.",
    "if docker_runner: Update Docker Desktop and the GPU's driver; `docker model logs` has the engine's own lines.",
)
NO_REMEDY = (
    *_ELSEWHERE,
    "logscope knows no remedy for this error.",
    "{fuller_log}",
    "Others may have met it: {search}",
)
_WORK_AROUND = ("Until it is fixed, try without {features}.", "{update}")
_BUG = (
    *_ELSEWHERE,
    "This is likely a bug in the engine itself; search for it: {search}",
    *_WORK_AROUND,
    "{fuller_log}",
)
# What Python raises when code is wrong, as against a setting or the machine.
BUG_IN_PYTHON = (
    "This is a bug in the program, or it has a library of a version that it does not expect.",
    "Search for it: {search}",
    "if \"Config' object\": The model's config is read by transformers, so install the version that the engine pins.",
    *_WORK_AROUND,
)


def _shape(rule: str, message: str, weight: Weight = Weight.ERROR, rank: Rank = Rank.LINE) -> ErrorRule:
    return ErrorRule(rule, "other", message, NO_REMEDY, weight, rank, quotes=True)


def _death(rule: str, kind: str, message: str, advice: tuple[str, ...] = _BUG, rank: Rank = Rank.LINE) -> ErrorRule:
    return ErrorRule(rule, kind, message, advice, Weight.DIED, rank, quotes=True)


SHAPES = by_name(
    ErrorRule(
        "http_5xx",
        "other",
        "The server answered with an error, and no reason stands before it in the log.",
        (
            "The answer's body, in the client, may give it; a round time such as 1m0s suggests a timeout.",
            "{fuller_log}",
        ),
        rank=Rank.FOLLOW_ON,
        is_request=True,
    ),
    _death("assert_other", "assert", "An assertion failed."),
    ErrorRule(
        "illegal_instruction",
        "crash",
        "The binary uses instructions that this CPU lacks.",
        ("Try {cpu_build}.",),
        Weight.DIED,
    ),
    ErrorRule(
        "segfault",
        "crash",
        "The process crashed on a memory fault.",
        (
            *_ELSEWHERE,
            "if has_projector: Try {projector_on_cpu}.",
            "Try {gpu_layers:0}; if that cures it, update the GPU's driver.",
            "if windows, not docker_runner: Install the latest Microsoft Visual C++ Redistributable.",
            *_WORK_AROUND,
            "{fuller_log}",
        ),
        Weight.DIED,
        Rank.LINE,
    ),
    ErrorRule(
        "oom_killed",
        "oom",
        "The process was killed, most likely for its memory.",
        (
            "if long_context: Try {n_ctx:4096}, as the cache for {long_context:,} tokens takes memory too.",
            "Check the kernel log (dmesg) and any memory limit, then try freeing RAM, adding swap or a smaller model.",
        ),
        Weight.DIED,
        Rank.LINE,
        inferred=True,
    ),
    ErrorRule(
        "killed",
        "crash",
        "The process got SIGKILL, and not from the kernel for its memory.",
        ("Find who sent it: a user, a supervisor's time limit or health check, or systemd-oomd.",),
        Weight.DIED,
        Rank.LINE,
    ),
    _death("aborted", "crash", "The process was aborted.", (*_ELSEWHERE, "{fuller_log}"), Rank.FOLLOW_ON),
    _death("uncaught", "crash", "An exception that nothing caught ended the process.", NO_REMEDY, Rank.THROWN),
    _death("panic", "crash", "The program panicked.", rank=Rank.THROWN),
    _death("stack_dump", "crash", "The program died and printed its stack.", rank=Rank.FOLLOW_ON),
    _shape("fatal_error", "The program gave up.", Weight.GAVE_UP),
    replace(_death("source_abort", "crash", "The program aborted itself."), weight=Weight.ERROR),
    _shape("failed_exit", "The program reported an error.", rank=Rank.THROWN),
    replace(
        _shape("exit_status", "A process ended with an error.", Weight.GAVE_UP, Rank.FOLLOW_ON),
        advice=(*_ELSEWHERE, "{fuller_log}"),
    ),
    _shape("failed_command", "A command failed.", Weight.GAVE_UP),
    _death("windows_crash", "crash", "The process ended with one of Windows' crash statuses.", rank=Rank.FOLLOW_ON),
    _shape("restarting", "The supervisor reports that the process failed.", Weight.GAVE_UP, Rank.FOLLOW_ON),
    _shape("warning_line", "A warning came just before the failure.", Weight.HINT, Rank.HINT),
    _shape("fallback", "The program did without something.", Weight.HINT, Rank.HINT),
    _shape("reasoned_fallback", "The program did without something.", Weight.HINT, Rank.HINT),
    _shape("failed_retry", "The program reported an error."),
    _shape("retry", "Something failed and was tried again.", Weight.HINT, Rank.HINT),
    _shape("traceback_started", "A traceback begins, and its exception is not in the log.", rank=Rank.FOLLOW_ON),
    _shape("exception", "An exception was raised.", rank=Rank.THROWN),
    _shape("bare_exception", "An exception was raised.", Weight.NONE, Rank.THROWN),
    _shape("caused_by", "An error names its cause.", Weight.SUSPECT, Rank.THROWN),
    replace(_shape("error_body", "A server answered with an error.", rank=Rank.THROWN), is_request=True),
    _shape("error_line", "The program reported an error."),
    _shape("complaint", "The program reported a problem.", Weight.SUSPECT, Rank.HINT),
)

# As Linux numbers them.
_SIGNALS = {
    1: ("SIGHUP, a closed terminal", "exit_status"),
    3: ("SIGQUIT", "aborted"),
    4: ("SIGILL", "illegal_instruction"),
    5: ("SIGTRAP", "aborted"),
    6: ("SIGABRT", "aborted"),
    7: ("SIGBUS", "segfault"),
    8: ("SIGFPE", "aborted"),
    9: ("SIGKILL", "oom_killed"),
    11: ("SIGSEGV", "segfault"),
    13: ("SIGPIPE, a reader that went away", "exit_status"),
}
_WINDOWS = {
    0xC0000005: ("an access violation", "segfault"),
    0xC0000006: ("a mapped file that could not be read", "segfault"),
    0xC0000017: ("no memory", "oom_abort"),
    0xC000001D: ("an illegal instruction", "illegal_instruction"),
    0xC000007B: ("a DLL for another architecture", "missing_library"),
    0xC0000094: ("a division by zero", "aborted"),
    0xC00000FD: ("a stack overflow", "aborted"),
    0xC0000135: ("a missing DLL", "missing_library"),
    0xC0000139: ("a DLL that lacks a function", "missing_library"),
    0xC0000142: ("a DLL that failed to start", "missing_library"),
    0xC0000374: ("a corrupted heap", "aborted"),
    0xC0000409: ("an abort or a failed assertion", "aborted"),
    0xE06D7363: ("a C++ exception that nothing caught", "aborted"),
}
# JavaScript rounds a 64-bit status to a multiple of 2,048.
_LARGEST_EXACT = 2**53


def named_exit(code: str, *, is_signal: bool = False) -> ErrorRule:
    """The rule of an exit status: 128+N, Python's -N, or a Windows status in any of its spellings."""
    number = -abs(int(code)) if is_signal else int(code, 16 if "x" in code else 10)
    status = number % 2**32
    signal = -number if -32 < number < 0 else number - 128 if 128 < number < 160 else None
    if signal in _SIGNALS:
        meaning, rule = f"signal {signal}, {_SIGNALS[signal][0]}", _SIGNALS[signal][1]
    elif status in _WINDOWS:
        meaning, rule = f"Windows' {status:#x}, {_WINDOWS[status][0]}", _WINDOWS[status][1]
    elif abs(status - 0xC0000000) < 0x10000:
        meaning, rule = (
            "a Windows crash" + (", with its last digits lost" if number > _LARGEST_EXACT else ""),
            "aborted",
        )
    else:
        return SHAPES["exit_status"]
    named = (SHAPES | CAUSES)[rule]
    decoded = f"That is {meaning}." if is_signal else f"Status {code} is {meaning}."
    rank = Rank.FOLLOW_ON if rule in ("aborted", "exit_status") else Rank.LINE
    return replace(named, message=f"{named.message} {decoded}", weight=Weight.DIED, rank=rank, quotes=False)
