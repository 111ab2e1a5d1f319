"""With two real builds of llama.cpp's programs, mostly on a model so small that they take no time."""

import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

import logscope
from logscope.replay.llamacpp import builds
from logscope.replay.llamacpp.plans import Settings
from tests.helpers import COMMAND, SAMPLES, free_port, run, sample, wait_until
from tests.models import smol_gguf
from tests.replay.recording import BUILDS, by_name, completion, folder, is_gone, output_of, scaled, words

pytestmark = pytest.mark.heavy
each_build = pytest.mark.parametrize("build", BUILDS)


@each_build
def test_a_default_log_is_replayed_with_the_build_that_wrote_it(db, write, tiny_model, build):
    result = db.replay(write(completion(tiny_model, build=build)), model=tiny_model, llama_cpp=folder(build), repeats=2)
    measures = by_name(result)
    assert (measures["prompt_tokens"].replayed, measures["eval_tokens"].replayed) == (20, 8)
    assert result.verdict != "not_comparable" and "after 2 repeats" in result.reason
    assert str(folder(build)) in result.engine and any(note.startswith("Buffers") for note in result.notes)
    assert ("could not be checked" in result.reason) == (build == 9222)
    assert any("default: n_ubatch, flash_attn, type_k" in note for note in result.notes) == (build == 9222)


def test_a_timing_verdict_from_the_command_line_on_the_core_install(db, write, tiny_model, monkeypatch):
    """The log is made 500 times slower, which no noise can hide."""
    for package in ("llama_cpp", "torch", "transformers"):
        monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.setenv("LOGSCOPE_LLAMA_CPP", str(folder()))
    done = run("replay", write(scaled(completion(tiny_model), 500)), "--model", tiny_model, "--db", db.path)
    verdict, reason = done.stdout.splitlines()[:2]
    assert verdict.startswith("FASTER  (model on cpu; the model could not be checked against the log")
    assert int(re.search(r"tolerance of ×[\d.]+ after (\d+) repeats", reason)[1]) >= 5
    assert "Peak resident memory" in done.stdout


def test_programs_come_from_the_option_then_the_variable_then_the_path(db, write, tiny_model, monkeypatch, tmp_path):
    log = write(completion(tiny_model))

    def program(**options):
        return db.plan(log, model=tiny_model, **options).get("program")

    assert program() is None
    monkeypatch.setenv("PATH", str(folder(5649)), prepend=":")
    assert program() == str(folder(5649) / "llama-cli")
    monkeypatch.setenv("LOGSCOPE_LLAMA_CPP", str(folder().parent))
    assert program() == str(folder() / "llama-completion")
    assert program(llama_cpp=folder(5649)) == str(folder(5649) / "llama-cli")
    with pytest.raises(logscope.LogscopeError, match="needs llama-completion or"):
        program(llama_cpp=tmp_path)


def test_llama_cpp_pythons_own_log_stays_with_it(db, write, tiny_model, monkeypatch):
    monkeypatch.setenv("LOGSCOPE_LLAMA_CPP", str(folder()))
    code = f"import llama_cpp; llama_cpp.Llama({str(tiny_model)!r}, n_ctx=256)('the of and', max_tokens=3)"
    plan = db.plan(write(output_of(sys.executable, "-c", code)))
    assert plan["machine"]["engine"].startswith("llama-cpp-python") and "names no thread count" in plan["doubts"][0]


@pytest.mark.parametrize(
    ("build", "work", "on", "off"),
    [
        (9222, "cli", ["--flash-attn", "on"], ["--flash-attn", "off"]),
        (5649, "cli", ["--flash-attn"], []),
        (5649, "bench", ["--flash-attn", "1"], ["--flash-attn", "0"]),
    ],
)
def test_a_flag_is_spelt_as_the_builds_help_spells_it(build, work, on, off):
    program = builds.find(folder(build), work)
    assert [program.arguments(Settings(flash_attn=is_on))[0] for is_on in (True, False)] == [on, off]


