"""The Python API: one class, with a method for each command.

What only some commands need is imported inside them, so that the others start quickly.
"""

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

import polars as pl

from logscope.answers import compare, explain, forgetting, lookup, notes, report, spans, unparsed
from logscope.answers.digest.items import Digest
from logscope.answers.mask import Masking
from logscope.answers.times import When, moment
from logscope.errors import LogscopeError, how_to_install
from logscope.families import FAMILY_OF
from logscope.ingest.summary import SHOWN_WITHIN_LINES, IngestSummary, nothing_in, notices_of
from logscope.ingest.upgrade import up_to_date
from logscope.parse import zones
from logscope.replay.request import PathLike, Request
from logscope.safe_text import printable
from logscope.sources.decode import checked_encoding
from logscope.sources.files import File, expanded, find_logs
from logscope.store import connect, folder
from logscope.store.reader import Parameters, Reader
from logscope.store.writer import writing
from logscope.tables.core import Run

if TYPE_CHECKING:
    from logscope.alerts.storms import Alert
    from logscope.answers.profile import Profile
    from logscope.replay.bisection import BisectResult
    from logscope.replay.failed import FailedReplays
    from logscope.replay.results import ReplayResult
    from logscope.replay.tune import TuneResult

P = ParamSpec("P")
T = TypeVar("T")
Progress = Callable[[int, int], None]
_RUNS_SENT_AT_ONCE = 500
_log = logging.getLogger("logscope")


def _silent(*_: object) -> None:
    pass


