"""Exports of log services, newest-first logs, split lines and pasted text give the clean file's rows."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from logscope import batch
from logscope.batch import Chunk, Options, ParserState, parse
from logscope.tables.core import Source
from tests.helpers import parsed, sample
from tests.parse.test_as_saved import figures

TEXT = sample("b5649-cli-ok.log") + sample("b5649-cli-oom.log")
START = datetime(2026, 12, 20, 7, 1, 35)
ENTRIES = [(START + timedelta(milliseconds=37 * n), line) for n, line in enumerate(TEXT.splitlines())]


def iso(at):
    return at.isoformat(timespec="milliseconds") + "Z"


def ms(at):
    return round(at.replace(tzinfo=UTC).timestamp() * 1000)


def table(header, row, **dialect):
    def write(entries):
        csv.writer(text := io.StringIO(), **dialect).writerows([header, *(row(*entry) for entry in entries)])
        return text.getvalue()

    return write


def lines(line):
    return lambda entries: "".join(f"{line(*entry)}\n" for entry in entries)


def document(whole, item, indent=2):
    return lambda entries: json.dumps(whole([item(*entry) for entry in entries]), indent=indent)


def journal(at, text):
    return {"__REALTIME_TIMESTAMP": f"{ms(at)}000", "_PID": "8", "SYSLOG_IDENTIFIER": "llama", "MESSAGE": text}


def journal_export(at, text):
    length = chr(len(text) % 256) + chr(len(text) // 256).strip("\0")
    return f"__CURSOR=s=1\n__REALTIME_TIMESTAMP={ms(at)}000\nMESSAGE\n{length}{text}\n_PID=8\n"


def loki(entries):
    """Two sets of labels, as stdout and stderr give."""
    values = [[f"{ms(at)}000000", text] for at, text in entries]
    streams = [{"stream": {"app": "llama", "stream": str(n)}, "values": values[n::2]} for n in range(2)]
    return json.dumps({"status": "success", "data": {"resultType": "streams", "result": streams}}, indent=1)


EXPORTS = {
    "cloudwatch insights csv": table(["@timestamp", "@message"], lambda at, text: [f"{at:%F %T.%f}"[:-3], text]),
    "cloudwatch console csv": table(["timestamp", "message", "logStreamName"], lambda at, text: [ms(at), text, "a"]),
    "datadog csv": table(
        ["Date", "Host", "Service", "Content"], lambda at, text: [iso(at), '"i-0"', '"x"', text], quoting=csv.QUOTE_ALL
    ),
    "grafana csv": table(["labels", "Time", "Line", "tsNs"], lambda at, text: ["{}", "x", text, f"{ms(at)}000000"]),
    "kibana csv": table(["message", "@timestamp"], lambda at, text: [text, f"{at:%b %d, %Y @ %T.%f}"], delimiter=";"),
    "sql csv": table(["id", "created_at", "log_line"], lambda at, text: [1, f"{at:%F %T.%f}+00", text]),
    "german csv": table(["Time (UTC+0)", "Message"], lambda at, text: [f"{at:%d.%m.%Y %T,%f}", text], delimiter=";"),
    "date and time apart": table(["Date", "Time", "Message"], lambda at, text: [f"{at:%F}", f"{at:%T.%f}", text]),
    "tabs": table(["time", "msg"], lambda at, text: [iso(at), text], delimiter="\t"),
    "markdown": lambda e: "| @timestamp | @message |\n| --- | --- |\n" + lines(lambda at, t: f"| {iso(at)} | {t} |")(e),
    "grafana text": lines(lambda at, text: f"{ms(at)}\t{iso(at)}\t{text}"),
    "grafana json": document(list, lambda at, text: {"line": text, "timestamp": f"{ms(at)}000000"}, None),
    "logcli jsonl": lines(lambda at, text: json.dumps({"labels": {"app": "x"}, "line": text, "timestamp": iso(at)})),
    "loki api": loki,
    "cloudwatch events": document(lambda all: {"events": all}, lambda at, text: {"timestamp": ms(at), "message": text}),
    "cloudwatch insights json": document(
        lambda all: {"results": all},
        lambda at, text: [{"field": "@timestamp", "value": f"{at:%F %T.%f}"}, {"field": "@message", "value": text}],
    ),
    "cloudwatch with fluent bit": document(
        list, lambda at, text: {"@timestamp": f"{at:%F %T.%f}", "@message": {"stream": "stderr", "log": text}}
    ),
    "datadog api v1": document(
        lambda all: {"logs": all}, lambda at, text: {"id": "A", "content": {"timestamp": iso(at), "message": text}}
    ),
    "google": document(list, lambda at, text: {"jsonPayload": {"message": text}, "timestamp": iso(at), "a": {"b": 1}}),
    "datadog api": document(
        lambda all: {"data": all},
        lambda at, text: {"type": "log", "attributes": {"timestamp": iso(at), "status": "error", "message": text}},
    ),
    "journal": lines(lambda at, text: f"{at:%b %d %T} box llama[8]: {text}"),
    "journal bytes": lines(lambda at, text: json.dumps(journal(at, list(f"\x1b[31m{text}\x1b[0m".encode())))),
    "journal json-seq": lines(lambda at, text: "\x1e" + json.dumps(journal(at, text))),
    "journal json-sse": lines(lambda at, text: f"data: {json.dumps(journal(at, text))}\n"),
    "journal verbose": lines(
        lambda at, text: f"{at:%a %F %T.%f} CET [s=a;i=1;t={ms(at) * 1000:x};x=1]\n    MESSAGE={text}\n    _PID=8"
    ),
    "journal export": lines(journal_export),
    "cri": lines(
        lambda at, text: f"{iso(at)} stderr P {text[:30]}\n{iso(at)} stdout F \n{iso(at)} stderr F {text[30:]}"
    ),
}


def cited(tables):
    """The stored line of the root cause."""
    (line_no,) = tables["findings"].filter(is_root=True)["line_no"]
    return tables["lines"].filter(line_no=line_no).row(0, named=True)


@pytest.fixture(scope="module")
def clean():
    return parsed(TEXT)


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("form", EXPORTS)
def test_an_export_in_either_order(form, step, clean):
    tables = parsed(EXPORTS[form](ENTRIES[::step]))
    assert figures(tables) == figures(clean)
    assert tables["runs"]["started_at"].min().time() == START.time()
    assert tables["sources"]["notice"].item() is None
    if form != "journal bytes":
        assert cited(clean)["text"][:25] in cited(tables)["text"]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("form", ["datadog csv", "journal verbose", "cri", "cloudwatch events"])
def test_slices_change_nothing(form, step, monkeypatch):
    monkeypatch.setattr(batch, "LEAST_FIRST_SLICE", 2000)
    text, carry = EXPORTS[form](ENTRIES[::step]), ParserState(Source("test.log", "test.log", 0))
    size = len(text) // 3 + 1
    slices = [parse([Chunk(carry, text[n : n + size], n + size >= len(text))], Options()) for n in (0, size, 2 * size)]
    whole = parsed(text)
    for name in ("lines", "runs", "findings", "timings", "sources"):
        assert sorted(row for tables in slices if name in tables for row in tables[name].rows()) == sorted(
            whole[name].rows()
        )


@pytest.mark.parametrize("form", ["cloudwatch events", "logcli jsonl", "google", "datadog csv"])
@pytest.mark.parametrize("name", ["vllm-weights-too-big.log", "report-cuda-oom-python-traceback.log"])
def test_an_export_of_a_python_program(name, form):
    entries = [(at, text) for (at, _), text in zip(ENTRIES, sample(name).splitlines(), strict=False)]
    exported, whole = parsed(EXPORTS[form](entries[::-1])), parsed(sample(name))
    assert exported["findings"]["kind", "message"].rows() == whole["findings"]["kind", "message"].rows()
    assert exported["runs"]["model", "outcome"].rows() == whole["runs"]["model", "outcome"].rows()


def test_a_table_whose_times_may_be_read_in_two_ways_is_named():
    text = table(["time", "message"], lambda at, text: [f"01/02/2026 {at:%T}", f"{iso(at)} {text}"])(ENTRIES)
    assert "times are in no known form" in parsed(text)["sources"]["notice"].item()


def test_a_process_stays_one_where_the_journal_lacks_its_name(clean):
    entries = EXPORTS["journal verbose"](ENTRIES).split("_PID=8\n")
    text = "_PID=8\n".join([*entries[:5], *(entry + "_COMM=llama\n    " for entry in entries[5:-5]), *entries[-5:]])
    assert figures(parsed(text)) == figures(clean)


def test_an_entry_of_several_lines_stays_in_order_when_the_entries_are_turned_round(clean):
    texts = TEXT.splitlines()
    entries = [(ENTRIES[n][0], "\n".join(texts[n : n + 5])) for n in range(0, len(texts), 5)][::-1]
    indented = [(at, text.replace("\n", "\n" + " " * 30)) for at, text in entries]
    for text in (EXPORTS["datadog csv"](entries), EXPORTS["logcli jsonl"](entries), EXPORTS["journal"](indented)):
        assert figures(parsed(text)) == figures(clean)


@pytest.mark.parametrize("prefix", ["févr. 25 {:%T}", "[ {:%S.%f}]"])
def test_a_journals_stamp_with_no_date_shows_the_order_and_is_no_time(prefix, clean):
    tables = parsed("".join(f"{prefix.format(at)} box llama[8]: {text}\n" for at, text in ENTRIES[::-1]))
    assert figures(tables) == figures(clean)
    assert tables["lines"]["logged_at", "clock_s"].unique().rows() == [(None, None)]


def test_llama_cpps_own_clock_shows_the_order_too():
    text = sample("b9222-server-parallel.log")
    assert figures(parsed("\n".join(text.splitlines()[::-1]) + "\n")) == figures(parsed(text))


def test_one_step_back_turns_nothing_round_and_is_named():
    halves = [(START + timedelta(seconds=n < 100), text) for n, (_, text) in enumerate(ENTRIES)]
    tables = parsed(EXPORTS["grafana text"](halves))
    assert tables["runs"]["outcome"].to_list() == ["succeeded", "failed"]
    assert "newest first" in tables["sources"]["notice"].item()


def test_a_newest_first_log_that_is_too_large_to_turn_round_is_named(monkeypatch):
    monkeypatch.setattr(batch, "LEAST_FIRST_SLICE", 0)
    monkeypatch.setattr(batch, "MAX_DOCUMENT_CHARS", 1000)
    text, carry = EXPORTS["grafana text"](ENTRIES[::-1]), ParserState(Source("test.log", "test.log", 0))
    parse([Chunk(carry, text[:9000], is_last=False)], Options())
    assert "too large to turn round" in parse([Chunk(carry, text[9000:])], Options())["sources"]["notice"].item()


def hard_wrapped(text, width):
    rows = (line[n : n + width].rstrip() for line in text.splitlines() for n in range(0, len(line) or 1, width))
    return "\n".join(rows) + "\n"


@pytest.mark.parametrize("width", [80, 97, 120])
@pytest.mark.parametrize(
    "name", ["b9222-server-parallel.log", "b5649-cli-ok.log", "b5649-cli-oom.log", "b9222-bench.md"]
)
def test_a_terminal_copy(name, width):
    wrapped, whole = (figures(parsed(text)) for text in (hard_wrapped(sample(name), width), sample(name)))
    for kind in ("runs", "timings", "bench_results", "findings"):
        assert wrapped[kind] == whole[kind]


@pytest.mark.parametrize("prefix", ["", "llama-1  | ", "Dec 20 07:01:35 box llama[8]: "])
@pytest.mark.parametrize("name", ["b5649-cli-oom.log", "vllm-server-traffic.log", "submission-scorer-failed.txt"])
def test_a_terminal_copy_in_which_a_rule_matches_both_halves_of_a_line(name, prefix):
    text = "".join(f"{prefix}{line}\n" for line in sample(name).splitlines())
    wrapped, whole = parsed(hard_wrapped(text, 100)), parsed(text)
    assert {kind: len(wrapped[kind]) for kind in figures(whole)} == {kind: len(whole[kind]) for kind in figures(whole)}


@pytest.mark.parametrize("name", ["b5649-cli-ok.log", "b9222-bench.md"])
def test_a_console_copy_whose_rows_are_filled_with_spaces(name):
    padded = "".join(row.ljust(120) + "\n" for row in hard_wrapped(sample(name), 120).splitlines())
    copied, whole = (figures(parsed(text)) for text in (padded, sample(name)))
    for kind in ("runs", "timings", "llama_buffers", "bench_results"):
        assert copied[kind] == whole[kind]


@pytest.mark.parametrize("form", ["{version}\n{log}", "{log}\n{version}"], ids=["above", "below"])
def test_a_version_block_is_no_run(form):
    version = (
        "```\n$ llama-server --version\nggml_cuda_init: found 1 CUDA devices:\n"
        "  Device 0: NVIDIA GeForce RTX 3090, compute capability 8.6, VMM: yes\n"
        "version: 5649 (abcdef12)\nbuilt with cc 13.3.0 for x86_64-linux-gnu\n```\n"
    )
    tables = parsed(form.format(version=version, log=f"```\n{sample('b5649-cli-oom.log')}```\n"))
    assert tables["runs"]["outcome"].to_list() == ["failed"]


def test_a_rule_line_is_not_a_full_row():
    rule = "=" * 74
    text = f"{rule}\n== Starting ==\n{rule}\n{rule}\nthe reason: out of memory\n{rule}\nit ends: bad_alloc\n"
    for log in (text, hard_wrapped(sample("b5649-cli-ok.log"), 74) + f"{rule}\nbye now\n"):
        rules = parsed(log)["lines"].with_columns(below=pl.col("rule").shift(-1)).filter(text=rule)
        assert len(rules) and "wrapper" not in rules["below"].to_list()


def test_a_line_of_its_own_below_a_nearly_full_row_is_not_swallowed():
    text = (
        sample("b5649-cli-ok.log")[:7000].rpartition("\n")[0]
        + "\n"
        + "load: x".ljust(78, "x")
        + "\nSegmentation fault\n"
    )
    assert parsed(hard_wrapped(text, 80))["findings"].filter(is_root=True)["line_no"].item() == hard_wrapped(
        text, 80
    ).count("\n")


def test_lines_of_one_length_are_not_taken_for_wrapped_ones():
    line = "llama_perf_context_print:        load time =     {}.11 ms\nsomething unknown\n"
    assert parsed("".join(line.format(n) for n in range(100, 110)))["lines"]["rule"].null_count() == 10


@pytest.mark.parametrize("program", [".\\llama-cli.exe", "C:\\Program Files\\llama-cli.exe"])
def test_powershells_record_of_the_first_line_on_stderr(program, clean):
    first, rest = TEXT.split("\n", 1)
    record = (
        f"{program} : {first[:60]}\n{first[60:]}\nIn Zeile:1 Zeichen:1\n+ .\\llama-cli.exe 2>&1\n+ ~~~~~~\n"
        "    + CategoryInfo          : NotSpecified: (build: 1...:String) [], RemoteException\n"
        "    + FullyQualifiedErrorId : NativeCommandError\n \n"
    )
    assert figures(parsed(record + rest)) == figures(clean)


@pytest.mark.parametrize("form", ["`{}`", "```{}```", "Here it is:\n`{}`\nThanks"])
def test_backticks_on_the_logs_own_lines(form, clean):
    assert figures(parsed(form.format(TEXT.strip()) + "\n")) == figures(clean)


@pytest.mark.parametrize("stamp", ["2026-12-20T07:01:35+00:00 ERROR", "2026-12-20 07:01:35,123 - app - ERROR -"])
def test_a_level_behind_a_stamp_is_no_host(stamp):
    tables = parsed(f"{stamp} main: llama backend init\n")
    assert (tables["lines"]["level", "rule"].row(0), tables["runs"]["stream"].item()) == (
        ("ERROR", "backend_init"),
        None,
    )


def test_log_jsonls_time_is_on_the_logs_own_clock():
    entries = [{"type": "log", "time": time, "level": "info", "msg": "main: x\n"} for time in (0, 1500, 1_204_000_000)]
    found = parsed("".join(json.dumps(entry) + "\n" for entry in entries))["lines"]
    assert found["logged_at", "clock_s"].rows() == [(None, None), (None, 0.0015), (None, 1204.0)]


def test_an_export_that_is_cut_short_is_named():
    assert "line 1 is cut or broken JSON" in parsed(EXPORTS["grafana json"](ENTRIES)[:-500])["sources"]["notice"].item()


def test_messages_that_journalctl_left_out_are_named():
    text = EXPORTS["journal"]([*ENTRIES[:20], (ENTRIES[20][0], "[33B blob data]")])
    assert "--all" in parsed(text)["sources"]["notice"].item()


def test_lines_that_a_pager_or_systemctl_has_shortened_are_named():
    journal = EXPORTS["journal"](ENTRIES)
    paged = "".join(line + "\n" if len(line) <= 100 else line[:99] + ">\n" for line in journal.splitlines())
    assert "--no-pager" in parsed(paged)["sources"]["notice"].item()
    hint = "Hint: Some lines were ellipsized, use -l to show in full.\n"
    assert "--full" in parsed(journal + hint)["sources"]["notice"].item()
    tokens = "".join(
        f"load: control token: 12800{n} is '<|reserved_special_token_{n}|>' or <|eot_id|>\n" for n in range(5)
    )
    assert parsed(TEXT + tokens)["sources"]["notice"].item() is None


def test_a_chat_in_json_is_not_log_text():
    chat = {"role": "assistant", "timestamp": iso(START), "content": "main: llama backend init"}
    assert parsed(json.dumps(chat) + "\n")["runs"].is_empty()


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_bench_csv_saved_by_a_spreadsheet(delimiter):
    text = sample("b9222-bench.csv")
    csv.writer(saved := io.StringIO(), delimiter=delimiter).writerows(csv.reader(text.splitlines()))
    assert figures(parsed(saved.getvalue().rstrip())) == figures(parsed(text))


def test_rates_that_a_spreadsheet_has_mangled_are_restored_with_a_notice():
    header, *records = csv.reader(sample("b9222-bench.csv").splitlines())
    for record in records:
        record[-2:] = [f"{int(cell.replace('.', '')):,}".replace(",", ".") for cell in record[-2:]]
    tables = parsed("".join(";".join(record) + "\n" for record in (header, *records)))
    assert figures(tables) == figures(parsed(sample("b9222-bench.csv")))
    assert "11.160.603 is read as 11.160603" in tables["sources"]["notice"].item()
