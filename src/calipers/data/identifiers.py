"""Classify a column as an identifier, from its name, the shape of its values or its number of entities."""

from collections.abc import Sequence

import polars as pl

from calipers.data.free_text import is_free_text
from calipers.data.names import PERSONAL_UNIT_TOKENS, UNIQUE_ID_TOKENS, tokenize_name

# A column of at least this many distinct non-numeric values holds entities, unless its name denotes a category.
MIN_ENTITY_COUNT = 50
# A number with more significant digits than this is an exact measurement, not a level or a round edge.
MAX_ROUND_DIGITS = 4
_MAX_NUMERIC_LEVELS = 20
_MAX_CHECKED_VALUES = 2000
_MAX_CATEGORY_WORDS = 8
_MIN_FULL_NAMES = 5

_PERSONAL_TOKENS = {
    *PERSONAL_UNIT_TOKENS,
    *("client", "person", "member", "student"),
    *("employee", "author", "owner", "doctor", "physician", "clinician", "nurse", "teacher", "driver", "manager"),
    *("annotator", "rater", "reviewer", "labeler", "labeller", "worker", "applicant", "candidate", "borrower"),
    *("buyer", "seller", "sender", "recipient", "caller", "guest", "donor", "respondent", "player", "assignee"),
    *("contact", "account", "cookie", "by", "who", "username", "login", "handle", "nickname", "surname"),
    *("forename", "firstname", "lastname", "fullname", "initials", "email", "mail", "phone", "telephone", "tel"),
    *("mobile", "msisdn", "fax", "address", "addr", "street", "ip", "imei", "ssn", "passport", "mrn", "nhs", "iban"),
    *("plate", "vin", "password", "userid", "patientid", "customerid", "uid", "pid", "nombre", "nom", "vorname"),
    *("cust", "acct", "usr", "emp"),
}
# The head noun of a column of categories, or of queries, series and problems, whose ids a report may show.
_CATEGORY_TOKENS = {
    *("category", "type", "kind", "class", "group", "segment", "tier", "plan", "status", "level", "topic", "genre"),
    *("country", "state", "province", "county", "region", "city", "district", "market", "language", "lang", "locale"),
    *("branch", "store", "shop", "site", "department", "team", "channel", "product", "brand", "campaign", "industry"),
    *("occupation", "race", "ethnicity", "species", "currency", "model", "system", "version", "run", "experiment"),
    *("dataset", "split", "fold", "source", "domain", "year", "quarter", "month", "week", "day", "date", "time"),
    *("query", "qid", "series", "unique", "problem", "task", "question"),
}
# These denote a person when the values are numbered ("S01"), and a category otherwise ("algebra").
_AMBIGUOUS_TOKENS = {"subject", "agent", "operator", "provider"}
_IDENTIFYING_SUFFIXES = UNIQUE_ID_TOKENS | {"name"}
_SUFFIXES = _IDENTIFYING_SUFFIXES | {"no", "nr", "number", "code", "key", "hash", "ref", "line"}
_QUANTITY_TOKENS = {"is", "has", "per", "n", "count"}
_BIRTH_TOKENS = {"dob", "birth", "birthdate", "birthday", "born"}
_FLAG_VALUES = ["0", "1", "yes", "no", "y", "n", "true", "false"]

CONTACT_PATTERN = "|".join(
    [
        r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.\p{L}{2,}",  # email address
        r"\B@\w{2,}",  # handle
        r"\+\d[\d ()./-]{7,}\d|\(?\b\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b|\b0\d{1,4}(?: \d{2,}){2,}\b",  # phone number
        r"\b\d{3}-\d{2}-\d{4}\b|\b\d{4}(?:[ -]\d{4}){3}\b|\d{9,}|\b[A-Z]{1,4}-?\d{6,}\b",  # record or card number
        r"\b[A-Z]{2}\d{2}(?: ?[A-Z\d]{4}){3,}",  # IBAN
        r"\b\d{2,3}(?:\.\d{1,3}){3}\b|(?i:\b[\da-f]{1,4}(?:::?[\da-f]{1,4}){3,}\b)",  # IP or MAC address
        r"(?i:\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b|\b[\da-f]{16,}\b)",  # UUID or hash
        r"\w://\S+[/?@]\S+|[/\\](?:home|Users)[/\\]\S+",  # URL with a path, a query or a password; home directory
        r"\b\d+\w? (?:[\w.'-]+ ){1,3}(?i:street|st|road|rd|avenue|ave|lane|ln|drive|boulevard|blvd|way|court)\b",
        r"\b(?:Mr|Mrs|Ms|Miss|Dr|Prof)\.? \p{Lu}\p{L}+",
    ]
)
FULL_NAME_PATTERN = r"\p{Lu}\p{Ll}[\p{L}'’-]*,?(?: \p{Lu}\.?)? \p{Lu}['’]?\p{L}[\p{L}'’-]*"


