"""The journal gives each worker of a server a stream of its own. Move their lines to the stream of their server."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from logscope.parse.engines import Engine
from logscope.parse.grammar import builtin
from logscope.parse.supervisors import process_of

_MOST_PROCESSES = 4096


@dataclass(slots=True)
class Servers:
    """A new process is a worker of the latest server of its name, if that is still starting or its line says so."""

    server_of: dict[str, str] = field(default_factory=dict)  # for each process seen; a server is its own
    latest: dict[str, str] = field(default_factory=dict)  # by name
    starting: set[str] = field(default_factory=set)  # names

    def appeared(self, stream: str, *, is_tagged: bool) -> None:
        name = process_of(stream)
        if is_tagged:
            self.latest.setdefault(name, stream)
        self.server_of[stream] = self.latest[name] if is_tagged or name in self.starting else stream
        if len(self.server_of) > _MOST_PROCESSES:
            del self.server_of[next(iter(self.server_of))]

    def printed(self, stream: str, rule: str) -> None:
        name = process_of(stream)
        if rule == "server_begins":
            self.server_of[stream] = self.latest[name] = stream
            self.starting.add(name)
        elif self.latest.get(name) == self.server_of.get(stream):
            self.starting.discard(name)


def with_servers(frame: pl.DataFrame, texts: pl.Series, known: Sequence[Servers], engine: Engine) -> pl.DataFrame:
    """`texts` are the whole lines, by `row`. `known` has an entry for each chunk."""
    if not frame["stream"].str.ends_with("]").any():
        return frame
    own = frame.select("chunk", "stream", "row", "message", place=pl.int_range(pl.len()))
    own = own.filter(pl.col("stream").str.ends_with("]"))
    grammar = builtin("shared/workers")
    rules = {
        index: rule.name
        for rule, fields in engine.read(own["message"], [grammar])
        for index in fields["index"]
        if rule.name != "worker_line"
    }
    firsts = own.select(pl.struct("chunk", "stream").is_first_distinct()).to_series().arg_true()
    tagged, changes = re.compile(grammar.regex("worker_line")), []
    for index in sorted({*firsts, *rules}):
        chunk, stream, row, _, place = own.row(index)
        servers = known[chunk]
        if stream not in servers.server_of:
            servers.appeared(stream, is_tagged=bool(tagged.match(texts[row])))
        if index in rules:
            servers.printed(stream, rules[index])
        changes.append((chunk, stream, place, servers.server_of[stream]))
    if all(stream == server for _, stream, _, server in changes):
        return frame
    schema = {**own.select("chunk", "stream", "place").schema, "server": pl.String()}
    moved = own.join_asof(
        pl.DataFrame(changes, schema, orient="row"), on="place", by=["chunk", "stream"], check_sortedness=False
    )
    return frame.with_columns(frame["stream"].clone().scatter(moved["place"], moved["server"]))
