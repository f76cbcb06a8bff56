"""The earlier models that the candidate is checked against: the previous, the best and the first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from calipers.core.evaluation import Evaluation
from calipers.core.schema.models import BaselineRole, ModelResult, PairComparison
from calipers.formatting import format_code, join_with_conjunction


@dataclass(frozen=True)
class BaselineModel:
    """An earlier model. `pair` is the candidate's difference from it on the primary metric."""

    name: str
    roles: list[BaselineRole]
    evaluation: Evaluation
    pair: PairComparison
    is_better: bool  # whether it is significantly better than the candidate
    is_only_baseline: bool  # whether the comparison has two models

    @property
    def description(self) -> str:
        """The name for a sentence, with its roles if there are several earlier models."""
        if self.is_only_baseline:
            return format_code(self.name)
        roles = [role for role in self.roles if role != "first"] or self.roles
        return f"{format_code(self.name)} (the {join_with_conjunction(roles)} model)"


def select_baseline_models(
    evaluations: Mapping[str, Evaluation], models: Sequence[ModelResult], primary_pairs: Sequence[PairComparison]
) -> list[BaselineModel]:
    """Return the previous model, the best one unless that is the candidate, and the first one, each once.

    The previous model is chosen before the data is seen, so its test gets half of alpha and is not adjusted for the
    other pairs. The best model is selected on the data, so it and the first need Holm's adjustment over all pairs.
    """
    *earlier_names, candidate_name = evaluations
    candidate = evaluations[candidate_name]
    direction, alpha = candidate.primary_metric.direction, 1 - candidate.evaluator.confidence
    best = min(models, key=lambda model: model.place)
    best_value, candidate_value = (model.metrics[candidate.primary_metric.name].value for model in (best, models[-1]))
    roles_by_name: dict[str, list[BaselineRole]] = {earlier_names[-1]: ["previous"]}
    if direction and best_value != candidate_value and not math.isnan(best_value):
        roles_by_name.setdefault(best.name, []).append("best")
    roles_by_name.setdefault(earlier_names[0], []).append("first")
    pairs = {pair.a: pair for pair in primary_pairs if pair.b == candidate_name}

    def is_better(name: str) -> bool:
        pair = pairs[name]
        is_planned_rejection = name == earlier_names[-1] and pair.p is not None and pair.p <= alpha / 2
        return pair.better == name or (is_planned_rejection and pair.difference.value * direction < 0)

    return [
        BaselineModel(name, roles, evaluations[name], pairs[name], is_better(name), len(earlier_names) == 1)
        for name, roles in roles_by_name.items()
    ]
