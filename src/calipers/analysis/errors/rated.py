"""What a rating refers to: its scale, the judge's criterion and the rated text columns."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from calipers.analysis.errors.inputs import find_judgement_columns
from calipers.annotations import keys
from calipers.annotations.questions import DEFAULT_SCALE, PAIRWISE_SCALE, Scale
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.task import get_task
from calipers.io.writers import unescape_formula

MAX_SEARCH_DIGESTS = 200_000
MIN_SUBSETS, MAX_SUBSETS = 4, 5_000


def has_ratings(evaluation: Evaluation) -> bool:
    """Return whether the rows are ratings of text columns."""
    return get_task(evaluation.rows.task).get_rating_range is not None


def _get_judge_value(evaluation: Evaluation, name: str) -> str | None:
    """Return the value of a column that `calipers judge` writes, if it is the same in every row."""
    if not has_ratings(evaluation) or name not in evaluation.dataset.table.frame.columns:
        return None
    values = keys.to_canonical_text(evaluation.dataset.get_column(name)).unique()
    return (unescape_formula(values[0]) or None) if len(values) == 1 else None


def get_criterion(evaluation: Evaluation) -> str | None:
    """Return the rubric or criterion that the judge graded by."""
    return _get_judge_value(evaluation, "judge_criterion")


def get_judged_columns(evaluation: Evaluation) -> list[str]:
    """Return the column that the judge graded, or the two that it compared, if the data has them all."""
    names = [name for key in ("judge_column", "judge_column_versus") if (name := _get_judge_value(evaluation, key))]
    return names if set(names) <= set(evaluation.dataset.table.frame.columns) else []


def get_declared_scale(evaluation: Evaluation) -> Scale | None:
    """Return the scale that the data's columns declare, or None."""
    if not has_ratings(evaluation):
        return None
    schema = evaluation.dataset.table.frame.schema
    if "judge_verdict_swapped" in schema:
        return PAIRWISE_SCALE
    if not all(name in schema and schema[name].is_numeric() for name in ("rating_min", "rating_max")):
        return None
    bounds = np.concatenate(
        [evaluation.dataset.get_column(name).cast(pl.Float64).to_numpy() for name in ("rating_min", "rating_max")]
    )
    bounds = bounds[np.isfinite(bounds)]
    return Scale(math.floor(bounds.min()), math.ceil(bounds.max())) if len(bounds) and np.ptp(bounds) else None


def infer_scale(evaluation: Evaluation) -> Scale:
    """Return the declared scale. Without one: 0 to 1 if it contains all ratings, else 1 to 5 widened to fit."""
    rows = evaluation.rows
    if declared := get_declared_scale(evaluation):
        return declared
    get_range = get_task(rows.task).get_rating_range
    if get_range is None or (bounds := get_range(rows)) is None:
        return DEFAULT_SCALE
    lowest, highest = math.floor(bounds[0]), math.ceil(bounds[1])
    if lowest == 0 and highest <= 1:
        return Scale(0, 1)
    if lowest < 0:
        return Scale(lowest, max(highest, lowest + 1))
    return Scale(min(lowest, DEFAULT_SCALE.lowest), max(highest, DEFAULT_SCALE.highest))


def list_text_columns(evaluation: Evaluation) -> list[str]:
    """Return the text columns, in file order, that no judge or rater wrote."""
    excluded = find_judgement_columns(evaluation)
    return [
        name
        for name, dtype in evaluation.dataset.table.frame.schema.items()
        if dtype == pl.String and name not in excluded
    ]


def compute_digests(evaluation: Evaluation, names: Sequence[str]) -> pl.Series:
    """Return a digest of the columns `names` for each row. It substitutes for the prediction in a rating task."""
    texts = keys.join_columns([evaluation.dataset.get_column(name) for name in names], len(evaluation.rows))
    return pl.Series(keys.hash_texts(texts)).cast(pl.String)


def covers_judged_columns(names: Sequence[str], judged_columns: list[str]) -> bool:
    """Return whether ratings of `names` apply to `judged_columns`. Swapping a pair inverts its ratings."""
    is_swapped = len(judged_columns) == 2 and list(names) == judged_columns[::-1]
    return set(judged_columns) <= set(names) and not is_swapped


def generate_column_subsets(evaluation: Evaluation, row_count: int) -> Iterator[list[str]]:
    """Yield sorted subsets of the text columns, likeliest first, within a budget for `row_count` rows each."""
    names, judged_columns = list_text_columns(evaluation), get_judged_columns(evaluation)
    prefixes = (names[:size] for size in range(len(names), 0, -1))
    sizes = sorted(range(len(names) - 1, 0, -1), key=lambda size: math.comb(len(names), size))
    subsets = itertools.chain(prefixes, *(itertools.combinations(names, size) for size in sizes))
    limit = min(max(MAX_SEARCH_DIGESTS // row_count, MIN_SUBSETS), MAX_SUBSETS)
    for subset in map(sorted, itertools.islice(subsets, limit)):
        if covers_judged_columns(subset, judged_columns):
            yield subset


def recover_rated_columns(evaluation: Evaluation, indices: Array, digests: set[str]) -> list[str] | None:
    """Return the text columns that give one of `digests` on the rows at `indices`, or None.

    This serves stores that contain digests without the names of their columns.
    """
    texts = {
        name: keys.to_canonical_text(evaluation.dataset.get_column(name).gather(indices)).to_list()
        for name in list_text_columns(evaluation)
    }
    for names in generate_column_subsets(evaluation, len(indices)):
        rows = (keys.SEPARATOR.join(["", *cells]) for cells in zip(*(texts[name] for name in names), strict=True))
        if not digests.isdisjoint(map(str, keys.hash_texts(rows).tolist())):
            return names
    return None
