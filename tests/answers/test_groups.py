"""One problem is one group; notes stay on it; many runs are told by their groups."""

import json
import shutil

import pytest

import logscope
from logscope.diagnose import findings
from logscope.diagnose.fingerprint import shape_of
from tests.helpers import SAMPLES, id_of, rows, run, sample

SAME = [
    ("Tried to allocate {}. GPU 0 has {} free.", ("1.25 GiB", "12 MiB"), ("320.00 MiB", "0 bytes")),
    ("timed out after {} ({} done)", ("30s", "5%"), ("1.5 minutes", "99.5%")),
    ("cannot open {} or '{}'", ("/srv/a/b.gguf", "/home/a b/c"), (r"C:\models\x.bin", "model.safetensors")),
    ("cannot remove {} in {}", ("tmpab_cdefg", "./x"), ("tmp8z1k0q2w", "~/y/z")),
    ("no route to {}:{}", ("10.0.0.1", "80"), ("gpu-7.example.com", "8080")),
    ("no route to {} from {}", ("2001:db8::1", "a@b.org"), ("192.0.2.7", "root@gpu7")),
    ("GET {} failed at {}", ("https://a.example/x?y=1", "0x7f00aa"), ("http://10.0.0.1:80/z", "0xdeadbeef00")),
    ("request {} of pod {} lost", ("123e4567-e89b-12d3-a456-426614174000", "web-6d4cf-x2z"), ("a3f9c2d1", "db-0")),
    ("denied, request_id={} at {}", ("abcdefgh", "2026-01-02T03:04:05Z"), ("Zyx9", "Mon, 5 Jan 2026 10:00:00")),
    ("shape {} does not match {}", ("[1, 2, 3]", "(4, 5)"), ("[4096]", "(1, 2, 3)")),
    ("error: {} tokens exceed {}", (512, 256), (700, 512)),
    ("user '{}' has no {}", ("alice", "model_v1"), ("bob", "other-model")),
    ("Out of memory. {}Try {}.", ("Process 1 has 2 GiB. ", 1), ("Process 7 has 9 MiB. Process 8 has 1 GiB. ", 2)),
]
DIFFERENT = [
    ("requests.exceptions.{}: failed", "ConnectionError", "HTTPError"),
    ("kubernetes.exceptions.{}: no", "NotFound", "Forbidden"),
    ("CUDA error {} at a.cu:1", "2", "700"),
    ("OSError: [Errno {}]", "28", "13"),
    ("the job ended with exit code {}", "137", "1"),
    ("exit status {}", "0xc0000005", "0xc0000409"),
    ("killed by signal {}", "9", "11"),
    ("{} Client Error for url: https://example.com/x", "401", "404"),
    ("DeploymentError('{}')", "timeout", "refused"),
    ("KeyError: '{}'", "rope_scaling", "vocab_size"),
    ("No module named '{}'", "torch", "flash_attn"),
    ("ggml.c:12: GGML_ASSERT({}) failed", "ne00 == ne10", "ne01 == ne11"),
    ("{}: failed", "load_tensors", "load_vocab"),
    ("invalid argument: {}", "--flash-attn", "--no-mmap"),
    ("CUDA error: {}", "out of memory", "an illegal memory access was encountered"),
    ("cannot open /a/b: {}", "Permission denied", "No such file or directory"),
    ("OSError('/a/b: {}')", "disk full", "no access"),
]


@pytest.mark.parametrize(("error", "one", "other"), SAME)
def test_what_varies_does_not_split_a_group(error, one, other):
    assert shape_of(error.format(*one)) == shape_of(error.format(*other))


@pytest.mark.parametrize(("error", "one", "other"), DIFFERENT)
def test_different_errors_do_not_merge(error, one, other):
    assert shape_of(error.format(one)) != shape_of(error.format(other))


def submission(number, error=None):
    ending = f"clean up pipeline due to error={error}" if error else "Pipeline stage Build completed in 5s"
    return (
        f"submission_id: s{number}\ntimestamp: 2026-01-01T00:{number:02d}:00+00:00\nmodel_repo: m/{number % 2}\n"
        f"gpu_counts: {{'L40S': 1}}\nRunning pipeline stage Build\n{ending}\n"
    )


@pytest.fixture(scope="module")
def nine_runs(tmp_path_factory):
    logs = tmp_path_factory.mktemp("logs")
    errors = [*(f"RuntimeError('CUDA out of memory: {n + 1} GiB')" for n in range(5)), *["Oops('no')"] * 2, None, None]
    for number, error in enumerate(errors):
        (logs / f"{number}.log").write_text(submission(number, error))
    database = logscope.open(tmp_path_factory.mktemp("stored") / "nine.duckdb")
    database.ingest(logs)
    return logs, database.path


@pytest.fixture
def folder(db, nine_runs):
    """The logs, which `db` then holds."""
    shutil.copy(nine_runs[1], db.path)
    return nine_runs[0]


