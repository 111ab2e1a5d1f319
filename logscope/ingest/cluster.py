"""Run the batch function on Dask workers, which write the Parquet layout themselves."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from logscope.batch import Options
from logscope.errors import LogscopeError, how_to_install
from logscope.families import TABLES
from logscope.ingest import local
from logscope.ingest.load import Loader, Target
from logscope.ingest.summary import IngestSummary
from logscope.sources import content
from logscope.sources.files import File
from logscope.sources.survey import by_live_name
from logscope.store import folder
from logscope.store.lock import QUIET_WAIT_S
from logscope.store.reader import reading
from logscope.store.records import Transaction
from logscope.tables.core import UserGrammar

_CONNECT_S = 15
_WAIT_FOR_WORKER_S = 60
_LEAST_TASKS_PER_WORKER = 2


def ingest(
    path: str,
    found: list[File],
    added: Sequence[UserGrammar],
    address: str,
    engine: str,
    progress: local.Progress,
    encoding: str | None = None,
    tz: str | None = None,
) -> IngestSummary:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise LogscopeError(f"--cluster needs Dask; {how_to_install('cluster')}") from error
    if pipes := [file.label for file in found if file.stamp is None]:
        raise LogscopeError(f"{pipes[0]}: workers cannot read a pipe; give files that they can all reach")
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LogscopeError(f"{address}: no Dask scheduler answers there ({error})") from error
    summary, done, total = IngestSummary(), 0, sum(file.size for file in found)
    with client:
        _wait_for_a_worker(client, address)
        folder.create(path)
        _add_grammars(path, added)
        with reading(path) as reader:
            options = local.options_for(reader, engine, tz=tz)
        tasks = {
            client.submit(_ingest_share, path, share, options, encoding, pure=False): share
            for share in _shares(found, total // (_LEAST_TASKS_PER_WORKER * len(client.nthreads()) or 1))
        }
        for task in as_completed(tasks, loop=client.loop):
            try:
                summary.add(task.result())
            except (KilledWorker, LogscopeError, ImportError) as error:
                summary.errors.append(
                    f"{tasks[task][0].label} and {len(tasks[task]) - 1} more: a worker failed: {error}"
                )
            progress(done := done + sum(file.size for file in tasks[task]), total)
    folder.tidy(path)
    return summary


def _wait_for_a_worker(client: Any, address: str) -> None:
    with suppress(TimeoutError):
        client.wait_for_workers(1, timeout=QUIET_WAIT_S)
        return
    logging.getLogger("logscope").warning("%s has no worker; waiting up to %d s for one", address, _WAIT_FOR_WORKER_S)
    try:
        client.wait_for_workers(1, timeout=_WAIT_FOR_WORKER_S)
    except TimeoutError as error:
        raise LogscopeError(f"{address}: the scheduler has no workers") from error


def _shares(found: list[File], fair_size: int) -> Iterator[list[File]]:
    share: list[File] = []
    size = 0
    for rotated in by_live_name(found).values():
        share += rotated
        size += sum(file.size for file in rotated)
        if size >= min(fair_size, content.BATCH_BYTES * 0.95):
            yield share
            share, size = [], 0
    if share:
        yield share


def _add_grammars(path: str, added: Sequence[UserGrammar]) -> None:
    with reading(path) as reader:
        stored = {row.name: row for row in reader.rows(UserGrammar)}
    if clash := next((row.name for row in added if stored.get(row.name, row) != row), None):
        raise LogscopeError(f"{path} holds another grammar named {clash}; a Parquet folder is not parsed again")
    if new := [row for row in added if row.name not in stored]:
        tables = {"grammars": TABLES["grammars"].frame(new), "sources": TABLES["sources"].frame([])}
        folder.write(path, Transaction([], iter([tables])))


def _ingest_share(path: str, share: list[File], options: Options, encoding: str | None) -> IngestSummary:
    """Runs on a worker. It looks up what is stored itself, so running it twice does no harm."""
    from distributed import Lock

    with reading(path) as reader:
        known = reader.known([file.label for file in share])
    stored = {source.source_id for history in known.values() for source in history}

    def write(transaction: Transaction) -> None:
        grown = [source_id for source_id in transaction.replaces if source_id in stored]
        folder.write(path, replace(transaction, replaces=grown), lambda: Lock(f"logscope:{path}"))
        stored.update(transaction.replaces)

    target = Target(write, lambda: reading(path), keeps_resume_points=False)
    return Loader(options, target).load(share, known, encoding).summary
