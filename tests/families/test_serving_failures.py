"""Why vLLM or SGLang failed, in its own flags, and what only looks like a failure."""

import json

import pytest

from logscope.batch import Chunk, Options, ParserState, parse
from logscope.tables.core import Source
from tests.helpers import parsed, sample

VLLM = "INFO 03-10 09:00:00 [api_server.py:1] vLLM API server version 0.11.0\n"
SGLANG = "[2026-03-10 09:00:00] server_args=ServerArgs(model_path='m', tp_size=2)\n"
UP = 'INFO: Application startup complete.\nINFO: 10.0.0.4:1 - "POST /v1/completions HTTP/1.1" 200 OK\n'
FIRED_UP = "[2026-03-10 09:00:05] The server is fired up and ready to roll!\n" + UP
SCRIPT = "INFO 03-10 09:00:00 [core.py:1] init engine (profile, create kv cache, warmup model) took 9.00 seconds\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
DEAD = "RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}\n"
ASGI = "ERROR: Exception in ASGI application\n"


def errors(*lines):
    return "".join(f"(Worker_TP0 pid=9) ERROR 03-10 09:00:09 [worker.py:1] {line}\n" for line in lines)


def traceback(package, function, exception):
    frame = f'  File "/opt/{package}/runner.py", line 1, in {function}'
    return ["Traceback (most recent call last):", frame, "    self.run()", exception]


def vllm(exception, function="init"):
    own = errors("WorkerProc failed to start.", *traceback("vllm/v1", function, exception))
    return (
        VLLM
        + own
        + errors(
            "EngineCore failed to start.", *traceback("vllm/v1", "wait", "Exception: WorkerProc initialization failed")
        )
        + DEAD
    )


def sglang(exception, function="init"):
    own = "\n".join(traceback("sglang/srt", function, exception))
    quit_line = "[2026-03-10 09:00:09] Received sigquit from a child process. It usually means the child failed."
    return f"{SGLANG}[2026-03-10 09:00:09 TP1] Scheduler hit an exception: {own}\n\n{quit_line}\nKilled\n"


