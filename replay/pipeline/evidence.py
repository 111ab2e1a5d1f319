"""What was measured for a pipeline's stages, set beside what the log says."""

import re
from dataclasses import replace
from statistics import fmean, median

from logscope.diagnose.fingerprint import shape_of
from logscope.families.llamacpp import bandwidth
from logscope.replay import endpoint, judge
from logscope.replay.engine import SPENT
from logscope.replay.llamacpp.models import read_log
from logscope.replay.machine import same_name
from logscope.replay.pipeline import catalogue
from logscope.replay.pipeline.plans import Built, Done, Job, Measured, PipelinePlan, Quantized
from logscope.replay.plans import from_data
from logscope.replay.results import Evidence, Measure, Outcome, Timed
from logscope.runs.stats import percentile
from logscope.tables.core import Finding

# How far an extrapolation may be off, on top of the noise.
PROXY_ERROR = 1.15
_SAME_SIZE_WITHIN = 0.25  # the platform may count a tied embedding twice
_SAME_GROWTH_WITHIN = 1.5
_PERCENTILES = (5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)
_STALL_S, _STALL_FACTOR = 5, 5
_LEAST_SHELL_STATUS = 126  # from here on it says that the program was not found, or was killed
_EXCEPTION = re.compile(r"(\w+(?:Error|Exception))\b[(: '\"]*([^'\")]*)")
_STAND_INS = {
    "quantize": "loading safetensors, int8 quantisation with a scale for each row, and saving stood in for MKML; "
    "the download and upload were not replayed",
    "deploy": "a new process that imports torch, loads the weights and gives a first token stood in for the service; "
    "the logged time also holds scheduling and the image pull",
    "stress": "requests of the longest prompt and answer, on random tokens, stood in for the platform's",
    "curve": "batches of such requests stood in for the profiler's load",
    "command": "your own command stood in for the stage",
}


def of_run(plan: PipelinePlan, measured: Measured) -> Evidence:
    is_part = bool(measured.model and not measured.model.is_whole)
    is_proxy = is_part or any(done.is_estimate for done in measured.jobs.values())
    found = Evidence(mode="proxy" if is_proxy else None, device=measured.device, machine=measured.machine)
    found.notes, found.peak_mib = [*measured.notes, *_model_notes(plan, measured)], measured.peak_mib
    # The worker repeats by itself, and a bound command may change things, so it runs once.
    found.repeats, found.is_repeatable = plan.repeats, all(job.kind != "command" for job in plan.jobs)
    found.other_work = measured.other_work
    differences = _differences(plan, measured)
    found.differences = [*differences, *(f"{key} was changed" for key in plan.changed_lengths)]
    for job in plan.jobs:
        done = measured.jobs.get(job.name, Done())
        if done.samples:
            is_estimate = job.kind != "command" and (is_part if done.is_estimate is None else done.is_estimate)
            comparable = not (found.differences if job.kind in ("stress", "curve") else differences)
            error = PROXY_ERROR if is_estimate else 1
            for timed in _timings(job, done, measured.model, found):
                found.timings.append(replace(timed, of=timed.of or job.name, comparable=comparable, model_error=error))
        if job.error or job.kind == "command":
            found.outcomes.append(_outcome(job, done, measured.error, differences))
        elif done.error:
            found.gaps.append(f"{job.name} failed here: {done.error}")
        elif not done.samples:
            found.gaps.append(f"{job.name} was not measured. {measured.error or SPENT}")
    if measured.error and not found.gaps:
        found.notes.append(measured.error)
    _add_limits(plan, found)
    return found


def _model_notes(plan: PipelinePlan, measured: Measured) -> list[str]:
    model, notes = measured.model, []
    if model and not model.is_whole:
        layers = f"{model.layers} of {model.all_layers} full-width layers"
        notes.append(f"A proxy ran: {layers} with random weights, extrapolated.")
    elif model:
        notes.append(f"Model: {plan.model}." if plan.model else "A twin with random weights ran.")
    if model and measured.machine:
        notes.append(f"Engine: {measured.machine.engine}.")
    if measured.peak_gpu_mib is not None:
        notes.append(f"Peak GPU memory: {measured.peak_gpu_mib:,} MiB.")
    return notes


