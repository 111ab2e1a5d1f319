"""From what was measured for a pipeline's stages to a verdict."""

import re
from collections.abc import Callable
from functools import partial
from statistics import fmean, median
from typing import Any

from logscope.errors import LogscopeError
from logscope.replay import endpoint
from logscope.replay.machine import same_name
from logscope.replay.pipeline import catalogue
from logscope.replay.request import Plan
from logscope.replay.results import DIFFERS_BEYOND, Measure, ReplayResult, overall, timing
from logscope.runs.stats import percentile

# How far an extrapolation may be off, on top of the noise.
PROXY_ERROR = 1.15
_SAME_SIZE_WITHIN = 0.25  # the platform may count a tied embedding twice
_PERCENTILES = (5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)
_STALL_S, _STALL_FACTOR = 5, 5
_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemory|MemoryError|can't allocate", re.IGNORECASE)
_STAND_INS = {
    "quantize": "loading safetensors, int8 quantisation with a scale for each row, and saving stood in for MKML; "
    "the download and upload were not replayed",
    "deploy": "a new process that imports torch, loads the weights and gives a first token stood in for the service; "
    "the logged time also holds scheduling and the image pull",
    "stress": "requests of the longest prompt and answer, on random tokens, stood in for the platform's",
    "curve": "batches of such requests stood in for the profiler's load",
    "command": "your own command stood in for the stage",
}
Figures = dict[str, Any]
_Timing = Callable[..., Measure]


def judge(plan: Plan, measured: Figures) -> ReplayResult:
    if "refused" in measured:
        raise LogscopeError(f"the worker refused the plan: {measured['refused']}")
    model, here = measured.get("model", {}), dict(measured.get("machine", {}))
    is_proxy = not model.get("is_whole", True) or any(out.get("is_estimate") for out in measured["jobs"].values())
    result = ReplayResult("", "", "proxy" if is_proxy else str(plan["mode"]), measured.get("device"), machine=here)
    result.notes = [*plan["notes"], *measured.get("notes", []), *_model_notes(plan, measured)]
    differences = _differences(plan, here, result.notes)
    if model and (size := plan["logged"]["parameters"]) and abs(model["parameters"] / size - 1) > _SAME_SIZE_WITHIN:
        differences.append(f"the logged model has {size:,} parameters and the replayed one {model['parameters']:,}")
    deciding: list[Measure] = []
    outcomes, errors = [], []
    for job in plan["jobs"]:
        out = measured["jobs"].get(job["name"], {})
        if out.get("samples"):
            is_estimate = out.get("is_estimate", not model.get("is_whole", True)) and job["kind"] != "command"
            is_other_work = job["kind"] in ("stress", "curve") and bool(plan["changed_lengths"])
            judged = partial(
                timing,
                comparable=not (differences or is_other_work),
                of=job["name"],
                model_error=PROXY_ERROR if is_estimate else 1,
            )
            main, details = _MEASURERS[job["kind"]](job, out, model, judged, result.notes)
            deciding += [measure for measure in main if measure.logged]
            result.measures += [*main, *details]
            result.notes.append(f"{job['name']}: {_STAND_INS[job['kind']]}.")
            if out.get("prompt_tokens"):
                result.notes.append(
                    f"{job['name']} is an estimate, extrapolated from {out['prompt_tokens']} prompt tokens and a "
                    "few generated ones."
                )
        elif "error" not in out:
            errors.append(f"{job['name']} was not measured. {measured.get('error') or 'The budget was spent.'}")
        if job["error"] or job["kind"] == "command":
            outcomes.append(_outcome(job, out, measured.get("error")))
        elif "error" in out:
            errors.append(f"{job['name']} failed here: {out['error']}")
    result.measures += _limits(plan, result.notes)
    result.verdict, result.reason = overall(
        deciding, differences + [f"{key} was changed" for key in plan["changed_lengths"]]
    )
    if outcomes and (len(outcomes) == len(plan["jobs"]) or any(verdict != "reproduced" for verdict, _ in outcomes)):
        result.verdict, result.reason = min(outcomes, key=lambda outcome: outcome[0] == "reproduced")
    elif errors and (not deciding or result.verdict == "confirmed"):
        result.verdict, result.reason = "inconclusive", errors[0]
    elif measured.get("error"):
        errors.append(measured["error"])
    result.notes += [text for text in (*errors, *(reason for _, reason in outcomes)) if text != result.reason]
    return result


