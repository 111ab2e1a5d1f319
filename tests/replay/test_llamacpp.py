"""With llama-cpp-python. How long things take is left to benchmarks/."""

import json
import re
import shutil
import signal
import subprocess

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM

import logscope
from logscope.families.llamacpp.shapes import LAYERS
from logscope.replay.llamacpp import models
from tests.helpers import COMMAND, SAMPLES, rows, run, sample, wait_until
from tests.models import smol_gguf

pytestmark = pytest.mark.heavy
OK = SAMPLES / "b5649-cli-ok.log"
ONE_THREAD = {"n_threads": 1}  # threads that spin are very slow on a busy machine
TIMINGS = "prompt eval time = 5.00 ms / 7 tokens\neval time = 9.00 ms / 3 runs\ntotal time = 14.00 ms\n"


def by_name(result):
    return {m.name: m for m in reversed(result.measures)}


def log_of(model):
    code = f"import llama_cpp; llama_cpp.Llama({str(model)!r}, n_ctx=256)"
    return subprocess.run([COMMAND[0], "-c", code], capture_output=True, text=True).stderr + TIMINGS


def test_a_twin_has_the_logged_sizes_and_counts_and_is_stored(db):
    result = db.replay(OK, repeats=1, settings=ONE_THREAD)
    measures = by_name(result)
    assert (result.mode, result.device, measures["n_params"].replayed) == ("twin", "cpu", 134_515_008)
    assert any(re.fullmatch(r"Buffers, in MiB: (model \d+ on \w+, ){1,2}kv 11 on CPU, .*", n) for n in result.notes)
    exact = ("n_params", "model_size_mib", "kv_size_mib", "prompt_tokens", "eval_tokens")
    assert {measures[name].verdict for name in exact} == {"confirmed"}
    assert all(
        0 < measures[name].low <= measures[name].replayed <= measures[name].high
        for name in ("load_ms", "prompt_ms", "eval_ms")
    )
    assert rows(db, "SELECT mode, verdict, plan -> 'settings' ->> 'n_ctx' FROM replays") == [
        ("twin", result.verdict, "512")
    ]


@pytest.mark.parametrize("architecture", LAYERS)
def test_the_engine_runs_a_twin_of_every_layout(db, write, make_tiny, architecture):
    experts = {"n_expert": 4, "n_expert_used": 2, "n_ff_exp": 256} if "moe" in architecture else {}
    result = db.replay(write(log_of(make_tiny(architecture, **experts))), repeats=1)
    assert result.mode == "twin"
    assert {by_name(result)[name].verdict for name in ("n_params", "kv_size_mib", "eval_tokens")} == {"confirmed"}
    assert rows(db, "SELECT verdict FROM checks WHERE name = 'parameter_count'") == [("ok",)]


def test_other_hardware_is_not_comparable_and_other_architectures_are_named(db, write):
    result = db.replay(
        write(
            sample(OK.name)
            .replace("= 2 (n_threads_batch = 2) / 2", "= 600 / 1200")
            .replace("n_threads = 2", "n_threads = 600")
        ),
        repeats=1,
    )
    assert result.verdict == "not_comparable" and by_name(result)["eval_ms"].replayed > 0
    assert any("Not matched: n_threads = 600" in note for note in result.notes)
    result = db.replay(write(sample(OK.name).replace("= llama", "= mamba"), "mamba.log"))
    assert result.verdict == "not_replayable" and "mamba is not supported" in result.reason


def test_a_model_is_found_by_name_and_another_is_refused(db, write, make_tiny, monkeypatch):
    monkeypatch.setenv("LOGSCOPE_MODELS", str(smol_gguf("Q4_K_M").parent.parent / "models"))
    assert db.plan(OK)["model"] == str(smol_gguf("Q4_K_M"))
    with pytest.raises(logscope.LogscopeError, match="n_layer is 2, logged 30"):
        db.replay(OK, model=make_tiny())
    with pytest.raises(logscope.LogscopeError, match=r"general\.file_type is 1, logged 15"):
        db.replay(OK, model=smol_gguf())


def test_a_path_in_a_log_reaches_nothing_outside(make_tiny, tmp_path):
    assert models.find(str(make_tiny()), str(tmp_path / "a.log")) is None


def test_server_requests_and_bench_rows(db):
    served = db.replay(SAMPLES / "b9222-server-parallel-verbose.log", repeats=1, settings=ONE_THREAD)
    assert [by_name(served)[name].replayed for name in ("prompt_tokens", "eval_tokens")] == [46, 69]
    benched = db.replay(SAMPLES / "b9222-bench.md", model=smol_gguf("Q4_K_M"), repeats=1, settings=ONE_THREAD)
    assert sorted(m.logged for m in benched.measures if m.name == "tokens_per_s") == [10.12, 11.4, 17.71, 19.77]


@pytest.mark.parametrize(
    ("name", "fix"), [("b9222-cli-oom.log", "n_ctx = 8192"), ("b9222-cli-prompt-too-long.log", "n_ctx = 1024")]
)
def test_a_failure_comes_back_and_its_advice_cures_it(db, name, fix):
    shorter_search = {"n_ctx": 24576} if "oom" in name else {}
    result = db.replay(SAMPLES / name, try_fix=True, settings=ONE_THREAD | {"memory_mib": 500} | shorter_search)
    assert (result.verdict, result.fix, result.after_fix.verdict) == ("reproduced", fix, "not_reproduced")


