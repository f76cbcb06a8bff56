"""Unnest model outputs that tools store in one cell: Spark's vectors, and the records of a Hugging Face pipeline."""

import ast
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from calipers.core.task import get_role_rules
from calipers.data.columns import format_row_index
from calipers.data.names import PREDICTION_TOKENS, SCORE_TOKENS, tokenize_name
from calipers.data.roles.vocabulary import is_generated_text_name, is_prediction_name, is_reference_name
from calipers.data.table import Table
from calipers.errors import InputError, format_list, quote_value
from calipers.settings import Settings, to_list

_TEXT_KEYS = ("generated_text", "summary_text", "translation_text")
_RANKING_KEYS = {"sequence", "labels", "scores"}
_RECORD_KEYS = ("label", "score", "type", "role", "content", *_TEXT_KEYS, *_RANKING_KEYS)
_RECORD_PATTERN = re.compile(rf"""[\[\s]*\{{\s*["']({"|".join(_RECORD_KEYS)})["']\s*:""")
_NUMPY_SCALAR_PATTERN = r"""\bnp\.(?:(?:u?int|float)\d+|str_)\(('[^']*'|"[^"]*"|[^()]*)\)"""
_CONFIDENCE_COLUMN = "prediction_score"


def _parse_literal(cell: object) -> object:
    """Return `cell` parsed as JSON or as a Python literal, as a CSV cell holds a list or record, or else unchanged."""
    if not isinstance(cell, str):
        return cell
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell)
    return cell


def _parse_cell(cell: object) -> object:
    """Return the content of `cell`, without the single-item lists that a pipeline wraps it in."""
    content = _parse_literal(cell) if isinstance(cell, str) and _RECORD_PATTERN.match(cell) else cell
    while isinstance(content, list) and len(content) == 1:
        content = content[0]
    if isinstance(content, list) and content and isinstance(content[0], str) and _RECORD_PATTERN.match(content[0]):
        return list(map(_parse_literal, content))  # records in a list, as a column of Python objects stores them
    if isinstance(content, str) and content is not cell and _RECORD_PATTERN.match(content):
        return _parse_cell(content)
    return content


def _get_reply(messages: object) -> object:
    """Return the content of the last of the chat `messages`, if that is the assistant's."""
    last = messages[-1] if isinstance(messages, list) and messages else messages
    return last.get("content") if isinstance(last, dict) and last.get("role") == "assistant" else None


def _get_generated(cell: object) -> object:
    """Return what `cell` holds under a key for generated text, or else its content if that is a chat."""
    record = _parse_cell(cell)
    if isinstance(record, dict) and len(record) == 1 and record.keys() <= set(_TEXT_KEYS):
        return next(iter(record.values()))
    return None if _get_reply(record) is None else record


def _add_chat_assumption(table: Table, first_cells: Mapping[str, object]) -> Table:
    """Return `table` with an assumption that names the columns whose `first_cells` hold chats."""
    names = [name for name, cell in first_cells.items() if _get_reply(_get_generated(cell)) is not None]
    assumption = f"Of the chat messages in {format_list(names)}, only the last reply is scored."
    return replace(table, assumptions=(*table.assumptions, assumption)) if names else table


def _extract_text(cell: object) -> str | None:
    """Return the generated text if `cell` holds a record of only that, or a chat that ends in a reply."""
    generated = _get_generated(cell)
    text = generated if isinstance(generated, str) else _get_reply(generated)
    return text.encode(errors="replace").decode() if isinstance(text, str) else None


def _parse_cells[T](
    parse_cell: Callable[[object], T],
    cells: Sequence[object],
    description: str,
    format_row_location: Callable[[int], str],
) -> list[T]:
    """Return `parse_cell` of each of `cells`. Raise `InputError` where it returns None for a non-null cell."""
    results = list(map(parse_cell, cells))
    for index, (cell, result) in enumerate(zip(cells, results, strict=True)):
        if result is None and cell is not None:
            location = format_row_location(index)
            cause = f"{description}, but not at {location}: {quote_value(str(cell))}."
            raise InputError(cause, "Correct that row.", code="invalid_value", location=location)
    return results


def _extract_texts(cells: Sequence[object], name: str, format_row_location: Callable[[int], str]) -> pl.Series:
    return pl.Series(
        name,
        _parse_cells(_extract_text, cells, f"{quote_value(name)} holds records of generated text", format_row_location),
        pl.String,
    )


