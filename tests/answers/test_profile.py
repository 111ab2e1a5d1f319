import json
import random
import re

import pytest

from logscope.families.llamacpp.rereads import Rereads
from logscope.runs.ledger import Ledger
from logscope.tables.core import Request
from tests.helpers import SAMPLES, rows, run, sample
from tests.week import GPUS, write_week

FAILED, INTERRUPTED = sample("submission-scorer-failed.txt"), sample("submission-scorer-interrupted.txt")


def lost(found):
    return {loss.cause: pytest.approx(loss.seconds, abs=0.06) for loss in found.losses}


def test_a_stage_with_no_time_is_unknown_and_not_zero(db, write):
    log = write(
        FAILED[: FAILED.index("Inference service")] + "clean up pipeline due to error=DeploymentError('Late')\n"
    )
    found = db.profile(log)
    assert (found.untimed_in, lost(found)) == ({"MKMLDeployer": 1}, {"discarded": 185.85})
    assert "MKMLDeployer" not in [part.name for part in found.spent]
    assert "100" not in str(found) and "100%" not in db.explain(log)[0].summary


def test_a_failed_job_keeps_the_time_that_it_logged(db, write):
    ending = "Job a completed after 120.1s with status: failed\nclean up pipeline due to error=MKMLizerError('')\n"
    found = db.profile(write(FAILED[: FAILED.index("quantized model in")].rpartition("\n")[0] + "\n" + ending))
    assert (found.seconds, found.untimed, lost(found)) == (120.1, 1, {"discarded": 120.1})


def test_retries_stalls_and_time_in_no_step(db):
    assert lost(db.profile(SAMPLES / "submission-stress-retries.txt")) == {"retry": 52.89}
    found = db.profile(SAMPLES / "submission-scorer-interrupted.txt")
    assert lost(found) == {"unaccounted": 169.87, "stall": 14.8}
    assert [why.reason for why in found.unknown_losses] == ["OfflineFamilyFriendlyScorer was tried again."]
    assert found.gpu_hours == pytest.approx(found.seconds / 3600)


def test_no_run_loses_more_than_it_spent(samples):
    query = """SELECT run_id, lost, spent FROM (SELECT run_id, sum(seconds) AS lost FROM losses GROUP BY 1) LEFT JOIN (
        SELECT run_id, sum(seconds) AS spent FROM (
            SELECT run_id, seconds FROM time_spent UNION ALL SELECT run_id, coalesce(duration_s, least_s) FROM stages
        ) GROUP BY 1) USING (run_id) WHERE lost > 0"""
    found = rows(samples, query)
    assert len(found) > 4 and all(lost_s <= spent_s + 1e-6 for _, lost_s, spent_s in found)
    whole = samples.profile()
    assert sum(part.share for part in whole.spent) == pytest.approx(1)


def test_a_week_by_gpu_and_its_usual_stall(db, tmp_path):
    write_week(tmp_path / "week", 0, lambda _: None, runs=60)
    db.ingest(tmp_path / "week")
    found = json.loads(run("profile", "--by", "gpu", "--format", "json", "--db", db.path).stdout)
    assert {group["name"] for group in found["groups"]} == set(GPUS)
    assert sum(group["seconds"] for group in found["groups"]) == pytest.approx(found["seconds"])
    assert len(str(db.profile()).split("\n")) <= 40
    assert 0 < db.profile(since="2026-03-08").runs < 20


def test_a_stall_that_every_run_has_is_no_warning(db, write):
    def severities(log):
        return {point.severity for point in db.explain(log)[0].findings if point.kind == "stall"}

    logs = [write(re.sub(r"(?m)^submission_id: .*", f"submission_id: s{n}", INTERRUPTED), f"{n}.log") for n in range(5)]
    assert severities(logs[0]) == {"warning"}
    db.ingest(logs)
    assert severities(logs[0]) == {"note"}
    assert next(loss for loss in db.profile().losses if loss.cause == "stall").reasons[0].runs == 5


def test_throughput_at_a_latency_is_the_headers(samples):
    headers = dict(rows(samples, "SELECT gpu, throughput_3p7s FROM submissions JOIN run_setups USING (run_id)"))
    view = dict(rows(samples, "SELECT gpu, throughput FROM gpu_throughput WHERE latency_s = 3.7"))
    groups = {group.name: group.serves[0].throughput for group in samples.profile(by="gpu").groups if group.serves}
    assert len(view) == 2 and groups == pytest.approx(view)
    assert view == pytest.approx({gpu: headers[gpu] for gpu in view}, abs=0.02)


