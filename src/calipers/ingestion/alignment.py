"""Build one dataset per model, all with the same rows in the same order."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.core.task import find_table_task, get_task
from calipers.data.binning import EACH_VALUE, bin_column
from calipers.data.columns import check_index_alignment
from calipers.data.dataset import Dataset
from calipers.data.ids import validate_row_order
from calipers.data.role_columns import resolve_column_names
from calipers.data.roles import MissingTruthError, resolve_column_name
from calipers.data.rows import Rows
from calipers.data.table import Table
from calipers.errors import InputError, format_list, format_plural, quote_value
from calipers.ingestion.joining import align_table_by_id
from calipers.ingestion.prepare import prepare_dataset
from calipers.io.partitioned.opening import load_table_in_memory, open_table, open_tables
from calipers.io.partitioned.table import PartitionedTable
from calipers.io.readers.urls import redact_url
from calipers.partitioned.operations import (
    compute_mean,
    get_row_offset,
    map_partitions,
    map_reduce,
    persist_partitions,
    take_rows,
)
from calipers.settings import CompareSettings, Settings, to_list

MAX_MODELS = 100
_OUTPUT_ROLES = ("prediction", "score", "lower", "upper", "quantiles", "rating", "rater")
ModelInput = tuple[Table, Settings]


def _derive_model_names(sources: Sequence[object]) -> list[str]:
    """Return a distinct name for each of `sources`: the shortest distinguishing end of its path, or else a number."""
    paths = [Path(redact_url(os.fspath(source))) for source in sources if isinstance(source, str | os.PathLike)]
    if len(paths) < len(sources):
        return [f"model {number}" for number in range(1, len(sources) + 1)]
    for names in (
        [path.stem for path in paths],
        [path.name for path in paths],
        [f"{path.parent.name}/{path.stem}" for path in paths],
    ):
        if len(set(names)) == len(paths):
            return names
    return [f"{path.stem} ({number})" for number, path in enumerate(paths, 1)]


def resolve_model_sources(models: object, settings: CompareSettings, stack: ExitStack) -> dict[str, object]:
    """Return each model's table or output values by name. One table that holds all `models` has the name "".

    Models in columns of one table, or in tables with an id, can stay partitioned until `stack` closes.
    """
    if isinstance(models, list | tuple):
        models = models[0] if len(models) == 1 else dict(zip(_derive_model_names(models), models, strict=True))
    is_one_table = settings.model or any(
        len(names) > 1 and isinstance(names[0], str)
        for names in map(to_list, (settings.prediction, settings.score, settings.rating))
    )
    if not isinstance(models, Mapping) or (
        is_one_table and all(isinstance(values, list | np.ndarray) for values in models.values())
    ):
        table = stack.enter_context(open_table(models, settings))
        if isinstance(table, PartitionedTable) and settings.model:
            table = table.materialize_table("Models in one long table")
        return {"": table}
    if isinstance(settings.id, str) and all(map(_is_table, models.values())):
        tables = stack.enter_context(open_tables(list(models.values()), settings))
        return dict(zip(map(str, models), tables, strict=True))
    if settings.scheduler is not None:
        raise InputError(
            "On a cluster, the rows of separate models are matched by id.",
            "Give a table for each model and --id, or one table with --score or --prediction for each.",
            code="invalid_option",
            option="scheduler",
        )
    if settings.id is None:
        check_index_alignment({f"model {quote_value(name)}": source for name, source in models.items()})
    return {
        str(name): load_table_in_memory(source, settings) if _is_table(source) else source
        for name, source in models.items()
    }


def _is_table(source: object) -> bool:
    return isinstance(source, str | os.PathLike | Mapping) or hasattr(type(source), "columns")


def _split_table_by_model(table: Table, settings: CompareSettings) -> dict[str, ModelInput]:
    """Return the input of each model in `table`, which has either a column of model names or outputs for each."""
    if settings.model is not None:
        name = resolve_column_name(table, str(settings.model), "--model")
        if (task := find_table_task(table, settings)) and task.reshape_table:
            table, reshaped_settings = task.reshape_table(table, settings)
            assert isinstance(reshaped_settings, CompareSettings)
            settings = reshaped_settings
        levels, other_columns = (
            bin_column(table.frame[name], 0, [EACH_VALUE]),
            replace(table, frame=table.frame.drop(name)),
        )
        if None in levels.conditions or len(levels.conditions) > MAX_MODELS:
            raise InputError(
                f"The column {quote_value(name)} must name a model in every row, and at most {MAX_MODELS} models.",
                code="invalid_option",
                option="model",
            )
        ordered_codes = pl.Series(levels.codes).unique(maintain_order=True)
        return {
            str(levels.conditions[code]): (other_columns.take_rows(np.flatnonzero(levels.codes == code)), settings)
            for code in ordered_codes
        }
    outputs = {
        role: resolve_column_names(table, getattr(settings, role), f"--{role}") or []
        for role in ("prediction", "score", "rating")
    }
    outputs = {role: names for role, names in outputs.items() if names}
    model_counts = {len(names) for names in outputs.values()}
    if len(model_counts) != 1 or min(model_counts) < 2:
        raise InputError(
            "Give two or more models: a file for each, --score or --prediction once for each, or --model for the "
            f"column that names them. The columns are {format_list(table.frame.columns, 30)}.",
            code="missing_option",
        )
    model_inputs: dict[str, ModelInput] = {}
    for model_columns in zip(*outputs.values(), strict=True):
        other_outputs = {name for names in outputs.values() for name in names} - set(model_columns)
        name = (
            model_columns[0]
            if model_columns[0] not in model_inputs
            else f"{model_columns[0]} ({len(model_inputs) + 1})"
        )
        model_inputs[name] = (
            replace(table, frame=table.frame.drop(other_outputs), is_shared=True),
            replace(settings, **dict(zip(outputs, model_columns, strict=True))),
        )
    return model_inputs


def _find_join_key(first: Table, settings: CompareSettings) -> str | None:
    """Return the column to align models by: the id, or in a long table with one row per unit and model, the unit."""
    if settings.id is not None and not isinstance(settings.id, str):
        raise InputError(
            "To align the models, the id must be the name of a column that each has.",
            code="invalid_option",
            option="id",
        )
    if settings.id is None and settings.model and isinstance(settings.unit, str):
        units = first.frame[resolve_column_name(first, settings.unit, "--unit")]
        return settings.unit if units.is_unique().all() else None
    return settings.id


def _align_tables(model_inputs: dict[str, ModelInput], settings: CompareSettings) -> dict[str, ModelInput]:
    """Return `model_inputs` with the rows of every table in the order of the first."""
    (first_name, (first, _)), *others = model_inputs.items()
    key = _find_join_key(first, settings)
    for name, (table, model_settings) in others:
        if table.is_partitioned and table.is_shared:  # its models are columns of the same rows
            continue
        if key and table.frame.width:
            titles = quote_value(first_name), quote_value(name)
            model_inputs[name] = align_table_by_id(first, table, key, titles), model_settings
        elif table.frame.height != first.frame.height:
            raise InputError(
                f"{quote_value(first_name)} has {format_plural(first.frame.height, 'row')} and {quote_value(name)} has "
                f"{table.frame.height:,}.",
                "Give each model the same rows.",
                code="misaligned_rows",
            )
    return model_inputs


def _materialize_source[T](source: T) -> T | Table:
    if isinstance(source, PartitionedTable):
        return source.materialize_table("A comparison with a model in memory")
    return source


def _add_shared_columns(table: Table, first: Dataset, include_truth: bool) -> Table:
    """Return `table` with the columns of `first` that it lacks, except for outputs and, optionally, the truth."""
    excluded_roles = _OUTPUT_ROLES if include_truth else (*_OUTPUT_ROLES, "truth")
    excluded = {name for role in excluded_roles for name in first.roles.get(role, ())}
    source = first.table.frame
    shared = [name for name in source.columns if name not in excluded and name not in table.frame.columns]
    if not shared or not table.frame.width:
        return table
    if not first.table.is_partitioned:
        table = _materialize_source(table)
    return table.join_columns(replace(first.table, frame=source.select(shared)), {})


def _prepare_model(table: Table, settings: Settings, first: Dataset | None) -> Dataset:
    """Return the dataset of one model. Its `table` takes the columns that it lacks from `first`, the first model's."""
    if first is None:
        return prepare_dataset(table, settings)
    try:
        if settings.truth_file is not None:
            return prepare_dataset(table, settings)
        has_explicit_truth = settings.truth is not None or settings.reference is not None
        return prepare_dataset(_add_shared_columns(table, first, include_truth=has_explicit_truth), settings)
    except MissingTruthError:
        return prepare_dataset(_add_shared_columns(table, first, include_truth=True), settings)


