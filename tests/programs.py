"""Real programs for tests and benchmarks, from conda-forge: python -m tests.programs installs them all."""

import fcntl
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BUILD = Path(__file__).parent.parent / "build"
# Each package's versions; the first is the default.
VERSIONS = {"llama.cpp": ("9222", "5649"), "ollama": ("0.24.0",), "prometheus": ("2.34.0",)}
_BUILDS = {"llama.cpp": "cpu_*", "ollama": "cpu_*"}
# In a process of its own that leaves at once, since rattler's threads can crash an interpreter that shuts down.
_INSTALLER = """
import asyncio, os, sys, rattler
packages = asyncio.run(rattler.solve(["conda-forge"], [sys.argv[1]], virtual_packages=rattler.VirtualPackage.detect()))
asyncio.run(rattler.install(packages, sys.argv[2], show_progress=False))
os._exit(0)
"""


@contextmanager
def alone_with(path: Path) -> Iterator[None]:
    """Waits until no other process is making `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def program_folder(name: str, version: str | int | None = None) -> Path:
    """The bin folder of a conda-forge package. It is installed once and kept under build/."""
    version = version or VERSIONS[name][0]
    prefix = (BUILD / "programs").resolve() / f"{name}-{version}"
    with alone_with(prefix):
        if not (prefix / "installed").exists():
            spec = f"{name} {version}.* {_BUILDS.get(name, '*')}"
            subprocess.run([sys.executable, "-c", _INSTALLER, spec, prefix], check=True)
            (prefix / "installed").touch()
    return prefix / "bin"


def logrotate() -> str:
    """conda-forge has none, so it is the system's; `make test` installs it where it may."""
    found = shutil.which("logrotate") or shutil.which("logrotate", path="/usr/sbin:/sbin")
    if not found:
        sys.exit("the tests need logrotate; install it with the system's package manager")
    return found


if __name__ == "__main__":
    for package, versions in VERSIONS.items():
        for wanted in versions:
            print(program_folder(package, wanted), flush=True)
