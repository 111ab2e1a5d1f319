"""The families of logs. This is the only list of them."""

from logscope.families import llamacpp, logits, other, pipeline, sglang, vllm
from logscope.tables import core
from logscope.tables.define import TABLE_OF

# The last takes the errors that no other family's opener is near.
FAMILIES = (llamacpp.FAMILY, pipeline.FAMILY, logits.FAMILY, vllm.FAMILY, sglang.FAMILY, other.FAMILY)

FAMILY_OF = {family.kind: family for family in FAMILIES}
TABLES = {TABLE_OF[row].name: TABLE_OF[row] for row in (*core.TABLES, *(row for f in FAMILIES for row in f.tables))}
