"""Canonicalize labels, match their spellings, and factorize columns into integer codes."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from calipers.arrays import Array, sample_strided
from calipers.data.columns import Column
from calipers.data.rows import Label
from calipers.errors import InputError, format_list, quote_value, suggest_closest_match
from calipers.kernels.threads import CHUNK_ROW_COUNT, parallel_map
from calipers.partitioned.operations import (
    copy_sizes,
    is_partitioned,
    map_elementwise,
    map_partitions,
    map_reduce,
    persist_partitions,
)

if TYPE_CHECKING:
    import polars as pl

MAX_CLASSES = 100_000
MAX_LEVELS = 1_000_000  # of a partitioned column
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d\d)?", re.ASCII)
# Negative, then positive.
_KNOWN_BINARY_PAIRS: tuple[tuple[Label, Label], ...] = ((0, 1), (-1, 1), ("no", "yes"), ("negative", "positive"))


class Factorization(NamedTuple):
    """`labels` are distinct and sorted, and each occurs."""

    codes: Array
    labels: list[Label]


def canonicalize_label(value: Any) -> Label:
    """Return the canonical form of `value`. 1, 1.0 and "1" are one label, as are True and "TRUE", and NFC and NFD."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        value = unicodedata.normalize("NFC", value.strip())
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        match = _NUMBER.fullmatch(value)
        if not match:
            return value
        value = float(value) if match[2] or match[3] else int(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def normalize_spelling(value: object) -> Label:
    """Return `value` as a label of a column with text labels, where "250.0" is a different code from 250."""
    label = canonicalize_label(value)
    if isinstance(value, str) and type(label) in (int, float) and str(label) != value.strip():
        return value.strip()
    return label


def has_text_labels(labels: Iterable[Label | None]) -> bool:
    return any(isinstance(canonicalize_label(label), str) for label in labels)


def casefold_label(label: Label) -> Label:
    """Return `label` without its letter case and character width."""
    return unicodedata.normalize("NFKC", label).casefold() if isinstance(label, str) else label


def sort_labels(labels: Iterable[Label]) -> list[Label]:
    """Return the distinct `labels` sorted, numbers before text."""
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))


def get_code_dtype(label_count: int) -> type:
    return np.uint8 if label_count <= 256 else np.int32


def remap_codes(codes: Array, new_codes: Sequence[int], label_count: int) -> Array:
    """Return `new_codes[code]` for each of `codes`, in a dtype that holds `label_count` codes."""
    if all(new == old for old, new in enumerate(new_codes)):
        return codes
    return map_elementwise(np.array(new_codes, get_code_dtype(label_count)).take, codes)


def _factorize_small_integers(values: Array) -> Factorization | None:
    """Factorize integer `values` without sorting, and 0..K-1 without copying. Return None if their range is wide."""
    unsigned = values.view(f"u{values.itemsize}")
    low, high = 0, int(unsigned.max())  # a negative value wraps to a large one
    if values.dtype.kind == "i" and high > np.iinfo(values.dtype).max:
        low, high = int(values.min()), int(values.max())
    if high - low > 4 * len(values) + 1000:
        return None
    code_view = unsigned if values.itemsize < 8 else values.view(np.int64)
    codes = values.astype(np.int64) - low if low else code_view
    counts = np.bincount(sample_strided(codes, 2000), minlength=high - low + 1)
    if not counts.all():
        counts = np.bincount(codes, minlength=high - low + 1)
    present = np.flatnonzero(counts)
    if len(present) < len(counts):
        codes = (np.cumsum(counts > 0) - 1).astype(get_code_dtype(len(present))).take(codes)
    return Factorization(codes, (present + low).astype(values.dtype).tolist())


def _sort_with_missing(labels: Iterable[Label | None]) -> list[Any]:
    """Return the distinct `labels` sorted, followed by None if it occurs. Only a binned column has None."""
    distinct = set(labels)
    return [*sort_labels(label for label in distinct if label is not None), *(distinct & {None})]


def _merge_equal_labels(codes: Array, labels: Sequence[Label | None]) -> Factorization:
    """Merge the codes whose `labels` are equal, and sort them. None comes last."""
    distinct = _sort_with_missing(labels)
    code_by_label = {label: code for code, label in enumerate(distinct)}
    return Factorization(
        persist_partitions(remap_codes(codes, [code_by_label[label] for label in labels], len(distinct))), distinct
    )


def merge_number_spellings(spellings: Factorization) -> Factorization:
    """Return `spellings` with "1" and "1.0" merged, unless there are text labels."""
    if has_text_labels(spellings.labels) or not any(isinstance(label, str) for label in spellings.labels):
        return spellings
    return _merge_equal_labels(spellings.codes, list(map(canonicalize_label, spellings.labels)))


def factorize_values(values: Array | pl.Series) -> Factorization:
    """Return the codes and labels of `values`, a numeric vector or a text series without missing values."""
    return merge_number_spellings(factorize_spellings(values))


def factorize_spellings(values: Array | pl.Series) -> Factorization:
    """Return `factorize_values(values)` with every spelling of a number as a label of its own."""
    if is_partitioned(values):
        return factorize_partitions(factorize_spellings, values)
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "f" and float(abs(values).max()) < 2**31:
            integers = values.astype(np.int32)
            values = integers if (integers == values).all() else values
        if values.dtype.kind != "f" and (factorization := _factorize_small_integers(values)):
            return factorization
        distinct, codes = np.unique(values, return_inverse=True)
        if distinct.dtype.kind == "f" and distinct.itemsize < 8:  # a float32 0.1 is the label 0.1
            distinct = distinct.astype(str).astype(np.float64)
        return Factorization(codes, [canonicalize_label(value) for value in distinct.tolist()])
    import polars as pl

    # A sample that has every value saves a pass to find them.
    categories = sample_strided(values, 20_000).unique().sort()
    members = values.cast(pl.Enum(categories), strict=False) if len(categories) < 1000 else None
    if members is None or members.has_nulls():
        categories = values.unique().sort()
        members = values.cast(pl.Enum(categories))
    return _merge_equal_labels(members.to_physical().to_numpy(), list(map(normalize_spelling, categories.to_list())))


