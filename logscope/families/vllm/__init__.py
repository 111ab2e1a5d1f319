"""vLLM, as a server or inside a script, and its benchmark."""

from logscope.families.serving.family import serving_family
from logscope.families.vllm.run import VllmRun

FAMILY = serving_family("vllm", VllmRun, shapes=("vllm/shapes",))
