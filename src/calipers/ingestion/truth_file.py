"""Join the truth in a file of its own to the predictions, as for a competition's submission."""

import os
import re
from dataclasses import replace

import polars as pl

from calipers.core.task import get_requested_task, get_role_rules
from calipers.data.names import PREDICTION_TOKENS, SCORE_TOKENS, UNIQUE_ID_TOKENS, tokenize_name
from calipers.data.roles import MissingTruthError, RoleResolver, resolve_column_name
from calipers.data.table import Table
from calipers.errors import InputError, format_list, quote_value
from calipers.ingestion.joining import align_table_by_id
from calipers.ingestion.nested import strip_numpy_reprs
from calipers.io.partitioned.opening import load_table_in_memory
from calipers.io.partitioned.table import PartitionedTable
from calipers.io.readers.urls import is_url
from calipers.partitioned.operations import is_partitioned, map_reduce
from calipers.settings import Settings, to_list

_KEY_SUFFIXES = "|".join(sorted(UNIQUE_ID_TOKENS | {"uid", "key"}))
_KEY_PATTERN = re.compile(rf"(?i:(?<![a-z])({_KEY_SUFFIXES}))$|[a-z]I[Dd]$")


def _find_join_key(table: Table, truth_table: Table, settings: Settings) -> str:
    """Return the name of the column that joins `table` to `truth_table`."""
    if settings.id is not None:
        name, *extra_names = to_list(settings.id) or [None]  # a saved report has it as a list of one
        if extra_names or not isinstance(name, str):
            raise InputError(
                "To join a truth file, the id must be the name of a column that both tables have.",
                code="invalid_option",
                option="id",
            )
        return name
    truth_tokens = set(map(tokenize_name, truth_table.frame.columns))
    shared_names = [name for name in table.frame.columns if tokenize_name(name) in truth_tokens]
    id_names = [name for name in shared_names if _KEY_PATTERN.search(name)]
    if len(id_names) > 1:
        id_names = [name for name in id_names if table.frame[name].is_unique().all()]
    if len(id_names) != 1:
        shared_description = (
            f"Both have {format_list(shared_names)}" if shared_names else "They have no column in common"
        )
        cause = f"Cannot infer the id column that joins the predictions to the truth file. {shared_description}."
        raise InputError(cause, "Give --id.", code="missing_option", option="id")
    return id_names[0]


def _has_equal_values(first: pl.Series, other: pl.Series) -> bool:
    if is_partitioned(first):
        return map_reduce(_has_equal_values, first, other, merge=min)
    if first.dtype.is_numeric() and other.dtype.is_numeric():
        first, other = first.cast(pl.Float64), other.cast(pl.Float64)
    return first.dtype == other.dtype and first.equals(other)


def _find_truth_names(truth_table: Table, is_equal: dict[str, bool], settings: Settings) -> list[str]:
    """Return the truth columns of `truth_table`. `is_equal` compares those that the predictions have too."""
    if explicit_names := to_list(settings.truth if settings.reference is None else settings.reference):
        return [resolve_column_name(truth_table, str(name), "--truth, for the truth file,") for name in explicit_names]
    if truth_table.frame.width == 1:
        return truth_table.frame.columns
    try:
        return [RoleResolver.find_truth_column(truth_table, get_role_rules(settings))]
    except MissingTruthError:
        differing = [name for name in is_equal if not is_equal[name]]
        if len(differing) == 1 or 0 < len(differing) == len(is_equal):
            return differing
        raise


def _is_output(counterpart: str, is_equal: bool, column_names: list[str], settings: Settings) -> bool:
    """Return whether `counterpart`, which has the name of a truth column, is the model's output and not a copy."""
    output_tokens = {
        tokenize_name(name)
        for name in (*to_list(settings.prediction), *to_list(settings.score))
        if isinstance(name, str)
    }
    if output_tokens & {tokenize_name(counterpart), ("predicted", *tokenize_name(counterpart))}:
        return True
    other_tokens = [set(tokenize_name(name)) for name in column_names if name != counterpart]
    if settings.prediction is not None or any(
        tokens & PREDICTION_TOKENS and not tokens & SCORE_TOKENS for tokens in other_tokens
    ):
        return False
    return not (is_equal and (output_tokens or any(tokens & SCORE_TOKENS for tokens in other_tokens)))


