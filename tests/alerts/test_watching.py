"""Each new finding of a watched log is told once."""

import json
import shutil
import signal
import subprocess

import psutil
import pytest

from logscope.alerts import command, watching
from logscope.alerts.storms import FIRST_HOLD_S, LONGEST_SETTLE_S, UNFINISHED_S
from logscope.ingest.watch import Watcher
from logscope.tables.core import Finding
from tests.helpers import COMMAND, run, sample, wait_until

STARTED = "Running pipeline stage Build\n"


def failed(error="Oops('x')"):
    return f"clean up pipeline due to error={error}\n"


def append(path, text):
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        file.write(text)


class Watch:
    """The real watcher and alerter, on a clock that the test moves."""

    def __init__(self, database, folder, monkeypatch):
        self.folder, self.now = folder, 0.0
        monkeypatch.setattr(watching, "monotonic", lambda: self.now)
        folder.mkdir()
        database.ingest()
        self.watcher = Watcher(database.path, [str(folder)], "polars")
        self.alerter = watching.Alerter(database.path, [str(folder)])

    def write(self, name, text):
        append(self.folder / name, text)
        return self.alerter.after(self.watcher.poll())

    def after(self, seconds=LONGEST_SETTLE_S):
        self.now += seconds
        self.alerter.tell_due((told := []).append)
        return told

    def restart(self):
        """As after a kill: nothing is left but the database."""
        self.watcher = Watcher(self.watcher.database, self.watcher.paths, "polars")
        self.alerter = watching.Alerter(self.watcher.database, self.watcher.paths)
        self.alerter.after(self.watcher.poll())


@pytest.fixture
def watch(db, tmp_path, monkeypatch):
    watch = Watch(db, tmp_path / "logs", monkeypatch)
    yield watch
    watch.watcher.close()


def test_a_step_counts_the_files_as_they_stand(watch):
    watch.write("a.log", STARTED)
    step = watch.write("a.log", failed())
    assert (step.files, step.runs, step.failed_runs, step.lines) == (1, 1, 1, 2)


def test_a_failure_is_told_once_through_its_stages_further_attempts(watch):
    watch.write("a.log", STARTED + failed())
    (alert,) = watch.after()
    assert (alert.severity, alert.line_no, alert.path) == ("failure", 2, str(watch.folder / "a.log"))
    for text in (STARTED, failed(), "more\n"):
        watch.write("a.log", text)
        assert watch.after(10 * FIRST_HOLD_S) == []


def test_a_storm_is_one_alert_with_a_count(watch):
    for number in range(2):
        append(watch.folder / f"{number}.log", f"submission_id: s{number}\n{STARTED}{failed(f'Oops({number})')}")
    watch.write("other.log", STARTED + failed("Other('thing')"))
    assert sorted((alert.occurrences, alert.runs) for alert in watch.after()) == [(1, 1), (2, 2)]


def test_a_copy_a_rotation_and_another_watchers_logs_are_no_news(watch, db, write):
    text = sample("b9222-cli-oom.log")
    watch.write("server.log", text)
    assert "oom" in [alert.kind for alert in watch.after()]
    watch.write("a-copy.log", text)
    (watch.folder / "server.log").rename(watch.folder / "server.log.1")
    db.ingest(write(STARTED + failed(), "elsewhere/b.log"))
    watch.write("server.log", "starting\n")
    assert watch.after(10 * FIRST_HOLD_S) == []


@pytest.mark.parametrize("rotate", [shutil.move, shutil.copy])
def test_after_a_rotation_an_alert_names_the_line_in_the_new_file(watch, rotate):
    log = watch.folder / "a.log"
    watch.write("a.log", STARTED)
    watch.write("a.log", failed() + "Running pipeline stage Test\n")
    assert len(watch.after()) == 1
    rotate(log, watch.folder / "a.log.1")
    log.write_text("")
    watch.write("a.log", "run pipeline stage %s\n")
    watch.write("a.log", failed("Other('thing')"))
    (alert,) = watch.after(10 * FIRST_HOLD_S)
    assert "Test failed: Other" in alert.message and f" {log}:2 " in str(alert)


def test_a_log_that_stops_in_the_middle_is_told_only_if_it_stays_so(watch):
    unfinished = STARTED + "Traceback (most recent call last):\nValueError: no\n" + "run pipeline stage %s\n" * 30
    append(watch.folder / "a.log", unfinished)
    watch.write("b.log", f"submission_id: b\n{unfinished}")
    assert watch.after() == []
    watch.write("b.log", "Pipeline stage Build completed in 1.0s\n")
    assert [(alert.severity, alert.runs) for alert in watch.after(UNFINISHED_S)] == [("warning", 1)]


