"""From what a llama.cpp worker or an endpoint measured to a verdict."""

import re
import signal
from typing import Any

from logscope.families.llamacpp.shapes import rounding_of_count
from logscope.replay.llamacpp import models
from logscope.replay.request import Plan
from logscope.replay.results import Measure, ReplayResult, exact, overall, timing
from logscope.replay.supervise import Ending

# A phase with less than this share of the logged time is shown, but is too short to decide.
_DECIDING_SHARE = 0.1
_Passes = dict[str, list[dict[str, Any]]]  # by item: each repeat's figures


def _started(plan: Plan) -> ReplayResult:
    return ReplayResult("", "", plan["mode"], plan["device"], notes=list(plan["notes"]), machine=plan["machine"])


def of_worker(plan: Plan, ending: Ending) -> ReplayResult:
    result, log, measured = _started(plan), models.read_log(ending.log), ending.result
    kind = log.failure.kind if log.failure and ending.code else None
    if kind is None and (ending.stopped_for == "memory" or (ending.code < 0 and not ending.stopped_for)):
        kind = "oom" if ending.code == -signal.SIGKILL else "crash"
    what = log.failure.message if log.failure else ending.trouble
    result.measures = _sizes(plan, measured, log)
    if log.config.n_ctx and log.config.n_ctx != plan["settings"].get("n_ctx", log.config.n_ctx):
        result.notes.append(
            f"Not matched: this engine rounds n_ctx = {plan['settings']['n_ctx']} to {log.config.n_ctx}."
        )
    if plan["failure"]:
        result.notes += [f"The worker's memory was capped at {plan['memory_mib']:,} MiB."] * (plan["failure"] == "oom")
        if kind == plan["failure"]:
            result.verdict, result.reason = "reproduced", f"The same kind of failure came back ({kind}). {what}"
        elif kind:
            result.verdict, result.reason = "not_reproduced", f"The replay failed in another way ({kind}). {what}"
        elif ending.trouble or not measured.get("items"):
            result.verdict, result.reason = (
                "inconclusive",
                ending.trouble or "The budget was spent before the work was done.",
            )
        else:
            result.verdict, result.reason = (
                "not_reproduced",
                f"The work ran through, with no {plan['failure']} failure.",
            )
        return result
    _add_timings(result, plan, measured.get("items", {}), ("prompt_ms", "eval_ms"))
    logged_load = next((item["logged"]["load_ms"] for item in plan["items"] if item["logged"].get("load_ms")), None)
    if logged_load and measured.get("load_ms"):
        result.measures.append(
            timing("load_ms", logged_load, measured["load_ms"], comparable=not plan["items"][0]["differences"])
        )
    if len(plan["items"]) == 1 and not plan["items"][0]["depth"] and "prompt" not in plan["changes"]:
        result.measures += exact(
            "prompt_tokens",
            plan["items"][0]["prompt_tokens"],
            measured.get("prompt_tokens"),
            of="the logged prompt, tokenised",
        )
    if trouble := (f"The replay failed ({kind}). {what}" if kind else ending.trouble):
        result.notes.append(trouble)
        if not measured.get("items"):
            result.verdict, result.reason = "inconclusive", trouble
    if output := measured.get("output"):
        if plan["changes"].get("chat_template"):  # the timings are of the raw prompt's length
            result.measures = _sizes(plan, measured, log)
        empty, tried = sum(output["empty"]), len(output["empty"])
        result.verdict = "reproduced" if empty else "not_reproduced"
        seeds = f" for {empty} of {tried} seeds" if tried > 1 else ""
        result.reason = (
            f"The output came back empty{seeds}."
            if empty
            else f"The model answered{f' for all {tried} seeds' * (tried > 1)}: {output['text']!r}"
        )
    return result


def _sizes(plan: Plan, measured: dict[str, Any], log: models.EngineLog) -> list[Measure]:
    logged = plan["logged"]
    found = exact("n_params", logged["n_params"], measured.get("n_params"), rounding_of_count(logged["n_params"] or 0))
    if size := logged["model_size_mib"]:
        # Printed in MiB up to 1 GiB and in GiB above; a twin's mix of types is placed by a search.
        allowed = (0.005 if size < 1024 else 5.12) + (0.005 * size if plan["mode"] == "twin" else 0)
        found += exact("model_size_mib", size, measured.get("size_bytes") and measured["size_bytes"] / 2**20, allowed)
    if not {"n_ctx", "type_k", "type_v", "n_slots"} & set(plan["changes"]) and log.config.n_ctx == plan["settings"].get(
        "n_ctx"
    ):
        found += exact("kv_size_mib", logged["kv_size_mib"], log.config.kv_size_mib, 0.011)
    return found


