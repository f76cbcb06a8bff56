"""Measure the claims and intervals of `time=`. Run: python -m simulations.periods [RUNS] [FILTER]"""

import sys
from functools import partial
from statistics import NormalDist

import numpy as np

import calipers
from calipers.core.catalog import get_metric
from simulations.coverage import create_evaluator
from simulations.dependence import convert_noise_to_roles, draw_autoregression, draw_evaluation, make_dates

METRIC_NAMES = {"binary": ("roc_auc", "log_loss", "accuracy"), "regression": ("rmse", "mae", "bias")}
DAY_COUNT, CHANGE_DAY = 365, 274  # the last quarter
MAX_DATE_ERROR_DAYS = 30
OVERALL_RUN_FACTOR = 4  # intervals on all rows need no report, so they get this many times the runs


def draw_stable_rows(task, coefficient, day_count, rows_per_day, rng):
    """Return an ideal model's roles, with AR(1) noise by day. A day's several rows share 30% of the variance."""
    days = np.arange(day_count * rows_per_day) // rows_per_day
    noise = draw_autoregression(rng, day_count, coefficient)[days]
    if rows_per_day > 1:
        noise = 0.3**0.5 * noise + 0.7**0.5 * rng.normal(size=len(days))
    return {**convert_noise_to_roles(rng, task, noise), "time": make_dates(days)}


