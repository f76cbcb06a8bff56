"""Format numbers and phrases for reports. An estimate gets as many digits as its interval supports."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from calipers.errors import LITERAL_PATTERN
from calipers.results import Estimate

_SURNAMES = {
    *("Brier", "Calinski", "Cohen's", "Davies", "Hamming", "Jaccard"),
    *("Kendall's", "Krippendorff's", "Pearson", "Rand", "Spearman"),
}
_ROUNDING_ERROR = 1e-12  # a smaller distance from 0 or from a perfect score is floating-point error
_PERFECT_SCORES = (1, 100)


class Span(NamedTuple):
    """A part of a sentence."""

    text: str
    is_code: bool
    source: str  # as the sentence has it: for code, with the backticks


def choose_decimal_places(estimate: Estimate) -> int:
    """Return the decimal places that show one or two digits of the half-width, or else three digits of the value."""
    half_width = (estimate.high - estimate.low) / 2
    if 0 < half_width < math.inf:
        magnitude = max(abs(estimate.value), half_width)
        decimal_places = max(-math.floor(math.log10(half_width / 3)), 1 - math.floor(math.log10(magnitude)))
        return max(decimal_places, 2) if max(abs(estimate.low), abs(estimate.high)) <= 1 else decimal_places
    if estimate.value == 0 or not math.isfinite(estimate.value):
        return 0
    return max(0, 2 - math.floor(math.log10(abs(estimate.value))))


def _extend_decimal_places(magnitude: float, decimal_places: int) -> int:
    """Return `decimal_places`, or more where `magnitude` would be rounded to 0 or up to a perfect score."""
    if magnitude <= _ROUNDING_ERROR * 10.0 ** min(0, 3 - decimal_places):
        return decimal_places
    exponent = math.floor(math.log10(magnitude))
    if round(magnitude, decimal_places) == 0 or exponent < -decimal_places > 0:
        decimal_places = -exponent if decimal_places > 0 else 1 - exponent
    for score in _PERFECT_SCORES:
        while magnitude < score * (1 - _ROUNDING_ERROR) and round(magnitude, decimal_places) == score:
            decimal_places += 1
    return decimal_places


def format_number(value: float | None, decimal_places: int | None = None, signed: bool = False) -> str:
    """Return `value` rounded to `decimal_places`, by default to three significant digits.

    It gets more digits where it would be rounded to 0, or up to 1 or 100.
    """
    if value is None or not math.isfinite(value):
        return "undefined"
    if decimal_places is None:
        decimal_places = choose_decimal_places(Estimate(value))
    value = float(value)  # NumPy's `round` overflows on many decimal places
    decimal_places = _extend_decimal_places(abs(value), decimal_places)
    sign = "+" if signed else ""
    if value and (abs(value) >= 1e12 or (decimal_places > 7 and abs(value) < 1e-4)):
        precision = min(max(decimal_places + math.floor(math.log10(abs(value))), 1), 6)
        return f"{value:{sign}.{precision}e}"
    return f"{round(value, decimal_places) + 0.0:{sign},.{max(decimal_places, 0)}f}"


def format_distinct_numbers(first: float, second: float) -> tuple[str, str]:
    """Return two numbers that a sentence contrasts, with enough digits to show their difference."""
    decimal_places = choose_decimal_places(Estimate(max(abs(first), abs(second))))
    if 0 < (difference := abs(first - second)) < math.inf:
        decimal_places = max(decimal_places, -math.floor(math.log10(difference)))
    return format_number(first, decimal_places), format_number(second, decimal_places)


def format_point_estimate(estimate: Estimate, signed: bool = False) -> str:
    return format_number(estimate.value, choose_decimal_places(estimate), signed)


def format_interval(estimate: Estimate, signed: bool = False) -> str:
    """Return the interval of `estimate` as "0.81 to 0.88", or "" if it has none."""
    if not math.isfinite(estimate.low):
        return ""
    decimal_places = choose_decimal_places(estimate)
    return " to ".join(format_number(bound, decimal_places, signed) for bound in (estimate.low, estimate.high))


def format_estimate(estimate: Estimate, signed: bool = False) -> str:
    """Return `estimate` as "0.85 (0.81 to 0.88)", or its value alone if it has no interval."""
    value, interval = format_point_estimate(estimate, signed), format_interval(estimate, signed)
    return f"{value} ({interval})" if interval else value


def format_percent(proportion: float) -> str:
    """Return `proportion` in whole percents, with decimals near 0% and 100% so that it is not rounded to either."""
    if not math.isfinite(proportion):
        return "undefined"
    distance = min(abs(proportion), abs(1 - proportion))
    decimal_places = max(1, -math.floor(math.log10(distance)) - 2) if _ROUNDING_ERROR < distance < 0.095 else 0
    text = f"{round(100 * proportion, decimal_places) + 0.0:,.{decimal_places}f}"
    return f"{text.rstrip('0').removesuffix('.') if decimal_places else text}%"


def format_percent_estimate(estimate: Estimate) -> str:
    """Return the proportion `estimate` as "12% (9% to 15%)", or its value alone if it has no interval."""
    value, low, high = map(format_percent, (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})" if math.isfinite(estimate.low) else value


def format_count(value: float) -> str:
    """Return a row count or a sum of weights, with decimals only for a fractional `value` under 100."""
    return f"{value:,.0f}" if value == round(value) or value >= 100 else format_number(value)


def format_p_value(p_value: float | None) -> str:
    if p_value is None or math.isnan(p_value):
        return "–"
    if p_value < 0.001:
        return "< 0.001"
    return f"{p_value:.3f}" if p_value < 0.1 else f"{p_value:.2f}"


def join_with_conjunction(items: Sequence[str], conjunction: str = "and") -> str:
    """Return `items` as "a, b and c"."""
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else "".join(items)


def format_inline_title(title: str) -> str:
    """Return a metric's `title` for use inside a sentence: "macro F1" for "F1, macro"."""
    name, _, average = title.partition(", ")
    first_word = name.split()[0]
    keeps_case = (
        any(letter.isupper() for letter in first_word[1:])
        or not name[1:2].isalpha()
        or first_word.split("-")[0] in _SURNAMES
    )
    return f"{average} {name if keeps_case else name[0].lower() + name[1:]}".strip()