def _add_timings(result: ReplayResult, plan: Plan, passes: _Passes, phases: tuple[str, ...]) -> None:
    items = [item for item in plan["items"] if passes.get(item["name"])]
    differences = list(dict.fromkeys(difference for item in items for difference in item["differences"]))
    deciding: list[Measure] = []
    details: list[Measure] = []
    if items and "tokens_per_s" in items[0]["logged"]:
        for item in items:
            rates = [
                1000 * (p["prompt_tokens"] + p["decodes"]) / (p["prompt_ms"] + p["eval_ms"])
                for p in passes[item["name"]]
            ]
            deciding.append(
                timing(
                    "tokens_per_s",
                    item["logged"]["tokens_per_s"],
                    rates,
                    comparable=not item["differences"],
                    of=item["name"],
                    mean=True,
                )
            )
        totals = deciding
    else:
        totals = [measure for phase in phases for measure in _phase(phase, items, passes, not differences, details)]
        whole = sum(measure.logged or 0 for measure in totals)
        deciding = [measure for measure in totals if (measure.logged or 0) >= _DECIDING_SHARE * whole]
        details += _counts(items, passes)
    result.verdict, result.reason = overall(deciding, differences)
    result.measures = [*totals, *details, *result.measures]
    if skipped := len(plan["items"]) - len(items):
        result.notes.append(f"{skipped} of {len(plan['items'])} were not measured within the budget.")
        result.reason = result.reason if items else "Nothing was measured within the budget; raise --budget."
    same_work = ("n_params", "prompt_tokens", "eval_tokens")
    wrong = [m.name for m in result.measures if m.verdict == "mismatch" and m.name in same_work]
    if wrong and result.verdict in ("confirmed", "faster", "slower"):
        result.verdict, result.reason = (
            "inconclusive",
            f"The replay's {wrong[0]} is not the log's, so the work was not the same.",
        )


def _phase(
    phase: str, items: list[dict[str, Any]], passes: _Passes, comparable: bool, details: list[Measure]
) -> list[Measure]:
    """The phase summed over the items, which steadies single requests' noise; each item's own goes to `details`."""
    timed = [(item, [p[phase] for p in passes[item["name"]]]) for item in items if item["logged"].get(phase)]
    timed = [(item, samples) for item, samples in timed if all(samples)]
    if len(timed) > 1:
        details += [
            timing(phase, item["logged"][phase], samples, comparable=comparable, of=item["name"])
            for item, samples in timed
        ]
    if not timed:
        return []
    sums = [sum(repeat) for repeat in zip(*(samples for _, samples in timed), strict=False)]
    of = f"all {len(timed)}" if len(timed) > 1 else None
    return [timing(phase, sum(item["logged"][phase] for item, _ in timed), sums, comparable=comparable, of=of)]


def _counts(items: list[dict[str, Any]], passes: _Passes) -> list[Measure]:
    found = []
    for name, phase in (("prompt_tokens", "prompt_ms"), ("eval_tokens", "eval_ms")):
        pairs = []
        for item in items:
            figures = passes[item["name"]][0]
            done = (
                figures.get(name)
                if "decodes" not in figures or name == "prompt_tokens"
                else figures["decodes"] + item["times_sampling"]
            )
            pairs += (
                [(item["logged"][name], done)]
                if item["logged"].get(phase) and item["logged"].get(name) and done is not None
                else []
            )
        if pairs:
            logged, replayed = map(sum, zip(*pairs, strict=True))
            # A server is sent text, which can be a token off for each request.
            found += exact(name, logged, replayed, 0 if "decodes" in figures else len(pairs))
    return found


def of_endpoint(plan: Plan, ending: Ending) -> ReplayResult:
    result = _started(plan)
    rounds = ending.result["passes"].get("Requests", [])
    errors = [answer["error"] for answers in rounds for answer in answers if "error" in answer]
    result.notes.append(
        f"Sent to {plan['endpoint']} ({ending.result['model'] or 'model not named'}), "
        "each request beside as many others as in the log."
    )
    if plan["failure"]:
        is_back = any(re.search(r"context|too (long|large)", error) for error in errors)
        is_answered = any("seconds" in answer for answers in rounds for answer in answers)
        result.verdict = "reproduced" if is_back else "not_reproduced" if is_answered else "inconclusive"
        result.reason = (
            errors[0] if errors else "The server took the prompt." if is_answered else "The budget was spent."
        )
        return result
    passes: _Passes = {}
    for answers in rounds:
        for item, answer in zip(plan["items"], answers, strict=False):
            if "seconds" in answer:
                passes.setdefault(item["name"], []).append(answer | {"total_ms": answer["seconds"] * 1000})
    has_phases = all(answer["prompt_ms"] for answers in passes.values() for answer in answers)
    if not has_phases:
        result.notes.append(
            "The server gives no timings of its own, so whole requests were timed from outside, waiting included."
        )
    _add_timings(result, plan, passes, ("prompt_ms", "eval_ms") if has_phases else ("total_ms",))
    if errors:
        result.verdict, result.reason = "inconclusive", f"{len(errors)} requests failed. The first: {errors[0]}"
    return result
