"""Corrections and their tests, against statsmodels and exact distributions."""

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats
from scipy.special import expit

from calipers.inference.contrasts import compute_contrast_p_value
from calipers.inference.loss_families import LOG_LOSS, SQUARED_LOSS, PinballLoss, compute_logit, fit_correction


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    prediction, column = rng.normal(size=(2, 4000))
    return rng, prediction, np.array([np.ones(4000), column]), prediction + 0.5 - 0.8 * column


def test_a_logistic_correction_equals_a_glm_with_an_offset(problem):
    rng, prediction, design, logit = problem
    outcome, weight = (rng.random(4000) < expit(logit)) * 1.0, rng.uniform(0.5, 1.5, 4000)
    expected = sm.GLM(outcome, design.T, sm.families.Binomial(), offset=prediction, var_weights=weight).fit().params
    assert fit_correction(LOG_LOSS, outcome, prediction, weight, design) == approx(expected, abs=0.002)


def test_a_squared_correction_equals_weighted_least_squares(problem):
    rng, prediction, design, mean = problem
    outcome, weight = mean + rng.normal(size=4000), rng.uniform(0.5, 1.5, 4000)
    expected = sm.WLS(outcome - prediction, design.T, weight).fit().params
    assert fit_correction(SQUARED_LOSS, outcome, prediction, weight, design) == approx(expected)


@pytest.mark.parametrize("quantile", [0.5, 0.9])
def test_a_pinball_correction_is_close_to_quantile_regression(problem, quantile):
    rng, prediction, design, mean = problem
    outcome = mean + rng.exponential(size=4000)
    expected = sm.QuantReg(outcome - prediction, design.T).fit(quantile).params
    assert fit_correction(PinballLoss(quantile), outcome, prediction, np.ones(4000), design) == approx(
        expected, abs=0.03
    )


@pytest.mark.parametrize(
    ("row_count", "probability", "event_count"), [(400, 0.01, 14), (60, 0.3, 35), (5000, 0.5, 2660)]
)
def test_the_far_tail_of_a_count_lies_between_the_exact_binomial_tails(row_count, probability, event_count):
    outcome, logit = (np.arange(row_count) < event_count) * 1.0, compute_logit(np.full(row_count, probability))
    p_value = compute_contrast_p_value(LOG_LOSS.compute_null_residuals(outcome, logit, 1.0), np.ones(row_count), None)
    distribution = stats.binom(row_count, probability)
    assert distribution.sf(event_count) < p_value < distribution.sf(event_count - 1) < 1e-3


def test_ties_with_a_true_median_are_no_evidence_in_either_direction():
    outcome = np.random.default_rng(0).poisson(0.3, 20_000) * 1.0
    residuals = PinballLoss(0.5).compute_null_residuals(outcome, np.zeros(20_000), 1.0)
    assert [compute_contrast_p_value(residuals, np.full(20_000, sign), None) for sign in (1.0, -1.0)] == [1.0, 1.0]


def test_one_rare_event_is_no_more_significant_than_its_mid_p_value():
    probability, coefficients = np.full(50, 2e-4), np.linspace(-1, 1, 50)  # their third cumulant cancels
    residuals = LOG_LOSS.compute_null_residuals((np.arange(50) == 49) * 1.0, compute_logit(probability), 1.0)
    assert compute_contrast_p_value(residuals, coefficients, None) >= 2e-4 / 2
