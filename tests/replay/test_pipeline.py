"""With real torch. How long things take is left to benchmarks/."""

import importlib
import json
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import logscope
from logscope.families.llamacpp import bandwidth
from logscope.replay.pipeline import catalogue, execute
from logscope.replay.pipeline.plans import Serving
from tests.helpers import SAMPLES, rows, sample
from tests.models import SMOL

pytestmark = pytest.mark.heavy
FAILED, RETRIES = SAMPLES / "submission-scorer-failed.txt", SAMPLES / "submission-stress-retries.txt"
WHOLE = SAMPLES / "submission-scorer-interrupted.txt"
TINY = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 256,
}
SHORT = {"max_input_tokens": 16, "max_output_tokens": 4, "best_of": 2}
worker = importlib.import_module("logscope.replay.pipeline.worker")


@pytest.fixture
def tiny(write):
    return write(json.dumps(TINY), "config.json")


def named(result, name):
    return [m for m in result.measures if m.name == name]


def test_every_stage_of_a_twin(db, tiny):
    result = db.replay(WHOLE, model_config=tiny, settings=SHORT, repeats=1, device="cpu")
    assert (result.mode, result.verdict) == ("twin", "not_comparable")
    assert [(m.of, round(m.logged, 1)) for m in named(result, "duration_s")] == [
        ("MKMLizer / quantize", 51.7),
        ("MKMLDeployer / service_ready", 191.2),
    ]
    assert [m.of for m in named(result, "latency_mean_s")] == [
        "StressChecker",
        *(f"batch {n}" for n in (1, 3, 5, 6, 8, 10)),
    ]
    assert named(result, "latency_p90_s")[0].logged == pytest.approx(2.464219903945923)
    assert all((m.bound or m.replayed) > 0 for m in result.measures)
    assert all(m.replayed is None for m in named(result, "latency_limit_s"))
    notes = " ".join(result.notes)
    assert all(
        words in notes
        for words in (
            "stall did not come back",
            "curve's shape",
            "OfflineFamilyFriendlyScorer need",
            "8-bit weights (24.1 GB)",
        )
    )


def test_a_plan_runs_without_logscope_and_its_result_is_judged(db, tiny, tmp_path):
    plan = db.plan(WHOLE, model_config=tiny, settings=SHORT | {"proxy_layers": 2}, stage="StressChecker")
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    shutil.copy(execute.WORKER, tmp_path)
    alone = "import runpy, sys; sys.modules['logscope'] = None; runpy.run_path('worker.py', run_name='__main__')"
    subprocess.run([sys.executable, "-c", alone, "plan.json", "result.json"], cwd=tmp_path, check=True)
    result = db.replay_result(tmp_path / "result.json")
    mean = named(result, "latency_mean_s")[0]
    assert mean.low < mean.replayed < mean.high
    assert rows(db, "SELECT mode FROM replays") == [("proxy",)]
    with pytest.raises(logscope.LogscopeError, match="not the result of a torch worker"):
        db.replay_result(tmp_path / "plan.json")


def test_a_real_model_from_the_hub(db):
    assert "--model or --endpoint" in db.replay(RETRIES).reason
    result = db.replay(RETRIES, model=SMOL, settings=SHORT)
    assert (result.mode, result.verdict) == ("model", "not_comparable") and "best_of was changed" in result.reason
    assert "the log does not show its device" in result.reason
    assert [round(m.logged, 2) for m in named(result, "latency_mean_s")] == [4.59, 3.55, 7.03, 3.19]


def test_generation_reads_and_extends_the_prompts_cache(tmp_path):
    worker.write_twin(worker.AutoConfig.for_model(**TINY), tmp_path)
    server = worker.Server(str(tmp_path), "cpu", {})
    _, cache = server.prefill(1, 5)
    server.forward(torch.tensor([[1]]), cache)
    assert cache.get_seq_length() == 6


def test_the_samples_shape_and_its_gpus_limit(db, write):
    plan = db.plan(FAILED, stage="StressChecker")
    assert catalogue.parameter_count(plan["model_config"]) == 23_572_403_200
    config = worker.AutoConfig.for_model(**plan["model_config"])
    assert (worker.count_of(config), len(worker.weights_of(config))) == (23_572_403_200, 363)
    serving = Serving(**plan["serving"])
    least = catalogue.least_latency_s(bandwidth.limits("NVIDIA RTX A6000"), 1, 24_096_691_200, serving, 1)
    assert least == pytest.approx(2 * 24.0967 * 768 / 154_800 + 63 * 24.0967 / 768, rel=1e-4)


def test_a_spent_budget_is_stored_with_what_is_known_and_an_impossible_time_is_flagged(db, write):
    log = write(sample(FAILED.name).replace("'latency_mean': 2.56", "'latency_mean': 1.56"))
    result = db.replay(log, stage="latency_curve", budget=1)
    assert result.verdict == "inconclusive" and "budget" in result.reason
    assert [m.verdict for m in named(result, "latency_limit_s")] == ["under_limit", *["within_limit"] * 4]
    assert rows(db, "SELECT count(*) FROM replays") == [(1,)]


