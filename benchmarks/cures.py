"""Provoke failures of real llama.cpp and Ollama, follow the first remedy literally, and count the cures.

python -m benchmarks.cures
"""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import psutil

import logscope
from tests.helpers import free_port, is_listening, wait_until
from tests.models import smol_gguf
from tests.programs import program_folder

LONG = "word " * 700
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}


@dataclass
class Attempt:
    program: str  # completion, server, quantize, perplexity or ollama
    options: dict[str, str] = field(default_factory=dict)
    build: int = 9222
    limits: str = ""  # for prlimit
    route: str = "/v1/chat/completions"
    body: dict[str, Any] = field(default_factory=lambda: dict(CHAT))
    environment: dict[str, str] = field(default_factory=dict)
    command: list[str] = field(default_factory=list)  # of Ollama's client
    has_server: bool = True


def model() -> str:
    return str(smol_gguf("Q4_K_M"))


@contextmanager
def serving(command: list[str], log: Path, port: int, environment: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, env=environment) as server:
        try:
            wait_until(lambda: server.poll() is not None or re.search("[Ll]istening on", log.read_text()))
            wait_until(lambda: server.poll() is not None or is_listening(port))
            yield server
        finally:
            with suppress(psutil.Error):
                for child in psutil.Process(server.pid).children():
                    child.kill()
            server.terminate()


def works(attempt: Attempt, log: Path) -> bool:
    if attempt.program == "ollama":
        return ollama_works(attempt, log)
    name = "cli" if (attempt.program, attempt.build) == ("completion", 5649) else attempt.program
    usual = {"-m": model(), "-t": "2"} if name != "quantize" else {}
    usual |= {"-p": "Hi", "-n": "2", "-no-cnv": ""} if attempt.program == "completion" else {}
    usual |= {"--port": str(free_port())} if name == "server" else {}
    options = usual | attempt.options
    words = [word for pair in options.items() for word in pair if word and word[0] != "<"]
    command = ["prlimit", *attempt.limits.split(), str(program_folder("llama.cpp", attempt.build) / f"llama-{name}")]
    environment = os.environ | attempt.environment
    if name != "server":
        with log.open("w") as file:
            done = subprocess.run([*command, *words], stdin=subprocess.DEVNULL, stdout=file, stderr=file, timeout=200)
        return done.returncode == 0 and not logscope.open(":memory:").explain(log)[0].root_cause
    with serving([*command, *words], log, port := int(options["--port"]), environment) as server:
        url = f"http://127.0.0.1:{port}{attempt.route}"
        is_answered = server.poll() is None and httpx.post(url, json=attempt.body, timeout=200).is_success
    return is_answered and not logscope.open(":memory:").explain(log)[0].root_cause


def ollama_works(attempt: Attempt, log: Path) -> bool:
    program, port = str(program_folder("ollama") / "ollama"), free_port()
    environment = os.environ | {"HOME": str(log.parent), "OLLAMA_HOST": f"127.0.0.1:{port}"} | attempt.environment
    port = int(environment["OLLAMA_HOST"].rpartition(":")[2])
    with ExitStack() as stack:
        if attempt.has_server:
            if stack.enter_context(serving([program, "serve"], log, port, environment)).poll() is not None:
                return False
            (log.parent / "Modelfile").write_text(f"FROM {attempt.options.get('-m', model())}\n")
            subprocess.run([program, "create", "smol"], cwd=log.parent, env=environment, capture_output=True)
        if attempt.command:
            done = subprocess.run([program, *attempt.command], cwd=log.parent, env=environment, capture_output=True)
            stack.close()
            log.write_bytes(f"$ ollama {' '.join(attempt.command)}\n".encode() + done.stderr)
            return done.returncode == 0
        options = {"num_predict": 2} | {k: int(v) for k, v in attempt.options.items() if k.startswith("num_")}
        body = {"model": "smol", "prompt": "Hi", "stream": False, "options": options} | attempt.body
        answer = httpx.post(f"http://127.0.0.1:{port}/api/generate", json=body, timeout=200)
    with log.open("a") as file:  # what the client was told
        file.write("" if answer.is_success else f"Error: {answer.json()['error']}\n")
    return answer.is_success


