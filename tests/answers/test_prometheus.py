"""A real Prometheus scrapes `metrics --port` beside a watcher, with the two files of the docs."""

import re
import signal
import subprocess

import httpx
import pytest

from tests.helpers import COMMAND, ROOT, free_port, is_listening, sample, wait_until
from tests.programs import program_folder

pytestmark = pytest.mark.heavy


def test_the_documented_rule_fires_when_a_watched_run_fails(db, write, spawn, tmp_path):
    programs, ours, theirs = program_folder("prometheus"), free_port(), free_port()
    for name, text in re.findall(r"(?s)```yaml\n# (\S+)\n(.*?)```", (ROOT / "docs/monitoring.md").read_text("utf-8")):
        haste = "global: {scrape_interval: 1s, evaluation_interval: 1s}\n" if name == "prometheus.yml" else ""
        write(haste + text.replace("9464", str(ours)), name)
    db.ingest(write(sample("b9222-server-parallel.log"), "logs/server.log"))
    spawn(*COMMAND, "ingest", "--watch", tmp_path / "logs", "--db", db.path)
    server = spawn(*COMMAND, "metrics", "--port", ours, "--db", db.path)
    spawn(programs / "prometheus", f"--web.listen-address=127.0.0.1:{theirs}", cwd=tmp_path, stderr=subprocess.DEVNULL)
    wait_until(lambda: is_listening(theirs))

    def values(query):
        answer = httpx.get(f"http://127.0.0.1:{theirs}/api/v1/query", params={"query": query}, trust_env=False)
        return [float(series["value"][1]) for series in answer.json()["data"]["result"]] if answer.is_success else []

    wait_until(lambda: values('sum(logscope_runs{outcome="succeeded"})') == [1])
    assert values("ALERTS") == []
    assert values('logscope_requests_total{outcome="ok"}') == [db.sql("FROM requests").height]
    assert values("histogram_quantile(0.95, logscope_request_duration_seconds_bucket)")[0] > 0
    write(sample("submission-scorer-failed.txt"), "logs/submission.log")
    wait_until(lambda: values('ALERTS{alertname="RunFailed", alertstate="firing", family="pipeline"}') == [1])
    assert values('logscope_stage_duration_seconds_sum{stage="MKMLDeployer"}') == [273.43]
    server.send_signal(signal.SIGTERM)
    assert server.wait() == 0
