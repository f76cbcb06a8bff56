"""Intervals of squared errors under heavy tails."""

from dataclasses import replace

import numpy as np
import pytest

import calipers
from calipers.core.catalog import get_metric
from calipers.inference.intervals import compute_jackknife_interval
from calipers.inference.tails import compute_heavy_tail_interval
from simulations.coverage import create_evaluator
from simulations.scenarios import make_regression_sampler

# The sampler's errors have the mean 0.1 and the variance 0.25, and its truth has the variance 1.
POPULATION_VALUES = {
    "mse": 0.26,
    "rmse": 0.26**0.5,
    "r2": 0.74,
    "explained_variance": 0.75,
    "residual_sd": 0.5,
    "pearson": 1.25**-0.5,
}


def draw_evaluators(error_distribution, run_count):
    rng, draw_sample = np.random.default_rng(0), make_regression_sampler(error_distribution)
    return [create_evaluator(draw_sample(rng, 1000), seed) for seed in range(run_count)]


@pytest.mark.parametrize(
    ("error_distribution", "min_coverage", "max_coverage"),
    [("heavy", 0.9, 0.975), ("lognormal", 0.93, 0.995), ("normal", 0.92, 0.975)],
)
def test_squared_error_intervals_cover_the_population_value(error_distribution, min_coverage, max_coverage):
    evaluators = draw_evaluators(error_distribution, 400)
    for name, expected in POPULATION_VALUES.items():
        estimates = [evaluator.estimate_metric(get_metric(name)) for evaluator in evaluators]
        coverage = np.mean([estimate.low <= expected <= estimate.high for estimate in estimates])
        assert min_coverage <= coverage <= max_coverage, name


def test_normal_errors_keep_the_width_of_the_default_interval():
    results = [evaluator.compute_jackknife(get_metric("mse")) for evaluator in draw_evaluators("normal", 50)]
    widths, default_widths = (
        np.array([np.subtract(*compute_interval(result, 0.95)[1::-1]) for result in results])
        for compute_interval in (compute_heavy_tail_interval, compute_jackknife_interval)
    )
    assert 1 <= np.mean(widths / default_widths) < 1.03


@pytest.mark.parametrize(("name", "extended", "unchanged"), [("mse", "high", "low"), ("r2", "low", "high")])
def test_only_the_bound_on_the_side_of_larger_errors_moves(name, extended, unchanged):
    result = draw_evaluators("heavy", 1)[0].compute_jackknife(get_metric(name))
    bounds, default = compute_heavy_tail_interval(result, 0.95), compute_jackknife_interval(result, 0.95)
    assert getattr(bounds, unchanged) == getattr(default, unchanged)
    assert abs(getattr(bounds, extended) - result.value) > abs(getattr(default, extended) - result.value)


def test_a_batch_has_the_bounds_of_its_entries():
    results = [evaluator.compute_jackknife(get_metric("rmse")) for evaluator in draw_evaluators("heavy", 6)]
    batched_fields = {
        name: np.stack([getattr(result, name) for result in results], -1).reshape(
            *getattr(results[0], name).shape, 2, 3
        )
        for name in ("value", "replicates", "jackknife_deltas", "prior_deltas")
    }
    low, high, _ = compute_heavy_tail_interval(replace(results[0], **batched_fields), 0.9)
    expected = np.array([compute_heavy_tail_interval(result, 0.9)[:2] for result in results])
    np.testing.assert_allclose(np.column_stack([low.ravel(), high.ravel()]), expected)


def test_heavy_tails_that_the_baseline_shares_do_not_hide_the_gain_over_it():
    rng, gains = np.random.default_rng(0), []
    for _ in range(40):
        signal = rng.normal(size=1000)
        report = calipers.evaluate(truth=signal + rng.standard_t(3, 1000), prediction=signal, metrics="mse")
        gains.append(report.to_dict()["baseline"]["delta"]["mse"])
    assert np.mean([gain["high"] < 0 for gain in gains]) >= 0.95
    assert np.mean([gain["low"] <= -1 <= gain["high"] for gain in gains]) >= 0.9  # the signal's variance is 1
