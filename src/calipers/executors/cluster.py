"""An executor that runs each pass as one Dask graph. Dask recomputes a lost partition from its source files."""

import functools
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

import cloudpickle
import numpy as np

from calipers.errors import InputError, quote_value
from calipers.executors.code_version import check_worker_code, get_code_version, make_version_reader
from calipers.executors.progress import Progress
from calipers.partitioned.executor import Failure, Handle, Jobs, Outputs

if TYPE_CHECKING:
    from distributed import Client, Future

SCHEDULER_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 120  # applies while the cluster has no worker
PARTITIONS_PER_THREAD = 2  # partitions grow until there are this few
MEMORY_BYTES_PER_SCALE = 512 * 2**20  # of a worker thread, for each multiple of the default partition size
MAX_PARTITION_SCALE = 16
MERGE_FAN_IN = 12  # results merged by one task of the reduction tree
_MAX_INLINE_FUNCTION_BYTES = 50_000  # a larger pickle is sent once to each worker, not with each task

type _Graph = dict[Any, object]  # Dask's tasks by key


class _StoredOutput(NamedTuple):
    """One of the outputs of a task."""

    future: Future
    output_index: int


class _ShardArray(np.ndarray[Any, Any]):
    """An object array of pickled shards. Dask limits its shuffle buffers by `nbytes`, so that counts the shards."""

    nbytes = property(lambda self: sum(map(len, self.flat)))


def _run_function(code_version: str, pickled_function: bytes, *arguments: object) -> object:
    if get_code_version() != code_version:  # a worker can join after the first check
        from distributed import get_worker

        check_worker_code(get_worker().address, get_code_version(), code_version)
    return pickle.loads(pickled_function)(*arguments)


def _get_output(outputs: Outputs, index: int) -> object:
    return outputs if isinstance(outputs, Failure) else outputs[index]


def _wrap_in_list(function: Callable[..., object], *arguments: object) -> list[object]:
    return [function(*arguments)]


def _merge_results(merge: Callable[..., Outputs], results: Iterable[Outputs]) -> Outputs:
    return functools.reduce(merge, results)


def _pickle_shards(split: Callable[..., Sequence[object]], *arguments: object) -> _ShardArray:
    return np.array([[pickle.dumps(shard, 5) for shard in split(*arguments)]], object).view(_ShardArray)


def _unpickle_shards(combine: Callable[..., Outputs], shards: _ShardArray) -> Outputs:
    return combine(*map(pickle.loads, shards.flat))


class DaskExecutor:
    """An `Executor` whose handles refer to futures of `client`."""

    def __init__(self, client: Client, progress: Progress) -> None:
        self._client = client
        self._progress = progress
        self._description = f"the Dask scheduler at {client.scheduler.address}"
        self._futures: WeakSet[Future] = WeakSet()

    def _track_futures(self, futures: list[Future]) -> list[Future]:
        """Register `futures` for `close` to release, and return them."""
        self._futures.update(futures)
        return futures

    def close(self) -> None:
        """Release the workers' memory, even if a traceback still references partitions."""
        for future in list(self._futures):
            future.release()

    def store_value(self, value: object) -> Handle:
        return self._track_futures(self._client.scatter([value], hash=False))[0]

    def submit_delayed(self, delayed: Sequence[object]) -> list[Future]:
        """Submit the user's `dask.delayed` objects, and return their futures."""
        return self._track_futures(self._client.compute(list(delayed)))

    def create_joblib_context(self) -> AbstractContextManager[object]:
        """Return a context in which joblib runs its jobs on this cluster."""
        from joblib import parallel_config

        return parallel_config("dask", n_jobs=-1, client=self._client, wait_for_workers_timeout=0)

    def choose_partition_scale(self, size_in_partitions: float) -> float:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        thread_count = sum(worker["nthreads"] for worker in workers)
        memory_bytes = min((worker["memory_limit"] / worker["nthreads"] for worker in workers), default=0)
        return compute_partition_scale(size_in_partitions, thread_count, memory_bytes)

    def _build_tasks(self, name: str, function: Callable[..., object], jobs: Jobs, *key_suffix: int) -> _Graph:
        """Return a Dask graph with a task for each of `jobs`. Its keys are (a unique name, index, *`key_suffix`)."""
        from dask.task_spec import Task

        def convert_handle(handle: Handle) -> object:
            return Task(None, _get_output, *handle) if isinstance(handle, _StoredOutput) else handle

        payload = cloudpickle.dumps(function)
        if len(payload) > _MAX_INLINE_FUNCTION_BYTES:
            (payload,) = self._track_futures([self._client.submit(bytes, payload, pure=False)])
        name, code_version = f"calipers-{name}-{uuid.uuid4().hex}", get_code_version()
        keys = [(name, index, *key_suffix) for index in range(len(jobs))]
        return {
            key: Task(key, _run_function, code_version, payload, *map(convert_handle, job))
            for key, job in zip(keys, jobs, strict=True)
        }

    def _submit_graph(self, graph: _Graph, keys: Iterable[object], output_count: int) -> Jobs:
        futures = self._track_futures(self._client.get(graph, list(keys), sync=False))
        return [[_StoredOutput(future, index) for index in range(output_count)] for future in futures]

    def persist(self, function: Callable[..., Outputs], jobs: Jobs, output_count: int) -> Jobs:
        graph = self._build_tasks("persist", function, jobs)
        return self._submit_graph(graph, graph, output_count)

    def reduce(self, function: Callable[..., Outputs], jobs: Jobs, merge: Callable[..., Outputs]) -> Outputs:
        from dask.bag import Bag
        from dask.optimization import inline

        leaves = self._build_tasks("leaf", functools.partial(_wrap_in_list, function), jobs)
        merge_results = functools.partial(_merge_results, merge)
        bag = Bag(leaves, next(iter(leaves))[0], len(jobs))
        total = bag.reduction(merge_results, merge_results, MERGE_FAN_IN, name="calipers-reduce")  # type: ignore[no-untyped-call]
        # Dask's own fusion would leave an alias, and so a second task, for each partition.
        graph = inline(dict(total.dask), set(leaves), inline_constants=False)  # type: ignore[no-untyped-call]
        graph = {key: task for key, task in graph.items() if key not in leaves}
        (future,) = self._track_futures(self._client.get(graph, [total.key], sync=False))
        self._progress.start_pass(len(jobs))
        return self._get_result(future)

    def shuffle(
        self,
        split: Callable[..., Sequence[object]],
        jobs: Jobs,
        combine: Callable[..., Outputs],
        target_count: int,
        output_count: int,
    ) -> Jobs:
        """Transpose the chunks of the matrix of shards, from rows to columns, with Dask's peer-to-peer shuffle."""
        from dask.array import Array
        from dask.task_spec import TaskRef

        graph = self._build_tasks("split", functools.partial(_pickle_shards, split), jobs, 0)
        by_source = Array(graph, next(iter(graph))[0], ((1,) * len(jobs), (target_count,)), dtype=object)  # type: ignore[no-untyped-call]
        by_target = by_source.rechunk((-1, 1), method="p2p")  # type: ignore[no-untyped-call]
        combine_jobs = [[TaskRef(key)] for key in by_target.__dask_keys__()[0]]
        combine_graph = self._build_tasks("combine", functools.partial(_unpickle_shards, combine), combine_jobs)
        return self._submit_graph({**by_target.dask, **combine_graph}, combine_graph, output_count)

    def _get_result(self, future: Future) -> Any:
        """Wait for `future` and return its result."""
        from distributed import KilledWorker

        try:
            if (task_error := self._wait_for_task(future)) is None:
                return future.result()
        except (CancelledError, OSError) as error:
            raise InputError(
                f"Work on {self._description} was lost ({error}).",
                "Run it again. Rows sent by the client, unlike files, cannot be read again after a worker stops.",
                code="cluster_work_lost",
            ) from None
        if isinstance(task_error, KilledWorker):
            raise InputError(
                f"Workers of {self._description} crash repeatedly on one partition.",
                "Give each worker at least 2 GB of memory per thread.",
                code="cluster_worker_killed",
            )
        raise task_error.with_traceback(future.traceback())

    def _wait_for_task(self, future: Future) -> BaseException | None:
        """Return the exception that the task raised, or None. An exception raised here comes from the client."""
        while True:
            try:
                return future.exception(timeout=1)
            except TimeoutError:
                self._progress.show_progress()
                self._wait_for_worker()

    def _wait_for_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"No worker has joined {self._description}.", "Start one with `dask worker`.", code="no_workers"
            ) from None

    def check_worker_versions(self) -> None:
        """Raise InputError unless every worker has the client's code."""
        self._wait_for_worker()
        for address, version in self._client.run(make_version_reader(), on_error="ignore").items():
            check_worker_code(address, version, get_code_version())


