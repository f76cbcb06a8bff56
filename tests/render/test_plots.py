"""Each plot draws the report's own numbers."""

import os
import warnings
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import calipers
from calipers.persistence import decode_report
from calipers.render.plots import render_plot_files
from calipers.render.plots.axes import RED
from calipers.render.plots.estimates import draw_intervals


@pytest.fixture
def ax():
    return Figure().add_subplot()


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def get_cell_texts(ax):
    return {text.get_position()[::-1]: text.get_text() for text in ax.texts}


def test_confusion_has_the_truth_in_rows(example_report, ax):
    data = example_report("multiclass").to_dict()["confusion"]
    assert example_report("multiclass").plot.confusion(ax) is ax
    assert get_cell_texts(ax) == {index: str(count) for index, count in np.ndenumerate(data["counts"]) if count}
    assert get_texts(ax.get_yticklabels()) == get_texts(ax.get_xticklabels()) == list(map(str, data["labels"]))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Predicted", "True")


def test_confusion_is_normalised_by_row(ax):
    calipers.evaluate(truth=[0, 0, 0, 0, 1], prediction=[0, 0, 0, 1, 1]).plot.confusion(ax, normalise=True)
    assert get_cell_texts(ax) == {(0, 0): "75%", (0, 1): "25%", (1, 0): "0%", (1, 1): "100%"}


@pytest.mark.parametrize("class_count", [50, 1000])
def test_many_classes_are_truncated_to_the_most_confused(ax, class_count):
    labels = [f"c{k}" for k in range(class_count)] * 3
    calipers.evaluate(truth=[*labels, *["c48"] * 7], prediction=[*labels, *["c47"] * 7]).plot.confusion(ax)
    assert get_texts(ax.get_yticklabels())[:2] == ["c48", "c47"]
    assert get_cell_texts(ax)[0, 1] == "7"
    assert f"20 classes of {class_count:,}" in ax.get_title("left")


def test_contingency(example_report, ax):
    example_report("clustering").plot.contingency(ax)
    counts = example_report("clustering").to_dict()["clusters"]["contingency"]["counts"]
    assert get_cell_texts(ax) == {index: str(count) for index, count in np.ndenumerate(counts)}


def test_the_area_under_roc_is_the_metric(example_report, ax):
    curve, diagonal, operating_point = example_report("binary").plot.roc(ax).lines
    metrics = example_report("binary").metrics
    assert np.trapezoid(curve.get_ydata(), curve.get_xdata()) == pytest.approx(metrics["roc_auc"].value, abs=1e-3)
    assert_allclose(diagonal.get_xydata(), [[0, 0], [1, 1]])
    assert_allclose(operating_point.get_xydata(), [[metrics["fpr"].value, metrics["recall"].value]])


def test_the_area_under_precision_recall_is_the_metric(example_report, ax):
    curve, base_rate, _ = example_report("binary").plot.precision_recall(ax).lines
    recall, precision = curve.get_path().vertices.T
    area = example_report("binary").metrics["average_precision"].value
    assert np.trapezoid(precision, recall) == pytest.approx(area, abs=1e-3)
    assert_allclose(base_rate.get_ydata(), 212 / 569)


def test_threshold_curves_equal_the_summary_at_the_threshold(example_report, ax):
    *lines, threshold_line = example_report("binary").plot.threshold(ax).lines
    for line, name in zip(lines, get_texts(ax.get_legend().get_texts()), strict=True):
        assert dict(line.get_xydata())[0.5] == pytest.approx(example_report("binary").metrics[name.lower()].value)
    assert_allclose(threshold_line.get_xdata(), 0.5)


def test_scores(example_report, ax):
    histogram = example_report("raw").to_dict()["curves"][0]["histogram"]
    for patch, key in zip(example_report("raw").plot.scores(ax).patches, ("positives", "negatives"), strict=True):
        assert_allclose(patch.get_data().values, histogram[key])
        assert_allclose(patch.get_data().edges, histogram["edges"])


