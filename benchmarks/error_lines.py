"""How many of the messages in llama.cpp's source are read rightly: python -m benchmarks.error_lines SOURCE_FOLDER

Each message gets made-up values and becomes the last line of a recorded server log. An error is right when it is
among the first six evidence lines of the root cause, and any other message when it gives no failure.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from logscope.batch import Chunk, Options, ParserState, parse
from logscope.tables.core import Source

_SERVER = (Path(__file__).parent.parent / "sample_logs" / "b9222-server-parallel.log").read_text("utf-8")
_LOADING = _SERVER[: _SERVER.index("\n", _SERVER.index("loading model '")) + 1]
_THROWN = "terminate called after throwing an instance of 'std::runtime_error'\n  what():  "
# A name, the calls that print such messages, the log in front of one, and whether it is a failure.
_SETS = (
    ("Errors", r"\w+_ERR(?:OR)?", _SERVER + "9.00.000.000 E ", True),
    ("Errors with no level", r"\w+_ERR(?:OR)?", _LOADING, True),
    ("Aborts", "GGML_ABORT", _SERVER + "/src/ggml.c:12: ", True),
    ("Exceptions", r"throw std::runtime_error(?:\(format)?", _SERVER + _THROWN, True),
    ("Warnings", r"\w+_WA?RN", _SERVER + "9.00.000.000 W ", False),
    ("Information", r"\w+_INFO?", _LOADING + "9.00.000.000 I ", False),
    ("Information with no level", r"\w+_INFO?", _LOADING, False),
    ("Warnings with no level", r"\w+_WA?RN", _LOADING, False),
)
_VALUES = ((r"%[-+ #0-9.*]*(?:ll|[lzh])?[duixX]", "12"), (r"%[-0-9.*]*s", "thing"), (r"%[-0-9.]*l?[feg]", "1.5"))
_SHORTEST = 15


def messages(code: str, call: str) -> Iterator[str]:
    pattern = rf'\b({call})\s*\(\s*(?:slot, |\*this, )?"((?:[^"\\\n]|\\.)*)"(, __func__)?'
    for macro, text, names_function in re.findall(pattern, code):
        text = text.replace("%s", "llama_function", 1) if names_function else text
        for placeholder, value in _VALUES:
            text = re.sub(placeholder, value, text)
        text = text.replace('\\"', '"').replace("\\n", "\n").replace("\\t", " ").strip()
        if len(text) >= _SHORTEST and "\n" not in text:
            yield f"srv operator(): {text}" if macro.startswith(("SRV", "SLT", "COM")) else text


def count_right(logs: list[str], *, is_failure: bool) -> int:
    tables = parse([Chunk(ParserState(Source(str(n), "log", 0)), log) for n, log in enumerate(logs)], Options())
    roots = tables["findings"].filter("is_root").join(tables["runs"].select("run_id", "source_id"), on="run_id")
    cited = dict(roots.select("source_id", "evidence").rows())
    if not is_failure:
        return len(logs) - len(cited)
    return sum(log.count("\n") in cited.get(str(n), [])[:6] for n, log in enumerate(logs))


def main(source: Path) -> None:
    files = (path for part in ("src", "common", "tools", "ggml/src") for path in (source / part).rglob("*"))
    code = "".join(path.read_text("utf-8", "replace") for path in files if path.suffix in (".c", ".cpp", ".cu", ".m"))
    print("| Messages | Count | Right |\n|---|---|---|")
    for name, call, before, is_failure in _SETS:
        logs = [f"{before}{text}\n" for text in sorted(set(messages(code, call)))]
        print(f"| {name} | {len(logs):,} | {count_right(logs, is_failure=is_failure) / len(logs):.1%} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