def test_a_stage_is_slow_only_beside_runs_of_its_size(db, write):
    def log(name, header, seconds):
        stage = f"Running pipeline stage Check\nPipeline stage Check completed in {seconds}s\n"
        return write(f"submission_id: {name}\n{header}\n{stage}", name)

    db.ingest([log(f"f{n}", "submission_type: function", 10) for n in range(12)])
    large, slow = log("large", "model_num_parameters: 24e9", 100), log("slow", "submission_type: function", 100)
    assert [[point.kind for point in db.explain(one)[0].findings] for one in (large, slow)] == [[], ["slow_stage"]]


def reread(prompts, slots=1, was_not_rewound=False):
    """Each prompt is its length, and how much of it was cached."""
    rereads, ledger = Rereads(), Ledger()
    for line, (length, cached) in enumerate(prompts):
        row = Request("", line, "ok", slot=0, prompt_ms=length - cached, input_tokens=length, cached_tokens=cached)
        rereads.add(row, ledger, slots, was_not_rewound=was_not_rewound)
    return {reason.text.split()[1]: loss.tokens for reason, loss in ledger.losses.items()}


def test_the_reasons_for_reading_a_prompt_again():
    assert reread([(500, 0), (560, 0)], was_not_rewound=True) == {"sliding": 500}
    assert reread([(500, 0), (560, 500), (90, 0), (620, 0)]) == {"request": 560}
    assert reread([(500, 0), (560, 9), (620, 9), (680, 9), (740, 9)]) == {"reused": 2360 - 36}
    assert reread([(500, 0), (560, 0), (620, 0), (680, 0), (740, 0)]) == {}


@pytest.mark.parametrize(
    ("shared", "is_timed", "expected"), [(600, True, [(600, 2.4)]), (600, False, [(600, None)]), (3, True, [])]
)
def test_a_logged_rewind_costs_what_the_prompts_shared(db, write, shared, is_timed, expected):
    task = "slot update_slots: id  0 | task 7 |"
    timings = """slot print_timing: id  0 | task 7 |
prompt eval time = 4000.00 ms / 1000 tokens ( 4.00 ms per token, 250.00 tokens per second)
       eval time = 1000.00 ms / 10 tokens ( 100.00 ms per token, 10.00 tokens per second)
      total time = 5000.00 ms / 1010 tokens
slot      release: id  0 | task 7 | stop processing: n_tokens = 1009, truncated = 0
"""
    log = f"""slot launch_slot_: id  0 | task 7 | processing task
{task} new prompt, n_ctx_slot = 4096, n_keep = 0, task.n_tokens = 1000
{task} n_past = {shared}, slot.prompt.tokens.size() = 1030, seq_id = 0, pos_min = 1029, n_swa = 1
{task} forcing full prompt re-processing due to lack of cache data
"""
    db.ingest(write(log + timings * is_timed))
    assert rows(db, "SELECT tokens, round(seconds, 2) FROM losses WHERE cause = 'cache_miss'") == expected


def test_unrelated_prompts_behind_one_system_prompt_seldom_seem_read_again():
    found = (reread([(rng.randrange(300, 500), 24) for _ in range(100)]) for rng in map(random.Random, range(200)))
    assert sum(map(bool, found)) <= 10


@pytest.mark.parametrize(
    ("lines", "rule"),
    [
        ("llama_context: graph splits = 66", "graph_splits"),
        ("llama_kv_cache: CPU KV buffer size = 512.00 MiB\nllama_context: graph splits = 66", "cache_off_gpu"),
        ("llama_context: graph splits = 2", "slow_generation"),
    ],
)
def test_a_slow_run_gets_its_likeliest_reason(db, write, lines, rule):
    db.ingest(
        write(f"""load_tensors: offloaded 33/33 layers to GPU
load_tensors: CUDA0 model buffer size = 4000.00 MiB
{lines}
llama_perf_context_print: prompt eval time = 500.00 ms / 512 tokens ( 0.98 ms per token, 1024.00 tokens per second)
llama_perf_context_print: eval time = 32000.00 ms / 64 runs ( 500.00 ms per token, 2.00 tokens per second)
llama_perf_context_print: total time = 32500.00 ms / 576 tokens
""")
    )
    assert rows(db, "SELECT rule FROM findings") == [(rule,)]
