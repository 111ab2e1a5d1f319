"""What a family of logs declares. The core knows a family through this alone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from logscope.diagnose.causes import CAUSES, meanings
from logscope.diagnose.checks import CheckSet
from logscope.diagnose.error_rules import ErrorRule, by_name
from logscope.diagnose.findings import RuleSet
from logscope.diagnose.shapes import SHAPES
from logscope.parse.grammar import Grammar, builtin
from logscope.runs.comparison import Change
from logscope.runs.handlers import Handler, handlers_of
from logscope.runs.open_run import OpenRun
from logscope.tables.define import Queries

SHARED_GRAMMARS = ("shared/capture", "shared/progress", "shared/http", "shared/common", "shared/waits")


@dataclass(frozen=True)
class Setup:
    """What a bug report shows of a run, and the values in it that are private."""

    settings: Mapping[str, object] = field(default_factory=dict)
    users: Sequence[str] = ()
    prompts: Sequence[str] = ()


@dataclass(frozen=True)
class Fleet:
    """Queries by which a family's runs are grouped and followed over time. Stages and steps need none.

    `setups` gives run_id, gpu and build, one row for a run. `speeds` gives run_id, model, name, unit (s or tokens/s),
    value, workload and optionally logged_at; a value is compared only with those of the same model, GPU and workload.
    `own_ids` gives run_id and own_id, for a family whose runs are jobs with ids: those with one id count once, and are
    not restarts of each other. `loads` gives run_id and a server's sampled load, for the metrics.
    `peers` gives run_id and peers, a name for the runs beside which its stages can be called slow.

    For `profile`, `jobs` gives run_id and gpus, a count; `rates` and `curves` are like the views step_rates and
    latency_segments.
    """

    setups: str | None = None
    speeds: str | None = None
    own_ids: str | None = None
    loads: str | None = None
    peers: str | None = None
    jobs: str | None = None
    rates: str | None = None
    curves: str | None = None


@dataclass(frozen=True, eq=False)
class Family:
    """Grammars are named by their path under grammars/, and tried in the order given."""

    kind: str
    run: type[OpenRun]
    grammars: tuple[str, ...] = ()
    catch_alls: tuple[str, ...] = ()  # tried after every family's `grammars`
    # Each line is read again for the shape of an error and for its cause, so that no rule can hide one.
    shapes: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    follow_ons: tuple[str, ...] = ()  # causes that only repeat an outcome, and so are tried after the shared ones
    changed_errors: Sequence[ErrorRule] = ()  # shared rules that mean something else in its logs
    records: Mapping[str, str] = field(default_factory=dict)  # a JSON key that only its records have, and their rule
    tables: tuple[type, ...] = ()
    work_tables: tuple[str, ...] = ()  # a row in one of these shows that the run got past its start
    views: str | None = None  # the package that holds its views.sql
    fleet: Fleet = field(default_factory=Fleet)
    findings: RuleSet = field(default_factory=RuleSet)
    checks: CheckSet = field(default_factory=CheckSet)
    curable: tuple[str, ...] = ()  # the kinds of failure for which replay can search for a cure
    # Sentences about each of these runs, as (run id, sentence).
    summary: Callable[[Queries, list[str]], Iterable[tuple[str, str]]] = lambda *_: ()
    setup: Callable[[Queries, str], Setup] = lambda *_: Setup()
    compared_settings: Callable[[Queries, str], Mapping[str, object]] = lambda *_: {}
    culprits: tuple[str, ...] = ()  # the settings that most often make a run fail or slow, the likeliest first
    compared_timings: Callable[[Queries, tuple[str, str]], Iterable[Change]] = lambda *_: ()

    @cached_property
    def own_error_rules(self) -> dict[str, ErrorRule]:
        return meanings(*self.causes, *self.follow_ons, *self.shapes) | by_name(*self.changed_errors)

    @cached_property
    def error_rules(self) -> dict[str, ErrorRule]:
        rules = SHAPES | CAUSES | self.own_error_rules
        if unknown := [r.name for grammar in cause_grammars([self]) for r in grammar.rules if r.name not in rules]:
            raise TypeError(f"The cause {unknown[0]} has no `//=` line that says what it means")
        return rules

    @cached_property
    def handlers(self) -> dict[str, Handler]:
        """By rule. A handler that names an unknown rule or field is an error here, before any line is read."""
        offered: dict[str, list[set[str]]] = {rule: [{"values"}] for rule in self.records.values()}
        for grammar in (*line_grammars([self]), *shape_grammars([self])):
            for rule in grammar.rules:
                offered.setdefault(rule.name, []).append({"text", "rule", *rule.groups})
        return handlers_of(self.run, self.run.parts, offered)


def line_grammars(families: Sequence[Family]) -> list[Grammar]:
    names = [*SHARED_GRAMMARS, *(n for f in families for n in f.grammars), *(n for f in families for n in f.catch_alls)]
    return [builtin(name) for name in dict.fromkeys(names)]


def shape_grammars(families: Sequence[Family]) -> list[Grammar]:
    return [builtin(name) for name in dict.fromkeys([*(n for f in families for n in f.shapes), "shared/shapes"])]


def cause_grammars(families: Sequence[Family]) -> list[Grammar]:
    own, follow_ons = (n for f in families for n in f.causes), (n for f in families for n in f.follow_ons)
    return [builtin(name) for name in dict.fromkeys([*own, "shared/causes", *follow_ons, "shared/weak_causes"])]
