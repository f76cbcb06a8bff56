"""Sampling weights and units."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from calipers.arrays import Array
from calipers.data.columns import Column
from calipers.data.labels import factorize_columns
from calipers.data.rows import Rows
from calipers.partitioned.operations import (
    call_concurrently,
    compute_mean,
    compute_range,
    map_elementwise,
)


def normalize_weights(weight: Array) -> tuple[Array | None, float]:
    """Return `weight` divided by its mean, and that mean. If all its values are equal, return None and 1."""
    (min_weight, max_weight), mean = call_concurrently(
        weight, partial(compute_range, weight), partial(compute_mean, weight)
    )
    return (None, 1.0) if min_weight == max_weight else (map_elementwise(np.divide, weight, mean), float(mean))


def attach_sampling_design[R: Rows](rows: R, columns: Mapping[str, Column]) -> R:
    """Set `rows.weight` and `rows.unit` from `columns`, and return `rows`."""
    if "weight" in columns:
        weight = columns["weight"].to_floats()
        if weight.min() <= 0:  # a text column, which `select_rows` could not check
            columns["weight"].raise_input_error(weight <= 0, "is not positive", "Give weights as numbers.")
        rows.weight, _ = normalize_weights(weight)
    if "unit" in columns:
        unit = factorize_columns(columns["unit"])[0]
        rows.unit = unit.codes if len(unit.labels) < len(rows) else None
    return rows
