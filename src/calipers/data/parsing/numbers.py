"""Parse formatted numbers: decimal commas, thousands separators, percentages."""

import polars as pl

_GROUP_SEPARATORS = " '’\u00a0\u202f"
_CURRENCY = "[$€£¥₹]"


def _build_number_pattern(decimal_mark: str, thousands: str) -> str:
    # Groups of two are the Indian style: 12,34,567.
    groups = f"[{thousands}{_GROUP_SEPARATORS}][0-9]{{3}}"
    integer_part = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{groups})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})"
    digits = f"(?:{integer_part}(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+)"
    sign, unit = "[-+−]?", rf"(?:[eE][-+]?[0-9]+|\s?%|\s?{_CURRENCY})?"
    amount = rf"(?:{_CURRENCY}\s?{sign})?{digits}{unit}"
    # Accountants write a negative amount as (1.50) or 1.50-.
    return rf"^(?:{sign}(?:{amount}|(?i:inf|infinity))|\({amount}\)|{amount}-)$"


# The pattern of a number, by its decimal mark.
NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}


def find_decimal_marks(values: pl.Series) -> set[str]:
    """Return the decimal marks under which all `values` are numbers."""
    currency_count = values.str.extract(f"({_CURRENCY})").drop_nulls().n_unique()
    # Brackets around every value mark tuples or options, such as (1,2) or (3).
    if currency_count > 1 or values.str.starts_with("(").all():
        return set()
    return {mark for mark, pattern in NUMBER_PATTERNS.items() if values.str.contains(pattern).all()}


def find_symbols(values: pl.Series) -> frozenset[str]:
    """Return the decimal marks and currency signs that occur in `values`."""
    marks = [mark for mark in NUMBER_PATTERNS if values.str.contains(mark, literal=True).any()]
    return frozenset([*marks, *values.str.extract(f"({_CURRENCY})").drop_nulls().unique()])


def normalize_number_text(values: pl.Series, decimal_mark: str) -> pl.Series:
    """Return `values` as float literals. A percentage gains an exponent, which keeps it exact."""
    thousands_mark = "," if decimal_mark == "." else "."
    stripped = values.str.replace_all(rf"[{thousands_mark}{_GROUP_SEPARATORS}\s]|{_CURRENCY}", "")
    signed = stripped.str.replace(r"^\((.*)\)$|^(.*)-$", "-${1}${2}")
    return signed.str.replace_many({",": ".", "−": "-", "%": "e-2"})


def parse_plain_numbers(values: pl.Series) -> pl.Series | None:
    """Return `values` as Int64 or Float64, unchanged for identifiers made of digits, or None if one is not a number."""
    integers = values.cast(pl.Int64, strict=False)
    if integers.null_count() == values.null_count():
        is_zero_padded = values.str.starts_with("0") & (values.str.len_bytes() > 1)
        return values if is_zero_padded.any() else integers
    floats = values.cast(pl.Float64, strict=False)
    if floats.null_count() > values.null_count():
        return None
    return values if values.str.contains("^[-+]?[0-9]+$").all() else floats.fill_nan(None)