def compute_partition_scale(size_in_partitions: float, thread_count: int, memory_bytes_per_thread: float) -> float:
    """Return the factor by which to enlarge partitions, so that computing outweighs scheduling but fits in memory."""
    balanced_scale = size_in_partitions / (PARTITIONS_PER_THREAD * max(1, thread_count))
    return max(1, min(balanced_scale, memory_bytes_per_thread / MEMORY_BYTES_PER_SCALE, MAX_PARTITION_SCALE))


@contextmanager
def open_dask_executor(scheduler: str | Client, progress: Progress) -> Iterator[DaskExecutor]:
    """Yield an executor for `scheduler`: an address, a cluster object, or a client, which is left open."""
    try:
        from distributed import Client
        from distributed.comm import resolve_address
    except ImportError:
        raise InputError(
            "A scheduler needs Dask.",
            'In a clone of Calipers: pip install ".[dask]"',
            code="missing_dependency",
            option="scheduler",
        ) from None
    with ExitStack() as stack:
        client: Client = scheduler
        if not isinstance(scheduler, Client):
            address = getattr(scheduler, "scheduler_address", scheduler)
            if not isinstance(address, str) or not address.strip():  # Dask would start a cluster of its own
                raise InputError(
                    f"The scheduler must be an address or a Dask client, not {quote_value(scheduler)}.",
                    code="invalid_scheduler",
                    option="scheduler",
                )
            if "@" in address or "?" in address:  # the message omits the address, which may contain a secret
                raise InputError(
                    "The scheduler address has a password or a query, which Dask does not use.",
                    "Give only the scheme, host and port, such as tcp://10.0.0.5:8786, or pass a connected client.",
                    code="invalid_scheduler",
                    option="scheduler",
                )
            try:
                resolve_address(address)  # a client with a malformed address hangs when Python exits
                client = stack.enter_context(Client(address, timeout=SCHEDULER_TIMEOUT_SECONDS, set_as_default=False))
            except (OSError, ValueError, TypeError) as error:
                raise InputError(
                    f"Cannot reach a Dask scheduler at {quote_value(address)} ({error}).",
                    "Start one with `dask scheduler`, and give the address that it prints, "
                    "such as tcp://10.0.0.5:8786.",
                    code="unreachable_scheduler",
                    option="scheduler",
                ) from None
        if client.scheduler is None:
            raise InputError(
                "The Dask client is closed.",
                "Pass an open one, or the scheduler's address.",
                code="invalid_scheduler",
                option="scheduler",
            )
        executor = stack.enter_context(closing(DaskExecutor(client, progress)))
        executor.check_worker_versions()
        yield executor
