"""Short, seeded runs of the simulations, with tolerances for sampling error. docs/methods.md has the long runs."""

import numpy as np
import pytest
from scipy import stats

from calipers.inference.distributions import compute_t_quantile
from simulations import claims, comparisons, coverage


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("binary, accuracy 0.97", 30),
        ("binary, 5% positives", 30),
        ("binary, 50 units of 20", 1000),
        ("regression, weights", 30),
        ("clustering", 30),
    ],
)
def test_interval_coverage_is_near_nominal(name, size):
    coverage_rates = list(coverage.compute_coverage(name, size, run_count=200, population_size=200_000).values())
    assert min(coverage_rates) >= 0.87
    assert 0.92 <= np.median(coverage_rates) <= 0.995


@pytest.mark.parametrize(
    "name", ["no weak slice: 100 units of 20", "no weak slice: regression", "no gap: 5 groups, unequal base rates"]
)
def test_false_positive_rate_is_low(name):
    assert max(claims.compute_claim_rates(name, 60).values()) <= 0.12


def test_search_detects_a_synthetic_weak_slice():
    assert claims.compute_claim_rates("planted slice", 20)["the planted slice"] >= 0.8


def test_equal_models_have_a_low_false_positive_rate():
    assert max(comparisons.compute_rates("claims: equal binary models, 50 units of 20", 150).values()) <= 0.11


@pytest.mark.parametrize("confidence", [0.9, 0.95, 0.99, 0.9999])
def test_t_quantile_approximation_matches_scipy(confidence):
    degrees_of_freedom = np.array([5, 10, 29, 100, 511])
    np.testing.assert_allclose(
        compute_t_quantile(confidence, degrees_of_freedom),
        stats.t.ppf((1 + confidence) / 2, degrees_of_freedom),
        rtol=0.03,
    )
