"""Name the columns of a matrix of labels or targets, and pair them across roles."""

import re

from calipers.arrays import Array
from calipers.data.columns import Column
from calipers.data.labels import canonicalize_label
from calipers.data.names import find_common_prefix, strip_role_tokens
from calipers.data.rows import Label
from calipers.errors import InputError, format_plural


def _trim_to_separator(text: str) -> str:
    """Return `text` up to and including its last separator, or "" if it has none."""
    match = re.match(r"(?s).*[\W_]", text)
    return match[0] if match else ""


def infer_target_names(column: Column, width: int) -> list[Label]:
    """Return the names of `width` targets, such as cat and dog for cat_true and dog_true, or else their indices."""
    names = column.names
    if len(names) != width:
        return list(range(width))
    prefix = _trim_to_separator(find_common_prefix(names))
    suffix = _trim_to_separator(find_common_prefix([name[::-1] for name in names]))[::-1]
    start, end = (0 if strip_role_tokens(affix) else len(affix) for affix in (prefix, suffix))
    stems = [canonicalize_label(name[start : len(name) - end] or name) for name in names]
    return stems if len(set(stems)) == width else list(names)


def align_label_columns(truth: Column, other: Column, values: Array) -> Array:
    """Return `values`, the matrix of `other`, with its columns in the order of `truth` if their names pair them."""
    values = values.reshape(len(values), -1)
    width = truth.values.shape[1] if truth.is_matrix else 1
    if values.shape[1] != width:
        raise InputError(
            f"The truth has {format_plural(width, 'column')} but the {other.title} has {values.shape[1]}.",
            "Give one for each. To compare models, use `calipers compare`.",
            code="invalid_shape",
        )
    truth_stems, other_stems = ([strip_role_tokens(name) for name in column.names] for column in (truth, other))
    if truth_stems != other_stems and sorted(truth_stems) == sorted(other_stems) and len(set(other_stems)) == width:
        return values[:, [other_stems.index(stem) for stem in truth_stems]]
    return values