def test_a_busy_server_raises_no_alert_for_its_requests_in_flight(watch):
    lines = sample("b9222-server-parallel.log").splitlines(keepends=True)
    kinds = []
    for start in range(0, len(lines), 50):
        watch.write("server.log", "".join(lines[start : start + 50]))
        kinds += [alert.kind for alert in watch.after(UNFINISHED_S / 2)]
    assert "unfinished_requests" not in kinds and len(kinds) == len(set(kinds))
    launch = next(number for number, line in enumerate(lines) if "processing task" in line)
    watch.write("killed.log", "another server\n" + "".join(lines[: launch + 1]))
    assert "unfinished_requests" not in [alert.kind for alert in watch.after()]
    assert "unfinished_requests" in [alert.kind for alert in watch.after(UNFINISHED_S)]


def test_an_alert_is_one_line_and_shows_the_note(watch, db, write):
    db.note(write(f"submission_id: old\n{STARTED}{failed()}"), "ticket 7\nask ops")
    watch.write("a.log", STARTED + failed())
    (alert,) = watch.after()
    assert str(alert).endswith("Known: ticket 7 ask ops") and f"a.log:2 run {alert.run_id}" in str(alert)


def test_a_command_that_hangs_or_fails_is_reported(watch, tmp_path, monkeypatch, caplog):
    watch.write("a.log", STARTED + failed())
    (alert,) = watch.after()
    command.run("exit 3", alert)
    monkeypatch.setattr(command, "TIME_LIMIT_S", 1)
    command.run(f"sleep 600 & echo $! > {tmp_path}/pid; wait", alert)
    assert "exited with status 3" in caplog.text and "was stopped after" in caplog.text
    child = int((tmp_path / "pid").read_text())
    wait_until(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE)


def test_the_command_alerts_once_and_not_again_after_a_restart(db, tmp_path, spawn):
    log, received = tmp_path / "logs/a.log", tmp_path / "received"
    append(log, STARTED)

    def one_session(text):
        words = ("ingest", "--watch", log.parent, "--format", "jsonl", "--on-failure", f"tee -a {received}; exit 1")
        process = spawn(*COMMAND, *words, "--db", db.path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=tmp_path)
        append(log, text)
        first = json.loads(process.stdout.readline())
        process.send_signal(signal.SIGTERM)
        rest, said = process.communicate()
        assert (rest, process.returncode) == (b"", 0)
        return first, said.decode()

    first, said = one_session(failed("Oops('$(touch ran) `touch ran`')"))
    assert first.keys() >= set(Finding.__dataclass_fields__) and "$(touch ran)" in first["message"]
    assert "exited with status 1" in said and "Stored 1 file: 1 run, 1 failed" in said
    second, _ = one_session("Running pipeline stage Test\n" + failed("Other('thing')"))
    assert "Other" in second["message"] and not (tmp_path / "ran").exists()
    assert [json.loads(line) for line in received.read_text().splitlines()] == [first, second]


def test_alert_options_need_watch(db, write):
    words = ("ingest", write(STARTED), "--db", db.path)
    assert "needs --watch" in run(*words, "--on-failure", "true").stderr
    assert run(*words, "--format", "jsonl").returncode == 2


def test_a_failure_that_was_stored_just_before_a_kill_is_told_after_it_and_once(watch):
    watch.write("a.log", STARTED + failed())
    watch.restart()
    assert len(watch.after()) == 1
    watch.restart()
    assert watch.after() == []


def test_a_failure_that_another_command_stored_first_is_told(watch, db):
    append(watch.folder / "a.log", STARTED + failed())
    db.explain(shutil.copy(watch.folder / "a.log", watch.folder.parent / "0.log"))
    db.explain(watch.folder / "a.log")
    watch.watcher.poll(review=watch.alerter.after)
    assert len(watch.after()) == 1


def test_two_watchers_tell_a_failure_once(watch, db):
    second = watching.Alerter(db.path, [str(watch.folder / "a.log")])
    second.after(watch.write("a.log", STARTED + failed()))
    told = watch.after()
    second.tell_due(told.append)
    assert len(told) == 1


def test_a_crash_in_a_file_that_is_rotated_at_once_is_told(watch, db):
    log = watch.folder / "a.log"
    watch.watcher, watch.alerter = Watcher(db.path, [str(log)], "polars"), watching.Alerter(db.path, [str(log)])
    watch.write("a.log", "submission_id: one\n" + STARTED)
    append(log, failed())
    log.rename(f"{log}.1")
    watch.write("a.log", "submission_id: two\n" + STARTED)
    assert [alert.name for alert in watch.after()] == ["one"]


@pytest.mark.parametrize("mask", [True, False])
def test_an_alert_hides_secrets_and_keeps_hosts(watch, db, mask):
    watch.alerter = watching.Alerter(db.path, [str(watch.folder)], mask=mask)
    watch.write("a.log", STARTED + failed("Oops('/home/jdoe/m at db.corp.example with DB_PASS=hunter22')"))
    (alert,) = watch.after()
    assert "/home/jdoe/m at db.corp.example" in alert.message and ("hunter22" in alert.as_json()) != mask
