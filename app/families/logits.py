"""The likeliest tokens of a logits reference."""

import polars as pl

from logscope.answers.pages import figures
from logscope.app import bars, ui
from logscope.app.markup import Html
from logscope.app.panels import Panel

TOP_TOKENS = 10


def _top(tokens: pl.DataFrame) -> Html:
    top = tokens.head(TOP_TOKENS)
    return bars.bars(top, "token", "logit", f"The highest {len(top)} of {len(tokens):,} logits")


def panels(run_id: str) -> list[Panel]:
    return [
        Panel("Top tokens after the prefill", ui.ask(figures.top_tokens, run_id, "prefill_last_logits"), _top),
        Panel("Top tokens after the decode", ui.ask(figures.top_tokens, run_id, "decode_logits"), _top),
    ]
