"""Errors by their shape, what follows them, and whose they are."""

import json

import pytest

from tests.helpers import parsed_together, run, sample

SERVER = "main: llama backend init\nsrv load_model: loading model 'm.gguf'\n"
READY = (
    SERVER + "srv load_model: initializing, n_slots = 2, n_ctx_slot = 512, kv_unified = 'false'\nmain: model loaded\n"
)
DONE = "prompt eval time = 10.00 ms / 5 tokens\neval time = 20.00 ms / 4 tokens\ntotal time = 30.00 ms / 9 tokens\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    work()\n'
GENERATING = "generate: n_ctx = 512, n_batch = 512, n_predict = 9, n_keep = 0\n"
OLLAMA = 'time=2026-01-02T03:04:05Z level=INFO source=a.go:1 msg="llama runner started in 1.0 seconds"\n'
CHAT = "$ ollama run gemma3\n>>> Why does it say Error: no such file?\n"
RUNNER_DIED = OLLAMA + 'msg="llama runner terminated" error="exit status 2"\n'
KV_CACHE = (
    "llama_context: n_ctx = 131072\nprint_info: n_ctx_train = 8192\n"
    "alloc_tensor_range: failed to allocate CUDA0 buffer of size 17179869184\n"
    "llama_init_from_model: failed to initialize the context: failed to allocate buffer for kv cache\n"
)


def gin(status, took="1s", second="06"):
    return f'[GIN] 2026/01/02 - 03:04:{second} | {status} | {took} | 127.0.0.1 | POST "/api/chat"\n'


def too_long(tokens):
    return (
        f"srv send_error: task id = 1, error: request ({tokens} tokens) exceeds the available context size\n"
        "srv log_server_r: done request: POST /completion 127.0.0.1 400\n"
    )


def filler(count):
    return "".join(f"step {n} of the work\n" for n in range(count))


