"""Numbers and code spans in sentences."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calipers import Estimate
from calipers.errors import convert_flags_to_keywords, quote_value
from calipers.formatting import (
    format_code,
    format_count,
    format_distinct_numbers,
    format_estimate,
    format_number,
    format_percent,
    split_code_spans,
)

MAGNITUDES = st.floats(-11, 15).map(lambda exponent: 10**exponent)
SIGNS = st.sampled_from([-1, 1])
NUMBERS = st.builds(lambda sign, magnitude: sign * magnitude, SIGNS, MAGNITUDES)
DISTANCES = st.floats(-11, -0.5).map(lambda exponent: 10**exponent)
USER_TEXTS = st.lists(st.sampled_from([*"`'\"\\ a<*", "``", "--slice", " --task binary"])).map("".join)


def parse_number(text):
    return float(text.replace(",", "").removesuffix("%"))


@given(NUMBERS, st.none() | st.integers(-14, 14), st.booleans())
def test_a_nonzero_number_keeps_its_sign_and_its_order_of_magnitude(value, decimal_places, signed):
    assert 0.5 <= parse_number(format_number(value, decimal_places, signed)) / value <= 2


@given(st.lists(NUMBERS, min_size=3, max_size=3).map(sorted))
def test_no_part_of_an_estimate_is_rounded_to_zero(numbers):
    low, value, high = numbers
    value_text, low_text, _, high_text = format_estimate(Estimate(value, low, high)).split()
    printed = [parse_number(text.strip("()")) for text in (low_text, value_text, high_text)]
    assert all(0.5 <= actual / expected <= 2 for actual, expected in zip(printed, numbers, strict=True))


@given(DISTANCES, st.sampled_from([1, 100]), st.none() | st.integers(-1, 4))
def test_an_imperfect_score_is_not_rounded_to_a_perfect_one(distance, perfect_score, decimal_places):
    assert parse_number(format_number(perfect_score * (1 - distance), decimal_places)) < perfect_score


@given(DISTANCES, SIGNS, st.sampled_from([0, 1]))
def test_a_percentage_keeps_its_distance_from_0_and_100(distance, sign, limit):
    printed = parse_number(format_percent(limit + sign * distance)) / 100
    assert 0.49 <= (printed - limit) / (sign * distance) <= 2.01


@given(MAGNITUDES)
def test_a_sum_of_weights_is_not_rounded_to_zero(value):
    assert parse_number(format_count(value)) > 0


@given(NUMBERS, st.floats(-5, 0))
def test_contrasted_numbers_differ(value, exponent):
    first, second = format_distinct_numbers(value, value * (1 + 10**exponent))
    assert abs(parse_number(first)) < abs(parse_number(second))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (format_number(0.96, -5), "0.96"),
        (format_number(0.0003, 2), "0.0003"),
        (format_number(0.9984, 2), "0.998"),
        (format_number(-2e-16, 2), "0.00"),  # floating-point error
        (format_number(1 - 2e-16, 2), "1.00"),
        (format_number(0, 2), "0.00"),
        (format_percent(0), "0%"),
        (format_percent(1), "100%"),
        (format_percent(0.05), "5%"),
        (format_percent(-0.003), "-0.3%"),
        (format_percent(0.99999999), "99.999999%"),
        (format_percent(math.nan), "undefined"),
    ],
)
def test_examples(actual, expected):
    assert actual == expected


@given(USER_TEXTS, USER_TEXTS, USER_TEXTS)
def test_code_spans_round_trip_beside_quoted_values(first, quoted, second):
    sentence = f"The model's {format_code(first)}'s value {quote_value(quoted)} isn't {format_code(second)}."
    spans = list(split_code_spans(sentence))
    assert [span.text for span in spans if span.is_code] == [first, second]
    assert "".join(span.source for span in spans) == sentence


@given(USER_TEXTS, USER_TEXTS)
def test_flags_in_code_spans_and_quoted_values_are_kept(code, quoted):
    prefix = f"In {format_code(code)} and {quote_value(quoted)}, set"
    assert convert_flags_to_keywords(f"{prefix} --threshold 0.3.") == f"{prefix} threshold=0.3."


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--unit none turns it off", "unit='none' turns it off"),
        ("Give --threshold cost:fp=1,fn=20.", "Give threshold='cost:fp=1,fn=20'."),
        ("Give --bertscore-model org/name-4096.", "Give bertscore_model='org/name-4096'."),
        ("Give --threshold to see them", "Give threshold= to see them"),
    ],
)
def test_a_value_that_is_a_word_is_quoted(flags, keywords):
    assert convert_flags_to_keywords(flags) == keywords
