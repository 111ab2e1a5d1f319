"""A report leaks nothing ordinary, in whatever form its log was kept."""

import json

import pytest

from logscope.answers.mask import Masking
from logscope.diagnose.findings import quote
from tests.parse.test_exports import ENTRIES, EXPORTS

masked = Masking()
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


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("open /home/jdoe/m.gguf, owned by jdoe", "jdoe"),
        (r"open C:\Users\Jay Doe\m.gguf", "Doe"),
        ("HTTPConnectionPool(host='gpu7', port=80)", "gpu7"),
        ("see https://models.example.com/x", "models.example"),
        ("Dec 25 07:01:35 rack12 ollama[1]: failed", "rack12"),
        ("from 192.0.2.10 and 2001:db8::1", "192.0.2"),
        ("from 2001:db8::1", "db8"),
        ("login using token=abcdef and with password: hunter2", "abcdef"),
        ("AWS_SECRET_ACCESS_KEY=abcdef", "abcdef"),
        ("GET https://a.example.com/x?sig=abcdef", "abcdef"),
        ("no route to svc.cluster.local.", "cluster"),
        ("no route to gpu7.acme.se:8080", "acme"),
        ("denied for arn:aws:iam::123456789012:user/x", "123456"),
        ("llama-server --api-key hunter2", "hunter2"),
        ("HF_TOKEN=abc123 Authorization: Bearer xyz789", "xyz789"),
        ("Account ID: 12345678-1234-1234-1234-123456789abc", "1234"),
        ('./main -p "my diary" -n 5', "diary"),
        ("./main -p my diary -n 5", "diary"),
    ],
)
def test_masking(text, secret):
    assert secret not in masked(text)


def test_masking_leaves_figures_alone():
    text = "0.00.350.480 E alloc: failed to allocate 21976.88 MB for 691 tokens, BOS token = 1, version 14.3.0"
    assert masked(text) == text


SECRETS = [
    "Max retries exceeded with url: /m.bin?X-Amz-Expires=604800&X-Amz-Signature=@ (Caused by it)",
    "for url: https://discord.com/api/webhooks/1234567890/@",
    "POST https://hooks.slack.com/services/T01/B01/@",
    "bad env {'OPENAI_KEY': '@'}",
    '{"log": "{\\"DB_PASS\\": \\"@\\"}"}',
    "AccountName=a;AccountKey=@==;",
    "curl -u jdoe:@ localhost",
    "wandb login --relogin @",
    "postgres://jdoe:@" + "\x40db/x",
    "Server=db;Pwd=@;",
    "docker login -u jdoe -p @",
    "Incorrect API key provided: @",
]
USERS_TEXT = [
    "Failed to parse input at pos 12: Dear @",
    "Invalid diff: '@' not found",
    "must be escaped; last read: '@",
    "Field required [type=missing, input_value={'a': '@'}]",
    quote("x " * 100 + "last read: " + "Jane @ " * 100),
    quote("x " * 100 + "DB_PASS=" + "a" * 150 + "@"),
]


@pytest.mark.parametrize("form", SECRETS + USERS_TEXT)
@pytest.mark.parametrize("masking", [Masking(), Masking(for_operators=True)])
def test_secrets_and_users_text_are_hidden_from_everyone(form, masking):
    assert SECRET not in masking(form.replace("@", SECRET, 1 if "://jdoe" in form else -1))


def test_a_private_field_of_a_users_grammar_is_masked(db, write):
    grammar = '//! failure\nrefusal: "no answer for" tenant "who asked" asked\ntenant: WORD\n//! private\nasked: TEXT\n'
    db.ingest(log := write("no answer for acme who asked about Jane\n"), grammars=[write(grammar, "mine.lark")])
    assert "acme who asked <prompt>" in db.report(log) and "Jane" not in db.report(log)
    assert "Jane" in db.report(log, mask=False)
