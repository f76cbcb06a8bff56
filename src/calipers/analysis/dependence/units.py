"""Give every row its unit, from the units of the sample."""

import numpy as np
import polars as pl

from calipers.analysis.dependence.candidates import Candidate
from calipers.analysis.dependence.sample import DependenceSample
from calipers.arrays import Array
from calipers.data.binning import get_binning_values
from calipers.partitioned.operations import get_row_offset, map_elementwise, persist_partitions

_BUCKET_COUNT = 2**17


def _slice_codes(values: Array, start: int, codes: Array) -> Array:
    return codes[start : start + len(values)]


def _hash_entities(series: pl.Series, start: int) -> Array:
    """Return the bucket of each entity of `series`, whose first row has the index `start`. Nulls are spread evenly."""
    keys = series.fill_nan(None) if series.dtype.is_float() else series
    hashes = (keys if keys.dtype.is_numeric() else keys.cast(pl.String)).hash().to_numpy()
    row_indices = np.arange(start, start + len(keys), dtype=np.uint64)
    return (np.where(keys.is_null().to_numpy(), row_indices, hashes) % _BUCKET_COUNT).astype(np.int32)


def _assign_time_blocks(series: pl.Series, edges: Array) -> Array:
    return edges.searchsorted(get_binning_values(series), "right").astype(np.int32)


def encode_units(sample: DependenceSample, candidate: Candidate) -> Array:
    """Return the unit code of every row. The codes are the same in memory and for any partitioning."""
    evaluation = sample.evaluations[-1]
    if sample.is_complete:
        values = evaluation.rows.first_array
        return persist_partitions(map_elementwise(_slice_codes, values, get_row_offset(values), candidate.codes))
    column = evaluation.dataset.get_column(candidate.column)
    if candidate.periods is None:
        return persist_partitions(map_elementwise(_hash_entities, column, get_row_offset(column)))
    starts = np.full(candidate.codes.max() + 1, np.inf)
    np.fmin.at(starts, candidate.codes, get_binning_values(sample.get_column(candidate.column)))
    return persist_partitions(map_elementwise(_assign_time_blocks, column, starts[1:]))
