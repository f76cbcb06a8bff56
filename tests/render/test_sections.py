"""The content of the rendered report sections."""

import numpy as np
import pytest

from calipers import evaluate


def _build_report(*weak_conditions, **options):
    random = np.random.default_rng(0)
    data = {"region": random.choice(["rural", "town", "city"], 4000), "plan": random.choice(list("abcde"), 4000)}
    error_rate = np.where(np.any([data[column] == value for column, value in weak_conditions], 0), 0.4, 0.05)
    truth = random.integers(0, 2, 4000)
    return evaluate({**data, "truth": truth, "pred": truth ^ (random.random(4000) < error_rate)}, **options)


def _get_weak_slices_section(report):
    return report.to_markdown().partition("## Weak slices")[2].partition("\n## ")[0]


@pytest.mark.parametrize("other_conditions", [[], [("plan", "a")]])
def test_a_requested_weak_slice_is_listed_once(other_conditions):
    report = _build_report(("region", "rural"), *other_conditions, slices="region")
    assert {"region": "rural"} in [entry["where"] for entry in report.to_dict()["weak_slices"]]
    assert report.to_markdown().count("| region is rural<br>") == 1
    assert sum(line.startswith("region is rural ") for line in str(report).splitlines()) == 1
    assert report.to_html().count(">region rural<") == 1  # its label on a plot
    assert "found 1 slice that you asked for" in _get_weak_slices_section(report)
    assert "No slice is weaker" not in _get_weak_slices_section(report)
    assert ("plan is a" in _get_weak_slices_section(report)) == bool(other_conditions)


def test_an_unrequested_weak_slice_is_listed_as_a_search_result():
    section = _get_weak_slices_section(_build_report(("region", "rural"), slices="plan"))
    assert "region is rural" in section
    assert "asked for" not in section
