"""The option `time`: validate its column, and admit the latest rows although they have no truth yet."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.binning import get_binning_values
from calipers.data.columns import ROW_COUNT_QUALIFIER, check_index_alignment, to_column
from calipers.data.dataset import Dataset
from calipers.data.role_columns import resolve_column_names
from calipers.data.times import convert_time_values, parse_times, read_time_column
from calipers.errors import InputError, format_plural, quote_value
from calipers.io.partitioned.fragments import Partition
from calipers.io.partitioned.table import PartitionedTable
from calipers.partitioned.operations import collect_partitions, compute_range, map_elementwise, map_reduce
from calipers.settings import Settings

_REQUIRED_ROLES = ("prediction", "score", "weight", "unit", "fold", "features")


def get_time_column(dataset: Dataset) -> str | None:
    """Return the name of the column that `attach_time_column` validated, or None without the option `time`."""
    name = dataset.diagnostics.inferred_options.get("time")
    return name if isinstance(name, str) else None


def read_times(dataset: Dataset, is_all_input: bool = False) -> Array:
    """Return the times of the evaluated rows, or of all input rows, as numbers or as microseconds since 1970."""
    name = get_time_column(dataset)
    assert name is not None
    series = dataset.table.get_column(name, None) if is_all_input else dataset.get_column(name)
    return map_elementwise(get_binning_values, series)


def _make_time_error(cause: str, remedy: str, code: str) -> InputError:
    return InputError(cause, remedy, code=code, option="time")


def _add_time_values(dataset: Dataset, settings: Settings) -> tuple[Dataset, str]:
    """Return `dataset` with the values of `settings.time` as a further column, and the name of that column."""
    table = dataset.table
    if table.is_partitioned:
        raise _make_time_error("Partitioned data cannot take the times as values.", "Name a column.", "invalid_option")
    check_index_alignment({"truth": settings.truth, "time": settings.time})
    times = parse_times(convert_time_values(settings.time), "time")
    row_count = table.height if table.frame.width else len(dataset.value_inputs[0])
    if len(times) != row_count:
        cause = f"There are {row_count:,} rows, but {len(times):,} times."
        raise _make_time_error(cause, "Give one time for each row.", "invalid_shape")
    name = str(getattr(settings.time, "name", None) or "time")
    while name in table.frame.columns and not table.frame[name].equals(times):
        name += "_"
    if name in table.frame.columns:
        return dataset, name
    frame = table.frame.with_columns(times.alias(name)) if table.frame.width else times.to_frame(name)
    groupings = replace(dataset.groupings, added_columns=dataset.groupings.added_columns | {name})
    return replace(dataset, table=replace(table, frame=frame), groupings=groupings), name


def _needs_conversion(series: pl.Series, times: pl.Series) -> bool:
    """Return whether `series`, as other analyses read it, is not of the kind of its parsed `times`."""
    return not (series.dtype.is_temporal() if times.dtype.is_temporal() else series.dtype.is_numeric())


def _validate_partitions(table: PartitionedTable, name: str) -> None:
    """Parse the column `name` in each partition, and then the first times of all, which must share a time zone."""
    read_table, title = table.make_reader([name]), f"column {quote_value(name)}"

    def read_first_time(partition: Partition) -> list[tuple[str, str, pl.Series]]:
        if not len(partition):
            return []
        part = read_table(partition)
        with ROW_COUNT_QUALIFIER.set("at least "):
            times = read_time_column(part, name)
        return [(str(part.get_raw_column(name)[0]), part.format_row_location(0), times.clear())]

    entries = [entry for found in collect_partitions(read_first_time, table.partitions) for entry in found]
    texts, locations, templates = zip(*entries, strict=True)
    if isinstance(templates[0].dtype, pl.Datetime):
        with ROW_COUNT_QUALIFIER.set("at least "):
            parse_times(pl.Series(texts), title, locations.__getitem__)
    if _needs_conversion(table.get_column(name, None), templates[0]):
        cause = f"In partitioned data, the {title} must hold full dates, timestamps or numbers, not {texts[0]!r}."
        raise _make_time_error(cause, "Write dates as 2025-01-31.", "invalid_time")


def attach_time_column(dataset: Dataset, settings: Settings) -> Dataset:
    """Return `dataset` with the times of `settings.time` in a validated column of dates or numbers."""
    if settings.time is None and settings.period is not None:
        raise _make_time_error("--period needs each row's time.", "Give it as --time.", "invalid_option")
    if settings.time is None or get_time_column(dataset):
        return dataset
    names = resolve_column_names(dataset.table, settings.time, "--time")
    if names is None:
        dataset, name = _add_time_values(dataset, settings)
    elif len(names) > 1:
        raise _make_time_error("The time is one column.", "Join the date and the time of day.", "invalid_option")
    else:
        (name,), table = names, dataset.table
        if role := next((role for role in ("truth", "prediction", "score") if name in dataset.roles.get(role, ())), ""):
            cause = f"The column {quote_value(name)} cannot be both the time and the {role}."
            raise _make_time_error(cause, f"Name another column with --time or --{role}.", "invalid_option")
        if isinstance(table, PartitionedTable):
            _validate_partitions(table, name)
        elif _needs_conversion(table.get_column(name, None), times := read_time_column(table, name)):
            dataset = replace(dataset, table=replace(table, frame=table.frame.with_columns(times.alias(name))))
    inferred_options = dataset.diagnostics.inferred_options | {"time": name}
    return replace(dataset, diagnostics=replace(dataset.diagnostics, inferred_options=inferred_options))


def _find_missing_values(values: object, has_na_tokens: bool) -> Array:
    column = replace(to_column(values, "values"), has_na_tokens=has_na_tokens)
    mask = column.find_missing_mask()
    return np.zeros(len(column), bool) if mask is None else mask.reshape(len(column), -1).any(1)


def _find_missing_rows(dataset: Dataset, settings: Settings, roles: Iterable[str]) -> Array | None:
    """Return the mask of the input rows with a missing value in one of `roles`, or None if no role has values."""
    table, result = dataset.table, None
    for role in roles:
        columns: list[object] = list(map(table.read_column, dataset.roles.get(role, ())))
        has_na_tokens = bool(columns) and table.is_from_text and not settings.keep_na
        if not columns and (values := getattr(settings, role)) is not None:
            columns = [values]
        for column in columns:
            mask = map_elementwise(_find_missing_values, column, has_na_tokens)
            result = mask if result is None else map_elementwise(np.logical_or, result, mask)
    return result


def find_unlabeled_rows(dataset: Dataset, settings: Settings) -> Array | None:
    """Return the mask of the input rows without a truth, or None if no row was left out."""
    return None if dataset.input_indices is None else _find_missing_rows(dataset, settings, ["truth"])


def _count_early_missing_rows(dataset: Dataset, settings: Settings, is_unlabeled: Array) -> int:
    """Return how many rows have a missing value, other than unlabeled rows from the last evaluated time on."""

    def count_rows(times: Array, is_unlabeled: Array, is_incomplete: Array | None, last_time: float) -> int:
        return int(np.where(is_unlabeled, times < last_time, False if is_incomplete is None else is_incomplete).sum())

    roles = [role for role in _REQUIRED_ROLES if not (role == "prediction" and settings.missing_as_wrong)]
    is_incomplete, last_time = _find_missing_rows(dataset, settings, roles), compute_range(read_times(dataset))[1]
    return map_reduce(count_rows, read_times(dataset, is_all_input=True), is_unlabeled, is_incomplete, last_time)


def admit_unlabeled_rows(prepare: Callable[[Settings], Dataset], settings: Settings) -> Dataset:
    """Return `prepare(settings)`. With the option `time`, the latest rows are left out if they have no truth yet."""
    try:
        return prepare(settings)
    except InputError as error:
        if settings.time is None or error.code != "missing_value" or settings.drop_missing:
            raise
        missing_error = error
    try:
        dataset = prepare(replace(settings, drop_missing=True))
    except InputError as error:
        raise (missing_error if error.code == "no_rows" else error) from None
    dataset = attach_time_column(dataset, settings)
    if (is_unlabeled := find_unlabeled_rows(dataset, settings)) is None:
        raise missing_error
    if early_count := _count_early_missing_rows(dataset, settings, is_unlabeled):
        missing_error.append_line(
            "Only the truth of the latest rows may be missing, from the last time that has one. "
            f"Apart from those, a value is missing in {format_plural(early_count, 'row')}."
        )
        raise missing_error
    findings = [finding for finding in dataset.diagnostics.findings if finding.code != "dropped_rows"]
    return replace(dataset, diagnostics=replace(dataset.diagnostics, findings=findings))