def _differences(plan: PipelinePlan, measured: Measured) -> list[str]:
    gpus, gpu, found = plan.logged.gpus, measured.machine.gpu if measured.machine else None, []
    is_here = not plan.endpoint or endpoint.is_this_machine(plan.endpoint)
    if not gpus and plan.device == "auto":
        found.append("the log does not show its device (if it ran on this machine, name that with --device)")
    elif gpus and is_here and (list(gpus.values()) != [1] or not same_name(next(iter(gpus)), gpu)):
        named = " and ".join(f"{count} × {name}" for name, count in gpus.items())
        found.append(f"the log ran on {named} and the replay on {gpu or 'the CPU'}")
    size, model = plan.logged.parameters, measured.model
    if model and size and abs(model.parameters / size - 1) > _SAME_SIZE_WITHIN:
        found.append(f"the logged model has {size:,} parameters and the replayed one {model.parameters:,}")
    return found


def _known_cause(error: str | None) -> Finding | None:
    """A timeout or a lack of memory, as the grammars read it. Such errors are alike whatever their words."""
    failure = read_log(f"error: {' '.join(error.split())}").failure if error else None
    return failure if failure and failure.category in ("oom", "timeout") else None


def cause_of(error: str | None) -> str | None:
    """The rule of a known cause, else the exception with its message, less names and numbers."""
    if not error:
        return None
    if known := _known_cause(error):
        return known.rule
    exception = _EXCEPTION.search(error)
    return f"{exception[1]}: {shape_of(exception[2].strip())}" if exception else shape_of(error)


def _outcome(job: Job, done: Done, trouble: str | None, differences: list[str]) -> Outcome:
    """A worker that was stopped, or that could not hold the model, says nothing about the stage."""
    logged = "timed_out" if job.is_unanswered else cause_of(job.error)
    cause, known = cause_of(done.error), _known_cause(done.error)
    if job.kind == "command":
        chose_to_fail = 0 < (done.exit_status or 0) < _LEAST_SHELL_STATUS
        if logged and chose_to_fail and not known and not _EXCEPTION.search(done.error or ""):
            return Outcome("reproduced", f"{job.name} failed again, by your command's own check: {done.error}")
    elif known and known.category == "oom" and cause == logged and differences:
        return Outcome("inconclusive", f"{job.name} ran out of memory here too, but {differences[0]}.")
    unfinished = trouble if job.kind != "command" and trouble else None if done.samples else SPENT
    return judge.ending(job.name, logged=logged, cause=cause, error=done.error, unfinished=unfinished)


def _timings(job: Job, done: Done, model: Built | None, found: Evidence) -> list[Timed]:
    found.notes.append(f"{job.name}: {_STAND_INS[job.kind]}.")
    if done.prompt_tokens:
        basis = f"{done.prompt_tokens} prompt tokens and a few generated ones"
        found.notes.append(f"{job.name} is an estimate, extrapolated from {basis}.")
    if job.kind == "curve":
        return _curve(job, from_data(dict[str, list[float]], done.samples), found)
    if job.kind == "quantize" and model:
        return _quantize(job, from_data(list[Quantized], done.samples), done.scale, model, found.notes)
    seconds = from_data(list[float], done.samples)
    if job.kind == "deploy":
        logged = job.steps.get("service_ready")
        return [Timed("duration_s", logged, seconds, f"{job.name} / service_ready", decides=True)]
    return (
        _stress(job, seconds, found.notes) if job.kind == "stress" else [Timed("duration_s", job.duration_s, seconds)]
    )


def _mean_of_answered(latencies: list[float | None]) -> float | None:
    return fmean(filter(None, latencies)) if any(latencies) else None


def _stress(job: Job, samples: list[float], notes: list[str]) -> list[Timed]:
    timings = [Timed("latency_mean_s", _mean_of_answered(job.latencies), samples, decides=True, mean=True)]
    if len(samples) < len(job.latencies):
        notes.append(f"{job.name}: {len(samples)} of {len(job.latencies)} requests were measured.")
    for number, latencies in enumerate(job.rounds, 1):
        ours, theirs = sorted(samples[: len(latencies)]), sorted(filter(None, latencies))
        samples = samples[len(latencies) :]
        of = f"{job.name}, round {number}" if len(job.rounds) > 1 else None
        if ours and theirs and of:
            timings.append(Timed("latency_mean_s", fmean(theirs), ours, of, mean=True))
        if len(ours) > 1 and theirs:
            timings += [
                Timed(f"latency_p{p}_s", percentile(theirs, p), [percentile(ours, p)], of) for p in _PERCENTILES
            ]
    return timings