def failures(folder: Path, taken: int) -> dict[str, Attempt]:
    def file(name: str, data: bytes) -> str:
        (folder / name).write_bytes(data)
        return str(folder / name)

    whole, cap = Path(model()).read_bytes(), "--as=4000000000"
    file("m.gguf.part2of2", whole[50_000_000:])
    (folder / "models").mkdir()
    file("models/m.gguf", whole)
    file("own.jinja", b"{% for m in messages %}{{ m.content }}{% endfor %}")
    newer = file("new.gguf", whole.replace(b"\x05\0\0\0\0\0\0\0llama", b"\x05\0\0\0\0\0\0\0zebra", 1))
    long_chat = {"messages": [{"role": "user", "content": LONG}], "max_tokens": 2}
    quantize = {"<in>": str(smol_gguf("f16")), "<out>": str(folder / "q.gguf")}
    return {
        "a cache beyond memory": Attempt("completion", {"-c": "400000"}, limits=cap),
        "the same on build 5649": Attempt("completion", {"-c": "400000"}, 5649, cap),
        "a server's cache beyond memory": Attempt("server", {"-c": "400000"}, limits=cap),
        "a compute buffer beyond memory": Attempt(
            "completion", {"-c": "32768", "-b": "8192", "-ub": "8192", "-fa": "off"}, limits=cap
        ),
        "a long prompt": Attempt("completion", {"-c": "256", "-p": LONG}),
        "a long request": Attempt("server", {"-c": "512", "-np": "2"}, body=long_chat),
        "a long embedding": Attempt(
            "server", {"--embedding": "", "--pooling": "mean"}, route="/v1/embeddings", body={"input": LONG}
        ),
        "embeddings turned off": Attempt("server", route="/embedding", body={"input": "Hi"}),
        "a quantised V cache": Attempt("completion", {"-ctv": "q8_0", "-fa": "off"}),
        "a cache type that does not exist": Attempt("completion", {"-ctk": "q8"}),
        "a misspelt flag": Attempt("completion", {"--ctx-sise": "512"}),
        "a flag of a later build": Attempt("completion", {"--kv-unified": ""}, 5649),
        "-fa alone on a new build": Attempt("completion", {"-fa": "", "-c": "512"}),
        "-fa on, on an old build": Attempt("completion", {"-fa": "on"}, 5649),
        "a size with a unit": Attempt("completion", {"-c": "large"}),
        "a misspelt template": Attempt("server", {"--chat-template": "llama-3", "--no-jinja": ""}),
        "a template file that is not there": Attempt("server", {"--chat-template-file": "own.jinja"}),
        "a taken port": Attempt("server", {"--port": str(taken)}),
        "a relative path": Attempt("completion", {"-m": "m.gguf"}),
        "a folder": Attempt("completion", {"-m": f"{folder}/models/"}),
        "a cut download": Attempt("completion", {"-m": file("cut.gguf", whole[:50_000_000])}),
        "the first of two parts": Attempt("completion", {"-m": file("m.gguf.part1of2", whole[:50_000_000])}),
        "a web page": Attempt("completion", {"-m": file("page.gguf", b"<!DOCTYPE html>" * 99)}),
        "an unknown architecture": Attempt("completion", {"-m": newer}),
        "a misspelt quantisation": Attempt("quantize", quantize | {"<type>": "Q4_KM"}),
        "a short text": Attempt("perplexity", {"-f": file("text", LONG.encode()), "-c": "512"}),
        "Ollama is not running": Attempt("ollama", command=["list"], has_server=False),
        "Ollama's port is taken": Attempt("ollama", environment={"OLLAMA_HOST": f"127.0.0.1:{taken}"}),
        "a misspelt model": Attempt("ollama", body={"model": "small"}),
        "a model that cannot think": Attempt("ollama", body={"think": True}),
        "a GGUF as the Modelfile": Attempt("ollama", command=["create", "m", "-f", file("bad", b"MODEL m.gguf\n")]),
    }


