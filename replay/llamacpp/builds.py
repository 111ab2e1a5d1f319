"""The user's own llama.cpp programs: where they are, and how each build spells a setting."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache, cached_property

from logscope.cache import folder as settings_folder
from logscope.errors import LogscopeError
from logscope.replay.llamacpp.plans import Settings
from logscope.replay.plans import as_data
from logscope.replay.request import PathLike

# The programs that can do each kind of work, the closest first.
_PROGRAMS = {
    "cli": ("llama-completion", "llama-cli", "llama-server"),
    "server": ("llama-server",),
    "bench": ("llama-bench",),
}
_VERBS = {"llama-server": "serve", "llama-completion": "completion", "llama-bench": "bench"}
SYSTEM_SETTINGS = "/etc/llama.cpp/config.ini"
_FLAGS = {
    "n_ctx": "--ctx-size",
    "n_slots": "--parallel",
    "n_batch": "--batch-size",
    "n_ubatch": "--ubatch-size",
    "n_threads": "--threads",
    "n_threads_batch": "--threads-batch",
    "gpu_layers": "--n-gpu-layers",
    "type_k": "--cache-type-k",
    "type_v": "--cache-type-v",
    "typical_p": "--typical",
}
_HELP_LINE = re.compile(r"^ {0,4}((?:--?[a-z][\w-]*,?(?: +|$))+)(\S*)", re.MULTILINE | re.IGNORECASE)
_GPU_LISTED = re.compile(r"^ +(?!BLAS|CPU|RPC)([A-Za-z]+)\d*: .* MiB", re.MULTILINE)
_ASK_S = 120  # a GPU build starts its driver even for --help


@dataclass(frozen=True)
class Program:
    path: str
    help: str
    verb: str | None = None  # of the single program `llama`

    @property
    def start(self) -> list[str]:
        return [self.path, self.verb] if self.verb else [self.path]

    @property
    def name(self) -> str:
        if self.verb:
            return next(name for name, verb in _VERBS.items() if verb == self.verb)
        return os.path.splitext(os.path.basename(self.path))[0]

    @cached_property
    def flags(self) -> dict[str, str]:
        """Each flag in --help, with the word after it, which shows the values that it takes."""
        return {flag: word for names, word in _HELP_LINE.findall(self.help) for flag in re.findall(r"[\w-]+", names)}

    def optional(self, flag: str, *values: object) -> list[str]:
        return [flag, *map(str, values)] if flag in self.flags else []

    def arguments(self, settings: Settings) -> tuple[list[str], list[str]]:
        """The arguments for these settings, and the names of those that this program has no flag for."""
        words, lacking = [], []
        for key, value in as_data(settings).items():
            flag = _FLAGS.get(key, f"--{key.replace('_', '-')}")
            if key == "chat_template" or (flag not in self.flags and value is False):
                words += self.optional(f"--no-{flag[2:]}")
                continue
            if flag not in self.flags:
                lacking.append(key)
            else:
                words += self._switch(flag, value) if isinstance(value, bool) else [flag, str(value)]
        return words, lacking

    def _switch(self, flag: str, is_on: bool) -> list[str]:
        values = self.flags[flag]
        if "on|off" in values:
            return [flag, "on" if is_on else "off"]
        if "0|1" in values:
            return [flag, "1" if is_on else "0"]
        return [flag] if is_on else self.optional(f"--no-{flag[2:]}")

    def logging(self) -> list[str]:
        """Enough to show shapes and buffers, and not the lines for each token, which would slow the work."""
        if self.name == "llama-bench":
            return ["--verbose"]
        # Builds that number their levels keep these at the one after `info`. Older ones always print them.
        info = re.search(r"(\d): info", self.help)
        return self.optional("--verbosity", int(info[1]) + 1) if info else []


def at(path: str, verb: str | None = None) -> Program:
    return Program(path, _asked(path, *filter(None, [verb]), "--help"), verb)


def find(folder: PathLike | None, work: str) -> Program | None:
    """In the given folder or $LOGSCOPE_LLAMA_CPP, where finding none is an error; else on PATH."""
    named = os.fspath(folder) if folder else os.environ.get("LOGSCOPE_LLAMA_CPP")
    places = os.pathsep.join(os.path.join(named, part) for part in ("", "bin", "build/bin")) if named else None
    for name in _PROGRAMS[work]:
        if path := shutil.which(name, path=places):
            program = at(os.path.abspath(path))
            if "--model" not in program.flags:
                raise LogscopeError(f"{path} does not start, or is not llama.cpp's: {program.help.strip()[-300:]}")
            # Since llama-completion was split from it, llama-cli only chats.
            if name != "llama-cli" or "--interactive-first" in program.flags:
                return program
    # Other programs have this name too, and they do not know --ctx-size or --n-prompt.
    single = shutil.which("llama", path=places)
    program = at(os.path.abspath(single), _VERBS[_PROGRAMS[work][0]]) if single else Program("", "")
    if program.flags.keys() & {"--ctx-size", "--n-prompt"}:
        return program
    if named:
        source = "--llama-cpp" if folder else "$LOGSCOPE_LLAMA_CPP"
        raise LogscopeError(f"{source} {named}: this run needs {' or '.join(_PROGRAMS[work])}, which is not there")
    return None


def version(program: Program) -> str:
    stated = re.search(r"^version: (.*)", _from_any(program, "--version"), re.MULTILINE)
    return f"{program.path}, version {stated[1].strip()}" if stated else program.path


def gpu_kind(program: Program) -> str | None:
    """Such as cuda, metal or vulkan."""
    listed = _GPU_LISTED.search(_from_any(program, "--list-devices").partition("Available devices:")[2])
    return listed[1].lower().replace("mtl", "metal") if listed else None


def environment() -> dict[str, str]:
    """Without llama.cpp's own variables, which could set a model to download, or any flag, behind the plan's back.

    The user's config.ini could do the same, so its folder is hidden too.
    """
    kept = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    return kept | {"XDG_CONFIG_HOME": str(settings_folder() / "no-settings")}


def _from_any(program: Program, flag: str) -> str:
    """llama-bench lacks some flags that the programs beside it have."""
    if flag in program.flags:
        return _asked(*program.start, flag)
    if program.verb:
        return _asked(program.path, "serve", flag)
    beside = shutil.which("llama-server", path=os.path.dirname(program.path))
    return _asked(beside, flag) if beside else ""


def _asked(path: str, *words: str) -> str:
    try:
        return _output(path, words, os.stat(path).st_mtime_ns)
    except (OSError, subprocess.SubprocessError) as error:
        raise LogscopeError(f"{path} {' '.join(words)}: {getattr(error, 'strerror', None) or error}") from error


@cache
def _output(path: str, words: tuple[str, ...], _built_at: int) -> str:
    done = subprocess.run(
        [path, *words], stdin=subprocess.DEVNULL, capture_output=True, timeout=_ASK_S, env=environment()
    )
    return (done.stderr + done.stdout).decode("utf-8", "replace").replace("\r", "")
