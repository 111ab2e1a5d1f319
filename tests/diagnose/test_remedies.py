"""Advice fits the log that it is given for, and the release that wrote it."""

import json
import re

import pytest

from logscope.answers.mask import Masking
from logscope.diagnose import releases
from logscope.diagnose.remedies import Facts, Program
from logscope.families import FAMILY_OF
from logscope.families.llamacpp import programs
from logscope.families.serving import advice, findings
from logscope.families.sglang.program import PROGRAM as SGLANG
from logscope.families.vllm.program import PROGRAM as VLLM
from logscope.parse.grammar import builtin_text
from tests.helpers import SAMPLES, parsed_together, run, sample

BUILD = "build: {} (abcdef1) with cc for x86_64-linux-gnu\n"
UNKNOWN = "llama_model_load: error loading model: unknown model architecture: '{}'\n"
OLLAMA = 'time=2026-03-09T09:00:00.000Z level={} source=routes.go:1 msg="{}"\n'
UP = OLLAMA.format("INFO", "Listening on 127.0.0.1:11434 (version 0.12.0)")
V = "INFO 03-10 09:00:00 [api_server.py:1] vLLM API server version {}\n"
NO_BLOCKS = "ValueError: No available memory for the cache blocks.\n"
# A log, what its advice says, and what it does not.
CASES = {
    "a later build": (
        BUILD.format(6999) + UNKNOWN.format("qwen3next"),
        "Your build is 6999; llama.cpp's build 7327",
        "fork",
    ),
    "no build": (
        BUILD.format(6999) + UNKNOWN.format("zebra"),
        "up to 9222 has zebra, so it needs a newer one or a fork",
        "Your",
    ),
    "a later Ollama": (UP + UNKNOWN.format("qwen3next"), "Your version is 0.12.0; Ollama 0.1", "build"),
    "a slip in a flag": ("error: invalid argument: --ctx-sise\n", "Write --ctx-size", "--help"),
    "a dropped flag": (
        V.format("0.36.0") + "vllm: error: unrecognized arguments: --swap-space 4\n",
        "0.17.1",
        "--help",
    ),
    "a replaced flag": (
        "launch_server.py: error: unrecognized arguments: --disable-cuda-graph\n",
        "Write --disable-decode-cuda-graph --disable-prefill-cuda-graph in place",
        "--help",
    ),
    "a slip in a value": (
        "vllm serve: error: argument --dtype: invalid choice: 'bf16' (choose from 'auto', 'half', 'bfloat16')\n",
        "Give --dtype the value bfloat16",
        "--help",
    ),
    "the system's reason": (
        "gguf_init_from_file: failed to open GGUF file 'm.gguf' (Too many open files)\n",
        "ulimit -n",
        "absolute",
    ),
    "an AMD GPU": (V.format("0.11.0") + "RuntimeError: No HIP GPUs are available\n", "rocm-smi", "nvidia-smi"),
    "room to take": (V.format("0.11.0") + NO_BLOCKS, "Raise --gpu-memory-utilization", "VLLM_CPU"),
    "all is taken by default": (V.format("0.36.0") + NO_BLOCKS, "--max-model-len", "--gpu-memory-utilization"),
    "the server's log is given": (UP + OLLAMA.format("ERROR", "odd thing"), "OLLAMA_DEBUG=1", "journalctl"),
    "at the debug level too": (
        UP + OLLAMA.format("DEBUG", "x") + OLLAMA.format("ERROR", "odd thing"),
        "knows no remedy",
        "OLLAMA_DEBUG",
    ),
    "another case and label": ("MyApp error: Unknown Model Architecture: 'zebra'\n", "Update", "knows no remedy"),
    "an import's name": (
        "ModuleNotFoundError: No module named 'llama_cpp'\n",
        "pip install llama-cpp-python",
        "logging",
    ),
    "a quantisation job": (
        "Running pipeline stage MKMLizer\nclean up pipeline due to error=OutOfMemoryError('CUDA out of memory')\n",
        "whole model",
        "best_of",
    ),
    "a fork's bug": (
        "main: llama backend init\n/home/jdoe/ik_llama.cpp/ggml/src/mmq.cuh:107: fatal error\n",
        "https://github.com/ikawrakow/ik_llama.cpp/issues?q=mmq.cuh+fatal+error",
        "jdoe",
    ),
    "nothing private in a search": (
        V.format("0.11.0") + "RuntimeError: cannot reticulate /home/jdoe/x token=jdoe 'jdoe' for jdoe\n",
        "issues?q=RuntimeError+cannot+reticulate",
        "jdoe",
    ),
}


@pytest.fixture(scope="module")
def found():
    return parsed_together({name: case[0] for name, case in CASES.items()})


@pytest.mark.parametrize("name", CASES)
def test_the_advice_fits(found, name):
    (said,) = found(name)["findings"].filter("is_root")["advice"]
    assert CASES[name][1] in said and CASES[name][2] not in said


