"""The typed accessors of a report, and pickling."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from task_samples import make_sample

import calipers
from calipers import Estimate, Finding, InputError
from calipers.cli.commands import DEMO_TASKS, EXAMPLES_DIRECTORY
from calipers.core.schema.base import to_json_data
from calipers.settings import TASKS

RELEASED_DIRECTORY = Path(__file__).parent / "released" / "24ddae7"
LIST_ACCESSORS = ("slices", "weak_slices", "classes", "fairness", "comparisons", "folds")


@pytest.fixture(scope="module")
def data():
    """400 rows. Half of the 100 rural predictions are wrong, and all the others are right."""
    index = np.arange(400)
    truth, is_rural = index % 2, index < 100
    return {
        "label": truth,
        "prediction": np.where(is_rural & (index % 4 < 2), 1 - truth, truth),
        "region": np.where(is_rural, "rural", "urban"),
    }


def test_slices_have_conditions_and_estimates(data):
    rural, urban = calipers.evaluate(data, slices="region").slices
    assert (rural.where, rural.rows, rural.weak) == ({"region": "rural"}, 100, True)
    assert (rural.metrics["accuracy"].value, urban.metrics["accuracy"].value) == (0.5, 1)
    assert rural.difference["accuracy"].high < 0


def test_weak_slices_come_from_the_search(data):
    assert [entry.where for entry in calipers.evaluate(data).weak_slices] == [{"region": "rural"}]
    assert calipers.evaluate(data, search=False).weak_slices == []


def test_classes_and_confusion():
    report = calipers.evaluate(truth=list("aaabbc"), prediction=list("aabbbc"))
    assert [(entry.label, entry.support) for entry in report.classes] == [("a", 3), ("b", 2), ("c", 1)]
    assert report.classes[0].metrics["recall"].value == pytest.approx(2 / 3)
    assert (report.confusion.labels, report.confusion.counts) == (["a", "b", "c"], [[2, 1, 0], [0, 2, 0], [0, 0, 1]])
    assert [(pair.truth, pair.predicted, pair.count) for pair in report.confusion.pairs] == [("a", "b", 1)]


def test_fairness_has_groups_and_gaps(data):
    (result,) = calipers.evaluate(data, protected="region").fairness
    assert result.columns == ["region"]
    assert {group.where["region"]: group.rows for group in result.groups} == {"rural": 100, "urban": 300}
    assert result.gaps["equal_opportunity_difference"].estimate.value == pytest.approx(0.5)


def test_comparisons_have_differences(data):
    report = calipers.compare({"old": data["prediction"], "new": data["label"]}, truth=data["label"])
    (pair,) = (pair for pair in report.comparisons if pair.metric == "accuracy")
    assert (pair.a, pair.b, pair.better, pair.difference.value) == ("old", "new", "new", 0.125)


def test_folds_have_metrics(data):
    report = calipers.evaluate(data | {"fold": np.arange(400) // 200}, fold="fold")
    actual = [(fold.fold, fold.rows, fold.metrics["accuracy"].value) for fold in report.folds]
    assert actual == [(0, 200, 0.75), (1, 200, 1)]


def test_accessors_that_do_not_apply_are_empty():
    report = calipers.evaluate(truth=[1.5, 2.5, 3.25], prediction=[1.0, 2.5, 5.25])
    assert [getattr(report, name) for name in LIST_ACCESSORS] == [[]] * len(LIST_ACCESSORS)
    assert report.confusion is None
    assert calipers.evaluate(EXAMPLES_DIRECTORY / "multilabel.csv").confusion is None


@pytest.mark.parametrize("path", sorted(RELEASED_DIRECTORY.glob("*.json")), ids=lambda path: path.stem)
def test_accessors_of_a_loaded_report_match_its_json(path):
    report = calipers.load(path)
    expected = report.to_dict()
    for name in LIST_ACCESSORS:
        assert to_json_data(getattr(report, name)) == expected.get(name, [])
    assert to_json_data(report.confusion) == expected.get("confusion")


def test_modifying_a_returned_list_does_not_change_the_report(data):
    report = calipers.evaluate(data, slices="region")
    report.slices.clear()
    assert len(report.slices) == len(report.to_dict()["slices"]) == 2


def test_an_estimate_formats_and_converts_as_its_value():
    estimate = calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0]).metrics["f1"]
    assert isinstance(estimate, Estimate)
    assert (f"{estimate:.3f}", f"{estimate:.0%}", float(estimate)) == ("0.667", "67%", pytest.approx(2 / 3))


def test_requirements_are_dicts_and_findings_are_records(data):
    report = calipers.evaluate(data, require="accuracy>=0.5")
    (result,) = report.requirements
    assert result.keys() == {"requirement", "status", "evidence"}
    assert result["status"] == "pass"
    assert {type(finding) for finding in report.findings} == {Finding}


@pytest.mark.parametrize("task", TASKS)
def test_a_pickled_report_has_the_results_without_the_rows(task):
    if task in DEMO_TASKS:
        report = calipers.evaluate(EXAMPLES_DIRECTORY / f"{task}.csv")
    else:
        sample = make_sample(task)
        report = calipers.evaluate(sample.frame, **sample.options)
    assert report.task == task
    restored = pickle.loads(pickle.dumps(report))
    assert restored.to_dict() == report.to_dict()
    assert (restored.metrics, restored.to_markdown()) == (report.metrics, report.to_markdown())
    with pytest.raises(InputError, match="holds no rows"):
        restored.errors()


def test_a_report_with_a_lambda_metric_and_cached_plots_can_be_pickled(data):
    report = calipers.evaluate(data, metrics=["accuracy", lambda truth, prediction: prediction.mean()])
    expected_plots = dir(report.plot)
    assert dir(pickle.loads(pickle.dumps(report)).plot) == expected_plots


def test_a_pickled_report_does_not_overwrite_its_input(tmp_path):
    path = tmp_path / "data.json"
    path.write_text('[{"label": 1, "pred": 1}, {"label": 0, "pred": 1}]')
    with pytest.raises(InputError, match="overwritten"):
        pickle.loads(pickle.dumps(calipers.evaluate(path))).save(path)


@pytest.mark.parametrize("copy_function", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_the_rows(data, copy_function):
    assert len(copy_function(calipers.evaluate(data)).errors()) == 50
