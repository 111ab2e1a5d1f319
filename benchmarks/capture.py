"""A llama-server under load, with and without `logscope run`: python -m benchmarks.capture [ROUNDS]"""

import subprocess
import sys
import tempfile
import time
from statistics import median

import httpx

from tests.helpers import COMMAND, free_port, is_listening, wait_until
from tests.models import smol_gguf
from tests.programs import program_folder

_SETTLE_S, _LOAD_S = 4, 12


def requests_per_s(before: list[str]) -> float:
    """Requests follow each other at once, and the server has every core."""
    port = free_port()
    server = [str(program_folder("llama.cpp") / "llama-server"), "-m", str(smol_gguf("Q8_0")), "--port", str(port)]
    body = {"prompt": "Once upon a time", "n_predict": 16, "ignore_eos": True, "cache_prompt": False}
    with subprocess.Popen([*before, *server], stderr=subprocess.DEVNULL) as process, httpx.Client() as client:
        try:
            wait_until(lambda: is_listening(port))
            time.sleep(_SETTLE_S)
            started, count = time.monotonic(), 0
            while time.monotonic() - started < _LOAD_S:
                client.post(f"http://127.0.0.1:{port}/completion", json=body).raise_for_status()
                count += 1
            return count / (time.monotonic() - started)
        finally:
            process.terminate()


def main(rounds: int) -> None:
    ratios = []
    for number in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            under = [*COMMAND, "run", "--db", f"{folder}/a.duckdb", "--log", f"{folder}/a.log", "--"]
            rates = {bool(before): requests_per_s(before) for before in ([], under)[:: 1 if number % 2 else -1]}
        ratios.append(rates[True] / rates[False])
    print(f"Speed under run ÷ speed alone: {median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
