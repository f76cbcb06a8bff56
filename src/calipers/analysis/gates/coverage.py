"""The estimates that a requirement covers, and the status that follows from them."""

import math
from dataclasses import dataclass, field

from calipers.core.requirements import FAIL, INCONCLUSIVE, PASS, Requirement, Status, combine_statuses
from calipers.core.schema.overview import RequirementResult
from calipers.formatting import format_estimate, format_sentence
from calipers.inference.distributions import compute_bonferroni_factor
from calipers.results import Estimate

type NamedEstimate = tuple[str, Estimate]


@dataclass(frozen=True)
class Coverage:
    """Everything that the text of one requirement covers."""

    # Each must pass.
    targets: list[NamedEstimate] = field(default_factory=list)
    # Each fails the requirement if it clearly fails, and is otherwise named in the evidence.
    pools: list[NamedEstimate] = field(default_factory=list)
    # As `pools`, but a failure is corrected for their count, and only a failure is named.
    subpools: list[NamedEstimate] = field(default_factory=list)
    # Why some part could not be tested. One entry rules out a pass.
    omissions: list[str] = field(default_factory=list)


def _evaluate_family(requirement: Requirement, family: list[NamedEstimate], confidence: float) -> list[Status]:
    """Return the status of each estimate in `family`, with a Bonferroni correction on failures."""
    bonferroni_factor = compute_bonferroni_factor(confidence, len(family))
    return [requirement.evaluate_status(estimate, bonferroni_factor) for _, estimate in family]


def _format_estimate(requirement: Requirement, name: str, estimate: Estimate) -> str:
    if requirement.scope or requirement.comparison_model or requirement.is_fairness_gap:
        return f"{name}: {format_estimate(estimate, signed=bool(requirement.comparison_model))}"
    return f"It is {format_estimate(estimate)}"


def _format_targets(requirement: Requirement, targets: list[NamedEstimate], statuses: list[Status]) -> str:
    worst_status = combine_statuses(statuses)
    name, estimate = min(
        (target for target, status in zip(targets, statuses, strict=True) if status == worst_status),
        key=lambda target: requirement.direction * target[1].value if target[1].defined else -math.inf,
    )
    message = _format_estimate(requirement, name, estimate)
    if worst_status == INCONCLUSIVE and math.isnan(estimate.low):
        message += f"; {estimate.note}"
        if estimate.defined:
            message += f". To judge the value alone, write {requirement.metric}.value"
    return f"{statuses.count(PASS)} of {len(targets)} pass. Worst, {message}" if len(targets) > 1 else message


def evaluate_coverage(requirement: Requirement, coverage: Coverage, confidence: float) -> RequirementResult:
    """Return the report's entry for `requirement`. It cannot pass with no targets, or with any omission."""
    statuses = _evaluate_family(requirement, coverage.targets, confidence)
    evidence = [_format_targets(requirement, coverage.targets, statuses)] if statuses else []
    if coverage.omissions or not statuses:
        statuses.append(INCONCLUSIVE)
    for name, estimate in coverage.pools:
        is_failure = requirement.evaluate_status(estimate) == FAIL
        if is_failure:
            statuses.append(FAIL)
        evidence.append(f"{'Fails' if is_failure else 'Not a clear failure'}, {name}: {format_estimate(estimate)}")
    subpool_statuses = _evaluate_family(requirement, coverage.subpools, confidence)
    if FAIL in subpool_statuses:
        statuses.append(FAIL)
        name, estimate = coverage.subpools[subpool_statuses.index(FAIL)]
        evidence.append(f"Fails, {name}: {format_estimate(estimate)}")
    evidence += [f"Not judged: {omission}" for omission in coverage.omissions]
    return RequirementResult(
        requirement=requirement.text,
        status=combine_statuses(statuses),
        evidence=" ".join(map(format_sentence, evidence)),
    )
