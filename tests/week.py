"""A week of submissions or llama.cpp runs, varied from sample_logs, with room to plant changes on its last day."""

import random
import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from tests.helpers import sample

START, DAYS = datetime(2026, 3, 2), 7
GPUS = ("NVIDIA RTX A6000", "NVIDIA H100", "NVIDIA L40S")
MODELS = ("example/Chat-24B-Instruct", "example/story-24b", "example/code-24b")
SERVICE, SCORER = "example-chat-10001-v18", "OfflineFamilyFriendlyScorer"
TIMEOUT = f"DeploymentError('Timeout to start the InferenceService {SERVICE}.')"
_SUBMISSION = re.sub(r"(?m)^Loading 0:.*\n", "", sample("submission-scorer-failed.txt"))
_LLAMA = sample("b5649-cli-ok.log")


@dataclass
class Planned:
    """One run, before it is written."""

    number: int
    at: datetime
    gpu: str
    model: str
    rng: random.Random
    slowdown: float = 1.0
    job_error: str | None = None
    deploy_error: str | None = None
    build: str = "5649 (aaaaaaa)"

    @property
    def is_last_day(self):
        return (self.at - START).days == DAYS - 1

    def noisy(self, value):
        return value * self.slowdown * self.rng.lognormvariate(0, 0.07)


def submission(run):
    seconds = run.noisy(270)
    text = _SUBMISSION.replace("272.7671375274658s", f"{seconds - 0.6:.4f}s").replace("273.43s", f"{seconds:.2f}s")
    job = f"{SERVICE}-mkmlizer"
    if run.job_error:
        text = text[: text.index(f"{job}: Saving")] + (
            f"{job}: Traceback (most recent call last):\n{job}: {run.job_error}\n"
            f"Job {job} completed after 120.1s with status: failed\nclean up pipeline due to error=MKMLizerError('')\n"
        )
    elif run.deploy_error:
        text = (
            text[: text.index(f"Inference service {SERVICE}")] + f"clean up pipeline due to error={run.deploy_error}\n"
        )
    elif run.rng.random() > 0.08:
        text = text[: text.index(f"Running pipeline stage {SCORER}")] + (
            f"Running pipeline stage {SCORER}\nPipeline stage {SCORER} completed in {run.rng.gauss(3000, 200):.2f}s\n"
        )
    return (
        text.replace("10001", str(200_000 + run.number))
        .replace("2025-02-27T00:33:05", run.at.isoformat())
        .replace(GPUS[0], run.gpu)
        .replace(MODELS[0], run.model)
    )


def llama_cli(run):
    """As a container's log, which dates each line. Only generation is touched by `slowdown`."""
    ms = run.noisy(50)
    generation = (
        f"       eval time = {ms * 31:.2f} ms / 31 runs ( {ms:.2f} ms per token, {1000 / ms:.2f} tokens per second)"
    )
    text = re.sub(r"(?m)       eval time = .*", generation, _LLAMA)
    text = re.sub(r"build: \d+ \(\w+\)", f"build: {run.build}", text)
    return "".join(f"{run.at.isoformat()}.000000000Z {line}\n" for line in text.splitlines())


def write_week(folder, seed, plant=lambda run: None, *, runs=700, write=submission):
    """`plant` may change each run. Returns the runs."""
    rng, planned = random.Random(seed), []
    folder.mkdir(parents=True)
    for number in range(runs):
        at = START + timedelta(seconds=(number + 1) * DAYS * 86_400 // (runs + 1))
        run = Planned(number, at, gpu=rng.choice(GPUS), model=rng.choice(MODELS), rng=rng)
        run.deploy_error = TIMEOUT if rng.random() < 0.05 else None
        plant(run)
        (folder / f"{number:05d}.log").write_text(write(run), "utf-8")
        planned.append(run)
    return planned
