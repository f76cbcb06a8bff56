"""Measure the intervals, comparisons and diagnosis of forecasts.

python -m simulations.forecasts [coverage] [comparisons] [diagnosis] [--runs N]
"""

import argparse
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.signal import lfilter

import calipers
from calipers.analysis.comparison import create_paired_evaluations
from calipers.analysis.comparison.pairs import run_paired_test
from calipers.analysis.pipeline import create_evaluation
from calipers.core.task import get_task
from calipers.ingestion.prepare import prepare_dataset
from calipers.settings import Settings
from simulations.diagnosis.scenario import Sample, Scenario, define_fault
from simulations.diagnosis.trials import score_report

HISTORY_LENGTH = 30
MEAN_ABSOLUTE_NORMAL = np.sqrt(2 / np.pi)


class Panel(NamedTuple):
    """Standard normal errors that are AR(1) in time, of which `shock_share` of the variance is common to all series."""

    series_count: int
    time_count: int
    autocorrelation: float = 0.0
    shock_share: float = 0.0

    def draw_errors(self, rng):
        rho = self.autocorrelation
        noise = rng.normal(size=(self.series_count + 1, self.time_count))
        noise[:, 1:] *= np.sqrt(1 - rho**2)
        shock, *own = lfilter([1], [1, -rho], noise)
        return np.sqrt(self.shock_share) * shock + np.sqrt(1 - self.shock_share) * np.array(own)

    def prepare_model(self, errors):
        """Return the dataset and the settings of forecasts with `errors`. Every history changes by 1 in each step."""
        history = build_long_frame(y=np.tile([50.0, 51.0], (self.series_count, 2)), start=-4)
        truth = np.full(errors.shape, 50.0)
        settings = Settings(history=history)
        return prepare_dataset(build_long_frame(y=truth, yhat=truth + errors), settings), settings


PANELS = [
    *(Panel(1, time_count, rho) for time_count in (100, 365) for rho in (0.0, 0.3, 0.8)),
    Panel(5, 100, 0.8, 0.3),
    *(Panel(50, 28, rho, share) for rho in (0.0, 0.8) for share in (0.0, 0.03, 0.3)),
    *(Panel(50, 120, rho, 0.3) for rho in (0.0, 0.8)),
    Panel(300, 8, 0.5, 0.3),
]


def build_long_frame(start=0, **matrices):
    """Return a frame in Nixtla's layout from `matrices`, which have a row for each series."""
    series, times = np.indices(next(iter(matrices.values())).shape)
    columns = {"unique_id": series, "ds": times + start, **matrices}
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


def measure_coverage(panel, run_count):
    """Return the share of intervals that cover each metric's true value."""
    true_values = {"mase": MEAN_ABSOLUTE_NORMAL, "mae": MEAN_ABSOLUTE_NORMAL, "rmse": 1.0, "bias": 0.0}
    outcomes = defaultdict(list)
    for run in range(run_count):
        evaluator = create_evaluation(
            *panel.prepare_model(panel.draw_errors(np.random.default_rng([1, run])))
        ).evaluator
        for name, true_value in true_values.items():
            estimate = evaluator.estimate_metric(get_task("forecast").get_metric(name))
            outcomes[name].append(estimate.low <= true_value <= estimate.high)
    return {name: np.mean(values) for name, values in outcomes.items()}


def measure_claims(panel, run_count, error_ratio=1.0):
    """Return the share of comparisons with a winner. The second model's errors are `error_ratio` times the first's."""
    outcomes = defaultdict(list)
    for run in range(run_count):
        rng = np.random.default_rng([2, run])
        common = panel.draw_errors(rng)
        errors = {name: scale * (common + panel.draw_errors(rng)) for name, scale in (("a", 1), ("b", error_ratio))}
        first, second = create_paired_evaluations(
            {name: panel.prepare_model(each) for name, each in errors.items()}
        ).values()
        for name in ("mase", "rmse"):
            p_value = run_paired_test(first.evaluator, second.evaluator, get_task("forecast").get_metric(name)).p_value
            outcomes[name].append(p_value is not None and p_value <= 0.05)
    return {name: np.mean(values) for name, values in outcomes.items()}


