import subprocess
import time

import pytest
from hypothesis import settings

import logscope
from tests.helpers import LOGS, sample

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """A module that is heavy as a whole may import what `make check` does not install."""
    if config.getoption("markexpr") == "not heavy" and collection_path.suffix == ".py":
        return "\npytestmark = pytest.mark.heavy\n" in collection_path.read_text("utf-8") or None
    return None


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOGSCOPE_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in ("LOGSCOPE_DB", "LOGSCOPE_MODELS", "LOGSCOPE_READ_ONLY", "LOGSCOPE_CACHE_GB", "LOGSCOPE_TZ"):
            patch.delenv(name, raising=False)
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """All sample logs. Tests only read it."""
    database = logscope.open(tmp_path_factory.mktemp("samples") / "samples.duckdb")
    assert database.ingest(LOGS).errors == []
    return database


@pytest.fixture
def db(tmp_path):
    return logscope.open(tmp_path / "test.duckdb")


@pytest.fixture
def write(tmp_path):
    def write(content, name="test.log"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """120 logs that all differ."""
    folder, texts = (
        tmp_path_factory.mktemp("fleet"),
        [sample("submission-scorer-failed.txt"), sample("b9222-cli-ok.log")],
    )
    for number in range(120):
        (folder / f"{number:03d}.log").write_text(texts[number % 2].replace("10001", str(number)) + f"\nend {number}\n")
    return folder


@pytest.fixture
def spawn():
    """Starts processes that are gone when the test is."""
    started = []

    def spawn(*command, **options):
        started.append(subprocess.Popen([str(word) for word in command], **options))
        return started[-1]

    yield spawn
    for process in started:
        process.kill()
        process.wait()
