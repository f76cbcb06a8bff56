"""Type inference and value parsing for text columns."""

from datetime import date, datetime
from math import inf

import pytest

from calipers.io.readers import has_ambiguous_dates


def make_csv(cells, separator=","):
    rows = "".join(f'r{i}{separator}"{cell}"\n' for i, cell in enumerate(cells))
    return f"id{separator}x\n{rows}"


def pair_with_types(values):
    return [(type(value), value) for value in values]


DAYS = [date(2024, 3, 1), date(2024, 3, 25)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "", "NA", "nan", "#N/A"], [1, -2, None, None, None, None]),
        (["1", "NaN"], [1, None]),
        (["0.5", "NaN", "-inf"], [0.5, None, -inf]),
        (["0.5", "null", " 1 "], [0.5, None, 1.0]),
        (["1E-3", "2e2", "0.30000000000000004"], [0.001, 200.0, 0.30000000000000004]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["12.5%", "1.1 %", "100%"], [0.125, 0.011, 1.0]),
        (["1,234.5", "−7", "(2.50)", "3.5-"], [1234.5, -7.0, -2.5, -3.5]),
        (["1.234,5", "0,5"], [1234.5, 0.5]),
        (["1,234,567", "1,000", "12,34,567"], [1234567, 1000, 1234567]),
        (["1\u00a0234", "1'000"], [1234, 1000]),
        (["$1.50", "-$2"], [1.5, -2.0]),
        (["True", "FALSE", "true", "NA"], [True, False, True, None]),
        (["2024-03-01", "NA", "2024/3/25"], [DAYS[0], None, DAYS[1]]),
        (["01/03/2024", "25/03/2024"], DAYS),
        (["3/1/24", "3/25/24"], DAYS),
        (["1.3.2024", "25.3.2024"], DAYS),
        (["1-Mar-24", "25 March 2024"], DAYS),
        (["Mar 1, 2024", "March 25, 2024"], DAYS),
        (
            ["2024-03-01T10:30:00.5", "2024-03-02"],
            [datetime(2024, 3, 1, 10, 30, 0, 500000), datetime(2024, 3, 2)],
        ),
        (["3/25/2024 1:05 PM"], [datetime(2024, 3, 25, 13, 5)]),
        (["2024-03-01T10:00:00+02:00", "2024-03-01T08:00:00Z"], [datetime(2024, 3, 1, 8)] * 2),
    ],
)
def test_values(read_table, cells, expected):
    assert pair_with_types(read_table(make_csv(cells)).frame["x"]) == pair_with_types(expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["cat", "NA", "null"],
        ["1", "None", "NA"],
        ["0.5", "#DIV/0!"],
        ["abc", "0.5", "0.25"],
        ["007", "12", "NA"],
        ["1", "99999999999999999999"],
        ["$1", "€2"],
        ["1.2.10", "2.0.1"],
        ["[1, 2]", "[3]"],
        ["(1,2)", "(3,4)"],
        ["2024-02-30", "2024-02-01"],
        ["NA", "NA"],
    ],
)
def test_stays_text(read_table, cells):
    column = read_table(make_csv(cells)).frame["x"]
    assert column.to_list() == cells
    assert not has_ambiguous_dates(column)


def test_keep_na(read_table):
    frame = read_table("a,b,c,d\n1,true,0.5,1\nNA,N/A,NA,NaN\n", keep_na=True).frame
    assert frame.rows() == [("1", "true", 0.5, "1"), ("NA", "N/A", None, "NaN")]


@pytest.mark.parametrize(
    ("leading_cell", "trailing_cell", "expected"),
    [
        ("1", "1.5", [1.0, 1.5]),
        ("1", "007", ["1", "007"]),
        ("1", "abc", ["1", "abc"]),
        ("0.50", "abc", ["0.50", "abc"]),
        ("0.5", "NA", [0.5, None]),
        ("0.5", "5%", [0.5, 0.05]),
        ("", "3", [None, 3]),
        ("true", "maybe", ["true", "maybe"]),
    ],
)
def test_type_change_in_the_last_row(read_table, leading_cell, trailing_cell, expected):
    assert pair_with_types(
        read_table(make_csv([leading_cell] * 3000 + [trailing_cell])).frame["x"].tail(2)
    ) == pair_with_types(expected)


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_decimals_or_thousands(get_read_error, cell, separator):
    assert f"line 3, column 'x': '{cell}' may have" in get_read_error(make_csv(["12", cell], separator))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1,234;0,5", (1.234, 0.5)),
        ("1.234;0,5", (1234, 0.5)),
        ("1,234;0.5", (1234, 0.5)),
        ("1.234;0.5", (1.234, 0.5)),
    ],
)
def test_decimal_mark_is_inferred_from_another_column(read_table, row, expected):
    assert pair_with_types(read_table(f"a;b\n{row}\n{row}\n").frame.row(0)) == pair_with_types(expected)


def test_list_of_two_labels_is_not_parsed_as_a_decimal(read_table):
    assert read_table('tags,p\n"1,2",0.5\n3,0.25\n').frame["tags"].to_list() == ["1,2", "3"]


def test_ambiguous_day_and_month_order(read_table):
    frame = read_table("a,b,c\n01/02/2024,01/01/2024,1\nNA,02/02/2024,2\n03/04/2024,03/03/2024,3\n").frame
    assert frame["a"].to_list() == ["01/02/2024", "NA", "03/04/2024"]
    assert frame["b"][1] == date(2024, 2, 2)
    assert [has_ambiguous_dates(column) for column in frame] == [True, False, False]
