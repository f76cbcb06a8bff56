"""Open the input as an in-memory table if it fits in memory, and as a partitioned table otherwise."""

import copy
import itertools
import math
import sys
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from calipers.data.table import Table
from calipers.errors import InputError
from calipers.executors.progress import Progress
from calipers.io.aligned_text import get_reference_files
from calipers.io.partitioned.batches import get_batches, is_dask_collection, regroup_batches
from calipers.io.partitioned.discovery import discover_files
from calipers.io.partitioned.files import InputFile, build_input_files, get_source_names, infer_source_pattern
from calipers.io.partitioned.fragments import (
    Fragment,
    Partition,
    group_by_size,
    list_parquet_fragments,
    make_in_memory_fragment,
    make_parquet_fragment,
)
from calipers.io.partitioned.schemas import unify_schemas
from calipers.io.partitioned.table import PartitionedTable
from calipers.io.partitioned.unification import check_has_rows, concatenate_fragments, plan_types
from calipers.io.partitioned.workers import discover_files_on_worker, map_on_workers, open_worker_file
from calipers.io.readers.urls import is_url
from calipers.io.sources import load_table
from calipers.partitioned.executor import Executor
from calipers.partitioned.operations import (
    Partitioned,
    collect_partitions,
    distribute_values,
    is_partitioned,
    map_elementwise,
    map_partitions,
    persist_partitions,
)
from calipers.runtime.temporary import create_temporary_directory
from calipers.settings import Settings

MAX_IN_MEMORY_PARTITIONS = 8  # a larger table stays partitioned


def _list_file_fragments(file: InputFile) -> list[Fragment]:
    return list_parquet_fragments(file.path, file.name, file.constant_columns, file.byte_count)


def _read_file_fragments(file: InputFile) -> list[Fragment]:
    """Return the fragments of a remote Parquet `file`, or one in-memory fragment for a local `file`."""
    return _list_file_fragments(file) if is_url(file.path) else [make_in_memory_fragment(file.read_table(), file.name)]


def _get_fragment_metadata(partition: Partition) -> list[Fragment]:
    return [fragment.drop_data() for fragment in partition.fragments if fragment.row_count]


def _convert_dask_partition(frame: Sized, partition_index: int) -> Partition:
    if not len(frame):
        return Partition([])
    return Partition([make_parquet_fragment(load_table(frame), f"partition {partition_index}")])


@dataclass(frozen=True)
class _FileGroup:
    """The files of one partition. It is not a list, which Dask would scatter item by item."""

    files: Sequence[InputFile]

    def parse_partition(self) -> Partition:
        return Partition(
            [
                make_parquet_fragment(table, file.name, file.read_table)
                for file in self.files
                if (table := file.read_table()).height
            ]
        )


def _list_chunks(file: InputFile) -> list[InputFile]:
    return list(file.iterate_chunks())


