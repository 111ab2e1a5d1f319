"""What counts as the same machine. GPUs and Macs are known here only by their logs."""

import platform

import pytest

from logscope.capture import surroundings
from logscope.replay import machine
from logscope.replay.engine import Budget
from logscope.replay.llamacpp import builds, evidence, hardware, models, programs
from logscope.replay.llamacpp.logged import Logged
from logscope.replay.llamacpp.plans import Figures, Item, LlamaPlan, Measured
from logscope.replay.supervise import Ending
from tests.replay.recording import folder

SSE3 = "system_info: n_threads = 2 (n_threads_batch = 2) / 2 | CPU : SSE3 = 1 | LLAMAFILE = 1 | \n"
TIMES = """llama_perf_context_print: prompt eval time =     236.44 ms /     5 tokens
llama_perf_context_print:        eval time =    1683.50 ms /    31 runs
llama_perf_context_print:       total time =    1927.26 ms /    36 tokens
"""
EXPERTS = """print_info: n_expert = 128
load_tensors: CPU_Mapped model buffer size = 16000.00 MiB
load_tensors: CUDA0 model buffer size = 800.00 MiB
"""
MAC = """llama_model_load_from_file_impl: using device Metal (Apple M2 Max) - 21845 MiB free
load_tensors: offloaded 33/33 layers to GPU
load_tensors: Metal_Mapped model buffer size =  4685.33 MiB
system_info: n_threads = 2 (n_threads_batch = 2) / 2 | Metal : EMBED_LIBRARY = 1 | CPU : NEON = 1 | DOTPROD = 1 |
"""


def cuda(count, name="NVIDIA L40S", backend="CUDA"):
    devices = [
        f"llama_model_load_from_file_impl: using device {backend}{n} ({name}) - 45000 MiB free" for n in range(count)
    ]
    buffers = [f"llama_context: {backend}{n} compute buffer size = 300.00 MiB" for n in range(count)]
    return "\n".join([*devices, "load_tensors: offloaded 33/33 layers to GPU", *buffers, SSE3])


def of(text):
    return models.read_log(text).hardware


@pytest.mark.parametrize(
    ("logged", "own", "words"),
    [
        (SSE3, SSE3.replace("SSE3 = 1", "SSE3 = 1 | AVX512 = 1"), "uses SSE3 and this one AVX512, SSE3"),
        (cuda(2), cuda(1), "2 GPUs and this machine 1"),
        (cuda(1), cuda(1, "NVIDIA A40"), "GPU is NVIDIA L40S"),
        (cuda(1), cuda(1, backend="Vulkan"), "back end is cuda and this one vulkan"),
        (MAC, MAC.replace("M2 Max", "M4"), "GPU is Apple M2 Max"),
    ],
)
def test_each_is_the_same_as_itself_and_not_as_the_other(logged, own, words):
    on_gpu = "offloaded" in logged
    assert hardware.of_engine(of(logged), of(logged), on_gpu=on_gpu) == []
    assert words in "; ".join(hardware.of_engine(of(logged), of(own), on_gpu=on_gpu))


def run_of(text):
    return Logged(of(text), {}, [], None, "", None, [], [], "run.log")


def test_a_process_that_the_budget_stopped_does_not_hide_the_hardware(tmp_path):
    """The program prints a whole log when it is first started, and nothing the second time."""
    script = tmp_path / "llama-completion"
    script.write_text('#!/bin/sh\n[ -e "$0.ran" ] && exec sleep 60\ntouch "$0.ran"\ncat "$0.log" >&2\n')
    script.chmod(0o755)
    script.with_suffix(".log").write_text(SSE3 + TIMES)
    items = [Item(name=name, prompt_tokens=5, logged=Figures(prompt_ms=236, prompt_tokens=5)) for name in "ab"]
    plan = LlamaPlan(mode="model", device="cpu", model="model.gguf", items=items)
    run = run_of(SSE3 + TIMES)
    measured, ending = programs.run_once(builds.Program(str(script), ""), plan, Budget.of(3))
    found = evidence.of_run(plan, run, measured, ending)
    assert (list(measured.items), ending.stopped_for) == (["a"], "time")
    assert found.differences == [] and [timed.comparable for timed in found.deciding] == [True]


