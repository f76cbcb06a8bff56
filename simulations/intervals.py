"""Measure the diagnosis of prediction intervals: errors on ideal bounds, and detection of bounds that cover too little.

Run `python -m simulations.intervals`. The losses and coverages here are computed without Calipers.
"""

import argparse
from collections import defaultdict

import numpy as np
from scipy import stats

import calipers
from simulations.diagnosis.scenario import Sample, Scenario, define_fault

INTERVAL_LEVELS = (0.1, 0.9)
QUANTILE_LEVELS = (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)


def draw_features(rng, size):
    return {
        "x": rng.normal(size=size),
        "age": rng.integers(18, 80, size),
        "region": rng.choice(["north", "south", "east", "west", "rural"], size),
        "device": rng.choice(["ios", "android", "web"], size),
    }


def make_sample(rng, columns, truth_distribution, model_distribution, levels, has_prediction=True):
    """Return true values from `truth_distribution`, with the quantiles and the mean of `model_distribution`."""
    truth = truth_distribution.rvs(len(columns["x"]), random_state=rng).astype(float)
    quantiles = np.column_stack([model_distribution.ppf(level) for level in levels])
    residuals = truth[:, None] - quantiles
    losses = 2 * np.maximum(residuals * levels, residuals * np.subtract(levels, 1)).mean(1)
    options = {"truth": truth, "quantiles": quantiles, "quantile_level": levels}
    return Sample(columns, options | ({"prediction": model_distribution.mean()} if has_prediction else {}), losses)


def define_ideal(name, make_distribution, levels, has_prediction=True):
    def draw_sample(rng, size, strength):
        distribution = make_distribution(columns := draw_features(rng, size))
        return make_sample(rng, columns, distribution, distribution, levels, has_prediction)

    return Scenario(name, draw_sample)


def define_narrow(name, select_rows, column, levels=INTERVAL_LEVELS):
    """Return a model that is unaware of a larger spread in the rows of `select_rows`."""

    def draw_sample(rng, size, strength):
        columns = draw_features(rng, size)
        spread = 1 + strength * select_rows(columns)
        model = stats.norm(10 * columns["x"], 4)
        return make_sample(rng, columns, stats.norm(10 * columns["x"], 4 * spread), model, levels)

    return define_fault(name, draw_sample, column, "miscalibration", 1.0)


SCENARIOS = [
    define_ideal("constant spread", lambda columns: stats.norm(10 * columns["x"], 4), INTERVAL_LEVELS),
    define_ideal(
        "spread by region",
        lambda columns: stats.norm(10 * columns["x"], np.where(columns["region"] == "rural", 9, 4)),
        QUANTILE_LEVELS,
    ),
    define_ideal(
        "skewed, bounds only", lambda columns: stats.lognorm(0.8, scale=np.exp(columns["x"])), (0.05, 0.95), False
    ),
    define_ideal(
        "heavy tails", lambda columns: stats.t(3, 10 * columns["x"], columns["age"] / 10), QUANTILE_LEVELS, False
    ),
    define_ideal("counts", lambda columns: stats.poisson(np.exp(1 + columns["x"] / 2)), INTERVAL_LEVELS),
    define_narrow("narrow everywhere", lambda columns: 0.5, ""),
    define_narrow("narrow in a region", lambda columns: columns["region"] == "rural", "region"),
    define_narrow("narrow over 65", lambda columns: columns["age"] >= 65, "age", QUANTILE_LEVELS),
]


def run_trials(scenario, size, run_count):
    """Return the outcomes of `run_count` samples: any error if the model is ideal, and otherwise the right finding."""
    outcomes = defaultdict(list)
    for run in range(run_count):
        rng = np.random.default_rng([*scenario.name.encode(), size, run])
        sample = scenario.draw(rng, size, scenario.max_strength)
        findings = calipers.evaluate(sample.frame, **sample.options).findings
        errors = [finding for finding in findings if finding.severity == "error"]
        first = next((finding for finding in errors if finding.code == "interval_coverage"), None)
        outcomes["any error"].append(bool(errors))
        outcomes["interval_coverage"].append(bool(first))
        if not scenario.is_ideal:
            outcomes["right columns"].append(bool(first) and set(first.columns) == scenario.columns)
            outcomes["gain above 0"].append(bool(first) and first.gain.low > 0)
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--only", choices=["ideal", "faults"])
    arguments = parser.parse_args()
    for scenario in SCENARIOS:
        for size in arguments.sizes if arguments.only != ("faults" if scenario.is_ideal else "ideal") else ():
            outcomes = run_trials(scenario, size, arguments.runs)
            rates = ", ".join(f"{name} {np.mean(values):.0%}" for name, values in outcomes.items())
            print(f"{scenario.name}, {size:,} rows: {rates}", flush=True)


if __name__ == "__main__":
    main()
