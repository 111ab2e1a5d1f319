"""The families."""

from logscope.families.llamacpp import tables as _a  # noqa: F401
from logscope.families.logits import tables as _b  # noqa: F401
from logscope.families.pipeline import tables as _c  # noqa: F401
from logscope.tables.define import TABLES

__all__ = ["TABLES"]
