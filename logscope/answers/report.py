"""A run as Markdown, fit to paste into a bug report. Whatever came from the log stays inside a fence."""

from collections.abc import Iterator

from logscope.answers.explain import Explanation, Point
from logscope.answers.mask import home_users, masked
from logscope.families.llamacpp.tables import LlamaConfig
from logscope.families.pipeline.tables import Submission
from logscope.safe_text import fenced, printable
from logscope.store.reader import Reader
from logscope.tables.core import Stage

_LLAMA_SETTINGS = (
    "tool", "build", "build_commit", "compiler", "command", "model_path", "architecture", "file_type", "n_params",
    "n_ctx", "n_batch", "n_ubatch", "n_slots", "n_threads", "n_cpus", "gpu", "gpu_layers", "gpu_layers_max",
    "flash_attn", "type_k", "type_v", "kv_size_mib", "cpu_features", "sampler",
)  # fmt: skip
_PIPELINE_SETTINGS = (
    "submission_type", "model_repo", "model_architecture", "model_num_parameters", "gpu_counts", "best_of",
    "max_input_tokens", "max_output_tokens",
)  # fmt: skip


def report(reader: Reader, explanation: Explanation, *, mask: bool) -> str:
    configs, headers = reader.of_run(LlamaConfig, explanation.run_id), reader.of_run(Submission, explanation.run_id)
    settings = [(name, getattr(row, name)) for row in configs for name in _LLAMA_SETTINGS]
    settings += [(name, getattr(row, name)) for row in headers for name in _PIPELINE_SETTINGS]
    sections = list(_sections(explanation, settings, reader.of_run(Stage, explanation.run_id)))
    users = home_users("\n".join([explanation.path, *(body for _, body in sections)]))
    users |= {header.developer_uid for header in headers if header.developer_uid}
    prompts = [config.prompt for config in configs if config.prompt]
    blocks = (
        f"{title}\n\n{fenced(masked(printable(body), users, prompts) if mask else body)}"
        for title, body in sections
        if body
    )
    return "\n\n".join(blocks) + "\n"


def _sections(e: Explanation, settings: list[tuple[str, object]], stages: list[Stage]) -> Iterator[tuple[str, str]]:
    yield f"## Run {e.run_id}: {e.outcome}", f"{e.name} ({e.kind})\n{e.summary}"
    if e.root_cause:
        yield f"### Root cause: {e.root_cause.kind}", _point(e.root_cause)
    for point in e.findings:
        if point.severity != "note":
            yield f"### {point.severity.capitalize()}: {point.kind}", _point(point)
    yield (
        "### Figures that do not add up",
        "\n".join(f"{c.line_no}: {c.name} is {c.logged}, derived {c.derived}" for c in e.mismatches),
    )
    yield "### Settings", "\n".join(f"{name}: {value}" for name, value in settings if value is not None)
    lines = (
        f"{s.name}, attempt {s.attempt}: {s.outcome}" + (f" in {s.duration_s} s" if s.duration_s is not None else "")
        for s in stages
    )
    yield "### Stages", "\n".join(lines)


def _point(point: Point) -> str:
    lines = [point.message + " (Inferred.)" * point.inferred, "", *(f"{e.line_no}: {e.text}" for e in point.evidence)]
    return "\n".join([*lines, "", f"Advice: {point.advice}"] if point.advice else lines)