def test_a_setting_that_the_build_lacks_is_refused(db):
    with pytest.raises(logscope.LogscopeError, match=r"kv_unified: .* has no flag"):
        db.plan(SAMPLES / "b5649-server-parallel.log", llama_cpp=folder(5649), settings={"kv_unified": "on"})


@pytest.mark.parametrize(("build", "form"), [(9222, "md"), (5649, "json")])
def test_bench_rows_need_only_the_model(db, write, tiny_model, build, form):
    tests = ("-p", 8, "-n", 4, "-pg", "8,2", "-d", 16, "-t", 1, "-r", 1, "-o", form)
    log = write(output_of(folder(build) / "llama-bench", "-m", tiny_model, *tests))
    result = db.replay(log, model=tiny_model, llama_cpp=folder(build), repeats=1)
    rates = [m for m in result.measures if m.name == "tokens_per_s"]
    assert sorted(m.of.partition(" (")[0] for m in rates) == ["pp8 @ d16", "pp8+tg2 @ d16", "tg4 @ d16"]
    assert all(m.replayed > 0 and m.verdict != "not_comparable" for m in rates)
    other = db.replay(log, model=tiny_model, llama_cpp=folder(sum(BUILDS) - build), repeats=1)
    assert other.verdict == "not_comparable" and "instruction set" in other.reason


def test_a_bench_row_with_a_setting_that_is_not_applied_says_so(db, write, tiny_model):
    tests = ("-p", 8, "-n", 0, "-t", 1, "-r", 1, "--no-host", "0,1")
    log = write(output_of(folder() / "llama-bench", "-m", tiny_model, *tests))
    result = db.replay(log, model=tiny_model, llama_cpp=folder(), repeats=1)
    assert [measure.verdict == "not_comparable" for measure in result.measures] == [False, True]
    assert any("not comparable: the log has no_host = 1" in note for note in result.notes)


@pytest.fixture
def served(tiny_model, spawn, tmp_path):
    """A server's log of a shared prefix, two requests at once, a prompt that is too long, and one more."""

    def record(build, slots=("-c", 512, "-np", 2)):
        port, log = free_port(), tmp_path / "server.log"
        options = (*slots, "-t", 1, "--no-context-shift", "--port", port)
        with log.open("w") as file:
            server = spawn(folder(build) / "llama-server", "-m", tiny_model, *options, stdout=file, stderr=file)
        wait_until(lambda: b"all slots are idle" in log.read_bytes())

        def ask(prompt, tokens):
            body = {"prompt": prompt, "n_predict": tokens, "ignore_eos": True}
            return httpx.post(f"http://127.0.0.1:{port}/completion", json=body, timeout=60, trust_env=False).status_code

        statuses = [ask(words(60), 4), ask(f"{words(60)} {words(7, 3)}", 5)]
        with ThreadPoolExecutor() as pool:
            statuses += pool.map(ask, (words(30, 5), words(31, 9)), (100, 101))
        assert [*statuses, ask(words(600), 4), ask(words(11, 12), 6)] == [200, 200, 200, 200, 400, 200]
        server.terminate()
        server.wait()
        return log

    return record


@each_build
def test_a_servers_traffic_is_replayed_whole_and_its_failed_request_is_cured(db, tiny_model, served, build):
    log, options = served(build), {"model": tiny_model, "llama_cpp": folder(build)}
    planned = [(item["prompt_tokens"], item["depth"]) for item in db.plan(log, **options)["items"]]
    assert planned[:2] == [(60, 0), (7, 60)] and planned[4] == (600, 0) and len(planned) == 6
    result = db.replay(log, try_fix=True, **options)
    assert (result.verdict, result.after_fix.verdict) == ("reproduced", "not_reproduced")
    counts = [(m.logged, m.replayed) for m in db.replay(log, **options).measures if m.name.endswith("_tokens")]
    assert counts == [(139, 139), (216, 216)]


