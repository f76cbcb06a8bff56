"""The graph of deferred per-partition calls, and its compilation into the function of one task."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, is_dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from calipers.errors import InputError, UndefinedMetricError
from calipers.partitioned.executor import Executor, Failure, Handle, Jobs, Outputs

IS_IN_TASK = ContextVar("is_in_task", default=False)
CLOSURE_MESSAGE = "A function of one partition refers to partitioned data. Pass that data as an argument."


@dataclass(frozen=True, eq=False)
class Layout:
    """A division of rows into partitions. Only values with the same layout can be arguments of one call."""

    executor: Executor
    partition_count: int
    source: Layout | None = None  # the layout that this one was shuffled from
    serial_number: int = field(default_factory=itertools.count().__next__)


class Call(NamedTuple):
    """A function of in-memory values, and its arguments, which may contain nodes."""

    function: Callable[..., object]
    arguments: Sequence[object]


class Node:
    """A value for each partition of `layout`. Its `definition` is a call, or the handles of the stored values."""

    def __init__(self, layout: Layout, definition: Call | list[Handle]) -> None:
        self.layout, self.definition = layout, definition
        self.should_persist = False  # whether the first pass that needs the values stores them

    def __reduce__(self) -> NoReturn:
        raise TypeError(CLOSURE_MESSAGE)


@dataclass(frozen=True, eq=False)
class _Step:
    """A compiled call, whose arguments are steps or constants. An input of the task has no function."""

    function: Callable[..., object] | None = None
    arguments: Sequence[object] = ()


def _build_sequence(sequence_type: Any, *items: object) -> object:
    return sequence_type(*items) if hasattr(sequence_type, "_fields") else sequence_type(items)


def _build_dict(keys: Sequence[object], *values: object) -> dict[object, object]:
    return dict(zip(keys, values, strict=True))


def _build_record(record_type: type, names: Sequence[str], *values: object) -> object:
    """Return a dataclass instance. It gets its own copy of each dict, because concurrent tasks fill its caches."""
    record: object = object.__new__(record_type)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(record, name, dict(value) if type(value) is dict else value)
    return record


def _decompose_value(value: Any) -> Call | None:
    """Return the call that rebuilds `value` from its items, if it is a tuple, a list, a dict or a dataclass."""
    if isinstance(value, tuple | list):
        return Call(partial(_build_sequence, type(value)), value)
    if type(value) is dict:
        return Call(partial(_build_dict, list(value)), list(value.values()))
    if is_dataclass(value) and not isinstance(value, type):
        state: Any = value.__getstate__()  # without the caches of the whole data
        names = [record_field.name for record_field in fields(value)]
        items = [state[name] if isinstance(state, dict) and name in state else getattr(value, name) for name in names]
        return Call(partial(_build_record, type(value), names), items)
    return None


def find_layout(value: object) -> Layout | None:
    """Return the layout of the first node in `value`, or None if it has none."""
    if isinstance(value, Node):
        return value.layout
    call = _decompose_value(value)
    return None if call is None else next(filter(None, map(find_layout, call.arguments)), None)


def capture_failure(function: Callable[..., object], *arguments: object) -> object:
    """Return `function(*arguments)`, the first `Failure` in `arguments`, or the `Failure` of an expected error."""
    if failure := next((argument for argument in arguments if isinstance(argument, Failure)), None):
        return failure
    try:
        with np.errstate(all="ignore"), IS_IN_TASK.set(True):  # a non-finite result is reported as undefined
            return function(*arguments)
    except (InputError, UndefinedMetricError) as error:
        return Failure(error)


def pack_outputs(outputs: list[object]) -> Outputs:
    first = outputs[0]
    return first if isinstance(first, Failure) and all(output is first for output in outputs) else outputs


@dataclass(frozen=True)
class Program:
    """The function of one task. It takes a partition's stored values, and returns the value of each output."""

    inputs: Sequence[_Step]
    outputs: Sequence[_Step]
    use_counts: Counter[_Step]

    def __call__(self, *input_values: object) -> Outputs:
        values, remaining_uses = dict(zip(self.inputs, input_values, strict=True)), self.use_counts.copy()
        return pack_outputs([_evaluate_step(step, values, remaining_uses) for step in self.outputs])


def _evaluate_step(step: object, values: dict[_Step, object], remaining_uses: Counter[_Step]) -> object:
    """Return the value of `step`. It is computed once, and stays in `values` until its last use."""
    if not isinstance(step, _Step):
        return step
    if step not in values and step.function is not None:
        arguments = [_evaluate_step(argument, values, remaining_uses) for argument in step.arguments]
        values[step] = capture_failure(step.function, *arguments)
    remaining_uses[step] -= 1
    return values[step] if remaining_uses[step] else values.pop(step)


def _apply_function(function: Callable[..., object], *arguments: object) -> object:
    return function(*arguments)


class ProgramBuilder:
    """Compiles calls and nodes of one `layout` into a `Program`, in which a shared node is computed once."""

    def __init__(self, layout: Layout, outputs: Sequence[Call | Node]) -> None:
        self.layout = layout
        self.unstored_nodes: list[Node] = []  # those that should be persisted and are not yet
        self._steps: dict[Node, _Step] = {}
        self._input_handles: dict[_Step, list[Handle]] = {}
        self._use_counts: Counter[_Step] = Counter()
        steps = [self._compile_call(call) if isinstance(call, Call) else self._compile_node(call) for call in outputs]
        self._use_counts.update(steps)
        self.program = Program(list(self._input_handles), steps, self._use_counts)

    def list_jobs(self, partition_indices: Sequence[int] | None = None) -> Jobs:
        """Return the arguments of `program` for each of `partition_indices`, or for every partition."""
        indices = range(self.layout.partition_count) if partition_indices is None else partition_indices
        return [[handles[index] for handles in self._input_handles.values()] for index in indices]

    def _add_step(self, function: Callable[..., object], arguments: Sequence[object]) -> _Step:
        self._use_counts.update(argument for argument in arguments if isinstance(argument, _Step))
        return _Step(function, arguments)

    def _compile_call(self, call: Call) -> _Step:
        return self._add_step(_apply_function, [self._compile_value(value) for value in (call[0], *call.arguments)])

    def _compile_node(self, node: Node) -> _Step:
        if node.layout is not self.layout:
            raise ValueError("The arguments of a function of one partition have different layouts.")
        if node not in self._steps:
            if isinstance(definition := node.definition, Call):
                self._steps[node] = self._compile_call(definition)
                if node.should_persist:
                    self.unstored_nodes.append(node)
            else:
                self._steps[node] = _Step()
                self._input_handles[self._steps[node]] = definition
        return self._steps[node]

    def _compile_value(self, value: object) -> object:
        """Return the step that computes `value` for one partition, or `value` itself if it contains no node."""
        if isinstance(value, Node):
            return self._compile_node(value)
        if (call := _decompose_value(value)) is None:
            return value
        items = [self._compile_value(item) for item in call.arguments]
        return self._add_step(call.function, items) if any(isinstance(item, _Step) for item in items) else value
