import json

import pytest

from tests.helpers import parsed, sample

BLOCK = "prompt eval time = 10.00 ms / 5 tokens\neval time = 20.00 ms / 4 tokens\ntotal time = 30.00 ms / 9 tokens\n"


def kinds(text, severity):
    return parsed(text)["findings"].filter(severity=severity).sort("line_no")["kind"].to_list()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("b5649-cli-oom.log", "oom"),
        ("b9222-cli-oom.log", "oom"),
        ("b5649-cli-bad-magic.log", "bad_file"),
        ("b9222-cli-missing-model.log", "missing_file"),
        ("b9222-cli-unknown-arch.log", "unsupported_model"),
        ("b9222-cli-prompt-too-long.log", "context_overflow"),
        ("report-context-overflow-server.log", "context_overflow"),
        ("report-cuda-oom-python-traceback.log", "oom"),
        ("report-ok-scary-generated-text-metal.log", None),
        ("b9222-cli-ok.log", None),
    ],
)
def test_one_run_with_one_root_cause(name, kind):
    assert len(parsed(sample(name))["runs"]) == 1
    assert kinds(sample(name), "failure") == ([kind] if kind else [])


def test_the_real_load_replaces_the_trial_load():
    tables = parsed(sample("b9222-cli-ok.log"))
    assert tables["llama_buffers"]["purpose", "size_mib"].rows() == [
        ("model", 98.87),
        ("output", 0.19),
        ("kv", 11.25),
        ("compute", 103.14),
    ]
    assert len(tables["llama_metadata"]) == 25


@pytest.mark.parametrize("name", ["b9222-server-parallel.log", "b9222-server-parallel-verbose.log"])
def test_interleaved_requests(name):
    timings = parsed(sample(name))["timings"].sort("line_no")
    assert timings[
        "slot", "task", "prompt_tokens", "eval_tokens", "cached_tokens", "context_tokens", "concurrency"
    ].rows()[3:5] == [
        (1, 8, 13, 13, 0, 25, 2),
        (0, 12, 5, 16, 5, 25, 2),
    ]


def test_bench_formats_share_their_columns():
    for form in ("csv", "json", "jsonl", "md"):
        results = parsed(sample(f"b9222-bench.{form}"))["bench_results"]
        assert results["test", "n_threads", "backend"].rows() == [
            (test, n, "BLAS") for n in (1, 2) for test in ("pp16", "tg8")
        ]
        assert json.loads(results["settings"][3])["n_threads"] == 2


def test_a_bench_row_without_its_header_and_a_batched_row():
    tables = parsed(
        "| qwen2 7B Q4_0 | 4.36 GiB | 7.62 B | CUDA | 99 | tg128 @ d512 | 23,58 ± 0,16 |\n"
        "| 512 | 32 | 2 | 1088 | 0.5 | 2048.00 | 0.4 | 160.00 | 0.9 | 1208.89 |\n"
    )
    assert tables["bench_results"]["model", "n_gen", "n_depth", "tokens_per_s"].rows() == [
        ("qwen2 7B Q4_0", 128, 512, 23.58)
    ]
    assert tables["batched_results"]["b", "s_tg_per_s"].rows() == [(2, 160)]


def test_quality_results():
    text = "Final estimate: PPL = 6.25 +/- 0.04\nMean    KLD:   0.0018 ±   0.0004\n"
    assert parsed(text)["quality_results"]["metric", "value", "error"].rows() == [
        ("PPL", 6.25, 0.04),
        ("Mean KLD", 0.0018, 0.0004),
    ]


@pytest.mark.parametrize(
    ("text", "failures"),
    [
        (
            "alloc: cudaMalloc failed: out of memory\nsched_reserve: retrying without pipeline parallelism\n"
            "main: model loaded\n",
            [],
        ),
        ("alloc: cudaMalloc failed: out of memory\n", ["oom"]),
        (
            "alloc: cudaMalloc failed: out of memory\nllama_model_load: error loading model: "
            "unable to allocate CUDA0 buffer\n",
            ["oom"],
        ),
        ("srv update_slots: failed to find free space in the KV cache, retrying\n" + BLOCK, []),
        ("ggml_metal_graph_compute: command buffer 1 failed with status 5\nmain: model loaded\n" + BLOCK, ["device"]),
        (BLOCK + "ggml_vulkan: device lost on Vulkan0\nAborted (core dumped)\n", ["device"]),
        ("generate: n_ctx = 512, n_batch = 512, n_predict = 9, n_keep = 0\nSegmentation fault\n" + BLOCK, []),
        ("main: error: failed to load model 'm.gguf'\n", ["other"]),
    ],
)
def test_what_follows_an_error_decides(text, failures):
    assert kinds(text, "failure") == failures


