"""A real Dask scheduler with two worker processes, on loopback."""

import os
import shutil
import signal
import subprocess

import polars as pl
import pytest
from distributed import Client, LocalCluster

import logscope
from tests.helpers import COMMAND, contents, run, sample, wait_until

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster


def test_the_same_rows_as_a_local_ingest_also_twice_and_after_growth(cluster, db, fleet, tmp_path, write):
    logs, folder = shutil.copytree(fleet, tmp_path / "logs"), logscope.open(tmp_path / "parquet")
    grammars = [write('end: "end" n\nn: INT', "end.lark")]
    db.ingest(logs, grammars=grammars)
    assert folder.ingest(logs, grammars=grammars, cluster=cluster.scheduler_address).files == 120
    assert folder.ingest(logs, cluster=cluster.scheduler_address).unchanged == 120
    assert contents(folder) == contents(db)
    for name in ("001.log", "119.log"):
        with (logs / name).open("a") as file:
            file.write(sample("b5649-cli-oom.log"))
    db.ingest(logs)
    assert folder.ingest(logs, cluster=cluster.scheduler_address).files == 2
    assert contents(folder) == contents(db)
    assert len(pl.read_parquet(tmp_path / "parquet" / "runs")) == 122


def test_a_worker_killed_midway_loses_and_doubles_nothing(cluster, db, fleet, tmp_path, spawn):
    folder = tmp_path / "parquet"
    with Client(cluster) as client:
        pids = client.run(os.getpid)
        process = spawn(*COMMAND, "ingest", fleet, "--cluster", cluster.scheduler_address, "--db", folder)
        busy = wait_until(lambda: [worker for worker, tasks in client.processing().items() if tasks])
        os.kill(pids[busy[0]], signal.SIGKILL)
        assert process.wait() == 0
    db.ingest(fleet)
    assert contents(logscope.open(folder)) == contents(db)


def test_a_database_file_is_no_place_for_workers(cluster, samples, fleet):
    done = run("ingest", fleet, "--cluster", cluster.scheduler_address, "--db", samples.path)
    assert done.returncode == 1 and "neither an empty folder" in done.stderr


def test_a_cluster_with_no_worker_says_so_while_it_waits(fleet, tmp_path, spawn):
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as idle:
        command = ("ingest", fleet, "--cluster", idle.scheduler_address, "--db", tmp_path / "parquet")
        process = spawn(*COMMAND, *command, stderr=subprocess.PIPE, text=True)
        assert any("has no worker; waiting" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
