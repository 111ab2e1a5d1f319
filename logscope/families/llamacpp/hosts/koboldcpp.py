"""The timings that koboldcpp prints in forms of its own."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from logscope.diagnose.observations import Seen
from logscope.families.llamacpp.tables import Timing
from logscope.runs.handlers import on

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun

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


@dataclass(slots=True)
class Koboldcpp:
    run: "LlamaRun"
    is_timed: bool = False  # a benchmark's results repeat the line of timings above them

    @on("kobold_detail")
    def on_kobold_detail(self) -> None:
        self.run.config.tool = "koboldcpp"

    @on("kobold_loaded")
    def on_kobold_loaded(self) -> None:
        self.on_kobold_detail()
        self.run.succeeded(Seen.READY)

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
        self.is_timed = True
        self.run.set("n_ctx_slot", size)
        self.run.saw(Seen.SERVED)
        self.run.requests.durations.add(self.run.line, 1000 * (total_s or (prompt_s or 0) + (eval_s or 0)))
        self.run.rows.append(
            Timing(
                self.run.id,
                self.run.line,
                prompt_ms=_ms(prompt_s),
                eval_ms=_ms(eval_s),
                eval_tokens=tokens,
                total_ms=_ms(total_s),
                prompt_tokens_per_s=prompt_rate or _rate(prompt_token_ms),
                eval_tokens_per_s=rate or _rate(token_ms),
                context_tokens=context,
                logged_at=self.run.at,
                is_rounded=True,
            )
        )

    @on("kobold_benchmark")
    def on_kobold_benchmark(self, figure_name: str, figure: float | None) -> None:
        self.on_kobold_detail()
        column = _KOBOLD_COLUMNS[figure_name]
        if not self.is_timed:
            self.run.timings.reported(column, _ms(figure) if column.endswith("_ms") else figure)
        self.is_timed &= column != "total_ms"
