"""SGLang and its benchmark."""

from logscope.families.serving.family import serving_family
from logscope.families.sglang.run import SglangRun

FAMILY = serving_family("sglang", SglangRun)
