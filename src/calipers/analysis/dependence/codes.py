"""Dense integer codes of a column's values."""

import numpy as np
import polars as pl

from calipers.arrays import Array

_MAX_TABLE_RATIO = 4  # integers whose range is within this multiple of their count are ranked without sorting


def _rank_integers(values: Array) -> Array:
    low, high = int(values.min()), int(values.max())
    if high - low > _MAX_TABLE_RATIO * len(values):
        return np.unique(values, return_inverse=True)[1]
    offsets = (values - low if values.itemsize == 8 else values.astype(np.intp) - low).astype(np.intp, copy=False)
    return (np.cumsum(np.bincount(offsets) > 0) - 1)[offsets]


def _rank_present_values(series: pl.Series) -> Array:
    if not (series.dtype.is_numeric() or series.dtype.is_temporal()):
        text = series.cast(pl.String)
        return text.cast(pl.Enum(text.unique().sort())).to_physical().to_numpy().astype(np.intp)
    if series.dtype.is_temporal() or (series.dtype.is_integer() and series.dtype not in (pl.Int128, pl.UInt128)):
        return _rank_integers(series.to_physical().to_numpy())
    return series.rank("dense").to_numpy().astype(np.intp) - 1


def rank_values(series: pl.Series) -> Array:
    """Return the index of each value of `series` among its sorted distinct values. Each null has its own code."""
    if not series.has_nulls():
        return _rank_present_values(series)
    codes, is_null = np.full(len(series), -1), series.is_null().to_numpy()
    if not is_null.all():
        codes[~is_null] = _rank_present_values(series.drop_nulls())
    codes[is_null] = codes.max() + 1 + np.arange(series.null_count())
    return codes


def intersect_codes(codes: Array, other_codes: Array) -> Array:
    """Return a code for each combination of `codes` and `other_codes` that occurs."""
    return _rank_integers(codes * (other_codes.max() + 1) + other_codes)
