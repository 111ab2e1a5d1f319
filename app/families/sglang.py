"""SGLang has the charts that the serving engines share."""

from logscope.app.families.serving import panels

__all__ = ["panels"]
