import os
import shutil
import subprocess
import sys

import pytest

from logscope.families.llamacpp.tables import LlamaConfig
from logscope.replay.llamacpp import twin
from tests.helpers import free_port, is_listening, wait_until
from tests.models import smol_gguf


@pytest.fixture(autouse=True)
def plain_surroundings(monkeypatch):
    """None of the developer's own llama.cpp programs, and no torch threads that spin on a busy machine."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("LOGSCOPE_LLAMA_CPP", raising=False)
    folders = [folder for folder in os.get_exec_path() if not shutil.which("llama-server", path=folder)]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))


@pytest.fixture(scope="session")
def tiny_model(make_tiny):
    return make_tiny()


@pytest.fixture(scope="session")
def make_tiny(tmp_path_factory):
    """Writes a tiny GGUF of an architecture."""

    def make(architecture="llama", types='{"q4_K": 9, "q6_K": 3, "q8_0": 9}', **more):
        sizes = {"n_layer": 2, "n_embd": 256, "n_head": 4, "n_head_kv": 2, "n_ff": 512, "n_vocab": 128} | more
        path = tmp_path_factory.mktemp("tiny") / "tiny.gguf"
        twin.write(twin.design(LlamaConfig("", 0, architecture=architecture, tensor_types=types, **sizes), {}), path)
        return path

    return make


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """llama-cpp-python's own server, with SmolLM2."""
    port = free_port()
    options = [
        "--model",
        smol_gguf("Q4_K_M"),
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--n_ctx",
        256,
        "--n_threads",
        1,
        "--n_threads_batch",
        1,
    ]
    process = subprocess.Popen(
        [sys.executable, "-m", "llama_cpp.server", *map(str, options)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        wait_until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
