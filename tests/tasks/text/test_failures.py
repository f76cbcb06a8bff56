"""Empty and truncated predictions."""

import numpy as np
import pytest
from pytest import approx

from calipers import evaluate

WORDS = np.array([f"{a}{b}{c}{b}" for a in "bdfgklmnprst" for b in "aeiou" for c in "lmnrs"])
FAILURE_CODES = ("empty_predictions", "truncated_predictions")


def make_outputs(seed=0, row_count=600, ending="."):
    """Return complete sentences that share most words with their references, and vary widely in length."""
    random = np.random.default_rng(seed)
    references, predictions = [], []
    for length in random.integers(6, 25, row_count):
        words = random.choice(WORDS, length)
        paraphrase = np.where(random.random(length) < 0.3, random.choice(WORDS, length), words)
        references.append(" ".join(words) + ending)
        predictions.append(" ".join(paraphrase[random.random(length) < random.uniform(0.7, 1.1)]) + ending)
    domain = random.choice(["news", "legal", "chat", "retail"], row_count)
    return {"reference": references, "prediction": predictions, "domain": domain}


def corrupt_predictions(data, mask, corrupt):
    predictions = [corrupt(text) if is_set else text for text, is_set in zip(data["prediction"], mask, strict=True)]
    return data | {"prediction": predictions}


def get_failure_findings(data):
    return [finding for finding in evaluate(data, metrics="chrf").findings if finding.code in FAILURE_CODES]


@pytest.mark.parametrize("ending", [".", ""])
def test_complete_outputs_get_no_finding(ending):
    assert [finding for seed in range(10) for finding in get_failure_findings(make_outputs(seed, 600, ending))] == []


@pytest.mark.parametrize(
    ("corrupt", "code", "cause"),
    [
        (lambda text: "", "empty_predictions", "empty_output"),
        (lambda text: text[:20], "truncated_predictions", "truncated_output"),
    ],
)
def test_failures_in_one_slice_are_the_first_error_with_a_gain(corrupt, code, cause):
    data = make_outputs()
    mask = (data["domain"] == "legal") & (np.arange(600) % 2 == 0)
    report = evaluate(corrupt_predictions(data, mask, corrupt), metrics="chrf")
    finding = report.findings[0]
    assert (finding.code, finding.severity, finding.cause) == (code, "error", cause)
    assert (finding.where, finding.columns) == ({"domain": "legal"}, ["domain"])
    assert "with `domain = legal`, and in none of the other" in finding.message
    expected_gain = evaluate(data, metrics="chrf").metrics["chrf"].value - report.metrics["chrf"].value
    assert finding.gain.low < expected_gain < finding.gain.high
    assert finding.gain.value == approx(expected_gain, rel=0.15)


def test_scattered_empty_predictions_name_no_slice():
    (finding,) = get_failure_findings(corrupt_predictions(make_outputs(), np.arange(600) % 10 == 0, lambda text: ""))
    assert (finding.severity, finding.where) == ("error", None)
    assert finding.message == "The prediction is empty in 60 of 600 rows."


def test_two_empty_predictions_are_a_warning():
    (finding,) = get_failure_findings(corrupt_predictions(make_outputs(), np.arange(600) < 2, lambda text: ""))
    assert (finding.severity, finding.gain) == ("warning", None)


def test_empty_predictions_are_no_error_where_an_empty_answer_can_be_correct():
    data = corrupt_predictions(make_outputs(), np.arange(600) < 120, lambda text: "")
    data["reference"][:80] = [""] * 80
    assert [finding.severity for finding in get_failure_findings(data)] == ["warning"]