class _TableOpener:
    """Opens one input. `stack` owns the executor and the downloads, which are created on first use."""

    def __init__(self, stack: ExitStack, settings: Settings, *, scheduler: object, allow_partitions: bool) -> None:
        self._stack = stack
        self._settings = settings
        self._scheduler = scheduler
        self._allow_partitions = allow_partitions

    @cached_property
    def _executor(self) -> Executor:
        progress = self._stack.enter_context(closing(Progress()))
        if self._scheduler is None:
            from calipers.executors.local import open_local_executor

            return self._stack.enter_context(open_local_executor(progress))
        from calipers.executors.cluster import open_dask_executor

        return self._stack.enter_context(open_dask_executor(self._scheduler, progress))

    @cached_property
    def _download_directory(self) -> Path:
        return self._stack.enter_context(create_temporary_directory())

    def _fits_in_memory(self, size_in_partitions: float) -> bool:
        if self._scheduler is not None:
            return False
        return size_in_partitions <= MAX_IN_MEMORY_PARTITIONS or not self._allow_partitions

    def _group_into_partitions[T: (Fragment, InputFile)](self, items: Iterable[T], size: float) -> Iterator[list[T]]:
        """Yield the groups of `items`, which fill `size` partitions of the default size."""
        return group_by_size(items, self._executor.choose_partition_scale(size))

    def _build_partitioned_table(
        self, partitions: Partitioned, *, has_file_locations: bool, metadata: list[list[Fragment]] | None = None
    ) -> PartitionedTable:
        """Return a table of `partitions`, converted to common types. `metadata` has the fragments of each, if known."""
        if metadata is None:
            metadata = (
                collect_partitions(_get_fragment_metadata, partitions) if partitions.layout.partition_count else []
            )
        fragments = list(itertools.chain.from_iterable(metadata))
        check_has_rows(fragments)
        plan = plan_types(fragments)
        if any(map(plan.needs_conversion, fragments)):
            partitions = persist_partitions(map_elementwise(plan.convert_partition, partitions, True))
            metadata = collect_partitions(_get_fragment_metadata, partitions)
            fragments = list(itertools.chain.from_iterable(metadata))
        schema = unify_schemas(fragments)
        sizes = np.array([sum(fragment.row_count for fragment in group) for group in metadata])
        handles = itertools.compress(partitions.definition, sizes)
        partitions = Partitioned.from_handles(self._executor, handles, sizes[sizes > 0])
        table = PartitionedTable(
            pl.DataFrame(schema=schema),
            is_from_text=fragments[0].is_from_text,
            assumptions=plan.collect_assumptions(fragments),
            partitions=partitions,
            has_file_locations=has_file_locations,
            is_remote=self._scheduler is not None,
            open_other_table=self._open_other_table,
        )
        return table.replace_partitions(partitions)

    def _build_table_of_groups(self, groups: Iterable[list[Fragment]], *, has_file_locations: bool) -> PartitionedTable:
        metadata = list(groups)
        partitions = Partitioned.from_handles(self._executor, map(Partition, metadata))
        return self._build_partitioned_table(partitions, has_file_locations=has_file_locations, metadata=metadata)

    def _open_parquet_files(self, files: list[InputFile]) -> Table | None:
        """Return the table of `files`, or None for one small local file, which `load_table` reads."""
        if self._scheduler is None:
            fragments = [fragment for file in files for fragment in _list_file_fragments(file)]
        else:
            fragments = list(itertools.chain(*map_on_workers(self._executor, _list_file_fragments, files)))
        if not self._fits_in_memory(size := sum(fragment.size_in_partitions for fragment in fragments)):
            groups = self._group_into_partitions(fragments, size)
            return self._build_table_of_groups(groups, has_file_locations=len(files) > 1)
        if len(files) == 1 and not files[0].constant_columns and not is_url(files[0].path):
            return None
        return concatenate_fragments(fragments, has_file_locations=len(files) > 1)

    def _iterate_chunks(self, file: InputFile) -> Iterator[InputFile]:
        if self._scheduler is None or file.is_download:
            return file.iterate_chunks()
        return file.iterate_chunks(partial(open_worker_file, self._executor, file.path))

    def _open_other_files(self, files: list[InputFile]) -> Table | None:
        """Like `_open_parquet_files`, for `files` that are not all Parquet."""
        if self._fits_in_memory(size := sum(file.size_in_partitions for file in files)):
            if len(files) == 1 and not files[0].constant_columns and not is_url(files[0].name):
                return None
            fragments = [fragment for file in files for fragment in _read_file_fragments(file)]
            return concatenate_fragments(fragments, has_file_locations=len(files) > 1)
        # A gzip file can only be decompressed sequentially, and only the client has a download.
        if any(file.is_download or (file.is_compressed and file.needs_splitting) for file in files):
            chunks: Iterable[Iterable[InputFile]] = map(self._iterate_chunks, files)
        else:
            chunks = map_on_workers(self._executor, _list_chunks, files)
        handles = (
            self._executor.store_value(_FileGroup(group))
            if any(chunk.chunk_bytes for chunk in group)
            else _FileGroup(group)
            for group in self._group_into_partitions(itertools.chain.from_iterable(chunks), size)
        )
        partitions = map_partitions(_FileGroup.parse_partition, Partitioned.from_handles(self._executor, handles))
        return self._build_partitioned_table(persist_partitions(partitions), has_file_locations=len(files) > 1)  # type: ignore[arg-type]

    def _open_sources(self, names: list[str]) -> Table:
        """Open `names`, which are paths, patterns or URLs."""
        listing = discover_files(names) if self._scheduler is None else discover_files_on_worker(self._executor, names)
        settings, has_url, paths = self._settings, any(map(is_url, names)), listing.paths
        if len(paths) == 1 and not has_url and listing.byte_counts[0] is None:
            return load_table(paths[0], settings)  # reads a pipe, or raises the reader's error for the path
        files = build_input_files(names, listing, settings.sheet, settings.keep_na, lambda: self._download_directory)
        is_parquet = all(file.is_parquet for file in files)
        table = self._open_parquet_files(files) if is_parquet else self._open_other_files(files)
        if table is None:
            table = load_table(files[0].name, settings)
            if paths == names:
                return table
        table = replace(table, assumptions=(*table.assumptions, *listing.assumptions))
        if has_url:
            return table
        return replace(table, path=infer_source_pattern(names), files=tuple(Path(file.name) for file in files))

    def _open_batches(self, batches: Iterable[object]) -> Table:
        """Buffer `batches` in memory, and move them to the executor once they no longer fit."""
        tables = regroup_batches(batches)
        buffered_tables: list[Table] = []
        while self._fits_in_memory(len(buffered_tables)):
            if (table := next(tables, None)) is None:
                fragments = [make_in_memory_fragment(buffered, "a batch") for buffered in buffered_tables]
                table = concatenate_fragments(fragments, has_file_locations=False)
                return replace(table, format_row_location=Table.format_row_location)
            buffered_tables.append(table)
        handles, row_offset = [], 0
        # Popping frees each buffered table once it is stored.
        for table in itertools.chain((buffered_tables.pop(0) for _ in range(len(buffered_tables))), tables):
            fragment = make_parquet_fragment(table, f"the batch at row {row_offset:,}", row_offset=row_offset)
            handles.append(self._executor.store_value(Partition([fragment])))
            row_offset += table.height
        partitions = Partitioned.from_handles(self._executor, handles)
        return self._build_partitioned_table(partitions, has_file_locations=False)

    def _open_dask_frame(self, frame: Any) -> Table:
        from calipers.executors.cluster import DaskExecutor

        executor = self._executor
        assert isinstance(executor, DaskExecutor)
        frames = Partitioned.from_handles(executor, executor.submit_delayed(frame.to_delayed()))
        indices = distribute_values(range(frames.layout.partition_count), frames)
        partitions = persist_partitions(map_partitions(_convert_dask_partition, frames, indices))
        return self._build_partitioned_table(partitions, has_file_locations=True)  # type: ignore[arg-type]

    def _open_other_table(self, data: object, settings: Settings) -> PartitionedTable:
        opener = copy.copy(self)  # shares the executor
        opener._settings = settings
        return opener.open_partitioned(data)

    def open_partitioned(self, data: object) -> PartitionedTable:
        """Like `open_data`, but a table that fits in memory is partitioned too. `data` may be an open table."""
        table = data if isinstance(data, Table) else self.open_data(data)
        if isinstance(table, PartitionedTable):
            return table
        if self._scheduler is not None:
            return self.open_partitioned(self._open_batches([table.frame]))
        slice_count = math.ceil(make_in_memory_fragment(table, "").size_in_partitions) or 1
        slices = map(table.take_rows, np.array_split(np.arange(table.height), slice_count))
        groups = ([make_parquet_fragment(rows, "The table", partial(copy.copy, rows))] for rows in slices)
        partitioned = self._build_table_of_groups(groups, has_file_locations=False)
        return replace(partitioned, path=table.path, files=table.files, assumptions=table.assumptions)

    def open_data(self, data: object) -> Table:
        if not get_reference_files(data, self._settings) and (names := get_source_names(data)):
            return self._open_sources(names)
        if is_dask_collection(data) and self._scheduler is not None:
            return self._open_dask_frame(data)
        if (batches := get_batches(data)) is not None:
            return self._open_batches(batches)
        table = load_table(data, self._settings)
        if self._scheduler is None:
            return table
        if not table.frame.width or table.reference_paths:
            raise InputError(
                "A scheduler needs the rows as a table or as table files.",
                "Omit the scheduler, or pass a table or its files.",
                code="unsupported_on_cluster",
                option="scheduler",
            )
        return self._open_batches([table.frame])