def test_quantisation_is_real():
    weight = torch.randn(8, 64, generator=torch.Generator().manual_seed(0))
    values, scales = worker.quantized(weight, "cpu")
    assert values.dtype == torch.int8 and ((values * scales - weight).abs() <= scales / 2 + 1e-6).all()


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [
        ({"top_k": 2}, {0, 1}),
        ({"top_p": 0.4}, {0}),
        ({"min_p": 0.3}, {0, 1, 2}),
        ({"temperature": 0, "presence_penalty": 9}, {1}),
    ],
)
def test_the_sampler_follows_the_logged_settings(settings, allowed):
    server = object.__new__(worker.Server)
    server.serving = Serving(**settings)
    torch.manual_seed(0)
    logits, counts = (
        torch.tensor([0.45, 0.3, 0.2, 0.05]).log().repeat(500, 1),
        torch.tensor([1.0, 0, 0, 0]).repeat(500, 1),
    )
    assert set(server.sample(logits, counts).flatten().tolist()) == allowed


@pytest.mark.parametrize(("status", "verdict"), [(3, "reproduced"), (0, "not_reproduced")])
def test_a_stage_bound_to_a_command(db, write, tmp_path, status, verdict):
    assert db.replay(FAILED).verdict == "not_replayable"
    write(f"import sys; open('seen.json', 'w').write(sys.stdin.read()); sys.exit({status})", "scorer.py")
    config = write(
        f"[stages.OfflineFamilyFriendlyScorer]\ncommand = {json.dumps([sys.executable, 'scorer.py'])}\n",
        "logscope.toml",
    )
    result = db.replay(FAILED, config=config)
    assert (result.mode, result.verdict, result.measures[0].name) == ("command", verdict, "duration_s")
    assert json.loads((tmp_path / "seen.json").read_text())["generation_params"]["top_k"] == 40


@pytest.mark.parametrize("code", ["import no_such_module", "import os; os.abort()"])
def test_a_command_that_breaks_in_its_own_way_reproduces_nothing(db, write, code):
    config = write(
        f"[stages.OfflineFamilyFriendlyScorer]\ncommand = {json.dumps([sys.executable, '-c', code])}", "a.toml"
    )
    assert db.replay(FAILED, config=config).verdict == "inconclusive"
    assert "with --stage: MKMLizer, MKMLDeployer, StressChecker, latency_curve." in db.replay(FAILED).reason


def test_a_gpus_lack_of_memory_is_not_tried_on_a_cpu(db, write):
    log = write(
        "submission_id: a_1\nmodel_architecture: MistralForCausalLM\nmodel_num_parameters: 24096691200\n"
        "Running pipeline stage StressChecker\n"
        "clean up pipeline due to error=RuntimeError('CUDA error: out of memory')\n"
    )
    result = db.replay(log, settings={"memory_mib": 1500}, device="cpu")
    assert result.verdict == "not_replayable" and "GPU" in result.reason
    log.write_text(log.read_text().replace("RuntimeError('CUDA error: out of memory')", "MemoryError()"))
    own = db.replay(log, settings={"memory_mib": 1500}, device="cpu")  # the worker's own lack is not the logged one
    assert own.verdict == "inconclusive" and "StressChecker did not finish" in own.reason


def test_the_fit_counts_the_cache_and_the_disk(tmp_path, monkeypatch):
    def layers(best_of):
        serving = {"max_input_tokens": 1024, "max_output_tokens": 64, "best_of": best_of}
        plan = {"budget_s": 60, "device": "cpu", "memory_mib": 40, "jobs": [], "serving": serving}
        config = worker.AutoConfig.for_model(**TINY)
        return worker.Worker(json.dumps(plan), tmp_path / "result.json", tmp_path).fitted(config).num_hidden_layers

    assert layers(1) == 4 > layers(50)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=200_000))
    assert layers(1) < 4
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match="do not fit on the disk"):
        layers(1)


def test_an_endpoint_and_one_that_never_answers(db, server):
    result = db.replay(RETRIES, endpoint=server, settings=SHORT)
    assert (result.mode, len(named(result, "latency_mean_s"))) == ("endpoint", 4)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = db.replay(RETRIES, endpoint=f"http://127.0.0.1:{silent.getsockname()[1]}", settings={"timeout_s": 0.1})
    assert result.verdict == "not_replayable" and "timed out" in result.reason


def test_pickles_and_remote_code_are_never_loaded(db, write, tmp_path):
    write(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}), "model/config.json")
    write(f"open({str(tmp_path / 'ran')!r}, 'w')", "model/own.py")
    write("x", "model/pytorch_model.bin")
    with pytest.raises(logscope.LogscopeError, match="pickled weights are never loaded"):
        db.replay(RETRIES, model=tmp_path / "model")
    write("x", "model/model.safetensors")
    with pytest.raises(logscope.LogscopeError, match="custom code"):
        db.replay(RETRIES, model=tmp_path / "model")
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_on_cuda(db, tiny):
    result = db.replay(WHOLE, model_config=tiny, settings=SHORT, repeats=1, device="cuda")
    assert result.device == "cuda" and "bfloat16" in result.machine["engine"]
    assert any(note.startswith("Peak GPU memory") for note in result.notes)


def test_cuda_without_a_gpu_never_falls_back(db, tiny, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(logscope.LogscopeError, match="pip install"):
        db.replay(WHOLE, model_config=tiny, device="cuda")
