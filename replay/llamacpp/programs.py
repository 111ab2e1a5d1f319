"""The engine that replays llama.cpp runs with the user's own llama-completion, llama-bench and llama-server."""

import os
import random
import secrets
import shlex
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import lru_cache, partial
from importlib.util import find_spec

from logscope.errors import LogscopeError
from logscope.replay import cache, endpoint, machine, supervise
from logscope.replay.engine import Budget, Engine
from logscope.replay.llamacpp import builds, evidence, logged, models, plan, remote
from logscope.replay.llamacpp.builds import Program
from logscope.replay.llamacpp.plans import SAMPLER_KEYS, Figures, Item, LlamaPlan, Measured, Output, Settings
from logscope.replay.plans import from_data
from logscope.replay.request import NotReplayable, Request
from logscope.replay.results import Evidence
from logscope.replay.supervise import Ending

_INSPECT_S = 60
_LARGE_BYTES = 1 << 30
_ANSWER_TOKENS = 16
_MOST_TRIES = 6
_END_OF_TEXT = "[end of text]"
_ENGINE_OF_BENCH = ("n_ctx", "n_slots", "n_threads_batch")  # llama-bench derives these itself


def _takes(run: logged.Logged, request: Request) -> bool:
    is_librarys = run.config.tool == "python" and not request.llama_cpp and find_spec("llama_cpp")
    return not is_librarys and builds.find(request.llama_cpp, run.work) is not None


def _plan(run: logged.Logged, request: Request) -> LlamaPlan:
    program = builds.find(request.llama_cpp, run.work)
    assert program
    made = plan.make(run, request, partial(_inspect, program), is_server=program.name == "llama-server")
    lacking = {
        key for item in made.items for key in program.arguments(_usable(program, made.settings | item.settings))[1]
    }
    if refused := (lacking | _unusable(program)) & set(made.changes):
        raise LogscopeError(f"{min(refused)}: {program.path} has no flag for it")
    made.notes += [f"Not matched: {key}, for which this build has no flag." for key in sorted(lacking)]
    if os.path.exists(builds.SYSTEM_SETTINGS):
        made.caveats.append(f"newer builds take what the plan leaves open from {builds.SYSTEM_SETTINGS}")
    return replace(made, program=program.path, verb=program.verb)


def _unusable(program: Program) -> set[str]:
    if program.name == "llama-bench":
        return {*_ENGINE_OF_BENCH, *SAMPLER_KEYS, "kv_unified"}
    return set() if program.name == "llama-server" else {"n_slots", "kv_unified"}


def _usable(program: Program, settings: Settings) -> Settings:
    return replace(settings, **dict.fromkeys(_unusable(program)))


def _inspect(program: Program, model: str | None) -> models.Inspection:
    kind = builds.gpu_kind(program)
    facts = models.Facts(builds.version(program), has_gpu=bool(kind), gpu_kind=kind or "cuda", gpu_fix=models.BUILD_FIX)
    if not model:
        return facts, models.read_log("")
    measured, log = _probe(program, model, os.stat(model).st_mtime_ns)
    counted = next((figures.prompt_tokens for figures in measured.items.values()), None)
    extra = (counted or endpoint.PROBE_WORDS) - endpoint.PROBE_WORDS
    size = log.config.model_size_mib and int(log.config.model_size_mib * 2**20)
    return replace(facts, n_params=log.config.n_params, size_bytes=size or None, extra_tokens=extra), log


@lru_cache(maxsize=16)
def _probe(program: Program, model: str, _written_at: int) -> tuple[Measured, models.EngineLog]:
    """A few tokens on the CPU show the file's shapes and what its tokenizer adds, and bring it into the disk cache."""
    threads = machine.physical_cores() if os.path.getsize(model) > _LARGE_BYTES else 1
    items = [Item(name="probe", prompt_tokens=endpoint.PROBE_WORDS)]
    settings = Settings(n_ctx=256, n_slots=1, n_threads=threads, gpu_layers=0)
    probe = LlamaPlan(mode="model", device="cpu", model=model, items=items, settings=settings)
    measured, ending = run_once(program, probe, Budget.of(_INSPECT_S))
    return measured, models.read_ending(ending)


