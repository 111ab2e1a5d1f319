"""A report leaks nothing ordinary, in whatever form its log was kept."""

import json

import pytest

from logscope.answers.mask import masked
from tests.parse.test_exports import ENTRIES, EXPORTS

SECRET = "zq" + "7x" * 12


@pytest.mark.parametrize(
    "form",
    [
        '{"_HOSTNAME":"@","MESSAGE":"x"}',
        '"_HOSTNAME" : "@",',
        "_HOSTNAME=@",
        "<14>1 2026-12-25T07:01:35Z @ llama 812 - - main: failed",
        "Sun 2026-12-20 07:01:35 CET @ llama.service[812]: failed",
        "[    5.037000 <    0.037000 >] @ llama[812]: failed",
        "1797750095.037000 @ llama[812]: failed",
        "llama-server --rpc @:50052,@:50053 -ngl 99",
        "load_tensors: RPC[@:50052] model buffer size = 1 MiB",
        "llama_model_load_from_file_impl: using device RPC0 (@:50052) - 1 MiB free",
        "Failed to connect to @:7000",
        "| llama 7B | RPC | 99 | @:50052 |",
        "['llama-server', '--rpc', '@:7000']",
        '{"log": "{\\"_HOSTNAME\\":\\"@\\"}"}',
        "Linux @ 5.15.0-67-generic #74-Ubuntu SMP",
        "/media/@/disk/m.gguf",
        "/run/media/@/disk/m.gguf",
        "/scratch/@/m.gguf",
        "/scratch/users/@/m.gguf",
        "llama-server --api-key a,@ -c 5",
        "vllm serve m --api-key a @ --port 1",
        "server --api_key @",
        "server --api-key   @",
        '["llama-server", "--api-key", "a,@"]',
        "hf download --token @",
        "args: {'api_key': ['a', '@']}",
        "LLAMA_API_KEY=a,@",
        "Authorization: Token @",
        'Authorization: Digest username="a", response="@"',
        "Set-Cookie: theme=dark; session=@",
        "{'cookie': 'session=@'}",
        'llama-server --rpc "a:7000, @:7001" -ngl 99',
        "GET /v1/models?key=@ 200",
        "POST /v1beta?alt=sse&key=@",
        *(f"with {start}@" for start in ("github" + "_pat_", "gl" + "pat-", "AI" + "za", "ya" + "29.")),
    ],
)
def test_what_is_masked(form):
    assert SECRET not in masked(form.replace("@", SECRET))


def test_a_journals_bytes_are_masked_as_text():
    assert masked(json.dumps({"MESSAGE": list(b"open /home/jdoe/m")})) == '{"MESSAGE": "open /home/<user>/m"}'


def test_a_user_named_like_the_program_is_masked_only_in_the_path():
    text = "llama_model_load: /home/llama/llama.cpp/m.gguf, arch = llama; -c 5 --api-key k -ngl 9"
    assert masked(text) == text.replace("home/llama", "home/<user>").replace("key k", "key <key>")


def test_an_exports_host_column(db, write):
    report = db.report(write(EXPORTS["datadog csv"](ENTRIES).replace("i-0", SECRET)))
    assert "insufficient memory" in report and SECRET not in report
