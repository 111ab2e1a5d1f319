"""SGLang's charts are those of any serving engine."""

from logscope.app.families.serving import panels

__all__ = ["panels"]