def _update_output_roles(settings: Settings, renamed: dict[str, str], column_names: list[str]) -> Settings:
    """Return `settings` with the outputs `renamed`, and with the prediction set if only one choice is possible."""
    if settings.prediction is None and settings.score is None:
        if len(column_names) == 1 and SCORE_TOKENS.isdisjoint(tokenize_name(column_names[0])):
            return replace(settings, prediction=[renamed.get(column_names[0], column_names[0])])
        return replace(settings, prediction=list(renamed.values()) if len(renamed) > 1 else None)
    new_names = {tokenize_name(old_name): name for old_name, name in renamed.items()}
    for role in ("prediction", "score"):
        names = to_list(getattr(settings, role))
        if any(isinstance(name, str) and tokenize_name(name) in new_names for name in names):
            settings = replace(settings, **{role: [new_names.get(tokenize_name(name), name) for name in names]})  # type: ignore[arg-type]
    return settings


def join_truth_file(table: Table, settings: Settings) -> tuple[Table, Settings]:
    """Return `table` joined to `settings.truth_file`, and `settings` with the roles that the join determines."""
    path = settings.truth_file
    if (
        not isinstance(path, str | os.PathLike)
        or path == "-"
        or is_url(path)
        or table.reference_paths
        or not table.frame.width
    ):
        raise InputError(
            "--truth-file takes the path of a table, which is joined by id to a table of predictions.",
            code="invalid_option",
            option="truth_file",
        )
    open_table = table.open_other_table if isinstance(table, PartitionedTable) else load_table_in_memory
    file_table = strip_numpy_reprs(open_table(path, Settings(keep_na=settings.keep_na)), settings)
    file_name = os.path.basename(path)
    key = _find_join_key(table, file_table, settings)
    table_titles = (quote_value(table.path.name) if table.path else "The table", quote_value(file_name))
    truth_table = align_table_by_id(table, file_table, key, table_titles)
    truth_table = replace(truth_table, frame=truth_table.frame.drop(resolve_column_name(truth_table, key, "--id")))
    key = resolve_column_name(table, key, "--id")
    column_names = [name for name in table.frame.columns if name != key]
    names_by_spelling = {name.casefold(): name for name in column_names} | {name: name for name in column_names}
    counterparts = {
        name: counterpart
        for name in truth_table.frame.columns
        if (counterpart := names_by_spelling.get(name, names_by_spelling.get(name.casefold())))
    }
    is_equal = {
        name: _has_equal_values(table.read_column(counterpart), truth_table.read_column(name))
        for name, counterpart in counterparts.items()
    }
    truth_names = _find_truth_names(truth_table, is_equal, settings)
    renamed = {
        counterparts[name]: f"predicted {name}"
        for name in truth_names
        if name in counterparts and _is_output(counterparts[name], is_equal[name], column_names, settings)
    }
    if conflicting := set(renamed.values()) & {*column_names, *truth_table.frame.columns}:
        cause = f"The predictions could also be in {format_list(conflicting)}."
        raise InputError(cause, "Rename or delete that column.", code="duplicate_column")
    copies = [counterpart for counterpart in counterparts.values() if counterpart not in renamed]
    assumptions = [
        f"Joined the truth in {quote_value(file_name)} by {quote_value(key)}.",
        *(f"In {quote_value(file_name)}: {assumption}" for assumption in file_table.assumptions),
    ]
    if differing := [
        name for name, counterpart in counterparts.items() if counterpart in copies and not is_equal[name]
    ]:
        assumptions.append(f"The two files differ in {format_list(differing)}. The truth file's values are used.")
    joined = replace(
        replace(table, frame=table.frame.drop(copies)).join_columns(truth_table, renamed, file_name),
        assumptions=(*table.assumptions, *assumptions),
        reference_paths=file_table.files or ((file_table.path,) if file_table.path else ()),
    )
    settings = _update_output_roles(settings, renamed, column_names)
    task = get_requested_task(settings)
    return joined, replace(settings, id=key, truth=truth_names, reference=None, task=task.name if task else None)