# A log, then its family, its root's kind, and words on the root's line.
FAILED = {
    "python chain": (
        f"{TRACEBACK}KeyError: 'k'\n\nDuring handling of the above exception, another exception occurred:\n\n"
        f"{TRACEBACK}RuntimeError: wrapped\n",
        ("other", "other", "KeyError"),
    ),
    "odd exception name": (f"{TRACEBACK}StopIteration\n", ("other", "other", "StopIteration")),
    "java chain": (
        'Exception in thread "main" java.lang.RuntimeException: no start\n\tat a.Main.main(Main.java:1)\n'
        "Caused by: java.sql.SQLException: no driver\n\tat a.Db.open(Db.java:3)\n",
        ("other", "other", "no driver"),
    ),
    "javascript": ("TypeError: x is not a function\n    at f (/app/a.js:3:11)\n", ("other", "other", "TypeError")),
    "go": ("panic: odd state\n\ngoroutine 1 [running]:\nexit status 2\n", ("other", "crash", "odd state")),
    "rust": ("thread 'main' panicked at src/a.rs:4:5:\nodd state\n", ("other", "crash", "panicked")),
    "c++": (
        "terminate called after throwing an instance of 'std::out_of_range'\n  what():  map::at\nAborted\n",
        ("other", "crash", "map::at"),
    ),
    "level": ("2026-01-02 03:04:05,678 - app.db - ERROR - flux misaligned\n", ("other", "other", "flux")),
    "unknown prefix": ("[2026-01-02T03:04:05Z ERROR app::db] flux misaligned\n", ("other", "other", "flux")),
    "glog": ("E0102 10:00:00.123456 1 main.go:12] flux misaligned\n", ("other", "other", "flux")),
    "usage": ("usage: a.py [-h]\na.py: error: unrecognized arguments: -z\n", ("other", "bad_argument", "-z")),
    "128 + 11": ("app-1 exited with code 139\n", ("other", "crash", "139")),
    "128 + 9": ("Exit Code: 137\n", ("other", "oom", "137")),
    "unsigned Windows status": ("Process finished with exit code 3221225501\n", ("other", "crash", "3221225501")),
    "wrapped Windows status": ("exited with code ExitStatus(ExitStatus(3221225477))\n", ("other", "crash", "3221")),
    "answer's body": ('{"error":{"code":500,"message":"flux"}}\n', ("other", "other", "flux")),
    "behind progress": ("Loading (512 / 1024)CUDA error: out of memory\n", ("other", "oom", "CUDA")),
    "behind a host's label": (
        "10:02AM DBG GRPC(m): stderr llama_model_load: error loading model: unknown model architecture: 'x'\n",
        ("llamacpp", "unsupported_model", "architecture"),
    ),
    "under a catch-all": (READY + "9.00.000.000 E srv operator(): flux misaligned\n", ("llamacpp", "other", "flux")),
    "abort after work": (READY + DONE + "/src/ggml.c:12: flux misaligned\n", ("llamacpp", "crash", "flux")),
    "before its echoes": (
        SERVER + "llama_model_load: error loading model: flux misaligned\nmain: error: unable to load model\n",
        ("llamacpp", "other", "flux"),
    ),
    "after a survived error": (
        "0.00.000.001 E get_repo_commit: error: GET failed (401): no\n" + SERVER + "Segmentation fault\n",
        ("llamacpp", "crash", "Segmentation"),
    ),
    "far after a lesser error": (
        "ERROR: cache is cold\n" + filler(40) + f"{TRACEBACK}ValueError: flux\n",
        ("other", "other", "flux"),
    ),
    "lost for its memory": (
        READY + "radv/amdgpu: Not enough memory for command submission.\nwhat(): vk::Queue::submit: ErrorDeviceLost\n",
        ("llamacpp", "oom", "Not enough memory"),
    ),
    "NaN perplexity": ("perplexity: 1 second per pass\n[1]5.2,[2]nan,\n" + DONE, ("llamacpp", "other", "nan")),
    "timings on the way out": (
        "perplexity: you need at least 1024 tokens to evaluate perplexity with a context of 512\n" + DONE,
        ("llamacpp", "bad_argument", "at least"),
    ),
    "GGUF in an older build": (
        "error loading model: unknown (magic, version) combination: 46554747, 00000001\n",
        ("llamacpp", "unsupported_model", "magic"),
    ),
    "a debugger's noise": (
        READY + "/src/ggml.c:12: flux\n30 ../sysdeps/unix/wait4.c: No such file or directory.\n",
        ("llamacpp", "crash", "flux"),
    ),
    "only the end of a backtrace": ("libggml-base.so.0(ggml_abort+0x15)[0x7fd9]\n", ("other", "crash", "abort")),
    "NaN behind progress": ("[1]4.81,[2]4.82,nan detected in blk.6.attn_q.weight\n", ("llamacpp", "other", "nan")),
    "before an exception with no message": (
        f"error loading model: flux misaligned\n{TRACEBACK}AssertionError\n",
        ("llamacpp", "other", "flux"),
    ),
    "a runner that gave up": (
        "Error: llama-server process has terminated: exit status 1: flux misaligned\n",
        ("llamacpp", "other", "flux"),
    ),
    "words of readiness in it": ("Error listening on :80: address already in use\n", ("other", "other", "listening")),
    "words of a retry in it": (f"{TRACEBACK}RuntimeError: gave up after retrying\n", ("other", "other", "gave up")),
    "words of a shutdown in it": ("ERROR: flux misaligned, shutting down\n", ("other", "other", "flux")),
    "a calm status in it": ("RuntimeError: the worker died with exit code -15\n", ("other", "other", "died")),
    "errors that say they retry": ("Error: no database, retrying in 5s\n" * 4, ("other", "other", "database")),
    "a number for a message": (f"{TRACEBACK}KeyError: 0\n", ("other", "other", "KeyError")),
    "logfmt": ('time="2026-01-02T10:00:00Z" level=error msg="flux"\n', ("other", "other", "flux")),
    "JSON with no message": ('{"level":"error","error":"flux"}\n', ("other", "other", "flux")),
    "systemd's signal": ("a.service: Main process exited, code=killed, status=7/BUS\n", ("other", "crash", "BUS")),
    "glued to generated text": (GENERATING + "and there wasSegmentation fault\n", ("llamacpp", "crash", "Segm")),
    "a pipeline's abort": ("Running pipeline stage A\nAborted (core dumped)\n", ("pipeline", "stage_error", "Aborted")),
    "retries that never work": ("ERROR: flux\nretrying in 1s\n" * 4, ("other", "other", "flux")),
    "a calm shutdown after it": (f"{TRACEBACK}ValueError: flux\nINFO: Shutting down\n", ("other", "other", "flux")),
    "a library's own exception name": (f"{TRACEBACK}_queue.Empty\n", ("other", "other", "Empty")),
    "a command that failed": (
        f"{TRACEBACK}subprocess.CalledProcessError: Command 'cc' returned non-zero exit status 1.\nexit code 1\n",
        ("other", "other", "Command"),
    ),
    "a C++ exception on Windows": (
        "OSError: [WinError -529697949] Windows Error 0xe06d7363\n",
        ("other", "crash", "Win"),
    ),
    "a translated shell": ("Abgebrochen (Speicherabzug geschrieben)\n", ("other", "crash", "Abgebrochen")),
    "a damaged heap": ("corrupted size vs. prev_size\n", ("other", "crash", "corrupted")),
    "Rust out of memory": ("memory allocation of 4096 bytes failed\n", ("other", "oom", "allocation")),
    "curl": ("curl: (52) Empty reply from server\n", ("other", "other", "curl")),
    "the client's error in a chat": (CHAT + "Error: flux misaligned\n", ("llamacpp", "other", "flux")),
    "the client's error before a new chat": (
        CHAT + "Error: flux misaligned\n" + CHAT + "Hello.\n>>> /bye\n",
        ("llamacpp", "other", "flux"),
    ),
    "an abort in generated text": (GENERATING + "Once\n/src/ggml.c:12: flux\n", ("llamacpp", "crash", "flux")),
    "a runner's last words": (
        "Error: llama runner process has terminated: cudaMalloc failed: out of memory\n",
        ("llamacpp", "oom", "cudaMalloc"),
    ),
    "SYCL behind its message": (
        SERVER + "No kernel named k was foundException caught at file:/src/ggml-sycl.cpp, line:4\n",
        ("llamacpp", "device", "No kernel"),
    ),
    "a crash status in a warning": ("WARNING: the engine ended: exit status 0xc0000005\n", ("other", "crash", "0xc")),
    "a clean status in an error": ("Error running model: server exited with code 0.\n", ("other", "other", "running")),
    "a complaint before the shell's prompt": (
        "me@box:~$ ./m\nape error: mmap failed\nme@box:~$ uname -a\n" + filler(8),
        ("other", "other", "mmap"),
    ),
    "Ollama's app": (
        'time=2026-01-02T03:04:05Z level=WARN source=a.go:1 msg="server crash 1 - exit code 2 - respawning"\n',
        ("llamacpp", "crash", "respawning"),
    ),
    "LM Studio's dialog": (
        "Error loading model.\n(Exit code: 6). Please check settings and try loading the model again.\n",
        ("llamacpp", "crash", "Error loading"),
    ),
    "a warning before a crash": (
        "warning: could not read the cache: No such file or directory\nAborted (core dumped)\n",
        ("other", "crash", "Aborted"),
    ),
    "in a pipeline's job": (
        "Running pipeline stage Job\nStarting job with name j\nfatal error: out of memory\n"
        "Job j completed after 1s with status: failed\nclean up pipeline due to error=JobError('')\n",
        ("pipeline", "stage_error", "out of memory"),
    ),
}
NOT_FAILED = {
    "a retry that works": "ERROR: no database\nretrying in 1s\nConnected to the database\n",
    "Ctrl-C": f"{TRACEBACK}KeyboardInterrupt\n",
    "noise after a shutdown": f"INFO: Shutting down\n{TRACEBACK}asyncio.exceptions.CancelledError\n",
    "an exception while cleaning up": f"Exception ignored in: <function Llama.__del__>\n{TRACEBACK}TypeError: no\n",
    "a prompt's placeholder": "Error: {Explain the error here}\n",
    "a remark at error level after the work": DONE + "E0102 10:00:00.1 1 a.cc:12] Opened a file\n" + filler(40),
    "docker inspect": 'State:\n"OOMKilled": false,\n"ExitCode": 0,\n',
    "a compiler's warning": "main.c:12: warning: unused variable x\n",
    "words about errors": "Tests: 12 passed, 0 failed\nLevel set to ERROR for urllib3\nInstalling SIGILL handler\n",
    "a numbered attempt": "ERROR connect failed (attempt 1/3)\nConnected successfully\n",
    "a clean exit": "app-1 exited with code 143\n",
    "prose": "I tried it yesterday and it failed with an odd message.\nIt cannot be that hard.\n",
    "counts": "0 errors, 0 failed\nErrors: 0\nStandard error: 0.03\n",
    "a warning": SERVER + "0.00.000.001 W cmn set_process_: failed to set process priority\n",
    "a fallback": SERVER + "ggml_init: NCCL init failed; falling back to the internal one\n",
    "a complaint that the load passes": SERVER + "ggml_init: failed to read a cache\nprint_info: n_layer = 2\n",
    "an error before success": SERVER + "0.00.000.001 E srv load_model: flux misaligned\nmain: model loaded\n",
    "the model's own text": GENERATING + f"{TRACEBACK}ValueError: flux\nError: no such file\n",
    "the model's text between two prompts": CHAT + "You will see:\nError: no such file\nFix the path.\n>>> /bye\n",
    "the model's text after the last prompt": CHAT + f"{TRACEBACK}ValueError: flux\n",
    "a source line that the load passes": "/src/sycl.cpp:12: device 0 chosen\n" + READY,
    "a value that is cut down": SERVER + "srv load_model: the size (9) exceeds the limit (8) - capping\n",
    "a fallback with its reason": "Could not use the GPU, falling back to the CPU. Error: no codec\n",
    "a driver's noise": SERVER + "/opt/amdgpu/share/libdrm/amdgpu.ids: No such file or directory\n",
    "a window toolkit's noise": "[30:1107/215829.25:ERROR:dbus/bus.cc:408] Failed to connect to the bus\n",
    "a warning behind stray text": 'flux 800time=2026-01-02T03:04:05Z level=WARN source=a.go:1 msg="error reading"\n',
    "a probe during the load": SERVER + "srv log_server_r: request: GET /health 127.0.0.1 503\n",
}
OTHERS = {
    "four overflows": READY + DONE + "".join(too_long(tokens) for tokens in (600, 2000, 700, 650)),
    "some 500s": OLLAMA + gin(200) + gin(500) + gin(500),
    "only 500s": OLLAMA + gin(500),
    "a death after its 500": OLLAMA + gin(500) + RUNNER_DIED.removeprefix(OLLAMA),
    "served after a runner's death": RUNNER_DIED + gin(500) + gin(200, second="30"),
    "streams that a runner's death broke": RUNNER_DIED + gin(200) + gin(200, took="20s", second="07"),
    "an assertion with no message": TRACEBACK.replace("work()", "assert pages == 4") + "AssertionError\n",
    "an explained 500": READY
    + DONE
    + 'srv operator(): got exception: {"error":{"code":500,"message":"flux","type":"server_error"}}\n'
    + "srv log_server_r: done request: POST /completion 127.0.0.1 500\n",
    "traceback after its 500": 'INFO: 10.0.0.1:1 - "POST /a HTTP/1.1" 200 OK\n'
    + f'INFO: 10.0.0.1:1 - "POST /a HTTP/1.1" 500 Oops\n{TRACEBACK}ValueError: flux\n' * 2,
    "a complaint and its 400": READY
    + DONE
    + "mtmd_helper: failed to read\nsrv log: request: POST /completion ::1 400\n",
    "overflows in Python": "".join(
        f"ValueError: Requested tokens ({tokens}) exceed context window of 512\n" for tokens in (600, 9000, 700)
    )
    + DONE,
    "a small batch already": SERVER + "llama_context: n_ubatch = 32\nreserve: failed to allocate compute buffers\n",
    "llama.cpp": SERVER + KV_CACHE,
    "Ollama": 'msg="server config" env="map[]"\n' + KV_CACHE,
    "Python": KV_CACHE + '  File "/env/llama_cpp/llama.py", line 1, in __init__\n',
    "LM Studio": "[LM STUDIO SERVER] Loading\n" + KV_CACHE,
    "koboldcpp": "Welcome to KoboldCpp - Version 1.94\n" + KV_CACHE,
    "Ollama's client": "Error: llama runner process has terminated: exit status 2\n",
    "a client of Ollama": "Error: Request to Ollama server failed: 500 Internal Server Error\n",
    "Ollama's embedding": 'Error: do embedding request: Post "http://127.0.0.1:4000/embedding": EOF\n',
    "crash in an excerpt": "srv update_slots: all slots are idle\nSegmentation fault\n",
    "no known program": KV_CACHE,
    "missing adapter": sample("b9222-cli-missing-lora.log"),
    "quiet lack of memory": sample("b9222-cli-default-oom.log"),
    "crash with no load": "main: llama backend init\nSegmentation fault\n",
    "old -fa": "build: 5000 (abc) with cc\nllama_init_from_model: V cache quantization requires flash_attn\n",
    "new -fa": "build: 7000 (abc) with cc\nllama_init_from_model: V cache quantization requires flash_attn\n",
    "unified cache": READY.replace("false", "true") + too_long(600),
    "trained length": READY + "llama_context: n_ctx_seq (9000) > n_ctx_train (512) -- overflow\n" + too_long(600),
    "pipeline timeout": "Running pipeline stage A\nclean up pipeline due to error=TimeoutError('no answer')\n",
}
LOGS = {name: text for name, (text, _) in FAILED.items()} | NOT_FAILED | OTHERS