def _model_notes(plan: Plan, measured: Figures) -> list[str]:
    model, notes = measured.get("model"), []
    if model:
        if not model["is_whole"]:
            notes.append(
                f"A proxy ran: {model['layers']} of {model['all_layers']} full-width layers with random weights, "
                "extrapolated."
            )
        else:
            notes.append(f"Model: {plan['model']}." if plan.get("model") else "A twin with random weights ran.")
        notes.append(f"Engine: {measured['machine']['engine']}.")
    return notes + [f"Peak GPU memory: {measured.get('peak_gpu_mib', 0):,} MiB."] * ("peak_gpu_mib" in measured)


def _differences(plan: Plan, here: Figures, notes: list[str]) -> list[str]:
    gpus = plan["logged"]["gpus"]
    if plan["mode"] == "endpoint" and not endpoint.is_this_machine(plan["endpoint"]):
        notes.append("The server is assumed to run on the logged hardware.")
    elif not gpus:
        notes.append("The log names no hardware; this machine and all its cores are assumed.")
    elif list(gpus.values()) != [1] or not same_name(next(iter(gpus)), here.get("gpu")):
        named = " and ".join(f"{count} × {name}" for name, count in gpus.items())
        return [f"the log ran on {named} and the replay on {here.get('gpu') or 'the CPU'}"]
    return []


def _outcome(job: Figures, out: Figures, trouble: str | None) -> tuple[str, str]:
    """Whether a stage ended as the log says it did."""
    name, logged, error = job["name"], job["error"], out.get("error")
    if not error and trouble and logged and _OUT_OF_MEMORY.search(trouble) and _OUT_OF_MEMORY.search(logged):
        return "reproduced", f"{name} ran out of memory again."
    if not error and (not out.get("samples") or (trouble and job["kind"] != "command")):
        return "inconclusive", f"{name} did not finish. {trouble or 'The budget was spent.'}"
    if not error:
        return (
            ("not_reproduced", f"{name} ran through without failing.")
            if logged
            else ("reproduced", f"{name} succeeded again.")
        )
    if not logged:
        return "not_reproduced", f"{name} succeeded in the log but failed here: {error}"
    both_memory = _OUT_OF_MEMORY.search(error) and _OUT_OF_MEMORY.search(logged)
    if job["kind"] in ("command", "stress") or both_memory or error.split(":")[0] in logged:
        return "reproduced", f"{name} failed again: {error}"
    return "inconclusive", f"{name} failed here too, but in another way: {error}"


def _stress(
    job: Figures, out: Figures, _: Figures, judged: _Timing, notes: list[str]
) -> tuple[list[Measure], list[Measure]]:
    samples, rounds = out["samples"], job["rounds"]
    answered = [seconds for latencies in rounds for seconds in latencies if seconds]
    main = judged("latency_mean_s", fmean(answered) if answered else None, samples, mean=True)
    if len(samples) < sum(map(len, rounds)):
        notes.append(f"{job['name']}: {len(samples)} of {sum(map(len, rounds))} requests were measured.")
    details, start = [], 0
    for number, latencies in enumerate(rounds, 1):
        ours, theirs = sorted(samples[start : start + len(latencies)]), sorted(filter(None, latencies))
        start += len(latencies)
        of = f"{job['name']}, round {number}" if len(rounds) > 1 else job["name"]
        if ours and theirs and len(rounds) > 1:
            details.append(judged("latency_mean_s", fmean(theirs), ours, mean=True, of=of))
        for p in _PERCENTILES if len(ours) > 1 and theirs else ():
            details.append(judged(f"latency_p{p}_s", percentile(theirs, p), [percentile(ours, p)], of=of))
    return [main], details


def _curve(
    job: Figures, out: Figures, _: Figures, judged: _Timing, notes: list[str]
) -> tuple[list[Measure], list[Measure]]:
    latencies, details = [], []
    for point in job["points"]:
        size = point["batch_size"]
        if samples := out["samples"].get(str(size)):
            latencies.append(judged("latency_mean_s", point["latency_mean_s"], samples, mean=True, of=f"batch {size}"))
            details.append(
                judged("throughput", point["throughput"], [size / seconds for seconds in samples], of=f"batch {size}")
            )
    pairs = [(m.logged, m.replayed) for m in latencies if m.logged and m.replayed]
    if len(pairs) > 1:
        growth = [(logged / pairs[0][0], replayed / pairs[0][1]) for logged, replayed in pairs]
        agrees = all(1 / DIFFERS_BEYOND <= ours / theirs <= DIFFERS_BEYOND for theirs, ours in growth)
        details.append(
            Measure("latency_growth", *growth[-1], None, None, "confirmed" if agrees else "mismatch", job["name"])
        )
        notes.append(
            f"The curve's shape {'agrees' if agrees else 'differs'}: from the smallest batch to the largest, "
            f"latency grows {growth[-1][0]:.1f} times in the log and {growth[-1][1]:.1f} times here."
        )
    return latencies, details


