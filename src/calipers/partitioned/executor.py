"""The interface of an executor, which stores partitions and runs the tasks of a pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

type Handle = object  # an executor's opaque reference to a value; an in-memory value is its own handle
type Jobs = Sequence[Sequence[Handle]]  # for each task, the handles of its arguments


@dataclass(frozen=True)
class Failure:
    """An expected error, returned in place of a value so that the other outputs of its task are not lost."""

    error: Exception


type Outputs = list[Any] | Failure  # the result of a task: a `Failure` if that is every output


def unpack_outputs(outputs: Outputs, output_count: int) -> list[Any]:
    return [outputs] * output_count if isinstance(outputs, Failure) else outputs


class Executor(Protocol):
    def store_value(self, value: object) -> Handle:
        """Store `value`, which is in this process's memory, and return its handle."""

    def choose_partition_scale(self, size_in_partitions: float) -> float:
        """Return the factor by which to enlarge the partitions of data that fills `size_in_partitions` default ones."""

    def persist(self, function: Callable[..., Outputs], jobs: Jobs, output_count: int) -> Jobs:
        """Call `function` for each of `jobs`, and return the handles of its outputs, by job."""

    def reduce(self, function: Callable[..., Outputs], jobs: Jobs, merge: Callable[..., Outputs]) -> Outputs:
        """Call `function` for each of `jobs`, and `merge` the results pairwise, in order."""

    def shuffle(
        self,
        split: Callable[..., Sequence[object]],
        jobs: Jobs,
        combine: Callable[..., Outputs],
        target_count: int,
        output_count: int,
    ) -> Jobs:
        """Call `split` for each of `jobs`, which returns `target_count` shards, and `combine` on each target's shards.

        Return the handles of the outputs of `combine`, by target.
        """
