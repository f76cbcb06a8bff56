"""File formats, dialects and malformed files, through `evaluate` for classification, regression and text."""

import gzip
import io
import json
import os
import sys
import unicodedata
from datetime import date, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from calipers import InputError, evaluate, metrics
from calipers.core.option_names import convert_options

from .test_reports import ROW_COUNT, TABLES, serialize, write_file

SLICES = ["city", "day", "member", "grade", "branch", "share"]
parametrize_tasks = pytest.mark.parametrize("task", TABLES)


def make_table(task, cities=("Zürich, Süd", "Málaga\nCôte")):
    """Return the table for `task`, with one slice column of each data type."""
    slice_values = (
        cities,
        [date(2024, 3, 1) + timedelta(24 * i) for i in range(3)],
        [True, False],
        [1, 2],
        ["007", "7"],
    )
    columns = zip(SLICES, (*slice_values, [0.25, 0.5]), strict=True)
    return TABLES[task].with_columns(
        pl.Series(name, list(values) * (ROW_COUNT // len(values))) for name, values in columns
    )


def compute_estimates(data, **options):
    """Return the task, the row count, the overall metrics and the metrics of each slice."""
    report = evaluate(data, slices=SLICES, search=False, **options).to_dict()
    slices = sorted((str(*s["where"].values()), s["rows"], json.dumps(s["metrics"])) for s in report["slices"])
    return report["task"], report["rows"], report["metrics"], slices


@cache
def compute_expected_estimates(task):
    return compute_estimates(make_table(task))


def make_column_writer(*columns):
    return lambda frame: frame.with_columns(columns).write_csv()


def make_date_writer(date_format):
    return make_column_writer(pl.col("day").dt.strftime(date_format))


def make_terminator_writer(*terminators):
    def write(frame):
        rows = [row.write_csv(include_header=False)[:-1] for row in frame.iter_slices(1)]
        return frame.clear().write_csv() + "".join(
            row + terminators[index % len(terminators)] for index, row in enumerate(rows)
        )

    return write


def to_arrays(frame):
    return {
        column.name: np.array(column.to_list(), "datetime64[D]" if column.dtype == pl.Date else None)
        for column in frame
    }


def decompose_unicode(text):
    return unicodedata.normalize("NFD", text)


FLOATS = pl.col(pl.Float64)
WRITERS = {
    "clean.csv": pl.DataFrame.write_csv,
    "a [1] 猫.CSV": pl.DataFrame.write_csv,
    "a.xlsx": lambda frame: serialize(frame.write_excel),
    "a.parquet": lambda frame: serialize(frame.write_parquet),
    "a.arrow": lambda frame: serialize(frame.write_ipc_stream),
    "a.feather": lambda frame: serialize(frame.to_pandas().to_feather),
    "a.jsonl": pl.DataFrame.write_ndjson,
    "records.json": pl.DataFrame.write_json,
    "columns.json": lambda frame: json.dumps(frame.to_dict(as_series=False), default=str),
    "a.npz": lambda frame: serialize(np.savez_compressed, **to_arrays(frame)),
    "a.npy": lambda frame: serialize(np.save, np.rec.fromarrays(list(to_arrays(frame).values()), names=frame.columns)),
    "a.csv.gz": lambda frame: gzip.compress(frame.write_csv().encode()),
    "semicolons": lambda frame: frame.write_csv(separator=";"),
    "tabs": lambda frame: frame.write_csv(separator="\t"),
    "pipes": lambda frame: frame.write_csv(separator="|"),
    "sep line": lambda frame: "sep=:\n" + frame.write_csv(separator=":"),
    "decimal commas": lambda frame: frame.write_csv(separator=";", decimal_comma=True),
    "all quoted": lambda frame: frame.write_csv(quote_style="always"),
    "crlf": lambda frame: frame.write_csv().replace("\n", "\r\n"),
    "cr": lambda frame: frame.write_csv().replace("\n", "\r"),
    "mixed line ends": make_terminator_writer("\r\n", "\r", "\n"),
    **{
        encoding: lambda frame, encoding=encoding: frame.write_csv().encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "cp1252")
    },
    "title": lambda frame: "Results\n" + frame.write_csv(),
    "export details": lambda frame: "Exported:,2024-05-01\nBy:,the team\n\n" + frame.write_csv(),
    "empty rows": make_terminator_writer("\n", "\n\n", "\n   \n"),
    "bare separators": make_terminator_writer("\n", "\n,,,,,,,\n"),
    "empty column": lambda frame: make_terminator_writer(",\n")(frame).replace("\n", ",\n", 1),
    "pandas' index": lambda frame: frame.to_pandas().to_csv(),
    "R's index": lambda frame: frame.with_row_index("", 1).write_csv(quote_style="always"),
    "R's row names": lambda frame: frame.with_row_index("n", 1).write_csv().removeprefix("n,"),
    "upper-case names": lambda frame: frame.rename(str.upper).write_csv(),
    "spaces around names": lambda frame: frame.rename(" {} ".format).write_csv(),
    "units in names": lambda frame: frame.rename("{} (kg)".format).write_csv(),
    "another order": lambda frame: frame.select(frame.columns[::-1]).write_csv(),
    "spaces around values": make_column_writer(("  " + pl.all().cast(pl.String) + " ").name.keep()),
    "decomposed": lambda frame: decompose_unicode(frame.write_csv()),
    "partly decomposed": make_column_writer(pl.col("prediction").cast(pl.String).str.normalize("NFD")),
    "1.0": make_column_writer(pl.col("grade").cast(pl.Float64)),
    "TRUE": make_column_writer(
        pl.Series("member", ["True", "FALSE", "TRUE", "false", "true", "False"] * (ROW_COUNT // 6))
    ),
    "exponents": lambda frame: frame.write_csv(float_scientific=True),
    "percentages": make_column_writer((FLOATS * 100).round().cast(pl.String) + "%"),
    **{
        f"dates {index}": make_date_writer(date_format)
        for index, date_format in enumerate(
            ("%d/%m/%Y", "%-m/%-d/%y", "%d.%m.%Y", "%Y/%m/%d", "%-d-%b-%y", "%B %-d, %Y")
        )
    },
}


@parametrize_tasks
@pytest.mark.parametrize("name", WRITERS)
def test_same_report(tmp_path, task, name):
    assert compute_estimates(write_file(tmp_path, WRITERS[name](make_table(task)), name)) == compute_expected_estimates(
        task
    )


@parametrize_tasks
@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1250", ("Łódź, część północna", "Kraków, Śródmieście")),
        ("cp1251", ("Нижний Новгород", "Ростов-на-Дону")),
        ("cp932", ("東京の中心", "大阪のまち")),
        ("gbk", ("北京市海淀区", "上海市浦东新区")),
    ],
)
def test_code_pages(tmp_path, task, encoding, cities):
    text = make_table(task, cities).write_csv().replace("é", "e")
    assert compute_estimates(write_file(tmp_path, text.encode(encoding))) == compute_estimates(
        write_file(tmp_path, text)
    )


@parametrize_tasks
def test_chosen_sheet(tmp_path, task):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        make_table(task).head(9).write_excel(workbook, "Draft")
        make_table(task).write_excel(workbook, "Final")
    assert compute_estimates(tmp_path / "a.xlsx", sheet="Final") == compute_expected_estimates(task)


@parametrize_tasks
@pytest.mark.parametrize("name", ["semicolons", "a.jsonl", "a.parquet", "a.csv.gz"])
def test_standard_input(tmp_path, monkeypatch, task, name):
    content = write_file(tmp_path, WRITERS[name](make_table(task))).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert compute_estimates("-") == compute_expected_estimates(task)


@parametrize_tasks
def test_ascii_locale(tmp_path, cli, task):
    path = write_file(tmp_path, make_table(task), "données.csv")
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Z\\xfcrich" in cli("evaluate", path, "--slice", "city", "-o", "r.json", "-o", "r.md", env=env).stdout
    metrics = json.loads((tmp_path / "r.json").read_bytes())["metrics"]
    for estimate in metrics.values():  # the command line's notes name flags
        estimate["note"] = estimate["note"] and convert_options(estimate["note"])
    assert metrics == compute_expected_estimates(task)[2]
    assert "Zürich" in (tmp_path / "r.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("task", "leading_values", "trailing_value"),
    [("multiclass", ["1", "2"], "other"), ("regression", ["1", "2"], "2.5"), ("text", ["1.50", "2"], "no idea")],
)
def test_type_change_in_the_last_rows(tmp_path, task, leading_values, trailing_value):
    frame = pl.DataFrame(
        {
            "truth": [*leading_values * 1500, trailing_value, trailing_value],
            "prediction": [*leading_values * 1500, trailing_value, leading_values[0]],
        }
    )
    typed = frame.cast(pl.Float64) if task == "regression" else frame
    assert evaluate(write_file(tmp_path, frame), task=task).metrics == evaluate(typed, task=task).metrics


@pytest.mark.parametrize(
    ("truth", "prediction"),
    [
        (["1", "0"], ["1.0", "0.0"]),
        (["True", "false"], ["TRUE", "False"]),
        (["cat", "Émeu"], ["CAT", "émeu"]),
        (["007", "7"], ["007", "7"]),
    ],
)
def test_equivalent_label_representations(tmp_path, truth, prediction):
    report = evaluate(write_file(tmp_path, {"truth": truth * 9, "prediction": prediction * 8 + prediction[::-1]}))
    assert report.metrics["accuracy"].value == pytest.approx(8 / 9)


@pytest.mark.parametrize("labels", [[1, 2, 3], ["a", "b (c)", "it's"]])
def test_lists_of_numpy_values(tmp_path, labels):
    lists = [labels[:k] for k in range(4)] * 5
    columns = {"truth": list(map(str, lists)), "prediction": [str(list(np.array(values))) for values in lists]}
    assert evaluate(write_file(tmp_path, columns)).metrics["subset_accuracy"].value == 1
    assert evaluate(write_file(tmp_path, columns), task="text").metrics["exact_match"].value == 0.25


def test_true_labels_that_differ_in_case_stay_distinct(tmp_path):
    report = evaluate(write_file(tmp_path, {"truth": ["C", "c", "d"] * 9, "prediction": ["C", "C", "d"] * 9}))
    assert report.metrics["accuracy"].value == pytest.approx(2 / 3)
    assert any("'C'" in finding.message and "'c'" in finding.message for finding in report.findings)


def test_nfc_normalization_is_reported_and_applies_to_metric_functions():
    texts = TABLES["text"]["reference"].to_list()
    nfd_texts = list(map(decompose_unicode, texts))
    assert (metrics.bleu(texts, nfd_texts), metrics.chrf(nfd_texts, texts), metrics.cer(texts, nfd_texts)) == (
        100,
        100,
        0,
    )
    assumption_lists = [
        evaluate(reference=texts, prediction=values).to_dict()["assumptions"] for values in (texts, nfd_texts)
    ]
    assert ["NFC" in " ".join(assumptions) for assumptions in assumption_lists] == [False, True]


def make_extra_row_writer(text):
    return lambda frame: frame.write_csv().replace("\n", f"\n{text}\n", 1)


FAULTS = {
    "totals": (
        lambda frame: frame.write_csv() + "Total,,,,,45,,11.25\n",
        {},
        r"line 32 is a summary row \('Total'\). Delete",
    ),
    "units": (make_extra_row_writer(",,,,,points,,%"), {}, r"line 2 has words above .*'points'.* delete"),
    "two headers": (lambda frame: "a,b,c,d,e,f,g,h\n" + frame.write_csv(), {}, "line 2 has words above .* delete"),
    "ragged": (make_extra_row_writer("1,2,3"), {}, "line 2 has 3 cells .*Complete it"),
    "same name": (
        lambda frame: frame.write_csv().replace("city", "prediction"),
        {},
        "column 3 repeats .*'prediction'. Rename",
    ),
    "empty": (lambda frame: "", {}, "it is empty"),
    "header only": (lambda frame: frame.clear().write_csv(), {}, "no rows of data"),
    "cut Parquet": (lambda frame: serialize(frame.write_parquet)[:-20], {}, "cut short"),
    "far date": (
        lambda frame: serialize(frame.with_columns(pl.col("day") + timedelta(9 * 10**6)).write_parquet),
        {},
        "record 1, column 'day': the date lies outside",
    ),
    "day or month": (make_date_writer("%m/01/%Y"), {"slices": "day"}, "'day'.*'03/01/2024'"),
    "misspelt column": (pl.DataFrame.write_csv, {"prediction": "predictoin"}, "Did you mean 'prediction'"),
}


@parametrize_tasks
@pytest.mark.parametrize("fault", FAULTS)
def test_faults(tmp_path, task, fault):
    write, options, message = FAULTS[fault]
    with pytest.raises(InputError, match=message) as caught:
        evaluate(write_file(tmp_path, write(make_table(task, ("Bern", "Graz")))), **options)
    assert options or "a.csv" in str(caught.value)


@parametrize_tasks
@pytest.mark.parametrize("value", ["oops", "#DIV/0!", "inf"])
def test_invalid_value_in_a_numeric_column(tmp_path, task, value):
    role = {"classes": "score", "numbers": "truth", "text": "weight"}[task]
    values = pl.Series("x", np.linspace(0.1, 0.9, ROW_COUNT)).cast(pl.String).scatter(4, value)
    with pytest.raises(InputError, match=f"'x'.*line 6: '?{value}.*Correct"):
        evaluate(write_file(tmp_path, TABLES[task].with_columns(values)), **{role: "x"})


@pytest.mark.parametrize(("task", "name"), [("classes", "accuracy"), ("numbers", "rmse"), ("text", "bleu")])
def test_a_misspelt_metric(task, name):
    with pytest.raises(InputError, match=f"Did you mean '{name}'"):
        evaluate(TABLES[task], metrics=name + name[-1])
