"""What every task in the registry must do. A new task needs only its sample in task_samples.py."""

import copy
import math
import pickle

import jsonschema
import numpy as np
import polars as pl
import pytest
from task_samples import COLUMN_FACTORIES, make_sample

import calipers
from calipers.analysis.findings import get_finding_specs
from calipers.core.catalog import list_metrics
from calipers.core.json_schema import generate_json_schema
from calipers.core.metric import MetricCatalog
from calipers.core.task import get_task
from calipers.tasks import TASK_PACKAGES

pytestmark = pytest.mark.parametrize("task", TASK_PACKAGES)


def list_offline_metrics(task):
    """Return the metrics of `task` that need no downloaded model."""
    return [metric for metric in list_metrics(task) if not metric.name.startswith("bertscore")]


def evaluate_sample(task, /, transform=lambda frame: frame, row_count=160, **options):
    frame, sample_options = make_sample(task, row_count)
    return calipers.evaluate(transform(frame), **{"task": task, "search": False} | sample_options | options)


def compute_bounds(task, /, transform=lambda frame: frame, **options):
    """Return the value and the bounds of every metric, as a matrix with a row for each."""
    names = [metric.name for metric in list_offline_metrics(task)]
    estimates = evaluate_sample(task, transform, metrics=names, **options).metrics.values()
    return np.array([[estimate.value, estimate.low, estimate.high] for estimate in estimates])


def make_requirement(task, report, bound, scope=""):
    """Return a requirement that the primary metric is at least as good as `bound`."""
    return f"{report.primary}{scope}{'>=' if get_task(task).get_metric(report.primary).direction > 0 else '<='}{bound}"


def test_task_has_a_sample_and_a_complete_record(task):
    record = get_task(task)
    assert task in COLUMN_FACTORIES
    assert set(record.headline_metrics) <= {metric.name for metric in list_metrics(task)}
    assert all(callable(getattr(calipers.metrics, metric.name)) for metric in list_metrics(task))
    for spec in (spec for section in record.sections for spec in section.findings):
        assert get_finding_specs()[spec.code] == spec


def test_metric_name_clash_is_an_error(task):
    catalog, (first, second, *_) = MetricCatalog(), list_metrics(task)
    catalog.register(first)
    with pytest.raises(ValueError, match=first.name):
        catalog.register(copy.replace(second, name=first.name))


def test_task_is_inferred(task):
    assert evaluate_sample(task, task=None).task == task


def test_option_of_another_task_is_refused(task):
    options = {"priority": "recall"} if "quantile" in get_task(task).options else {"quantile": 0.9}
    with pytest.raises(calipers.InputError) as caught:
        evaluate_sample(task, **options)
    assert caught.value.option in options


def test_row_order_changes_nothing(task):
    shuffled = compute_bounds(task, lambda frame: frame.sample(fraction=1, shuffle=True, seed=1))
    np.testing.assert_allclose(shuffled, compute_bounds(task), rtol=1e-7, atol=1e-12)


def test_weight_scale_changes_nothing(task):
    scaled = compute_bounds(task, lambda frame: frame.with_columns(pl.col("w") * 1e9), weight="w")
    np.testing.assert_allclose(scaled, compute_bounds(task, weight="w"), rtol=1e-7, atol=1e-12)


def test_weights_change_the_primary_value(task):
    plain, weighted = evaluate_sample(task), evaluate_sample(task, weight="w")
    assert plain.metrics[plain.primary].value != pytest.approx(weighted.metrics[plain.primary].value, abs=1e-9)


def test_zero_weight_removes_a_row(task):
    is_kept = pl.col("row_id") % 7 > 0
    zeroed = compute_bounds(task, lambda frame: frame.with_columns(w=is_kept * 3.0), weight="w")
    np.testing.assert_allclose(zeroed, compute_bounds(task, lambda frame: frame.filter(is_kept)), rtol=1e-12)


def test_units_widen_intervals_and_change_no_value(task):
    def repeat_rows(frame):
        if "ds" not in frame:
            return pl.concat([frame] * 5)
        # A series cannot have a time twice.
        return pl.concat([frame.with_columns(pl.col("ds") * 5 + copy_index) for copy_index in range(5)])

    loose, grouped = (compute_bounds(task, repeat_rows, unit=unit) for unit in ("none", "row_id"))
    np.testing.assert_array_equal(loose[:, 0], grouped[:, 0])
    assert 1.8 < np.nanmedian(np.diff(grouped[:, 1:]) / np.diff(loose[:, 1:])) < 2.8  # five copies count as one row


