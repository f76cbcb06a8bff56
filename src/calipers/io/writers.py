"""Serialize a data frame as Parquet, CSV or JSON Lines."""

import io
import json
import re
from collections.abc import Callable
from pathlib import Path

import polars as pl

from calipers.errors import InputError, quote_value

FORMULA_PATTERN = r"\s*[=+\-@＝＋－＠]"  # the start of a cell that a spreadsheet evaluates as a formula
# A negative number matches FORMULA_PATTERN, but is not a formula.
NEGATIVE_NUMBER_PATTERN = r"-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"


def escape_formula(text: str) -> str:
    """Return `text` with a leading apostrophe if a spreadsheet would evaluate it. `unescape_formula` inverts this."""
    is_formula = re.match(f"'*{FORMULA_PATTERN}", text) and not re.fullmatch(NEGATIVE_NUMBER_PATTERN, text)
    return f"'{text}" if is_formula else text


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that a CSV export puts before `text` that a spreadsheet would evaluate."""
    return text[1:] if re.match(f"'+{FORMULA_PATTERN}", text) else text


def format_cell_text(value: object) -> str:
    """Return `value` as cell text: JSON for a list or dict, and an empty string for None."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def _serialize_parquet(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def _serialize_json_lines(frame: pl.DataFrame) -> bytes:
    return frame.with_columns(pl.col(pl.Binary).bin.encode("base64")).write_ndjson().encode()


def _serialize_csv(frame: pl.DataFrame) -> bytes:
    columns = [column if column.dtype.is_numeric() else _escape_formulas(column) for column in frame]
    names = _escape_formulas(pl.Series(frame.columns))
    # Quoted, so that a spreadsheet that splits at semicolons cannot start a cell inside a string.
    return pl.DataFrame(dict(zip(names, columns, strict=True))).write_csv(quote_style="non_numeric").encode()


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Return `column` as strings, with an apostrophe before each that a spreadsheet would evaluate as a formula."""
    texts = pl.Series(
        [None if value is None else format_cell_text(value) for value in column.to_list()], dtype=pl.String
    )
    escaped = texts.str.replace(rf"^({FORMULA_PATTERN}|[\t\r])", "'$1")
    return texts.zip_with(texts.str.contains(f"^{NEGATIVE_NUMBER_PATTERN}$").fill_null(False), escaped)


_WRITER_BY_SUFFIX = {".parquet": _serialize_parquet, ".csv": _serialize_csv, ".jsonl": _serialize_json_lines}


def get_table_writer(path: str) -> Callable[[pl.DataFrame], bytes]:
    """Return the serializer for the suffix of `path`."""
    if (suffix := Path(path).suffix.lower()) not in _WRITER_BY_SUFFIX:
        raise InputError(
            f"Cannot infer a format from the file name {quote_value(path)}.",
            "End it in .parquet, .csv or .jsonl.",
            code="unknown_format",
            location=path,
        )
    return _WRITER_BY_SUFFIX[suffix]
