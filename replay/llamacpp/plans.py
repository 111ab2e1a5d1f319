"""A llama.cpp plan, and what an engine measures for it."""

from dataclasses import dataclass, field, replace

from logscope.replay.plans import Plan, as_data

SAMPLER_KEYS = (
    "seed", "top_k", "repeat_last_n", "temp", "top_p", "min_p", "typical_p", "repeat_penalty", "frequency_penalty",
    "presence_penalty",
)  # fmt: skip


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
    kv_unified: bool | None = None
    mmap: bool | None = None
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

    @property
    def work_ms(self) -> float:
        return (self.prompt_ms or 0) + (self.eval_ms or 0) or self.total_ms or 0


@dataclass(kw_only=True)
class Item:
    name: str
    prompt_tokens: int
    decodes: int = 0
    depth: int = 0  # tokens already in the context
    concurrency: int = 1
    line_no: int = 0
    slot: int | None = None
    joins: int | None = None  # the requests in flight when it started
    delay_s: float = 0  # since the last of them started, or any ended
    arrives_s: float | None = None  # on the log's clock
    times_sampling: bool = False  # as a server does, which also counts the prompt's pass as the first token
    shifts_context: bool = False
    settings: Settings = Settings()
    logged: Figures = Figures()
    differences: list[str] = field(default_factory=list)

    @property
    def is_timed(self) -> bool:
        return bool(self.logged.work_ms or self.logged.tokens_per_s)

    @property
    def length(self) -> int:
        return self.depth + self.prompt_tokens + self.decodes


@dataclass(kw_only=True)
class LlamaPlan(Plan):
    task: str = "replay"
    model: str
    repeats: int = 1  # the least; each is a new process
    memory_mib: int | None = None
    items: list[Item]
    failure: str | None = None
    settings: Settings = Settings()  # what all items share
    changes: dict[str, object] = field(default_factory=dict)
    prompt: str | None = None
    seeds: list[int] | None = None  # those to try, where the logged output was empty
    twin_mib: int | None = None
    program: str | None = None  # None for llama-cpp-python
    verb: str | None = None  # for the single program `llama`
    load: float | None = None
    extra_tokens: int = 0  # that the tokenizer adds to a prompt
    has_gpu: bool = False  # the engine could use one
    hides_gpu: bool = False  # a GPU build must be told not to use its GPU, even with no layer on it


@dataclass(frozen=True)
class Output:
    empty: list[bool]
    text: str


@dataclass
class Measured:
    items: dict[str, Figures] = field(default_factory=dict)
    load_ms: float | None = None
    n_params: int | None = None
    size_bytes: int | None = None
    prompt_tokens: int | None = None  # of the logged prompt
    output: Output | None = None
    # Of a server.
    seconds: float | None = None
    errors: dict[str, str] = field(default_factory=dict)
    overflowed: bool = False
    seen_ms: dict[str, list[float]] = field(default_factory=dict)  # under a load: each client's waits, by their name
    other_work: list[str] = field(default_factory=list)
