"""The findings and the row losses of ratings."""

import numpy as np
import pytest
from pytest import approx

from calipers import evaluate
from calipers.tasks.rating.losses import compute_primary_losses, compute_row_losses
from calipers.tasks.rating.metrics import CATALOG
from calipers.tasks.rating.rows import RatingRows


def make_ratings(seed, row_count=600, rated_share=0.3, bias=0.0):
    """Return ratings whose judge outputs the expected human rating plus `bias`."""
    random = np.random.default_rng(seed)
    quality = random.uniform(2, 4, row_count)
    human = quality + random.uniform(-1, 1, row_count)
    human[random.random(row_count) > rated_share] = np.nan
    return {"judge": quality + bias, "human": human, "system": random.choice(list("abc"), row_count)}


def get_bias_findings(data, **options):
    report = evaluate(data, rating="judge", rater="human", search=False, **options)
    return [finding for finding in report.findings if finding.code == "judge_biased"]


@pytest.mark.parametrize("rated_share", [0.05, 1])
def test_an_ideal_judge_is_rarely_called_biased(rated_share):
    findings = [finding for seed in range(60) for finding in get_bias_findings(make_ratings(seed, 600, rated_share))]
    assert len(findings) <= 3
    assert all(finding.severity == "warning" for finding in findings)


def test_a_biased_judge_is_an_error_only_if_its_mean_is_primary():
    data = make_ratings(0, bias=0.4)
    (finding,) = get_bias_findings(data)
    assert (finding.severity, finding.columns) == ("warning", ["judge", "human"])
    assert finding.message.startswith("The judge rates higher than the human raters")
    assert [finding.severity for finding in get_bias_findings(data, metrics="mean_rating")] == ["error"]


def test_mean_losses_match_the_corrected_rating_and_are_unbiased_in_a_slice():
    data = make_ratings(0, 60_000)
    is_underrated = data["system"] == "a"
    data["judge"] -= is_underrated
    rows = RatingRows("rating", data["human"][:, None], data["judge"], ("human",))
    corrected = evaluate(data, rating="judge", rater="human", search=False).metrics["corrected_rating"].value
    primary_losses = compute_primary_losses(rows, CATALOG.get("corrected_rating"), None).values
    assert [compute_row_losses(rows).values.mean(), primary_losses.mean()] == approx([5 - corrected] * 2)
    assert primary_losses[is_underrated].mean() == approx(2, abs=0.03)


def test_a_slice_that_only_the_judge_rates_low_is_not_weak():
    data = make_ratings(0, 1500, rated_share=1)
    data["judge"] -= data["system"] == "a"
    data["human"] -= 0.5 * (data["system"] == "b")
    report = evaluate(data, rating="judge", rater="human", slices="system")
    assert [result.where for result in report.slices if result.weak] == [{"system": "b"}]


def test_weak_systems_have_a_lower_corrected_rating(case):
    options = {"rating": "chatgpt_relevance", "rater": "human_relevance", "slices": "system", "unit": "prompt_id"}
    report = evaluate(case("hanna_judge")[0] / "data.csv", **options)
    weak_slices = [result for result in report.slices if result.weak]
    assert weak_slices
    assert all(result.difference["corrected_rating"].high < 0 for result in weak_slices)
