"""The baseline of clustering: random clusters of the same sizes."""

from functools import partial

import numpy as np

from calipers.arrays import sample_indices
from calipers.core.capabilities import BaselineFunction
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.inference.differences import estimate_difference
from calipers.partitioned.coroutines import compute_once
from calipers.results import Estimate
from calipers.tasks.clustering.agreement import AGREEMENT
from calipers.tasks.clustering.rows import ClusteringRows

_MAX_PERMUTED_ROWS = 200_000


def build_baseline(evaluation: Evaluation[ClusteringRows]) -> BaselineFunction:
    """Return a function that compares the model with random clusters of the same sizes."""
    evaluator, seed, row_count = evaluation.evaluator, evaluation.settings.seed, len(evaluation.rows)

    def create_permuted_evaluator() -> MetricEvaluator[ClusteringRows]:
        subsample = evaluator.take(sample_indices(row_count, _MAX_PERMUTED_ROWS, seed))
        order = np.random.default_rng(seed).permutation(len(subsample.rows))
        permuted_rows = subsample.rows.replace(prediction=subsample.rows.prediction[order])
        return subsample.make_paired_evaluator(permuted_rows, is_baseline=True)

    get_permuted_evaluator = partial(compute_once, {}, "permuted", create_permuted_evaluator)

    def compare_with_chance(metric: Metric) -> tuple[str, Estimate, Estimate]:
        if metric.statistic is AGREEMENT:
            value = float(metric.formula(evaluator.compute_value(AGREEMENT).compute_chance_agreement()))
            note = "no interval: the exact mean over random clusterings"
        else:
            value = get_permuted_evaluator().estimate_metric(metric).value
            note = "no interval: one random clustering"
            if row_count > _MAX_PERMUTED_ROWS:
                note += f" of {_MAX_PERMUTED_ROWS:,} rows"
        baseline = Estimate(value, note=note)
        difference = estimate_difference(baseline, evaluator.estimate_metric(metric))
        return "random clusters of the same sizes", baseline, difference

    return compare_with_chance