def draw_heavy_tailed_rows(rng):
    roles = convert_noise_to_roles(rng, "regression", rng.standard_t(3, 10 * DAY_COUNT))
    return {**roles, "time": make_dates(np.arange(10 * DAY_COUNT) // 10)}


def draw_scores(rng, compute_auc, compute_prevalence, is_ideal=False, size=30_000):
    """Return binormal scores whose ROC-AUC and prevalence follow the day.

    The scores are probabilities on the first day, and on every day if `is_ideal`.
    """
    days = rng.integers(0, DAY_COUNT, size)
    aucs, prevalences = (np.array([*map(compute, range(DAY_COUNT))]) for compute in (compute_auc, compute_prevalence))
    separations = 2**0.5 * np.array([*map(NormalDist().inv_cdf, aucs)])
    truth = rng.random(size) < prevalences[days]
    signal, known_days = rng.normal(size=size) + separations[days] * truth, days * is_ideal
    separation, prevalence = separations[known_days], prevalences[known_days]
    logits = separation * signal - separation**2 / 2 + np.log(prevalence / (1 - prevalence))
    return {"truth": truth.astype(int), "score": 1 / (1 + np.exp(-logits)), "time": make_dates(days)}


def make_step(before, after, end=DAY_COUNT, start=CHANGE_DAY):
    return lambda day: after if start <= day < end else before


STABLE_SCENARIOS = {
    **{
        f"{task}, AR(1) {coefficient}, {day_count:,} days of {rows_per_day}": partial(
            draw_stable_rows, task, coefficient, day_count, rows_per_day
        )
        for task in METRIC_NAMES
        for coefficient, day_count, rows_per_day in (
            (0, 365, 1),
            (0.5, 365, 1),
            (0.8, 100, 1),
            (0.8, 365, 1),
            (0.8, 2000, 1),
            (0.8, 365, 10),
            (0.5, 30, 100),
        )
    },
    "heavy tails, 365 days of 10": draw_heavy_tailed_rows,
    "3% positives, 30,000 rows": partial(
        draw_scores, compute_auc=make_step(0.86, 0.86), compute_prevalence=make_step(0.03, 0.03)
    ),
}
# By name: the ROC-AUC and the prevalence by day, whether the model is ideal, and the primary metric.
CHANGE_SCENARIOS = {
    "ROC-AUC falls from 0.86 to 0.70": (make_step(0.86, 0.7), make_step(0.03, 0.03), False, "roc_auc"),
    "the same, by the default metric": (make_step(0.86, 0.7), make_step(0.03, 0.03), False, None),
    "ROC-AUC falls from 0.86 to 0.76": (make_step(0.86, 0.76), make_step(0.03, 0.03), False, "roc_auc"),
    "to 0.70, for 45 days": (make_step(0.86, 0.7, CHANGE_DAY + 45), make_step(0.03, 0.03), False, "roc_auc"),
    "to 0.70, gradually over the year": (lambda day: 0.86 - 0.16 * day / 364, make_step(0.03, 0.03), False, "roc_auc"),
    "to 0.70, in an ideal model": (make_step(0.86, 0.7), make_step(0.03, 0.03), True, "roc_auc"),
    "positives fall from 10% to 3%, in an ideal model": (
        make_step(0.86, 0.86),
        make_step(0.1, 0.03),
        True,
        "average_precision",
    ),
}


def has_claim(report):
    return bool(report.change_points) or any(finding.cause == "drift" for finding in report.findings)


def compute_stable_rates(name, run_count, population_size=1_000_000):
    """Return the share of runs with a claim of change, and the lowest coverage of all rows and of periods."""
    rng, task = np.random.default_rng([*name.encode()]), name.partition(",")[0]
    expected = {}
    if task in METRIC_NAMES:
        population = create_evaluator(convert_noise_to_roles(rng, task, rng.normal(size=population_size)))
        expected = {metric: float(population.compute_metric(get_metric(metric))) for metric in METRIC_NAMES[task]}
    reports = [calipers.evaluate(**STABLE_SCENARIOS[name](rng), metrics=[*expected] or None) for _ in range(run_count)]

    def compute_lowest_coverage(entries):
        """Return the lowest coverage among the metrics, over the `entries` that have an interval."""
        coverages = []
        for metric, value in expected.items():
            estimates = [entry[metric] for entry in entries if not np.isnan(entry[metric].low)]
            coverages.append(np.mean([estimate.low <= value <= estimate.high for estimate in estimates]))
        return min(coverages, default=np.nan)

    def estimate_overall():
        evaluation = draw_evaluation(lambda rng, size: (STABLE_SCENARIOS[name](rng), {}), rng, None)
        return evaluation.evaluator.estimate_metrics([*map(get_metric, expected)])

    overall = [estimate_overall() for _ in range(OVERALL_RUN_FACTOR * run_count if expected else 0)]
    periods = [period.metrics for report in reports for period in report.periods]
    return np.mean([*map(has_claim, reports)]), compute_lowest_coverage(overall), compute_lowest_coverage(periods)


def compute_change_rates(name, run_count):
    """Return the shares of runs with a change point, with the first dated, with one drift error and with several."""
    compute_auc, compute_prevalence, is_ideal, metric = CHANGE_SCENARIOS[name]
    rng, outcomes = np.random.default_rng([*name.encode()]), []
    for _ in range(run_count):
        report = calipers.evaluate(**draw_scores(rng, compute_auc, compute_prevalence, is_ideal), metrics=metric)
        errors = [np.datetime64(change.time) - make_dates(np.array(CHANGE_DAY)) for change in report.change_points]
        is_dated = bool(errors) and abs(errors[0].astype(int)) <= MAX_DATE_ERROR_DAYS
        is_dated = np.nan if "gradually" in name else is_dated
        drifts = [finding for finding in report.findings if (finding.cause, finding.severity) == ("drift", "error")]
        outcomes.append((bool(errors), is_dated, len(drifts) == 1, len(drifts) > 1))
    return tuple(np.mean(outcomes, 0))


def main(run_count=200, name_filter=""):
    tables = (
        ("stable", STABLE_SCENARIOS, compute_stable_rates, ["Claims", "Coverage, all rows", "Coverage, periods"]),
        ("change", CHANGE_SCENARIOS, compute_change_rates, ["Found", "Dated", "One error", "Several errors"]),
    )
    for kind, scenarios, compute_rates, columns in tables:
        print(f"\n| Scenario | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
        for name in scenarios:
            if name_filter in f"{kind}: {name}":
                cells = ("–" if np.isnan(rate) else f"{rate:.1%}" for rate in compute_rates(name, int(run_count)))
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
