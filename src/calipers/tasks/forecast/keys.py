"""The keys of a row: codes for its series, and its order among the other rows."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.columns import Column
from calipers.data.ids import get_id_column
from calipers.data.table import Table
from calipers.errors import quote_value

ROW_INDEX = "\x1frow index"  # a name that no column has


def read_series_keys(table: Table, names: Sequence[str]) -> pl.DataFrame:
    """Return the columns `names` of `table` as ids. Raises `InputError` for a missing one."""
    keys = []
    for name in names:
        ids = get_id_column(table, name).alias(name)
        if ids.has_nulls():
            column = Column(f"column {quote_value(name)}", ids, format_row_location=table.format_row_location)
            remedy = "Name the series in every row. If NA or the like is a name, give --keep-na."
            column.raise_input_error(ids.is_null().to_numpy(), "is missing", remedy, "missing_value", "series")
        keys.append(ids if ids.dtype.is_integer() else ids.cast(pl.String))
    return pl.DataFrame(keys)


def _find_run_starts(keys: pl.DataFrame) -> Array:
    is_change = reduce(or_, (column[1:] != column[:-1] for column in keys))
    return np.append(0, is_change.arg_true().to_numpy().astype(np.int64) + 1)


def encode_series(keys: pl.DataFrame, known_keys: pl.DataFrame | None = None) -> tuple[Array, pl.DataFrame]:
    """Return the index of each row of `keys` in `known_keys`, or -1, and `known_keys`.

    By default those are the sorted distinct `keys`. Only the first row of each run of equal keys is looked up.
    """
    starts = _find_run_starts(keys)
    heads = keys[starts]
    if known_keys is None:
        known_keys = heads.unique().sort(keys.columns)
    lookup = known_keys
    if heads.schema != lookup.schema:
        heads, lookup = heads.cast(pl.String), lookup.cast(pl.String)
    if heads.equals(lookup):
        codes = np.arange(len(starts), dtype=np.int32)
    else:
        joined = heads.join(lookup.with_row_index(ROW_INDEX), keys.columns, "left", maintain_order="left")
        codes = joined[ROW_INDEX].cast(pl.Int32).fill_null(-1).to_numpy()
    return np.repeat(codes, np.diff(starts, append=keys.height)), known_keys


def format_series_names(keys: pl.DataFrame) -> pl.Series:
    """Return one name for each row of `keys`, such as "DE / Cases"."""
    return keys.select(pl.concat_str(pl.all(), separator=" / ")).to_series()


def _is_ascending(keys: Sequence[Array]) -> bool:
    first, *others = keys
    if (first[1:] < first[:-1]).any():
        return False
    for index, key in enumerate(others, 1):
        # A key may decrease only where a more significant one changes.
        drops = np.flatnonzero(key[1:] < key[:-1])
        if not np.any([earlier[drops + 1] != earlier[drops] for earlier in keys[:index]], 0).all():
            return False
    return True


def order_rows(*keys: Array) -> Array | slice:
    """Return the stable order of the rows by `keys`, the first most significant. It is a slice if they are sorted."""
    if _is_ascending(keys):
        return slice(None)
    frame = pl.DataFrame({str(index): key for index, key in enumerate(keys)})
    return frame.select(pl.arg_sort_by(frame.columns, maintain_order=True)).to_series().to_numpy()


def mark_changes(*keys: Array) -> Array:
    """Return whether each row differs from the previous one in any of `keys`. The first row does."""
    is_change = np.ones(len(keys[0]), bool)
    np.not_equal(keys[0][1:], keys[0][:-1], out=is_change[1:])
    for key in keys[1:]:
        is_change[1:] |= key[1:] != key[:-1]
    return is_change


def restore_order(values: Array, order: Array | slice) -> Array:
    """Return `values`, which are in the `order` from `order_rows`, in the order of the rows."""
    if isinstance(order, slice):
        return values
    restored = np.empty_like(values)
    restored[order] = values
    return restored


def rank_values(values: Array) -> Array:
    """Return the index of each of the integers `values` among their sorted distinct values."""
    shifted = values - values.min()
    if shifted.max() > 4 * len(values):
        distinct = pl.Series(values).unique().sort().to_numpy()
        return distinct.searchsorted(values)
    return (np.cumsum(np.bincount(shifted) > 0) - 1)[shifted]
