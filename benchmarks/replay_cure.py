"""Provoke failures in real builds, search for their cure, and run the command: python -m benchmarks.replay_cure"""

import subprocess
import tempfile
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import logscope
from logscope.replay import cure
from tests.models import smol_gguf
from tests.replay.recording import BUILDS, folder, words

_CAP_MIB = 1500
# The flags, where {off} turns flash attention off, and the prompt's length.
FAILURES = (
    ("-c 400000", 4),
    ("-c 131072", 4),
    ("-c 200000 -ctk q8_0", 4),
    ("-c 16384 -b 8192 -ub 8192 {off}", 4),
    ("-c 32768 -b 4096 -ub 4096 {off}", 4),
    ("-c 512 -ctv q8_0 {off}", 4),
    ("-c 512 -ctk q4_0 -ctv q4_0 {off}", 4),
    ("-c 400000 -ctv q8_0 {off}", 4),
    ("-c 64", 260),
    ("-c 256", 300),
)


def fails(command: list[str], prompt: int, log: Path) -> bool:
    capped = ["prlimit", f"--data={_CAP_MIB << 20}", *command, "-p", words(prompt), "-n", "1", "-no-cnv"]
    with log.open("w") as file:
        return bool(subprocess.run(capped, stdin=subprocess.DEVNULL, stdout=file, stderr=file).returncode)


def main() -> None:
    model, counts = str(smol_gguf("Q8_0")), {"provoked": 0, "cured": 0, "false": 0}
    with tempfile.TemporaryDirectory() as scratch:
        database = logscope.open(Path(scratch, "a.duckdb"))
        for number, (build, (flags, prompt)) in enumerate(product(BUILDS, FAILURES)):
            own = ["llama-completion", "-lv", "4"] if build == 9222 else ["llama-cli"]
            flags, log = flags.format(off="-fa off" if build == 9222 else ""), Path(scratch, f"{number}.log")
            if not fails([str(folder(build) / own[0]), *own[1:], "-m", model, "-t", "2", *flags.split()], prompt, log):
                print(f"did not fail: {build} {flags}")
                continue
            options: dict[str, Any] = {"model": model, "llama_cpp": folder(build), "settings": {"memory_mib": _CAP_MIB}}
            is_blind = number % 3 == 2
            with mock.patch.object(cure, "advised", lambda _: []) if is_blind else nullcontext():
                result = database.replay(log, try_fix=True, **options)
            is_false = bool(result.cure and fails(result.cure.command, prompt, Path(scratch, "again.log")))
            counts["provoked"] += 1
            counts["false" if is_false else "cured"] += bool(result.cure)
            said = result.fix if result.cure else f"no cure; {result.verdict}: {result.reason}"
            print(f"{build} {flags}{' (cause off)' * is_blind}: {'FALSE ' * is_false}{said}", flush=True)
    print(counts)


if __name__ == "__main__":
    main()
