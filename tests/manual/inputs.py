"""The files and variables that the manual's examples use but do not create. Only core dependencies are used."""

import joblib
import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import calipers

ROW_COUNT = 600
FOREST_MODULE_SOURCE = """from sklearn.ensemble import RandomForestClassifier

forest = RandomForestClassifier(10, random_state=0)
"""


def _make_people_frame():
    """Return labels, slice columns and the scores of two models, `old` and the more accurate `new`."""
    rng = np.random.default_rng(0)
    label = rng.integers(0, 2, ROW_COUNT)
    old, new = (
        1 / (1 + np.exp(-separation * (rng.normal(size=ROW_COUNT) + separation * (label - 0.5))))
        for separation in (2, 2.6)
    )
    columns = {"region": rng.choice(["rural", "urban"], ROW_COUNT), "gender": rng.choice(["female", "male"], ROW_COUNT)}
    columns |= {"age": rng.integers(18, 90, ROW_COUNT), "label": label, "old": old, "new": new}
    return pl.DataFrame(columns).with_row_index("row_id")


def _make_score_frame(model, name="p"):
    return _make_people_frame().select(pl.exclude("old", "new"), pl.col(model).alias(name))


def _make_feature_frame():
    return _make_people_frame().select("label", "age", signal="new", region=(pl.col("region") == "rural").cast(int))


def _make_texts(seed):
    rng = np.random.default_rng(seed)
    words = ["the", "old", "ferry", "leaves", "the", "harbour", "at", "dawn", "and", "returns", "before", "dark"]
    return [" ".join(word for word in words if rng.random() < 0.85) + f" on day {day}." for day in range(12)]


def _make_rating_frame():
    rng = np.random.default_rng(0)
    judge = rng.integers(1, 6, 120)
    person = np.where(rng.random(120) < 0.4, np.clip(judge + rng.integers(-1, 2, 120), 1, 5), np.nan)
    columns = {"system": ["old", "new"] * 60, "prompt": np.arange(120) // 2, "judge": judge, "person": person}
    return pl.DataFrame(columns, nan_to_null=True)


def _make_interval_frame():
    rng = np.random.default_rng(0)
    center = rng.normal(50, 10, ROW_COUNT)
    bounds = {"lower_80": center - 5.13, "upper_80": center + 5.13, "floor": center - 6.58, "ceiling": center + 6.58}
    return pl.DataFrame({"y": rng.normal(center, 4), "prediction": center, **bounds})


def _make_tables():
    new, stories, label = _make_score_frame("new"), _make_rating_frame(), pl.col("label")
    return {
        "predictions.csv": new,
        "old.csv": _make_score_frame("old"),
        "new.csv": new,
        "scores.csv": _make_people_frame(),
        "runs.csv": pl.concat(_make_score_frame(name).with_columns(system=pl.lit(name)) for name in ("old", "new")),
        "oof.csv": new.with_columns(fold=pl.col("row_id") % 5),
        "payments.csv": new.with_columns(label.replace_strict({0: "honest", 1: "fraud"})),
        "pets.csv": _make_score_frame("old", "prob_dog").with_columns(
            label.replace_strict({0: "cat", 1: "dog"}),
            caption=pl.format("A pet asleep in room {}", pl.col("row_id") % 500),
        ),
        "submission.csv": new.select(PassengerId="row_id", Survived=(pl.col("p") > 0.5).cast(int)),
        "solution.csv": new.select(PassengerId="row_id", Survived="label"),
        "data.csv": _make_feature_frame().with_columns(patient=np.arange(ROW_COUNT) // 3),
        "bounds.csv": _make_interval_frame(),
        "stories.csv": stories,
        "labels.csv": stories.select(first="judge", second="person").drop_nulls(),
        "judged.parquet": stories.select(rating="judge"),
        "summaries.csv": pl.DataFrame({"reference": _make_texts(0), "prediction": _make_texts(1)}),
        "answers.jsonl": pl.DataFrame({"question": "When does the ferry leave?", "answer": _make_texts(0)}),
        **{
            f"logs/{day}.parquet": partition.select("label", "score", "region")
            for day, partition in enumerate(_make_score_frame("new", "score").iter_slices(200))
        },
    }


def write_files(directory):
    writers = {"csv": pl.DataFrame.write_csv, "parquet": pl.DataFrame.write_parquet, "jsonl": pl.DataFrame.write_ndjson}
    for name in ("logs", "mypackage", "reports"):
        (directory / name).mkdir()
    for name, table in _make_tables().items():
        writers[name.rpartition(".")[2]](table, directory / name)
    texts = {name: "\n".join(_make_texts(seed)) for seed, name in enumerate(("output.txt", "a.txt", "b.txt"))}
    for name, text in (
        texts | {"rubric.md": "Is the answer clear?", "mypackage/models.py": FOREST_MODULE_SOURCE}
    ).items():
        (directory / name).write_text(text)
    joblib.dump(GaussianNB(), directory / "old.joblib")
    joblib.dump(LogisticRegression(), directory / "new.joblib")
    calipers.evaluate(directory / "predictions.csv").save(directory / "report.json")
    for month, model in enumerate(("old", "new"), 1):
        report = calipers.evaluate(_make_score_frame(model), model_version=f"v{month}", date=f"2026-0{month}-01")
        report.save(directory / "reports" / f"v{month}.json")


def make_variables():
    people, X = _make_people_frame(), _make_feature_frame().drop("label")
    y, p = people["label"].to_numpy(), people["new"].to_numpy()
    old_labels, new_labels = ((people[name].to_numpy() >= 0.5).astype(int) for name in ("old", "new"))
    return {
        "calipers": calipers,
        "y": y,
        "p": p,
        "y_hat": new_labels,
        "old_labels": old_labels,
        "new_labels": new_labels,
        "frame": _make_score_frame("new"),
        "frame_a": _make_score_frame("old"),
        "frame_b": _make_score_frame("new"),
        "sites": people["region"],
        "X": X,
        "X_train": X[:400],
        "y_train": y[:400],
        "X_test": X[400:],
        "y_test": y[400:],
        "model": GaussianNB().fit(X[:400], y[:400]),
        "a": GaussianNB(),
        "b": LogisticRegression(),
        "references": _make_texts(0),
        "predictions": _make_texts(1),
    }