def test_a_search_survives_the_masking(found):
    (said,) = found("a fork's bug")["findings"].filter("is_root")["advice"]
    assert CASES["a fork's bug"][1] in Masking()(said)


def test_a_remedy_needs_its_conditions_and_names_and_gives_its_settings():
    sentences = [
        'if amd, not "busy": Try {n_ctx:{half}}.',
        "if mac: No.",
        "Set {lacking}.",
        'if "LOST": Turn on {fa:on}.',
    ]
    remedies = Program({"n_ctx": "-c", "fa": "-fa"}).remedies(sentences, Facts({"half": 512}, ["lost"], ["ROCm0"]))
    assert [(r.text, r.settings) for r in remedies] == [("Try -c 512.", {"n_ctx": 512}), ("Turn on -fa.", {"fa": True})]


def flags_in(*texts):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*(?![\w=])", " ".join(texts)))


def own_remedies(kind):
    rules = FAMILY_OF[kind].own_error_rules.values()
    return [re.sub(r"^if .*?: |`[^`]*`", "", remedy) for rule in rules for remedy in rule.advice]


OF_OTHER_PROGRAMS = {"--help", "--gpus", "--device", "--shm-size", "--ipc", "--showpids", "-partial"}


@pytest.mark.parametrize("program", [VLLM, SGLANG])
def test_every_flag_of_a_serving_engine_is_in_each_release_that_can_be_told_it(program):
    flags = releases.names(program.name, "flags")
    written = [*own_remedies(program.name), repr([advice._OUT_OF_MEMORY, advice._OWN_ADVICE, findings._REMEDIES])]
    for version in flags.versions:
        said = flags_in(*program.at(version).words.values(), *written) - OF_OTHER_PROGRAMS
        lacking = {flag for flag in said if not flags.has(flag, version)}
        assert len(said) > 10 and lacking <= ONLY_AFTER_THEIR_OWN_ERROR, version


# Only a release that has the flag prints the error for which it is advised.
ONLY_AFTER_THEIR_OWN_ERROR = {"--swap-space", "--tool-call-parser", "--disaggregation-ib-device", "--watchdog-timeout"}
ONLY_AFTER_THEIR_OWN_ERROR |= {
    "--allow-auto-truncate",
    "--page-size",
    "--speculative-num-steps",
    "--models-max",
    "-fitt",
}
ONLY_AFTER_THEIR_OWN_ERROR |= {"--speculative-config"}


def test_every_flag_of_llama_cpp_is_in_each_build_that_can_be_told_it():
    flags = releases.names("llama.cpp", "flags")
    of_tools = {"--imatrix", "--allow-requantize", "-f"}
    for build in flags.versions:
        said = flags_in(*programs.words_of_build(build).values(), *own_remedies("llamacpp"))
        lacking = {flag for flag in said - OF_OTHER_PROGRAMS - of_tools if not flags.has(flag, build)}
        assert len(said) > 20 and lacking <= ONLY_AFTER_THEIR_OWN_ERROR, build


def test_every_condition_of_a_remedy_names_a_fact():
    known = set(re.findall(r"(?m)^(\w+):", builtin_text("shared/clues")))
    sources = "".join(path.read_text() for path in (SAMPLES.parent / "logscope").rglob("*.py"))
    for family in FAMILY_OF.values():
        for remedy in (remedy for rule in family.error_rules.values() for remedy in rule.advice):
            conditions = re.match(r'if ((?:"[^"]*"|[\w, ])+): ', remedy)
            assert conditions or not remedy.startswith("if "), remedy
            for name in set(re.findall(r"\w+", re.sub('"[^"]*"', "", conditions[1]) if conditions else "")) - {"not"}:
                assert name in known or f'"{name}":' in sources, remedy


def test_the_first_answer_is_short_and_leaves_no_database(tmp_path):
    log = SAMPLES / "b9222-cli-missing-model.log"
    short, whole = (run("explain", log, *more, cwd=tmp_path).stdout for more in ([], ["--all"]))
    assert len(short.splitlines()) <= 10 < len(whole.splitlines()) and "Root cause: missing file" in short
    assert run("report", input=log.read_text(), cwd=tmp_path).stdout.startswith("## Run")
    assert list(tmp_path.iterdir()) == []


def test_json_holds_the_fix_and_errors(tmp_path):
    said = run("explain", "--format", "json", input=sample("b9222-cli-prompt-too-long.log"), cwd=tmp_path).stdout
    assert json.loads(said)[0]["root_cause"]["fix"] == {"n_ctx": 1024}
    refused = run("explain", "nothing.log", "--format", "json", cwd=tmp_path)
    assert refused.returncode == 1 and "no such file" in json.loads(refused.stdout)["error"]


def test_tables_need_no_database(tmp_path):
    assert "stage_stats" in run("tables", cwd=tmp_path).stdout
    assert "The rule that gave the outcome." in run("tables", "runs", cwd=tmp_path).stdout
    assert "try runs" in run("tables", "rnus", cwd=tmp_path).stderr
    assert "--install-completion" in run("-h").stdout
