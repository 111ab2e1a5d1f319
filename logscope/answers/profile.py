"""Where the time of one run or a fleet went, and how much of it was lost."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from logscope.answers.parts import GAP, Part, Table, Text, Worded, shortened
from logscope.answers.traffic_summary import span
from logscope.diagnose.findings import counted
from logscope.families import FAMILIES
from logscope.runs import ledger
from logscope.store.reader import Reader
from logscope.store.schema import of_all_families

USUAL_LATENCY_S = 3.7  # that of the header's throughput_3p7s
_MOST_ROWS, _MOST_REASONS = 8, 2
_LEAST_SHARE = 0.002
_MOST_UNTIMED_SHARE = 0.1  # with more, shares of the logged time would mislead
_LEAST_LIKE_RUNS = 3
_TITLES = {
    "queue": "Waiting for a slot",
    "held_up": "Held up by other prompts",
    "cache_miss": "Prompts read again",
    "reload": "Reloads",
    "discarded": "Work thrown away",
    "retry": "Retries",
    "stall": "Stalls",
    "unaccounted": "In no logged step",
}
_JOBS, _RATES, _CURVES, _LOADS = (
    of_all_families(getattr(family.fleet, name) for family in FAMILIES) for name in ("jobs", "rates", "curves", "loads")
)
_PARTS = """(
    SELECT run_id, name, coalesce(duration_s, least_s) AS seconds, (duration_s IS NULL)::INT AS untimed, 1 AS parts
    FROM stages UNION ALL SELECT run_id, name, seconds, untimed, occurrences FROM time_spent
) JOIN chosen USING (run_id)"""
# Gives each of the runs in `chosen` its `seconds`, `untimed` and `lost`.
JOIN_TIMES = f"""LEFT JOIN (
    SELECT run_id, sum(seconds) AS seconds, sum(untimed) AS untimed FROM {_PARTS} GROUP BY 1
) USING (run_id) LEFT JOIN (SELECT run_id, sum(seconds) AS lost FROM losses GROUP BY 1) USING (run_id)"""


@dataclass(frozen=True)
class Spent:
    name: str
    seconds: float
    share: float  # of all the logged time
    untimed: int = 0
    steps: list["Spent"] = field(default_factory=list)


@dataclass(frozen=True)
class Why:
    reason: str
    seconds: float | None
    is_estimate: bool
    runs: int
    tokens: int | None
    advice: str | None
    example_run_id: str
    example_line_no: int


@dataclass(frozen=True)
class Lost:
    """Its advice and example are those of its dearest reason."""

    cause: str
    seconds: float
    is_estimate: bool
    advice: str | None
    example_run_id: str
    reasons: list[Why]

    @property
    def title(self) -> str:
        return _TITLES[self.cause]


@dataclass(frozen=True)
class Rate:
    size: str
    step: str
    parameters_per_s: float
    usual_per_s: float  # of the runs of a like size
    like_runs: int


@dataclass(frozen=True)
class Serves:
    size: str | None
    latency_s: float
    throughput: float  # requests a second, for each GPU
    runs: int


@dataclass(frozen=True)
class Group:
    name: str | None
    runs: int
    seconds: float
    lost_seconds: float
    untimed: int
    gpu_hours: float | None
    serves: list[Serves] = field(default_factory=list)


@dataclass
class Profile(Worded):
    runs: int
    seconds: float
    untimed: int  # stages and requests whose time the log does not give
    gpu_hours: float | None
    spent: list[Spent]
    losses: list[Lost]
    unknown_losses: list[Why]  # those whose time is not logged
    untimed_in: dict[str, int]
    has_shares: bool
    rates: list[Rate]
    remarks: list[str]
    by: str | None = None
    groups: list[Group] = field(default_factory=list)

    @property
    def lost_seconds(self) -> float:
        return sum(loss.seconds for loss in self.losses)

    def parts(self) -> Iterator[Part]:
        lost = f", of which {took(self.lost_seconds)} were lost" if self.losses else ""
        logged = f"{took(self.seconds)} are logged{lost}" if self.seconds else "no time is logged"
        yield Text(f"{counted(self.runs, 'run')}: {logged}.", tone="plain")
        if self.gpu_hours:
            yield Text(f"That is {self.gpu_hours:,.2f} GPU-hours where GPUs are named, if they were held throughout.")
        if self.untimed:
            names = ", ".join(f"{name} ({count:,})" for name, count in self.untimed_in.items())
            yield Text(shortened(names), "Of unknown length, and counted only as far as logged")
        yield from self._groups() if self.by else self._spent()
        for loss in self.losses:
            about = "about " * loss.is_estimate
            yield from (GAP, Text(f"{loss.title}: {about}{took(loss.seconds)}", tone="warning"))
            yield from (
                Text(self._why(why, has_rivals=len(loss.reasons) > 1), indent=2) for why in loss.reasons[:_MOST_REASONS]
            )
            yield from [Text(loss.advice, "Advice", indent=2)] if loss.advice else ()
        unknown = [Text(self._why(why), "Of unknown cost") for why in self.unknown_losses[:_MOST_REASONS]]
        none = [Text("The log shows no loss.")] if self.seconds and not (self.losses or unknown) else []
        if rest := [*none, *unknown, *self._rates(), *map(Text, self.remarks)]:
            yield from (GAP, *rest)

    def _spent(self) -> Iterator[Part]:
        rows = []
        for part in self.spent[:_MOST_ROWS]:
            for own in (part, *part.steps):
                if own.share >= _LEAST_SHARE:
                    name, least = own.name if own is part else f"  {own.name}", "at least " * bool(own.untimed)
                    rows.append((name, least + took(own.seconds), f"{own.share:.1%}")[: 2 + self.has_shares])
        if (rest := self.spent[_MOST_ROWS:]) and (share := sum(own.share for own in rest)) >= _LEAST_SHARE:
            seconds = sum(own.seconds for own in rest)
            rows.append((f"{len(rest)} more", took(seconds), f"{share:.1%}")[: 2 + self.has_shares])
        yield from (GAP, Table(("where", "time", "share")[: 2 + self.has_shares], rows)) if rows else ()

    def _groups(self) -> Iterator[Part]:
        rows = [
            (
                g.name or "(not logged)",
                g.runs,
                took(g.seconds),
                took(g.lost_seconds),
                g.gpu_hours and round(g.gpu_hours, 2),
            )
            for g in self.groups[:_MOST_ROWS]
        ]
        yield from (GAP, Table((self.by or "", "runs", "time", "lost", "GPU-hours"), rows))
        if len(self.groups) > _MOST_ROWS:
            yield Text(f"--format json has {len(self.groups) - _MOST_ROWS:,} more.")
        if serves := [(group.name, one) for group in self.groups for one in group.serves][: 2 * _MOST_ROWS]:
            header = ("gpu", "size", f"requests/s a GPU at {serves[0][1].latency_s:g} s", "curves")
            yield from (GAP, Table(header, [(name, s.size, round(s.throughput, 2), s.runs) for name, s in serves]))

    def _why(self, why: Why, *, has_rivals: bool = False) -> str:
        figures = [took(why.seconds)] if why.seconds and has_rivals else []
        figures += [f"{why.tokens:,} tokens"] if why.tokens else []
        place = f"line {why.example_line_no}"
        figures.append(f"{counted(why.runs, 'run')}, such as {why.example_run_id}" if self.runs > 1 else place)
        return f"{why.reason} ({'; '.join(figures)})"

    def _rates(self) -> Iterator[Text]:
        by_size = defaultdict(list)
        for rate in self.rates:
            said = f"{rate.step} {rate.parameters_per_s / 1e6:,.0f}"
            if self.runs == 1 and rate.like_runs >= _LEAST_LIKE_RUNS:
                said += f" (usual {rate.usual_per_s / 1e6:,.0f}, of {rate.like_runs:,} runs)"
            by_size[rate.size].append(said)
        for size, rates in list(by_size.items())[:3]:
            yield Text(f"{', '.join(rates)}.", f"Million parameters a second at {size}")


def took(seconds: float) -> str:
    return f"{seconds / 3600:,.0f} h" if seconds >= 360_000 else span(seconds * 1000)


def profile(
    reader: Reader, chosen: str, parameters: list[object], by: str | None = None, latency_s: float = USUAL_LATENCY_S
) -> Profile:
    """`chosen` is a query for the runs' ids."""
    with reader.joined_by({"chosen": reader.select(f"SELECT run_id FROM ({chosen})", parameters)}):
        totals = reader.tuples(
            f"SELECT name, sum(seconds), sum(untimed), sum(parts) FROM {_PARTS} GROUP BY 1 ORDER BY 2 DESC, 1"
        )
        (whole,) = _groups(reader, "NULL") or [Group(None, 0, 0, 0, 0, None)]
        losses, unknown = _losses(reader)
        found = Profile(
            runs=whole.runs,
            seconds=whole.seconds,
            untimed=whole.untimed,
            gpu_hours=whole.gpu_hours,
            spent=_spent(reader, [row[:3] for row in totals if row[1]], whole.seconds),
            losses=losses,
            unknown_losses=unknown,
            untimed_in={name: count for name, _, count, _ in totals if count},
            has_shares=whole.untimed <= _MOST_UNTIMED_SHARE * sum(row[3] for row in totals),
            rates=_rates(reader),
            remarks=list(_remarks(reader, {row[0] for row in totals})),
            by=by,
            groups=_groups(reader, "model_name" if by == "model" else by) if by else [],
        )
        if by == "gpu":
            _add_curves(reader, found.groups, latency_s)
    return found