@pytest.fixture(scope="module")
def answers():
    """Each log's runs and findings, from one batch."""
    tables = parsed_together(LOGS)
    return lambda name: (tables(name)["runs"], tables(name)["findings"])


def root_of(answers, name):
    return answers(name)[1].filter("is_root").row(named=True)


@pytest.mark.parametrize("name", FAILED)
def test_an_error_of_any_shape_is_a_failure_at_the_line_that_began_it(answers, name):
    text, (family, kind, words) = FAILED[name]
    root = root_of(answers, name)
    assert answers(name)[0]["kind", "outcome"].rows() == [(family, "failed")]
    assert root["kind"] == kind
    assert words in text.split("\n")[root["line_no"] - 1]
    assert root["advice"]


@pytest.mark.parametrize("name", NOT_FAILED)
def test_what_only_looks_like_a_failure(answers, name):
    runs, findings = answers(name)
    assert "failed" not in runs["outcome"]
    assert "failure" not in findings["severity"]


def test_a_retry_that_works_is_a_warning(answers):
    assert answers("a retry that works")[1]["severity", "kind"].rows() == [("warning", "retried")]


def test_exit_statuses_are_named(answers):
    assert "0xc000001d, an illegal instruction" in root_of(answers, "unsigned Windows status")["message"]
    assert "signal 11, SIGSEGV" in root_of(answers, "128 + 11")["message"]