def format_sentence(text: str) -> str:
    """Return `text` with an initial capital and final punctuation."""
    initial = text[:1] if text.startswith("chrF") else text[:1].upper()
    return initial + text[1:] + ("" if text.endswith((".", "?")) else ".")


def _format_range(low: object, high: object) -> str:
    """Return the half-open range from `low` to `high`. A bound is a number, a date as a string, or None."""
    is_date = isinstance(low, str) or isinstance(high, str)
    if low is None and high is None:
        return "any"
    if low is None:
        return f"before {high}" if is_date else f"under {high}"
    if high is None:
        return f"from {low}" if is_date else f"{low} or more"
    return f"from {low}, before {high}" if is_date else f"{low} to under {high}"


def format_condition_value(condition: object) -> str:
    """Return a slice's `condition` on one column, without the column's name: "rural", "18 to under 30", "missing"."""
    if not isinstance(condition, dict):
        return "missing" if condition is None else str(condition)
    if "other" in condition:
        return f"any of {condition['other']:,} others"
    if "value_of_row" in condition:
        return f"as in row {condition['value_of_row']}"
    if "length" in condition:
        return f"of length {format_condition_value(condition['length'])}"
    return _format_range(condition["from"], condition["to"])


def format_conditions(conditions: Mapping[str, object]) -> str:
    """Return `conditions`, which are keyed by column, as "region is rural and age is 65 or more"."""
    return " and ".join(f"{name} is {format_condition_value(condition)}" for name, condition in conditions.items())


def format_code(text: object) -> str:
    """Return `text` as a code span of a sentence. As in Markdown, the fence is longer than any backticks in it."""
    text = "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))
    if text and "`" not in text:
        return f"`{text}`"
    fence = "`" + max(re.findall("`+", text), key=len, default="`")
    return f"{fence} {text} {fence}"


def format_code_list(items: Sequence[object], limit: int = 3) -> str:
    """Return the first `limit` of `items` as code spans, and the count of the others: "`a`, `b` and 3 more"."""
    spans = [format_code(item) for item in items[:limit]]
    return join_with_conjunction([*spans, f"{len(items) - limit:,} more"] if len(items) > limit else spans)


def split_code_spans(sentence: str) -> Iterator[Span]:
    """Yield the plain parts and the code spans of `sentence`. Backticks in a quoted value are plain text."""
    position = 0
    for match in re.finditer(LITERAL_PATTERN, sentence):
        if fence := match["fence"]:
            if plain_text := sentence[position : match.start()]:
                yield Span(plain_text, False, plain_text)
            code = match["code"] if len(fence) == 1 else match["code"].removeprefix(" ").removesuffix(" ")
            yield Span(code, True, match[0])
            position = match.end()
    if plain_text := sentence[position:]:
        yield Span(plain_text, False, plain_text)


def _format_comparison(name: str, condition: object) -> str:
    if not isinstance(condition, dict):
        return f"{name} is null" if condition is None else f"{name} = {condition}"
    if "length" in condition:
        return _format_comparison(f"len({name})", condition["length"])
    if "from" not in condition:
        return f"{name} is {format_condition_value(condition)}"
    low, high = condition["from"], condition["to"]
    if low is None:
        return f"{name} is not null" if high is None else f"{name} < {high}"
    return f"{name} >= {low}" if high is None else f"{low} <= {name} < {high}"


def format_conditions_as_expression(conditions: Mapping[str, object]) -> str:
    """Return `conditions` as "region = rural and age >= 65"."""
    return " and ".join(_format_comparison(name, condition) for name, condition in conditions.items())


def format_conditions_as_code(conditions: Mapping[str, object]) -> str:
    """Return `conditions` as one code span for a sentence: "`region = rural and age >= 65`"."""
    return format_code(format_conditions_as_expression(conditions))
