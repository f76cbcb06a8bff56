"""Separate rows that must not share one evaluation: training rows, and the rows of several models."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from calipers.arrays import Array, concatenate_nested
from calipers.data.diagnostics import Diagnostics
from calipers.data.names import is_id_name, tokenize_name
from calipers.data.roles import resolve_column_name
from calipers.data.table import Table, find_distinct_values
from calipers.errors import InputError, format_list, quote_value
from calipers.partitioned.operations import map_reduce
from calipers.settings import Settings, to_list

_MAX_VALUE_COUNT = 100
_ID_SAMPLE_SIZE = 20_000
_TRAINING_TOKENS = {"train", "training", "trn", "insample"}
_HELD_OUT_PATTERN = re.compile(r"test|^val|^dev$|^eval|hold|heldout|^oo[tf]$|outofsample|calibration")
_HELD_OUT_FLAGS = {"test", "holdout", "val", "valid", "validation"}
_FLAG_TOKENS = {"is", "mask", "flag"}
_SPLIT_NAMES = {"split", "set", "subset", "partition", "dataset", "phase", "stage", "sample", "usage"}
_MODEL_NAMES = {
    *("model", "models", "config", "wflow", "algorithm", "algo", "estimator", "classifier", "regressor"),
    *("learner", "method", "system", "checkpoint", "run", "variant", "version"),
    *("epoch", "seed", "iteration", "trial"),
}


def _get_distinct_values(table: Table, name: str) -> pl.Series:
    """Return the distinct non-null values of the column `name`, or more than `_MAX_VALUE_COUNT` of them."""
    return find_distinct_values(table.get_column(name, None), _MAX_VALUE_COUNT + 2).drop_nulls()


def _normalize_split(value: object) -> str:
    return re.sub(r"[\W\d_]|set$|data$", "", str(value).casefold())


def _find_training_values(table: Table, name: str, is_explicit: bool, diagnostics: Diagnostics) -> list[object]:
    """Return the values of the text column `name` that mark training rows, if it also has held-out rows."""
    column, is_named = table.frame[name], is_explicit or not _SPLIT_NAMES.isdisjoint(tokenize_name(name))
    if not isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum):
        return []
    first_splits = set(map(_normalize_split, column.head(20).drop_nulls()))
    if not is_named and not any(split in _TRAINING_TOKENS or _HELD_OUT_PATTERN.search(split) for split in first_splits):
        return []
    splits = {value: _normalize_split(value) for value in _get_distinct_values(table, name)}
    training = [value for value, split in splits.items() if split in _TRAINING_TOKENS]
    is_held_out = [bool(_HELD_OUT_PATTERN.search(split)) for split in set(splits.values()) - _TRAINING_TOKENS]
    if training and not is_held_out and is_named:
        if map_reduce(pl.Series.null_count, table.get_column(name, None)):
            return training
        diagnostics.add_assumption(f"By the column {quote_value(name)}, every row is a training row.")
    return training if any(is_held_out) and (is_named or all(is_held_out)) else []


def _find_training_flag(table: Table, name: str) -> list[object]:
    """Return the value that marks training rows, if the column could be a flag such as `is_train` or `holdout`."""
    dtype, tokens = table.frame[name].dtype, set(tokenize_name(name)) - _FLAG_TOKENS - {"in"}
    if (
        len(tokens) != 1
        or not tokens <= _TRAINING_TOKENS | _HELD_OUT_FLAGS
        or not (dtype == pl.Boolean or dtype.is_integer())
    ):
        return []
    is_flag = set(_get_distinct_values(table, name)) == {0, 1}
    return pl.Series([tokens <= _TRAINING_TOKENS]).cast(dtype).to_list() if is_flag else []


def _reject_training_files(table: Table) -> None:
    def is_training(path: Path) -> bool:
        return not _TRAINING_TOKENS.isdisjoint(tokenize_name(path.name))

    held_out = [
        path
        for path in table.files
        if not is_training(path) and not _HELD_OUT_FLAGS.isdisjoint(tokenize_name(path.name))
    ]
    if held_out and (training := list(filter(is_training, table.files))):
        raise InputError(
            f"By its name, {quote_value(training[0].name)} has training rows, "
            "which would be pooled with held-out rows.",
            f"Give only the held-out files, such as {format_list(map(str, held_out), 3)}.",
            code="pooled_splits",
        )


def find_split(
    table: Table, names: Sequence[str], roles: Mapping[str, list[str]], settings: Settings, diagnostics: Diagnostics
) -> tuple[str, list[object]] | None:
    """Return the column that marks training rows and its values for them: `settings.split`, or one of `names`.

    A 0/1 column could equally be a feature, so it is used only where it is given.
    """
    _reject_training_files(table)
    if settings.split is not None:
        name = resolve_column_name(table, str(to_list(settings.split)[0]), "--split")
        if values := _find_training_values(table, name, True, Diagnostics()) or _find_training_flag(table, name):
            return name, values
        raise InputError(
            f"The column {quote_value(name)} does not distinguish training rows from held-out rows.",
            "Give a column with the values train and test, or a 0/1 column named like is_train or is_test.",
            option="split",
        )
    for name in names:
        if values := _find_training_values(table, name, False, diagnostics):
            return name, values
    has_outputs = bool(roles.keys() & {"prediction", "score"})  # otherwise the table is a live model's input
    for name in (name for name in names if has_outputs and _find_training_flag(table, name)):
        remedy = f"To leave those out, give --split {quote_value(name)}."
        if not _FLAG_TOKENS.isdisjoint(tokenize_name(name)):
            remedy += f" To keep every row, give --slice {quote_value(name)}."
            cause = f"The column {quote_value(name)} may distinguish training rows from held-out rows."
            raise InputError(cause, remedy, code="pooled_splits", option="split")
        diagnostics.add_assumption(
            f"The column {quote_value(name)} is taken for a feature, not for a mark of training rows. {remedy}"
        )
    return None


def mark_training_rows(table: Table, name: str, values: list[object]) -> Array:
    column = table.frame[name]
    return column.is_in(pl.Series(values).cast(column.dtype).implode()).fill_null(False).to_numpy()


def _repeats_ids(table: Table, model: str, id_name: str) -> bool:
    """Return whether nearly every id has one row for each of several models. It samples whole ids."""
    modulus = max(1, table.height // _ID_SAMPLE_SIZE)

    def sample_rows(ids: pl.Series, models: pl.Series) -> pl.DataFrame:
        frame = pl.DataFrame({"id": ids.hash(), "model": models.hash()})
        return frame.filter(pl.col("id") % modulus == 0).head(_ID_SAMPLE_SIZE * 2)

    sample = map_reduce(
        sample_rows, table.get_column(id_name, None), table.get_column(model, None), merge=concatenate_nested
    )
    is_shared = sample.select(pl.col("model").n_unique().over("id") > 1).to_series()
    return sample.height > 0 and is_shared.sum() >= 0.9 * sample.height and sample.n_unique() >= 0.9 * sample.height


def _repeats_truth(table: Table, model: str, truth: str) -> bool:
    """Return whether every model has the same true values, and at least 10 rows."""

    def sum_hashes(models: pl.Series, values: pl.Series) -> pl.DataFrame:
        frame = pl.DataFrame({"model": models, "checksum": values.hash() % 2**24, "count": 1})
        return merge_sums(frame.cast({"count": pl.Int64}))

    def merge_sums(*frames: pl.DataFrame) -> pl.DataFrame:
        return pl.concat(frames).group_by("model").sum()

    sums = map_reduce(sum_hashes, table.get_column(model, None), table.get_column(truth, None), merge=merge_sums)
    return sums.drop("model").n_unique() == 1 and sums["count"][0] >= 10


def reject_pooled_models(table: Table, names: Sequence[str], roles: Mapping[str, list[str]]) -> None:
    """Raise `InputError` for a long `table` that repeats its examples for each model in a column of `names`."""
    frame = table.frame
    models = [
        name
        for name in names
        if 0 < len(tokens := set(tokenize_name(name)) - {"id", "name", "type"}) <= 2 and tokens <= _MODEL_NAMES
        if not frame[name].dtype.is_nested() and not frame[name].dtype.is_float()
    ]
    ids = roles.get("id") or [name for name in names if name not in models and is_id_name(name)]
    ids = [name for name in ids if not frame[name].dtype.is_nested()]
    truths = [name for name in roles.get("truth", ())[:1] if not frame[name].dtype.is_nested()]
    for model in models:
        if not 2 <= (model_count := len(_get_distinct_values(table, model))) <= _MAX_VALUE_COUNT:
            continue
        shared_id = next((name for name in ids if _repeats_ids(table, model, name)), None)
        if shared_id or any(_repeats_truth(table, model, name) for name in truths):
            id_option = f" --id {quote_value(shared_id)}" if shared_id else ""
            path = shlex.quote(str(table.path or "FILE"))
            raise InputError(
                f"The column {quote_value(model)} has {model_count} models with the same examples, "
                "which would be pooled.",
                f"Use `calipers compare {path} --model {quote_value(model)}{id_option}`. "
                f"To pool them, with a result for each, give --slice {quote_value(model)}.",
                code="pooled_models",
                option="slices",
            )
