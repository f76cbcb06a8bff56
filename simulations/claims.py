"""Measure how often a weak slice or a gap is reported. Run: python -m simulations.claims [RUNS] [FILTER]"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import calipers
from simulations.scenarios import (
    add_units,
    add_weights,
    make_binary_sampler,
    make_clustering_sampler,
    make_multiclass_sampler,
    make_multilabel_sampler,
    make_regression_sampler,
)

METRIC_BY_TASK = {
    "binary": "accuracy",
    "multiclass": "accuracy",
    "multilabel": "hamming_loss",
    "regression": "mae",
    "clustering": "ari",
}


def make_noise_columns(rng, size, unit=None):
    """Return six columns that are independent of the errors. If `unit` is given, three are constant in each unit."""
    broadcast_to_units = (lambda values: values) if unit is None else (lambda values: values[unit])
    return {
        "region": broadcast_to_units(rng.choice(list("abcde"), size)),
        "store": broadcast_to_units(rng.integers(0, 40, size).astype(str)),
        "age": broadcast_to_units(rng.integers(18, 90, size)),
        "plan": rng.choice(list("xyz"), size, p=[0.7, 0.25, 0.05]),
        "spend": rng.lognormal(size=size),
        "visits": rng.poisson(2, size),
    }


def threshold_scores(draw_sample):
    def draw_labels(rng, size):
        sample = draw_sample(rng, size)
        return {**sample, "prediction": (sample["score"] >= 0.5).astype(int), "score": None}

    return draw_labels


def make_null_slice_scenario(draw_sample, task, size=2000, **options):
    def run_trial(rng):
        roles = draw_sample(rng, size)
        data = make_noise_columns(rng, size, roles.get("unit"))
        report = calipers.evaluate(data, **{**roles, "task": task}, metrics=METRIC_BY_TASK[task], **options).to_dict()
        return {"a weak slice": bool(report["weak_slices"]) or any(entry["weak"] for entry in report["slices"])}

    return run_trial


def run_weak_slice_trial(rng, size=20_000):
    """Return whether the search finds a two-condition slice with 2% of the rows and an error rate of 15% against 5%."""
    data = make_noise_columns(rng, size)
    slice_mask = (data["region"] == "b") & (data["age"] >= 83)
    truth = rng.integers(0, 2, size)
    prediction = truth ^ (rng.random(size) < np.where(slice_mask, 0.15, 0.05))
    report = calipers.evaluate(data, truth=truth, prediction=prediction, metrics="accuracy")
    reported_row_sets = [set(report.errors(entry["where"])["row"]) for entry in report.to_dict()["weak_slices"]]
    error_rows = set(np.flatnonzero(slice_mask & (truth != prediction)))
    return {
        "the planted slice": any(len(rows & error_rows) > 0.5 * len(rows | error_rows) for rows in reported_row_sets)
    }


def make_null_gap_scenario(draw_sample, group_count, size=2000, unequal_rates=False):
    def run_trial(rng):
        roles = draw_sample(rng, size)
        group_weights = np.geomspace(1, 0.1, group_count)
        group = rng.choice(group_count, size, p=group_weights / group_weights.sum())
        if "unit" in roles:
            group = group[roles["unit"]]
        if unequal_rates:  # the group stays conditionally independent of the score, given the truth
            group = np.where((roles["truth"] == 1) & (rng.random(size) < 0.4), 0, group)
        task = "binary" if "score" in roles else "regression"
        report = calipers.evaluate(**roles, protected={"group": group.astype(str)}, metrics=METRIC_BY_TASK[task])
        gaps = report.to_dict()["fairness"][0]["gaps"]
        null_gap_names = (
            ("equal_opportunity_difference", "fpr_difference", "equalized_odds_difference") if unequal_rates else gaps
        )
        return {name: gaps[name]["distinguishable"] for name in null_gap_names}

    return run_trial


REQUESTED_SLICES = {"slices": ["region", "store", "age", "region,plan"]}
SCENARIOS = {
    "no weak slice: binary scores": make_null_slice_scenario(make_binary_sampler(), "binary"),
    "no weak slice: binary labels, 3% errors": make_null_slice_scenario(
        threshold_scores(make_binary_sampler(auc=0.996)), "binary"
    ),
    "no weak slice: 5% positives": make_null_slice_scenario(make_binary_sampler(rate=0.05, auc=0.93), "binary"),
    "no weak slice: 200 rows": make_null_slice_scenario(make_binary_sampler(), "binary", 200),
    "no weak slice: weights": make_null_slice_scenario(add_weights(make_binary_sampler()), "binary"),
    "no weak slice: 100 units of 20": make_null_slice_scenario(add_units(make_binary_sampler()), "binary"),
    "no weak slice: three conditions": make_null_slice_scenario(make_binary_sampler(), "binary", depth=3),
    "no weak slice: multiclass": make_null_slice_scenario(make_multiclass_sampler(), "multiclass"),
    "no weak slice: multilabel": make_null_slice_scenario(make_multilabel_sampler(), "multilabel"),
    "no weak slice: regression": make_null_slice_scenario(make_regression_sampler(), "regression"),
    "no weak slice: regression, very heavy tails": make_null_slice_scenario(
        make_regression_sampler("heavy"), "regression"
    ),
    "no weak slice: regression, 100 units of 20": make_null_slice_scenario(
        add_units(make_regression_sampler()), "regression"
    ),
    "no weak slice: clustering": make_null_slice_scenario(make_clustering_sampler(), "clustering"),
    "no weak slice: 65 named slices": make_null_slice_scenario(
        make_binary_sampler(), "binary", search=False, **REQUESTED_SLICES
    ),
    "no weak slice: 65 named slices, units": make_null_slice_scenario(
        add_units(make_binary_sampler()), "binary", search=False, **REQUESTED_SLICES
    ),
    "planted slice": run_weak_slice_trial,
    "no gap: 2 groups": make_null_gap_scenario(make_binary_sampler(rate=0.3), 2),
    "no gap: 40 groups": make_null_gap_scenario(make_binary_sampler(rate=0.3), 40),
    "no gap: 5 groups, unequal base rates": make_null_gap_scenario(
        make_binary_sampler(rate=0.3), 5, unequal_rates=True
    ),
    "no gap: 5 groups, weights": make_null_gap_scenario(add_weights(make_binary_sampler(rate=0.3)), 5),
    "no gap: 3 groups, 100 units of 20": make_null_gap_scenario(add_units(make_binary_sampler(rate=0.3)), 3),
    "no gap: regression, 2 groups": make_null_gap_scenario(make_regression_sampler("laplace"), 2),
    "no gap: regression, 40 groups": make_null_gap_scenario(make_regression_sampler("laplace"), 40),
}


def compute_claim_rates(name, run_count):
    rng, claim_counts = np.random.default_rng(list(name.encode())), Counter()
    for _ in range(run_count):
        claim_counts.update({claim: int(is_claimed) for claim, is_claimed in SCENARIOS[name](rng).items()})
    return {claim: count / run_count for claim, count in claim_counts.items()}


def main(run_count=400, name_filter=""):
    names = [name for name in SCENARIOS if name_filter in name]
    print("| Scenario | Commonest claim | Made in |\n|---|---|---|")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name, result in zip(
            names, pool.map(compute_claim_rates, names, [int(run_count)] * len(names)), strict=True
        ):
            claim = max(result, key=result.get)
            print(f"| {name} | {claim} | {result[claim]:.1%} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
