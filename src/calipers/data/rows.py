"""The base of every task's encoded rows: the only form in which statistics see data."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from operator import getitem
from typing import Any, ClassVar, Self

import numpy as np

from calipers.arrays import Array
from calipers.partitioned.coroutines import compute_once
from calipers.partitioned.operations import (
    Partitioned,
    copy_sizes,
    map_concurrently,
    map_elementwise,
    map_partitions,
    persist_partitions,
    take_rows,
)

Label = bool | int | float | str


def _take_from_arrays(indices: Array | slice, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the rows of each of `arrays` at `indices`. A column-major matrix stays column-major."""
    if isinstance(indices, slice):
        return {name: values[indices] for name, values in arrays.items()}
    return {name: values.T.take(indices, -1).T for name, values in arrays.items()}


@dataclass
class Rows:
    """Validated examples, one entry for each. They are never changed once encoded.

    A task's subclass adds its fields, and names those with an entry for each row in `ARRAY_FIELDS`. For partitioned
    data each of those is a `Partitioned`.
    """

    ARRAY_FIELDS: ClassVar[tuple[str, ...]] = ()

    task: str
    _: KW_ONLY
    weight: Array | None = None  # positive, with mean 1; None if all are equal
    unit: Array | None = None  # codes from 0; None if every row is its own unit
    cache: dict[Hashable, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.first_array)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "cache": {}}

    @property
    def first_array(self) -> Array:
        for name in self.ARRAY_FIELDS:
            if (values := getattr(self, name)) is not None:
                return values
        raise ValueError(f"The rows have none of the arrays {self.ARRAY_FIELDS}.")

    @property
    def is_partitioned(self) -> bool:
        return isinstance(self.first_array, Partitioned)

    @property
    def row_arrays(self) -> dict[str, Array]:
        """The fields that have one entry per row and are not None, by name."""
        names = (*self.ARRAY_FIELDS, "weight", "unit")
        return {name: values for name in names if (values := getattr(self, name)) is not None}

    @property
    def weights(self) -> Array:
        """`weight`, or an array of ones if that is None."""
        return self.map_rows(lambda rows: np.ones(len(rows))) if self.weight is None else self.weight

    @property
    def loss(self) -> Array | None:
        """An inexpensive loss per row, from which the design effect of units is estimated, or None."""
        return None

    @property
    def statistic_width(self) -> int:
        """The number of labels or targets that a statistic has an entry for. Wide statistics get fewer blocks."""
        return 1

    @property
    def has_scores(self) -> bool:
        """Whether statistics also hold a histogram of scores for each label."""
        return False

    @property
    def output_description(self) -> str:
        """A phrase on outputs that the metrics' definitions depend on. Compared models that have one must share it."""
        return ""

    @property
    def schema(self) -> tuple[object, ...]:
        """The properties that must be equal in all partitions of one input."""
        return self.task, {name: values.shape[1:] for name, values in self.drop_design().row_arrays.items()}

    def replace(self, **changes: object) -> Self:
        """Return a copy with the fields in `changes` replaced, and an empty cache."""
        return type(self)(**{**vars(self), **changes, "cache": {}})

    def drop_design(self) -> Self:
        """Return the rows without weights and units."""
        return self.replace(weight=None, unit=None)

    def select_usable_rows(self) -> tuple[Self, Array | None]:
        """Return the rows to evaluate, and their indices unless they are all. It follows the encoding of all rows."""
        return self, None

    def drop_payload(self) -> Self:
        """Return the rows without the large data that only a task's scorers read, to be sent with each partition."""
        return self

    def attach_partitions(self, partitions: object, names: Iterable[str]) -> Self:
        """Return a copy whose fields `names` are read from `partitions`, each a dict of arrays."""
        first_name, *other_names = names
        arrays = {first_name: map_partitions(getitem, partitions, first_name)}
        arrays |= {
            name: copy_sizes(map_partitions(getitem, partitions, name), arrays[first_name]) for name in other_names
        }
        return self.replace(**arrays)

    def export_partition(self, start: int) -> dict[str, object]:
        """Return the data of the rows from index `start` on, as one partition for `import_partitions`."""
        return {name: np.asfortranarray(values[start:]) for name, values in self.drop_design().row_arrays.items()}

    def import_partitions(self, partitions: object) -> Self:
        """Return rows with the schema of these, whose data is in `partitions`, each from `export_partition`."""
        rows = self.drop_design()
        return rows.attach_partitions(partitions, rows.row_arrays)

    def take(self, indices: Array | slice) -> Self:
        """Return the rows at `indices`. Of partitioned rows, in-memory `indices` give an in-memory result."""
        arrays = self.row_arrays
        if isinstance(indices, Partitioned):
            partitions = persist_partitions(map_partitions(_take_from_arrays, indices, arrays))
            return self.attach_partitions(partitions, arrays)
        if self.is_partitioned:
            fetched = map_concurrently(lambda values: take_rows(values, indices), arrays.values(), self)
            return self.replace(**dict(zip(arrays, map(np.asfortranarray, fetched), strict=True)))
        return self.replace(**_take_from_arrays(indices, arrays))

    def get_complement_indices(self, indices: Array) -> Array:
        """Return the indices of the rows that are not in `indices`."""
        return map_partitions(lambda rows, excluded: np.delete(np.arange(len(rows)), excluded), self, indices)

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the cached value for `key`, calling `compute` on a miss, so that statistics share results."""
        return compute_once(self.cache, key, compute)

    def map_rows(self, function: Callable[..., Array], *arguments: object) -> Array:
        """Return `function(rows, *arguments)`, whose value for each row must depend on that row alone."""
        return map_elementwise(function, self.drop_payload() if self.is_partitioned else self, *arguments)
