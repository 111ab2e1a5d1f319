"""The likeliest tokens of a logits reference."""

from functools import partial

from logscope.answers.pages import figures
from logscope.app import charts, ui


def draw(run_id: str) -> None:
    bars = partial(charts.bars, name="token", value="logit")
    charts.side_by_side(
        ("Top tokens after the prefill", ui.ask(figures.top_tokens, run_id, "prefill_last_logits"), bars),
        ("Top tokens after the decode", ui.ask(figures.top_tokens, run_id, "decode_logits"), bars),
    )
