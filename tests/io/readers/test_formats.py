"""Parquet, Arrow, JSON, NumPy and Excel."""

import gzip
import io
import json
import zipfile
from contextlib import suppress
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from calipers.errors import InputError
from calipers.io.readers import limits

COLUMNS = {"truth": ["cat", "NA", "dög"], "score": [0.1234567890123456, 1e-12, 0.5], "n": [1, 2, 3]}
FRAME = pl.DataFrame(COLUMNS)


def serialize(write, *arguments, **options):
    write(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def make_workbook(**sheets):
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"default_date_format": "d mmm yy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for i, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                for j, cell in enumerate(row):
                    if cell == "#DIV/0!":
                        sheet.write_formula(i, j, "=1/0", None, cell)
                    else:
                        sheet.write(i, j, cell)
    return buffer.getvalue()


SHEET_ROWS = [FRAME.columns, *FRAME.rows()]
FILES = {
    "a.parquet": serialize(FRAME.write_parquet),
    "a.feather": serialize(FRAME.write_ipc),
    "a.arrows": serialize(FRAME.write_ipc_stream),
    "a.jsonl": FRAME.write_ndjson().encode(),
    "a.jsonl.gz": gzip.compress(FRAME.write_ndjson().encode()),
    "utf-16.jsonl": FRAME.write_ndjson().encode("utf-16"),
    "records.json": json.dumps(FRAME.to_dicts(), indent=2).encode(),
    "wrapped.json": json.dumps({"model": "m", "rows": FRAME.to_dicts()}).encode(),
    "columns.json": json.dumps(COLUMNS).encode(),
    **{
        f"pandas-{orient}.json": json.dumps(pd.DataFrame(COLUMNS).to_dict(orient)).encode()
        for orient in ("dict", "index", "split")
    },
    "a.npz": serialize(np.savez_compressed, **COLUMNS),
    "a.npy": serialize(np.save, np.rec.fromarrays(list(COLUMNS.values()), names=list(COLUMNS))),
    "a.xlsx": make_workbook(Empty=[], Data=SHEET_ROWS),
}


@pytest.mark.parametrize("name", FILES)
def test_same_table(read_table, name):
    table = read_table(FILES[name], name.upper())
    assert table.frame.to_dict(as_series=False) == COLUMNS
    assert table.frame.schema == FRAME.schema
    assert table.is_from_text == name.endswith("xlsx")


@pytest.mark.parametrize("name", [name for name in FILES if name != "utf-16.jsonl"])
def test_format_is_detected_from_content(read_table, name):
    assert read_table(FILES[name], "piped").frame.equals(FRAME)


@pytest.mark.parametrize("name", FILES)
def test_truncated_file_is_rejected(get_read_error, name):
    assert "again" in get_read_error(FILES[name][:-30], name)


def test_parquet_keeps_types_and_strips_text(read_table):
    frame = pl.DataFrame({" y ": [" 1 ", ""], "p": pl.Series([0.5, 1], dtype=pl.Float32), "tags": [[1], []]})
    table = read_table(serialize(frame.write_parquet), "a[1].parquet")
    assert table.frame.to_dict(as_series=False) == {"y": ["1", None], "p": [0.5, 1], "tags": [[1], []]}
    assert table.frame.dtypes == frame.dtypes
    assert table.format_row_location(1) == "record 2"


@pytest.mark.parametrize("missing", ["null", "NaN"])
def test_json_lines(read_table, missing):
    table = read_table(
        '{"y": 1, "p": 0.5, "tags": ["a"], "o": {"k": 1}, "id": 99999999999999999999}\n'
        f'{{"y": "NA", "p": {missing}, "tags": [], "o": {{"k": 2}}, "id": 1}}\n\n'
        '{"y": 0, "late": "1,000"}\n',
        "a.jsonl",
    )
    assert table.frame.to_dict(as_series=False) == {
        "y": [1, None, 0],
        "p": [0.5, None, None],
        "tags": [["a"], [], None],
        "o": [{"k": 1}, {"k": 2}, None],
        "id": ["99999999999999999999", "1", None],
        "late": [None, None, "1,000"],
    }
    assert table.format_row_location(2) == "line 4"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": 2,}\n', "line 2, character 8 is not valid JSON"),
        ('{"a": 1}\n\n3\n', "line 3 is not an object"),
        ("[1, 2]", "record 1 is not an object"),
        ("3", "single value"),
        ("[]", "no rows"),
        ('{"a": [1, 2], "b": [1]}', "differ in length ('a: 2', 'b: 1')"),
        ('[{"a": 1, "a": 2}]', "repeats a key"),
        ('[{"a": ' + "9" * 5000 + "}]", "thousands of digits"),
        ('{"a": 1}\n{"a": ' + "[" * 70 + "]" * 70 + "}", "more than 64 deep"),
        ('{"a": 1}\n{"a": ' + "[" * 100_000 + "]" * 100_000 + "}", "more than 64 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_json(get_read_error, content, message):
    assert message in get_read_error(content, "a.json")


def test_keys_that_are_data(read_table, get_read_error):
    table = read_table("".join(f'{{"y": 1, "tokens": {{"t{i}": 0.5}}}}\n' for i in range(500)), "a.jsonl")
    assert table.frame.row(499) == (1, '{"t499": 0.5}')
    assert "nearly empty" in get_read_error("".join(f'{{"id{i}": 1}}\n' for i in range(6000)), "a.jsonl")
    assert "nearly empty" in get_read_error(json.dumps({f"id{i}": {f"t{i}": 1} for i in range(6000)}), "a.json")


def test_altered_bytes_that_make_the_parser_panic(read_table):
    for name in ("a.parquet", "a.feather"):
        for offset in range(8, len(FILES[name]), 7):
            with suppress(InputError):
                read_table(FILES[name][:offset] + b"\x7f" + FILES[name][offset + 1 :], name).frame.rows()


def test_numpy_matrices(read_table):
    matrix = np.array([[0.25, 0.75], [1, 0]], dtype=">f4")
    assert read_table(serialize(np.save, matrix), "a.npy").frame.rows(named=True)[0] == {"0": 0.25, "1": 0.75}
    assert read_table(serialize(np.savez, y=[[1], [0]], p=matrix), "a.npz").frame.row(0) == (1, [0.25, 0.75])


def test_bad_numpy(get_read_error):
    assert "Python objects" in get_read_error(serialize(np.save, np.array([{}], dtype=object)), "a.npy")
    assert "differ in length" in get_read_error(serialize(np.savez, a=[1], b=[1, 2]), "a.npz")
    assert "damaged" in get_read_error(serialize(np.save, np.array(["\udb63"])), "a.npy")
    assert "shape (2, 2, 2)" in get_read_error(serialize(np.save, np.zeros((2, 2, 2))), "a.npy")


def test_sheet_with_title_offset_and_empty_rows(read_table):
    rows = [
        [],
        [None, "Results"],
        [None, "id", "day", "ok", "ratio", "size"],
        [None, "007", date(2024, 3, 1), True, 0.5, 1.234],
        [],
        [None, "12", date(2024, 3, 2), False, "#DIV/0!", 2],
    ]
    table = read_table(make_workbook(Data=rows), "a.xlsx")
    assert table.frame.rows() == [
        ("007", date(2024, 3, 1), True, "0.5", 1.234),
        ("12", date(2024, 3, 2), False, "#DIV/0!", 2.0),
    ]
    assert [table.format_row_location(0), table.format_row_location(1)] == ["row 4", "row 6"]


def test_choice_of_sheet(read_table, get_read_error):
    assert read_table(make_workbook(Notes=[["About"], ["us"]], Data=SHEET_ROWS), "a.xlsx").assumptions == (
        "Read the sheet 'Data'.",
    )
    assert "Choose one with sheet=" in get_read_error(make_workbook(A=[["y"], [1]], B=[["y"], [2]]), "a.xlsx")
    workbook = make_workbook(Notes=[["About"], ["Model", "forest"]], Data=SHEET_ROWS)
    assert "'Notes', 'Data'. Choose one with sheet=" in get_read_error(workbook, "a.xlsx")
    assert "Did you mean 'Data'" in get_read_error(workbook, "a.xlsx", sheet="data")
    assert "no sheets" in get_read_error("a,b\n1,2\n", sheet="Data")
    table = read_table(workbook, "a.xlsx", sheet="Data")
    assert table.frame.equals(FRAME)
    assert table.assumptions == ("Read the sheet 'Data'.",)


@pytest.mark.parametrize("cell_attributes", ['r="trueB2"', 'r="xfd2"', "r='XFD2'", 't="n" r="XFD2"', 'r="B2000000"'])
def test_cell_span_limit_applies_to_any_reference_syntax(get_read_error, monkeypatch, cell_attributes):
    monkeypatch.setattr(limits, "MAX_SPANNED_CELLS", 1000)
    workbook = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(make_workbook(Data=SHEET_ROWS))) as original,
        zipfile.ZipFile(workbook, "w") as modified,
    ):
        for name in original.namelist():
            modified.writestr(name, original.read(name).replace(b'r="B2"', cell_attributes.encode()))
    assert "stray cells" in get_read_error(workbook.getvalue(), "a.xlsx")


def test_bad_workbooks(get_read_error, monkeypatch):
    assert "is empty" in get_read_error(make_workbook(Data=[]), "a.xlsx")
    assert "row 5 is a summary" in get_read_error(make_workbook(Data=[*SHEET_ROWS, ["Total", 0.6, 6]]), "a.xlsx")
    assert "damaged" in get_read_error(FILES["a.xlsx"][:-4] + b"\x24" + FILES["a.xlsx"][-3:], "a.xlsx")
    assert "stray cells" in get_read_error(make_workbook(Data={0: ["a"], 1_000_000: [None] * 16_000 + [1]}), "a.xlsx")
    monkeypatch.setattr(limits, "MAX_EXPANDED_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_EXPANSION_RATIO", 1)
    assert "expands past" in get_read_error(FILES["a.xlsx"], "a.xlsx")
