"""List and read files through an executor's workers, so that the client need not see them."""

import glob
import io
import math
import os
from collections.abc import Buffer, Callable, Sequence
from itertools import batched, chain

from calipers.errors import InputError
from calipers.io.partitioned.discovery import FileListing, discover_files
from calipers.io.readers.urls import is_url
from calipers.partitioned.executor import Executor
from calipers.partitioned.operations import Partitioned, collect_partitions

_READ_BUFFER_BYTES = 16 * 2**20


def map_on_workers[T, R](executor: Executor, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `[function(item) for item in items]`, in about as many tasks as partitions of one item each would take."""
    groups = batched(items, math.ceil(executor.choose_partition_scale(len(items))), strict=False)
    results = collect_partitions(lambda group: list(map(function, group)), Partitioned.from_handles(executor, groups))
    return list(chain.from_iterable(results))


def _make_missing_file_error(name: str) -> InputError:
    return InputError(
        f"{name}: the workers have no such file, and none matches it as a pattern.",
        "Give a path or a URL that every worker can read. A relative path starts at the client's directory.",
        code="file_not_found",
        location=name,
    )


def discover_files_on_worker(executor: Executor, names: list[str]) -> FileListing:
    """Return `discover_files(names)` as a worker sees it. Relative names start at this process's directory."""
    prefix = os.path.join(os.getcwd(), "")
    absolute_names = [
        name if is_url(name) else os.path.join(glob.escape(prefix) if glob.has_magic(name) else prefix, name)
        for name in names
    ]
    try:
        (listing,) = map_on_workers(executor, discover_files, [absolute_names])
    except InputError as error:
        if error.code != "file_not_found" or error.location not in absolute_names or is_url(error.location):
            raise
        raise _make_missing_file_error(names[absolute_names.index(error.location)]) from None
    if not all(map(os.path.isabs, names)):
        listing = listing._replace(paths=[path.removeprefix(prefix) for path in listing.paths])
    for path, byte_count in zip(listing.paths, listing.byte_counts, strict=True):
        is_client_pipe = os.path.exists(path) and not os.path.isfile(path)
        if byte_count is None and not is_url(path) and not is_client_pipe:
            raise _make_missing_file_error(path)
    return listing


def _read_byte_range(request: tuple[str, int, int]) -> bytes:
    path, offset, byte_count = request
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(byte_count)


class _WorkerFile(io.RawIOBase):
    """A file of which each read is a task. It cannot seek from its end."""

    def __init__(self, executor: Executor, path: str) -> None:
        self._executor, self._path, self._offset = executor, path, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (self._offset if whence == os.SEEK_CUR else 0)
        return self._offset

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        (data,) = map_on_workers(self._executor, _read_byte_range, [(self._path, self._offset, len(view))])
        view[: len(data)] = data
        self._offset += len(data)
        return len(data)


def open_worker_file(executor: Executor, path: str) -> io.BufferedIOBase:
    """Open the file at `path` on the workers, for sequential reading by the client."""
    return io.BufferedReader(_WorkerFile(executor, path), _READ_BUFFER_BYTES)