def factorize_partitions[V: Sized](factorize: Callable[[V], Factorization], values: V) -> Factorization:
    """Return `factorize(values)`.

    Partitioned `values` are factorized per partition, and then recoded by the union of the labels. None comes last.
    """
    if not is_partitioned(values):
        return factorize(values)

    def factorize_partition(partition: V) -> Factorization:
        return factorize(partition) if len(partition) else Factorization(np.zeros(0, np.uint8), [])

    def merge_labels(*label_sets: Iterable[Label]) -> set[Label]:
        if len(union := set[Label]().union(*label_sets)) > MAX_LEVELS:
            cause = f"A column to group by has over {MAX_LEVELS:,} values, the limit."
            raise InputError(cause, "Merge the rare ones.", code="limit_exceeded")
        return union

    partitions = persist_partitions(map_partitions(factorize_partition, values))
    labels = _sort_with_missing(
        map_reduce(lambda partition: merge_labels(partition.labels), partitions, merge=merge_labels)
    )
    code_by_label = {label: code for code, label in enumerate(labels)}

    def recode_partition(partition: Factorization) -> Array:
        new_codes = [code_by_label[label] for label in partition.labels]
        return remap_codes(partition.codes, new_codes, len(labels)).astype(get_code_dtype(len(labels)), copy=False)

    return Factorization(copy_sizes(map_partitions(recode_partition, partitions), values), labels)


def factorize_columns(
    *columns: Column, encoder: Callable[[Array | pl.Series], Factorization] = factorize_values
) -> list[Factorization]:
    """Return the factorization of each of `columns` by `encoder`. Large columns are processed in parallel."""
    for column in columns:
        if column.is_matrix or column.is_nested:
            raise InputError(
                f"The {column.title} has several values in a row where one label is needed.",
                "If they are scores for each class, give them as the score.",
                code="invalid_shape",
            )
    return parallel_map(lambda column: encoder(column.values), columns, len(columns[0]) > CHUNK_ROW_COUNT)


def find_known_binary_pair(labels: Sequence[Label]) -> tuple[Label, Label] | None:
    """Return the negative and the positive label if `labels` belong to a conventional pair, such as no and yes."""
    by_folded_case = {casefold_label(label): label for label in labels}
    if len(by_folded_case) == len(labels):
        for pair in _KNOWN_BINARY_PAIRS:
            if by_folded_case.keys() <= set(pair):
                negative, positive = (bool(label) if isinstance(labels[0], bool) else label for label in pair)
                return by_folded_case.get(negative, negative), by_folded_case.get(positive, positive)
    return None


def group_labels[K](labels: Iterable[Label], get_key: Callable[[Label], K]) -> dict[K, list[Label]]:
    """Return `labels` grouped by `get_key`, as an index for inexact matching."""
    groups: dict[K, list[Label]] = {}
    for label in labels:
        groups.setdefault(get_key(label), []).append(label)
    return groups


def _get_value_key(label: Label) -> Label:
    return canonicalize_label(casefold_label(label))


class LabelMatcher:
    """Finds a known label from another spelling of it. Spelling is significant only where it separates two labels."""

    def __init__(self, labels: Iterable[Label]) -> None:
        self.labels = {label: label for label in labels}
        self._has_text = has_text_labels(self.labels)
        self._by_case = group_labels(self.labels, casefold_label)
        self._by_value = group_labels(self.labels, _get_value_key)

    @property
    def case_variants(self) -> list[Label]:
        """The labels that differ from another only in letter case or character width."""
        return [label for group in self._by_case.values() if len(group) > 1 for label in group]

    def __call__(self, value: object, is_code: bool = False) -> Label:
        """Return the known label that `value` spells, or else `value` as a label.

        With `is_code`, "250.0" does not match 250 among labels that include text.
        """
        label = normalize_spelling(value) if self._has_text else canonicalize_label(value)
        matches = self._by_case.get(casefold_label(label), [])
        if not matches and not (is_code and self._has_text):
            matches = self._by_value.get(_get_value_key(label), [])
        return self.labels.get(label, matches[0] if len(matches) == 1 else label)

    def require_label(self, value: object, option: str) -> Label:
        """Return the known label that `value` spells. Otherwise raise an `InputError` that names `option`."""
        label = self(value)
        if label not in self.labels:
            hint = suggest_closest_match(str(value), map(str, self.labels))
            raise InputError(
                f"{option} names {quote_value(value)}, but the classes are {format_list(self.labels)}.{hint}",
                code="unknown_label",
            )
        return label


def narrow_codes(arrays: Mapping[str, object], label_count: int) -> dict[str, object]:
    """Return `arrays` with the vectors "truth" and "prediction" in the smallest type that holds `label_count` codes."""
    narrowed = dict(arrays)
    for name in ("truth", "prediction"):
        if isinstance(codes := arrays.get(name), np.ndarray) and codes.ndim == 1:
            narrowed[name] = codes.astype(get_code_dtype(label_count))
    return narrowed
