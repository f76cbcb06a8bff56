"""Seeded truths and model outputs. Each `make_*` function takes a random generator `rng` and a row count `size`."""

import numpy as np

from benchmarks.harness import limit_rows


def bind_size(make_input, size, **options):
    return lambda rng: make_input(rng, size=limit_rows(size), **options)


def transform_input(make_input, transform):
    """Return an input generator that applies `transform` to the arrays from `make_input`."""
    return lambda rng, size: transform(*make_input(rng, size))


def make_scores(rng, size, positive_rate=0.3):
    truth = (rng.random(size) < positive_rate).astype(np.int64)
    return truth, 1 / (1 + np.exp(-rng.normal(1.5 * truth - 1)))


def make_labels(rng, size, class_count=2):
    truth = rng.permutation(size) % class_count
    return truth, np.where(rng.random(size) < 0.7, truth, rng.integers(0, class_count, size))


def make_class_scores(rng, size, class_count=5):
    truth = rng.integers(0, class_count, size)
    odds = np.exp(rng.normal(size=(size, class_count)))
    odds[np.arange(size), truth] *= 5
    return truth, odds / odds.sum(1, keepdims=True)


def make_label_sets(rng, size):
    truth = (rng.random((size, 5)) < 0.3).astype(np.int8)
    return truth, truth ^ (rng.random(truth.shape) < 0.1)


def make_label_lists(rng, size, label_count=10_000):
    """Return Polars lists of three labels a row, of which the prediction has about two right."""
    import polars as pl

    truth = rng.integers(0, label_count, (size, 3))
    prediction = np.where(rng.random(truth.shape) < 0.7, truth, rng.integers(0, label_count, truth.shape))
    return [pl.Series(labels).arr.to_list() for labels in (truth, prediction)]


def make_regression(rng, size):
    truth = rng.normal(100, 15, size)
    return truth, truth + rng.normal(0, 5, size)


def make_points(rng, size):
    cluster = rng.integers(0, 8, size)
    return rng.normal(size=(size, 8)) + 3 * np.eye(8)[cluster], cluster


def convert_to_text_labels(*codes):
    import pandas as pd

    names = pd.Series([f"class {k}" for k in range(codes[0].max() + 1)])
    return [names.take(column).reset_index(drop=True) for column in codes]


def make_group_columns(rng, size, cardinalities):
    """Return a frame of string columns. `cardinalities` maps each column name to its number of distinct values."""
    import polars as pl

    return pl.DataFrame(
        {
            name: pl.Series([f"{name} {k}" for k in range(count)])[rng.integers(0, count, size)]
            for name, count in cardinalities.items()
        }
    )
