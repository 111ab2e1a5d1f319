"""Renew logscope/diagnose/releases.json from the engines' published packages: python -m scripts.renew_releases

It keeps only names and versions. What it has read of each release stays in build/releases, so a second run is quick.
"""

import argparse
import asyncio
import io
import json
import re
import subprocess
import sys
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import httpx
import rattler

from logscope.diagnose.releases import FILE, order

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Names = dict[str, list[str]]  # by kind: architectures, tokenizers, templates, flags or replaced
Files = dict[str, str]  # their texts, by path
KEPT = Path(__file__).parent.parent / "build" / "releases"
_FLAG = r"--[a-z][a-z0-9-]*"


def texts(files: Files, *patterns: str) -> str:
    return "\n".join(text for path, text in files.items() if any(fnmatch(path, pattern) for pattern in patterns))


def of_llama_cpp(files: Files) -> Names:
    source = texts(files, "*/llama.cpp", "*/llama-arch.cpp", "*/llama-vocab.cpp", "*/llama-chat.cpp")
    options = re.findall(r'\{((?:"-[^"]+",?\s*)+)\}', texts(files, "*/common/arg.cpp"))
    return {
        "architectures": re.findall(r'\{\s*LLM_ARCH_\w+,\s*"([\w.-]+)"\s*\}', source),
        "tokenizers": re.findall(r'tokenizer_pre == "([\w.-]+)"', source),
        "templates": re.findall(r'\{\s*"([\w.-]+)",\s*LLM_CHAT_TEMPLATE_', source),
        "flags": re.findall(r'"(--?[a-z][\w-]*)"', " ".join(options)),
    }


def _field_flags(text: str) -> list[str]:
    """Both Python engines make a flag of each field of their settings' classes."""
    return ["--" + name.replace("_", "-") for name in re.findall(r"(?m)^    ([a-z]\w*): [^\n]*[^,\n]$", text)]


def of_vllm(files: Files) -> Names:
    options = texts(files, "*/engine/arg_utils.py", "*/cli_args.py", "*/openai/api_server.py", "*/cli/serve.py")
    models = texts(files, "*/models/registry.py", "*/models/__init__.py")
    return {
        "architectures": re.findall(r'"([A-Z]\w+)":\s*\(\s*"', models),
        "flags": re.findall(rf"""["']({_FLAG})["']""", options) + _field_flags(texts(files, "*/cli_args.py")),
    }


def of_sglang(files: Files) -> Names:
    options = texts(files, "*/srt/server_args.py", "*/srt/arg_groups/*")
    table = "".join(re.findall(r"(?s)REMOVED_FLAGS = \{(.*?)\n\}", options))
    removed = dict(re.findall(rf'(?s)\n    "({_FLAG})": (.*?)(?=\n    "{_FLAG}":|\Z)', table))
    flags = re.findall(rf'"({_FLAG})"', options) + _field_flags(options)
    entries = re.findall(r"(?m)^EntryClass = (\[[^\]]*\]|\w+)", texts(files, "*/srt/models/*"))
    return {
        "architectures": re.findall(r"[A-Z]\w+", " ".join(entries)),
        "flags": [flag for flag in flags if flag not in removed],
        "replaced": [" ".join([old, *re.findall(_FLAG, use.partition("instead")[0])]) for old, use in removed.items()],
    }


# A package's oldest release to read, its reader, and which of its files that needs.
PACKAGES = {
    "llama-cpp-python": ("0.2.70", of_llama_cpp, r"llama(-arch|-vocab|-chat)?\.cpp$|common/arg\.cpp$"),
    "vllm": ("0.5.0", of_vllm, r"vllm/(engine|entrypoints|model_executor/models)/.*(arg|serve|registry|__init__).*py$"),
    "sglang": ("0.4.0", of_sglang, r"/srt/(server_args|arg_groups/|models/).*py$"),
}


def download(url: str) -> io.BytesIO:
    return io.BytesIO(httpx.get(url, follow_redirects=True, timeout=600).raise_for_status().content)


def read_package(url: str, reader: Callable[[Files], Names], wanted: str) -> Names:
    if url.endswith(".whl"):
        with zipfile.ZipFile(download(url)) as wheel:
            return reader({name: wheel.read(name).decode() for name in wheel.namelist() if re.search(wanted, name)})
    with tarfile.open(fileobj=download(url), mode="r|gz") as archive:
        found = ((m.name, archive.extractfile(m)) for m in archive if m.isfile() and re.search(wanted, m.name))
        return reader({name: file.read().decode(errors="replace") for name, file in found if file})


def on_pypi(package: str) -> dict[str, Callable[[], Names]]:
    oldest, reader, wanted = PACKAGES[package]
    index = httpx.get(f"https://pypi.org/pypi/{package}/json", timeout=60).raise_for_status()
    return {
        version: partial(read_package, str(index.url.join(min(files, key=itemgetter("size"))["url"])), reader, wanted)
        for version, files in index.json()["releases"].items()
        if files and re.fullmatch(r"\d+\.\d+\.\d+", version) and order(version) >= order(oldest)
    }


