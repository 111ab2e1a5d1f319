"""conda-forge's builds of llama.cpp, installed into the cache when a bisection asks for them."""

import logging
import os
import re
import subprocess
import sys
from importlib.util import find_spec

from logscope.errors import LogscopeError, how_to_install
from logscope.replay import cache
from logscope.replay.request import Progress

_SPEC = "llama.cpp {} cpu_*" if sys.platform == "linux" else "llama.cpp {}"


def ends_of(asked: str) -> tuple[int, int]:
    if not (ends := re.fullmatch(r"b?(\d+)\.\.b?(\d+)", asked)) or int(ends[1]) >= int(ends[2]):
        raise LogscopeError(f"--builds is FIRST..LAST, the older first, such as 6999..9222; not {asked!r}")
    if not find_spec("rattler"):
        raise LogscopeError(f"--builds needs py-rattler; {how_to_install('builds')}")
    return int(ends[1]), int(ends[2])


def in_range(asked: str) -> list[int]:
    first, last = ends_of(asked)
    numbers = sorted({int(word) for word in _ask("list").split() if word.isdigit()})
    if len(found := [number for number in numbers if first <= number <= last]) < 2:
        raise LogscopeError(f"conda-forge has under two builds in {asked}; its are {numbers[0]} to {numbers[-1]}")
    return found


def folder_of(number: int, progress: Progress) -> str:
    prefix = cache.folder() / "builds" / f"llama.cpp-{number}"
    if not (prefix / "installed").exists():
        size_mb = int(_ask("size", str(number))) / 1e6
        said = f"Installing build {number} in {prefix}: up to {size_mb:,.0f} MB, of which builds share the libraries"
        logging.getLogger("logscope").warning(said)
        progress(f"Installing build {number}")
        _ask("install", str(number), str(prefix))
        (prefix / "installed").touch()
    return str(prefix / "bin")


def _ask(*arguments: str) -> str:
    """In a process of its own, since rattler's threads can crash an interpreter that shuts down."""
    done = subprocess.run([sys.executable, "-P", "-m", __name__, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise LogscopeError(f"conda-forge: {done.stderr.strip().rpartition(chr(10))[2]}")
    return done.stdout


async def _answer(action: str, number: str = "*", prefix: str = "") -> object:
    import rattler

    if action == "list":
        listed = await rattler.Gateway().query(
            ["conda-forge"], [rattler.Platform.current()], [_SPEC.format("*")], False
        )
        return " ".join(str(record.version) for records in listed for record in records)
    spec = _SPEC.format(f"{number}.*")
    packages = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    if action == "install":
        await rattler.install(packages, prefix, show_progress=False)
    return sum(package.size or 0 for package in packages)


if __name__ == "__main__":
    import asyncio

    print(asyncio.run(_answer(*sys.argv[1:])), flush=True)
    os._exit(0)
