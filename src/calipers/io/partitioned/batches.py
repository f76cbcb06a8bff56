"""Read data that arrives as a sequence of batches: iterators, lists of frames, and lazy Polars or Dask frames."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from calipers.data.table import Table
from calipers.errors import InputError
from calipers.io.partitioned.fragments import SIZE_TOLERANCE, Fragment, group_by_size, make_in_memory_fragment
from calipers.io.partitioned.schemas import unify_schemas
from calipers.io.partitioned.unification import concatenate_fragments
from calipers.io.sources import load_table


def is_dask_collection(data: object) -> bool:
    return type(data).__module__.startswith("dask") and hasattr(data, "to_delayed")


def _is_tabular(data: object) -> bool:
    return hasattr(data, "items") or hasattr(type(data), "columns")


def get_batches(data: Any) -> Iterable[object] | None:
    """Return the batches of `data`, or None if it is not a sequence of tables."""
    if isinstance(data, pl.LazyFrame):
        return data.collect_batches()
    if is_dask_collection(data):
        return (partition.compute() for partition in data.to_delayed())
    if isinstance(data, list | tuple):
        return data if data and all(hasattr(type(batch), "columns") for batch in data) else None
    if _is_tabular(data) or hasattr(data, "__array__") or isinstance(data, str | bytes):
        return None
    return data if isinstance(data, Iterable) else None


def _copy_batch(batch: object, batch_number: int) -> Fragment:
    """Return a fragment with a copy of `batch`, because a training loop may reuse its arrays for the next batch."""
    if not _is_tabular(batch):
        raise InputError(
            f"Batch {batch_number} is a {type(batch).__name__}.",
            "Give each as a DataFrame, or as a dict of columns such as {'label': y, 'score': p}.",
            code="unsupported_data",
            location=f"batch {batch_number}",
        )
    frame = load_table(batch).frame
    # Polars shares the buffers of numeric and temporal NumPy arrays, never those of strings. Gathering copies.
    shared_columns = frame.select(pl.exclude(pl.String, pl.Categorical, pl.Enum, pl.Object))
    copied_columns = shared_columns[np.arange(shared_columns.height)[::-1]].reverse() if shared_columns.width else ()
    return make_in_memory_fragment(Table(frame.with_columns(copied_columns)), f"batch {batch_number}")


def regroup_batches(batches: Iterable[object]) -> Iterator[Table]:
    """Yield the rows of `batches` as tables of at most one partition each."""
    first_fragment: Fragment | None = None
    try:
        fragments = (fragment for fragment in map(_copy_batch, batches, itertools.count(1)) if fragment.row_count)
        for group in group_by_size(fragments):
            if first_fragment is None:
                first_fragment = group[0].drop_data()
            unify_schemas([first_fragment, *group])  # raises a mismatch while the batch numbers are still known
            frame = concatenate_fragments(group, has_file_locations=False).frame
            slice_count = max(1, math.ceil(sum(fragment.size_in_partitions for fragment in group) - SIZE_TOLERANCE))
            yield from map(Table, frame.iter_slices(math.ceil(frame.height / slice_count)))
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The rows cannot be read: {str(error).splitlines()[0]}", code="unreadable_rows") from None