def test_reliability(example_report, ax):
    bins = example_report("binary").to_dict()["calibration"]["bins"]
    example_report("binary").plot.reliability(ax)
    assert_allclose(ax.lines[0].get_xydata(), [[b["stated"], b["observed"]["value"]] for b in bins])
    segments = [[[b["stated"], b["observed"][bound]] for bound in ("low", "high")] for b in bins]
    assert_allclose(ax.collections[0].get_segments(), segments)


def test_classes_are_sorted_by_ascending_recall(example_report, ax):
    recall = {
        str(entry["label"]): entry["metrics"]["recall"]["value"]
        for entry in example_report("multiclass").to_dict()["classes"]
    }
    example_report("multiclass").plot.classes(ax)
    assert list(ax.lines[0].get_xdata()) == [recall[label] for label in get_texts(ax.get_yticklabels())]
    assert list(ax.lines[0].get_xdata()) == sorted(recall.values())


def test_intervals_highlight_rows_and_label_undefined_estimates(ax):
    estimates = [calipers.Estimate(2, 1, 4), calipers.Estimate(5, 3, 6), calipers.Estimate(np.nan)]
    draw_intervals(ax, ["a", "b", "c"], estimates, "Title", "MAE", reference=("All rows", 3), highlighted=[1])
    _, highlighted, reference = ax.lines
    assert (highlighted.get_xydata().tolist(), to_hex(highlighted.get_color())) == ([[5, 1]], RED)
    assert_allclose(ax.collections[1].get_segments(), [[[3, 1], [6, 1]]])
    assert_allclose(reference.get_xdata(), 3)
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [("undefined", 2)]


def test_regression_plots_of_a_named_target(example_report):
    entry, plot = example_report("targets").to_dict()["residuals"][1], example_report("targets").plot
    truth, prediction = np.array(entry["points"]["truth"]), np.array(entry["points"]["prediction"])
    left, middle, right = Figure().subplots(1, 3)
    assert_allclose(plot.predicted_vs_actual(left, target=entry["target"]).lines[0].get_data(), [truth, prediction])
    assert_allclose(
        plot.residuals(middle, target=entry["target"]).lines[0].get_data(), [prediction, prediction - truth]
    )
    (patch,) = plot.error_distribution(right, target=entry["target"]).patches
    assert_allclose(patch.get_data().values, entry["histogram"]["shares"])
    with pytest.raises(calipers.InputError, match="no target 'z'"):
        plot.residuals(left, target="z")


def test_an_unavailable_plot_error_lists_the_available_plots(example_report):
    with pytest.raises(calipers.InputError, match=r"no roc plot.*predicted_vs_actual, residuals"):
        example_report("regression").plot.roc()


def test_labels_are_literal_in_ticks_and_legends():
    labels = ["_$\\a$", "b"]
    report = calipers.evaluate(truth=labels * 2, score=[0.9, 0.2, 0.4, 0.6], positive=labels[0]).to_dict()
    plot_files = render_plot_files(decode_report(report), "svg")
    for name in ("confusion.svg", "roc.svg", "scores.svg", "classes.svg"):
        assert labels[0] in ElementTree.fromstring(plot_files[name]).itertext()


def test_png_finds_a_font_for_each_script():
    from matplotlib import font_manager

    if not any("CJK" in font.name for font in font_manager.fontManager.ttflist):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no CJK font is installed")
    report = calipers.evaluate(truth=["猫", "مرحبا", "é"] * 2, prediction=["猫", "مرحبا", "é"] * 2).to_dict()
    with warnings.catch_warnings(action="error"):
        plot_files = render_plot_files(decode_report(report), "png")
    assert sorted(plot_files) == ["classes.png", "confusion.png", "confusion_normalised.png"]
    assert all(content.startswith(b"\x89PNG") for content in plot_files.values())


def test_rcparams_are_ignored_and_unchanged(example_report):
    report = example_report("clustering").to_dict()
    default_files = render_plot_files(decode_report(report), "svg")
    with matplotlib.rc_context({"font.size": 30, "svg.fonttype": "path", "savefig.bbox": "tight"}):
        original_settings = matplotlib.rcParams.copy()
        assert render_plot_files(decode_report(report), "svg") == default_files
        assert dict.items(matplotlib.rcParams) == dict.items(original_settings)