@pytest.mark.parametrize(("tokens", "before"), [(60, []), (600, [60, 7])])
def test_the_request_in_flight_when_a_server_died_is_sent_again(db, write, tiny_model, served, tokens, before):
    text = served(5649).read_text(errors="replace")
    opening = text[: text.index("\n", text.index(f"n_prompt_tokens = {tokens}\n"))]
    log, options = write(f"{opening}\nSegmentation fault (core dumped)\n"), {"llama_cpp": folder(5649)}
    lengths = [item["prompt_tokens"] for item in db.plan(log, model=tiny_model, **options)["items"]]
    assert lengths[: len(before)] == before and lengths[-2] == tokens


def test_a_gpus_failure_is_not_tried_on_the_cpu(db, write, tiny_model):
    log = write(
        f"{completion(tiny_model).partition('sampler seed')[0]}\nNative API returns: 20 (UR_RESULT_ERROR_DEVICE_LOST)\n"
    )
    assert "happened on a GPU" in db.plan(log, model=tiny_model, llama_cpp=folder())["not_replayable"]


@each_build
def test_a_prompt_that_is_too_long_at_the_default_verbosity(db, write, tiny_model, build):
    log = write(completion(tiny_model, build=build, prompt=300))
    result = db.replay(log, model=tiny_model, llama_cpp=folder(build), try_fix=True)
    assert (result.verdict, result.fix, result.after_fix.verdict) == ("reproduced", "n_ctx = 768", "not_reproduced")


def test_after_running_out_of_memory_the_largest_context_is_found(db, write, make_tiny):
    model = make_tiny(n_layer=64, n_head_kv=4)  # 64 KiB for each token
    capped = ("sh", "-c", 'ulimit -d 900000; exec "$@"', "sh", folder() / "llama-completion")
    log = write(output_of(*capped, "-m", model, "-c", 16384, "-t", 1, "-p", "the", "-n", 1, "-no-cnv"))
    options = {"model": model, "llama_cpp": folder()}
    result = db.replay(log, try_fix=True, settings={"memory_mib": 400, "n_threads": 1}, **options)
    assert (result.verdict, result.after_fix.verdict) == ("reproduced", "not_reproduced")
    assert 256 < result.largest_n_ctx < 400 * 16 and result.after_fix.peak_mib > 0
    larger = {"memory_mib": 400, "n_threads": 1, "n_ctx": result.largest_n_ctx + 256}
    assert db.replay(log, settings=larger, **options).verdict != "not_reproduced"


def test_the_replays_own_lack_of_memory_is_not_the_logged_one(db, write, tiny_model):
    """This build reserves more than the cap for its graph, whatever the context."""
    capped = ("sh", "-c", 'ulimit -d 900000; exec "$@"', "sh", folder(5649) / "llama-cli")
    log = write(output_of(*capped, "-m", tiny_model, "-c", 2_000_000, "-t", 1, "-p", "the", "-no-cnv"))
    result = db.replay(log, model=tiny_model, llama_cpp=folder(5649), settings={"memory_mib": 300, "n_ctx": 256})
    assert result.verdict == "inconclusive" and "not memory for the KV cache" in result.reason


def test_a_failure_of_another_cause_or_another_file_is_not_reproduced(db, write, tiny_model):
    options = {"llama_cpp": folder()}
    cut = write(tiny_model.read_bytes()[:-5000], "cut.gguf")
    assert db.replay(write(completion(cut), "cut.log"), model=cut, **options).verdict == "reproduced"
    assert db.replay(SAMPLES / "b5649-cli-bad-magic.log", model=cut, **options).verdict == "inconclusive"
    lora = write(output_of(folder() / "llama-completion", "-m", tiny_model, "--lora", "nope.gguf"), "lora.log")
    result = db.replay(lora, model=tiny_model, **options)
    assert result.verdict == "not_replayable" and "adapter" in result.reason


def test_a_file_name_that_gives_another_quantisation_is_in_the_verdict(db, write, tiny_model, tmp_path):
    text = "srv    load_model: loading model '/models/tiny-Q8_0.gguf'\n" + scaled(completion(tiny_model), 500)
    model = shutil.copy(tiny_model, tmp_path / "tiny-Q4_K_M.gguf")
    result = db.replay(write(text), model=model, llama_cpp=folder(), repeats=1)
    assert result.verdict == "inconclusive" and "quantisation Q8_0, and this model's is Q4_K_M" in result.reason


