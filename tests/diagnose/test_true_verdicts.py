"""Neither a false alarm nor a false success."""

import json
from datetime import datetime

import pytest

from tests.helpers import parsed, parsed_together, run
from tests.runs.logs import READY, served

OLLAMA = 'time=2025-02-25T01:37:46.753Z level=INFO source=routes.go:1 msg="Listening on [::]:11434 (version 0.5.11)"\n'
WARN = "time=2025-02-25T02:37:07.323Z level=WARN source=types.go:512 msg="
VLLM = "INFO 12-06 09:00:00 [api_server.py:1] vLLM API server version 0.11.0\n"
SGLANG = "[2026-12-20 09:00:00] server_args={'model_path': 'm', 'node_rank': %d}\n"
UP = "[2026-12-20 09:00:36] The server is fired up and ready to roll!\n"
GENERATED = "generate: n_ctx = 256, n_batch = 2048, n_predict = 4\n" + (
    "common_perf_print: eval time = 645.54 ms / 4 runs\ncommon_perf_print: total time = 647.46 ms / 5 tokens\n"
)
HEALTHY = {
    "an idle Ollama": OLLAMA,
    "an ignored option": OLLAMA + WARN + '"invalid option provided" option=tfs_z\n',
    "an embedding": "main: llama backend init\nembedding 0: -0.023285 -0.015229\n",
    "a conversion": "{#- Cannot use set here #}\nINFO:hf-to-gguf:Model successfully exported to m.gguf\n",
    "a deprecation": "INFO [a.py:4] `group` is deprecated: it cannot be used\nTraining completed successfully.\n",
    "a skipped test": "M: SKIPPED - Model path does not exist: /m\nModels failed: 0 (none tested)\nDone.\n",
    "gRPC": VLLM + "INFO 12-06 09:00:55 [grpc_server.py:241] Server is ready to accept requests\n",
    "a second node": SGLANG % 1 + "[2026-12-20 09:00:31 TP8] max_total_num_tokens=289500, context_len=32768\n",
    "Triton": "I0303 01:41:24.070764 3496 http_server.cc:4623] Started HTTPService at 0.0.0.0:8000\n",
    "MLX": '127.0.0.1 - - [16/Mar/2026 21:06:56] "POST /v1/chat/completions HTTP/1.1" 200 -\n',
    "vLLM's JSON": "".join(
        json.dumps({"asctime": "2026-12-20 09:00:00,120", "levelname": "INFO", "message": message}) + "\n"
        for message in ("vLLM server version 0.36.0, serving model m", "Application startup complete.")
    ),
}
# A log, and the rule and scope of its failure.
FAILED = {
    "a template's name": (
        READY + "init: chat template, example_format: 'llama-3'\n" + served(0, 5),
        ("template_is_name", "process"),
    ),
    "a grammar": ("parse: error parsing grammar: Undefined rule 'foo'\n" + GENERATED, ("bad_grammar", "process")),
    "a wait status": ("Process exited with code ExitStatus(unix_wait_status(139))\n", ("segfault", "process")),
    "Ray's shutdown": (
        "INFO 04-08 04:00:01 [ray.py:1] Shutting down Ray distributed executor. Ignore SIGTERM received, it is usual.\n"
        "CRITICAL 04-08 04:00:01 [core_client.py:361] Got fatal signal from worker processes, shutting down.\n",
        ("engine_dead", "process"),
    ),
    "a dead start": (
        VLLM
        + "RuntimeError: Failed to infer device type\n"
        + 'INFO: 1.2.3.4:5 - "POST /v1/completions HTTP/1.1" 200\n',
        ("no_device", "process"),
    ),
    "a warm-up": (
        SGLANG % 0 + "[2026-12-20 09:00:35] Disaggregation warmup failed (mode=decode), status codes: [400]\n" + UP,
        ("warm_up_unhealthy", "process"),
    ),
    "a tool call": (
        "[LM STUDIO SERVER] Running chat completion on conversation with 2 messages.\n"
        "[m] Failed to parse tool call: Unexpected end of content.\n",
        ("tool_call_unparsed", "request"),
    ),
    "a named request": ("Server started\nERROR: while processing request 7: no flux\n", ("request_named", "request")),
}