def _curve(job: Job, samples: dict[str, list[float]], found: Evidence) -> list[Timed]:
    latencies, rates = [], []
    for point in job.points:
        size, of = point.batch_size, f"batch {point.batch_size}"
        if seconds := samples.get(str(size)):
            latencies.append(Timed("latency_mean_s", point.latency_mean_s, seconds, of, decides=True, mean=True))
            rates.append(Timed("throughput", point.throughput, [size / each for each in seconds], of))
    pairs = [(timed.logged, fmean(timed.samples)) for timed in latencies if timed.logged]
    if len(pairs) > 1:
        growth = [(logged / pairs[0][0], replayed / pairs[0][1]) for logged, replayed in pairs]
        agrees = all(max(ours / theirs, theirs / ours) <= _SAME_GROWTH_WITHIN for theirs, ours in growth)
        found.facts.append(judge.fact("latency_growth", *growth[-1], agrees, job.name))
        found.notes.append(
            f"The curve's shape {'agrees' if agrees else 'differs'}: from the smallest batch to the largest, "
            f"latency grows {growth[-1][0]:.1f} times in the log and {growth[-1][1]:.1f} times here."
        )
    return [*latencies, *rates]


def _quantize(job: Job, samples: list[Quantized], scale: float, model: Built, notes: list[str]) -> list[Timed]:
    logged, (tensors, bar_s) = job.steps.get("quantize"), job.bar or (None, None)
    after_bar = logged - bar_s if logged and bar_s and logged > bar_s else None
    in_bar = [scale * (sample.load_s + sample.quantize_s) for sample in samples]
    whole = [scale * (sample.load_s + sample.quantize_s + sample.save_s) for sample in samples]
    gigabytes = 2 * model.parameters / 1e9
    if job.stalls:
        notes.append(_stall_note([entry for sample in samples for entry in sample.tensors], model))
    return [
        Timed("duration_s", logged, whole, f"{job.name} / quantize", decides=True),
        Timed("load_s", job.steps.get("load"), [scale * sample.load_s for sample in samples]),
        Timed("load_and_quantize_s", bar_s, in_bar, f"{job.name}, the loading bar"),
        Timed("save_s", after_bar, [scale * sample.save_s for sample in samples], f"{job.name}, after the bar"),
        Timed("s_per_tensor", logged and logged / (tensors or model.tensors), [s / model.tensors for s in whole]),
        Timed("s_per_gb", logged and logged / gigabytes, [s / gigabytes for s in whole]),
    ]


def _stall_note(times: list[list[float]], model: Built) -> str:
    middle = median(size for size, _ in times)
    usual = median(took / max(size, 1) for size, took in times if size >= middle)
    if stalls := [took for size, took in times if took > max(size * usual + _STALL_S, _STALL_FACTOR * size * usual)]:
        return f"A loading stall came back: one tensor took {max(stalls):.0f} s."
    scope = "" if model.is_whole else ", though a proxy has only some of the tensors"
    slowest = f"the slowest tensor took {max(took for _, took in times):.1f} s"
    return f"The logged loading stall did not come back: {slowest}, in step with its size{scope}."


def _add_limits(plan: PipelinePlan, found: Evidence) -> None:
    """Bound the logged latencies by what the logged GPU can do. It needs no measurement."""
    gpus, parameters = plan.logged.gpus, plan.logged.parameters
    stated = [(p.batch_size, p.latency_mean_s, f"batch {p.batch_size}") for job in plan.jobs for p in job.points]
    stated += [(1, _mean_of_answered(job.latencies), job.name) for job in plan.jobs]
    latencies = [(size, seconds, of) for size, seconds, of in stated if seconds and seconds > 0]
    if len(gpus) != 1 or not parameters or not latencies:
        return
    ((name, count),) = gpus.items()
    limits = bandwidth.limits(name)
    if limits is None or not isinstance(count, int) or count < 1:
        found.notes.append(f"No published limits are listed for {name}, so the logged latency is not bounded.")
        return
    bounds = [
        (logged, catalogue.least_latency_s(limits, count, parameters, plan.logged.serving, size), of)
        for size, logged, of in latencies
    ]
    for logged, least, of in bounds:
        verdict = "within_limit" if logged >= least else "under_limit"
        found.facts.append(Measure("latency_limit_s", logged, None, None, None, verdict, of, bound=least))
    logged, least, of = max(bounds, key=lambda bound: bound[1] / bound[0])
    under = "is under that limit: the answers were shorter, the weights smaller, or the figure is wrong"
    found.notes.append(
        f"With 8-bit weights ({parameters / 1e9:.1f} GB), {limits[0]:,} GB/s and {limits[1]} TFLOP/s, "
        f"{name} needs at least {least:.2f} s for {of}. "
        f"The logged {logged:.2f} s {f'reaches {least / logged:.0%} of that limit' if logged >= least else under}."
    )