def test_a_twin_serves_the_programs_too(db, write, tiny_model):
    result = db.replay(
        write(completion(tiny_model, build=5649).replace("tiny.gguf", "gone.gguf")), llama_cpp=folder(), repeats=1
    )
    facts = [m.verdict for m in result.measures if m.low is None]
    assert (result.mode, facts) == ("twin", ["confirmed"] * 5)


@each_build
def test_an_empty_output_is_cured_by_the_chat_template(db, write, build):
    log = write(sample("b5649-cli-empty-output.log"))
    options = {"model": smol_gguf("Q4_K_M"), "llama_cpp": folder(build), "settings": {"temp": 0, "n_threads": 1}}
    result = db.replay(log, try_fix=True, **options)
    assert (result.verdict, result.after_fix.verdict) == ("reproduced", "not_reproduced")
    assert re.search(r"answered: .*[a-z]{4} [a-z]", result.after_fix.reason)


def test_a_program_does_not_outlive_a_replay_that_is_killed(db, write, spawn, tiny_model):
    log = write(re.sub(r"\d+ runs", "4000000 runs", completion(tiny_model)))
    process = spawn(*COMMAND, "replay", log, "--model", tiny_model, "--llama-cpp", folder(), "--db", db.path)

    def working():
        found = {
            child: child.info["cmdline"] or [""]
            for child in psutil.process_iter(["ppid", "cmdline"])
            if child.info["ppid"] == process.pid
        }
        return [child for child, words in found.items() if "llama-" in words[0] and "4000001" in words]

    (program,) = wait_until(working)
    process.kill()
    wait_until(lambda: is_gone(program.pid), 20)


def test_a_group_is_replayed_by_a_run_that_can_be(db, write, tiny_model):
    db.ingest(SAMPLES / "report-context-overflow-server.log", write(completion(tiny_model, prompt=300)))
    assert [group.verdict for group in db.replay_failed(llama_cpp=folder()).groups] == ["not_replayable"]
    db.ingest(write(completion(tiny_model, build=5649, prompt=300), "with-shapes.log"))
    (group,) = db.replay_failed(llama_cpp=folder()).groups
    assert (group.runs, group.verdict, group.result.mode) == (3, "reproduced", "twin")


def test_one_run_of_each_group_of_failures(db, write, tiny_model):
    logs = [write(completion(tiny_model, prompt=length), f"{length}.log") for length in (300, 310)]
    db.ingest(*logs, SAMPLES / "submission-scorer-failed.txt", SAMPLES / "b9222-cli-ok.log")
    options = ("--failed", "--model", tiny_model, "--llama-cpp", folder(), "--db", db.path)
    groups = json.loads(run("replay", *options, "--format", "json").stdout)["groups"]
    assert [(group["runs"], group["verdict"]) for group in groups] == [(2, "reproduced"), (1, "not_replayable")]
    assert "needs the platform" in groups[1]["reason"]
    dated = run("replay", *options, "--since", "2000-01-01").stdout.splitlines()
    assert dated[-4] == "Left out for having no date: 2 runs with a failure." and "not_replayable" in dated[-1]
    assert run("replay", *options, "--since", "1h").stdout.endswith("No failure to replay.\n")


def test_a_server_with_its_default_slots_keeps_their_one_context(db, tiny_model, served):
    log, options = served(9222, slots=("-c", 512)), {"model": tiny_model, "llama_cpp": folder()}
    settings = db.plan(log, **options)["settings"]
    assert (settings["n_ctx"], settings["n_slots"], settings["kv_unified"]) == (512, 4, True)
    result = db.replay(log, try_fix=True, **options)
    assert (result.verdict, result.fix, result.after_fix.verdict) == ("reproduced", "n_ctx = 1024", "not_reproduced")
