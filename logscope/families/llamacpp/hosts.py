"""The figures that koboldcpp, Ollama's client and ik_llama.cpp's sweep print in forms of their own."""

from logscope.families.llamacpp.ollama import Ollama
from logscope.families.llamacpp.tables import BenchResult, Timing
from logscope.parse.records.values import go_duration_ms
from logscope.runs.open_run import OpenRun, Reply, on
from logscope.tables.core import Run

_KOBOLD_COLUMNS = {
    "ProcessingTime": "prompt_ms",
    "ProcessingSpeed": "prompt_tokens_per_s",
    "GenerationTime": "eval_ms",
    "GenerationSpeed": "eval_tokens_per_s",
    "TotalTime": "total_ms",
}


def _ms(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 3)


def _rate(ms_per_token: float | None) -> float | None:
    return round(1000 / ms_per_token, 2) if ms_per_token else None


class Hosts(Ollama):
    """The part of LlamaRun for programs that print their own timings."""

    def __init__(self, run: Run, previous: OpenRun | None) -> None:
        super().__init__(run, previous)
        self.cpu_share: tuple[int, int] | None = None  # a line of `ollama ps`, and its percentage
        self._report: Timing | None = None

    def _reported(self, column: str, value: float | None) -> None:
        """One figure of a block that has a line for each."""
        if self._report is None or getattr(self._report, column) is not None:
            self._end_report()
            self._report = Timing(self.id, self.line, logged_at=self.at, is_rounded=True)
        setattr(self._report, column, value)
        self.incidents.has_served = True
        self._succeeded()

    def _end_report(self) -> None:
        if self._report:
            self.rows.append(self._report)
        self._report = None

    @on("kobold_detail")
    def on_kobold_detail(self) -> None:
        self.config.tool = "koboldcpp"

    @on("kobold_loaded")
    def on_kobold_loaded(self) -> None:
        self.on_kobold_detail()
        self._succeeded()

    @on("kobold_timing")
    def on_kobold_timing(
        self,
        context: int | None,
        size: int | None,
        tokens: int | None,
        prompt_s: float | None,
        prompt_rate: float | None,
        eval_s: float | None,
        rate: float | None,
        total_s: float | None,
        prompt_token_ms: float | None,
        token_ms: float | None,
    ) -> None:
        self.on_kobold_loaded()
        self.set("n_ctx_slot", size)
        self.incidents.has_served = True
        self.requests.durations.add(self.line, 1000 * (total_s or (prompt_s or 0) + (eval_s or 0)))
        self.rows.append(
            Timing(
                self.id,
                self.line,
                prompt_ms=_ms(prompt_s),
                eval_ms=_ms(eval_s),
                eval_tokens=tokens,
                total_ms=_ms(total_s),
                prompt_tokens_per_s=prompt_rate or _rate(prompt_token_ms),
                eval_tokens_per_s=rate or _rate(token_ms),
                context_tokens=context,
                logged_at=self.at,
                is_rounded=True,
            )
        )

    @on("kobold_benchmark")
    def on_kobold_benchmark(self, figure_name: str, figure: float | None) -> None:
        self.on_kobold_detail()
        column = _KOBOLD_COLUMNS[figure_name]
        self._reported(column, _ms(figure) if column.endswith("_ms") else figure)

    @on("ollama_words", "ollama_blamed")
    def on_ollama_words(self) -> None:
        """People give Ollama's files to llama.cpp too."""
        if not self.markers:
            self.set("tool", "ollama")

    @on("ollama_statistic")
    def on_ollama_statistic(self, phase: str, duration: str | None, tokens: int | None, figure: float | None) -> None:
        self.on_ollama_event()
        name = phase.split()[0]
        if duration:
            self._reported(f"{name}_ms", go_duration_ms(duration))
        elif name in ("prompt", "eval"):
            self._reported(*((f"{name}_tokens_per_s", figure) if tokens is None else (f"{name}_tokens", tokens)))

    @on("ollama_process")
    def on_ollama_process(
        self, name: str, cpu_share: int | None, processor: str | None, context: int | None
    ) -> Reply | None:
        if self.cpu_share:
            return Reply.NEXT_RUN
        self.on_ollama_event()
        self.run.model = self.run.model or name
        self.cpu_share = (self.line, cpu_share if cpu_share is not None else 100 if processor == "CPU" else 0)
        self.set("n_ctx_slot", context)
        self.has_finished_work = True
        return None

    @on("sweep_header")
    def on_sweep_header(self) -> None:
        self.config.tool = "bench"

    @on("sweep_row")
    def on_sweep_row(
        self, text: str, prompt_tokens: int, tokens: int, context: int, prompt_rate: float | None, rate: float | None
    ) -> Reply | None:
        """Two tests of llama-bench's kind, at the row's depth. Bare numbers are a row only below the header."""
        if self.config.tool != "bench" and "|" not in text:
            return Reply.DECLINED
        self.config.tool = "bench"
        depth = f" @ d{context}" if context else ""
        for test, n_prompt, n_gen, speed in (
            (f"pp{prompt_tokens}", prompt_tokens, 0, prompt_rate),
            (f"tg{tokens}", 0, tokens, rate),
        ):
            self.rows.append(
                BenchResult(
                    self.id,
                    self.line,
                    test=test + depth,
                    n_prompt=n_prompt,
                    n_gen=n_gen,
                    n_depth=context,
                    tokens_per_s=speed,
                )
            )
        self._succeeded()
        return None
