"""Strip and classify single cells of text."""

import re

import polars as pl

from calipers.data.columns import MISSING_TOKENS
from calipers.data.parsing.numbers import NUMBER_PATTERNS

_NUMBER = re.compile("|".join(NUMBER_PATTERNS.values()))
_MIN_ROWS_FOR_DISTINCT_TEST = 100_000
_WHITESPACE = " \t\n\r\0\u00a0\u2009\u202f\u3000\u200b\ufeff"


def strip_cell(cell: str) -> str:
    return cell.strip(_WHITESPACE)


def _is_known_to_be_stripped(column: pl.Series) -> bool:
    """Return whether `column` has few distinct values and none needs stripping. Testing those is the faster way."""
    if len(column) < _MIN_ROWS_FOR_DISTINCT_TEST or column.head(1000).n_unique() > 100:
        return False
    values = column.unique().drop_nulls()
    return bool(((values.str.strip_chars(_WHITESPACE) == values) & (values != "")).all())


def strip_text_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Strip the text columns and make their empty cells null."""
    names = [column.name for column in frame if column.dtype == pl.String and not _is_known_to_be_stripped(column)]
    if not names:
        return frame
    text = pl.selectors.by_name(names)
    return frame.with_columns(text.str.strip_chars(_WHITESPACE)).with_columns(pl.when(text != "").then(text))


def is_missing_token(column: pl.Series) -> pl.Series:
    return column.str.to_lowercase().is_in(list(MISSING_TOKENS))


def classify_cell(cell: str) -> str:
    """Return the kind of value in `cell`: "missing", "integer", "real" or "word"."""
    if not cell or cell.lower() in MISSING_TOKENS:
        return "missing"
    if not _NUMBER.match(cell):
        return "word"
    return "integer" if cell.lstrip("+-").isdigit() else "real"
