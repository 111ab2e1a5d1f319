"""Cures, bisections and loads, on real builds."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from logscope.replay import cure
from logscope.replay.llamacpp import builds
from tests.helpers import rows, run
from tests.models import smol_gguf
from tests.replay.recording import completion, folder, output_of
from tests.runs import traffic

pytestmark = pytest.mark.heavy
V_CACHE = "main: llama backend init\nllama_init_from_model: V cache quantization requires flash_attn\n"


def works(command):
    return not subprocess.run([*command, "-p", "the", "-n", "1", "-no-cnv"], capture_output=True, input=b"").returncode


@pytest.mark.parametrize("knows_the_cause", [True, False])
def test_the_settings_that_an_error_implies_are_cured(db, write, tiny_model, monkeypatch, knows_the_cause):
    if not knows_the_cause:
        monkeypatch.setattr(cure, "advised", lambda _: [])
    result = db.replay(write(V_CACHE), model=tiny_model, llama_cpp=folder(), try_fix=True)
    assert (result.verdict, result.cure.settings) == ("reproduced", {"flash_attn": True})
    assert str(result).startswith("FIXED  flash_attn = on") and works(result.cure.command)


def test_a_second_failure_is_followed(db, write, make_tiny):
    model, settings = make_tiny(n_layer=64, n_head_kv=4), {"n_ctx": 65536, "memory_mib": 400, "n_threads": 1}
    result = db.replay(write(V_CACHE), model=model, llama_cpp=folder(), try_fix=True, settings=settings)
    assert result.cure.settings.keys() == {"flash_attn", "n_ctx"} and result.tried[0].outcome == "fails in another way"


def test_with_no_cure_it_lists_what_it_tried(db, write, tiny_model):
    zebra = write(tiny_model.read_bytes().replace(b"llama", b"zebra"), "zebra.gguf")
    log = write("llama_model_load: error loading model: unknown model architecture: 'zebra'\n")
    result = db.replay(log, model=zebra, llama_cpp=[folder(5649), folder()], try_fix=True)
    assert result.cure is None and [(t.build, t.outcome) for t in result.tried] == [(str(folder()), "fails as before")]


@pytest.fixture
def newer(write, tiny_model):
    """A model whose architecture build 5649 lacks, and that build's log of it. It has llama's tensors."""
    from gguf import GGUFReader, GGUFWriter

    reader, path = GGUFReader(tiny_model), write(b"", "newer.gguf")
    writer = GGUFWriter(path, "smollm3")
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name.replace("llama.", "smollm3."), field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return path, write(output_of(folder(5649) / "llama-cli", "-m", path, "-p", "the", "-n", 1))


def test_bisect_names_the_build_that_has_an_architecture_and_skips_one_that_cannot_run(db, newer, tmp_path):
    model, log = newer
    (broken := tmp_path / "broken").mkdir()
    given = ["--llama-cpp", folder(5649), broken, folder(), "--model", model, "--db", db.path, "--format", "json"]
    found = json.loads(run("bisect", log, *given).stdout)
    assert (found["change"], found["before"], found["after"]) == ("fixed", str(folder(5649)), str(folder()))
    assert f"Skipped: {broken}" in found["reason"]
    db.reparse()
    assert rows(db, "SELECT t.kind FROM tunings t JOIN runs USING (run_id)") == [("bisect",)]
    assert db.replay(log, model=model, llama_cpp=[folder(5649), folder()], try_fix=True).cure.build == str(folder())


def test_bisect_finds_where_a_good_log_broke(db, write, newer):
    log = write(completion(newer[0]), "good.log")
    found = db.bisect(log, model=newer[0], llama_cpp=[folder(), folder(5649)])
    assert (found.change, found.after) == ("broke", str(folder(5649)))


def wrapped(place, name, body):
    place.mkdir()
    (script := place / name).write_text(f"#!/bin/sh\n{body}\n")
    script.chmod(0o755)
    return place


def test_the_single_program_and_no_settings_of_the_users(db, write, tiny_model, tmp_path):
    single = wrapped(
        tmp_path / "one", "llama", f'v=$1; shift; [ $v = serve ] && v=server; exec {folder()}/llama-$v "$@"'
    )
    result = db.replay(write(completion(tiny_model, prompt=300)), model=tiny_model, llama_cpp=single, try_fix=True)
    assert result.cure.command[:2] == [str(single / "llama"), "completion"]
    assert not Path(builds.environment()["XDG_CONFIG_HOME"]).exists()


def test_a_heavier_load_makes_clients_wait_and_tuning_keeps_the_overlap(db, tmp_path):
    with traffic.llama_server(log := tmp_path / "server.log") as server:
        traffic.mixed_traffic(server)
        server.stop()
    options = {"model": smol_gguf("Q8_0"), "llama_cpp": folder()}
    result = db.replay(log, load=100, settings={"n_slots": 1}, **options)
    seen = {(measure.name, measure.of): measure.replayed for measure in result.measures}
    assert seen["total_ms", "p95"] > seen["first_token_ms", "p95"] > seen["wait_ms", "p95"] > 100
    refused = run("tune", log, "--model", options["model"], "--llama-cpp", folder(), "--budget", 2, "--db", db.path)
    assert refused.returncode == 1 and "overlapping requests" in refused.stderr


@pytest.fixture
def vulkan(monkeypatch):
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")
    builds._output.cache_clear()
    if sys.platform != "linux" or builds.gpu_kind(builds.find(folder(), "cli")) != "vulkan":
        pytest.skip("no GPU, not even Mesa's software device")
    yield
    builds._output.cache_clear()


def on_gpu(model, *options):
    usual = ["-p", "the", "-n", 4, "-t", 1, "-no-cnv", "-lv", 4, "--ignore-eos"]
    return output_of(folder() / "llama-completion", "-m", model, *usual, *options)


@pytest.mark.parametrize(("options", "layers"), [(["-ngl", 99], 3), (["-ngl", 1], 1), (["--fit", "on"], 3)])
def test_offload_to_a_gpu(db, write, tiny_model, vulkan, options, layers):
    log = write(on_gpu(tiny_model, "-c", 256, *options))
    assert db.plan(log, model=tiny_model, llama_cpp=folder())["settings"]["gpu_layers"] == layers
    result = db.replay(log, model=tiny_model, llama_cpp=folder(), repeats=1)
    assert result.device == "vulkan" and result.verdict != "not_comparable"
    assert any("on Vulkan0" in note for note in result.notes) == (layers == 3)  # one layer's buffers are under 1 MiB


def test_a_buffer_too_large_for_the_gpu_is_cured(db, write, make_tiny, vulkan):
    model = make_tiny(n_head_kv=4)
    log = write(on_gpu(model, "-c", 400_000, "-ngl", 99))
    result = db.replay(log, model=model, llama_cpp=folder(), try_fix=True)
    assert (result.device, result.cure.settings) == ("vulkan", {"n_ctx": 8192}) and works(result.cure.command)
