"""vLLM's and SGLang's settings, start-up, load, requests and benchmarks."""

import json
from functools import cache

import pytest

from logscope.families.serving import settings
from tests.helpers import parsed, sample

VLLM, SGLANG = "vllm-server-traffic.log", "sglang-pool-exhausted.log"
CONFIG = "Initializing a V1 LLM engine (v{}) with config: model='m', max_seq_len=4096, {}"
UP = "INFO: Application startup complete."


@cache
def tables(name):
    return parsed(sample(name))


def logged(*lines):
    """vLLM's lines, ten seconds apart. Uvicorn's have no time."""
    stamped = (f"INFO 03-10 09:{n // 6:02}:{n % 6}0 [core.py:1] {line}" for n, line in enumerate(lines))
    return parsed(
        "".join((line if line.startswith("INFO:") else own) + "\n" for line, own in zip(lines, stamped, strict=True))
    )


def answer(status, route="POST /v1/completions"):
    return f'INFO: 10.0.0.4:1 - "{route} HTTP/1.1" {status}'


def load(waiting=0, usage=5.0, engine=0):
    rates = "Avg prompt throughput: 1.0 tokens/s, Avg generation throughput: 9.0 tokens/s"
    return f"Engine 00{engine}: {rates}, Running: 8 reqs, Waiting: {waiting} reqs, GPU KV cache usage: {usage}%"


def rules(found):
    return set(found["findings"]["rule"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (VLLM, ("0.19.1", 32768, 2, 131072, 31.4, "Qwen3ForCausalLM", "eagle3", 0.2)),
        (SGLANG, (None, 40960, 2, 28672, 30.63, "Qwen3ForCausalLM", "EAGLE3", pytest.approx(0.7))),
    ],
)
def test_workers_are_one_run_and_a_draft_model_changes_no_figure(name, expected):
    found = tables(name)
    columns = ("version", "n_ctx", "tensor_parallel", "kv_cache_tokens", "weights_gib", "architecture", "speculative")
    assert found["serving_configs"].select(*columns, "draft_acceptance").rows() == [expected]
    assert found["runs"]["kind", "model"].rows() == [(name.partition("-")[0], "Qwen/Qwen3-32B")]
    assert json.loads(found["serving_configs"]["arguments"][0])["api_key"] == "<key>"
    assert found["sources"]["unrecognised_lines"][0] == 0


def test_settings_are_read_from_a_repr_that_holds_objects_or_is_cut():
    text = "model='a, b', config=Config(model='draft', n=[1, 2]), hf_token='x', eager=False, share=0.9, name='cu"
    expected = {"model": "a, b", "config": "Config(model='draft', n=[1, 2])", "hf_token": "<key>", "eager": False}
    assert settings.parsed(text) == expected | {"share": 0.9, "name": None}
    assert settings.parsed("'tp_size': 2, 'max_total_tokens': 7} rest=1") == {"tp_size": 2, "max_total_tokens": 7}


def test_vllms_phases_nest_and_add_up_to_the_clock():
    found = tables(VLLM)
    stages = {"launch": 20, "load_model": 42, "init_engine": 124, "unaccounted": 4}
    assert dict(found["stages"]["name", "duration_s"].rows()) == stages
    assert found["steps"]["stage", "name", "duration_s"].rows() == [
        ("load_model", "download", 10.5),
        ("load_model", "weights", 28.1),
        ("load_model", "draft_weights", 1.4),
        ("load_model", "unaccounted", 2),
        ("init_engine", "compile", 104),
        ("init_engine", "profiling", 2),
        ("init_engine", "draft_compile", 5),
        ("init_engine", "graph_capture", 9),
        ("init_engine", "unaccounted", 4),
    ]
    slow, stall = (found["findings"].filter(rule=rule).row(0, named=True) for rule in ("slow_start", "stall"))
    assert "cold cache took 104 s, 55%" in slow["message"] and "VLLM_CACHE_ROOT" in slow["advice"]
    assert stall["subject"] == "load_model"


def test_sglangs_phases_follow_each_other():
    assert tables(SGLANG)["stages"]["name", "duration_s"].rows() == [
        ("launch", 10),
        ("distributed", 3),
        ("load_model", 19),
        ("memory_pool", 1),
        ("graph_capture", 13.5),
        ("load_draft", 2),
        ("warm_up", 3),
        ("unaccounted", 2.5),
    ]