def test_a_group_says_only_what_is_true_of_all_or_marks_an_example(db, folder):
    query = "SELECT runs, stage, models, gpus, starts_with(message, 'For example: ') FROM failure_groups ORDER BY runs"
    assert rows(db, query) == [
        (2, "Build", ["m/0", "m/1"], ["L40S"], False),
        (5, "Build", ["m/0", "m/1"], ["L40S"], True),
    ]
    assert rows(db, "SELECT category FROM failure_groups WHERE runs = 5") == [("oom",)]
    assert db.runs()["category"].to_list().count("oom") == 5
    assert db.runs(outcome="failed").select("stage", "gpu").unique().rows() == [("Build", "L40S")]


@pytest.mark.parametrize(("command", "mark"), [("explain", "(pipeline run "), ("report", "## Run ")])
def test_many_runs_lead_with_a_summary_and_show_one_of_each_group(db, folder, command, mark):
    text = run(command, folder, "--db", db.path).stdout
    assert "9 runs: 7 failed, 2 succeeded." in text.splitlines()[0] and text.count(mark) == 3
    assert run(command, folder, "--all", "--db", db.path).stdout.count(mark) == 9
    whole = json.loads(run(command, folder, "--format", "json", "--db", db.path).stdout)
    assert (len(whole) if command == "explain" else whole["markdown"].count(mark)) == 9


def test_a_fingerprint_is_explained(db, folder):
    fingerprint = db.explain("s0")[0].root_cause.fingerprint
    assert sorted(e.name for e in db.explain(fingerprint[:8])) == ["s0", "s1", "s2", "s3", "s4"]
    assert len(db.explain(fingerprint[:6])) == 5
    with pytest.raises(logscope.LogscopeError, match="no such run"):
        db.explain(fingerprint[:5])
    text = run("explain", fingerprint, "--db", db.path).stdout
    assert "5 runs: 5 failed." in text and "GPU: L40S (5)." in text and text.count("Root cause") == 1


def test_a_note_is_shown_replaced_and_removed(db, folder):
    where = ("--db", db.path)
    assert run("note", "s0", "first", *where).returncode == 0
    fingerprint = db.note("s1", "ticket 7")
    assert db.notes().select("fingerprint", "note", "runs").rows() == [(fingerprint, "ticket 7", 5)]
    for words in (("explain", "s4"), ("report", "s4"), ("explain", folder), ("digest",), ("note",)):
        assert "ticket 7" in run(*words, *where).stdout
    assert db.explain("s5")[0].root_cause.note is None
    assert run("note", fingerprint, "--remove", *where).returncode == 0
    assert rows(db, "FROM notes") == []


def test_what_cannot_take_a_note(db, folder):
    refusals = {"s8": "no failure", folder: "several failures", "0123456789ab": "no such run"}
    for failure, cause in refusals.items():
        with pytest.raises(logscope.LogscopeError, match=cause):
            db.note(failure, "x")
    assert "needs some text" in run("note", "s0", " ", "--db", db.path).stderr
    assert "has no note" in run("note", "s0", "--remove", "--db", db.path).stderr
    assert run("note", "s0", "--db", db.path).returncode == 2


def test_a_note_survives_new_fingerprints_export_and_its_own_log(db, folder, monkeypatch, tmp_path):
    old, fingerprint_of = db.note("s0", "known"), findings._fingerprint
    monkeypatch.setattr(findings, "_fingerprint", lambda *parts: fingerprint_of(*parts)[::-1])
    db.reparse()
    assert db.notes().select("fingerprint", "runs").rows() == [(old[::-1], 5)]
    db.forget("s0")
    monkeypatch.undo()
    db.reparse()
    db.export(tmp_path / "export")
    notes = {e.name: e.root_cause.note for e in logscope.open(tmp_path / "export").explain(old)}
    assert notes == dict.fromkeys(["s1", "s2", "s3", "s4"], "known")


def test_a_note_waits_for_its_failure_to_return(db):
    log = SAMPLES / "b9222-cli-oom.log"
    db.note(log, "too much context")
    db.forget(id_of(db, log.name))
    assert db.notes()["runs"].to_list() == [0]
    assert db.explain(log)[0].root_cause.note == "too much context"


def test_groups_that_merge_keep_both_notes(db, folder, monkeypatch):
    db.note("s0", "one")
    db.note("s5", "two")
    monkeypatch.setattr(findings, "_fingerprint", lambda *_: "a" * 12)
    db.reparse()
    assert db.explain("s3")[0].root_cause.note == "one\ntwo"


@pytest.mark.parametrize("command", ["explain", "report"])
def test_a_server_that_went_on_leads_with_its_failed_requests(db, write, command):
    refusal = "srv    send_error: task id = 9{}, error: Prompt contains invalid tokens\n"
    log = sample("b9222-server-parallel.log").splitlines(keepends=True)
    ends = [number for number, line in enumerate(log) if "stop processing" in line]
    for number in reversed(ends[:2]):
        log.insert(number + 1, refusal.format(number))
    path = write("".join(log))
    text = run(command, path, "--db", db.path).stdout
    assert "succeeded with failed requests" in text.splitlines()[0].lower()
    assert text.index("Failed requests") < text.index("(2 times)") < text.index("Warning")
    root = json.loads(run("explain", path, "--format", "json", "--db", db.path).stdout)[0]["root_cause"]
    assert (root["scope"], root["occurrences"]) == ("request", 2)