def read_build(url: str, candidates: dict[str, set[str]]) -> Names:
    """A build has no source, so its programs are searched for the names that some source has."""
    with zipfile.ZipFile(download(url)) as package:
        packed = package.read(next(name for name in package.namelist() if name.startswith("pkg-")))
    library = programs = b""
    with tarfile.open(fileobj=io.BytesIO(zstd.decompress(packed))) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                if "/libllama.so" in member.name:
                    library += file.read()
                elif re.search(r"/(llama-(server|cli|bench)$|libllama-common\.so)", member.name):
                    programs += file.read()
    # A compiler may keep a name that is only compared, as a tokenizer's is, in pieces.
    return {
        kind: [name for name in candidates[kind] if f"{name}\0".encode() in (programs if kind == "flags" else library)]
        for kind in ("architectures", "templates", "flags")
    }


def on_conda_forge(candidates: dict[str, set[str]]) -> dict[str, Callable[[], Names]]:
    (records, *_) = asyncio.run(rattler.Gateway().query(["conda-forge"], ["linux-64"], ["llama.cpp"], recursive=False))
    builds = (
        r for r in records if str(r.build).startswith("cpu") and r.url.endswith(".conda") and str(r.version).isdigit()
    )
    return {str(record.version): partial(read_build, record.url, candidates) for record in builds}


def in_ollamas_tags(clone: Path) -> dict[str, Callable[[], Names]]:
    def git(*arguments: str) -> str:
        return subprocess.run(["git", "-C", clone, *arguments], capture_output=True, text=True, errors="replace").stdout

    def read(tag: str) -> Names:
        places = ("llama/llama.cpp/src/llama-arch.cpp", "llama/llama-arch.cpp", "llama/llama.cpp")
        carried = of_llama_cpp({f"/{place}": git("show", f"{tag}:{place}") for place in places})["architectures"]
        own = re.findall(
            r'model\.Register\("([\w.-]+)"', git("grep", "-h", "model.Register(", tag, "--", "model/models")
        )
        settings = re.findall(r'"(OLLAMA_[A-Z_]+)"', git("show", f"{tag}:envconfig/config.go"))
        return {"architectures": carried and carried + own, "flags": settings}  # some tags do not carry llama.cpp

    tags = (tag for tag in git("tag").split() if re.fullmatch(r"v\d+\.\d+\.\d+", tag) and order(tag) >= (0, 3, 0))
    return {tag[1:]: partial(read, tag) for tag in tags}


def read_all(program: str, readers: dict[str, Callable[[], Names]]) -> dict[str, Names]:
    def read(version: str) -> Names:
        if not (kept := KEPT / f"{program}-{version}.json").exists():
            kept.write_text(json.dumps(readers[version]()))
            print(program, version, flush=True)
        names: Names = json.loads(kept.read_text())
        return names

    with ThreadPoolExecutor(3) as threads:
        return dict(zip(versions := sorted(readers, key=order), threads.map(read, versions), strict=True))


def spans(versions: list[str], having: set[str]) -> Iterator[str]:
    for has, stretch in groupby(versions, having.__contains__):
        if has:
            first, *others = stretch
            yield f"{first}..{others[-1] if others else first}"


def condensed(releases: dict[str, Names]) -> dict[str, dict[str, str]]:
    """By kind and name, the spans of releases that have it. Under "" stand all releases that were read."""
    found = {}
    for kind in sorted({kind for names in releases.values() for kind in names}):
        having = defaultdict(set)
        versions = [version for version, names in releases.items() if names.get(kind)]
        for version in versions:
            for name in releases[version][kind]:
                having[name].add(version)
        found[kind] = {"": " ".join(versions)} | {n: " ".join(spans(versions, having[n])) for n in sorted(having)}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ollama", type=Path, help="a clone of Ollama's repository; by default it is fetched")
    clone = parser.parse_args().ollama
    KEPT.mkdir(parents=True, exist_ok=True)
    if not clone:
        subprocess.run(["git", "init", "--quiet", "--bare", clone := KEPT / "ollama.git"], check=True)
        subprocess.run(["git", "-C", clone, "fetch", "--tags", "https://github.com/ollama/ollama"], check=True)
    programs = {package: read_all(package, on_pypi(package)) for package in PACKAGES}
    candidates: dict[str, set[str]] = defaultdict(set)
    for names in programs["llama-cpp-python"].values():
        for kind in names:
            candidates[kind].update(names[kind])
        del names["flags"]  # they are of the programs in its source, which it does not install
    programs["llama.cpp"] = read_all("llama.cpp", on_conda_forge(candidates))
    programs["ollama"] = read_all("ollama", in_ollamas_tags(clone))
    FILE.write_text(json.dumps({name: condensed(releases) for name, releases in programs.items()}, indent=0) + "\n")


if __name__ == "__main__":
    main()
