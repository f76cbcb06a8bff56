"""All groups at once agree with an evaluator of each group's own rows, and of its complement's."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk
from task_samples import COLUMN_FACTORIES, make_sample

import calipers
from calipers.analysis.pipeline import create_evaluation
from calipers.core import group_evaluator
from calipers.core.catalog import list_metrics
from calipers.core.group_evaluator import GroupEvaluator
from calipers.executors.local import LocalExecutor
from calipers.ingestion.prepare import prepare_dataset
from calipers.io.partitioned.opening import open_table
from calipers.settings import Settings
from calipers.statistics.groups import GroupAssignment

DESIGNS = {"plain": {}, "weights": {"weight": "w"}, "units": {"weight": "w", "unit": "site"}}
# In a group, these have fewer bins or fewer simulated draws, so their intervals agree only approximately.
APPROXIMATE_PREFIXES = ("roc_auc", "average_precision", "ece")


def build_evaluation(frame, **options):
    settings = Settings(**options)
    with open_table(frame, settings) as table:
        return create_evaluation(prepare_dataset(frame, settings, table), settings)


def make_group_codes(row_count):
    """Return the codes of three assignments: even groups, one dominant group, and groups that leave out most rows."""
    rng = np.random.default_rng(1)
    partial_codes = np.where(rng.random(row_count) < 0.2, 0, 2)
    partial_codes[0] = 1
    return [(rng.integers(0, 3, row_count), 3), ((rng.random(row_count) < 0.1) * 1, 2), (partial_codes, 2)]


def assert_estimates_agree(actual, expected, name, tolerance):
    """`tolerance` is for the bounds, as a proportion of the interval's width."""
    assert actual.value == pytest.approx(expected.value, rel=1e-9, abs=1e-10, nan_ok=True), name
    width = np.nan_to_num(expected.high - expected.low)
    expected_bounds = pytest.approx([expected.low, expected.high], abs=tolerance * width + 1e-9, nan_ok=True)
    assert [actual.low, actual.high] == expected_bounds, name
    assert (actual.method, actual.note) == (expected.method, expected.note), name


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("task", COLUMN_FACTORIES)
def test_groups_and_complements_agree_with_their_own_evaluators(task, design):
    frame, options = make_sample(task, 240)
    evaluator = build_evaluation(frame, **options, **DESIGNS[design]).evaluator
    metrics = [metric for metric in list_metrics() if task in metric.tasks and "bertscore" not in metric.name]
    group_codes = make_group_codes(len(frame))
    groups = GroupEvaluator(evaluator, [GroupAssignment.from_codes(*pair) for pair in group_codes])
    masks = [codes == group for codes, count in group_codes for group in range(count)]
    assert groups.row_counts == [mask.sum() for mask in masks]
    for mask, (estimates, differences) in zip(masks, groups.compare_with_complements(metrics), strict=True):
        group, complement = (evaluator.take(np.flatnonzero(selected)) for selected in (mask, ~mask))
        for metric in metrics:
            tolerance = 0.12 if metric.name.startswith(APPROXIMATE_PREFIXES) else 1e-6
            assert_estimates_agree(estimates[metric.name], group.estimate_metric(metric), metric.name, tolerance)
            # The prior of a complement has the observation weight of all the rows.
            tolerance = max(tolerance, {"plain": 0, "weights": 0.02, "units": 0.2}[design])
            expected = group.estimate_gain(complement, metric)
            assert_estimates_agree(differences[metric.name], expected, metric.name, tolerance)


def test_results_do_not_depend_on_the_batch_size(monkeypatch):
    evaluation = build_evaluation(make_sample("binary", 900).frame)
    assignments = [GroupAssignment.from_codes(*pair) for pair in make_group_codes(900)]
    expected = GroupEvaluator(evaluation.evaluator, assignments).compare_with_complements(evaluation.metrics)
    monkeypatch.setattr(group_evaluator, "_MAX_BATCH_GROUPS", 2)
    groups = GroupEvaluator(evaluation.evaluator, assignments)
    for (estimates, differences), actual, alone in zip(
        expected,
        groups.compare_with_complements(evaluation.metrics),
        groups.estimate_metrics(evaluation.metrics),
        strict=True,
    ):
        for name in estimates:
            assert_estimates_agree(actual[0][name], estimates[name], name, 1e-4)
            assert_estimates_agree(alone[name], estimates[name], name, 1e-4)
            assert_estimates_agree(actual[1][name], differences[name], name, 1e-4)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_differences_of_many_slices_are_exact(is_weighted):
    rng = np.random.default_rng(0)
    truth, store = rng.integers(0, 2, 40_000), rng.integers(0, 60, 40_000)
    score, weight = (rng.random(len(truth)) * 0.7 + 0.3 * truth).round(3), rng.uniform(0.5, 2, len(truth))
    weights = weight if is_weighted else np.ones(len(truth))
    report = calipers.evaluate(
        truth=truth, score=score, weight=weight if is_weighted else None, slices={"store": store.astype(str)}, edges={}
    )
    oracles = {"roc_auc": sk.roc_auc_score, "average_precision": sk.average_precision_score, "log_loss": sk.log_loss}
    assert len(report.slices) >= 5
    for entry in report.slices[:5]:
        assert entry.difference.keys() == entry.metrics.keys()
        mask = store == int(entry.where["store"])
        for name, oracle in oracles.items():
            inside, outside = (oracle(truth[rows], score[rows], sample_weight=weights[rows]) for rows in (mask, ~mask))
            assert entry.metrics[name].value == pytest.approx(inside, abs=1e-11)
            assert entry.difference[name].value == pytest.approx(inside - outside, abs=1e-11)


