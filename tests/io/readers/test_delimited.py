"""Dialects and encodings of a delimited file parse to the same table, or raise InputError."""

import gzip
import io
import os
import subprocess
import sys

import pytest

from calipers.errors import InputError
from calipers.io.readers import limits, read_file, read_lines

CLEAN_CSV = "truth,city,score,n\ncat,Zürich,0.25,1\ndog,Málaga,0.5,2\ncat,Zürich,0.125,3\n"
COLUMNS = {
    "truth": ["cat", "dog", "cat"],
    "city": ["Zürich", "Málaga", "Zürich"],
    "score": [0.25, 0.5, 0.125],
    "n": [1, 2, 3],
}
HEADER, *ROWS = CLEAN_CSV.splitlines()
NUMBERED_ROWS = "".join(f"{i},{row}\n" for i, row in enumerate(ROWS, 1))

VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "sep line": "sep=:\n" + CLEAN_CSV.replace(",", ":"),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "mixed line ends": CLEAN_CSV.replace("1\n", "1\r").replace("2\n", "2\r\n"),
    "no last line end": CLEAN_CSV.rstrip(),
    "bom": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "utf-16 without bom": CLEAN_CSV.encode("utf-16-le"),
    "cp1252": CLEAN_CSV.encode("cp1252"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "title": "Results\n" + CLEAN_CSV,
    "padded title": "Results,,,\nExported,2024-01-31,,\n,,,\n" + CLEAN_CSV,
    "comment": "# model, seed, date, host\n" + CLEAN_CSV,
    "numpy's header": "# " + CLEAN_CSV,
    "empty rows": "\n" + CLEAN_CSV.replace("1\n", "1\n\n   \n") + "\n\n",
    "bare separators": CLEAN_CSV.replace("1\n", "1\n,,,\n") + ",,,\n",
    "empty column": CLEAN_CSV.replace("\n", ",\n"),
    "separator after rows only": HEADER + "\n" + ",\n".join(ROWS) + ",\n",
    "separator after header only": CLEAN_CSV.replace("n\n", "n,\n"),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "space before quote": CLEAN_CSV.replace(",Zürich", ', "Zürich"'),
    "index": f",{HEADER}\n{NUMBERED_ROWS}",
    "index saved twice": f"Unnamed: 0,{HEADER}\n{NUMBERED_ROWS}",
    "R's row names": f"{HEADER}\n{NUMBERED_ROWS}",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_parses_to_the_expected_table(read_table, variant):
    table = read_table(VARIANTS[variant])
    assert table.frame.to_dict(as_series=False) == COLUMNS
    assert [str(dtype) for dtype in table.frame.dtypes] == ["String", "String", "Float64", "Int64"]
    assert table.is_from_text


@pytest.mark.parametrize(
    ("variant", "expected_text"),
    [("title", "Skipped 1 row of titles"), ("cp1252", "1252"), ("decimal commas", "commas in 'score'")],
)
def test_assumptions_are_reported(read_table, variant, expected_text):
    (assumption,) = read_table(VARIANTS[variant]).assumptions
    assert expected_text in assumption
    assert read_table(CLEAN_CSV).assumptions == ()


@pytest.mark.parametrize("word", ["👩‍🔬 ✅", "Ã©", "±≤µ²", "Łódź", "кошка"])
def test_utf8_is_never_detected_as_a_code_page(read_table, word):
    assert read_table("a;b\n" + f"{word};1\n" * 20).frame["a"].to_list() == [word] * 20


def test_code_page_is_detected_from_the_last_row(read_table):
    frame = read_table(("a,b\n" + "house,1\n" * 40_000 + "café,2\n").encode("cp1252")).frame
    assert frame.row(-1) == ("café", 2)


def test_preamble_with_the_column_count_of_the_table(read_table):
    table = read_table("Model,forest\nSeed,3\n\ntruth,score\n1,0.5\n0,0.25\n")
    assert table.frame.to_dict(as_series=False) == {"truth": [1, 0], "score": [0.5, 0.25]}


@pytest.mark.parametrize("rows", ["cat,0.1,0.2,0.7\ndog,0.5,0.3,0.2\n", "1,0,1,0\n2,0,0,1\n"])
def test_numbers_as_headers(read_table, rows):
    assert read_table("truth,0,1,2\n" + rows).frame.columns == ["truth", "0", "1", "2"]


def test_non_sequential_index_is_kept(read_table):
    assert read_table(",y\n7,a\n3,b\n").frame.to_dict(as_series=False) == {"index": [7, 3], "y": ["a", "b"]}


def test_last_column_mostly_empty(read_table):
    assert read_table('y,text,note\n1,"a,b",\n0,c,\n1,d,odd\n').frame["note"].to_list() == [None, None, "odd"]


def test_quotation_marks_as_text(read_table):
    assert read_table('y,text\n1,5" disk\n0,"a ""b"""\n').frame["text"].to_list() == ['5" disk', 'a "b"']
    texts = read_table('y\ttext\n1\t"Go," he said\n0\tno\n1\t"Why\n', "a.tsv").frame["text"]
    assert texts.to_list() == ['"Go," he said', "no", '"Why']


def test_one_column(read_table):
    assert read_table("label\nbig cat\n\ndog\rcat\n").frame["label"].to_list() == ["big cat", "dog", "cat"]


@pytest.mark.parametrize(("preamble", "lines"), [("", [2, 6, 7]), ("sep=,\nTitle\n\n", [5, 9, 10])])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_row_location(read_table, preamble, lines, line_end):
    table = read_table((preamble + 'y,text\n1,"a\nb"\n\n,\n0,c\n1,d\n').replace("\n", line_end))
    assert table.frame["text"].to_list() == ["a\nb", "c", "d"]
    assert [table.format_row_location(row) for row in range(3)] == [f"line {line}" for line in lines]


LONG_CSV = CLEAN_CSV + "dog,Bern,0.5,2\n" * 200


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\ufeff\n", "is empty"),
        (",,\n,,\n", "is empty"),
        (HEADER + "\n", "no rows"),
        (CLEAN_CSV + "Total,,0.875,6\n", "line 5 is a summary row ('Total')"),
        (CLEAN_CSV + "Mean,,0.3,2\nStd,,0.2,1\nMax,,0.5,3\n", "line 5 is a summary row ('Mean')"),
        ("y,p\ncat,dog\ndog,dog\n\nAccuracy,50%\n", "line 5 is a summary row ('Accuracy')"),
        ("y,p\n" + "1.5,2\n2.5,3\n" * 6 + "24,30\n", "line 14 is a summary row of sums"),
        (CLEAN_CSV + ",,0.875,6\n", "line 5 is a summary row"),
        (CLEAN_CSV.replace("n\n", "n\n,,%,kg\n"), "line 2 has words above columns of numbers ('%', 'kg')"),
        ("a,model,model\ntruth,score,n\ncat,0.5,1\ndog,0.25,2\n", "line 2 has words above"),
        ("y,length\n,cm\ncat,1\ndog,2\n", "line 2 has words above"),
        (CLEAN_CSV + CLEAN_CSV, "line 5 repeats the header"),
        (CLEAN_CSV + "cat,Bern,0.5\n", "line 5 has 3 cells"),
        (LONG_CSV + "cat,Bern,0.5\n", "line 205 has 3 cells"),
        (LONG_CSV + '"a,b",Bern,0.5\n', "line 205 has 3 cells"),
        (LONG_CSV + "cat,Bern,0,5,1\n", "line 205 has 5 cells"),
        ("y,score\n1,0,5\n0,0,25\n1,0,75\n", "line 2 has 3 cells"),
        (LONG_CSV + 'cat,"Bern,0.5,1\n', "line 205 has a stray quotation mark"),
        ("y, y\n1,2\n", "column 2 repeats the name 'y'"),
        ("1,0.5\n0,0.25\n1,0.75\n", "line 1 holds values"),
        ("cat,dog\ncat,cat\ndog,dog\ncat,dog\n", "line 1 holds values"),
        (bytes(range(256)) * 8, "not text"),
        (gzip.compress(LONG_CSV.encode())[:-20], "cut short"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_malformed_file_is_rejected(get_read_error, content, message):
    assert message in get_read_error(content)


@pytest.mark.parametrize(
    "content", ["name,y\nAda,1\nMax,0\n", "y,p\n1,1\n2,2\n3,3\n6,6\n", "y,p\n" + "1,1\n-1,-1\n" * 9 + "0,0\n"]
)
def test_last_rows_that_only_resemble_a_summary(read_table, content):
    assert read_table(content).frame.height == content.count("\n") - 1


def test_limits(get_read_error, monkeypatch):
    assert "limit is 50,000" in get_read_error("a," * 50_000 + "a\n" + "1," * 50_000 + "1\n")
    assert "line 2 starts a cell longer than the limit" in get_read_error(
        "y,text\n1," + "x" * (limits.MAX_CELL_BYTES + 1)
    )
    monkeypatch.setattr(limits, "MAX_CELL_BYTES", 100)
    assert "'text' has a cell of 101 bytes; the limit is 100" in get_read_error("y,text\n1," + "x" * 101)
    monkeypatch.setattr(limits, "MAX_EXPANDED_BYTES", 1000)
    assert "expands past" in get_read_error(gzip.compress(b"1,2\n" * 500_000))


@pytest.mark.parametrize("name", ["a b.CSV", "run[1]*.csv", "結果.txt", "wrong.tsv", "really-text.xls"])
def test_names(read_table, name):
    assert read_table(CLEAN_CSV, name).frame.to_dict(as_series=False) == COLUMNS


def test_paths_that_are_not_readable_files(tmp_path):
    (tmp_path / "scores.csv").write_text(CLEAN_CSV, encoding="utf-8")
    with pytest.raises(InputError, match=r"no such local file. Did you mean 'scores.csv'"):
        read_file(tmp_path / "score.csv")
    with pytest.raises(InputError, match="it is a directory"):
        read_file(tmp_path)
    with pytest.raises(InputError, match="no such local file"):
        read_file((tmp_path / "scores.csv").as_uri())
    with pytest.raises(InputError, match="cannot be read"):
        read_file("x" * 5000)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(VARIANTS["gzip"])))
    assert read_file("-").frame.to_dict(as_series=False) == COLUMNS


def test_clean_file_needs_no_detection_and_no_locale(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN_CSV, encoding="utf-8")
    code = (
        "import sys; from calipers.io.readers import read_file;"
        "assert read_file('a.csv').frame['city'][0] == 'Z\\xfcrich';"
        "assert not {'chardet', 'clevercsv', 'fastexcel'} & set(sys.modules)"
    )
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | ascii_locale, check=True)


def test_lines(tmp_path):
    (tmp_path / "a.txt").write_bytes('"Ja", sagte er.\r\n\r\n12\u2028x \r\n'.encode("utf-8-sig"))
    assert read_lines(tmp_path / "a.txt").frame["text"].to_list() == ['"Ja", sagte er.', "", "12\u2028x"]