def test_an_assertion_with_no_message_shows_its_statement(answers):
    root = root_of(answers, "an assertion with no message")
    assert "assert pages == 4" in root["message"]
    assert 3 in root["evidence"]


def test_answers_that_were_under_way_do_not_outlive_a_runners_death(answers):
    assert root_of(answers, "streams that a runner's death broke")["scope"] == "process"


def test_a_death_just_after_its_500_is_one_failure(answers):
    failures = answers("a death after its 500")[1].filter(severity="failure")
    assert failures["scope", "kind", "evidence"].rows() == [("process", "crash", [2, 3])]


def test_a_message_on_the_next_line_is_quoted(answers):
    assert "odd state" in root_of(answers, "rust")["message"]


@pytest.mark.parametrize(
    ("name", "outcome", "occurrences"),
    [
        ("four overflows", "succeeded", 4),
        ("overflows in Python", "succeeded", 3),
        ("some 500s", "succeeded", 2),
        ("only 500s", "failed", 1),
        ("served after a runner's death", "succeeded", 1),
        ("an explained 500", "succeeded", 1),
        ("a complaint and its 400", "succeeded", 1),
        ("traceback after its 500", "succeeded", 2),
    ],
)
def test_a_request_fails_apart_from_its_server(answers, name, outcome, occurrences):
    runs, findings = answers(name)
    assert runs["outcome"].to_list() == [outcome]
    assert findings.filter(severity="failure")["scope", "occurrences"].rows() == [("request", occurrences)]