def losses_of(reader: Reader, run_id: str) -> list[Lost]:
    with reader.joined_by({"chosen": reader.select("SELECT ? AS run_id", [run_id])}):
        return _losses(reader)[0]


def _groups(reader: Reader, key: str) -> list[Group]:
    query = f"""SELECT {key}, count(*), coalesce(sum(seconds), 0), coalesce(sum(lost), 0), coalesce(sum(untimed), 0),
            sum(seconds * gpus) / 3600
        FROM chosen JOIN run_setups USING (run_id) LEFT JOIN ({_JOBS}) USING (run_id) {JOIN_TIMES}
        GROUP BY 1 ORDER BY 3 DESC, 1"""
    return [Group(*row) for row in reader.tuples(query)]


def _spent(reader: Reader, totals: list[tuple[str, float, int]], whole_s: float) -> list[Spent]:
    steps = defaultdict(list)
    query = """SELECT stage, name, sum(duration_s) FROM steps SEMI JOIN chosen USING (run_id) WHERE name <> 'job'
        GROUP BY ALL ORDER BY 3 DESC, 2"""
    for stage, name, seconds in reader.tuples(query):
        steps[stage].append(Spent(name, seconds, seconds / (whole_s or 1)))
    return [Spent(name, seconds, seconds / whole_s, untimed, steps[name]) for name, seconds, untimed in totals]


