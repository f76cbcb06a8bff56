"""Measure how often comparisons and fairness checks raise an error: on equal models and groups, and on real gaps.

Run: python -m simulations.regressions [RUNS] [FILTER]
"""

import sys
from collections import defaultdict
from contextlib import ExitStack

import numpy as np
import polars as pl

from calipers.analysis.comparison import create_comparison_section, create_paired_evaluations
from calipers.analysis.fairness import compute_fairness_section
from calipers.analysis.pipeline import create_evaluation
from calipers.ingestion.alignment import align_datasets, resolve_model_sources
from calipers.ingestion.prepare import prepare_dataset
from calipers.io.partitioned.opening import open_table
from calipers.settings import CompareSettings, Settings

SLICE_CONDITIONS = {"region": "d"}


def make_columns(rng, size):
    return {
        "region": rng.choice(list("abcd"), size, p=[0.4, 0.3, 0.2, 0.1]),
        "plan": rng.choice(list("xyz"), size),
        "age": rng.integers(18, 90, size),
    }


def _compute_sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def draw_models(rng, size, model_count=2, kind="binary", slice_noise=0.0, has_units=False):
    """Return a table for each of `model_count` equal models. The last has `slice_noise` more in `SLICE_CONDITIONS`."""
    columns, signal = make_columns(rng, size), rng.normal(0, 1.5, size) - (4 if kind == "rare" else 0)
    truth = signal + rng.standard_t(4, size) if kind == "regression" else rng.random(size) < _compute_sigmoid(signal)
    if has_units:
        columns["customer"] = np.arange(size) // 20
        columns["region"] = np.repeat(columns["region"][: size // 20], 20)
    tables = {}
    for index in range(model_count):
        output = signal + rng.normal(0, 0.7, size)
        if has_units:
            output += np.repeat(rng.normal(0, 0.7, size // 20), 20)
        if index == model_count - 1:
            output += slice_noise * (columns["region"] == "d") * rng.normal(size=size)
        outputs = {"prediction": output} if kind == "regression" else {"score": _compute_sigmoid(output)}
        tables[f"v{index + 1}"] = pl.DataFrame({"truth": truth, **outputs, **columns})
    return tables


def compare_tables(tables, **options):
    """Return the evaluations of `tables` and their comparison section, without the rest of a report."""
    settings = CompareSettings(**options)
    with ExitStack() as stack:
        evaluations = create_paired_evaluations(
            align_datasets(resolve_model_sources(tables, settings, stack), settings)
        )
    return evaluations, create_comparison_section(evaluations)(list(evaluations.values())[-1])


def make_equal_models_scenario(size, model_count, kind="binary", has_units=False, **options):
    def run_trials(rng, run_count):
        for _ in range(run_count):
            tables = draw_models(rng, size, model_count, kind, has_units=has_units)
            _, section = compare_tables(tables, slices=["plan"], unit="customer" if has_units else None, **options)
            yield {"error": any(finding.code != "cannot_tell" for finding in section.findings)}

    return run_trials


def make_worse_slice_scenario(size, kind, slice_noise, metric):
    """Return a scenario that yields whether the slice is found, and if so whether its gain covers the true gain."""

    def run_trials(rng, run_count):
        evaluations, _ = compare_tables(draw_models(rng, 1_000_000, 2, kind, slice_noise), metrics=metric, search=False)
        # Outside the slice the models are equal, so the true gain of the slice is their whole difference.
        before, after = (float(model.evaluator.compute_metric(model.primary_metric)) for model in evaluations.values())
        for _ in range(run_count):
            _, section = compare_tables(draw_models(rng, size, 2, kind, slice_noise), metrics=metric)
            gains = [finding.gain for finding in section.findings if finding.where == SLICE_CONDITIONS]
            yield {"found": bool(gains)}
            if gains:
                yield {"gain covered": gains[0] is not None and gains[0].low <= abs(after - before) <= gains[0].high}

    return run_trials


def make_equal_groups_scenario(size, protected, kind="binary", has_units=False):
    def run_trials(rng, run_count):
        settings = Settings(protected=protected, unit="customer" if has_units else None)
        for _ in range(run_count):
            table = draw_models(rng, size, 1, kind, has_units=has_units)["v1"]
            with open_table(table, settings) as opened_table:
                evaluation = create_evaluation(prepare_dataset(table, settings, opened_table), settings)
                yield {"disparity": bool(compute_fairness_section(evaluation).findings)}

    return run_trials


SCENARIOS = {
    "equal models: 2, accuracy": make_equal_models_scenario(2000, 2, metrics="accuracy"),
    "equal models: 3, accuracy": make_equal_models_scenario(2000, 3, metrics="accuracy"),
    "equal models: 10, accuracy": make_equal_models_scenario(2000, 10, metrics="accuracy"),
    "equal models: 2, RMSE": make_equal_models_scenario(2000, 2, "regression", metrics="rmse"),
    "equal models: 10, RMSE": make_equal_models_scenario(2000, 10, "regression", metrics="rmse"),
    "equal models: 2, rare positives": make_equal_models_scenario(2000, 2, "rare", metrics="average_precision"),
    "equal models: 2, macro F1": make_equal_models_scenario(2000, 2, "rare", metrics="f1_macro"),
    "equal models: 2, costs": make_equal_models_scenario(2000, 2, "rare", threshold="cost:fp=1,fn=20"),
    "equal models: 2, recall of 0.8": make_equal_models_scenario(2000, 2, "rare", threshold="recall=0.8"),
    "equal models: 2, 100 units of 20": make_equal_models_scenario(2000, 2, has_units=True, metrics="accuracy"),
    "worse slice: accuracy": make_worse_slice_scenario(5000, "binary", 4.0, "accuracy"),
    "worse slice: RMSE": make_worse_slice_scenario(5000, "regression", 1.5, "rmse"),
    "worse slice: average precision": make_worse_slice_scenario(5000, "rare", 4.0, "average_precision"),
    "equal groups: 1 column": make_equal_groups_scenario(2000, ["plan"]),
    "equal groups: 2 columns": make_equal_groups_scenario(2000, ["plan", "region"]),
    "equal groups: 200 rows": make_equal_groups_scenario(200, ["region"]),
    "equal groups: rare positives": make_equal_groups_scenario(2000, ["region"], "rare"),
    "equal groups: regression": make_equal_groups_scenario(2000, ["plan"], "regression"),
    "equal groups: 100 units of 20": make_equal_groups_scenario(2000, ["region"], has_units=True),
}


def compute_rates(name, run_count):
    outcomes = defaultdict(list)
    for outcome in SCENARIOS[name](np.random.default_rng(list(name.encode())), run_count):
        for event, occurred in outcome.items():
            outcomes[event].append(occurred)
    return {event: float(np.mean(values)) for event, values in outcomes.items()}


def main(run_count=1000, name_filter=""):
    print("| Scenario | Rate |\n|---|---|")
    for name in SCENARIOS:
        if name_filter in name:
            rates = ", ".join(f"{event} {rate:.1%}" for event, rate in compute_rates(name, int(run_count)).items())
            print(f"| {name} | {rates} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
