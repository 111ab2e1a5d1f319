"""Take what is private out of text that is about to be shared."""

import re
from collections.abc import Iterable

# "BOS token = 1" is a vocabulary's, and "tokens" and "tokenizer" are no secrets.
_SECRET = (
    r"(?:(?:api|access|secret|private|license)[-_ ]?key|(?<!sampled )token(?![a-z_]| += \d)|secret"
    r"|password|passwd|credential|authorization|account[-_ ]?id)[\w-]*"
)
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"?|'[^']*'?)"""
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HEX = "[0-9a-f]{1,4}"
_DOMAINS = "com|net|org|io|ai|dev|cloud|local|internal|lan|corp|edu|example|gov|app|uk|de|fr|nl|ch|eu|us|ca|jp|cn|ru|br"
_HOME = re.compile(r"""(?i)((?:/home|/Users|[A-Z]:[\\/]+Users)[\\/]+)([^\\/'"\n]+(?=[\\/])|[^\\/\s'"]+)""")
_MASKS = {
    rf"(?m)( (?:-p|--prompt|-sys|--system-prompt)[ =])(?:{_QUOTED}|.*?(?= --?[a-z]|$))": r"\1<prompt>",
    r"""(\b(?:prompt|tokens|eval|last): (?=["\[])|["'](?:prompt|content|\w+_template)["']: ?).*""": r"\1<prompt>",
    rf"(\bprompt=){_QUOTED}": r"\1<prompt>",
    r"(?m)^(\s*\d+: )?.*\S.*( \[end of text\])": r"\1<prompt>\2",
    r"""(://[^\s'"?]*)\?[^\s'"]+""": r"\1?<key>",
    rf"""(?i)({_SECRET}["']? *[=:] *["']?)(?:Bearer |Basic )?[^\s"',;&]+""": r"\1<key>",
    r"""((?:--api-key|--hf-token|-hft|Bearer)[ =]["']?)[^\s"',;&]+""": r"\1<key>",
    r"\b(?:sk-|hf_|gh[pousr]_|AKIA|ASIA|xox[bp]-|eyJ)[A-Za-z0-9_.-]{12,}|ssh-(?:rsa|ed25519) \S+": "<key>",
    r"(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\barn:aws\S+": "<id>",
    r"""\b([a-z][a-z0-9+]*://)[^/\s'"]+""": r"\1<host>",
    r"\b[\w.+-]+@[\w.-]+": "<user>@<host>",
    r"""((?:\bhost(?:name)?["']?[=:] ?|--host[ =])["']?)[^\s'",]+""": r"\1<host>",
    r"(\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-][\d:]+)? )(?!srv |slot )[\w.-]+( [\w.@/-]+(?:\[\d+\])?: )": r"\1<host>\2",
    rf"(?<![\w.])(?:{_OCTET}\.){{3}}{_OCTET}(?!\w|\.\d)": "<address>",
    rf"(?i)(?<![\w:])(?:(?:{_HEX}:){{7}}{_HEX}|(?:{_HEX}:){{1,6}}(?::{_HEX}){{1,6}})(?![\w:])": "<address>",
    rf"\b(?:[a-z0-9-]+\.)+(?:{_DOMAINS})\b(?!\.?\w)": "<host>",
    r"\b(?:[a-z0-9-]+\.)+(?!(?:cc|cpp|cu|cuh|go|py|rs|js):)[a-z]{2,}(?=:\d{2,5}\b)": "<host>",
}


def masked(text: str, users: Iterable[str] = (), prompts: Iterable[str] = ()) -> str:
    """`users` and `prompts` are known values, masked wherever they stand."""
    names = {*users, *home_users(text)}
    for prompt in prompts:
        text = text.replace(prompt, "<prompt>") if len(prompt) > 8 else text
    text = _HOME.sub(r"\1<user>", text)
    for pattern, replacement in _MASKS.items():
        text = re.sub(pattern, replacement, text)
    for name in names:
        text = re.sub(rf"(?<![A-Za-z0-9<]){re.escape(name)}(?![A-Za-z0-9])", "<user>", text) if len(name) > 2 else text
    return text


def home_users(text: str) -> set[str]:
    return {found[2] for found in _HOME.finditer(text)}
