"""An executor that stores partitions in local temporary files and processes a few at a time."""

import functools
import itertools
import mmap
import pickle
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from calipers.errors import InputError
from calipers.executors.progress import Progress
from calipers.kernels.threads import parallel_map
from calipers.partitioned.executor import Failure, Handle, Jobs, Outputs, unpack_outputs
from calipers.runtime.temporary import create_temporary_directory

_MAX_CONCURRENT_PARTITIONS = 4  # bounds memory use, whatever the core count
_ALIGNMENT_BYTES = 64


class _ValueFile:
    """Values pickled to one file. Their arrays are memory-mapped, so unused ones are never read."""

    def __init__(self, values: Sequence[object], path: Path) -> None:
        self._path = path
        self._byte_ranges: list[list[slice]] = []
        weakref.finalize(self, path.unlink, True)
        try:
            with path.open("wb") as file:
                for value in values:
                    buffers: list[pickle.PickleBuffer] = []
                    pickled_value = pickle.dumps(value, 5, buffer_callback=buffers.append)
                    self._byte_ranges.append([])
                    for data in (memoryview(pickled_value), *(buffer.raw() for buffer in buffers)):
                        self._byte_ranges[-1].append(slice(file.tell(), file.tell() + file.write(data)))
                        file.write(bytes(-file.tell() % _ALIGNMENT_BYTES))
        except OSError as error:
            raise InputError(
                f"Cannot write temporary files in {path.parent.parent}: {error.strerror}.",
                "Free disk space, or set TMPDIR to a directory that has more.",
                code="write_failed",
                location=str(path.parent.parent),
            ) from None

    def map_value(self, index: int) -> object:
        with self._path.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        pickled_value, *buffers = (data[byte_range] for byte_range in self._byte_ranges[index])
        return pickle.loads(pickled_value, buffers=buffers)

    def read_value(self, index: int) -> object:
        """Return a copy of a value. Unlike a mapping, it holds no file descriptor, so thousands can be read at once."""
        byte_ranges = self._byte_ranges[index]
        start = byte_ranges[0].start
        with self._path.open("rb") as file:
            file.seek(start)
            file.readinto(data := memoryview(bytearray(byte_ranges[-1].stop - start)))
        pickled_value, *buffers = (data[part.start - start : part.stop - start] for part in byte_ranges)
        return pickle.loads(pickled_value, buffers=buffers)


class _StoredValue(NamedTuple):
    load: Callable[[int], object]
    value_index: int


def _resolve_handle(handle: Handle) -> object:
    return handle.load(handle.value_index) if isinstance(handle, _StoredValue) else handle


class LocalExecutor:
    """An `Executor` whose handles refer to files in `directory`."""

    def __init__(self, directory: Path, progress: Progress) -> None:
        self._directory = directory
        self._progress = progress
        self._file_numbers = itertools.count()

    def _write_values(self, values: Sequence[object]) -> _ValueFile:
        return _ValueFile(values, self._directory / str(next(self._file_numbers)))

    def _iterate_results[R](self, function: Callable[..., R], jobs: Jobs) -> Iterator[R]:
        """Yield the result of each of `jobs`. A `Failure` also stands for the later jobs, which are not run."""
        self._progress.start_pass(len(jobs))
        for start in range(0, len(jobs), _MAX_CONCURRENT_PARTITIONS):
            self._progress.show_progress(start)
            batch = jobs[start : start + _MAX_CONCURRENT_PARTITIONS]
            for index, result in enumerate(parallel_map(lambda job: function(*map(_resolve_handle, job)), batch)):
                if isinstance(result, Failure):
                    yield from itertools.repeat(result, len(jobs) - start - index)
                    return
                yield result

    def store_value(self, value: object) -> Handle:
        return value if isinstance(value, Failure) else _StoredValue(self._write_values([value]).map_value, 0)

    def choose_partition_scale(self, size_in_partitions: float) -> float:
        return 1

    def persist(self, function: Callable[..., Outputs], jobs: Jobs, output_count: int) -> Jobs:
        def store_outputs(*arguments: object) -> Outputs:
            outputs = function(*arguments)
            return outputs if isinstance(outputs, Failure) else list(map(self.store_value, outputs))

        return [unpack_outputs(handles, output_count) for handles in self._iterate_results(store_outputs, jobs)]

    def reduce(self, function: Callable[..., Outputs], jobs: Jobs, merge: Callable[..., Outputs]) -> Outputs:
        return functools.reduce(merge, self._iterate_results(function, jobs))

    def shuffle(
        self,
        split: Callable[..., Sequence[object]],
        jobs: Jobs,
        combine: Callable[..., Outputs],
        target_count: int,
        output_count: int,
    ) -> Jobs:
        files = list(self._iterate_results(lambda *arguments: self._write_values(split(*arguments)), jobs))
        combine_jobs = [[_StoredValue(file.read_value, index) for file in files] for index in range(target_count)]
        return self.persist(combine, combine_jobs, output_count)


@contextmanager
def open_local_executor(progress: Progress) -> Iterator[LocalExecutor]:
    """Yield an executor whose files are deleted on exit."""
    with create_temporary_directory() as directory:
        yield LocalExecutor(directory, progress)