TOO_SMALL = (
    "ValueError: To serve at least one request with the model's max seq len (40960), (5.62 GiB KV "
    "cache is needed, which is larger than the available KV cache memory (2.10 GiB). "
)
# The log, then its root cause's kind, and words of its message or advice.
FAILED = {
    "vllm weights": (sample("vllm-weights-too-big.log"), "oom", "Raise --tensor-parallel-size"),
    "sglang weights": (sglang(OOM, "load_model"), "oom", "Raise --tp-size"),
    "vllm cache": (
        vllm(TOO_SMALL + "Based on the available memory, the estimated maximum model length is 15248. Try"),
        "oom",
        "--max-model-len 15248",
    ),
    "vllm cache, no estimate": (vllm(TOO_SMALL + "Try increasing"), "oom", "Lower --max-model-len"),
    "vllm cache, V0": (
        vllm(
            "ValueError: The model's max seq len (32768) is larger than the maximum number of tokens that "
            "can be stored in KV cache (900)."
        ),
        "oom",
        "--max-model-len 900",
    ),
    "vllm no blocks": (
        vllm("ValueError: No available memory for the cache blocks."),
        "oom",
        "Raise --gpu-memory-utilization",
    ),
    "sglang cache": (
        sglang("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."),
        "oom",
        "Raise --mem-fraction-static",
    ),
    "sglang cache, with a figure": (
        sglang(
            "ValueError: Loaded weights leave no GPU memory for the KV cache. Raise --mem-fraction-static "
            "above 0.812 (minimum)"
        ),
        "oom",
        "--mem-fraction-static 0.82",
    ),
    "vllm free": (
        vllm("ValueError: Free memory on device cuda:0 (31.44/47.38 GiB) on startup is less than desired"),
        "oom",
        "--gpu-memory-utilization 0.66",
    ),
    "sglang free": (sglang("RuntimeError: The memory capacity is unbalanced."), "oom", "what else uses them"),
    "vllm capture": (vllm(OOM, "capture_model"), "oom", "--enforce-eager"),
    "sglang serving": (sglang(OOM, "event_loop_overlap"), "oom", "--chunked-prefill-size"),
    "sglang pool": (sample("sglang-pool-exhausted.log"), "oom", "--max-running-requests"),
    "host memory": (
        vllm("ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory."),
        "oom",
        "RAM",
    ),
    "vllm model": (vllm("ValueError: No supported config format found in a/b"), "missing_file", "HF_TOKEN"),
    "sglang model": (sglang("OSError: Can't load the configuration of '/m'."), "missing_file", "--model-path"),
    "gated": (sglang("huggingface_hub.errors.GatedRepoError: 401 Client Error."), "missing_file", "HF_TOKEN"),
    "architecture": (
        vllm("ValueError: Model architectures ['X'] are not supported for now."),
        "unsupported_model",
        "--model-impl transformers",
    ),
    "heads": (
        vllm("ValueError: Total number of attention heads (28) must be divisible by tensor parallel size (8)."),
        "bad_argument",
        "one of 1, 2, 4, 7, 14",
    ),
    "vllm length": (
        VLLM + "pydantic.ValidationError: 1 validation error for ModelConfig\n  Value error, User-specified "
        "max_model_len (9999) is greater than the derived max_model_len (n_positions=2048.0 or None)\n",
        "bad_argument",
        "--max-model-len 2048",
    ),
    "sglang length": (
        sglang("ValueError: User-specified context_length (9999) is greater than the derived context_length (2048)."),
        "bad_argument",
        "--context-length 2048",
    ),
    "flag": ("usage: vllm [-h]\nvllm: error: unrecognized arguments: --fast\n", "bad_argument", "--help"),
    "port": (
        VLLM + "INFO: Application startup complete.\nERROR: [Errno 98] address already in use\nINFO: Shutting down\n",
        "other",
        "--port",
    ),
    "nccl": (vllm("RuntimeError: NCCL error: unhandled system error"), "device", "NCCL_DEBUG=INFO"),
    "kernel": (
        sglang("RuntimeError: CUDA error: an illegal memory access was encountered"),
        "device",
        "--attention-backend",
    ),
    "unknown words": (vllm("AssertionError", "unify_pages"), "other", "in or below unify_pages (v1/runner.py)"),
    "Triton's fault": (vllm("RuntimeError: Triton Error [CUDA]: misaligned address"), "device", "--enforce-eager"),
    "a kernel too large": (
        sglang("errors.OutOfResources: out of resource: shared memory, Required: 9"),
        "device",
        "kernel",
    ),
    "no build tool": (sglang("FileNotFoundError: [Errno 2] No such file or directory: 'ninja'"), "other", "PATH"),
    "an uneven split": (sglang("AssertionError: 100 is not divisible by 3"), "bad_argument", "--tp-size"),
    "too much swap": (vllm("ValueError: Too large swap space. 16 GiB out of the 8 GiB"), "oom", "--swap-space"),
    "a failed command": (vllm("CalledProcessError: Command 'cc' returned non-zero exit status 1."), "other", "'cc'"),
    "a warning before it": (
        VLLM
        + "cuda.py:1: UserWarning: CUDA init: Unexpected error from cudaGetDeviceCount()\n"
        + errors("KeyError: 'w'"),
        "other",
        "KeyError: 'w'",
    ),
    "a traceback cut at its start": (
        errors("out = self.run()", *traceback("vllm/v1", "f", "EngineDeadError: see above")[1:]),
        "other",
        "only reports that",
    ),
    "workers stopped by a failed start": (
        errors("Worker VllmWorkerProcess pid 7 died, exit code: -15", *traceback("vllm/engine", "f", "KeyError: 'w'")),
        "other",
        "KeyError: 'w'",
    ),
    "a peer's error after it": (
        vllm("KeyError: 'w13'") + errors("RuntimeError: CUDA error: unspecified launch failure"),
        "other",
        "KeyError: 'w13'",
    ),
    "a peer's error before it": (
        VLLM
        + errors(
            *traceback("vllm/v1", "f", "RuntimeError: Connection closed by peer"),
            *traceback("vllm/v1", "f", "KeyError: 'w13'"),
        )
        + DEAD,
        "other",
        "KeyError: 'w13'",
    ),
    "far from its echo": (
        VLLM + errors(*traceback("vllm/v1", "f", "KeyError: 'w13'")) + "noise\n" * 60 + DEAD,
        "other",
        "KeyError: 'w13'",
    ),
    "in a subprocess": (
        VLLM
        + errors("RuntimeError: Error raised in subprocess:", *traceback("vllm/v1", "f", "AttributeError: int1"))
        + "Value error, Model architectures ['X'] failed to be inspected.\n",
        "other",
        "AttributeError: int1",
    ),
    "only an echo": (VLLM + DEAD, "other", "does not hold the cause"),
    "a signal": (VLLM + DEAD.replace("{}", "{'EngineCore': -11}"), "crash", "SIGSEGV"),
    "a crash, then a calm end": (
        VLLM
        + UP
        + errors("EngineCore encountered a fatal error.", *traceback("vllm/v1", "step", OOM))
        + UP.split("\n")[1]
        + "\nINFO: Shutting down\n",
        "oom",
        "while it served",
    ),
    "a server's engine vanishes": (
        VLLM + UP + errors("Engine core proc EngineCore_DP0 died unexpectedly, shutting down client."),
        "other",
        "dmesg",
    ),
    "sglang's own kill": (sglang("TypeError: no"), "other", "TypeError: no"),
    "sglang's own kill, with the exception cut off": (
        SGLANG + "Received sigquit from a child process. It usually means the child failed.\nKilled\n",
        "other",
        "only reports that",
    ),
    "the kernel's kill": (
        SGLANG + "[2026-03-10 09:00:09 TP0] Load weight begin. avail mem=9 GB\nKilled\n",
        "oom",
        "dmesg",
    ),
    "watchdog": (
        SGLANG + "Pyspy failed to dump PID 5. Error: py-spy: command not found\nWatchdog timeout "
        "(self.watchdog_timeout=300)\nKilled\n",
        "other",
        "--watchdog-timeout",
    ),
}
NOT_FAILED = {
    "signal": VLLM
    + UP
    + "[shutdown] API server: shutdown triggered\n"
    + errors("EngineDeadError: see above")
    + "terminate called without an active exception\n",
    "script ends": SCRIPT + errors("Engine core proc EngineCore_DP0 died unexpectedly, shutting down client."),
    "V0 script ends": SCRIPT
    + errors("Worker VllmWorkerProcess pid 7 died, exit code: -15")
    + "Fatal Python error: _enter_buffered_busy\nAborted (core dumped)\n",
    "sglang stops": SGLANG + UP + "SIGTERM received. Draining requests and shutting down...\nKilled\n",
    "retraction": SGLANG + UP + "Decode out of memory happened. #retracted_reqs: 1, #new_token_ratio: 0.1 -> 0.9\n",
    "a start that goes on": VLLM
    + errors(*traceback("vllm/v1", "f", "ImportError: no kernels"))
    + "Starting to load model m...\n",
    "a library's complaint": SGLANG
    + "Load weight begin. avail mem=9 GB\n[aiter] type hints mismatch, override to --> f\n",
    "usage statistics": SCRIPT
    + "Exception in thread Thread-1 (_report_usage_worker):\n"
    + "\n".join(traceback("cpuinfo", "f", "KeyError: 'x'"))
    + "\n",
    "SIGTERM while it starts": VLLM
    + "\n".join(traceback("vllm/v1", "handler", "KeyboardInterrupt: terminated"))
    + "\n",
    "tuning runs out of memory": VLLM + f"WARNING 03-10 09:00:01 [tuner.py:1] Skipping a tactic: {OOM}\n" + UP,
    "a client leaves": SGLANG + UP + ASGI + "ValueError: Request is disconnected from the client side (type 3).\n",
}
REFUSED = {
    "vllm": (sample("vllm-server-traffic.log"), "--max-model-len 40101"),
    "sglang": (
        SGLANG + FIRED_UP + "Input length (5000 tokens) exceeds the maximum allowed length (4090 tokens).\n",
        "--allow-auto-truncate",
    ),
}
# Each was answered 200, as a stream is before it breaks.
BROKEN = {
    "an exception in a stream": (VLLM + UP + ASGI + errors("TypeError: flux") + UP, "TypeError: flux"),
    "a grammar": (VLLM + UP + errors("Failed to advance FSM for request a for tokens 0.") + UP, "grammar"),
    "a transfer": (
        SGLANG + FIRED_UP + "Decode transfer failed for request rank=0 with exception E\n" + UP,
        "prefill server",
    ),
}
OUTLIVED = (
    VLLM + UP + errors(OOM) + 'INFO: 10.0.0.4:1 - "POST /v1/completions HTTP/1.1" 500\n' + UP.split("\n", 1)[1] * 6
)


