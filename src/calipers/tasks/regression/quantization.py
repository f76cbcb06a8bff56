"""Round row values to a coarse grid, so that a report holds none of them exactly."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from calipers.arrays import Array

# A plot is about 400 pixels wide and a marker is 4, so 150 to 375 grid cells are visually lossless.
PLOT_CELL_COUNT = 150
_EDGE_CELL_COUNT = 10
_MIN_STEP = 1e-300


def compute_step(low: float, high: float, cell_count: int) -> float:
    """Return the largest step of 1, 2 or 5 times a power of ten that divides `low` to `high` into `cell_count` cells.

    A range without width is treated as the range from 0 to its value.
    """
    magnitude = max(abs(low), abs(high))
    width = high / cell_count - low / cell_count if high - low > 1e-13 * magnitude else magnitude / cell_count
    width = max(width, _MIN_STEP)
    power = 10.0 ** math.floor(math.log10(width))
    return power * max(factor for factor in (1, 2, 5) if factor == 1 or factor * power <= width)


def _remove_float_noise(values: Array) -> Array:
    return np.array([float(f"{value:.15g}") + 0.0 for value in values.tolist()])


def _round_to_step(values: Array, step: float, rounding: Callable[[Array], Array] = np.round) -> Array:
    return _remove_float_noise(rounding(np.round(values / step, 6)) * step)


def quantize_points(truth: Array, prediction: Array) -> tuple[Array, Array]:
    """Return the truth and the prediction of each point at the resolution of the plots, sorted by prediction.

    The prediction and the error each have their own grid, since they are the axes of the residual plot.
    """
    prediction, error = (
        _round_to_step(values, compute_step(float(values.min()), float(values.max()), PLOT_CELL_COUNT))
        for values in (prediction, prediction - truth)
    )
    order = np.lexsort([error, prediction])
    return _remove_float_noise(prediction - error)[order], prediction[order]


def quantize_edges(low: float, quantiles: Array, high: float) -> Array:
    """Return round, increasing bin edges near `quantiles`, from at most `low` to at least `high`."""
    edges = np.unique([low, *quantiles, high]).tolist()
    steps = [compute_step(*pair, _EDGE_CELL_COUNT) for pair in itertools.pairwise(edges)]
    steps = steps or [compute_step(low, high, PLOT_CELL_COUNT)]
    # A quantile at `high` starts a bin of the rows that tie for the maximum.
    starts = edges if high in quantiles or len(edges) == 1 else edges[:-1]
    lower_edges = [
        _round_to_step(np.array([start]), min(steps[max(index - 1, 0) : index + 1]), np.floor)
        for index, start in enumerate(starts)
    ]
    return np.concatenate([*lower_edges, _round_to_step(np.array([high]), steps[-1], np.ceil)])
