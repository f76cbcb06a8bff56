"""Sparse label sets give the results of dense ones, in memory that does not grow with rows times labels."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sklearn_metrics
from sklearn.preprocessing import MultiLabelBinarizer

import calipers
from calipers.data import label_sets

LABEL_COUNT = 200


def make_frame(row_count=400, seed=0):
    """Return lists of 0 to 6 labels, which can repeat. The model is worse where "site" is "b"."""
    rng, model_rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    site = rng.choice(["a", "b", "c"], row_count)
    truth = [[*rng.integers(1, LABEL_COUNT, rng.integers(0, 6)), *[0] * (rng.random() < 0.7)] for _ in site]
    error_rates = np.where(site == "b", 0.3 + 0.5 * seed, 0.1)
    prediction = [
        [model_rng.integers(LABEL_COUNT) if model_rng.random() < rate else label for label in row]
        for row, rate in zip(truth, error_rates, strict=True)
    ]
    lists = {
        name: pl.Series([[f"t{label:02}" for label in row] for row in rows], dtype=pl.List(pl.String))
        for name, rows in (("label", truth), ("prediction", prediction))
    }
    columns = {"site": site, "w": rng.exponential(size=row_count), "person": np.arange(row_count) // 4}
    return pl.DataFrame(lists | columns | {"part": np.arange(row_count) % 3})


def assert_equal_data(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_equal_data(actual_item, expected_item)
    else:
        assert actual == (pytest.approx(expected, rel=1e-9, abs=1e-12) if isinstance(expected, float) else expected)


@pytest.fixture
def run_in_both_layouts(monkeypatch):
    def run(make_report):
        dense = make_report()
        monkeypatch.setattr(label_sets, "MIN_SPARSE_CELLS", 0)
        sparse = make_report()
        assert [label_sets.is_sparse(report._evaluation.rows.truth) for report in (dense, sparse)] == [False, True]
        assert_equal_data(sparse.to_dict(), dense.to_dict())
        return dense, sparse

    return run


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight": "w", "slices": ["site"], "examples": 5},
        {"unit": "person", "protected": "site"},
        {"fold": "part", "metrics": ["jaccard_samples", "specificity_macro", "f1_micro"]},
        {"metrics": [lambda truth, prediction: (truth & prediction)[:, 1].mean()]},
    ],
)
def test_reports_and_errors_equal_the_dense_ones(run_in_both_layouts, options):
    dense, sparse = run_in_both_layouts(lambda: calipers.evaluate(make_frame(), **options))
    assert sparse.errors().equals(dense.errors())
    assert 0 < len(sparse.errors(truth="t00")) < len(sparse.errors())
    assert sparse.errors(truth="t00").equals(dense.errors(truth="t00"))


def test_comparisons_equal_the_dense_ones(run_in_both_layouts):
    run_in_both_layouts(lambda: calipers.compare({"old": make_frame(), "new": make_frame(seed=1)}))


def test_models_with_lists_of_different_lengths_are_compared(monkeypatch):
    monkeypatch.setattr(label_sets, "MIN_SPARSE_CELLS", 0)
    labels = [f"t{code:02}" for code in range(LABEL_COUNT)]
    old, new = make_frame(), make_frame(seed=1)
    new = new.with_columns(prediction=pl.Series([labels[:20], *new["prediction"].to_list()[1:]]))
    matrices = (MultiLabelBinarizer(classes=labels).fit_transform(new[name].to_list()) for name in new.columns[:2])
    report = calipers.compare({"old": old, "new": new}, labels=labels)
    assert report.metrics["f1_micro"].value == pytest.approx(sklearn_metrics.f1_score(*matrices, average="micro"))


def test_partitioned_input_gives_the_values_of_dense_rows(monkeypatch):
    frame = make_frame().select("label", "prediction")
    expected = calipers.evaluate(frame).metrics
    monkeypatch.setattr(label_sets, "MIN_SPARSE_CELLS", 0)
    actual = calipers.evaluate(iter(frame.iter_slices(150))).metrics
    assert {name: actual[name].value for name in expected} == pytest.approx(
        {name: estimate.value for name, estimate in expected.items()}
    )


def test_memory_does_not_grow_with_rows_times_labels():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 50_000, (100_000, 3))
    prediction = np.where(rng.random(truth.shape) < 0.7, truth, rng.integers(0, 50_000, truth.shape))
    shared_count = sum(len(set(a) & set(b)) for a, b in zip(truth.tolist(), prediction.tolist(), strict=True))
    label_count = sum(len(set(row)) for row in (*truth.tolist(), *prediction.tolist()))
    lists = [pl.Series(labels).arr.to_list() for labels in (truth, prediction)]
    tracemalloc.start()
    try:
        value, peak_bytes = calipers.metrics.f1_micro(*lists), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert value == pytest.approx(2 * shared_count / label_count)
    assert peak_bytes < 100e6  # a dense matrix has 5e9 cells


def test_scores_on_too_many_cells_are_refused(monkeypatch):
    monkeypatch.setattr(label_sets, "MAX_DENSE_CELLS", 5)
    with pytest.raises(calipers.InputError, match="rows times labels can be at most 5"):
        calipers.evaluate(truth=[["a"], ["a", "b"], ["b"]], score=np.full((3, 2), 0.4))


@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_a_large_matrix_of_bytes_is_not_copied(monkeypatch, dtype):
    rng = np.random.default_rng(0)
    truth = (rng.random((300, 5)) < 0.3).astype(dtype)
    roles = {"truth": truth, "prediction": truth ^ (rng.random(truth.shape) < 0.1), "weight": rng.random(300)}
    expected = calipers.evaluate(**roles).to_dict()
    monkeypatch.setattr("calipers.tasks.classification.multilabel._MAX_COPIED_CELLS", 0)
    report = calipers.evaluate(**roles)
    assert np.shares_memory(report._evaluation.rows.truth, truth)
    assert_equal_data(report.to_dict(), expected)
