"""Files in which an entry of the log is not simply a line: tables, journal records, split lines."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from logscope.parse.records.fields import fields_among, journal_stream, stream_of

_HEAD_CHARS = 1 << 16
_HEADER_WITHIN_LINES, _HEADER_WITHIN_CHARS = 12, 4096
_HEADER = re.compile(r'[\w @.+()\[\]/"-]*+[,;\t|][\w @.+()\[\]/",;\t|-]*+')
_CRI_LINE = re.compile(r"(\d{4}-\S+) (stdout|stderr) ([PF])(?: (.*))?", re.DOTALL)
_VERBOSE_HEAD = re.compile(r"\S+ \d{4}-\d\d-\d\d \S+ \S+ \[s=[0-9a-f]+;.*\bt=([0-9a-f]{1,14})\b.*\]")
_JOURNAL_FIELD = re.compile(r"(?: {4})?([A-Z_][A-Z0-9_]*)=(.*)", re.DOTALL)
_POWERSHELL_LEAD = re.compile(r"([^ ]+|.+?\.exe) : ")
_LONGEST_POWERSHELL_RECORD = 24
_GROUPED_DIGITS = re.compile(r"\d{1,3}([.,]\d{3})+")
_GROUPED_TWICE = re.compile(r"\d{1,3}([.,]\d{3}){2,}")
_BENCH_DECIMALS = 6
STAMP = re.compile(
    r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|\d\d\.\d\d\.\d{4},? |[A-Z][a-z]{2} [ \d]?\d )?\d\d:\d\d:\d\d(?:[.,]\d+)?"
    r"(?:Z| ?[+-]\d\d:?\d\d)?|\b1\d{12}\b"
)


@dataclass(frozen=True, slots=True)
class Entry:
    """A message, and the lines that it was read from."""

    places: Sequence[int]  # its text begins on the first
    text: str = ""
    stamp: str | None = None
    stream: str = ""
    is_whole: bool = True  # False where lines that are yet to come may add to it
    notice: str | None = None


@dataclass(frozen=True)
class Table:
    """CSV, tab-separated or Markdown, with a time and a message column."""

    delimiter: str
    header: tuple[str, ...]

    def entries(self, lines: list[str]) -> Iterator[Entry]:
        fields = fields_among(self.header)
        column = self.header.index(fields.message or "")
        day = next((name for name in self.header if name.lower() == "date"), None)
        for places, cells in _records(lines, self.delimiter):
            surplus, is_whole = len(cells) - len(self.header), places.stop < len(lines)
            if surplus < 0:
                if not is_whole:
                    yield Entry(places[-1:], lines[-1]) if len(places) == 1 else Entry(places, is_whole=False)
                continue
            # A message that was not quoted may hold the delimiter.
            cells[column : column + surplus + 1] = [self.delimiter.join(cells[column : column + surplus + 1])]
            row = dict(zip(self.header, cells, strict=True))
            if cells[column].strip() == fields.message or not cells[column].strip("-: "):
                yield Entry(places, is_whole=is_whole)
            else:
                stamp = row[fields.time or ""].strip()
                if day and stamp[2:3] == ":":  # only the time of day
                    stamp = f"{row[day].strip()} {stamp}"
                yield Entry(places, cells[column], stamp, stream_of(row), is_whole)


@dataclass(frozen=True)
class Spreadsheet:
    """A benchmark's CSV, saved again by a spreadsheet. Its rows get back the form that the benchmark wrote."""

    delimiter: str
    header: tuple[str, ...]

    def entries(self, lines: list[str]) -> Iterator[Entry]:
        rows = {places: cells for places, cells in _records(lines, self.delimiter) if len(cells) == len(self.header)}
        rates = [number for number, name in enumerate(self.header) if name.endswith("_ts")]
        mangled = next((c[n] for c in rows.values() for n in rates if _GROUPED_TWICE.fullmatch(c[n])), None)
        notice = mangled and (
            f"a spreadsheet took the decimal point of its rates for a thousands mark; {mangled} is read as "
            f"{_with_decimals(mangled)}, and the others alike"
        )
        for places, cells in rows.items():
            for number in rates if mangled else ():
                cells[number] = _with_decimals(cells[number])
            csv.writer(line := io.StringIO(), lineterminator="").writerow(cells)
            yield Entry(places, line.getvalue().replace("\n", " "), notice=notice)


@dataclass(frozen=True)
class PartialLines:
    """A container runtime's log, where P marks a piece of a line and F its last."""

    def entries(self, lines: list[str]) -> Iterator[Entry]:
        begun: dict[str, list[tuple[int, re.Match[str]]]] = {}
        for place, line in enumerate(lines):
            if (piece := _CRI_LINE.fullmatch(line)) and (piece[3] == "P" or piece[2] in begun):
                begun.setdefault(piece[2], []).append((place, piece))
                if piece[3] == "F":
                    yield _joined(begun.pop(piece[2]), is_whole=True)
        for pieces in begun.values():
            yield _joined(pieces, is_whole=False)


@dataclass(frozen=True)
class JournalFields:
    """`journalctl -o verbose` and `-o export`: a line for each field."""

    def entries(self, lines: list[str]) -> Iterator[Entry]:
        starts = [n for n, line in enumerate(lines) if line.startswith("__CURSOR=") or _VERBOSE_HEAD.fullmatch(line)]
        spans = list(zip(starts, [*starts[1:], len(lines)], strict=False))
        found = [_journal_fields(lines[start:end]) for start, end in spans]
        # journald looks a command's name up late, so a process's first and last entries may have another, or none.
        names = {f.get("_PID"): f[key] for key in ("_COMM", "SYSLOG_IDENTIFIER") for f, _ in found if key in f}
        for (start, end), (fields, place) in zip(spans, found, strict=True):
            fields["_COMM"] = names.get(fields.get("_PID"), "")
            head = _VERBOSE_HEAD.fullmatch(lines[start])
            stamp = str(int(head[1], 16)) if head else fields.get("__REALTIME_TIMESTAMP")
            places = [*range(start + place, end), *range(start, start + place)]
            yield Entry(places, fields.get("MESSAGE", ""), stamp, journal_stream(fields), end < len(lines))


