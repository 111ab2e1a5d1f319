"""The table of logits files."""

from typing import Annotated

from logscope.tables.core import Row
from logscope.tables.define import Json, table


@table("logit_references")
class LogitReference(Row):
    """One row per logits file."""

    schema_version: Annotated[int | None, "Version of the file's layout."] = None
    model_type: Annotated[str | None, "Architecture."] = None
    file_type: Annotated[int | None, "GGUF file type; 15 is Q4_K_M."] = None
    tokenizer_model: Annotated[str | None, "Kind of tokenizer."] = None
    vocab_size: Annotated[int | None, "Tokens in the vocabulary."] = None
    bos_token_id: Annotated[int | None, "Start token, as the engine sees it."] = None
    eos_token_id: Annotated[int | None, "End token, as the engine sees it."] = None
    pad_token_id: Annotated[int | None, "Padding token, as the engine sees it; -1 for none."] = None
    declared_bos_token_id: Annotated[int | None, "Start token in the model file."] = None
    declared_eos_token_id: Annotated[int | None, "End token in the model file."] = None
    declared_pad_token_id: Annotated[int | None, "Padding token in the model file; -1 for none."] = None
    eog_token_ids: Annotated[list[int] | None, "Tokens that end generation."] = None
    prefill_token_ids: Annotated[list[int] | None, "The prompt."] = None
    decode_token_id: Annotated[int | None, "The token decoded after the prompt."] = None
    smoke_text: Annotated[str | None, "Text that tests the tokenizer."] = None
    smoke_token_ids: Annotated[list[int] | None, "Its tokens."] = None
    all_logits_finite: Annotated[bool | None, "What the file claims."] = None
    prefill_last_logits: Annotated[list[float] | None, "Logits after the prompt; NULL where not finite."] = None
    decode_logits: Annotated[list[float] | None, "Logits after the decoded token; NULL where not finite."] = None
    extra: Annotated[Json | None, "Other keys."] = None