@pytest.fixture(scope="module")
def found():
    return parsed_together(HEALTHY | {name: log for name, (log, _) in FAILED.items()})


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy(found, name):
    assert (found(name)["runs"]["outcome"].to_list(), found(name)["findings"].rows()) == (["succeeded"], [])


@pytest.mark.parametrize("name", FAILED)
def test_failed(found, name):
    assert found(name)["findings"].filter("is_root")["rule", "scope"].rows() == [FAILED[name][1]]
    assert "failed" in found(name)["runs"]["outcome"]


def test_a_step_that_finished_is_not_the_end():
    assert parsed("Download completed successfully\n" + "step\n" * 9)["runs"]["outcome"].to_list() == ["incomplete"]


def test_a_log_of_an_unknown_program_with_no_error_is_an_answer(write, tmp_path):
    answer = run("explain", write("step one\nstep two\n"), "--db", tmp_path / "a.duckdb")
    assert answer.returncode == 0 and "no error" in answer.stdout + answer.stderr


def test_an_early_crash_keeps_its_model_and_date():
    log = "2026-03-10 09:00:00 launching\n$ vllm serve acme/chat --port 1\nvllm: error: unrecognized arguments: --x\n"
    assert parsed(log)["runs"]["model", "started_at"].rows() == [("acme/chat", datetime(2026, 3, 10, 9))]


def test_a_run_that_never_loaded_is_not_told_of_its_speed():
    log = "system_info: n_threads = 1 / 2 | CPU : SSE3 = 1 |\nmain: exiting due to model loading error\n"
    assert parsed(log)["findings"]["severity"].to_list() == ["failure"]


def test_ollama_that_drops_a_card_runs_on_the_cpu():
    dropped = WARN + '"dropping ROCm device — no rocblas support for gfx target" device=ROCm0 gfx_target=gfx1032\n'
    assert parsed(OLLAMA + dropped)["findings"]["kind"].to_list() == ["gpu_unused"]


def test_the_queue_on_prefill_lines_counts():
    prefill = "Prefill batch. #new-seq: 1, #new-token: 7, #cached-token: 0, token usage: 0.1, #queue-req: 667,\n"
    decode = "Decode batch. #running-req: 2, token usage: 0.1, gen throughput (token/s): 9.1, #queue-req: 0,\n"
    assert parsed(prefill + decode + decode)["load_samples"]["waiting"].to_list() == [667, 0]


@pytest.mark.parametrize(("queue", "severity"), [(range(900, 0, -100), "note"), (range(100, 999, 100), "warning")])
def test_a_burst_that_drains_is_no_overload(queue, severity):
    log = "".join(f"Decode batch. #running-req: 2, token usage: 0.1, #queue-req: {n},\n" for n in queue)
    assert parsed(log)["findings"]["rule", "severity"].rows() == [("lasting_queue", severity)]


def test_koboldcpps_benchmark_is_counted_once():
    timing = "CtxLimit:3040/8192, Amt:40/200, Process:9.82s (305.50T/s), Generate:10.64s (3.76T/s), Total:20.46s\n"
    assert len(parsed(timing + "ProcessingTime: 9.82s\nGenerationTime: 10.64s\nTotalTime: 20.46s\n")["timings"]) == 1


def test_a_cancelled_request_is_the_clients_doing():
    log = (
        'time=2025-12-03T15:02:54.808Z level=INFO source=server.go:6 msg="llama runner started in 2.44 seconds"\n'
        'time=2025-12-03T15:03:32.142Z level=ERROR source=server.go:8 msg="post predict" error="context canceled"\n'
        '[GIN] 2025/12/03 - 15:03:32 | 500 | 10s | 127.0.0.1 | POST "/api/chat"\n'
    )
    (failure,) = parsed(log)["findings"].filter(severity="failure").to_dicts()
    assert (failure["category"], failure["scope"]) == ("timeout", "request")
    assert "timeout of the client" in failure["advice"]


def test_a_model_in_the_hubs_cache_is_named_by_its_repository():
    log = "$ vllm serve /data/hub/models--acme--chat-8b/snapshots/0e9e39f2/\nvllm: error: unrecognized arguments: --x\n"
    assert parsed(log)["runs"]["name"].to_list() == ["chat-8b"]
