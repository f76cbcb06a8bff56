"""`evaluate` gives the same report for every file format, or an InputError that names the cause."""

import gzip
import io
import json
import random

import numpy as np
import polars as pl
import pytest

import calipers
from calipers import InputError, evaluate

RNG = np.random.default_rng(0)
ROW_COUNT, CLASSES = 30, np.array(["cat", "dog", "émeu"])
CODES = np.arange(ROW_COUNT) % 3
PROBABILITIES = (RNG.dirichlet([1, 1, 1], ROW_COUNT) + np.eye(3)[CODES] / 4) / 1.25
PREDICTED_CODES, TRUTH, BINARY_TRUTH, SCORE = (
    PROBABILITIES.argmax(1),
    CLASSES[CODES],
    (CODES == 0).astype(int),
    PROBABILITIES[:, 0] ** 0.7,
)
TEXTS = [f'the {label}, "Max"; sat on mat {index}' for index, label in enumerate(TRUTH)]
TABLES = {
    "classes": pl.DataFrame({"truth": TRUTH, "prediction": CLASSES[PREDICTED_CODES]}),
    "numbers": pl.DataFrame(
        {"truth": (SCORE * 9).round(2), "prediction": (SCORE * 9 + RNG.normal(size=ROW_COUNT)).round(2)}
    ),
    "text": pl.DataFrame({"reference": TEXTS, "prediction": [text.replace("sat", "lay") for text in TEXTS]}),
}


def compute_metrics(data=None, **options):
    return {name: estimate["value"] for name, estimate in evaluate(data, **options).to_dict()["metrics"].items()}


def write_file(directory, content, name="a.csv"):
    content = content if isinstance(content, str | bytes) else pl.DataFrame(content).write_csv()
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / name