@pytest.mark.parametrize("row_count", [8, 30, 160])
def test_interval_is_valid_or_absent_with_a_reason(task, row_count):
    metrics = list_offline_metrics(task)
    estimates = evaluate_sample(task, row_count=row_count, metrics=[metric.name for metric in metrics]).metrics
    for metric in metrics:
        estimate, (lowest, highest) = estimates[metric.name], metric.range
        if math.isnan(estimate.low) and math.isnan(estimate.high):
            assert estimate.note, metric.name
            assert math.isnan(estimate.value) or lowest <= estimate.value <= highest, metric.name
        else:
            assert lowest <= estimate.low <= estimate.value <= estimate.high <= highest, metric.name
            assert estimate.low < estimate.high and estimate.method, metric.name


def test_comparison_finds_the_better_model_and_ties_a_copy(task):
    (worse, options), (better, _) = make_sample(task, 480, noise=2.0), make_sample(task, 480, noise=0.2)
    options |= {"task": task, "id": "row_id", "search": False}
    # The corrected rating estimates what people would say, which is the same for both samples.
    options["metrics"] = "mean_rating" if get_task(task).get_rating_range else evaluate_sample(task).primary
    report = calipers.compare({"worse": worse, "better": better.reverse()}, **options)
    assert report.comparisons[0].better == "better"
    assert report.changes().height > 0
    (tie,) = calipers.compare({"first": better, "copy": better}, **options).comparisons
    assert (tie.better, tie.difference.value, tie.p) == (None, 0, 1)


def test_gates_follow_the_interval(task):
    report = evaluate_sample(task, slices="region")
    estimate, direction = report.metrics[report.primary], get_task(task).get_metric(report.primary).direction
    lenient, strict = (estimate.low - 1e-6, estimate.high + 1e-6)[::direction]
    report.require(make_requirement(task, report, lenient))
    for bound, scope, status in ((strict, "", "fail"), (estimate.value, "", "inconclusive")):
        with pytest.raises(calipers.RequirementError, match=f": {status}"):
            report.require(make_requirement(task, report, bound, scope))
    with pytest.raises(calipers.RequirementError):
        report.require(make_requirement(task, report, estimate.value, "[region]"))


def test_slice_equals_its_rows_alone(task):
    report = evaluate_sample(task, slices="region")
    assert sum(entry.rows for entry in report.slices) == report.rows
    for entry in report.slices:
        alone = evaluate_sample(task, lambda frame, entry=entry: frame.filter(**entry.where), metrics=report.primary)
        assert entry.metrics[report.primary].value == pytest.approx(alone.metrics[report.primary].value)


def test_search_finds_the_planted_slice(task):
    report = evaluate_sample(task, row_count=3000, search=True)
    assert {"region": "south"} in [entry.where for entry in report.weak_slices]


def test_protected_groups_are_compared(task):
    (section,) = evaluate_sample(task, protected="gender").fairness
    assert len(section.groups) == 2
    assert all(group.metrics and all(e.defined for e in group.metrics.values()) for group in section.groups)


def test_review_sheet_reaches_the_report(task, tmp_path):
    options = {"id": "row_id", "reviews": tmp_path / "store.sqlite"}
    review, sheet = evaluate_sample(task, **options).review(5), tmp_path / "sheet.csv"
    review.export_sheet(sheet)
    pl.read_csv(sheet, infer_schema=False).with_columns(cause=pl.lit("label noise")).write_csv(sheet)
    review.import_sheet(sheet)
    assert evaluate_sample(task, **options).to_dict()["review"]["reviewed"] == 5


def test_errors_are_listed_worst_first(task):
    errors = evaluate_sample(task).errors()
    assert errors.height > 0
    assert errors["loss"].is_sorted(descending=True)


def test_partitions_equal_memory(task, small_partitions):
    partitioned = compute_bounds(task, lambda frame: frame.iter_slices(60), row_count=320)
    np.testing.assert_allclose(partitioned[:, 0], compute_bounds(task, row_count=320)[:, 0], rtol=1e-9)


def test_every_format_shows_the_result(task, tmp_path):
    report = evaluate_sample(task, slices="region", protected="gender", examples=3)
    data = report.to_dict()
    jsonschema.validate(data, generate_json_schema() | {"additionalProperties": False})
    report.save(tmp_path / "report.json")
    for restored in (calipers.load(tmp_path / "report.json"), pickle.loads(pickle.dumps(report))):
        assert (restored.to_dict(), restored.to_markdown()) == (data, report.to_markdown())
    title = data["about"][report.primary]["title"].partition("'")[0]
    for text in (str(report), report.to_markdown(), report.to_html()):
        assert title in text
        assert "south" in text
    overall = report.frame().filter(scope="overall", metric=report.primary)
    assert overall["value"].to_list() == [report.metrics[report.primary].value]
    assert {path.stem for path in report.save_plots(tmp_path / "plots", "svg")} >= {"slices", "fairness"}