def count_significant_digits(value: float) -> int:
    """Return the number of digits of `value` without leading and trailing zeros, up to float32 precision."""
    return len(f"{abs(value):.6e}".partition("e")[0].replace(".", "").rstrip("0"))


def _classify_name(name_tokens: Sequence[str], values: pl.Series) -> bool | None:
    """Return True if the column name denotes an identifier, False if it denotes a category, and None otherwise."""
    tokens, suffixes = [token for token in name_tokens if not token.isdigit()], set()
    while tokens and tokens[-1] in _SUFFIXES:
        suffixes.add(tokens.pop())
    head = tokens[-1] if tokens else None
    if head in _CATEGORY_TOKENS or _QUANTITY_TOKENS.intersection(tokens):
        return False
    if head in _PERSONAL_TOKENS or suffixes & _IDENTIFYING_SUFFIXES or tokens[:1] == ["name"]:
        return True
    return True if head in _AMBIGUOUS_TOKENS and values.cast(pl.String).str.contains(r"\d").any() else None


def _has_identifying_numbers(values: pl.Series, row_count: int) -> bool:
    """Return whether the distinct `values` are a few exact measurements, or repeated record or phone numbers."""
    if len(values) <= _MAX_NUMERIC_LEVELS:
        return any(count_significant_digits(float(value)) > MAX_ROUND_DIGITS for value in values)
    if not values.dtype.is_integer() or len(values) > row_count / 2:
        return False
    # Amounts vary in length, and repeated Unix times are multiples of a minute.
    lengths = values.cast(pl.String).str.len_chars()
    return bool((lengths >= 9).all()) and lengths.n_unique() == 1 and bool((values % 60 != 0).any())


def _has_identifying_text(values: pl.Series) -> bool:
    """Return whether the distinct `values` are mostly full names, or include a passage of prose."""
    full_name_count = values.str.contains(rf"^{FULL_NAME_PATTERN}(?: \p{{Lu}}\p{{L}}+)?$").sum()
    has_prose = (values.str.count_matches(r"\S+") > _MAX_CATEGORY_WORDS).any()
    return has_prose or full_name_count >= max(_MIN_FULL_NAMES, 0.8 * len(values))


def _has_many_fractions(floats: pl.Series) -> bool:
    return floats.filter(floats.is_finite() & (floats % 1 != 0)).n_unique() > _MAX_NUMERIC_LEVELS


def is_identifier(series: pl.Series) -> bool:
    """Return whether a value of `series` can identify a person or another entity.

    Free text, lists and ordinary quantities are not identifiers, because a slice describes them by ranges.
    """
    dtype, name_tokens = series.dtype, tokenize_name(series.name)
    if dtype.is_temporal():  # the periods of a few birth dates start on those dates
        return not _BIRTH_TOKENS.isdisjoint(name_tokens) and series.n_unique() < MIN_ENTITY_COUNT
    is_text = dtype == pl.String or isinstance(dtype, pl.Categorical | pl.Enum)
    if not (is_text or dtype.is_numeric()) or is_free_text(series):
        return False
    if dtype.is_float() and _has_many_fractions(series.head(_MAX_CHECKED_VALUES)):
        return False  # a measurement, which spares a pass over every row
    distinct = series.drop_nulls().unique(maintain_order=True)
    if dtype.is_float():
        distinct = distinct.filter(distinct.is_finite())
        if (distinct % 1 == 0).all():  # pandas stores an integer column with nulls as floats
            distinct = distinct.cast(pl.Int64, strict=False).drop_nulls()
    values = distinct.head(_MAX_CHECKED_VALUES).cast(pl.String)
    if values.str.to_lowercase().is_in(_FLAG_VALUES).all():
        return False
    is_identifier_name = _classify_name(name_tokens, values)
    if not is_text:
        if is_identifier_name and not distinct.dtype.is_float():
            return True
        return is_identifier_name is not False and _has_identifying_numbers(distinct, len(series))
    if is_identifier_name or values.str.contains(CONTACT_PATTERN).any():
        return True
    return is_identifier_name is None and (len(distinct) >= MIN_ENTITY_COUNT or _has_identifying_text(values))
