"""Decode, match and hash label codes."""

from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.label_sets import count_by_row, find_cells, has_label, sum_by_row, to_dense
from calipers.data.labels import LabelMatcher
from calipers.data.rows import Label
from calipers.partitioned.operations import map_elementwise


def _build_label_series(labels: tuple[Label, ...]) -> pl.Series:
    return pl.Series(labels if len(set(map(type, labels))) == 1 else list(map(str, labels)))


def decode_labels(codes: Array, labels: tuple[Label, ...]) -> pl.Series:
    """Return the label of each code, or for a matrix of label sets the list of each row's labels."""
    names = _build_label_series(labels)
    if codes.ndim == 1:
        return names.gather(codes.astype(np.int64))
    row_indices, label_codes = find_cells(codes)
    items, lengths = names.gather(label_codes[np.lexsort((label_codes, row_indices))]), count_by_row(codes).tolist()
    values, starts = items.to_list(), accumulate(lengths, initial=0)
    return pl.Series([values[start:end] for start, end in pairwise(starts)], dtype=pl.List(names.dtype))


def decode_label_array(codes: Array, labels: tuple[Label, ...]) -> Array:
    """Return the labels as scikit-learn's metrics take them. Label sets become a 0/1 matrix."""
    if codes.ndim == 2:
        return to_dense(codes, len(labels)).astype(np.int64)
    return np.array(labels, dtype=object if len(set(map(type, labels))) > 1 else None)[codes]


def match_label(codes: Array | None, labels: tuple[Label, ...], label: object, option: str) -> Array | None:
    """Return which rows of `codes` have `label`, which the user gave as `option`. None without codes."""
    if codes is None:
        return None
    code = labels.index(LabelMatcher(labels).require_label(label, option))
    return codes == code if codes.ndim == 1 else map_elementwise(has_label, codes, code)


def hash_labels(codes: Array, labels: tuple[Label, ...]) -> Array:
    """Return a hash of each row's label, or of its set of labels, that does not depend on the codes."""
    if codes.ndim == 2:
        label_hashes = np.array([hash(str(label)) >> 20 for label in labels])
        return map_elementwise(sum_by_row, codes, label_hashes)
    return np.array([hash(label) + 2 * (label == -1) for label in labels])[codes]  # hash(-1) is hash(-2)
