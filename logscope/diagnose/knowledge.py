"""Facts about an error that are not in its log: which releases know a name, and where to search for the message."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import takewhile
from typing import Any
from urllib.parse import quote_plus

from logscope.diagnose import releases
from logscope.diagnose.fingerprint import shape_of
from logscope.diagnose.remedies import Facts, Program
from logscope.parse.grammar import builtin

_MOST_SEARCH_WORDS = 8
# What follows one of these is often a name.
_NAMING = re.compile(r"(?i)for|from|by|at|as|on|named?|user(name)?|host|model|tenant|key|token|password|secret|prompt")
# The packages whose name is not that of the module that they install.
_PACKAGES = {"llama_cpp": "llama-cpp-python", "cv2": "opencv-python", "PIL": "pillow", "yaml": "pyyaml"}
_PACKAGES |= {"flashinfer": "flashinfer-python", "sklearn": "scikit-learn", "zmq": "pyzmq", "google": "protobuf"}


def looked_up(program: Program, facts: Facts, error: str) -> dict[str, Any]:
    """The facts that a remedy can name beside the log's own. None stands for one that does not apply."""
    module, flag, port = facts.get("module"), facts.get("refused_flag"), facts.get("taken_port")
    value, choices = facts.get("refused_value"), re.findall(r"[\w.-]+", facts.get("choices") or "")
    template = facts.get("template_name")
    return {
        "search": program.tracker and _search(program.tracker, error, facts),
        "package": module and _PACKAGES.get(module, module.replace("_", "-")),
        "next_port": port and int(port) + 1,
        "release_with": next(_releases_with(program, facts), None),
        "right_flag": flag and next(_right_flags(program, flag), None),
        "right_value": value and next(iter(get_close_matches(value.lower(), choices, cutoff=0.4)), None),
        "right_template": template and releases.names("llama.cpp", "templates").nearest(template, None),
    }


def _releases_with(program: Program, facts: Facts) -> Iterator[str]:
    """Which release first has the architecture or tokenizer that this one lacks."""
    kind = "tokenizers" if facts.get("tokenizer") else "architectures"
    if not (name := facts.get(kind.removesuffix("s"))):
        return
    engine = program.name if program.name and releases.names(program.name, kind).versions else None
    engine = engine or ("llama-cpp-python" if kind == "tokenizers" else "llama.cpp")
    known, version = releases.names(engine, kind), program.version if engine == program.name else None
    unit, title = ("build", "llama.cpp's build") if engine == "llama.cpp" else ("version", _TITLES[engine])
    if not known.versions or (engine in ("vllm", "sglang")) != name[0].isupper():  # they name a model by its class
        return
    yours = f"Your {unit} is {version}; " if version else ""
    having = known.having(name)
    later = [one for one in having if not version or releases.order(one) > releases.order(version)]
    if not having:
        # llama-cpp-python carries llama.cpp's source, and may be ahead of the published builds.
        way = "a newer one" + ("" if releases.names("llama-cpp-python", kind).has(name, None) else " or a fork")
        yield f"No {unit} of {_TITLES[engine]} up to {known.versions[-1]} has {name}, so it needs {way}."
    elif not later:
        yield f"{yours}{title} {having[-1]} has {name}, so try that one, or another file of the model."
    elif having[-1] != known.versions[-1]:
        yield f"{yours}{title} {later[0]} has {name}, and those after {having[-1]} have dropped it."
    else:
        yield f"{yours}{title} {later[0]} has {name}, and so do the later ones."


_TITLES = {"llama.cpp": "llama.cpp", "llama-cpp-python": "llama-cpp-python", "ollama": "Ollama"}
_TITLES |= {"vllm": "vLLM", "sglang": "SGLang"}


def _right_flags(program: Program, flag: str) -> Iterator[str]:
    flags, version = releases.names(program.name or "", "flags"), program.version
    for replacement in releases.names(program.name or "", "replaced").spans:
        old, *new = replacement.split()
        if old == flag:
            yield f"Write {' '.join(new)} in place of {flag}." if new else f"Leave {flag} out: it has no effect."
    having, unit = flags.having(flag), "build" if program.name == "llama.cpp" else "version"
    if having and having[-1] != flags.versions[-1] and not (version and flags.has(flag, version)):
        if not version or releases.order(version) > releases.order(having[0]):
            yield f"Leave {flag} out: the last {unit} known to have it is {having[-1]}."
    elif having and having[0] != flags.versions[0] and not (version and flags.has(flag, version)):
        yield f"Leave {flag} out, or update: the first {unit} known to have it is {having[0]}."
    if not having and (nearest := flags.nearest(flag, version)):
        yield f"Write {nearest} in place of {flag}."


def _search(tracker: str, error: str, facts: Facts) -> str | None:
    """Only the program's own words: no path, figure, value or quoted name, and nothing behind a word that names."""
    for pattern in (pattern for rule in builtin("shared/user_text").rules for pattern in rule.private):
        error = re.sub(pattern, r"\1", error)
    is_code = re.search("ASSERT|AttributeError|ImportError|NameError|TypeError", error)
    shape = shape_of(error.partition(' error="')[2] or error)
    shape = shape if is_code else re.sub(r"""=\S+|'[^']*'""", " ", shape)
    words = re.findall(r"\b[A-Za-z_]{2,40}\b", shape)
    plain = [*words[:2], *takewhile(lambda word: not _NAMING.fullmatch(word), words[2:])]
    terms = [*filter(None, [facts.get("source_file")]), *(words if is_code else plain)][:_MOST_SEARCH_WORDS]
    return f"https://github.com/{tracker}/issues?q={quote_plus(' '.join(terms))}" if len(terms) > 1 else None