@pytest.mark.parametrize(("name", "n_ctx"), [("four overflows", 2 * 2304), ("unified cache", 1024)])
def test_the_advised_context_fits_the_longest_prompt(answers, name, n_ctx):
    root = root_of(answers, name)
    assert json.loads(root["fix"]) == {"n_ctx": n_ctx}
    assert f"-c {n_ctx}" in root["advice"]


@pytest.mark.parametrize(
    ("name", "words", "absent"),
    [
        ("llama.cpp", "-c 8192", "num_ctx"),
        ("Ollama", "num_ctx (or OLLAMA_CONTEXT_LENGTH) at 8192", "-c "),
        ("Python", "n_ctx=8192", "-c "),
        ("LM Studio", "Context Length at 8192", "-c "),
        ("koboldcpp", "--contextsize 8192", "-c "),
        ("no known program", "the context length at 8192", "-c "),
        ("only 500s", "OLLAMA_DEBUG", " -v"),
        ("Ollama's client", "OLLAMA_DEBUG", " -v"),
        ("a client of Ollama", "OLLAMA_DEBUG", " -v"),
        ("Ollama's embedding", "OLLAMA_DEBUG", " -v"),
        ("crash in an excerpt", "Update llama.cpp", "no load"),
        ("missing adapter", "--lora", "-m "),
        ("quiet lack of memory", "-c 8192", "smaller"),
        ("crash with no load", "no load", "-ngl"),
        ("overflows in Python", "n_ctx=9472", "-c "),
        ("a small batch already", "Lower -c", "-ub"),
        ("old -fa", "(-fa)", "-fa on"),
        ("new -fa", "(-fa on)", "since"),
        ("trained length", "trained for 512", "-c "),
    ],
)
def test_advice_is_in_the_programs_own_words(answers, name, words, absent):
    advice = root_of(answers, name)["advice"]
    assert words in advice
    assert absent not in advice


def test_a_stage_error_has_the_category_of_the_error_underneath(answers):
    assert [root_of(answers, name)["category"] for name in ("in a pipeline's job", "pipeline timeout")] == [
        "oom",
        "timeout",
    ]


def test_a_run_with_no_error_and_no_end_shows_what_was_under_way(tmp_path):
    (tmp_path / "a.log").write_text(SERVER + "\n")
    said = run("explain", "a.log", cwd=tmp_path).stdout
    assert "never became ready" in said and "py-spy dump" in said
    assert "2 | srv" in said and "loading model 'm.gguf'" in said
