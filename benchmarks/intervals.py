"""The benchmark of the weighted interval score against scoringrules, which uses Numba."""

from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.harness import Benchmark

SERIES_COUNT, STEP_COUNT = 100_000, 28
LEVELS = np.arange(1, 10) / 10


def make_quantiles(rng):
    truth, center = rng.normal(size=(2, SERIES_COUNT, STEP_COUNT))
    return truth, center[..., None] + np.linspace(-1, 1, len(LEVELS))


def prepare_calipers(truth, quantiles):
    return partial(import_module("calipers.metrics").wis, truth, quantiles, levels=LEVELS)


def prepare_scoringrules(truth, quantiles):
    scoringrules = import_module("scoringrules")
    scoringrules.set_config(numba=True)  # its NumPy implementation gives another value
    median, lower, upper = map(np.ascontiguousarray, (quantiles[..., 4], quantiles[..., :4], quantiles[..., :4:-1]))
    return lambda: scoringrules.weighted_interval_score(truth, median, lower, upper, 2 * LEVELS[:4]).mean()


BENCHMARKS = [
    Benchmark(
        "Weighted interval score, 100,000 series x 28 steps x 9 quantiles",
        make_quantiles,
        prepare_calipers,
        {"scoringrules": prepare_scoringrules},
        2,
    )
]
