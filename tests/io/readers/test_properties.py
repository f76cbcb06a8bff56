"""A random table round-trips in every dialect, and random text raises no exception other than InputError."""

import csv
import io
from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from calipers.errors import InputError

deterministic_settings = settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
WORDS = ["cat", "big dog", "a, b", "c;d", 'say "hi"', "two\nlines", "Zürich", "猫", "it's", "None"]
VALUE_STRATEGIES = [
    st.integers(-(10**12), 10**12),
    st.floats(0, 1),
    st.booleans(),
    st.dates().filter(lambda day: day.year > 999),
    st.sampled_from(WORDS),
]


@st.composite
def draw_table(draw):
    row_count = draw(st.integers(3, 8))
    strategies = draw(st.lists(st.sampled_from(VALUE_STRATEGIES), min_size=1, max_size=4))
    columns = {"id": [f"r{i}" for i in range(row_count)]}
    for i, strategy in enumerate(strategies):
        columns[f"column_{i}"] = [draw(strategy), *(draw(strategy | st.none()) for _ in range(row_count - 1))]
    return columns


@st.composite
def draw_file(draw):
    columns = draw(draw_table())
    separator = draw(st.sampled_from(",;\t|"))
    decimal_mark = draw(st.sampled_from(".,")) if separator == ";" else "."
    writer = csv.writer(
        text := io.StringIO(),
        delimiter=separator,
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        lineterminator="\n",
    )
    writer.writerows(draw(st.sampled_from([[], [["Results"]], [["Results"], []]])))
    padding = [""] * draw(st.integers(0, 1))
    writer.writerow([*columns, *padding])
    lines = []
    for row in zip(*columns.values(), strict=True):
        writer.writerows([[]] * draw(st.integers(0, 1)))
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow([repr(x).replace(".", decimal_mark) if isinstance(x, float) else x for x in row] + padding)
    content = text.getvalue().replace("\n", draw(st.sampled_from(["\n", "\r\n", "\r"])))
    return columns, lines, content.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))


@deterministic_settings
@given(draw_file())
def test_any_dialect_gives_the_same_table(read_table, file):
    columns, lines, content = file
    table = read_table(content)
    assert table.frame.to_dict(as_series=False) == columns
    assert [table.format_row_location(row) for row in range(len(lines))] == [f"line {line}" for line in lines]


@deterministic_settings
@given(st.text('ab01.,;\t"\n\r %-[]{}:\0é', max_size=40), st.sampled_from(["a.csv", "a.tsv", "a.json"]))
def test_random_text_is_parsed_or_rejected(read_table, text, name):
    with suppress(InputError):
        table = read_table(text, name)
        assert table.format_row_location(table.frame.height - 1)