@pytest.mark.parametrize(("device", "has_gpu", "is_capped"), [("cpu", False, True), ("cuda", True, False)])
def test_memory_is_said_to_be_capped_only_without_a_gpu(device, has_gpu, is_capped):
    plan = LlamaPlan(mode="model", device=device, model="m", items=[], failure="oom", memory_mib=900, has_gpu=has_gpu)
    found = evidence.of_run(plan, run_of(SSE3), Measured(), Ending(0, None, 1, SSE3, "", 100))
    assert any("Memory was capped at 900 MiB" in note for note in found.notes) == is_capped


def test_a_mac_knows_its_own_chip(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(surroundings, "_output", lambda program, *_: "Apple M2 Max" if program == "sysctl" else "")
    monkeypatch.setattr(machine, "cores", lambda: 2)
    log = of(
        f"0.00.048.275 I device_info:\n0.00.048.299 I   - CPU     : Apple M2 Max (32768 MiB, 32768 MiB free)\n{MAC}"
    )
    assert log.config.cpu == "Apple M2 Max" and hardware.of_machine(log, machine.describe()) == []


@pytest.mark.heavy
@pytest.mark.parametrize(("system", "limit"), [("Linux", 900), ("Darwin", 901)])
def test_a_mapped_model_does_not_use_up_the_memory_limit(db, write, tiny_model, monkeypatch, system, limit):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(machine, "usable_memory_mib", lambda: 900)
    assert db.plan(write(SSE3 + TIMES), model=tiny_model, llama_cpp=folder())["memory_mib"] == limit


def test_a_log_that_does_not_show_its_device():
    assert hardware.of_machine(of(TIMES), machine.describe())[0].startswith("the log does not show its device")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("line", "words"),
    [
        (EXPERTS, "experts"),
        ("", "ran on NVIDIA L40S and the replay on the CPU"),
    ],
)
def test_what_a_replay_cannot_set_up_is_a_difference(db, write, tiny_model, line, words):
    plan = db.plan(write(cuda(1).replace(SSE3, line + SSE3) + TIMES), model=tiny_model, device="cpu")
    assert words in "; ".join(plan["items"][0]["differences"])


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("text", "words"),
    [
        (cuda(1).replace("33/33", "0/33"), "had a GPU for large batches"),
        (
            f"common_params_fit_impl: projected to use 5 MiB of device memory vs. 900 MiB of free memory\n{SSE3}",
            "a GPU",
        ),
    ],
)
def test_a_gpu_that_the_log_only_hints_at_is_a_difference(db, write, tiny_model, text, words):
    result = db.replay(write(text + TIMES), model=tiny_model, llama_cpp=folder(), repeats=1)
    assert result.verdict == "not_comparable" and words in result.reason


@pytest.mark.heavy
@pytest.mark.parametrize(("text", "device", "layers"), [("", "vulkan", 999), (SSE3, "cpu", 0)])
def test_a_log_that_hides_its_device_gets_the_builds_gpu(db, write, tiny_model, monkeypatch, text, device, layers):
    monkeypatch.setattr(builds, "gpu_kind", lambda _: "vulkan")
    plan = db.plan(write(text + TIMES), model=tiny_model, llama_cpp=folder())
    assert (plan["device"], plan["settings"]["gpu_layers"], plan["hides_gpu"]) == (device, layers, not layers)


@pytest.mark.parametrize(
    ("logged", "given", "is_doubted"),
    [
        ("C:\\m\\a-Q4_K_M.gguf", "b.q4_k_m.gguf", False),
        ("q8.gguf", "a-Q8_0.gguf", False),
        ("qwen2-7b.gguf", "a-Q8_0.gguf", False),
        ("a-Q4_K_M.gguf", "a-Q4_K_S.gguf", True),
        ("a-bf16.gguf", "a-IQ4_XS.gguf", True),
    ],
)
def test_quantisations_in_file_names(logged, given, is_doubted):
    assert bool(models.doubt_about(given, logged)) == is_doubted
