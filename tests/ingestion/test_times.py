"""Columns of times: the forms that are read, and the errors for those that are not."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from calipers import InputError
from calipers.data.times import convert_time_values, parse_times, read_time_column
from calipers.io.partitioned.opening import load_table_in_memory
from calipers.settings import Settings

JANUARY_31, APRIL_1 = datetime.date(2025, 1, 31), datetime.date(2025, 4, 1)
NOON = datetime.datetime(2025, 1, 31, 12)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2025-01-31", " 2025-04-01"], [JANUARY_31, APRIL_1]),
        (["31/01/2025", "01/04/2025"], [JANUARY_31, APRIL_1]),
        (["2025-04", "2025Q2"], [APRIL_1, APRIL_1]),
        ([20250131, 20250401], [JANUARY_31, APRIL_1]),
        ([JANUARY_31, APRIL_1], [JANUARY_31, APRIL_1]),
        (["2025-01-31T13:00:00+01:00", "2025-01-31T14:00:00+02:00"], [NOON, NOON]),
        (np.array([NOON], "M8[ns]"), [NOON]),
        (pd.Series([NOON]), [NOON]),
        (pl.Series([NOON]).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"), [NOON]),
        (["3", "10"], [3, 10]),
        (np.array([3.0, 10.0]), [3, 10]),
        ([0.5, 2], [0.5, 2.0]),
    ],
)
def test_times_are_parsed(values, expected):
    parsed = parse_times(convert_time_values(values), "time").to_list()
    assert parsed == expected
    assert type(parsed[0]) is type(expected[0])


@pytest.mark.parametrize(
    ("values", "code", "row"),
    [
        (["2025-01-31", "2025-02-30", "2025-03-01"], "invalid_time", 1),
        (["2025-01-31", "2025-02-01", "soon"], "invalid_time", 2),
        (["1", "2", "x"], "invalid_time", 2),
        ([1.0, np.inf], "invalid_time", 1),
        (["2025-01-31", "NA"], "missing_time", 1),
        ([JANUARY_31, None], "missing_time", 1),
        ([np.nan, 1.0], "missing_time", 0),
        (["01/01/2025", "01/02/2025"], "ambiguous_date", 1),
        ([NOON, NOON.replace(tzinfo=datetime.UTC), NOON], "mixed_time_zones", 1),
        (["2025-01-31 12:00-05:00", "2025-01-31 12:00Z", "2025-01-31 13:00Z"], "mixed_time_zones", 0),
    ],
)
def test_invalid_times_name_the_row_and_a_remedy(values, code, row):
    with pytest.raises(InputError) as raised:
        parse_times(convert_time_values(values), "time")
    error = raised.value
    assert (error.code, error.location, error.option) == (code, f"row {row} (counting from 0)", "time")
    assert error.remedy


def test_mixed_zones_are_found_in_a_file_whose_reader_parsed_them(tmp_path):
    path = tmp_path / "times.csv"
    path.write_text("at,y\n2025-01-31T12:00:00Z,1\n2025-01-31T13:00:00,0\n2025-01-31T14:00:00Z,1\n")
    table = load_table_in_memory(path, Settings())
    with pytest.raises(InputError, match=r"mixes time zones.* in 1 row, first at line 3"):
        read_time_column(table, "at")
    assert read_time_column(table, "at", np.array([0, 2])).dt.hour().to_list() == [12, 14]
