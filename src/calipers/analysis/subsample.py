"""Subsamples of a large evaluation: a seeded random sample and, if it is partitioned, the rows of highest loss."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from calipers.analysis.errors.suspects import LABEL_ERROR_CACHE_KEY, compute_label_error_scores
from calipers.analysis.losses import LOSSES_CACHE_KEY, compute_row_confidence, get_row_losses
from calipers.arrays import Array, sample_indices
from calipers.core.evaluation import Evaluation
from calipers.core.section import SectionResult
from calipers.errors import InputError
from calipers.partitioned.operations import call_concurrently, find_top_k_indices, map_concurrently, take_rows

WORST_ROW_COUNT = 10_000  # by loss, and the same number by label error score
SAMPLE_SIZE = 200_000  # of the random sample


def _take_rows(evaluation: Evaluation, indices: Array) -> Evaluation:
    """Return `evaluation` on the rows at `indices`.

    Losses and label error scores can depend on the other rows, so they are copied and not computed again.
    """
    rows, settings = evaluation.rows, evaluation.settings
    losses = get_row_losses(rows)
    copied_arrays = [losses.values, *rows.cache.get(LABEL_ERROR_CACHE_KEY, ())]
    needs_all_columns = settings.search or settings.examples > 0
    evaluator, dataset, loss_values, *label_error_scores = call_concurrently(
        rows,
        partial(evaluation.evaluator.take, indices),
        partial(evaluation.dataset.take_rows, indices, rows, needs_all_columns),
        *(partial(take_rows, values, indices) for values in copied_arrays),
    )
    evaluator.rows.cache[LOSSES_CACHE_KEY] = losses._replace(values=loss_values)
    if label_error_scores:
        evaluator.rows.cache[LABEL_ERROR_CACHE_KEY] = tuple(label_error_scores)
    return replace(
        evaluation,
        dataset=replace(dataset, rows=evaluator.rows),
        evaluator=evaluator,
        source_indices=indices if evaluation.source_indices is None else evaluation.source_indices[indices],
        other_models={},
        invocation=None,
    )


def _find_worst_rows(evaluation: Evaluation) -> Array:
    rows = evaluation.rows
    sort_keys = [key for key in (get_row_losses(rows).values, compute_row_confidence(rows)) if key is not None]
    return find_top_k_indices(max(WORST_ROW_COUNT, evaluation.settings.examples), *sort_keys)


def _find_doubtful_labels(evaluation: Evaluation) -> Array:
    try:
        scores, _ = compute_label_error_scores(evaluation.rows)
    except InputError:  # not every task has label error scores
        return np.zeros(0, np.intp)
    return find_top_k_indices(WORST_ROW_COUNT, scores)


def _draw_random_indices(evaluation: Evaluation) -> Array:
    return sample_indices(len(evaluation.rows), SAMPLE_SIZE, evaluation.settings.seed)


def _draw_subsample(evaluation: Evaluation) -> Evaluation:
    rows, random_indices = evaluation.rows, _draw_random_indices(evaluation)
    if len(random_indices) == len(rows):
        return _take_rows(evaluation, random_indices)
    finders = [_find_worst_rows, _find_doubtful_labels]
    indices = reduce(np.union1d, map_concurrently(lambda find: find(evaluation), finders, rows), random_indices)
    subsample = _take_rows(evaluation, indices)
    return replace(subsample, random_subsample=_take_rows(subsample, np.searchsorted(indices, random_indices)))


def get_subsample(evaluation: Evaluation) -> Evaluation:
    """Return `evaluation` in memory. If the result omits rows, its `random_subsample` is set."""
    if not evaluation.rows.is_partitioned:
        return evaluation
    return evaluation.rows.get_or_compute("subsample", lambda: _draw_subsample(evaluation))


def get_random_subsample(evaluation: Evaluation) -> Evaluation:
    """Return `evaluation` in memory, on all its rows or on a uniform random sample that is the same for any storage."""
    rows = evaluation.rows
    if rows.is_partitioned or evaluation.random_subsample or len(rows) <= SAMPLE_SIZE:
        subsample = get_subsample(evaluation)
        return subsample.random_subsample or subsample
    return rows.get_or_compute("random_subsample", lambda: _take_rows(evaluation, _draw_random_indices(evaluation)))


def describe_subsample(evaluation: Evaluation) -> SectionResult:
    """Return an assumption that names the analyses that use a random sample, if any does."""
    if len(evaluation.rows) <= SAMPLE_SIZE:
        return SectionResult()
    assumption = (
        "Every metric is on all rows. The search for defects, weak slices and error words used a random "
        f"{SAMPLE_SIZE:,}{', and identical inputs were not looked for' if evaluation.rows.is_partitioned else ''}."
    )
    return SectionResult(assumptions=[assumption])


def materialize_evaluation(evaluation: Evaluation) -> Evaluation:
    """Return an in-memory subsample of `evaluation` that stays valid after its partitions are deleted."""
    if not evaluation.rows.is_partitioned:
        return evaluation
    subsample = get_subsample(evaluation)
    if subsample.random_subsample:  # each model's subsample has different rows, so they cannot be paired
        return subsample
    other_models = {name: get_subsample(other) for name, other in evaluation.other_models.items()}
    return replace(subsample, other_models=other_models)