def _measure(planned: LlamaPlan, run: logged.Logged, budget: Budget) -> Evidence:
    plan.write_twin(planned, run, budget)
    program = builds.at(planned.program or "", planned.verb)
    measured, ending = run_once(program, planned, budget)
    if planned.seeds and planned.prompt and not ending.trouble:
        measured.output = _first_words(program, planned, planned.prompt, planned.seeds, budget)
    return evidence.of_run(planned, run, measured, ending, tokens_off=1)


def run_once(program: Program, planned: LlamaPlan, budget: Budget) -> tuple[Measured, Ending]:
    if program.name == "llama-server":
        return _serve(program, planned, budget)
    measured, endings = Measured(), []
    for item in planned.items:
        budget.progress(item.name)
        figures, ending = (_bench if program.name == "llama-bench" else _complete)(program, planned, item, budget)
        endings.append(ending)
        if figures:
            measured.items[item.name] = figures
            measured.load_ms = figures.load_ms if len(endings) == 1 else measured.load_ms
        if ending.trouble:
            break
    # The log is read for the hardware, which a process that ran out of time may not have printed yet.
    log = endings[-2].log if len(endings) > 1 and endings[-1].stopped_for == "time" else endings[-1].log
    return measured, replace(endings[-1], log=log, peak_mib=max(ending.peak_mib for ending in endings))


def _run(
    program: Program,
    planned: LlamaPlan,
    settings: Settings,
    arguments: list[str],
    budget: Budget,
    *,
    prompt: str | None = None,
    until: Callable[[], bool] = lambda: False,
) -> Ending:
    """Every argument comes from a typed field. A prompt goes by file, where no text can be taken for a flag."""
    command = [*program.start, "--model", planned.model, *program.arguments(_usable(program, settings))[0], *arguments]
    command += [*program.logging(), *program.optional("--offline"), *program.optional("--fit", "off")]
    if planned.has_gpu and planned.hides_gpu:
        command += program.optional("--device", "none")
    with cache.scratch() as scratch:
        if prompt is not None:
            (scratch / "prompt").write_bytes(prompt.encode())
            command += ["--binary-file" if "--binary-file" in program.flags else "--file", str(scratch / "prompt")]
        command = supervise.confined(command, None if planned.has_gpu else planned.memory_mib)
        for _ in range(_MOST_TRIES):
            limits = (budget.left, planned.memory_mib)
            ending = supervise.run(command, scratch, *limits, environment=builds.environment(), until=until)
            if not _lost_its_end(program, ending):
                break
    return ending


def _lost_its_end(program: Program, ending: Ending) -> bool:
    """Newer builds exit without waiting for their logger, and on a busy machine their last lines are lost."""
    if ending.stopped_for or ending.signal_name or program.name == "llama-bench":
        return False
    log = models.read_ending(ending)
    if ending.code:
        return log.failure is None or (log.failure.kind == "oom" and not evidence.buffer_of(log.failure))
    return program.name in ("llama-completion", "llama-cli") and not any(block.total_ms for block in log.timings)


def _complete(program: Program, planned: LlamaPlan, item: Item, budget: Budget) -> tuple[Figures | None, Ending]:
    words = random.choices(endpoint.WORDS, k=max(1, item.prompt_tokens - planned.extra_tokens))
    arguments = ["--n-predict", str(item.decodes + 1), "--ignore-eos", *_plain(program)]
    arguments += program.optional("--context-shift") if item.shifts_context else []
    ending = _run(program, planned, planned.settings | item.settings, arguments, budget, prompt=" ".join(words))
    timings = [] if ending.trouble else models.read_ending(ending).timings
    return (from_data(Figures, asdict(timings[-1])) if timings else None), ending


def _plain(program: Program, *, chat: bool = False) -> list[str]:
    mode = ["--conversation", "--single-turn"] if chat else ["--no-conversation"]
    return [flag for flag in (*mode, "--no-display-prompt", "--no-escape", "--simple-io") if flag in program.flags]