def make_demand_sampler(series_count, horizon, shock_share=0.0, scale_spread=0.0, fault=None):
    """Return the `draw` of a scenario: series with a weekly pattern, promotions and AR(1) noise, and rolling cutoffs.

    The ideal forecast is the conditional mean. `fault(columns, strength)` returns what a faulty model adds to it, in
    units of the series' noise.
    """

    def draw(rng, size, strength):
        window_count, rho = max(1, size // (series_count * horizon)), 0.6
        time_count = HISTORY_LENGTH + window_count * horizon
        scales = np.exp(rng.normal(0, scale_spread, (series_count, 1)))
        promotion = rng.random((series_count, time_count)) < 0.2
        means = 20 + rng.normal(0, 3, (series_count, 7))[:, np.arange(time_count) % 7] + 3 * promotion
        noise = Panel(series_count, time_count, rho, shock_share).draw_errors(rng)
        truth, times = scales * (means + noise), np.arange(HISTORY_LENGTH, time_count)
        horizons = (times - HISTORY_LENGTH) % horizon + 1
        shape = series_count, len(times)
        columns = {
            "cutoff": np.broadcast_to(times - horizons, shape),
            "horizon": np.broadcast_to(horizons, shape),
            "promotion": promotion[:, times],
            "region": np.broadcast_to(np.array(list("nesw"))[np.arange(series_count) % 4, None], shape),
            "temperature": rng.normal(15, 5, shape),
        }
        forecast = means[:, times] + rho**horizons * noise[:, times - horizons]
        if fault:
            forecast = forecast + fault(columns | {"forecast": forecast, "previous": means[:, times - 1]}, strength)
        frame = build_long_frame(HISTORY_LENGTH, y=truth[:, times], yhat=scales * forecast, **columns)
        losses = ((truth[:, times] / scales - forecast) ** 2).ravel()
        return Sample(frame.to_dict(), {"history": build_long_frame(y=truth)}, losses)

    return draw


def define_demand_fault(name, fault, columns, causes, max_strength=3):
    return define_fault(name, make_demand_sampler(40, 7, fault=fault), columns, causes, max_strength)


IDEAL_SCENARIOS = [
    Scenario("one series, one step", make_demand_sampler(1, 1)),
    Scenario("one series, 14 steps", make_demand_sampler(1, 14)),
    Scenario("5 series with shared shocks", make_demand_sampler(5, 7, 0.3)),
    Scenario("40 series", make_demand_sampler(40, 7)),
    Scenario("40 series with shared shocks", make_demand_sampler(40, 7, 0.3)),
    Scenario("100 series of unequal size", make_demand_sampler(100, 7, 0.0, 1.5)),
    Scenario("100 series of unequal size with shared shocks", make_demand_sampler(100, 7, 0.2, 1.5)),
]
FAULTY_SCENARIOS = [
    define_demand_fault("a constant bias", lambda columns, strength: strength, "", "offset"),
    define_demand_fault(
        "promotions underrated", lambda columns, strength: -strength * columns["promotion"], "promotion", "offset"
    ),
    define_demand_fault(
        "one region too high", lambda columns, strength: strength * (columns["region"] == "n"), "region", "offset"
    ),
    define_demand_fault(
        "a drift with the horizon",
        lambda columns, strength: strength * (columns["horizon"] - 4),
        "horizon",
        "trend",
    ),
]
# The forecast of each time is the one that was meant for the time before it.
LATE_SAMPLER = make_demand_sampler(40, 7, fault=lambda columns, strength: columns["previous"] - columns["forecast"])


def run_trials(scenario, size, run_count):
    """Return the outcomes of `score_report` on `run_count` seeded samples of `size` rows."""
    outcomes = defaultdict(list)
    for run in range(run_count):
        sample = scenario.draw(np.random.default_rng([*scenario.name.encode(), size, run]), size, scenario.strength)
        for name, outcome in score_report(scenario, calipers.evaluate(sample.frame, **sample.options)).items():
            outcomes[name].append(outcome)
    return outcomes


def measure_lag_detection(size, run_count):
    samples = (LATE_SAMPLER(np.random.default_rng([3, run]), size, 1) for run in range(run_count))
    reports = (calipers.evaluate(sample.frame, **sample.options) for sample in samples)
    return np.mean([report.findings[0].code == "lagging_forecast" for report in reports])


def print_rates(label, rates):
    print(f"{label}:", ", ".join(f"{name} {np.mean(rate):.1%}" for name, rate in rates.items()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=("coverage", "comparisons", "diagnosis"))
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--size", type=int, default=5000, help="The row count of a sample for diagnosis.")
    arguments = parser.parse_args()
    parts, run_count = arguments.parts or ("coverage", "comparisons", "diagnosis"), arguments.runs
    for panel in PANELS if "coverage" in parts else ():
        print_rates(f"Coverage, {panel}", measure_coverage(panel, run_count))
    for panel in PANELS if "comparisons" in parts else ():
        print_rates(f"Claims between equal models, {panel}", measure_claims(panel, run_count))
    if "diagnosis" in parts:
        for scenario in (*IDEAL_SCENARIOS, *FAULTY_SCENARIOS):
            print_rates(scenario.name, run_trials(scenario, arguments.size, run_count))
        print_rates("one step late", {"cause": measure_lag_detection(arguments.size, run_count)})


if __name__ == "__main__":
    main()