def test_profiling_leaves_out_the_compiling_inside_it_and_a_warm_cache_is_not_called_cold():
    found = logged(
        "Dynamo bytecode transform time: 11.00 s",
        "Directly load the compiled graph(s) for shape None from the cache, took 59.000 s",
        "torch.compile takes 11.00 s in total",
        "Memory profiling takes 73.00 seconds. Total non KV cache memory: 8.21GiB",
        "init engine (profile, create kv cache, warmup model) took 80.00 seconds",
    )
    assert dict(found["steps"]["name", "duration_s"].rows()) == {"compile": 70, "profiling": 3, "unaccounted": 7}
    assert found["findings"]["message"][0].startswith("Loading compiled graphs took 70 s")


def test_the_oldest_versions_are_timed_by_their_stamps():
    found = logged(
        CONFIG.format("0.4.0", "enforce_eager=False").replace("a V1", "an"),
        "Loading model weights took 12.4036 GB",
        "# GPU blocks: 9008, # CPU blocks: 512",
        "Graph capturing finished in 3 secs.",
    )
    assert found["stages"].filter(name="load_model")["duration_s"].to_list() == [10]
    assert found["stages"].filter(name="init_engine")["duration_s"].to_list() == [20]
    assert found["serving_configs"]["kv_cache_tokens", "kv_cache_blocks"].rows() == [(None, 9008)]
    assert found["runs"]["outcome"].to_list() == ["succeeded"]


def test_only_bars_that_read_can_stall():
    frames = "{0}: 1%|a| 1/9 [00:01<00:09, 1.00it/s]\n{0}: 2%|a| 2/9 [01:00<00:09, 1.00it/s]\n"
    start = "Starting to load model m...\n"
    assert rules(parsed(start + frames.format("model.safetensors"))) == {"stall", "never_ready"}
    assert rules(parsed(start + frames.format("Capturing CUDA graphs"))) == {"never_ready"}


def test_data_parallel_engines_are_one_run_and_a_new_start_is_another():
    start = ["vLLM API server version 0.11.0", *[CONFIG.format("0.11.0", "data_parallel_size=2")] * 2]
    assert logged(*start, UP, *start, UP)["runs"]["line_no", "outcome"].rows() == [(1, "succeeded"), (5, "succeeded")]


def test_a_start_that_is_followed_by_another_died():
    start = ["vLLM API server version 0.11.0", "Starting to load model m..."]
    found = logged(*start, *start)
    assert found["runs"]["outcome"].to_list() == ["failed", "incomplete"]
    assert found["findings"]["rule", "inferred"].rows() == [("died_silently", True), ("never_ready", False)]


def test_vllms_lines_in_sglangs_log_make_no_run_of_their_own():
    found = parsed("INFO 03-10 12:00:00 [__init__.py:1] Automatically detected platform cuda.\n" + sample(SGLANG))
    assert found["runs"]["kind"].to_list() == ["sglang"]


def test_load_samples_are_read_by_name():
    columns = ("running", "waiting", "kv_used", "output_tokens_per_s", "cache_hit_rate")
    assert tables(VLLM)["load_samples"].select(columns).row(4) == (24, 18, 0.998, 690.4, 0.125)
    assert tables(SGLANG)["load_samples"].select(columns).rows()[:2] == [
        (24, 6, 0.96, 911.4, 0.25),
        (24, 7, 0.98, 911.4, None),
    ]
    old = "Running: 2 reqs, Swapped: 1 reqs, Pending: 3 reqs, GPU KV cache usage: 2.5%, CPU KV cache usage: 9.0%."
    found = logged(f"Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 4.0 tokens/s, {old}")
    assert found["load_samples"].select(columns).rows() == [(2, 3, 0.025, 4, None)]


def test_a_strained_server_gets_its_warnings():
    assert rules(tables(VLLM)) >= {"lasting_queue", "full_kv_cache", "preempted_requests", "poor_drafts"}
    findings = tables(SGLANG)["findings"].filter(severity="warning")
    assert dict(findings["rule", "occurrences"].rows()) == {
        "small_kv_cache": 1,
        "full_kv_cache": 1,
        "preempted_requests": 2,
    }


def test_a_queue_counts_only_if_it_lasts_on_one_engine():
    assert not rules(logged(*[load(5), load(5, 99.0), load(0)] * 2, load(5)))
    assert rules(logged(*[load(5), load(0, engine=1)] * 4)) == {"lasting_queue"}


