"""A llama.cpp plan, and what an engine measures for it."""

from dataclasses import dataclass, field, replace

from logscope.replay.plans import Plan, as_data


@dataclass(frozen=True)
class Settings:
    """Named as the columns of `llama_configs` and the keys of its sampler. None is left to the engine."""

    n_ctx: int | None = None
    n_batch: int | None = None
    n_ubatch: int | None = None
    n_slots: int | None = None
    n_threads: int | None = None
    n_threads_batch: int | None = None
    gpu_layers: int | None = None
    seed: int | None = None
    type_k: str | None = None
    type_v: str | None = None
    flash_attn: bool | None = None
    top_k: int | None = None
    repeat_last_n: int | None = None
    temp: float | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_penalty: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    chat_template: bool | None = None

    def __or__(self, other: "Settings") -> "Settings":
        return replace(self, **as_data(other))


@dataclass(frozen=True)
class Figures:
    """Of one request or bench row, as logged or as measured."""

    load_ms: float | None = None
    prompt_ms: float | None = None
    prompt_tokens: int | None = None
    eval_ms: float | None = None
    eval_tokens: int | None = None
    total_ms: float | None = None
    draft_tokens: int | None = None
    tokens_per_s: float | None = None


@dataclass(kw_only=True)
class Item:
    name: str
    prompt_tokens: int
    decodes: int = 0
    depth: int = 0  # tokens already in the context
    concurrency: int = 1
    times_sampling: bool = False  # as a server does, which also counts the prompt's pass as the first token
    shifts_context: bool = False
    settings: Settings = Settings()
    logged: Figures = Figures()
    differences: list[str] = field(default_factory=list)

    @property
    def length(self) -> int:
        return self.depth + self.prompt_tokens + self.decodes


@dataclass(frozen=True)
class Sizes:
    n_params: int | None
    model_size_mib: float | None
    kv_size_mib: float | None


@dataclass(kw_only=True)
class LlamaPlan(Plan):
    task: str = "replay"
    model: str
    repeats: int
    memory_mib: int
    items: list[Item]
    failure: str | None
    times_load: bool
    logged: Sizes
    settings: Settings = Settings()  # what all items share
    changes: dict[str, object] = field(default_factory=dict)
    prompt: str | None = None
    seeds: list[int] | None = None  # for each, whether the output is empty
    twin_mib: int | None = None


@dataclass(frozen=True)
class Output:
    empty: list[bool]
    text: str


@dataclass
class Measured:
    items: dict[str, list[Figures]] = field(default_factory=dict)  # each repeat's
    load_ms: list[float] = field(default_factory=list)
    n_params: int | None = None
    size_bytes: int | None = None
    prompt_tokens: int | None = None  # of the logged prompt
    output: Output | None = None
