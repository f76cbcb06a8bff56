"""The variance that selecting each model's threshold by a rule adds to the difference between two models.

A paired test holds the predictions fixed, but a rule selects other thresholds on other rows. Selecting them again on
random halves of the blocks measures how much more the difference then varies.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from calipers.analysis.subsample import get_random_subsample
from calipers.arrays import sample_indices
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.core.task import get_task
from calipers.data.diagnostics import Diagnostics
from calipers.errors import InputError

HALF_SAMPLE_COUNT = 32
_CACHE_KEY = "threshold_half_samples"
_MIN_HALF_SAMPLE_COUNT = 8  # in which the metric is defined for both models
_MAX_SAMPLE_SIZE = 20_000  # the ratio of the variances depends little on the row count


class _HalfSample(NamedTuple):
    """The same rows, with the report's predictions and with those of a threshold selected on these rows."""

    fixed: MetricEvaluator
    reselected: MetricEvaluator


def _draw_half_samples(evaluation: Evaluation) -> dict[int, _HalfSample]:
    """Return the half samples by index. Compared models get the same rows, because they share blocks and seed."""
    sample, classes = get_random_subsample(evaluation), get_task(evaluation.rows.task).classes
    assert classes is not None
    seed = evaluation.evaluator.blocks.seed
    evaluator = sample.evaluator.take(sample_indices(len(sample.rows), _MAX_SAMPLE_SIZE, seed))
    random, half_samples = np.random.default_rng([seed, HALF_SAMPLE_COUNT]), {}
    for index in range(HALF_SAMPLE_COUNT):
        is_selected = random.permutation(evaluator.blocks.count) % 2 == 0
        if not len(row_indices := np.flatnonzero(is_selected[evaluator.blocks.index])):
            continue
        half = evaluator.take(row_indices)
        with suppress(InputError):  # a half can have one class, or no threshold that meets the rule's target
            decision = classes.apply_threshold(half.rows, half.blocks, evaluation.settings.threshold, Diagnostics())
            half_samples[index] = _HalfSample(half, half.make_paired_evaluator(decision.rows))
    return half_samples


def estimate_threshold_inflation(a: Evaluation, b: Evaluation, metric: Metric) -> float:
    """Return the factor, at least 1, by which threshold selection raises the variance of `b` minus `a` in `metric`."""
    if metric.input_kind != "prediction" or not (b.threshold_section and b.threshold_section.rule):
        return 1.0
    halves_a, halves_b = (model.rows.get_or_compute(_CACHE_KEY, partial(_draw_half_samples, model)) for model in (a, b))
    differences = np.array(
        [
            new.compute_point_estimate(metric).value - old.compute_point_estimate(metric).value
            for index in sorted(halves_a.keys() & halves_b.keys())
            for old, new in zip(halves_a[index], halves_b[index], strict=True)
        ]
    ).reshape(-1, 2)
    differences = differences[np.isfinite(differences).all(1)]
    if len(differences) < _MIN_HALF_SAMPLE_COUNT:
        return 1.0
    fixed_variance, reselected_variance = differences.var(0)
    return max(1.0, float(reselected_variance / fixed_variance)) if fixed_variance > 0 else 1.0