GPU = (
    "load_tensors: offloaded {}/33 layers to GPU\nload_tensors: {} model buffer size = 900.00 MiB\n"
    "llama_context: n_ctx = 512\n"
)
INFO = "system_info: n_threads = {} / 8 | {} |\n"
OLLAMA = (
    'msg="system memory" free="9 GiB"\nllama_model_loader: loaded meta data with 1 key-value pairs and 2 tensors '
    "from m (version GGUF V3)\n"
    'llama_context: n_ctx = {}\nmsg="llama runner started in 1.0 seconds"\n'
)
QUANTISED = (
    "llama_kv_cache: size = 8.00 MiB (512 cells), K (q4_0): 4.00 MiB, V (q4_0): 4.00 MiB\n"
    "llama_context: graph splits = {}\n"
)


@pytest.mark.parametrize(
    ("text", "warnings"),
    [
        (sample("report-slow-gpu-found-zero-layers.log"), ["gpu_unused"]),
        (sample("report-slow-ollama-cuda-init-fallback.log"), ["gpu_unused"]),
        (GPU.format(33, "CPU"), ["gpu_unused"]),
        (GPU.format(0, "CPU"), []),
        (GPU.format(33, "CUDA0"), []),
        (GPU.format(20, "CUDA0"), ["partial_offload"]),
        (GPU.format(33, "CUDA0") + QUANTISED.format(66), ["attention_on_cpu"]),
        (GPU.format(33, "CUDA0") + QUANTISED.format(2), []),
        (INFO.format(8, "AVX = 1 | AVX2 = 0 | SSE3 = 1"), ["no_simd"]),
        (INFO.format(8, "AVX2 = 0 | NEON = 1"), []),
        (INFO.format(9, "AVX2 = 1"), ["too_many_threads"]),
        (INFO.format(1, "AVX2 = 1"), ["single_thread"]),
        (
            "slot update_slots: id 0 | task 1 | forcing full prompt re-processing due to lack of cache data\n",
            ["prompt_cache_miss"],
        ),
        ('msg="truncating input prompt" limit=2048 prompt=5000 keep=4\n', ["context_truncated"]),
        (
            "ggml_metal: warning: current allocated size is greater than the recommended max working set size\n",
            ["gpu_memory_overcommit"],
        ),
        ("warning: debug build, performance may be affected\n", ["debug_build"]),
        (OLLAMA.format(2048) + OLLAMA.format(4096), ["model_reload"]),
        ('[GIN] 2026/01/02 - 03:04:05 | 200 | 1m2.5s | 127.0.0.1 | POST "/api/chat"\n', ["slow_requests"]),
        ("srv log_server_r: request: GET /health 127.0.0.1 503\n", []),
        ("prompt eval time = 9.00 ms / 9 tokens\neval time = 0.00 ms / 1 tokens\ntotal time = 9.00 ms\n", []),
    ],
    ids=range(20),
)
def test_slow_runs_and_their_look_alikes(text, warnings):
    assert kinds(text, "warning") == warnings


def test_advice_uses_the_logs_own_figures():
    text = (
        "main: llama backend init\nllama_model_load: using device CUDA0 (GPU) - 8192 MiB free\n"
        "load_tensors: CUDA0 model buffer size = 5120.00 MiB\n"
        "llama_context: n_ctx = 131072\nalloc: allocating 16384.00 MiB on device 0: cudaMalloc failed: out of memory\n"
        "llama_init: failed to allocate buffer for kv cache\n"
    )
    assert parsed(text)["findings"]["advice"].item().startswith("Try -c 10496, which needs 1,312 MiB")


@pytest.mark.parametrize("retyped", [str.upper, lambda header: header.replace("_", " ").title()])
def test_a_bench_csv_with_its_header_retyped_and_a_column_added(retyped):
    header, *records = sample("b9222-bench.csv").splitlines()
    text = "".join([f"{retyped(header)},Remarks\n", *(f"{record},ok\n" for record in records)])
    original = parsed(sample("b9222-bench.csv"))["bench_results"]
    assert parsed(text)["bench_results"].drop("settings").equals(original.drop("settings"))