def test_one_huge_error_does_not_change_the_complement_of_its_slice():
    frame = pl.DataFrame({"actual": np.zeros(300), "predicted": [1e15, *[1.0] * 299], "site": ["a", "b", "c"] * 100})
    report = calipers.evaluate(frame, task="regression", slices="site")
    assert next(entry for entry in report.slices if entry.where == {"site": "a"}).rest_loss == 1


def test_sampled_complement_is_noted(monkeypatch):
    monkeypatch.setattr(group_evaluator, "_MAX_COMPLEMENT_ROWS", 0)
    monkeypatch.setattr(group_evaluator, "_MIN_COMPLEMENT_SAMPLE_SIZE", 300)
    frame = make_sample("regression", 900).frame
    entry = calipers.evaluate(frame, slices="region", metrics=["kendall", "mae"]).slices[0]
    assert entry.difference["kendall"].note.startswith("against a random")
    assert entry.difference["mae"].note is None


def test_pass_count_does_not_grow_with_the_slices(small_partitions, monkeypatch):
    calls, iterate_results = [], LocalExecutor._iterate_results
    monkeypatch.setattr(LocalExecutor, "_iterate_results", lambda *args: calls.append(1) or iterate_results(*args))
    frame, pass_counts = make_sample("binary", 400).frame.select("label", "score"), []
    for slice_count in (4, 40):
        calls.clear()
        stores = pl.Series("store", [f"s{row % slice_count}" for row in range(len(frame))])
        calipers.evaluate(frame.with_columns(stores).iter_slices(150), slices="store")
        pass_counts.append(len(calls))
    assert pass_counts[1] <= 1.2 * pass_counts[0]


def test_memory_is_bounded_with_many_groups_and_classes():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 400, 20_000)
    evaluation = build_evaluation(pl.DataFrame({"label": truth, "pred": np.roll(truth, 1)}), task="multiclass")
    groups = GroupEvaluator(evaluation.evaluator, [GroupAssignment.from_codes(rng.integers(0, 100, len(truth)), 100)])
    tracemalloc.start()
    try:
        assert len(groups.compare_with_complements(evaluation.metrics[:3])) == 100
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 150e6  # the sums of all groups and complements at once would take over 300 MB


def make_special_roles(name):
    rng = np.random.default_rng(0)
    targets, labels = (
        rng.normal(size=(200, 3)).round(1),
        np.where(rng.random((200, 3)) < 0.2, -100, rng.random((200, 3)) < 0.4),
    )
    labels[:, 0] = labels[:, 0] == 1
    truth, prediction = rng.integers(0, 40, (2, 120))
    return {
        "ignored labels": {"truth": labels, "score": rng.random((200, 3)).round(1), "ignore_label": -100},
        "tied errors of several targets": {
            "truth": targets,
            "prediction": targets[::-1],
            "weight": rng.integers(1, 4, 200),
        },
        "constant score": {"truth": rng.integers(0, 2, 200), "score": np.full(200, 0.3)},
        "classes absent from groups": {"truth": truth, "prediction": prediction, "task": "multiclass"},
        "sparse contingency table": {"truth": truth, "prediction": prediction, "task": "clustering"},
    }[name]


@pytest.mark.parametrize(
    "name",
    [
        "ignored labels",
        "tied errors of several targets",
        "constant score",
        "classes absent from groups",
        "sparse contingency table",
    ],
)
def test_groups_agree_on_special_inputs(name):
    settings = Settings(**make_special_roles(name))
    evaluator = create_evaluation(prepare_dataset(None, settings), settings).evaluator
    metrics, codes = list_metrics(evaluator.rows.task), np.arange(len(evaluator.rows)) % 3
    results = GroupEvaluator(evaluator, [GroupAssignment.from_codes(codes, 3)]).compare_with_complements(metrics)
    for code, (estimates, differences) in enumerate(results):
        group, complement = (evaluator.take(np.flatnonzero(mask)) for mask in (codes == code, codes != code))
        for metric in metrics:
            tolerance = 0.15 if metric.name.startswith(APPROXIMATE_PREFIXES) else 1e-6
            assert_estimates_agree(estimates[metric.name], group.estimate_metric(metric), metric.name, tolerance)
            expected = group.estimate_gain(complement, metric)
            assert_estimates_agree(differences[metric.name], expected, metric.name, tolerance)


@pytest.mark.parametrize("task", COLUMN_FACTORIES)
def test_group_without_rows_is_undefined(task):
    frame, options = make_sample(task, 60)
    evaluation = build_evaluation(frame, weight="w", unit="site", **options)
    groups = GroupEvaluator(evaluation.evaluator, [GroupAssignment.from_codes(np.zeros(60, np.uint8), 2)])
    (all_estimates, _), (no_estimates, _) = groups.compare_with_complements(evaluation.metrics)
    for metric in evaluation.metrics:
        assert_estimates_agree(
            all_estimates[metric.name], evaluation.evaluator.estimate_metric(metric), metric.name, 0.25
        )
        assert not no_estimates[metric.name].defined, metric.name


@pytest.mark.parametrize("task", COLUMN_FACTORIES)
def test_complement_without_rows_is_undefined(task):
    frame, options = make_sample(task, 60)
    evaluation = build_evaluation(frame, weight="w", unit="site", **options)
    groups = GroupEvaluator(evaluation.evaluator, [GroupAssignment.from_codes(np.zeros(60, np.uint8), 1)])
    ((_, differences),) = groups.compare_with_complements(evaluation.metrics)
    assert not [name for name, difference in differences.items() if difference.defined]