def serialize(write, *arguments, **options):
    write(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


WRITERS = {
    "a [1] 猫.XLSX": lambda frame: serialize(frame.write_excel),
    "a.json": pl.DataFrame.write_json,
    "columns.json": lambda frame: json.dumps(frame.to_dict(as_series=False)),
    "a.feather": lambda frame: serialize(frame.write_ipc),
    "a.npz": lambda frame: serialize(np.savez, **frame.to_dict(as_series=False)),
    "a.csv.gz": lambda frame: gzip.compress(frame.write_csv().encode()),
    "sep.csv": lambda frame: "sep=;\n" + frame.write_csv(separator=";", decimal_comma=True),
    "index.csv": lambda frame: frame.to_pandas().to_csv(),
    "headers.csv": lambda frame: frame.select(frame.columns[::-1]).rename(lambda n: f" {n.upper()} (kg)").write_csv(),
    "accents.csv": lambda frame: frame.with_columns(pl.col(pl.String).str.pad_end(6)).write_csv() + ",\n \n",
}


@pytest.mark.parametrize("task", TABLES)
@pytest.mark.parametrize("name", WRITERS)
def test_same_report_in_any_form(tmp_path, task, name):
    assert compute_metrics(write_file(tmp_path, WRITERS[name](TABLES[task]), name)) == compute_metrics(TABLES[task])


@pytest.mark.parametrize("seed", range(24))
def test_a_random_table_gives_one_report_in_any_dialect(tmp_path, seed):
    rng = random.Random(seed)
    frame = [*TABLES.values()][seed % 3].sample(ROW_COUNT, with_replacement=True, seed=seed)
    separator, task = rng.choice(",;\t|"), ["multiclass", "regression", "text"][seed % 3]
    text = frame.write_csv(separator=separator, decimal_comma=separator == ";" and rng.random() < 0.5)
    text = (rng.choice(["", "Results\n", "Results\n\n"]) + text).replace("\n", rng.choice(["\n", "\r\n", "\r", "\n\n"]))
    path = write_file(tmp_path, text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
    assert compute_metrics(path, task=task) == compute_metrics(frame, task=task)


HEADER, ROWS = "truth,prediction\n", "1.5,1.25\n2.5,2.75\n3.5,3.25\n4.5,4.75\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (HEADER + ROWS + "Total,12\n", {}, "line 6 is a summary row"),
        (HEADER + "kg,kg\n" + ROWS, {}, "line 2 has words above"),
        *((HEADER + ROWS + f"1.5,{v}\n", {}, f"'prediction'.*line 6: '?{v}") for v in ("oops", "#DIV/0!", "inf")),
        (HEADER + "0,1\n1,1\n#VALUE!,0\n", {}, "'truth' is a failed formula.*line 4"),
        (HEADER + ROWS + "1,2,3\n", {}, "line 6 has 3 cells"),
        ("truth,truth\n" + ROWS, {}, "repeats the name 'truth'"),
        ("", {}, "it is empty"),
        (HEADER, {}, "no rows of data"),
        (serialize(TABLES["classes"].write_parquet)[:-20], {}, "cut short"),
        (HEADER + ROWS, {"truth": "truht"}, "Did you mean 'truth'"),
        (HEADER + ROWS, {"metrics": "rmsee"}, "Did you mean 'rmse'"),
        (HEADER + ROWS, {"task": "multiclass"}, "measurements and not classes|task='regression'"),
        # The rest were found by scripts/fuzz.py.
        ('truth,probability\n0,"[0.5, 0.5]"\n1,"[0.5]"\n', {}, "does not have 2 numbers.*line 3"),
        (HEADER + ROWS + "1.5,-5e153\n", {}, r"'prediction' is over 1e\+50 in size.*line 6"),
        (HEADER + ROWS + "1e308,1.5\n", {}, r"'truth' is over 1e\+50 in size.*line 6"),
        ("truth,prediction\n[],[]\n", {}, "0 labels"),
        ("truth,probability\n0,[]\n1,[]\n", {}, "is an empty list"),
        (serialize(np.save, np.array(["a", "b"]))[:-1] + b"\x7f", {}, "not Unicode"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_messages(tmp_path, content, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(write_file(tmp_path, content), **options)


@pytest.mark.parametrize("name", ["a.json", "a.csv.gz", "sep.csv", "a [1] 猫.XLSX"])
def test_generated_numbers_keep_their_text_representation(tmp_path, name):
    frame = pl.DataFrame({"reference": ["1.50", "2.0", "7", "0.25"], "prediction": ["1.5", "2.0", "7.0", "0.25"]})
    actual = compute_metrics(write_file(tmp_path, WRITERS[name](frame), name), task="text")
    assert actual == compute_metrics(frame, task="text") != compute_metrics(frame.cast(float), task="text")


def make_top_k_records(k):
    return [[{"label": str(CLASSES[j]), "score": float(row[j])} for j in np.argsort(-row)[:k]] for row in PROBABILITIES]


def make_class_columns(prefix):
    return {f"{prefix}{label}": column for label, column in zip(CLASSES, PROBABILITIES.T, strict=True)}


ZERO_SHOT_RECORDS = [
    {"sequence": "Hi", "labels": [r["label"] for r in row], "scores": [r["score"] for r in row]}
    for row in make_top_k_records(3)
]
MULTICLASS = {"truth": TRUTH, "prediction": CLASSES[PREDICTED_CODES], "score": PROBABILITIES}
TOP_SCORE = MULTICLASS | {"score": PROBABILITIES.max(1)}
BINARY = {"truth": BINARY_TRUTH, "prediction": (SCORE > 0.5).astype(int), "score": np.c_[1 - SCORE, SCORE]}
INTEGER_LABELS = {"truth": CODES, "prediction": PREDICTED_CODES}
DENSE_VECTORS = [{"type": 1, "values": row} for row in PROBABILITIES.tolist()]
SPARK = {"label": CODES * 1.0, "rawPrediction": DENSE_VECTORS, "prediction": PREDICTED_CODES * 1.0}
TARGETS, PREDICTIONS = TABLES["numbers"]
REGRESSION = {"truth": TARGETS, "prediction": PREDICTIONS}
GENERATION = {"reference": TEXTS, "prediction": TEXTS[::-1]}
LAYOUTS = {
    "h2o": ({"actual": BINARY_TRUTH, "predict": BINARY["prediction"], "p0": 1 - SCORE, "p1": SCORE}, BINARY),
    "h2o words": ({"actual": TRUTH, "predict": CLASSES[PREDICTED_CODES], **make_class_columns("")}, MULTICLASS),
    "h2o calibrated": (
        {
            "actual": BINARY_TRUTH,
            "predict": BINARY["prediction"],
            "p0": 1 - SCORE,
            "p1": SCORE,
            "cal_p0": 1 - SCORE**2,
            "cal_p1": SCORE**2,
        },
        BINARY,
    ),
    "h2o from 1": (
        {"actual": CODES + 1, "predict": PREDICTED_CODES + 1, **{f"p{k + 1}": PROBABILITIES[:, k] for k in range(3)}},
        MULTICLASS | INTEGER_LABELS,
    ),
    "h2o booleans": ({"label": BINARY_TRUTH == 1, "predict": SCORE > 0.5, "False": 1 - SCORE, "True": SCORE}, BINARY),
    "autogluon booleans": ({"label": BINARY_TRUTH == 1, "False": 1 - SCORE, "True": SCORE}, BINARY),
    "h2o numbers": ({"actual": TARGETS, "predict": PREDICTIONS}, REGRESSION),
    "pycaret numbers": ({"target": TARGETS, "prediction_label": PREDICTIONS}, REGRESSION),
    "tidymodels numbers": ({".pred": PREDICTIONS, ".resid": TARGETS - PREDICTIONS, "truth": TARGETS}, REGRESSION),
    "spark numbers": ({"label": TARGETS, "features": DENSE_VECTORS, "prediction": PREDICTIONS}, REGRESSION),
    "autogluon two": ({"class": BINARY_TRUTH, "0": 1 - SCORE, "1": SCORE}, BINARY),
    "pipeline text": ({"reference": TEXTS, "generated_text": TEXTS[::-1]}, GENERATION),
    "pipeline summary": ({"reference": TEXTS, "summary_text": TEXTS[::-1]}, GENERATION),
    "pipeline translation": ({"reference": TEXTS, "translation_text": TEXTS[::-1]}, GENERATION),
    "pycaret": (
        {"target": TRUTH, "prediction_label": CLASSES[PREDICTED_CODES], "prediction_score": PROBABILITIES.max(1)},
        TOP_SCORE,
    ),
    "pycaret raw": (
        {"target": TRUTH, "prediction_label": CLASSES[PREDICTED_CODES], **make_class_columns("prediction_score_")},
        MULTICLASS,
    ),
    "autogluon": ({"class": TRUTH, **make_class_columns("")}, MULTICLASS),
    "tidymodels": (
        {"truth": TRUTH, ".pred_class": CLASSES[PREDICTED_CODES], **make_class_columns(".pred_")},
        MULTICLASS,
    ),
    "spark": (SPARK | {"probability": DENSE_VECTORS}, MULTICLASS | INTEGER_LABELS),
    "spark lists": (SPARK | {"probability": PROBABILITIES.tolist()}, MULTICLASS | INTEGER_LABELS),
    "pipeline": ({"truth": TRUTH, "label": CLASSES[PREDICTED_CODES], "score": PROBABILITIES.max(1)}, TOP_SCORE),
    "pipeline numbered": (
        {"truth": CODES, "label": [f"LABEL_{k}" for k in PREDICTED_CODES], "score": PROBABILITIES.max(1)},
        TOP_SCORE | INTEGER_LABELS,
    ),
    "pipeline record": ({"label": TRUTH, "output": [row[0] for row in make_top_k_records(1)]}, TOP_SCORE),
    "pipeline top two": ({"label": TRUTH, "output": make_top_k_records(2)}, TOP_SCORE),
    "pipeline all": ({"label": TRUTH, "output": make_top_k_records(3)}, MULTICLASS),
    "pipeline text record": (
        {"reference": TEXTS, "output": [[{"generated_text": t}] for t in TEXTS[::-1]]},
        GENERATION,
    ),
    "pipeline summary record": ({"reference": TEXTS, "output": [{"summary_text": t} for t in TEXTS[::-1]]}, GENERATION),
    "zero-shot": ({"truth": TRUTH, **pl.DataFrame(ZERO_SHOT_RECORDS).to_dict()}, MULTICLASS),
    "zero-shot with the best": (
        {"truth": TRUTH, "predicted": CLASSES[PREDICTED_CODES], **pl.DataFrame(ZERO_SHOT_RECORDS).to_dict()},
        MULTICLASS,
    ),
    "zero-shot record": ({"truth": TRUTH, "output": ZERO_SHOT_RECORDS}, MULTICLASS),
    "fine-tuning": ({"prompt": ["Say"] * ROW_COUNT, "label": TEXTS, "predict": TEXTS[::-1]}, GENERATION),
}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("tool", LAYOUTS)
def test_layouts_of_tools(tmp_path, tool, suffix):
    frame, roles = pl.DataFrame(LAYOUTS[tool][0]), LAYOUTS[tool][1]
    texts = [
        pl.Series(column.name, map(json.dumps, column.to_list())) if column.dtype.is_nested() else column
        for column in frame
    ]
    path = write_file(tmp_path, texts if suffix == "csv" else serialize(frame.write_parquet), f"a.{suffix}")
    assert compute_metrics(path) == pytest.approx(compute_metrics(**roles))
    evaluate(path).save(tmp_path / "r.json")
    assert calipers.reproduce(tmp_path / "r.json").same


def test_a_report_with_a_damaged_curve_is_refused(tmp_path):
    data = evaluate(truth=BINARY_TRUTH, score=SCORE).to_dict()
    data["curves"][0]["threshold"].pop()
    with pytest.raises(InputError, match="differ in length"):
        calipers.load(write_file(tmp_path, json.dumps(data), "r.json"))


def test_pipeline_output_in_python():
    assert (
        compute_metrics(truth=TRUTH, prediction=make_top_k_records(3))
        == compute_metrics(truth=TRUTH, prediction=ZERO_SHOT_RECORDS)
        == compute_metrics(**MULTICLASS)
    )
    assert compute_metrics(
        reference=TEXTS, prediction=[[{"generated_text": t}] for t in TEXTS[::-1]]
    ) == compute_metrics(**GENERATION)


def test_a_row_without_its_record_of_text(tmp_path):
    outputs = [str([{"summary_text": text}]) for text in TEXTS[:-1]] + ["timed out"]
    with pytest.raises(InputError, match="records of generated text, but not at line 31: 'timed out'"):
        evaluate(write_file(tmp_path, {"reference": TEXTS, "output": outputs}), task="text")


@pytest.mark.parametrize("task", TABLES)
def test_truth_file(tmp_path, task):
    truth, prediction = TABLES[task]
    ids = pl.Series([f"1.{index}" for index in range(ROW_COUNT)])  # 1.1 and 1.10 among them
    truth_path = write_file(tmp_path, pl.DataFrame({"RowId": ids, "it": truth}).reverse(), "truth.csv")
    report = evaluate(write_file(tmp_path, {"RowId": ids, "it": prediction}), truth_file=truth_path)
    assert {name: estimate["value"] for name, estimate in report.to_dict()["metrics"].items()} == compute_metrics(
        TABLES[task]
    )
    with pytest.raises(InputError, match="is an input"):
        report.save_predictions(truth_path)
    report.save(tmp_path / "r.json")
    assert calipers.reproduce(tmp_path / "r.json").same
    truth_path.write_bytes(truth_path.read_bytes() + b"\n")
    assert not calipers.reproduce(tmp_path / "r.json").same_data


def test_a_copy_of_the_truth_is_not_the_prediction(tmp_path):
    truth_path = write_file(tmp_path, {"id": range(ROW_COUNT), "label": BINARY_TRUTH}, "truth.csv")
    assert compute_metrics(
        {"id": range(ROW_COUNT), "label": BINARY_TRUTH, "score": SCORE}, truth_file=truth_path
    ) == compute_metrics(truth=BINARY_TRUTH, score=SCORE)


def test_models_are_compared_on_a_truth_file(tmp_path):
    truth_path = write_file(tmp_path, {"id": range(ROW_COUNT), "y": BINARY_TRUTH}, "truth.csv")
    models = [
        write_file(tmp_path, {"id": range(ROW_COUNT), "y": p}, name)
        for name, p in (("a.csv", SCORE**2), ("b.csv", SCORE))
    ]
    report = calipers.compare(models, truth_file=truth_path)
    assert report.metrics["accuracy"].value == pytest.approx(np.mean((SCORE >= 0.5) == BINARY_TRUTH))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": [1, 2, 4]}, "1 id that 'truth.csv' lacks"),
        ({"id": [1, 2, 2]}, "repeats an id"),
        ({"n": [1, 2, 3]}, "Give id="),
    ],
)
@pytest.mark.parametrize("task", TABLES)
def test_ids_must_match(tmp_path, task, columns, message):
    truth, prediction = TABLES[task].head(3)
    with pytest.raises(InputError, match=message):
        evaluate(
            {"id": [1, 2, 3], "y": prediction}, truth_file=write_file(tmp_path, columns | {"y": truth}, "truth.csv")
        )
