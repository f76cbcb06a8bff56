"""Seeded predictions for every task, with columns to slice, weight and group by."""

from typing import NamedTuple

import numpy as np
import polars as pl

from simulations import scenarios

WORDS = ["boat", "tide", "net", "pier", "gull", "rope", "sail", "mast", "fog", "buoy", "crew", "deck", "keel", "oar"]


class TaskSample(NamedTuple):
    frame: pl.DataFrame
    options: dict  # what `evaluate` needs beside the frame


def make_binary_columns(rng, noise, truth_rng):
    signal = truth_rng.normal(size=len(noise))
    truth = (truth_rng.random(len(noise)) < 1 / (1 + np.exp(-2 * signal))).astype(int)
    return {"label": truth, "score": (1 / (1 + np.exp(-2 * signal - rng.normal(0, noise)))).round(3)}, {}


def make_multiclass_columns(rng, noise, truth_rng):
    names, truth = np.array(["cat", "dog", "eel"]), truth_rng.integers(0, 3, len(noise))
    odds = np.exp(2 * np.eye(3)[truth] + rng.normal(0, noise[:, None], (len(noise), 3)))
    scores = odds / odds.sum(1, keepdims=True)
    return {"label": names[truth], **{f"prob_{name}": scores[:, k] for k, name in enumerate(names)}}, {}


def make_multilabel_columns(rng, noise, truth_rng):
    columns = {}
    for name in ("art", "food", "news"):
        truth, score = make_binary_columns(rng, noise, truth_rng)[0].values()
        columns |= {f"{name}_true": truth, f"{name}_proba": score}
    return columns, {}


def make_regression_columns(rng, noise, truth_rng):
    truth = truth_rng.normal(50, 10, len(noise)).round(2)
    return {"actual": truth, "predicted": (truth + rng.normal(0, 3 * noise)).round(2)}, {}


def make_forecast_columns(rng, noise, truth_rng):
    """Return forecasts of up to 40 series, with a history that ends before the first time."""
    series_count = min(40, len(noise) // 2)
    times, series = np.divmod(np.arange(len(noise)), series_count)
    truth = (50 + series + truth_rng.normal(0, 10, len(noise))).round(2)
    past_times, past_series = np.divmod(np.arange(12 * series_count), series_count)
    past_values = 50 + past_series + truth_rng.normal(0, 10, len(past_series))
    history = pl.DataFrame({"unique_id": past_series, "ds": past_times - 12, "y": past_values})
    prediction = (truth + rng.uniform(-5 * noise, 5 * noise)).round(2)
    return {"unique_id": series, "ds": times, "y": truth, "yhat": prediction}, {"history": history}


def make_clustering_columns(rng, noise, truth_rng):
    truth = truth_rng.integers(0, 3, len(noise))
    points = truth_rng.normal(size=(len(noise), 2)) + 4 * np.eye(3)[truth, :2]
    clusters = np.where(rng.random(len(noise)) < 0.15 * noise, rng.integers(0, 3, len(noise)), (truth + 1) % 3)
    return {"label": truth, "cluster": clusters, "x1": points[:, 0], "x2": points[:, 1]}, {"features": ["x1", "x2"]}


def make_text_columns(rng, noise, truth_rng):
    references = truth_rng.choice(WORDS, (len(noise), 9))
    predictions = np.where(rng.random(references.shape) < 0.2 * noise[:, None], "the", references)
    return {"reference": list(map(" ".join, references)), "prediction": list(map(" ".join, predictions))}, {}


def make_rating_columns(rng, noise, truth_rng):
    quality = truth_rng.uniform(2, 5, len(noise)) - 0.8 * (noise > noise.min())
    person = np.where(truth_rng.random(len(noise)) < 0.5, quality.round(), np.nan)
    ratings = np.clip(quality - abs(rng.normal(0, noise)), 1, 5).round()
    return {"rating": ratings, "person": pl.Series(person, nan_to_null=True)}, {"rating": "rating", "rater": "person"}


COLUMN_FACTORIES = {
    "binary": make_binary_columns,
    "multiclass": make_multiclass_columns,
    "multilabel": make_multilabel_columns,
    "regression": make_regression_columns,
    "clustering": make_clustering_columns,
    "text": make_text_columns,
    "rating": make_rating_columns,
    "forecast": make_forecast_columns,
}


def make_sample(task, row_count=320, noise=0.7, seed=0):
    """Return one model's predictions. Models with the same `seed` share the truth, and all are worst in the south."""
    truth_rng = np.random.default_rng(seed)
    shared = {
        "row_id": np.arange(row_count),
        "region": truth_rng.choice(["north", "south", "west"], row_count),
        "gender": truth_rng.choice(["f", "m"], row_count),
        "age": truth_rng.integers(18, 80, row_count),
        "w": truth_rng.uniform(0.5, 2, row_count).round(2),
        "site": np.arange(row_count) // 4,
    }
    row_noise = noise * np.where(shared["region"] == "south", 3, 1)
    rng = np.random.default_rng([seed, round(noise * 100)])
    columns, options = COLUMN_FACTORIES[task](rng, row_noise, truth_rng)
    return TaskSample(pl.DataFrame(columns | shared), options)


def list_samplers():
    """Return a sampler of roles for each task with numeric rows, both plain and with units and weights."""
    samplers = [
        scenarios.make_binary_sampler(),
        scenarios.make_multiclass_sampler(),
        scenarios.make_multilabel_sampler(),
        scenarios.make_regression_sampler(),
        scenarios.make_clustering_sampler(),
    ]
    return [*samplers, *(scenarios.add_weights(scenarios.add_units(sampler)) for sampler in samplers)]