class Database:
    """Holds no connection: each call opens the file and closes it again.

    Where a method takes a `run`, that is a run id or its unique prefix, a run's name, or the path
    of a log, which is ingested first.
    """

    def __init__(self, path: PathLike, *, is_named: bool = True) -> None:
        name, self._is_named = os.fspath(path), is_named
        self._remove_scratch: Callable[[], object] = _silent
        if name == ":memory:":
            # Each call opens the database anew, and replay's workers are other processes, so it is a file after all.
            scratch = tempfile.mkdtemp(prefix="logscope-")
            self._remove_scratch = weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
            name = os.path.join(scratch, "memory.duckdb")
            connect.create(name)
        self._names_a_folder = name.endswith(("/", os.sep))
        self.path = _absolute(name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._remove_scratch()

    def ingest(
        self,
        *paths: PathLike | Iterable[PathLike],
        grammars: Sequence[PathLike] = (),
        engine: str = "polars",
        encoding: str | None = None,
        tz: str | None = None,
        jobs: int | None = None,
        watch: bool = False,
        cluster: str | None = None,
        progress: Progress = _silent,
        on_change: Callable[[IngestSummary], None] = _silent,
        on_alert: "Callable[[Alert], None]" = _silent,
        on_failure: str | None = None,
        mask: bool = True,
    ) -> IngestSummary:
        """Parse and store files and folders; "-" is stdin. A refused file is listed in `errors`.

        Paths may hold `~` and patterns such as `logs/**/*.log`. `encoding` is for what is not UTF-8, UTF-16 or
        Windows-1252. `jobs` is the number of processes that parse small files; by default one for each core, up to 8.
        `tz` is the zone of the stamps that name none.

        `progress` gets the bytes done and their total. With `watch` it runs until interrupted, and
        calls `on_change` after each step, and `on_alert`, from another thread, for each new failure or warning.
        `on_failure` is a shell command that gets each failure's alert as JSON on stdin. Alerts hide secrets and
        users' text, unless `mask` is false.
        """
        from logscope.alerts import watching
        from logscope.ingest import cluster as on_cluster
        from logscope.ingest import local
        from logscope.ingest.watch import Watcher

        _check_choice("engine", engine, "polars", "lark")
        given, added, errors = _flattened(paths), local.read_grammars(_flattened(grammars)), list[str]()
        encoding = checked_encoding(encoding) if encoding else None
        tz = zones.given(tz)
        if jobs is not None and (jobs < 1 or watch or cluster):
            raise LogscopeError("--jobs is 1 or more, and is not for --watch or --cluster")
        if cluster and watch:
            raise LogscopeError("--watch and --cluster do not go together")
        if on_failure is not None and not watch:
            raise LogscopeError("--on-failure needs --watch")
        if cluster:
            files = find_logs(self.path, given, errors)
            summary = on_cluster.ingest(self.path, files, added, cluster, engine, progress, encoding, tz)
        else:
            self._prepare("ingest without --cluster")
            notices = local.add_grammars(self.path, added, engine, progress)
            if watch:
                watcher = Watcher(self.path, given, engine, encoding, tz)
                return watching.watch(watcher, progress, on_change, on_alert, on_failure, mask=mask)
            files = find_logs(self.path, given, errors)
            summary = local.ingest(self.path, files, engine, progress, encoding, tz=tz, jobs=jobs).summary
            summary.notices[:0] = notices
        summary.notices[:0] = local.matches_of(self.path, added)
        summary.errors[:0] = errors
        return summary

    def run(
        self,
        command: Sequence[PathLike],
        *,
        log: PathLike | None = None,
        on_failure: str | None = None,
        mask: bool = True,
    ) -> int:
        """Run a program with its arguments, and keep and store its log. Returns its exit status."""
        from logscope.capture import session

        if isinstance(command, str) or not command:
            raise LogscopeError("command is a list: a program and its arguments")
        return session.run(_flattened(command), (log and os.fspath(log)) or None, self.path, on_failure, mask=mask)

    def ingest_bytes(self, name: str, data: bytes) -> list[str]:
        """Store a log that is no file here, under the path `<upload>/NAME`. Returns its runs' ids."""
        self._check_writable("adding a log")
        upload = File(f"<upload>/{name}", named=True, size=len(data), data=data)
        return self._ask(lookup.by_sources, self._store([upload], []))

    def export(
        self,
        directory: PathLike | None = None,
        *,
        otlp: str | None = None,
        since: When | None = None,
        mask: bool = True,
    ) -> int | None:
        """Write every table as Parquet, into a new or empty folder.

        Or send the runs as traces to the collector at `otlp`, masked like alerts, and return the number of spans.
        """
        if otlp is not None and directory is None:
            return self._send_traces(otlp, since, mask=mask)
        if directory is None or otlp is not None or since is not None:
            raise LogscopeError("export takes either a folder, or --otlp URL and optionally --since")
        self._upgrade()
        folder.export(self.path, _absolute(directory))
        return None

    def reparse(self, *, engine: str = "polars", tz: str | None = None, progress: Progress = _silent) -> IngestSummary:
        """Derive every table again from the stored text. Replays stay, and without `tz` so does each log's zone."""
        from logscope.ingest import local

        _check_choice("engine", engine, "polars", "lark")
        self._check_writable("reparse")
        return local.reparse(self.path, engine, progress, tz=tz)

    def forget(
        self,
        run: PathLike | None = None,
        *,
        before: When | None = None,
        yes: bool = True,
        ask: Callable[[forgetting.Forgetting], bool] | None = None,
    ) -> str:
        """Delete the log that holds a run, the logs in a folder, or those that end `before`. Returns their paths.

        Their runs and replays go too. Without `yes` it is an error if that is more than the run named. `ask` is shown
        what will go, and decides in place of `yes`.
        """
        self._check_writable("forget")
        if run is None and before is None:
            raise LogscopeError("forget takes a run, a log or a folder, or --before TIME")
        name, limit = None if run is None else os.fspath(run), moment(before, "before")
        doomed = self._ask(forgetting.plan, name, name and _absolute(name), limit)
        if not doomed.source_ids:
            return ""
        if not (ask(doomed) if ask else yes or doomed.is_as_named):
            raise LogscopeError("nothing was forgotten" + ("" if ask else f"; pass yes=True to forget {doomed}"))
        with writing(self.path) as writer:
            writer.forget(doomed.source_ids, limit, doomed.dated)
            writer.compact()
        return "\n".join(doomed.paths)

    def dashboard(self, *, port: int = 8501, host: str = "127.0.0.1", allow_writes: bool = False) -> None:
        """Serve the app until interrupted. Off loopback it is read-only, unless `allow_writes`."""
        from logscope.app.serve import serve

        self._upgrade() if os.path.isdir(self.path) else self.ingest()
        serve(self.path, host, port, allow_writes)

    def sql(
        self,
        query: str,
        parameters: Parameters = (),
        *,
        limit: int | None = None,
        timeout_s: float = 60,
        frames: Mapping[str, Any] | None = None,
    ) -> pl.DataFrame:
        """One read-only SELECT. It cannot read or write other files.

        `frames` are your own Polars, pandas or Arrow tables, by the names that the query gives them.
        """
        with up_to_date(self.path) as reader, reader.joined_by(frames or {}):
            return reader.select(query, parameters, limit, timeout_s)

    def runs(self, *, outcome: str | None = None, kind: str | None = None, since: When | None = None) -> pl.DataFrame:
        """Runs, the newest first, each with the kind of its root cause. `since` leaves out those with no date."""
        _check_choice("outcome", outcome, "succeeded", "failed", "incomplete")
        _check_choice("kind", kind, *FAMILY_OF)
        return self._ask(lookup.runs, outcome, kind, moment(since))

    def tables(self, name: str | None = None) -> pl.DataFrame:
        """The tables and views, or the columns of one, with their meanings. It needs no database."""
        with Database(":memory:") as empty:
            return empty._ask(lookup.tables, name)

    def unparsed(self, *, limit: int = 50) -> pl.DataFrame:
        """Unrecognised lines grouped by shape, the most frequent first."""
        return self._ask(unparsed.unparsed, limit)

    def explain(self, run: PathLike) -> list[explain.Explanation]:
        """One explanation for a run, or one for each run of a file, folder or fingerprint, failures first.

        A log with no known program, no error and no success gives none. A database that nobody named is not made
        for this.
        """
        if self._would_litter(run):
            with Database(":memory:") as scratch:
                return scratch.explain(run)
        if fingerprint := self._fingerprint(run):
            return self._ask(explain.explain, self._ask(notes.runs_of, fingerprint))
        with self._found(run, may_be_none=True) as (reader, run_ids):
            return explain.explain(reader, run_ids)

    def compare(self, a: PathLike, b: PathLike) -> compare.Comparison:
        """How B differs from A: in outcome, settings and timings."""
        return self._ask(compare.compare, self._one_run(a), self._one_run(b))

    def report(self, run: PathLike, *, mask: bool = True, all_runs: bool = False) -> str:
        """Markdown for a bug report. Of several runs it shows a summary and examples, unless `all_runs`."""
        if self._would_litter(run):
            with Database(":memory:") as scratch:
                return scratch.report(run, mask=mask, all_runs=all_runs)
        return self._ask(report.report, self.explain(run), mask=mask, every=all_runs)

    def digest(self, *, since: When | None = None, until: When | None = None) -> Digest:
        """What changed in the window, against the time before it. By default, the 24 hours up to the newest run."""
        from logscope.answers.digest.gather import digest

        return self._ask(digest, moment(since), moment(until, "until"))

    def profile(
        self, run: PathLike | None = None, *, since: When | None = None, by: str | None = None, latency: float = 3.7
    ) -> "Profile":
        """Where the time went, and how much was lost: of a run, a file, a folder, or all that is stored.

        `by` is gpu, model or build. By GPU it also gives the throughput at `latency` seconds.
        """
        from logscope.answers.profile import profile

        _check_choice("by", by, "gpu", "model", "build")
        if run is not None and self._would_litter(run):
            with Database(":memory:") as scratch:
                return scratch.profile(run, since=since, by=by, latency=latency)
        recent, start = "($1::TIMESTAMP IS NULL OR started_at >= $1)", moment(since)
        if run is None:
            return self._ask(profile, f"FROM unique_runs WHERE {recent}", [start], by, latency)
        with self._found(run) as (reader, run_ids):
            return profile(reader, f"FROM ({lookup.WITH_ENGINES}) WHERE {recent}", [start, run_ids], by, latency)

    def hand_over(self, digest: Digest, *, mask: bool = True) -> str:
        """A digest as Markdown, masked like a report."""
        return self._ask(report.hand_over, digest, mask=mask)

    def note(self, failure: PathLike, text: str) -> str:
        """Mark a failure as known, replacing its note. `failure` is a fingerprint or a run. Returns the fingerprint."""
        self._check_writable("a note")
        if not text.strip():
            raise LogscopeError("a note needs some text; to take one off, remove it")
        fingerprint, run_ids = self._failure(failure)
        row = self._ask(notes.new_note, fingerprint, text.strip().encode(errors="replace").decode(), run_ids)
        notes.replace(self.path, fingerprint, [row])
        return fingerprint

    def remove_note(self, failure: PathLike) -> str:
        """Returns the fingerprint."""
        self._check_writable("removing a note")
        fingerprint, _ = self._failure(failure)
        if fingerprint not in self.notes()["fingerprint"]:
            raise LogscopeError(f"{os.fspath(failure)} has no note")
        notes.replace(self.path, fingerprint, [])
        return fingerprint

    def notes(self) -> pl.DataFrame:
        """The known failures, the latest note first."""
        return self._ask(notes.listed)

    def metrics(self, *, port: int | None = None, on_ready: Callable[[str], None] = _silent) -> str:
        """Prometheus' text format. With `port` it is served on loopback until interrupted; `on_ready` gets the URL."""
        from logscope.answers.metrics import expose, metrics

        def collect() -> list[Any]:
            is_awaited = port is not None and not os.path.exists(self.path)  # the first ingest is yet to come
            return [] if is_awaited else self._ask(lambda reader: list(metrics(reader)))

        return expose(collect, port, on_ready)

    def plan(self, run: PathLike, **options: Any) -> dict[str, Any]:
        """What `replay` would do with these options, as JSON data for a worker."""
        from logscope.replay import session

        return session.plan(self.path, self._one_run(run), _request(**options))

    def replay(
        self,
        run: PathLike,
        *,
        model: PathLike | None = None,
        endpoint: str | None = None,
        device: str = "auto",
        repeats: int | None = None,
        budget: float = 300,
        settings: Mapping[str, object] | None = None,
        try_fix: bool = False,
        stage: str | None = None,
        model_config: PathLike | None = None,
        config: PathLike | None = None,
        llama_cpp: PathLike | Sequence[PathLike] | None = None,
        load: float | None = None,
        progress: Callable[[str], None] = _silent,
    ) -> "ReplayResult":
        """Run the logged work again in another process, judge it and store the result.

        `budget` is in seconds. Without `repeats`, the work is repeated until the verdict is clear. `try_fix` searches
        for a cure, also among the builds in `llama_cpp` after the first. `load` sends the requests that many times as
        densely.
        """
        from logscope.replay import session

        self._check_writable("replay")
        common = (model, endpoint, device, repeats, budget, settings, try_fix, stage, model_config, config)
        request = _request(*common, llama_cpp=llama_cpp, load=load)
        return session.replay(self.path, self._one_run(run), request, progress)

    def replay_failed(
        self, *, since: When | None = None, progress: Callable[[str], None] = _silent, **options: Any
    ) -> "FailedReplays":
        """Replay one run of each group of failures. The options are `replay`'s, and `budget` is for all together."""
        from logscope.replay import failed

        self._check_writable("replay")
        request, start = _request(**options), moment(since)
        self._upgrade()
        return failed.replay(self.path, start, request, progress)

    def tune(
        self,
        run: PathLike,
        *,
        tries: Mapping[str, Sequence[object]] | None = None,
        llama_cpp: PathLike | Sequence[PathLike] | None = None,
        model: PathLike | None = None,
        budget: float = 300,
        settings: Mapping[str, object] | None = None,
        load: float | None = None,
        progress: Callable[[str], None] = _silent,
    ) -> "TuneResult":
        """Time the logged work under each combination of `tries` and each build, against the logged settings."""
        from logscope.replay import tune

        request, builds = (
            Request(model=model, budget=budget, settings=settings, load=load),
            _flattened([llama_cpp or ()]),
        )
        return self._kept("tune", tune.tune(self.path, self._one_run(run), request, tries or {}, builds, progress))

    def bisect(
        self,
        run: PathLike,
        *,
        llama_cpp: Sequence[PathLike] = (),
        builds: str | None = None,
        model: PathLike | None = None,
        budget: float = 300,
        settings: Mapping[str, object] | None = None,
        progress: Callable[[str], None] = _silent,
    ) -> "BisectResult":
        """Find where the failure or the speed changes: among folders, the oldest first, or `builds` as FIRST..LAST."""
        from logscope.replay.bisection import bisect

        request, folders = Request(model=model, budget=budget, settings=settings), _flattened([llama_cpp])
        return self._kept("bisect", bisect(self.path, self._one_run(run), request, folders, builds, progress))

    def _kept(self, kind: str, result: T) -> T:
        from logscope.replay import session

        if not os.path.isdir(self.path):  # a Parquet folder is read-only
            session.store_tuning(self.path, kind, result)
        return result

    def replay_result(self, file: PathLike) -> "ReplayResult":
        """Judge and store what a worker wrote on another machine."""
        from logscope.replay import session

        self._check_writable("replay")
        return session.judge_file(self.path, os.fspath(file))

    def reference(self, model: PathLike) -> dict[str, Any]:
        """The contents of a logits file for a GGUF model."""
        from logscope.replay.llamacpp import logits

        return logits.reference(os.fspath(model))

    def _ask(self, question: Callable[Concatenate[Reader, P], T], /, *arguments: P.args, **options: P.kwargs) -> T:
        with up_to_date(self.path) as reader:
            return question(reader, *arguments, **options)

    def _would_litter(self, run: PathLike) -> bool:
        return not (self._is_named or os.path.exists(self.path)) and _is_log(os.fspath(run))

    def _upgrade(self) -> None:
        """Opening a database of an older format brings it up to date."""
        self._ask(_silent)

    def _check_writable(self, action: str) -> None:
        if os.path.exists(os.path.join(self.path, folder.MARKER)):
            raise LogscopeError(f"{self.path}: a Parquet folder is read-only; {action} needs a database file")
        if self._names_a_folder or os.path.isdir(self.path):
            example = os.path.join(self.path, "logscope.duckdb")
            raise LogscopeError(f"{self.path}: names a folder; {action} needs a database file, such as {example}")

    def _prepare(self, action: str) -> None:
        self._check_writable(action)
        if not connect.create(self.path):
            self._upgrade()

    def _store(self, files: list[File], errors: list[str]) -> list[str]:
        """Returns their sources' ids. A refused file is an error only if no other is stored."""
        from logscope.ingest import local

        self._prepare("storing a log")
        loader = local.ingest(self.path, files, "polars", _silent)
        errors = errors + loader.summary.errors
        if errors and not loader.source_ids:
            raise LogscopeError("\n".join(errors))
        for error in errors:
            _log.warning("not stored: %s", printable(error))
        return loader.source_ids

    @contextmanager
    def _found(self, run: PathLike, *, may_be_none: bool = False) -> Iterator[tuple[Reader, list[str]]]:
        """The runs that the user means, and the reader that found them."""
        name = os.fspath(run)
        is_log = _is_log(name)
        source_ids, errors = None, list[str]()
        if is_log and not os.path.isdir(self.path):
            source_ids = self._store(find_logs(self.path, [name], errors), errors)
        if not is_log and not os.path.exists(self.path):
            raise LogscopeError(f"{name}: no such file, and no database at {self.path} to look it up in")
        with up_to_date(self.path) as reader:
            named = lookup.by_id_or_name(reader, name) if source_ids is None else []
            if len(named) > 1:
                raise lookup.ambiguous(reader, name, named)
            yield reader, named or _runs_of_log(reader, name, source_ids, is_log=is_log, may_be_none=may_be_none)

    def _one_run(self, run: PathLike) -> Run:
        with self._found(run) as (reader, run_ids):
            if len(run_ids := lookup.without_hosts(reader, run_ids)) > 1:
                raise lookup.ambiguous(reader, os.fspath(run), run_ids)
            return reader.of_run(Run, run_ids[0])[0]

    def _fingerprint(self, given: PathLike) -> str | None:
        if os.path.exists(given) or not os.path.exists(self.path):
            return None
        return self._ask(notes.by_fingerprint, os.fspath(given))

    def _failure(self, given: PathLike) -> tuple[str, list[str]]:
        """Its fingerprint, and the runs that the user named."""
        if fingerprint := self._fingerprint(given):
            return fingerprint, []
        with self._found(given) as (reader, run_ids):
            return notes.root_of(reader, os.fspath(given), run_ids), run_ids

    def _send_traces(self, url: str, since: When | None, *, mask: bool) -> int:
        try:
            from logscope.answers import otlp
        except ModuleNotFoundError as error:
            raise LogscopeError(f"--otlp needs OpenTelemetry; {how_to_install('otel')}") from error
        target, run_ids = otlp.endpoint(url), self._ask(spans.run_ids, moment(since))
        hide = self._ask(Masking.of, for_operators=True) if mask else str
        # The database is closed while a batch is sent, so a slow collector holds up no writer.
        batches = (run_ids[at : at + _RUNS_SENT_AT_ONCE] for at in range(0, len(run_ids), _RUNS_SENT_AT_ONCE))
        return otlp.send(target, (trace for batch in batches for trace in self._ask(spans.traces, batch)), hide)


def _runs_of_log(
    reader: Reader, name: str, source_ids: list[str] | None, *, is_log: bool, may_be_none: bool
) -> list[str]:
    source_ids = source_ids or lookup.latest_sources(reader, _absolute(name))
    for notice in (notice for row in reader.notices(source_ids) for notice in notices_of(*row)):
        _log.warning("notice: %s", printable(notice))
    if run_ids := lookup.by_sources(reader, source_ids):
        return run_ids
    if source_ids:
        count, first_lines = lookup.beginning(reader, source_ids, SHOWN_WITHIN_LINES)
        if not (may_be_none and first_lines):
            raise LogscopeError(f"{name}: {nothing_in(count, first_lines)}")
        _log.warning("%s: %s", printable(name), nothing_in(count, first_lines))
        return []
    raise LogscopeError(f"{name}: no log of it is stored") if is_log else lookup.unknown(reader, name)


def _request(*values: Any, llama_cpp: PathLike | Sequence[PathLike] | None = None, **options: Any) -> Request:
    first, *others = _flattened([llama_cpp or ()]) or [""]
    if others and not Request(*values, **options).try_fix:
        raise LogscopeError("several --llama-cpp are for --try-fix, tune and bisect")
    return replace(Request(*values, **options), llama_cpp=first or None, other_builds=others)


def _is_log(name: str) -> bool:
    return name == "-" or os.path.exists(expanded(name)[0])


def _absolute(path: PathLike) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _flattened(given: Iterable[PathLike | Iterable[PathLike]]) -> list[str]:
    return [os.fspath(path) for item in given for path in ([item] if isinstance(item, str | os.PathLike) else item)]


def _check_choice(name: str, value: str | None, *choices: str) -> None:
    if value is not None and value not in choices:
        raise LogscopeError(f"{name} is one of {', '.join(choices)}, not {value!r}")
