"""What `explain` says of a logits file."""

from logscope.runs.summaries import WANTED, Sentences
from logscope.tables.define import Queries


def summary(reader: Queries, run_ids: list[str]) -> Sentences:
    query = f"""SELECT run_id, len(prefill_last_logits),
        list_position(prefill_last_logits, list_max(prefill_last_logits)) - 1,
        list_position(decode_logits, list_max(decode_logits)) - 1 FROM logit_references WHERE {WANTED}"""
    for run_id, count, prefill, decode in reader.tuples(query, [run_ids]):
        yield run_id, f"{count} logits; the top token is {prefill} after the prefill and {decode} after the decode."
