"""Methods that change what is stored, or copy it."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from logscope.answers import lookup
from logscope.answers.times import When
from logscope.api.base import PathLike, Progress, absolute, flattened, one_of, silent
from logscope.api.monitoring import Monitoring
from logscope.errors import LogscopeError
from logscope.ingest.upgrade import up_to_date
from logscope.sources.decode import checked_encoding
from logscope.sources.files import File, find_logs
from logscope.store import folder
from logscope.store.writer import writing

if TYPE_CHECKING:
    from logscope.alerts.storms import Alert
    from logscope.ingest.summary import IngestSummary


class Storing(Monitoring):
    def ingest(
        self,
        *paths: PathLike | Iterable[PathLike],
        grammars: Sequence[PathLike] = (),
        engine: str = "polars",
        encoding: str | None = None,
        jobs: int | None = None,
        watch: bool = False,
        cluster: str | None = None,
        progress: Progress = silent,
        on_change: "Callable[[IngestSummary], None]" = silent,
        on_alert: "Callable[[Alert], None]" = silent,
        on_failure: str | None = None,
    ) -> "IngestSummary":
        """Parse and store files and folders; "-" is stdin. A refused file is listed in `errors`.

        Paths may hold `~` and patterns such as `logs/**/*.log`. `encoding` is for what is not UTF-8, UTF-16 or
        Windows-1252. `jobs` is the number of processes that parse small files; by default one for each core, up to 8.

        `progress` gets the bytes done and their total. With `watch` it runs until interrupted, and
        calls `on_change` after each step, and `on_alert`, from another thread, for each new failure or warning.
        `on_failure` is a shell command that gets each failure's alert as JSON on stdin.
        """
        from logscope.alerts import watching
        from logscope.ingest import cluster as on_cluster
        from logscope.ingest import local

        one_of("engine", engine, "polars", "lark")
        given, added, errors = flattened(paths), local.read_grammars(flattened(grammars)), list[str]()
        encoding = checked_encoding(encoding) if encoding else None
        if jobs is not None and (jobs < 1 or watch or cluster):
            raise LogscopeError("--jobs is 1 or more, and is not for --watch or --cluster")
        if cluster and watch:
            raise LogscopeError("--watch and --cluster do not go together")
        if on_failure is not None and not watch:
            raise LogscopeError("--on-failure needs --watch")
        if cluster:
            summary = on_cluster.ingest(
                self.path, find_logs(self.path, given, errors), added, cluster, engine, progress, encoding
            )
        else:
            self._writable("ingest without --cluster")
            self._prepare()
            notices = local.add_grammars(self.path, added, engine, progress)
            if watch:
                return watching.watch(
                    self.path,
                    given,
                    engine,
                    progress,
                    encoding=encoding,
                    on_change=on_change,
                    on_alert=on_alert,
                    on_failure=on_failure,
                )
            summary = local.ingest(
                self.path, find_logs(self.path, given, errors), engine, progress, encoding, jobs=jobs
            ).summary
            summary.notices[:0] = notices
        summary.notices[:0] = local.matches_of(self.path, added)
        summary.errors[:0] = errors
        return summary

    def ingest_bytes(self, name: str, data: bytes) -> list[str]:
        """Store a log that is no file here, under the path `<upload>/NAME`. Returns its runs' ids."""
        self._writable("adding a log")
        source_ids = self._ingested([File(f"<upload>/{name}", named=True, size=len(data), data=data)], [])
        with up_to_date(self.path) as reader:
            return lookup.by_sources(reader, source_ids)

    def export(
        self, directory: PathLike | None = None, *, otlp: str | None = None, since: When | None = None
    ) -> int | None:
        """Write every table as Parquet, into a new or empty folder.

        Or send the runs as traces to the collector at `otlp`, and return the number of spans.
        """
        if otlp is not None and directory is None:
            return self._send_traces(otlp, since)
        if directory is None or otlp is not None or since is not None:
            raise LogscopeError("export takes either a folder, or --otlp URL and optionally --since")
        with up_to_date(self.path):
            pass
        folder.export(self.path, absolute(directory))
        return None

    def reparse(self, *, engine: str = "polars", progress: Progress = silent) -> "IngestSummary":
        """Derive every table again from the stored text. Replays stay with their runs."""
        from logscope.ingest import local

        one_of("engine", engine, "polars", "lark")
        self._writable("reparse")
        return local.reparse(self.path, engine, progress)

    def forget(self, run: PathLike) -> str:
        """Delete the source that holds a run, with its runs and their replays. Returns its path."""
        self._writable("forget")
        name = os.fspath(run)
        with up_to_date(self.path) as reader:
            query = (
                "SELECT source_id, path FROM sources WHERE path IN ($1, $2) OR source_id = $2 "
                "ORDER BY generation DESC LIMIT 1"
            )
            sources = reader.tuples(query, [absolute(name), name])
            if not sources:
                inside = lookup.latest_sources(reader, absolute(name))
                if not (run_ids := lookup.by_id_or_name(reader, name) or lookup.by_sources(reader, inside)):
                    raise lookup.unknown(reader, name)
                query = (
                    "SELECT DISTINCT source_id, path FROM runs JOIN sources USING (source_id) "
                    "WHERE run_id IN (SELECT unnest(?))"
                )
                if len(sources := reader.tuples(query, [run_ids])) > 1:
                    raise lookup.ambiguous(reader, name, run_ids)
        with writing(self.path) as writer:
            writer.forget(sources[0][0])
        return str(sources[0][1])
