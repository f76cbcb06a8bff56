"""Compare several models on the same rows. The last is the candidate, which the other sections describe."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from msgspec import UNSET, structs

from calipers.analysis.comparison.baselines import select_baseline_models
from calipers.analysis.comparison.changes import build_baseline_check
from calipers.analysis.comparison.findings import summarize_comparison
from calipers.analysis.comparison.pairs import PairTest, compare_model_pairs, create_paired_test
from calipers.analysis.comparison.ranking import rank_models
from calipers.analysis.comparison.worse_slices import check_slices
from calipers.analysis.pipeline import create_evaluations
from calipers.core.evaluation import Evaluation
from calipers.core.section import SectionFunction, SectionResult
from calipers.data.dataset import Dataset
from calipers.settings import Settings

# The overall tests are two-sided, so a false regression has at most 2/3 of alpha: 1/2 with two models.
_SLICE_ALPHA_FRACTION = 0.25


def _select_primary_source(evaluations: list[Evaluation]) -> Evaluation:
    """Return the last of `evaluations` whose primary metric is defined for all of them, or else the last."""
    for evaluation in reversed(evaluations):
        if all(other.evaluator.estimate_metric(evaluation.primary_metric).defined for other in evaluations):
            return evaluation
    return evaluations[-1]


def create_paired_evaluations(models: Mapping[str, tuple[Dataset, Settings]]) -> dict[str, Evaluation]:
    """Return an evaluation for each of `models`, all with the same blocks, metrics and primary metric.

    The last one has the others as its `other_models`.
    """
    *other_names, candidate_name = models
    evaluations = dict(zip(models, create_evaluations(list(models.values())), strict=True))
    source = _select_primary_source(list(evaluations.values()))
    metrics = {metric.name: metric for metric in [*evaluations[candidate_name].metrics, source.primary_metric]}
    evaluations = {
        name: replace(
            evaluation,
            metrics=list(metrics.values()),
            primary_metric=source.primary_metric,
            primary_reason=source.primary_reason,
        )
        for name, evaluation in evaluations.items()
    }
    other_models = {name: evaluations[name] for name in other_names}
    return other_models | {candidate_name: replace(evaluations[candidate_name], other_models=other_models)}


def _compute_comparison_section(
    evaluations: Mapping[str, Evaluation], test_pair: PairTest, candidate: Evaluation
) -> SectionResult:
    pairs = compare_model_pairs(evaluations, test_pair)
    primary_pairs = [pair for pair in pairs if pair.metric == candidate.primary_metric.name]
    models = rank_models(evaluations, primary_pairs)
    baselines = select_baseline_models(evaluations, models, primary_pairs)
    alpha = _SLICE_ALPHA_FRACTION * (1 - candidate.evaluator.confidence) / len(baselines)
    slice_checks = {baseline.name: check_slices(baseline, candidate, alpha) for baseline in baselines}
    checks = {
        baseline.name: build_baseline_check(baseline, candidate, slice_checks[baseline.name]) for baseline in baselines
    }
    fields = {
        "models": [structs.replace(model, check=checks.get(model.name, UNSET)) for model in models],
        "comparisons": pairs,
        "changes": checks[models[0].name].changes,
    }
    return structs.replace(summarize_comparison(candidate, models, baselines, slice_checks), fields=fields)


def create_comparison_section(
    evaluations: Mapping[str, Evaluation], test_pair: PairTest | None = None
) -> SectionFunction:
    """Return the section that compares `evaluations`. Cross-validation passes a `test_pair` on paired folds."""
    return partial(_compute_comparison_section, evaluations, test_pair or create_paired_test(evaluations))
