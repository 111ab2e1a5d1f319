"""Speeds in the forms that programs print them, and whether they are normal."""

import pytest

from logscope.families.llamacpp import bandwidth
from logscope.families.llamacpp.tables import LlamaConfig
from tests.helpers import parsed, run

LOAD = (
    "llama_model_load: using device CUDA0 ({gpu}) - 23000 MiB free\nprint_info: arch = {arch}\n"
    "print_info: n_expert = {experts}\nload_tensors: offloaded 33/33 layers to GPU\n"
    "load_tensors: CPU_Mapped model buffer size = {cpu} MiB\nload_tensors: CUDA0 model buffer size = 9000.00 MiB\n"
    "llama_context: n_ctx = 512\nprompt eval time = 10.00 ms / 5 tokens\n"
    "eval time = {ms} ms / 100 tokens ( 1.00 ms per token, {rate} tokens per second)\ntotal time = 1.00 ms\n"
)
BENCH = "| model | size | params | backend | ngl | fa | test | t/s |\n"
ROW = "| llama 7B Q4_0 | 3.56 GiB | 6.74 B | CUDA | 99 | {} | {} | {} |\n"


def generation(rate, gpu="NVIDIA GeForce RTX 4090", arch="llama", experts=0, cpu=300):
    text = LOAD.format(gpu=gpu, arch=arch, experts=experts, cpu=cpu, ms=100_000 / rate, rate=rate)
    return parsed(text)["findings"]


def test_speed_is_given_as_a_share_of_the_bandwidth():
    # 1,008 GB/s over 9,000 MiB is 107 tokens a second.
    slow, normal = generation(10).row(named=True), generation(80).row(named=True)
    assert (slow["kind"], slow["severity"], normal["severity"]) == ("slow_for_device", "warning", "note")
    assert "9% of the 107" in slow["message"]
    assert "75% of the 107" in normal["message"]


@pytest.mark.parametrize(
    "unknown", [{"gpu": "NVIDIA GeForce RTX 4090 Laptop GPU"}, {"experts": 8}, {"arch": "mamba"}], ids=str
)
def test_nothing_is_said_of_a_speed_whose_bound_is_unknown(unknown):
    assert generation(10, **unknown).is_empty()


def test_only_the_active_experts_count():
    sizes = {"n_layer": 32, "n_embd": 4096, "n_head": 32, "n_head_kv": 8, "n_ff": 14336, "n_vocab": 32000}
    config = LlamaConfig("run", 1, architecture="llama", n_expert=8, n_expert_used=2, **sizes)
    # Mixtral 8x7B reads 12.9 of its 46.7 billion parameters.
    assert bandwidth.active_share(config) == pytest.approx(12.9 / 46.7, abs=0.003)


def test_experts_on_the_cpu():
    assert generation(10, experts=128, cpu=17000)["kind"].to_list() == ["experts_on_cpu"]


@pytest.mark.parametrize(("share", "kinds"), [("39%/61% CPU/GPU", ["partial_offload"]), ("100% GPU", [])])
def test_ollama_ps(share, kinds):
    tables = parsed(f"NAME ID SIZE PROCESSOR CONTEXT UNTIL\nm:8b 0123456789ab 22 GB {share} 32000 4 minutes from now\n")
    assert tables["findings"]["kind"].to_list() == kinds
    assert tables["llama_configs"]["n_ctx_slot"].to_list() == [32000]


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        (
            "total duration: 2m2.5s\nprompt eval count: 13 token(s)\nprompt eval duration: 500ms\n"
            "prompt eval rate: 26.00 tokens/s\neval count: 240 token(s)\n"
            "eval duration: 2m0s\neval rate: 2.00 tokens/s\n",
            (500, 120_000, 240, 2),
        ),
        (
            "[10:15:01] CtxLimit:3040/8192, Amt:40/200, Init:0.01s, Process:0.50s (6000.00T/s), "
            "Generate:10.00s (4.00T/s), Total:10.50s\n",
            (500, 10_000, 40, 4),
        ),
    ],
    ids=["ollama run --verbose", "koboldcpp"],
)
def test_a_hosts_own_timings(text, figures):
    assert parsed(text)["timings"]["prompt_ms", "eval_ms", "eval_tokens", "eval_tokens_per_s"].rows() == [figures]


def test_ollama_ps_without_a_context_column():
    assert (
        parsed("m:8b 0123456789ab 5.6 GB 100% GPU 4 minutes from now\n")["llama_configs"]["n_ctx_slot"].item() is None
    )


def test_a_sweep_row_is_two_tests():
    text = "| PP | TG | N_KV | T_PP s | S_PP t/s | T_TG s | S_TG t/s |\n"
    text += "| 512 | 128 | 1024 | 0.25 | 2048.00 | 1.6 | 80.00 |\n"
    assert parsed(text)["bench_results"]["test", "tokens_per_s"].rows() == [
        ("pp512 @ d1024", 2048),
        ("tg128 @ d1024", 80),
    ]


def test_explain_names_the_setting_that_wins_a_bench(tmp_path):
    cells = [
        (0, "pp512", "700.0 ± 1.0"),
        (1, "pp512", "900.0 ± 1.0"),
        (0, "tg128", "50.0 ± 2.0"),
        (1, "tg128", "51.0 ± 2.0"),
    ]
    (tmp_path / "bench.md").write_text(BENCH + "".join(ROW.format(*row) for row in cells))
    said = " ".join(run("explain", "bench.md", cwd=tmp_path).stdout.split())
    assert "pp512: flash_attn 1 wins with 900.00 tokens/s, against 700.00 with flash_attn 0" in said
    assert "tg128: 51.00 tokens/s with flash_attn 1, which is within the spread" in said


def test_a_vulkan_buffer_named_after_its_card_is_on_the_gpu():
    tables = parsed(
        "llm_load_tensors: offloaded 33/33 layers to GPU\nllm_load_tensors: CPU buffer size = 70.31 MiB\n"
        "llm_load_tensors: AMD Radeon RX 7900 XTX buffer size = 4095.05 MiB\nllama_context: n_ctx = 512\n"
        "llama_kv_cache_init: AMD Radeon RX 7900 XTX KV buffer size = 64.00 MiB\n"
    )
    assert tables["llama_buffers"]["device", "purpose"].rows()[1:] == [
        ("AMD Radeon RX 7900 XTX", p) for p in ("model", "kv")
    ]
    assert tables["findings"].is_empty()


@pytest.mark.parametrize(("count", "verdict"), [("32.762 B", "ok"), ("32.765 B", "mismatch")])
def test_a_parameter_count_may_be_rounded_to_three_decimals(count, verdict):
    facts = {"arch": "qwen3", "n_layer": 64, "n_embd": 5120, "n_head": 64, "n_head_kv": 8, "n_embd_head_k": 128}
    facts |= {"n_ff": 25600, "n_vocab": 151936, "model params": count}
    text = "".join(f"llm_load_print_meta: {name} = {value}\n" for name, value in facts.items())
    assert parsed(text)["checks"]["verdict"].to_list() == [verdict]
