"""The SHA-256 hash of an evaluation's input, which `reproduce` compares."""

import hashlib
from collections.abc import Buffer, Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from calipers.analysis.list_digests import compute_list_digest, is_list_column
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.data.columns import stringify_float_lists
from calipers.data.table import Table
from calipers.io.partitioned.table import PartitionedTable

# Returns the bytes that identify a list column, given the cache of its table.
type _ListSerializer = Callable[[pl.Series, dict[Hashable, bytes]], bytes]

# Stored reports may have hashed the text of their lists, in which floats from Python objects were strings.
_STORED_LIST_SERIALIZERS: tuple[_ListSerializer, ...] = (
    lambda series, cache: repr(series.to_list()).encode(),
    lambda series, cache: repr(stringify_float_lists(series).to_list()).encode(),
)


def _serialize_values(
    values: pl.Series | Array, serialize_list: _ListSerializer, cache: dict[Hashable, bytes]
) -> Iterator[Buffer]:
    """Yield the bytes that identify `values`, starting with the name of a series."""
    if not isinstance(values, pl.Series):
        yield np.ascontiguousarray(values).data
        return
    dtype = values.dtype
    yield values.name.encode()
    if dtype.is_float() or dtype.is_integer():
        yield np.ascontiguousarray(values.cast(pl.Float64 if dtype == pl.Int128 else dtype).to_numpy())
    elif is_list_column(values):
        yield serialize_list(values, cache)
    elif dtype.is_nested() or dtype in (pl.Object, pl.Binary, pl.Duration):
        yield repr(values.to_list()).encode()
    else:
        yield values.cast(pl.String).fill_null("\0").str.join("\x1f").cast(pl.Binary).item()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_table(
    table: Table,
    serialize_list: _ListSerializer,
    cache: dict[Hashable, bytes],
    extra_values: Sequence[pl.Series | Array] = (),
) -> str:
    """Hash one file as `sha256sum` does, several files by their hashes, and other input by its columns and values."""
    if table.files and not extra_values:
        hashes = table.map_files(_hash_file, (*table.files, *table.reference_paths))
        own, references = hashes[: len(table.files)], hashes[len(table.files) :]
        return "+".join([hashlib.sha256("".join(own).encode()).hexdigest() if len(own) > 1 else own[0], *references])
    if isinstance(table, PartitionedTable):
        return hashlib.sha256(f"{table.frame.columns} {table.compute_content_hash()}".encode()).hexdigest()
    if table.path is not None and table.path.is_file() and not extra_values:
        return "+".join(map(_hash_file, (table.path, *table.reference_paths)))
    digest = hashlib.sha256()
    for index, values in enumerate((*table.frame, *extra_values)):
        # The cache is keyed by name, and only the table's names are unique.
        for chunk in _serialize_values(values, serialize_list, cache if index < table.frame.width else {}):
            digest.update(chunk)
    return digest.hexdigest()


def _hash_dataset(evaluation: Evaluation, serialize_list: _ListSerializer) -> str:
    dataset = evaluation.dataset
    added_columns = dataset.table.frame.select(sorted(dataset.groupings.added_columns))
    return _hash_table(dataset.table, serialize_list, evaluation.rows.cache, [*dataset.value_inputs, *added_columns])


def compute_data_hash(
    evaluation: Evaluation, sources: Mapping[str, Table], serialize_list: _ListSerializer = compute_list_digest
) -> str:
    """Hash the `sources` if they are all files, and otherwise the dataset of each model in `evaluation`."""
    if sources and all(table.path for table in sources.values()):
        hashes = [_hash_table(table, serialize_list, {}) for table in sources.values()]
        if evaluation.settings.truth_file:
            table = evaluation.dataset.table
            hashes += table.map_files(_hash_file, table.reference_paths)
    else:
        hashes = [_hash_dataset(model, serialize_list) for model in (*evaluation.other_models.values(), evaluation)]
    return "sha256:" + "+".join(hashes)


def matches_stored_list_hash(evaluation: Evaluation, stored_hash: str) -> bool:
    """Return whether `evaluation` has list columns, and `stored_hash` is its hash with those lists as text."""
    datasets = [model.dataset for model in (evaluation, *evaluation.other_models.values())]
    columns = (values for dataset in datasets for values in (*dataset.table.frame, *dataset.value_inputs))
    if not any(isinstance(values, pl.Series) and is_list_column(values) for values in columns):
        return False
    sources = evaluation.invocation.sources if evaluation.invocation else {}
    return any(
        compute_data_hash(evaluation, sources, serializer) == stored_hash for serializer in _STORED_LIST_SERIALIZERS
    )