def _losses(reader: Reader) -> tuple[list[Lost], list[Why]]:
    query = """SELECT cause, reason, sum(seconds), bool_or(is_estimate), count(DISTINCT run_id), sum(tokens),
            unnest(arg_max({advice: advice, id: run_id, line: line_no}, (coalesce(seconds, 0), run_id, line_no)))
        FROM losses SEMI JOIN chosen USING (run_id) GROUP BY cause, reason ORDER BY 3 DESC, 5 DESC, 2"""
    reasons, unknown = defaultdict[str, list[Why]](list), list[Why]()
    for cause, *row in reader.tuples(query):
        (reasons[cause] if (why := Why(*row)).seconds else unknown).append(why)
    losses = [
        Lost(
            cause,
            sum(why.seconds or 0 for why in whys),
            any(why.is_estimate for why in whys),
            whys[0].advice,
            whys[0].example_run_id,
            whys,
        )
        for cause, whys in reasons.items()
    ]
    return sorted(losses, key=lambda loss: -loss.seconds), unknown


def _rates(reader: Reader) -> list[Rate]:
    query = f"""SELECT size, step, median(parameters_per_s), any_value(usual_per_s), any_value(like_runs)
        FROM ({_RATES}) SEMI JOIN chosen USING (run_id) GROUP BY ALL ORDER BY 5 DESC, 1, 2"""
    return [Rate(*row) for row in reader.tuples(query)]


def _add_curves(reader: Reader, groups: list[Group], latency_s: float) -> None:
    query = f"""SELECT gpu, size, $1::DOUBLE, median(throughput + slope * ($1 - from_s)), count(*)
        FROM ({_CURVES}) SEMI JOIN chosen USING (run_id) WHERE from_s <= $1 AND $1 < to_s
        GROUP BY ALL ORDER BY 5 DESC, 2"""
    by_gpu = {group.name: group for group in groups}
    for gpu, *row in reader.tuples(query, [latency_s]):
        by_gpu[gpu].serves.append(Serves(*row))


def _remarks(reader: Reader, names: set[str]) -> Iterator[str]:
    if names & {ledger.REQUESTS, ledger.WAITING} or reader.tuples(
        "FROM requests SEMI JOIN chosen USING (run_id) LIMIT 1"
    ):
        yield "Requests that overlap each count their own time."
    ((hits,),) = reader.tuples(f"SELECT median(cache_hit_rate) FROM ({_LOADS}) SEMI JOIN chosen USING (run_id)")
    if hits is not None:
        yield (
            f"The prefix cache held {hits:.0%} of prompt tokens (the median sample). The log does not show whether the "
            "rest had been read before. Where only the load is logged, the times of requests are estimates."
        )