def _find_differing_rows(first: Array, other: Array) -> Array:
    """Return the indices of the rows in which two arrays differ, which are all of them if the shapes differ."""
    if first.shape != other.shape:
        return np.arange(len(first))
    is_equal = np.isclose(first, other, rtol=1e-6, atol=0) if first.dtype.kind == "f" else first == other
    return np.flatnonzero(~is_equal.reshape(len(first), -1).all(1))


type _Differences = dict[str, tuple[int, int]]  # for each role that differs, the row count and the first row's index


def _find_differences(
    first: Rows, other: Rows, start: int, names: tuple[str, str], weight_ratio: float
) -> _Differences:
    """Compare the truth and the weights of the models `names`, in rows that begin at the index `start`.

    Each model's weights were normalised over its own rows, so those of `first` are `weight_ratio` times larger.
    """
    first_truth, other_truth = map(get_task(first.task).hash_truth, (first, other))
    pairs = {}
    if first_truth is not None and other_truth is not None:
        pairs["truth"] = first_truth, other_truth
    elif first_truth is not None or other_truth is not None:
        cause = f"Only one of {format_list(names)} has a truth."
        raise InputError(cause, "Give each the same truth, or neither.", code="missing_role", option="truth")
    if first.weight is not None or other.weight is not None:
        pairs["weight"] = first.weights, other.weights * weight_ratio
    differing = {role: _find_differing_rows(*arrays) for role, arrays in pairs.items()}
    return {role: (len(indices), start + int(indices[0])) for role, indices in differing.items() if len(indices)}