def test_a_damaged_or_unsupported_file(db, write, make_tiny):
    log = write(sample("b5649-cli-bad-magic.log"))
    assert db.replay(log).verdict == "not_replayable"
    write("<!DOCTYPE html><html></html>", "notgguf.gguf")
    assert db.replay(log).verdict == "reproduced"
    assert db.replay(log, model=make_tiny()).verdict == "not_reproduced"
    zebra = write(make_tiny().read_bytes().replace(b"llama", b"zebra"), "zebra.gguf")
    assert (
        db.replay(
            write("llama_model_load: error loading model: unknown model architecture: 'zebra'\n", "z.log"), model=zebra
        ).verdict
        == "reproduced"
    )


def test_an_empty_output_is_cured_by_the_chat_template(db):
    log, model = SAMPLES / "b5649-cli-empty-output.log", smol_gguf("Q4_K_M")
    result = db.replay(log, model=model, repeats=1, try_fix=True, settings=ONE_THREAD | {"temp": 0})
    assert (result.verdict, result.after_fix.verdict) == ("reproduced", "not_reproduced")
    assert "Language Model" in result.after_fix.reason
    assert "prompt_ms" in by_name(result) and "prompt_ms" not in by_name(result.after_fix)
    assert re.search(
        r"empty for [1-8] of 8 seeds", db.replay(log, model=model, repeats=1, settings=ONE_THREAD | {"temp": 1}).reason
    )


def test_logits_agree_with_transformers_and_a_changed_file_is_caught(db, write, tmp_path):
    model, path = smol_gguf(), tmp_path / "logits.json"
    assert run("reference", model, "-o", path).returncode == 0
    reference = json.loads(path.read_text())
    assert list(reference) == re.findall(r'"(\w+)":', sample("logits-reference.txt"))
    other = AutoModelForCausalLM.from_pretrained(model.parent, gguf_file=model.name, dtype=torch.float32)
    theirs = (
        other(torch.tensor([[*reference["prefill_token_ids"], reference["decode_token_id"]]])).logits[0, -2:].detach()
    )
    ours = torch.tensor([reference["prefill_last_logits"], reference["decode_logits"]])
    assert ((ours - theirs) ** 2).sum() / (theirs**2).sum() < 1e-5
    assert db.replay(path, model=model).verdict == "reproduced"
    reference["decode_logits"][5] += 500
    assert db.replay(write(json.dumps(reference), "changed.json"), model=model).verdict == "not_reproduced"
    alone = db.replay(SAMPLES / "logits-reference.txt")
    assert alone.verdict == "not_replayable" and "vocabulary of 128" in alone.reason


def test_a_shared_cache_and_a_bf16_cache_reach_the_engine(db, write, make_tiny):
    model = make_tiny()
    settings = {"n_slots": 2, "n_ctx": 512, "type_k": "bf16", "type_v": "bf16"}
    long = write(log_of(model).replace("7 tokens", "400 tokens"), "long.log")
    fits, split = (
        db.replay(long, model=model, repeats=1, settings=settings | {"kv_unified": unified})
        for unified in ("on", "off")
    )
    assert by_name(fits)["prompt_tokens"].replayed == 400 and "context_overflow" in split.reason


def test_another_instruction_set_is_not_the_same_machine(db, write, make_tiny):
    text = log_of(model := make_tiny())
    assert db.replay(write(text), model=model, repeats=1).verdict != "not_comparable"
    other = db.replay(write(text.replace("CPU : ", "CPU : VSX = 1 | "), "other.log"), model=model, repeats=1)
    assert other.verdict == "not_comparable" and "VSX" in other.reason


def test_cuda_runs_or_says_how_to_get_it(db):
    if models.inspect(None)[0].has_gpu:
        assert db.replay(OK, device="cuda", repeats=1).device == "cuda"
    else:
        with pytest.raises(logscope.LogscopeError, match="DGGML_CUDA=on"):
            db.replay(OK, device="cuda")


@pytest.mark.parametrize(
    ("log", "step"), [(SAMPLES / "llamacpp-main-empty-output.txt", "Writing the twin"), (OK, "Loading the model")]
)
def test_ctrl_c_leaves_no_worker_and_no_half_twin(db, spawn, tmp_path, monkeypatch, log, step):
    monkeypatch.setenv("LOGSCOPE_CACHE", str(cache := tmp_path / "cache"))
    with (tmp_path / "stderr").open("w") as stderr:
        process = spawn(*COMMAND, "replay", log, "--repeats", 1000, "--db", db.path, stderr=stderr)
    wait_until(lambda: step in (tmp_path / "stderr").read_text())
    workers = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130 and "Traceback" not in (tmp_path / "stderr").read_text()
    assert not any(worker.is_running() for worker in workers)
    left = [path.suffix for pattern in ("twin-*", "scratch-*") for path in cache.glob(pattern)]
    assert left == ([".gguf"] if log == OK else [])
    shutil.rmtree(cache)
