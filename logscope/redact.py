"""Hide secrets and prompts, by the names, options and addresses around them."""

import re

# "BOS token = 1" is a vocabulary's, "#token: 7," a count, and "tokens" and "tokenizer" are no secrets.
_SECRET = (
    r"(?:(?:api|access|secret|private|license)[-_ ]?key|(?<!sampled )token(?![a-z_]| += \d|: \d{1,9},)|secret"
    r"|password|passwd|passphrase|credential|authorization|account[-_ ]?id)[\w-]*"
    r"|(?-i:(?<![A-Za-z])[A-Z0-9_]*_(?:KEYS?|PASS|PWD?|AUTH|DSN|PAT|SALT|WEBHOOK\w*))"
    r"|(?:account|shared|master|auth|client|signing|encryption|subscription|app)[-_]?key|(?<![a-z])(?:pwd|pass)(?=['\"]?=)"
)
_SCHEME = "(?:Bearer|Basic|Token|ApiKey|Api-Key|Key)"
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"?|'[^']*'?)"""
_KEYS = r"""[^\s"',;&]+(?:,[^\s"',;&=:]+(?![^\s"',;&]))*"""  # up to the next name=value
THEN = r"""(?:\\?["'], ?\\?|[ \t]+|=)"""  # between an option and its value: in a command, or in a list of arguments
_TOKEN_STARTS = (
    "sk-|hf_|gh[pousr]_|github_pat_|gl(?:pat|dt|rt|cbt|ptt|oas)-|AKIA|ASIA|AIza|ya29\\.|GOCSPX-|xox[abpr]-|eyJ"
    "|[sr]k_live_|gsk_|r8_|xai-|nvapi-|pplx-|pypi-|npm_|dckr_pat_|wandb_v1_|dop_v1_|hvs\\.|SG\\."
)
_SECRETS = {
    r"( … )\S+": r"\1<cut>",  # the rest of a word whose start, which may have named a secret, was left out
    rf"(?m)( (?:-p|--prompt|-sys|--system-prompt)[ =])(?:{_QUOTED}|.*?(?= --?[a-z]|$))": r"\1<prompt>",
    r"""(\b(?:prompt|tokens|eval|last): (?=["'\[])|["'](?:prompt|content|\w+_template)["']: ?).*""": r"\1<prompt>",
    rf"(\b(?:prompt|text)=){_QUOTED}": r"\1<prompt>",
    r"(?m)^(\s*\d+: )?.*\S.*( \[end of text\])": r"\1<prompt>\2",
    r"""(/[^\s'"?/]*)\?[\w.%\[\]-]+=[^\s'"]*""": r"\1?<key>",
    r"""(://)[^/\s'"@]+@""": r"\1<key>@",
    r"""(?i)(/(?:web)?hooks?(?:b2)?/|\.slack\.com/(?:services|workflows|triggers)/|(?<![\w/])/services/(?=T)|/bot(?=\d+:))[^\s'"]+""": r"\1<key>",  # noqa: E501
    rf"""((?<![\w-])(?:-u|--user|--proxy-user){THEN}["']?)[^\s:"']+:[^\s"']+""": r"\1<key>",
    r"""(\b(?:wandb|huggingface-cli|hf auth|vault|ngc) login(?: --[a-z-]+)* |\bsshpass -p ?)[^\s"'-][^\s"']*""": r"\1<key>",  # noqa: E501
    r"""(\b(?:docker|podman|helm registry|az) login\b.*? -p[ =]?|\bmysql\b.*? -p|\bredis-cli\b.*? -a )[^\s"']+""": r"\1<key>",  # noqa: E501
    r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----).*?(?=-----END|\Z)": r"\1<key>",
    r"(?i)(\b(?:api key|key|token) (?:provided|is|was): ?)[\w*-]{16,}": r"\1<key>",
    # There may be several keys: llama.cpp takes them with commas, vLLM with spaces, and prints them as a list.
    rf"""(--api[-_]key{THEN})(?:{_QUOTED}|[^\s"']+(?: (?![-|&<>]|2>)[^\s"']+)*)""": r"\1<key>",
    r"""(?i)(api[-_]keys?["']? *[=:] *)\[[^\]]*\]?""": r"\1<key>",
    r"""(?i)(\bcookie["']? *: *|\bauthorization\W+(?=(?:Digest|AWS4-\S+|NTLM|Negotiate) )).+""": r"\1<key>",
    rf"""(?i)((?:{_SECRET})\\?["']? *[=:] *\\?["']?)(?:{_SCHEME} +)?{_KEYS}""": r"\1<key>",
    rf"""((?:--(?:hf[-_])?token|--password|-hft|Bearer){THEN}["']?)[^\s"',;&]+""": r"\1<key>",
    r"""(?i)([?&](?:amp;)?(?:key|sig|signature|auth|code)=)[^\s"'&]+""": r"\1<key>",
    rf"\b(?:{_TOKEN_STARTS})[A-Za-z0-9_.-]{{12,}}|ssh-(?:rsa|ed25519) \S+": "<key>",
}


def redacted(text: str) -> str:
    for pattern, replacement in _SECRETS.items():
        text = re.sub(pattern, replacement, text)
    return text
