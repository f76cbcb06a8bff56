"""Encode generated text, from a table's columns or from line-aligned files."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

import numpy as np
import polars as pl

from calipers.arrays import sample_strided
from calipers.data.columns import Column
from calipers.data.names import tokenize_name
from calipers.data.table import Table
from calipers.errors import InputError
from calipers.kernels.threads import parallel_map
from calipers.settings import Settings
from calipers.tasks.text.rows import TextRows
from calipers.tasks.text.texts import Texts

_PROMPT_WORDS = {"prompt", "prompts", "input", "inputs", "question", "instruction", "query", "context", "prefix"}
_TEMPLATE_PREFIX = r"^(?:\s|<\|\w+\|>|</?s>|<(?:bos|\w+_of_turn)>|\[/?INST\]|(?i:user|assistant|model) *[:\n])*"
_SCORER_OPTIONS = [
    field.name for field in fields(Texts) if field.name not in ("predictions", "references", "is_nfc_changed", "cache")
]


def _to_string_series(column: Column) -> pl.Series:
    if column.is_matrix:
        return pl.Series(column.values).arr.to_list().cast(pl.List(pl.String))
    series = pl.Series(column.values, nan_to_null=True) if column.is_numeric else column.values
    if column.is_numeric and series.dtype.is_float() and (series % 1 == 0).all():
        series = series.cast(pl.Int64)  # an empty cell made these integers floats
    return series.cast(pl.List(pl.String) if column.is_nested else pl.String)


def convert_columns_to_text(columns: dict[str, Column], is_null_empty: bool = False) -> None:
    """Convert the "truth" and "prediction" in `columns` to verbatim text, in place, and remove the "score".

    A null prediction becomes "", "NA" is an ordinary word, and an empty list of references becomes [""]. A null
    reference is missing, unless `is_null_empty` says that the file format writes an empty string as null.
    """
    if "truth" not in columns or "prediction" not in columns:
        raise InputError(
            "Generated text needs references (--reference) and predictions (--prediction).",
            code="missing_role",
            option="prediction" if "truth" in columns else "reference",
        )
    truth, prediction = columns["truth"], columns["prediction"]
    if prediction.is_nested or prediction.is_matrix:
        raise InputError(
            f"The {prediction.title} has several texts in a row.",
            "To compare models, use `calipers compare`.",
            code="invalid_value",
            option="prediction",
        )
    references = _to_string_series(truth)
    if references.dtype != pl.String:
        references = references.list.drop_nulls()
        references = references.zip_with((references.list.len() > 0).fill_null(True), pl.Series([[""]]))
    if is_null_empty:
        references = references.fill_null("" if references.dtype == pl.String else [""])
    columns["truth"] = replace(truth, values=references, is_verbatim=True)
    columns["prediction"] = replace(prediction, values=_to_string_series(prediction).fill_null(""), is_verbatim=True)
    columns.pop("score", None)


def _strip_template(texts: pl.Expr) -> pl.Expr:
    return texts.str.replace(_TEMPLATE_PREFIX, "")


def _is_echoed(prompt: pl.Expr, output: pl.Expr) -> pl.Expr:
    prompt = _strip_template(prompt).str.strip_chars()
    return (_strip_template(output).str.starts_with(prompt) & (prompt != "")).fill_null(False)


def find_prompt(table: Table, names: Sequence[str], columns: Mapping[str, Column]) -> str | None:
    """Return the prompt column of `names` that many predictions start with, although the references do not."""
    truth, prediction = columns["truth"].values, columns["prediction"].values
    reference = truth if truth.dtype == pl.String else truth.list.first()
    prompt, output, lengths = pl.col("prompt"), pl.col("output"), {}
    # The reference of a task that edits its input starts with it too, apart from case and punctuation.
    normalized_prompt, normalized_reference = (
        pl.col(name).str.to_lowercase().str.replace_all(r"\W", "") for name in ("prompt", "expected")
    )
    for name in names:
        if table.frame[name].dtype != pl.String or _PROMPT_WORDS.isdisjoint(tokenize_name(name)):
            continue
        sample = sample_strided(
            pl.DataFrame({"prompt": table.frame[name], "output": prediction, "expected": reference}), 500
        )
        is_extended = output.str.len_chars() > prompt.str.len_chars() + pl.col("expected").str.len_chars() / 3
        echo_count, expected_count, length = sample.select(
            echo_count=(_is_echoed(prompt, output) & is_extended).sum(),
            expected_count=normalized_reference.str.starts_with(normalized_prompt).sum(),
            length=prompt.str.len_chars().sum(),
        ).row(0)
        if echo_count >= 0.2 * sample.height and echo_count > 2 * expected_count:
            lengths[name] = length
    return max(lengths, key=lengths.__getitem__, default=None)


def remove_prompt(prediction: Column, prompts: pl.Series) -> Column:
    """Return `prediction` without the leading prompt and its chat template markers, in the rows that have them."""
    prompt, output = pl.col("prompt"), pl.col("output")
    reply = _strip_template(_strip_template(output).str.strip_prefix(_strip_template(prompt).str.strip_chars()))
    frame = pl.DataFrame({"prompt": prompts, "output": prediction.values})
    replies = frame.select(pl.when(_is_echoed(prompt, output)).then(reply).otherwise(output))
    return replace(prediction, values=replies.to_series())


def _is_composed(texts: pl.Series) -> bool:
    # NFC normalisation takes as long as BLEU, and nearly all text is already in NFC.
    non_ascii = texts.filter(texts.str.len_bytes() > texts.str.len_chars())
    return unicodedata.is_normalized("NFC", non_ascii.str.join("\n").item())


def encode_text(columns: Mapping[str, Column], settings: Settings) -> TextRows:
    truth = columns["truth"].values
    references = [truth]
    if truth.dtype != pl.String:
        references = [truth.list.get(index, null_on_oob=True) for index in range(truth.list.len().max())]
    text_columns = [columns["prediction"].values, *references]
    is_nfc_changed = not all(parallel_map(_is_composed, text_columns, len(truth) > 10_000))
    predictions, *references = (column.str.normalize("NFC") if is_nfc_changed else column for column in text_columns)
    texts = Texts(
        predictions,
        references,
        is_nfc_changed=is_nfc_changed,
        **{name: getattr(settings, name) for name in _SCORER_OPTIONS},
    )
    return TextRows("text", np.arange(len(truth)), texts=texts)