def moves(folder: Path) -> dict[str, Callable[..., object]]:
    """What a reader does at each of these words. Each gets the attempt, and the groups of the match."""

    def set_flags(attempt: Attempt, flags: str) -> None:
        attempt.options |= dict(re.findall(r"(?<!\S)(--?[a-z][a-z-]*) (\w+)", flags.replace("(", " ")))

    def rename(attempt: Attempt, new: str, old: str) -> None:
        attempt.options[new] = attempt.options.pop(old)

    def join(attempt: Attempt) -> None:
        parts = sorted(folder.glob("*.part?of?"))
        (whole := folder / "joined.gguf").write_bytes(b"".join(part.read_bytes() for part in parts))
        attempt.options["-m"] = str(whole)

    def write_modelfile(attempt: Attempt) -> None:
        attempt.command[-1] = str(folder / "Modelfile")

    return {
        r"^(?:Set|Try|Turn on flash attention) (\(?-[a-z-]+ (?:\d+|on|f16).*)": set_flags,
        r"^Write (-\S+) in place of (-[\w-]+)": rename,
        r"^Leave (-\S+) out": lambda a, flag: a.options.pop(flag),
        r"^Write -fa on": lambda a: a.options.update({"-fa": "on"}),
        r"takes -fa alone": lambda a: a.options.update({"-fa": ""}),
        r"^Give (-\S+) one of (\w+)": lambda a, flag, value: a.options.update({flag: value}),
        r"^Give (-\S+) a whole number": lambda a, flag: a.options.update({flag: "512"}),
        r"called (\S+): give": lambda a, name: a.options.update({"--chat-template": name}),
        r"that (\S+) is there.* give (\S+) its abs": lambda a, name, flag: a.options.update({flag: f"{folder}/{name}"}),
        r"^Give -m an absolute path|give -m the .gguf": lambda a: a.options.update({"-m": f"{folder}/models/m.gguf"}),
        r"[dD]ownload it again": lambda a: shutil.copy(model(), a.options["-m"]),
        r"join the parts": join,
        r"^Start it with (--embedding)": lambda a, flag: a.options.update({flag: ""}),
        r"^Take a name from .* such as (\w+)": lambda a, name: a.options.update({"<type>": name}),
        r"^Give a longer text": lambda a: Path(a.options["-f"]).write_text(LONG * 2),
        r"^Start it with `ollama serve`": lambda a: setattr(a, "has_server", True),
        r"^Set (?:its port|the port in OLLAMA_HOST) at (\d+)": lambda a, port: a.environment.update(
            OLLAMA_HOST=f"127.0.0.1:{port}"
        ),
        r"against `ollama list`": lambda a: a.body.update(model="smol"),
        r"^Leave that out of the request": lambda a: a.body.pop("think"),
        r"^Give -f a text file": write_modelfile,
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, socket.create_server(("127.0.0.1", 0)) as taken:
        folder, cured, provoked = Path(scratch), 0, 0
        for number, (name, attempt) in enumerate(failures(folder, taken.getsockname()[1]).items()):
            if works(attempt, log := folder / f"{number}.log"):
                print(f"did not fail  {name}")
                continue
            causes = [answer.root_cause for answer in logscope.open(":memory:").explain(log) if answer.root_cause]
            first = re.split(r"(?<=\.) (?=[A-Z])", (causes[0].advice if causes else None) or "No advice.")[0]
            found = ((move, match) for words, move in moves(folder).items() if (match := re.search(words, first)))
            if following := next(found, None):
                following[0](attempt, *following[1].groups())
            is_cured = bool(following) and works(attempt, folder / f"{number}-again.log")
            cured, provoked = cured + is_cured, provoked + 1
            print(f"{'cured' if is_cured else 'NOT CURED':13} {name}: {first}", flush=True)
        print(f"{cured} of {provoked} cured")


if __name__ == "__main__":
    main()
