"""Run passes over partitions. The requests that are pending together share one pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from calipers.partitioned.executor import Failure, Handle, Jobs, Outputs, unpack_outputs
from calipers.partitioned.graph import Call, Layout, ProgramBuilder, capture_failure, pack_outputs


@dataclass(eq=False)
class Request:
    """A `call` on the partitions of `layout`, whose results `combine` joins."""

    layout: Layout
    call: Call
    combine: Callable[..., object]
    is_done = False
    result: object = None


@dataclass(eq=False)
class Reduction(Request):
    """`combine` merges two results, of which None is the identity. The result is that of all the partitions."""


@dataclass(eq=False)
class Shuffle(Request):
    """`call` returns a shard for each partition of `target`, and `combine` takes one partition's shards.

    Without a `target`, it is a new layout with as many partitions. The result is the target, and its handles.
    """

    target: Layout | None = None


def _split_by_output(handles_by_job: Jobs) -> list[list[Handle]]:
    return [list(handles) for handles in zip(*handles_by_job, strict=True)]


def _compile_requests(requests: Sequence[Request]) -> ProgramBuilder:
    """Return the program of `requests`, after storing the values that it needs and that should be persisted."""
    layout, calls = requests[0].layout, [request.call for request in requests]
    builder = ProgramBuilder(layout, calls)
    if not (nodes := builder.unstored_nodes):
        return builder
    storing = ProgramBuilder(layout, nodes)
    stored = layout.executor.persist(storing.program, storing.list_jobs(), len(nodes))
    for node, handles in zip(nodes, _split_by_output(stored), strict=True):
        node.definition = handles
    return ProgramBuilder(layout, calls)


def _merge_pair(merge: Callable[..., object], left: object, right: object) -> object:
    if left is None or right is None:
        return right if left is None else left
    return capture_failure(merge, left, right)


def _merge_outputs(merges: Sequence[Callable[..., object]], left: Outputs, right: Outputs) -> Outputs:
    sides = (unpack_outputs(outputs, len(merges)) for outputs in (left, right))
    return pack_outputs(list(map(_merge_pair, merges, *sides, strict=True)))


def run_reductions(requests: Sequence[Request], partition_indices: Sequence[int] | None = None) -> None:
    """Complete `requests` in one pass over `partition_indices`, or over all the partitions of their layout."""
    builder = _compile_requests(requests)
    merge = partial(_merge_outputs, [request.combine for request in requests])
    outputs = builder.layout.executor.reduce(builder.program, builder.list_jobs(partition_indices), merge)
    for request, result in zip(requests, unpack_outputs(outputs, len(requests)), strict=True):
        request.result, request.is_done = result, True


def _split_partition(program: Callable[..., Outputs], output_count: int, target_count: int, *inputs: object) -> Jobs:
    """Return, for each target, a shard of every output of `program`. A `Failure` is sent to all the targets."""
    outputs = unpack_outputs(program(*inputs), output_count)
    return list(zip(*(unpack_outputs(shards, target_count) for shards in outputs), strict=True))


def _combine_shards(combines: Sequence[Callable[..., object]], *shards_by_source: Sequence[object]) -> Outputs:
    return pack_outputs(list(map(capture_failure, combines, *shards_by_source, strict=True)))


def _run_shuffles(requests: Sequence[Shuffle]) -> None:
    builder, source = _compile_requests(requests), requests[0].layout
    target = requests[0].target or Layout(source.executor, source.partition_count, source)
    split = partial(_split_partition, builder.program, len(requests), target.partition_count)
    combine = partial(_combine_shards, [request.combine for request in requests])
    stored = source.executor.shuffle(split, builder.list_jobs(), combine, target.partition_count, len(requests))
    for request, handles in zip(requests, _split_by_output(stored), strict=True):
        request.result, request.is_done = (target, handles), True


def run_next_pass(requests: Sequence[Request]) -> None:
    """Complete those of `requests` that can share one pass.

    Reductions of the newest layout go first and shuffles last, so that as many requests as possible wait together.
    """
    if reductions := [request for request in requests if isinstance(request, Reduction)]:
        layout = max((request.layout for request in reductions), key=lambda layout: layout.serial_number)
        run_reductions([request for request in reductions if request.layout is layout])
        return
    first, *_ = shuffles = [request for request in requests if isinstance(request, Shuffle)]
    _run_shuffles([other for other in shuffles if other.layout is first.layout and other.target is first.target])


def get_result(request: Request) -> Any:
    """Return the result of the completed `request`, or raise its error."""
    if isinstance(request.result, Failure):
        raise request.result.error
    return request.result