def _first_words(program: Program, planned: LlamaPlan, prompt: str, seeds: list[int], budget: Budget) -> Output | None:
    if program.name == "llama-server":
        return None
    texts = list[str]()
    for seed in seeds:
        budget.progress(f"Sampling the first tokens with seed {seed}")
        arguments = ["--n-predict", str(_ANSWER_TOKENS), *_plain(program, chat=bool(planned.settings.chat_template))]
        ending = _run(program, planned, planned.settings | Settings(seed=seed), arguments, budget, prompt=prompt)
        if ending.trouble or _lost_its_end(program, ending):
            break
        texts.append(ending.out.replace(_END_OF_TEXT, "").strip())
    return Output([not text for text in texts], texts[0]) if texts else None


def _bench(program: Program, planned: LlamaPlan, item: Item, budget: Budget) -> tuple[Figures | None, Ending]:
    if item.prompt_tokens and item.decodes:
        test = ["-p", "0", "-n", "0", "-pg", f"{item.prompt_tokens},{item.decodes}"]
    else:
        test = ["-p", str(item.prompt_tokens), "-n", str(item.decodes)]
    test += ["-d", str(item.depth)] if item.depth else []
    ending = _run(program, planned, planned.settings | item.settings, [*test, "-r", "1", "-o", "json"], budget)
    ending = replace(ending, log=ending.log if ending.trouble else f"{ending.log}\n{ending.out}")
    rate = next((row.tokens_per_s for row in models.read_ending(ending).hardware.bench), None)
    if not rate:
        return None, ending
    return Figures(tokens_per_s=rate, total_ms=1000 * (item.prompt_tokens + item.decodes) / rate), ending


def _serve(program: Program, planned: LlamaPlan, budget: Budget) -> tuple[Measured, Ending]:
    """On loopback and behind a key, for this replay alone."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, key = probe.getsockname()[1], secrets.token_hex(16)
    target = endpoint.Target(f"http://127.0.0.1:{port}", max(1, budget.left), own_key=key)
    settings = planned.settings | planned.items[0].settings
    batch, has_ended, sent = (
        remote.batch_of(planned.items, settings.n_slots, planned.load),
        threading.Event(),
        list[endpoint.Sent](),
    )

    def traffic() -> None:
        with closing(endpoint.Server(target)) as server:
            while not (has_ended.wait(0.05) or server.is_ready()):
                pass
        if not has_ended.is_set():
            with suppress(NotReplayable):  # the server's own log says why
                sent.append(endpoint.send(target, [batch], budget.share(0.97)))

    budget.progress("Starting llama-server")
    client = threading.Thread(target=traffic, daemon=True)
    client.start()
    arguments = ["--host", "127.0.0.1", "--port", str(port), "--api-key", key]
    arguments += program.optional("--no-context-shift") if planned.failure == "context_overflow" else []
    try:
        ending = _run(program, planned, settings, arguments, budget, until=_after(client))
    finally:
        has_ended.set()
    client.join(1)
    return (remote.measured(planned.items, batch, sent[0]) if sent else Measured()), ending


def _after(client: threading.Thread) -> Callable[[], bool]:
    """True shortly after the client ends. A crashing server drops its requests before it logs why."""
    busy_at = time.monotonic()

    def is_over() -> bool:
        nonlocal busy_at
        busy_at = time.monotonic() if client.is_alive() else busy_at
        return time.monotonic() > busy_at + 0.1

    return is_over


def _command(planned: LlamaPlan) -> str:
    program = builds.at(planned.program or "", planned.verb)
    hidden = dict.fromkeys(set(SAMPLER_KEYS) - set(planned.changes))
    arguments, _ = program.arguments(_usable(program, replace(planned.settings, **hidden)))
    arguments += program.optional("--device", "none") if planned.has_gpu and planned.hides_gpu else []
    return shlex.join(
        [*program.start, "--model", planned.model if planned.mode == "model" else "MODEL.gguf", *arguments]
    )


ENGINE = Engine(
    kinds=("llamacpp",),
    load=logged.load,
    takes=_takes,
    plan=_plan,
    measure=_measure,
    command=_command,
)
