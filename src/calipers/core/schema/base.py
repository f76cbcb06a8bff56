"""The base class, type aliases and consistency checks of a report's structs."""

import math
from collections.abc import Container, Iterable, Sized
from typing import Any

import msgspec
from msgspec import Meta

from calipers.errors import quote_value
from calipers.results import Estimate

type Estimates = dict[str, Estimate]  # by metric name
type Amount = int | float  # a row count, or a sum of weights
type Conditions = dict[str, Any]  # by column name; docs/slices.md describes them

_PLAIN_TYPES = frozenset({str, int, bool, type(None)})  # JSON values that need no conversion


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """One object of the report. A field that is `UNSET` is absent from the JSON, and one that is None is null."""


def describe_field(text: str) -> Meta:
    """Return the annotation that gives a field its description in the JSON Schema and in the manual."""
    return Meta(description=text)


# The `check_` functions are for `__post_init__`, which runs when a struct is built and when it is decoded. msgspec adds
# the path of the struct to their ValueError, and `calipers.load` raises it as an InputError.


def check_not_empty(**fields: Sized) -> None:
    """Raise ValueError if one of `fields` is empty."""
    for name, value in fields.items():
        if len(value) == 0:
            raise ValueError(f"`{name}` is empty")


def check_equal_lengths(**fields: Sized) -> None:
    """Raise ValueError unless all `fields` have the same length."""
    if len({len(value) for value in fields.values()}) > 1:
        lengths = ", ".join(f"`{name}` has {len(value):,}" for name, value in fields.items())
        raise ValueError(f"lists differ in length ({lengths})")


def check_contains(field_name: str, container: Container[object], required_keys: Iterable[object]) -> None:
    """Raise ValueError unless `container`, the value of `field_name`, has all `required_keys`."""
    for key in required_keys:
        if key not in container:
            raise ValueError(f"`{field_name}` lacks {quote_value(key)}")


def _normalize_floats(value: object) -> object:
    """Return a copy of `value` with None for NaN and infinities, and 0.0 for -0.0."""
    if isinstance(value, float):
        return value + 0.0 if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: item if type(item) in _PLAIN_TYPES else _normalize_floats(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [item if type(item) in _PLAIN_TYPES else _normalize_floats(item) for item in value]
    return value


def to_json_data(value: object) -> Any:
    """Return a struct as strict JSON data: NumPy scalars become Python values, and undefined numbers become None."""
    return _normalize_floats(msgspec.to_builtins(value, enc_hook=lambda scalar: scalar.item()))
