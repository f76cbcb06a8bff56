"""Find rows with identical inputs and different labels: either a label is wrong, or a feature is missing."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from calipers.analysis.errors.inputs import has_image_paths, list_free_text_columns, list_input_columns
from calipers.analysis.errors.rows import build_row_table
from calipers.analysis.list_digests import is_list_column, take_comparable_rows
from calipers.arrays import Array, sample_strided
from calipers.core.evaluation import Evaluation
from calipers.core.schema.errors import LabelConflicts
from calipers.core.section import SectionResult
from calipers.core.task import get_task
from calipers.data.names import ID_TOKENS, tokenize_name
from calipers.data.roles import resolve_column_name
from calipers.errors import InputError, format_plural
from calipers.formatting import format_code_list
from calipers.results import Finding
from calipers.settings import to_list


def _get_label_codes(evaluation: Evaluation) -> Array | None:
    """Return one label code for each row, or None if the task has none."""
    label_issues = get_task(evaluation.rows.task).label_issues
    return label_issues.get_labels(evaluation.rows) if label_issues and label_issues.get_labels else None


def _infer_model_inputs(evaluation: Evaluation) -> list[str]:
    """Return the columns that form the model's whole input, or none if that is uncertain.

    A few low-cardinality columns, such as region and age, do not qualify: their rows collide by chance.
    """
    frame, roles = evaluation.dataset.table.frame, evaluation.dataset.roles
    excluded_names = {name for role in ("id", "unit", "weight") for name in roles.get(role, ())}
    names = [
        name
        for name in list_input_columns(evaluation)
        if name not in excluded_names
        and ID_TOKENS.isdisjoint(tokenize_name(name)[-1:])
        and frame[name].dtype != pl.Object
    ]
    image_names = [name for name in names if has_image_paths(frame[name])]
    if content_names := [*list_free_text_columns(evaluation), *image_names]:
        return list(dict.fromkeys(content_names))
    if len(names) < 2:
        return []
    sampled_rows = take_comparable_rows(frame.select(names), sample_strided(np.arange(frame.height), 2000))
    distinct_rows = sampled_rows[np.unique(sampled_rows.hash_rows().to_numpy(), return_index=True)[1]]
    collision_probabilities = [
        ((column.hash().unique_counts().to_numpy() / len(column)) ** 2).sum() for column in distinct_rows
    ]
    expected_collisions = np.prod(collision_probabilities) * frame.height**2 / 2
    return names if expected_collisions < 0.05 and distinct_rows.height > sampled_rows.height / 2 else []


def _find_conflicts(evaluation: Evaluation, names: list[str], label_codes: Array) -> tuple[Array, Array]:
    """Return the indices of the rows that conflict on the columns `names`, sorted by group, and the group of each."""
    inputs = pl.DataFrame([evaluation.dataset.get_column(name) for name in names])
    if any(map(is_list_column, inputs)):
        inputs = take_comparable_rows(inputs, np.arange(inputs.height))
    hashes = inputs.hash_rows().to_numpy()
    sorted_hashes = np.sort(hashes)
    duplicate_hashes = pl.Series(sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]])
    row_indices = pl.Series(hashes).is_in(duplicate_hashes.implode()).arg_true().to_numpy()
    has_value = inputs[row_indices].select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    conflicts = (
        pl.DataFrame({"index": row_indices, "input": hashes[row_indices], "truth": label_codes[row_indices]})
        .filter(has_value, pl.col("truth").n_unique().over("input") > 1)
        .with_columns(group=pl.col("index").min().over("input").rank("dense").cast(pl.Int64) - 1)
        .sort("group", "index")
    )
    return conflicts["index"].to_numpy().astype(np.int64), conflicts["group"].to_numpy()


def build_conflicts_table(evaluation: Evaluation, columns: str | Iterable[str] | None) -> pl.DataFrame:
    """Return the rows that are equal in `columns` and differ in their label. None infers the columns."""
    if (label_codes := _get_label_codes(evaluation)) is None:
        raise InputError(
            f"Conflicts need one class a row, and this is a {evaluation.rows.task} task.", code="unsupported_task"
        )
    names = [resolve_column_name(evaluation.dataset.table, name, "columns=") for name in to_list(columns)]
    if not (names := names or _infer_model_inputs(evaluation)):
        raise InputError(
            "Cannot infer which columns are the model's whole input.",
            "Name them: conflicts(['a', 'b']).",
            code="missing_option",
        )
    row_indices, groups = _find_conflicts(evaluation, list(dict.fromkeys(names)), label_codes)
    return build_row_table(evaluation, row_indices, group=groups)


def compute_conflicts_section(evaluation: Evaluation) -> SectionResult:
    """Return the report field `conflicts` and its finding, if any rows conflict."""
    if (label_codes := _get_label_codes(evaluation)) is None or not (names := _infer_model_inputs(evaluation)):
        return SectionResult()
    row_indices, groups = _find_conflicts(evaluation, names, label_codes)
    if not (row_count := len(row_indices)):
        return SectionResult()
    group_count = int(groups[-1]) + 1
    label_counts = pl.DataFrame({"group": groups, "truth": label_codes[row_indices]}).group_by("group", "truth").len()
    min_error_count = row_count - int(label_counts.group_by("group").agg(pl.col("len").max())["len"].sum())
    finding = Finding(
        "conflicting_labels",
        f"{format_plural(row_count, 'row')} in {format_plural(group_count, 'group')} have the same "
        f"{format_code_list(names)} and different labels. "
        f"Any model of those inputs misclassifies at least {min_error_count:,} of them.",
        "List the rows with `report.conflicts()`, then relabel them or add the feature that separates them.",
        columns=names,
    )
    conflicts = LabelConflicts(columns=names, groups=group_count, rows=row_count, unavoidable=min_error_count)
    return SectionResult({"conflicts": conflicts}, [finding])
