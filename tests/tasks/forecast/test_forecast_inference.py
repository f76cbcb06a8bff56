"""Intervals, tests and diagnosis of forecasts. simulations/forecasts.py has the full measurements."""

import numpy as np
import pytest
from scipy import stats

import calipers
from calipers.analysis.pipeline import create_evaluation
from simulations import forecasts
from simulations.forecasts import Panel, run_trials


@pytest.mark.parametrize("horizon", [1, 3])
def test_one_series_gives_diebold_mariano_with_harveys_correction(horizon):
    rng, count = np.random.default_rng(1), 80
    truth, first, second = rng.normal(size=(3, count))
    table = {"ds": np.arange(count), "cutoff": np.arange(count) - horizon, "y": truth}
    report = calipers.compare(table | {"a": truth + first, "b": truth + second}, prediction=["a", "b"], search=False)
    pairs = {pair.metric: pair for pair in report.comparisons}
    for name, power in (("mae", 1), ("mse", 2), ("rmse", 2)):
        differences = abs(second) ** power - abs(first) ** power
        deviations = differences - differences.mean()
        autocovariances = np.correlate(deviations, deviations, "full")[count - horizon : count + horizon - 1] / count
        statistic = differences.mean() / np.sqrt(autocovariances.sum() / count)
        statistic *= np.sqrt((count + 1 - 2 * horizon + horizon * (horizon - 1) / count) / count)
        assert pairs[name].difference.method == "Diebold-Mariano"
        assert pairs[name].p == pytest.approx(2 * stats.t.sf(abs(statistic), count - 1), rel=1e-9)


@pytest.mark.parametrize("panel", [Panel(1, 365, 0.8), Panel(50, 28, 0.0, 0.3)], ids=str)
def test_intervals_cover_dependent_errors(panel):
    assert min(forecasts.measure_coverage(panel, 150).values()) >= 0.9


def test_equal_forecasters_rarely_get_a_claim_and_a_worse_one_does():
    assert max(forecasts.measure_claims(Panel(20, 60, 0.8, 0.3), 100).values()) <= 0.06
    assert min(forecasts.measure_claims(Panel(20, 60, 0.5, 0.3), 20, error_ratio=1.4).values()) >= 0.9


@pytest.mark.parametrize(
    ("panel", "expected"),
    [
        (Panel(40, 30), "each of the 40 series as independent"),
        (Panel(40, 30, 0.0, 0.3), "The errors of different series move together"),
        (Panel(3, 200), "There are only 3 series"),
        (Panel(1, 200, 0.8), "The errors are autocorrelated"),
    ],
)
def test_units_follow_the_dependence(panel, expected):
    models = (panel.prepare_model(panel.draw_errors(np.random.default_rng(seed))) for seed in range(20))
    notes = [create_evaluation(*model).dataset.diagnostics.assumptions[-1] for model in models]
    assert sum(expected in note for note in notes) >= 15  # the tests for shared shocks have a level of 15%


def test_ideal_forecasts_with_shared_shocks_get_no_error():
    assert not any(run_trials(forecasts.IDEAL_SCENARIOS[-1], 2000, 4)["error"])


def test_faults_are_named():
    assert all(run_trials(forecasts.FAULTY_SCENARIOS[1], 10_000, 1)["column"])
    assert forecasts.measure_lag_detection(2000, 1) == 1


def test_bias_that_grows_with_the_horizon_is_named():
    sample = forecasts.FAULTY_SCENARIOS[3].draw(np.random.default_rng(0), 3000, 0.2)
    assert calipers.evaluate(sample.frame, **sample.options).findings[0].code == "horizon_bias"