def _convert_ranking(record: Mapping[str, object]) -> list[dict[str, object]]:
    """Return a record per label from the `record` of a zero-shot pipeline, which has lists of labels and scores."""
    labels, scores = _parse_literal(record["labels"]), _parse_literal(record["scores"])
    if not isinstance(labels, list) or not isinstance(scores, list) or len(labels) != len(scores):
        return []
    return [{"label": label, "score": score} for label, score in zip(labels, scores, strict=True)]


def _extract_scores(cell: object) -> dict[str, float] | None:
    """Return the score of each label if `cell` holds one record or a list of records, and otherwise None."""
    content = _parse_cell(cell)
    if isinstance(content, dict) and content.keys() == _RANKING_KEYS:
        content = _convert_ranking(content)
    items = content if isinstance(content, list) else [content]
    records = [item for item in items if isinstance(item, dict) and item.keys() == {"label", "score"}]
    if len(records) < len(items):
        return None
    if not all(
        isinstance(record["label"], str | int) and isinstance(record["score"], int | float) for record in records
    ):
        return None
    scores = {str(record["label"]).encode(errors="replace").decode(): record["score"] for record in records}
    return scores if 0 < len(scores) == len(records) and all(abs(score) < 1e308 for score in scores.values()) else None


def _extract_outputs(cells: Sequence[object], name: str, format_row_location: Callable[[int], str]) -> pl.DataFrame:
    """Return a score column per class if all `cells` have every class, or else the top label and its score."""
    rows = [
        row or {}
        for row in _parse_cells(
            _extract_scores, cells, f"{quote_value(name)} holds labels with scores", format_row_location
        )
    ]
    if len(rows[0]) > 1 and all(row.keys() == rows[0].keys() for row in rows if row):
        return pl.DataFrame(
            [pl.Series(f"score_{label}", [row.get(label) for row in rows], pl.Float64) for label in sorted(rows[0])]
        )
    labels = pl.Series(name, [max(row, key=row.__getitem__, default=None) for row in rows], pl.String)
    return pl.DataFrame(
        [labels, pl.Series(_CONFIDENCE_COLUMN, [max(row.values(), default=None) for row in rows], pl.Float64)]
    )


def _unnest_records(table: Table, settings: Settings, candidates: list[str]) -> tuple[Table, Settings]:
    """Unnest the column of `candidates` that holds the model's label and score records, if it is unambiguous."""
    output_names = [*to_list(settings.prediction), *to_list(settings.score)]
    if not all(isinstance(name, str) for name in output_names):
        return table, settings
    candidates = [name for name in candidates if name in output_names] or candidates
    name, other_columns = candidates[0], table.frame.drop(candidates[0])
    has_other_prediction = not output_names and any(
        not PREDICTION_TOKENS.isdisjoint(tokenize_name(other)) for other in other_columns.columns
    )
    if (
        len(candidates) > 1
        or has_other_prediction
        or name == _CONFIDENCE_COLUMN
        or not set(output_names).isdisjoint(other_columns.columns)
    ):
        return table, settings
    return _add_output_columns(
        replace(table, frame=other_columns), replace(settings, prediction=None), name, table.frame[name]
    )


def _unnest_ranking(table: Table, settings: Settings) -> tuple[Table, Settings] | None:
    """Unnest the columns of a zero-shot pipeline, or return None if `table` has none.

    As one vector per row, its scores would be bound to the classes in the wrong order.
    """
    if not set(table.frame.columns) >= _RANKING_KEYS:
        return None
    records, other_columns = table.frame.select(_RANKING_KEYS).to_struct(), table.frame.drop("labels", "scores")
    # The user may have given the labels a role, or chosen other scores.
    has_labels_role = any(isinstance(name, str) and name == "labels" for name in (settings.truth, settings.prediction))
    has_other_scores = any(
        not isinstance(name, str) or name in other_columns.columns for name in to_list(settings.score)
    )
    if has_labels_role or has_other_scores or not _extract_scores(records[0]):
        return None
    return _add_output_columns(replace(table, frame=other_columns), settings, "scores", records)


def _add_output_columns(table: Table, settings: Settings, name: str, records: pl.Series) -> tuple[Table, Settings]:
    """Return `table` with the outputs in `records`, from the column `name`, and `settings` with their roles."""
    other_columns, outputs = table.frame, _extract_outputs(records.to_list(), name, table.format_row_location)
    if conflicting := set(outputs.columns) & set(other_columns.columns):
        raise InputError(
            f"The scores in {quote_value(name)} need the column names {format_list(conflicting)}.",
            "Rename those columns.",
            code="duplicate_column",
        )
    score_names = [other for other in outputs.columns if other != name]
    return (
        replace(table, frame=other_columns.hstack(outputs)),
        replace(settings, prediction=name if name in outputs else settings.prediction, score=score_names),
    )


