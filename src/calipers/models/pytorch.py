"""Run PyTorch modules for inference. PyTorch is used only if the caller has imported it."""

import functools
import itertools
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from calipers.arrays import Array
from calipers.core.task import get_task
from calipers.models.containers import to_array

PROBABILITY_SUM_TOLERANCE = 0.02  # bfloat16 has about two significant digits.
MAX_VISITED_OBJECTS = 5_000
MAX_CONTAINER_LENGTH = 256  # A longer container holds data, not an ensemble.


def is_torch_module(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def _get_global_names(code: CodeType) -> list[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *itertools.chain.from_iterable(map(_get_global_names, nested))]


def _get_references(value: object) -> Iterable[object]:
    """Return the objects that calling `value` or one of its methods can use."""
    match value:
        case FunctionType():
            references = [value.__globals__.get(name) for name in _get_global_names(value.__code__)]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # The variable is not assigned yet.
                    references.append(cell.cell_contents)
            return [*references, value.__defaults__, value.__kwdefaults__]
        case MethodType():
            return value.__self__, value.__func__
        case functools.partial():
            return value.func, value.args, value.keywords
        case list() | tuple() | dict():
            items = value.values() if isinstance(value, dict) else value
            return list(items) if len(value) <= MAX_CONTAINER_LENGTH else ()
        case type() | ModuleType():
            return ()
    methods = [vars(type(value)).get(name) for name in ("__call__", "predict", "predict_proba")]
    return [*getattr(value, "__dict__", {}).values(), *methods]


def _find_modules(model: object) -> list[object]:
    """Return the modules that `model` is or refers to, by a bounded breadth-first search."""
    modules, queue, visited = [], deque([model]), {id(model): model}
    while queue:
        value = queue.popleft()
        if is_torch_module(value):
            modules.append(value)
        elif len(visited) < MAX_VISITED_OBJECTS:
            references = {id(item): item for item in _get_references(value) if id(item) not in visited}
            visited |= references
            queue.extend(references.values())
    return modules


@contextmanager
def use_evaluation_mode(model: object) -> Iterator[None]:
    """Put the modules of `model` in evaluation mode without gradients, then restore each submodule's mode.

    A module that the search does not find is switched when this thread first calls it.
    """
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    modes: dict[Any, bool] = {}
    thread_id = threading.get_ident()

    def switch_mode(root: Any, inputs: object = None) -> None:
        if root not in modes and threading.get_ident() == thread_id:
            modes.update({module: module.training for module in root.modules() if module not in modes})
            with suppress(NotImplementedError):  # torch.export fixes the mode at export time.
                root.eval()

    hook = torch.nn.modules.module.register_module_forward_pre_hook(switch_mode)
    try:
        for root in _find_modules(model):
            switch_mode(root)
        with torch.no_grad():
            yield
    finally:
        hook.remove()
        # `train` is recursive and can be overridden, so parents go first and the flags are then set exactly.
        for module, is_training in modes.items():
            if module.training != is_training:
                module.train(is_training)
        for module, is_training in modes.items():
            module.training = is_training


def _is_binary_truth(y: object) -> bool:
    """Return whether every target in `y` has two classes."""
    values = to_array(y)
    if values.dtype.kind in "biuf":
        return bool(np.isin(values[values == values], (0, 1)).all())
    return values.ndim == 1 and len(set(map(str, values))) <= 2


class ModuleAdapter:
    """A `torch.nn.Module` with scikit-learn's `predict(X)`."""

    def __init__(self, module: Any, y: object, task: str | None, binary_classes: Array | None) -> None:
        self.binary_classes = binary_classes
        self.module = module
        if task is None:
            self.is_binary = y is not None and _is_binary_truth(y)
        else:
            self.is_binary = (estimators := get_task(task).estimators) is not None and estimators.has_binary_targets

    def predict(self, X: Any) -> object:
        """Call the module with numeric `X` as a tensor on its device, in its floating-point type."""
        torch = sys.modules["torch"]
        if not torch.is_tensor(X) and hasattr(X, "__array__") and (array := np.asarray(X)).dtype.kind in "biuf":
            X = torch.from_numpy(array.copy())  # A tensor supports neither read-only memory nor negative strides.
        if torch.is_tensor(X):
            tensors = [*self.module.parameters(), *self.module.buffers()]
            dtypes = [tensor.dtype for tensor in tensors if tensor.is_floating_point() and X.is_floating_point()]
            # The copy protects the caller's tensor from in-place layers.
            X = X.to(device=tensors[0].device if tensors else None, dtype=dtypes[0] if dtypes else None, copy=True)
        output = self.module(X)
        return getattr(output, "logits", output)  # transformers returns a record.

    def convert_logits(self, values: Array, is_exclusive: bool) -> tuple[Array, str] | None:
        """Return probabilities and a statement of the conversion, or None if `values` are not logits.

        `is_exclusive` is whether the columns of `values` are the classes of one target.
        """
        from scipy.special import expit, softmax

        if values.dtype.kind != "f" or not (is_exclusive or self.is_binary):
            return None
        has_invalid_sum = is_exclusive and (abs(values.sum(1) - 1) > PROBABILITY_SUM_TOLERANCE).any()
        if not (has_invalid_sum or ((values < 0) | (values > 1)).any()):
            return None
        probabilities, function_name = (
            (softmax(values, axis=1), "softmax") if is_exclusive else (expit(values), "sigmoid")
        )
        assumption = f"The module's outputs are not probabilities, so they are read as logits ({function_name})."
        return probabilities, assumption