def _merge_differences(left: _Differences, right: _Differences) -> _Differences:
    return right | {role: (count + right.get(role, (0, 0))[0], index) for role, (count, index) in left.items()}


def _check_comparable(first: Dataset, other: Dataset, names: tuple[str, str]) -> None:
    """Raise `InputError` unless the models `names` have the same task, row count, truth and weights."""
    first_rows, other_rows = first.rows, other.rows
    first_title, other_title = map(quote_value, names)
    if first_rows.task != other_rows.task or len(first_rows) != len(other_rows):
        raise InputError(
            f"{first_title} has {len(first_rows):,} {first_rows.task} rows, "
            f"and {other_title} {len(other_rows):,} {other_rows.task} rows.",
            "Give the same rows, and --task.",
            code="misaligned_rows",
        )
    outputs = first_rows.output_description, other_rows.output_description
    if all(outputs) and outputs[0] != outputs[1]:
        cause = f"{first_title} has {outputs[0]}, and {other_title} {outputs[1]}."
        raise InputError(cause, "Give both models the same ones.", code="mismatched_roles")
    if first_rows.is_partitioned and first.table.is_shared:  # the truth and the weights are the same columns
        return
    start = get_row_offset(first_rows.first_array)
    first_mean, other_mean = (
        1 if rows.weight is None else compute_mean(rows.weight) for rows in (first_rows, other_rows)
    )
    differences = map_reduce(
        _find_differences, first_rows, other_rows, start, names, first_mean / other_mean, merge=_merge_differences
    )
    if differences:
        role, (count, index) = min(differences.items())
        input_index = index if other.input_indices is None else take_rows(other.input_indices, np.array([index]))[0]
        location = other.table.format_row_location(int(input_index))
        raise InputError(
            f"The {role} of {other_title} differs from that of {first_title} "
            f"in {format_plural(count, 'row')}, first at {location}.",
            "If the rows are in another order, give --id.",
            code="misaligned_rows",
            location=location,
            option="id",
        )