def _is_dense_vector(cell: object) -> bool:
    return isinstance(cell, dict) and cell.get("type") == 1 and isinstance(cell.get("values"), list)


def _unnest_spark_vectors(column: pl.Series) -> pl.Series:
    """Return the Spark vector records in `column` as lists if all are dense (type 1), as probabilities are."""
    if column.dtype == pl.String:
        with suppress(pl.exceptions.PolarsError):
            column = column.str.json_decode(pl.Struct({"type": pl.Int64, "values": pl.List(pl.Float64)}))
    is_dense = isinstance(column.dtype, pl.Struct) and (column.struct.field("type") == 1).all()
    return column.struct.field("values").alias(column.name) if is_dense else column


def strip_numpy_reprs(table: Table, settings: Settings) -> Table:
    """Return `table` with 1 for np.int64(1), which is how a NumPy scalar prints within a list or a record."""
    if get_role_rules(settings).is_verbatim:
        return table
    text_columns = [column for column in table.frame if column.dtype == pl.String]
    nested_columns = [column for column in text_columns if column.head(20).str.contains(r"^[\[{(]").all()]
    stripped = [column.str.replace_all(_NUMPY_SCALAR_PATTERN, "$1") for column in nested_columns]
    return replace(table, frame=table.frame.with_columns(stripped)) if stripped else table


def _is_scored(name: str, cell: object, settings: Settings) -> bool:
    """Return whether a column of generated text may get a role. Any column can hold a chat, such as the input."""
    if _get_reply(cell) is None:
        return True
    role_names = [
        item for role in (settings.prediction, settings.reference, settings.truth) for item in to_list(role)[:9]
    ]
    is_explicit = any(isinstance(item, str) and tokenize_name(item) == tokenize_name(name) for item in role_names)
    return is_explicit or is_prediction_name(name) or is_generated_text_name(name) or is_reference_name(name)


def unnest_outputs(table: Table, settings: Settings) -> tuple[Table, Settings]:
    """Return `table` with nested outputs as plain columns, and `settings` with their roles."""
    predictions = settings.prediction
    if isinstance(predictions, list) and predictions and _extract_text(predictions[0]) is not None:
        table = _add_chat_assumption(table, {"prediction": predictions[0]})
        return table, replace(settings, prediction=_extract_texts(predictions, "prediction", format_row_index))
    if isinstance(predictions, list) and predictions and settings.score is None and _extract_scores(predictions[0]):
        outputs = _extract_outputs(predictions, "prediction", format_row_index)
        prediction = outputs.get_column("prediction", default=None)
        return table, replace(settings, prediction=prediction, score=outputs.drop("prediction", strict=False))
    if table.frame.is_empty():
        return table, settings
    table, nestable_dtypes = strip_numpy_reprs(table, settings), (pl.String, pl.Struct, pl.List)
    first_cells = {
        column.name: _parse_cell(column.head(1).to_list()[0])
        for column in table.frame
        if isinstance(column.dtype, nestable_dtypes)
    }
    if text_names := [
        name
        for name, cell in first_cells.items()
        if _extract_text(cell) is not None and _is_scored(name, cell, settings)
    ]:
        table = _add_chat_assumption(table, {name: first_cells[name] for name in text_names})
        text_columns = (
            _extract_texts(table.frame[name].to_list(), name, table.format_row_location) for name in text_names
        )
        table = replace(table, frame=table.frame.with_columns(text_columns))
    if get_role_rules(settings).is_verbatim:
        return table, settings
    if unnested := _unnest_ranking(table, settings):
        return unnested
    if vector_names := [
        name
        for name, cell in first_cells.items()
        if _is_dense_vector(cell) and not (SCORE_TOKENS | PREDICTION_TOKENS).isdisjoint(tokenize_name(name))
    ]:
        table = replace(
            table, frame=table.frame.with_columns(_unnest_spark_vectors(table.frame[name]) for name in vector_names)
        )
    record_names = [name for name, cell in first_cells.items() if _extract_scores(cell)]
    return _unnest_records(table, settings, record_names) if record_names else (table, settings)
