"""The primary metric of regression."""

import numpy as np

import calipers


def test_a_dominant_value_rules_out_mae():
    rng = np.random.default_rng(0)
    mean = rng.gamma(1, 0.15, 2000)
    report = calipers.evaluate(truth=rng.poisson(mean), prediction=mean, task="regression")
    assert report.primary == "rmse"
    assert "half or more" in report.to_dict()["primary_reason"]
    assert "no_better_than_baseline" not in [finding.code for finding in report.findings]
    assert calipers.evaluate(truth=mean * rng.lognormal(size=2000), prediction=mean).primary == "mae"