def _to_row_indices(dataset: Dataset, input_indices: Array) -> Array:
    """Return the indices in `dataset.rows` of the rows at `input_indices` of the input."""
    if dataset.input_indices is None:
        return map_partitions(np.subtract, input_indices, get_row_offset(dataset.rows.first_array))
    return map_partitions(np.searchsorted, dataset.input_indices, input_indices)


def restrict_to_common_rows(datasets: dict[str, Dataset]) -> dict[str, Dataset]:
    """Return `datasets` without the rows that any one of them dropped."""
    kept_indices = [dataset.input_indices for dataset in datasets.values() if dataset.input_indices is not None]
    if not kept_indices:
        return datasets
    common_indices = persist_partitions(
        map_partitions(lambda *index_arrays: reduce(np.intersect1d, index_arrays), *kept_indices)
    )
    if not len(common_indices):
        raise InputError("No row has a prediction from every model.", code="no_rows")
    findings = [
        finding
        for dataset in datasets.values()
        for finding in dataset.diagnostics.findings
        if finding.code == "dropped_rows"
    ]
    if findings and findings[0] not in (last_findings := [*datasets.values()][-1].diagnostics.findings):
        last_findings.append(findings[0])
    return {
        name: replace(
            dataset, rows=dataset.rows.take(_to_row_indices(dataset, common_indices)), input_indices=common_indices
        )
        for name, dataset in datasets.items()
    }


def _share_weights(dataset: Dataset, source: Dataset) -> Dataset:
    """Return `dataset` with the weights of `source`, so that rounding causes no difference between equal models."""
    if dataset is source or dataset.rows.weight is None or source.rows.weight is None:
        return dataset
    return replace(dataset, rows=dataset.rows.replace(weight=source.rows.weight), weight_scale=source.weight_scale)


def align_datasets(sources: Mapping[str, object], settings: CompareSettings) -> dict[str, tuple[Dataset, Settings]]:
    """Return the aligned dataset and the settings of each model in `sources`, from `resolve_model_sources`."""
    if len(sources) == 1 and isinstance(shared_table := sources.get(""), Table):
        model_inputs = _split_table_by_model(shared_table, settings)
    else:
        model_inputs = {
            name: (source, settings)
            if isinstance(source, Table)
            else (load_table_in_memory(None, settings), replace(settings, prediction=source))
            for name, source in sources.items()
        }
    if not 2 <= len(model_inputs) <= MAX_MODELS:
        raise InputError(
            f"A comparison takes 2 to {MAX_MODELS} models, not {len(model_inputs)}.", code="invalid_option"
        )
    if (task := find_table_task(*next(iter(model_inputs.values())))) and task.pair_tables:
        if any(source.is_partitioned for source, _ in model_inputs.values()):
            return align_datasets({name: _materialize_source(source) for name, source in sources.items()}, settings)
        model_inputs = task.pair_tables(model_inputs) or model_inputs
    datasets: dict[str, Dataset] = {}
    for name, (table, model_settings) in _align_tables(model_inputs, settings).items():
        first = next(iter(datasets.values()), None)
        try:
            datasets[name] = _prepare_model(table, model_settings, first)
        except InputError as error:
            raise InputError(
                f"In {quote_value(name)}: {error.cause}",
                error.remedy,
                code=error.code,
                location=error.location,
                option=error.option,
            ) from None
    if len({dataset.rows.is_partitioned for dataset in datasets.values()}) > 1:
        return align_datasets({name: _materialize_source(source) for name, source in sources.items()}, settings)
    datasets = restrict_to_common_rows(datasets)
    (first_name, first), *others = datasets.items()
    _, last = others[-1]
    first_table = model_inputs[first_name][0]
    is_positional = not first_table.is_partitioned and _find_join_key(first_table, settings) is None
    for name, other in others:
        _check_comparable(first, other, (first_name, name))
        if is_positional:
            outputs = {
                column for dataset in (first, other) for role in _OUTPUT_ROLES for column in dataset.roles.get(role, ())
            }
            groupings = other.groupings.columns.union(other.roles.get("unit", ()))
            validate_row_order(
                first_table, model_inputs[name][0], (first_name, name), outputs, groupings, "" in sources
            )
    return {name: (_share_weights(dataset, last), model_inputs[name][1]) for name, dataset in datasets.items()}