def _quantize(
    job: Figures, out: Figures, model: Figures, judged: _Timing, notes: list[str]
) -> tuple[list[Measure], list[Measure]]:
    def seconds(*phases: str) -> list[float]:
        return [out["scale"] * sum(sample[phase] for phase in phases) for sample in out["samples"]]

    name, logged, whole = job["name"], job["steps"].get("quantize"), seconds("load_s", "quantize_s", "save_s")
    tensors, bar_s = job["bar"] or (None, None)
    gigabytes = 2 * model["parameters"] / 1e9
    details = [
        judged("load_s", job["steps"].get("load"), seconds("load_s")),
        judged("load_and_quantize_s", bar_s, seconds("load_s", "quantize_s"), of=f"{name}, the loading bar"),
        judged(
            "save_s",
            logged - bar_s if logged and bar_s and logged > bar_s else None,
            seconds("save_s"),
            of=f"{name}, after the bar",
        ),
        judged(
            "s_per_tensor", logged and logged / (tensors or model["tensors"]), [s / model["tensors"] for s in whole]
        ),
        judged("s_per_gb", logged and logged / gigabytes, [s / gigabytes for s in whole]),
    ]
    if job["stalls"]:
        times = [entry for sample in out["samples"] for entry in sample["tensors"]]
        usual = median(took / max(size, 1) for size, took in times if size >= median(size for size, _ in times))
        worst = max(
            (took for size, took in times if took - size * usual > _STALL_S and took > _STALL_FACTOR * size * usual),
            default=None,
        )
        scope = "" if model["is_whole"] else ", though a proxy has only some of the tensors"
        notes.append(
            f"A loading stall came back: one tensor took {worst:.0f} s."
            if worst
            else "The logged loading stall did not come back: "
            f"the slowest tensor took {max(took for _, took in times):.1f} s, in step with its size{scope}."
        )
    return [judged("duration_s", logged, whole, of=f"{name} / quantize")], details


def _deploy(
    job: Figures, out: Figures, _: Figures, judged: _Timing, __: list[str]
) -> tuple[list[Measure], list[Measure]]:
    return [
        judged("duration_s", job["steps"].get("service_ready"), out["samples"], of=f"{job['name']} / service_ready")
    ], []


def _command(
    job: Figures, out: Figures, _: Figures, judged: _Timing, __: list[str]
) -> tuple[list[Measure], list[Measure]]:
    return [], [judged("duration_s", job["duration_s"], out["samples"])]


_MEASURERS = {"stress": _stress, "curve": _curve, "quantize": _quantize, "deploy": _deploy, "command": _command}


def _limits(plan: Plan, notes: list[str]) -> list[Measure]:
    """Bound the logged latencies by what the logged GPU can do. It needs no measurement."""
    gpus, parameters = plan["logged"]["gpus"], plan["logged"]["parameters"]
    latencies = [
        (p["batch_size"], p["latency_mean_s"], f"batch {p['batch_size']}")
        for job in plan["jobs"]
        for p in job.get("points", [])
    ]
    for job in plan["jobs"]:
        answered = [seconds for done in job.get("rounds", []) for seconds in done if seconds]
        latencies += [(1, fmean(answered), job["name"])] if answered else []
    latencies = [entry for entry in latencies if entry[1] and entry[1] > 0]
    if len(gpus) != 1 or not parameters or not latencies:
        return []
    ((name, count),) = gpus.items()
    limits = catalogue.gpu_limits(name)
    if limits is None or not isinstance(count, int) or count < 1:
        notes.append(f"No published limits are listed for {name}, so the logged latency is not bounded.")
        return []
    bounds = [
        (logged, catalogue.least_latency_s(limits, count, parameters, plan["logged"]["serving"], size), of)
        for size, logged, of in latencies
    ]
    logged, least, of = max(bounds, key=lambda bound: bound[1] / bound[0])
    notes.append(
        f"With 8-bit weights ({parameters / 1e9:.1f} GB), {limits[0]:,} GB/s and {limits[1]} TFLOP/s, "
        f"{name} needs at least {least:.2f} s for {of}. "
        + (
            f"The logged {logged:.2f} s reaches {least / logged:.0%} of that limit."
            if logged >= least
            else f"The logged {logged:.2f} s is under that limit: the answers were shorter, the weights smaller, "
            "or the figure is wrong."
        )
    )
    return [
        Measure("latency_limit_s", x, least, None, None, "within_limit" if x >= least else "under_limit", of)
        for x, least, of in bounds
    ]
