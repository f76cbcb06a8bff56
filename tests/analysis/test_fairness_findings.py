"""The findings and the verdict on protected groups."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

from calipers import evaluate
from simulations import regressions

# True negatives, false positives, false negatives and true positives. The first two rows are ProPublica's counts.
RECIDIVISM_COUNTS = {
    "African-American": (990, 805, 532, 1369),
    "Caucasian": (1139, 349, 461, 505),
    "Hispanic": (318, 87, 129, 103),
    "Other": (208, 36, 90, 43),
    "Asian": (21, 2, 3, 6),
    "Native American": (5, 3, 1, 9),
}


def make_table(counts_by_group):
    rows = [
        (group, cell // 2, cell % 2)
        for group, counts in counts_by_group.items()
        for cell, count in enumerate(counts)
        for _ in range(count)
    ]
    return pl.DataFrame(rows, ["race", "truth", "prediction"], orient="row").sample(fraction=1, shuffle=True, seed=0)


def get_disparities(report):
    return [finding for finding in report.findings if finding.code == "disparity"]


@pytest.mark.parametrize("reference", ["Caucasian", None])
def test_false_positive_rates_of_the_harmed_group_lead(reference):
    report = evaluate(make_table(RECIDIVISM_COUNTS), protected="race", reference_group=reference)
    finding = report.findings[0]
    assert (finding.code, finding.severity, finding.columns) == ("disparity", "error", ["race"])
    assert finding.where == {"race": "African-American"}
    assert "false positive rate is 44.8% against 23.5%, a gap of 21.4 points" in finding.message
    assert f"the reference group `race = {reference or 'African-American'}`" in finding.message
    assert report.to_dict()["verdict"][0] == finding.message
    assert "Native American" not in finding.message


def test_the_pair_follows_the_reference_group():
    (finding,) = get_disparities(evaluate(make_table(RECIDIVISM_COUNTS), protected="race", reference_group="Hispanic"))
    assert "than for the reference group `race = Hispanic` (637 rows)" in finding.message
    assert "44.8% against 21.5%" in finding.message


def test_a_gap_between_other_groups_is_reported_if_the_reference_group_shows_none():
    counts = {"a": (900, 100, 200, 800), "b": (800, 200, 200, 800), "c": (26, 4, 6, 24)}
    (finding,) = get_disparities(evaluate(make_table(counts), protected="race", reference_group="c"))
    assert finding.message.startswith("The model does worse for `race = b` (2,000 rows) than for `race = a`")


def test_a_signed_error_names_the_biased_group():
    table = regressions.draw_models(np.random.default_rng(0), 3000, 1, "regression")["v1"]
    table = table.with_columns(pl.col("prediction") - 0.4 * (pl.col("plan") == "y"))
    (finding,) = get_disparities(evaluate(table, protected="plan", reference_group="x"))
    assert finding.message.startswith("The model under-predicts for `plan = y`")


def test_the_verdict_gives_the_size_of_gap_that_equal_groups_could_hide():
    report = evaluate(make_table(dict.fromkeys("ab", (400, 100, 100, 400))), protected="race")
    sentence = report.to_dict()["verdict"][0]
    assert not get_disparities(report)
    assert sentence.startswith("No gap between the groups of `race` is significant. With 1,000 rows in the smallest")
    size = float(sentence.split("up to ")[1].split(" points in recall")[0])
    assert size == approx(100 * 1.96 * (2 * 0.8 * 0.2 / 500) ** 0.5, rel=0.1)


def test_groups_that_are_too_small_are_reported_as_not_checked():
    data = evaluate(make_table({"a": (40, 10, 10, 40), "b": (1, 1, 1, 1)}), protected="race").to_dict()
    assert data["verdict"][0].startswith("Gaps between the groups of `race` were not checked")
    assert any("`race`" in reason for reason in data["diagnosis"]["skipped"])


def test_equal_groups_rarely_get_a_disparity():
    assert regressions.compute_rates("equal groups: 1 column", 100)["disparity"] <= 0.05
