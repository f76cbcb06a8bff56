"""Detect changes to the caller's arrays, whose memory an evaluation shares to avoid a copy."""

from collections.abc import Hashable

import numpy as np
import polars as pl
from xxhash import xxh3_64

from calipers.analysis.list_digests import compute_list_digest, is_list_column
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.errors import InputError

_CHUNK_SIZE = 2**16


def _update_checksum(checksum: xxh3_64, values: Array) -> None:
    for chunk in np.nditer(values, ["external_loop", "buffered", "zerosize_ok"], buffersize=_CHUNK_SIZE):
        checksum.update(np.ascontiguousarray(chunk).data)


def _may_share_memory(dtype: pl.DataType | pl.datatypes.DataTypeClass) -> bool:
    """Return whether `dtype` holds numbers or timestamps. Polars copies strings and objects from NumPy."""
    if isinstance(dtype, pl.List | pl.Array):
        return _may_share_memory(dtype.inner)
    return dtype.is_numeric() or dtype.is_temporal()


def compute_input_checksum(evaluation: Evaluation, *, uses_cache: bool = True) -> int:
    """Return a checksum of the values in `evaluation` and its other models that the caller can still modify.

    With `uses_cache`, it reuses the digests that the data hash computed.
    """
    checksum = xxh3_64()
    for model_evaluation in (evaluation, *evaluation.other_models.values()):
        dataset = model_evaluation.dataset
        if dataset.table.path and not dataset.value_inputs and not dataset.groupings.added_columns:
            continue  # every value was read from a file
        for values in model_evaluation.rows.row_arrays.values():
            _update_checksum(checksum, values)
        cache: dict[Hashable, bytes] = model_evaluation.rows.cache if uses_cache else {}
        for column in dataset.table.frame:
            if not _may_share_memory(column.dtype):
                continue
            if is_list_column(column):
                checksum.update(compute_list_digest(column, cache))
            elif column.dtype.is_float() and not column.has_nulls():
                _update_checksum(checksum, column.to_numpy())
            else:
                _update_checksum(checksum, column.hash().to_numpy())
    return checksum.intdigest()


def check_input_unchanged(evaluation: Evaluation, expected_checksum: int) -> None:
    if compute_input_checksum(evaluation, uses_cache=False) != expected_checksum:
        raise InputError(
            "An input array was modified after the evaluation, so its rows no longer match the report.",
            "Evaluate again, and pass a copy of any array that you will modify.",
            code="input_modified",
        )
