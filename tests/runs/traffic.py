"""Real servers on loopback, and mixed traffic whose client-side figures are the truth.

python -m tests.runs.traffic FOLDER records each server's log, with what its client saw.
"""

import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from http.client import HTTPConnection
from pathlib import Path

from tests.helpers import free_port, is_listening, wait_until
from tests.models import smol_gguf
from tests.programs import program_folder

KEY = "letmein"
_STORY = "Once upon a time there was a small village by a river, and"


@dataclass
class Seen:
    outcome: str
    status: int
    input_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None


@dataclass
class Server:
    process: subprocess.Popen
    port: int

    def send(self, path, body, *, key=KEY, method="POST"):
        """The connection, with its answer still to be read."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=300)
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        return connection

    def status(self, path, body=None, method="GET"):
        with closing(self.send(path, body, method=method)) as connection:
            answer = connection.getresponse()
            answer.read()
            return answer.status

    def ask(self, path, body, **options):
        began = time.monotonic()
        with closing(self.send(path, body, **options)) as connection:
            answer = connection.getresponse()
            text = answer.read()
        if answer.status != 200:
            return Seen("refused" if answer.status < 500 else "failed", answer.status)
        values = json.loads(text)
        usage = values.get("usage", {})
        tokens = usage.get("prompt_tokens", values.get("prompt_eval_count"))
        return Seen(
            "ok", 200, tokens, usage.get("completion_tokens", values.get("eval_count")), time.monotonic() - began
        )

    def stream(self, path, body):
        """The connection, once the first token has come."""
        connection = self.send(path, body | {"stream": True})
        answer = connection.getresponse()
        answer.readline()
        return answer

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()


@contextmanager
def _serving(command, port, log, ready_path, env=None):
    """It appends to `log`, as a supervisor does."""
    with Path(log).open("ab") as output:
        process = subprocess.Popen(
            [str(word) for word in command], stdout=output, stderr=output, cwd=smol_gguf("Q8_0").parent, env=env
        )
    try:
        server = Server(process, port)
        wait_until(lambda: is_listening(port) and server.status(ready_path) == 200)
        yield server
    finally:
        process.kill()
        process.wait()


def llama_server(log, *options, build=None):
    port = free_port()
    command = [program_folder("llama.cpp", build) / "llama-server", "-m", smol_gguf("Q8_0").name, "-t", 1, "-np", 2]
    return _serving([*command, "-c", 1024, "--api-key", KEY, "--port", port, *options], port, log, "/health")


def router(log, models):
    """`models` is a folder of GGUF files."""
    port = free_port()
    command = [program_folder("llama.cpp") / "llama-server", "--models-dir", models, "-t", 1, "-c", 512, "--port", port]
    return _serving(command, port, log, "/health")


def python_server(log):
    port = free_port()
    command = [sys.executable, "-u", "-m", "llama_cpp.server", "--model", smol_gguf("Q8_0").name, "--n_ctx", 512]
    options = ["--n_threads", 1, "--n_threads_batch", 1, "--api_key", KEY, "--host", "127.0.0.1", "--port", port]
    return _serving([*command, *options], port, log, "/v1/models")


@contextmanager
def ollama(log, **others):
    """It has the model `smol`, and `others` by their names and types."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="ollama-") as home:
        env = {"HOME": home, "PATH": os.defpath, "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        with _serving([program_folder("ollama") / "ollama", "serve"], port, log, "/api/version", env) as server:
            for name, kind in {"smol": "Q8_0", **others}.items():
                weights = smol_gguf(kind).read_bytes()
                digest = f"sha256:{hashlib.sha256(weights).hexdigest()}"
                assert server.status(f"/api/blobs/{digest}", weights, "POST") == 201
                model = {"model": name, "files": {"m.gguf": digest}, "parameters": {"num_thread": 1, "num_ctx": 512}}
                assert server.status("/api/create", model, "POST") == 200
            try:
                yield server
            finally:
                server.stop()  # or its runner would outlive it


def completion(prompt=_STORY, tokens=4):
    return {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}


def mixed_traffic(server):
    """For llama-server and llama-cpp-python's."""
    path = "/v1/completions"
    seen = [server.ask(path, completion()), server.ask(path, completion(f"{_STORY} the people"))]
    with ThreadPoolExecutor(5) as pool:
        seen += pool.map(lambda n: server.ask(path, completion(f"Count from {n}:", 5 + n)), range(5))
    seen.append(server.ask(path, completion(), key="wrong"))
    seen.append(server.ask(path, "{not json"))
    seen.append(server.ask(path, completion("word " * 700)))
    server.stream(path, completion(tokens=400)).close()
    seen.append(Seen("cancelled", 200))
    seen.append(server.ask(path, completion("The sea is", 12)))
    return seen


def ollama_traffic(server):
    def generate(tokens, **values):
        return {
            "model": "smol",
            "prompt": _STORY,
            "raw": True,
            "stream": False,
            "options": {"num_predict": tokens},
        } | values

    path = "/api/generate"
    seen = [server.ask(path, generate(4))]
    with ThreadPoolExecutor(3) as pool:
        seen += pool.map(lambda n: server.ask(path, generate(5 + n)), range(3))
    seen.append(server.ask(path, generate(4, model="absent")))
    seen.append(server.ask(path, "{not json"))
    server.stream(path, generate(400)).close()
    seen.append(Seen("cancelled", 200))
    seen.append(server.ask("/v1/completions", completion() | {"model": "smol"}))
    seen.append(server.ask("/api/embed", {"model": "smol", "input": "a river"}))
    return seen


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    for name, start, traffic in (
        ("ollama-0.24-traffic", ollama, ollama_traffic),
        ("python-0.3.38-server-traffic", python_server, mixed_traffic),
        ("b5649-server-traffic", lambda log: llama_server(log, "--no-context-shift", build=5649), mixed_traffic),
        ("b9222-server-traffic", llama_server, mixed_traffic),
    ):
        with start(folder / f"{name}.log") as running:
            truth = [asdict(request) for request in traffic(running)]
            running.stop()
        (folder / f"{name}.client.json").write_text(json.dumps(truth, indent=1) + "\n")