@dataclass(frozen=True)
class PowerShell:
    """Windows PowerShell makes an error record of the first line that a program writes to stderr."""

    def entries(self, lines: list[str]) -> Iterator[Entry]:
        previous_end = 0
        for end, line in enumerate(lines, 1):
            if "FullyQualifiedErrorId" not in line or "NativeCommandError" not in line:
                continue
            above = range(max(previous_end, end - _LONGEST_POWERSHELL_RECORD), end)
            marked = next((n for n in above if lines[n].startswith("+ ")), None)
            leads = [n for n in above if marked and n < marked - 1 and _POWERSHELL_LEAD.match(lines[n])]
            if marked and leads:
                # The line above the first "+" gives the place in the script, in the language of the system.
                text = "".join(lines[leads[-1] : marked - 1]).partition(" : ")[2]
                yield Entry(range(leads[-1], end), text)
            previous_end = end
        for place, line in enumerate(lines):
            if line.strip() == "System.Management.Automation.RemoteException":  # stands for an empty line
                yield Entry([place])


@dataclass(frozen=True)
class Prefixed:
    """Lines behind a prefix that no grammar knows. Only a time in it is kept."""

    pattern: str
    example: str

    def rest_of(self, line: str) -> str:
        return line[prefix.end() :] if (prefix := re.match(self.pattern, line)) else line

    def entries(self, lines: list[str]) -> Iterator[Entry]:
        notice = f"its lines begin like {self.example!r}, which is no known wrapper; they are read with that cut off"
        for place, prefix in enumerate(map(re.compile(self.pattern).match, lines)):
            if prefix:
                stamp = STAMP.search(prefix[0])
                yield Entry([place], lines[place][prefix.end() :], stamp[0] if stamp else None, notice=notice)


Layout = Table | Spreadsheet | PartialLines | JournalFields | PowerShell | Prefixed


def layout_of(text: str, record_keys: Collection[str]) -> Layout | None:
    """By the start of a file. `record_keys` are the columns that only a benchmark's table has."""
    head = text[:_HEAD_CHARS]
    if "NativeCommandError" in head:
        return PowerShell()
    lines = head[:_HEADER_WITHIN_CHARS].replace("\r", "").split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]
    for place, line in enumerate(lines):
        if line.startswith("__CURSOR=") or ("[s=" in line and _VERBOSE_HEAD.fullmatch(line)):
            return JournalFields()
        if " std" in line and _CRI_LINE.fullmatch(line):
            return PartialLines()
        if _HEADER.fullmatch(line) and (table := _table_with_header(line, lines[place + 1 :], record_keys)):
            return table
    return None


def _table_with_header(line: str, below: list[str], record_keys: Collection[str]) -> Table | Spreadsheet | None:
    delimiter = max(",;\t|", key=line.count)
    header = tuple(cell.strip() for _, cells in _records([line], delimiter) for cell in cells)
    if any(key in header for key in record_keys):
        return Spreadsheet(delimiter, header)
    fields = fields_among(header)
    if not (fields.message and fields.time):
        return None
    table = Table(delimiter, header)
    # A sentence can name a time and a message too.
    return table if not below or any(re.search(r"\d\d", entry.stamp or "") for entry in table.entries(below)) else None


def _records(lines: list[str], delimiter: str) -> Iterator[tuple[range, list[str]]]:
    """Each record's lines and cells."""
    reader = csv.reader(
        (line + "\n" for line in lines), delimiter=delimiter, quotechar=None if delimiter == "|" else '"'
    )
    while (start := reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error:  # the lines stay as they are
            continue
        yield range(start, reader.line_num), cells


def _with_decimals(cell: str) -> str:
    if not (_GROUPED_DIGITS.fullmatch(cell) or cell.isdecimal()):
        return cell
    digits = re.sub(r"[.,]", "", cell).zfill(_BENCH_DECIMALS + 1)
    return f"{digits[:-_BENCH_DECIMALS]}.{digits[-_BENCH_DECIMALS:]}"


def _joined(pieces: list[tuple[int, re.Match[str]]], *, is_whole: bool) -> Entry:
    text = "".join(piece[4] or "" for _, piece in pieces)
    return Entry([place for place, _ in pieces], text, pieces[0][1][1], is_whole=is_whole)


def _journal_fields(lines: list[str]) -> tuple[dict[str, str], int]:
    """One entry's fields, and the line on which its message begins."""
    fields: dict[str, str] = {}
    name, place, is_binary = "", 0, False
    for number, line in enumerate(lines):
        if line == "MESSAGE":
            name, place, is_binary = line, min(number + 1, len(lines) - 1), True
        elif field := _JOURNAL_FIELD.fullmatch(line):
            name, fields[field[1]] = field[1], field[2]
            place = number if name == "MESSAGE" else place
        elif name == "MESSAGE":
            fields[name] = f"{fields[name]}\n{line}" if name in fields else line
    if is_binary:  # it stands behind its length, whose NUL bytes are gone
        value = fields.get("MESSAGE", "").rstrip("\n")
        fields["MESSAGE"] = value[1:] if len(value[1:].encode()) < 256 else value[2:]
    return fields, place