def _find_dask_client(data: object) -> object | None:
    """Return the current Dask client if there is one and `data` is a Dask DataFrame; otherwise None."""
    if not is_dask_collection(data) or "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_client()
    except ValueError:
        return None


def load_table_in_memory(data: object, settings: Settings) -> Table:
    """Return `data` as an in-memory table, whatever its size."""
    with ExitStack() as stack:
        return _TableOpener(stack, settings, scheduler=None, allow_partitions=False).open_data(data)


@contextmanager
def open_tables(sources: Sequence[object], settings: Settings) -> Iterator[list[Table]]:
    """Yield a table for each of `sources`. If one is large or there is a scheduler, all are partitioned.

    Partitions are deleted on exit.
    """
    with ExitStack() as stack:
        scheduler = settings.scheduler
        if scheduler is None:
            scheduler = next(filter(None, map(_find_dask_client, sources)), None)
        opener = _TableOpener(stack, settings, scheduler=scheduler, allow_partitions=True)
        tables = list(map(opener.open_data, sources))
        yield list(map(opener.open_partitioned, tables)) if any(map(is_partitioned, tables)) else tables


@contextmanager
def open_table(data: object, settings: Settings) -> Iterator[Table]:
    """Yield the only table of `open_tables([data], settings)`."""
    with open_tables([data], settings) as (table,):
        yield table
