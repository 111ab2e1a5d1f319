"""The other tools' side: Drain3 mining a fleet, and lnav answering a question about it."""

import json
import sys
from pathlib import Path

LNAV = "0.13.2"
_LNAV_FORMAT = {
    "$schema": "https://lnav.org/schemas/format-v1.schema.json",
    "pipeline_log": {
        "regex": {
            "stage": {
                "pattern": r"^(?<timestamp>\S{24}) (?<body>Pipeline stage (?<stage>\S+) completed in "
                r"(?<seconds>[\d.]+)s)$"
            },
            "other": {"pattern": r"^(?<timestamp>\S{24}) (?!Pipeline stage \S+ completed)(?<body>.*)$"},
        },
        "value": {"stage": {"kind": "string"}, "seconds": {"kind": "float"}},
        "sample": [
            {"line": "2026-01-01T00:00:00.000Z Pipeline stage A completed in 1.5s"},
            {"line": "2026-01-01T00:00:00.000Z anything else"},
        ],
    },
}
# SQLite has no percentile, so both tools are asked for the nearest rank, in the same words.
PER_STAGE = """SELECT stage, min(CASE WHEN share >= 0.5 THEN seconds END) AS p50,
min(CASE WHEN share >= 0.9 THEN seconds END) AS p90
FROM (SELECT stage, seconds, cume_dist() OVER (PARTITION BY stage ORDER BY seconds) AS share
FROM {} WHERE seconds IS NOT NULL) GROUP BY stage ORDER BY stage""".replace("\n", " ")


def lnav_command(lnav: str, logs: Path, home: Path) -> list[object]:
    (formats := home / "formats" / "pipeline").mkdir(parents=True)
    (formats / "format.json").write_text(json.dumps(_LNAV_FORMAT))
    query = ";" + PER_STAGE.format("pipeline_log")
    return ["env", f"HOME={home}", lnav, "-n", "-I", home, "-c", query, "-c", ":write-json-to -", logs]


def mine(fleet: Path) -> None:
    from drain3 import TemplateMiner
    from drain3.template_miner_config import TemplateMinerConfig

    miner = TemplateMiner(config=TemplateMinerConfig())
    for log in sorted(fleet.rglob("*.log")):
        for line in log.read_text().split("\n"):
            miner.add_log_message(line)


if __name__ == "__main__":
    mine(Path(sys.argv[1]))