@pytest.mark.parametrize(("length", "expected"), [(1.5, {"poor_drafts"}), (2.5, set())])
def test_a_drafter_of_long_blocks_is_judged_by_its_tokens_a_step(length, expected):
    line = f"SpecDecoding metrics: Mean acceptance length: {length}, Accepted: 10 tokens, Drafted: 100 tokens"
    assert rules(logged(line, line, line)) == expected


@pytest.mark.parametrize(
    ("architecture", "concurrency", "verdict"),
    [("Llama", 2, "ok"), ("Llama", 5, "mismatch"), ("Gemma3", 5, "unverifiable"), ("Gemma3", 1, "mismatch")],
)
def test_cache_context_and_concurrency_must_agree(architecture, concurrency, verdict):
    found = logged(
        f"Resolved architecture: {architecture}ForCausalLM",
        f"GPU KV cache size: 8,192 tokens, Maximum concurrency for 4,096 tokens per request: {concurrency}.00x",
    )
    assert found["checks"]["derived", "verdict"].rows() == [(2, verdict)]


def test_requests_come_from_http_lines_and_a_refusal_has_its_reason():
    requests = tables(VLLM)["requests"]
    assert dict(requests["outcome"].value_counts().rows()) == {"ok": 10, "refused": 1}
    assert "40100 input tokens" in requests.filter(outcome="refused")["error"][0]
    assert len(tables(VLLM)["http_requests"]) == 12


def test_logged_requests_are_counted_once_and_their_prompts_are_no_errors():
    a, b, c, d = (f"cmpl-{letter * 32}" for letter in "abcd")
    received = "Received request {}-0: prompt: 'CUDA error: out of memory', params: SamplingParams(n=1)".format
    found = logged(
        *(received(a), f"Added request {a}-0.", f"Added request {a}-1.", answer(200), f"Finished request {a}-0."),
        *(received(b), f"Added request {b}-0.", f"Aborted request {b}-0."),
        *(received(c), answer(400)),
        *(received(d), f"Added request {d}-0.", load()),
    )
    expected = [("ok", 200, 40_000), ("cancelled", None, 20_000), ("refused", 400, None), ("unfinished", None, None)]
    assert found["requests"].sort("line_no")["outcome", "status", "total_ms"].rows() == expected
    assert rules(found) == {"unfinished_requests"}


def test_sglangs_logged_requests_have_tokens():
    figures = "'id': '5f', 'prompt_tokens': 7, 'completion_tokens': 8, 'cached_tokens': 2, 'e2e_latency': 0.25"
    found = parsed(
        "[2026-03-10 12:00:00] Receive: obj=GenerateReqInput(rid='5f', text='hi')\n"
        f"[2026-03-10 12:00:01] Finish: obj=GenerateReqInput(rid='5f'), out={{'meta_info': {{{figures}}}}}\n"
        f"[2026-03-10 12:00:01] {answer(200, 'POST /generate')}\n"
    )
    columns = ("outcome", "status", "input_tokens", "cached_tokens", "output_tokens", "total_ms")
    assert found["requests"].select(columns).rows() == [("ok", 200, 7, 2, 8, 250)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vllm-bench-serve.log", (20, 0, 5.6, 1280, 4, 4, 57.14, 41.2, 77.9, 14.1)),
        ("sglang-bench-serving.log", (16, 0, 0.64, 1024, None, 8, 400, 88, 120.4, 14.6)),
    ],
)
def test_each_result_block_is_a_load_test(name, expected):
    found = parsed(sample(name) * 2)
    columns = ("requests", "failed_requests", "duration_s", "input_tokens", "request_rate", "max_concurrency")
    columns += ("output_tokens_per_s", "first_token_p50_ms", "first_token_p99_ms", "per_token_p50_ms")
    assert found["load_tests"].select(columns).rows() == [expected] * 2
    assert found["runs"]["kind", "outcome"].rows() == [(name.partition("-")[0], "succeeded")]
    assert set(found["checks"]["verdict"]) == {"ok"} and not rules(found)


def test_a_benchmark_whose_requests_failed_says_so():
    text = sample("sglang-bench-serving.log")
    some, none = (parsed(text.replace("   16   ", f"   {count}   ")) for count in (12, 0))
    assert some["findings"]["severity", "occurrences"].rows() == [("warning", 4)]
    assert "mismatch" in some["checks"]["verdict"]
    assert none["runs"]["outcome"][0] == "failed" and none["findings"]["severity"].to_list() == ["failure"]
