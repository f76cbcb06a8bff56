"""The baseline of generated text: another row's output."""

from dataclasses import replace

import numpy as np

from calipers.core.capabilities import BaselineFunction
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.inference.differences import estimate_difference
from calipers.results import Estimate
from calipers.tasks.text.rows import TextRows


def build_baseline(evaluation: Evaluation[TextRows]) -> BaselineFunction:
    """Return a function that compares the model with its own outputs paired with other rows' references.

    That is the score of fluent text on the wrong subject. It is estimated on 20 to 500 rows, to limit its cost.
    """
    row_count = len(evaluation.rows)
    sample_size = min(row_count, int(np.clip(row_count // 20, 20, 500)))
    rows = evaluation.rows.take(
        np.random.default_rng(evaluation.settings.seed).choice(row_count, sample_size, replace=False)
    )
    texts = rows.get_texts()
    mismatched_texts = replace(
        texts,
        predictions=texts.predictions.gather(np.roll(rows.indices, 1)),
        references=[column.gather(rows.indices) for column in texts.references],
        cache={},
    )
    mismatched_rows = TextRows("text", np.arange(sample_size), mismatched_texts)
    evaluator = MetricEvaluator.from_rows(mismatched_rows, evaluation.evaluator.confidence)

    def compare_with_mismatched(metric: Metric) -> tuple[str, Estimate, Estimate] | None:
        if sample_size < 2:
            return None
        baseline = evaluator.estimate_metric(metric)
        difference = estimate_difference(baseline, evaluation.evaluator.estimate_metric(metric))
        return "another row's output", baseline, difference

    return compare_with_mismatched
