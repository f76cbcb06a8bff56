"""Rank the models of a comparison on the primary metric, and state the result."""

from collections.abc import Mapping, Sequence

import numpy as np

from calipers.core.catalog import find_metric
from calipers.core.evaluation import Evaluation
from calipers.core.metric import Metric
from calipers.core.schema.models import ModelCurve, ModelResult, PairComparison
from calipers.core.task import get_task
from calipers.formatting import (
    format_code,
    format_inline_title,
    format_point_estimate,
    join_with_conjunction,
)

MAX_CURVES = 8
_MAX_LISTED_MODELS = 3


def _compute_curve(evaluation: Evaluation) -> ModelCurve | None:
    scores = get_task(evaluation.rows.task).scores
    return scores.compute_model_curve(evaluation) if scores else None


def rank_models(evaluations: Mapping[str, Evaluation], primary_pairs: Sequence[PairComparison]) -> list[ModelResult]:
    """Return each model's result, in the order of `evaluations`.

    A rank is 1 plus the number of models that are significantly better in `primary_pairs`, so ties share a rank.
    """
    *_, candidate = evaluations.values()
    metric, alpha = candidate.primary_metric, 1 - candidate.evaluator.confidence
    values = {name: evaluation.evaluator.estimate_metric(metric).value for name, evaluation in evaluations.items()}
    order = sorted(evaluations, key=lambda name: np.nan_to_num(-(metric.direction or 1) * values[name], nan=np.inf))
    ranks = dict.fromkeys(evaluations, 1)
    ties: dict[str, list[str]] = {name: [] for name in evaluations}
    for pair in primary_pairs:
        for name, other_name in ((pair.a, pair.b), (pair.b, pair.a)):
            if pair.better == other_name:
                ranks[name] += 1
            if pair.p_adjusted is None or pair.p_adjusted > alpha:
                ties[name].append(other_name)
    return [
        ModelResult(
            name=name,
            metrics=evaluation.evaluator.estimate_metrics(evaluation.metrics),
            place=order.index(name) + 1,
            rank=ranks[name],
            tied_with=ties[name],
            curve=_compute_curve(evaluation) if len(evaluations) <= MAX_CURVES else None,
        )
        for name, evaluation in evaluations.items()
    ]


def describe_undirected_metric(metric: Metric, models: Sequence[ModelResult]) -> str:
    sorted_models = sorted(models, key=lambda model: model.place)
    values = [
        f"{format_point_estimate(model.metrics[metric.name])} for {format_code(model.name)}"
        for model in sorted_models[:_MAX_LISTED_MODELS]
    ]
    sentence = (
        f"No model is called better, because {format_inline_title(metric.title)} has no direction: "
        f"it is {join_with_conjunction(values)}."
    )
    if find_metric(metric.name) is None:
        sentence += " Set it with calipers.custom_metric(function, higher_is_better=)."
    return sentence


def describe_candidate_rank(metric: Metric, models: Sequence[ModelResult]) -> str:
    """Return the sentence for a candidate, the last of `models`, that has the best value of `metric`."""
    candidate = models[-1]
    qualifier = "significantly better than all the others"
    if tied_names := list(map(format_code, candidate.tied_with)):
        if len(tied_names) > _MAX_LISTED_MODELS:
            tied_names[_MAX_LISTED_MODELS - 1 :] = [f"{len(tied_names) - _MAX_LISTED_MODELS + 1} more"]
        qualifier = f"not significantly better than {join_with_conjunction(tied_names, 'or')}"
    return (
        f"{format_code(candidate.name)} has the best {format_inline_title(metric.title)} of the {len(models)} models, "
        f"{qualifier}."
    )