@pytest.fixture(scope="module")
def judged():
    """By the log's name: its runs, and its failures."""
    logs = (
        {name: text for name, (text, *_) in (FAILED | REFUSED | BROKEN).items()} | NOT_FAILED | {"outlived": OUTLIVED}
    )
    tables = parse([Chunk(ParserState(Source(name, name, 0)), text) for name, text in logs.items()], Options())
    runs = tables["runs"].select("run_id", "source_id", "outcome", family="kind")
    failures = tables["findings"].filter(severity="failure").join(runs, on="run_id")
    return lambda name: (runs.filter(source_id=name).to_dicts(), failures.filter(source_id=name).to_dicts())


@pytest.mark.parametrize("name", FAILED)
def test_one_failure_names_the_first_cause(judged, name):
    text, kind, words = FAILED[name]
    (run,), (failure,) = judged(name)
    assert (run["family"], run["outcome"]) == ("sglang" if "server_args" in text else "vllm", "failed")
    assert (failure["kind"], failure["scope"], failure["occurrences"]) == (kind, "process", 1)
    assert words in f"{failure['message']} {failure['advice']}"


def test_a_figure_in_the_advice_is_in_the_fix_too(judged):
    assert json.loads(judged("vllm cache")[1][0]["fix"]) == {"n_ctx": 15248}


