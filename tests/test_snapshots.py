"""Whole reports and help texts equal their snapshots. To accept a change, run with UPDATE_SNAPSHOTS=1."""

import json
import math
import os
from pathlib import Path

import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from task_samples import COLUMN_FACTORIES, make_sample

import calipers

SNAPSHOTS = Path(__file__).parent / "snapshots"
OPTIONS = {"slices": "region", "date": "2026-01-31"}
VOLATILE_KEYS = {"versions", "timings", "data_hash"}


def remove_volatile(value):
    if isinstance(value, dict):
        return {key: remove_volatile(item) for key, item in value.items() if key not in VOLATILE_KEYS}
    if isinstance(value, list):
        return list(map(remove_volatile, value))
    return float(f"{value:.11g}") if isinstance(value, float) else value


def flatten_json(value, path=""):
    if not isinstance(value, dict | list) or not value:
        return {path: repr(value) if isinstance(value, dict | list | str) or value is None else value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf: found for key, item in items for leaf, found in flatten_json(item, f"{path}/{key}").items()}


def is_close(actual, expected):
    if isinstance(actual, float) and isinstance(expected, float):
        return math.isclose(actual, expected, rel_tol=1e-7, abs_tol=1e-9)
    return actual == expected


def read_snapshot(name, actual):
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (SNAPSHOTS / name).write_text(actual, "utf-8")
    return (SNAPSHOTS / name).read_text("utf-8")


def check_report(name, report):
    data = remove_volatile(report.to_dict())
    lines = (f"{json.dumps(key)}:{json.dumps(data[key], separators=(',', ':'))}" for key in sorted(data))
    expected = json.loads(read_snapshot(f"{name}.json", "{\n" + ",\n".join(lines) + "\n}\n"))
    actual, expected = flatten_json(data), flatten_json(expected)
    paths = sorted(actual.keys() | expected.keys())
    assert not [(p, actual.get(p), expected.get(p)) for p in paths if not is_close(actual.get(p), expected.get(p))][:5]
    markdown = report.to_markdown().partition("\n## Provenance")[0]
    assert markdown == read_snapshot(f"{name}.md", markdown)


every_task = pytest.mark.parametrize("task", COLUMN_FACTORIES)


@every_task
def test_plain_report(task):
    frame, options = make_sample(task)
    check_report(task, calipers.evaluate(frame, protected="gender", examples=2, **options, **OPTIONS))


@every_task
def test_report_with_weights_and_units(task):
    frame, options = make_sample(task)
    check_report(f"{task}_weighted", calipers.evaluate(frame, weight="w", unit="site", **options, **OPTIONS))


@every_task
def test_comparison(task):
    (old, options), (new, _) = make_sample(task, noise=1.0), make_sample(task)
    check_report(f"{task}_compared", calipers.compare({"old": old, "new": new}, id="row_id", **options, **OPTIONS))


@every_task
def test_partitioned_report(task, small_partitions):
    frame, options = make_sample(task)
    check_report(f"{task}_partitioned", calipers.evaluate(frame.iter_slices(100), **options, **OPTIONS))


def test_chosen_threshold():
    check_report(
        "binary_threshold", calipers.evaluate(make_sample("binary").frame, threshold="cost:fp=1,fn=4", **OPTIONS)
    )


@pytest.mark.parametrize(
    ("task", "model", "columns"),
    [("binary", LogisticRegression(), ["score", "label"]), ("regression", Ridge(), ["predicted", "actual"])],
)
def test_live_model(task, model, columns):
    frame = make_sample(task).frame
    X, y = frame.select("age", feature=columns[0]), frame[columns[1]].to_numpy()
    options = {"date": OPTIONS["date"]}
    check_report(f"{task}_cross_validated", calipers.cross_validate(model, X, y, cv=3, jobs=1, **options))
    train = X[:200], y[:200]
    check_report(f"{task}_model", calipers.evaluate_model(model.fit(*train), X[200:], y[200:], train=train, **options))


@pytest.mark.parametrize("command", ["", "evaluate", "compare", "cv", "review", "judge", "render", "metrics"])
def test_help(cli, command):
    arguments = [command] if command == "metrics" else [*command.split(), "--help"]
    text = cli(*arguments, env=os.environ | {"COLUMNS": "100"}).stdout
    assert text == read_snapshot(f"help_{command or 'main'}.txt", text)