@pytest.mark.parametrize("name", NOT_FAILED)
def test_what_only_looks_like_a_failure(judged, name):
    (run,), failures = judged(name)
    assert run["outcome"] != "failed" and not failures


@pytest.mark.parametrize("name", REFUSED)
def test_a_prompt_that_is_too_long_fails_its_request_alone(judged, name):
    (run,), (failure,) = judged(name)
    assert (run["outcome"], failure["kind"], failure["scope"]) == ("succeeded", "context_overflow", "request")
    assert REFUSED[name][1] in failure["advice"]


@pytest.mark.parametrize("name", BROKEN)
def test_a_request_that_breaks_after_its_status_fails(judged, name):
    (run,), (failure,) = judged(name)
    assert (run["outcome"], failure["scope"]) == ("succeeded", "request")
    assert BROKEN[name][1] in failure["message"]


def test_running_out_of_memory_fails_only_the_request_where_the_server_goes_on(judged):
    (run,), (failure,) = judged("outlived")
    assert (run["outcome"], failure["kind"], failure["scope"]) == ("succeeded", "oom", "request")


@pytest.mark.parametrize(("before", "after", "kinds"), [(UP, "", ["stall"]), (UP, UP, []), ("", "", ["never_ready"])])
def test_minutes_of_waiting_for_workers_are_a_stall_until_the_work_goes_on(before, after, kinds):
    wait = "INFO 03-10 09:01:00 [shm.py:1] No available shared memory broadcast block found in 60 seconds.\n"
    tables = parsed(VLLM + before + wait * 3 + after)
    assert (tables["findings"]["kind"].to_list() if "findings" in tables else []) == kinds


def test_an_absurd_figure_is_left_out_of_the_advice():
    (failure,) = parsed(FAILED["vllm free"][0].replace("31.44", "1e308"))["findings"].to_dicts()
    assert failure["fix"] is None and "Free memory" in failure["message"]
