"""Findings and verdict sentences about weak slices that have no defect."""

from collections.abc import Sequence

from calipers.analysis.diagnosis.evidence import format_slice
from calipers.analysis.diagnosis.reporting import NOISY
from calipers.analysis.slices.weakness import HARD
from calipers.core.evaluation import Evaluation
from calipers.core.schema.slices import SliceLoss, SliceResult
from calipers.formatting import (
    choose_decimal_places,
    format_code,
    format_conditions_as_code,
    format_inline_title,
    format_number,
    format_percent,
    join_with_conjunction,
)
from calipers.results import Finding

MAX_FINDINGS = 3  # plus one for a slice of kind `HARD`


def describe_contrast(result: SliceResult, evaluation: Evaluation, slice_loss: SliceLoss) -> str:
    """Return "<metric> is x, against y in the other rows": on the primary metric if that is worse, else on the loss."""
    metric = evaluation.primary_metric
    estimate, difference = result.metrics.get(metric.name), result.difference.get(metric.name)
    if estimate and difference and difference.value * metric.direction < 0:
        decimal_places = max(map(choose_decimal_places, (estimate, difference)))
        values = (format_number(value, decimal_places) for value in (estimate.value, estimate.value - difference.value))
        return "{} is {}, against {} in the other rows".format(format_inline_title(metric.title), *values)
    format_loss = format_percent if slice_loss.share else format_number
    rest = format_number(None) if result.rest_loss is None else format_loss(result.rest_loss)
    return f"the {slice_loss.loss} is {format_loss(result.loss)}, against {rest} in the other rows"


def build_weakness_finding(result: SliceResult, contrast: str) -> Finding:
    """Return the finding on the weak slice `result`. `contrast` is the clause with its numbers."""
    message = f"For {format_slice(result.where, result.rows)}, {contrast}."
    condition = format_conditions_as_code(result.where)
    if result.kind == HARD:
        code, message = "hard_slice", f"{message} No bias was found in these rows."
        remedy = f"Expect more errors for {condition}."
    elif result.kind == NOISY:
        code = "weak_slice"
        remedy = f"Check the inputs and the truth for {condition}, or quote wider errors there."
    else:
        code = "weak_slice"
        remedy = f"Read some errors for {condition}, with `calipers review`, to find their cause."
    return Finding(code, message, remedy, where=result.where, columns=list(result.where))


def describe_named_slices(results: Sequence[SliceResult], contrasts: Sequence[str]) -> list[str]:
    """Return the verdict's sentence on the named `results`, worst first. `contrasts` are those of the weak ones."""
    judged = [result for result in results if result.judged]
    columns = join_with_conjunction(
        [format_code(name) for name in dict.fromkeys(name for result in judged for name in result.where)]
    )
    if len(judged) < 2:
        return []
    if not (weak := [result for result in judged if result.weak]):
        return [f"None of the {len(judged):,} slices of {columns} is significantly worse than the other rows."]
    count = f"{len(weak):,} of the {len(judged):,} slices of {columns} {'is' if len(weak) == 1 else 'are'} weak"
    worst = format_slice(weak[0].where, weak[0].rows)
    return [f"{count}. For {'the worst, ' if len(weak) > 1 else ''}{worst}, {contrasts[0]}."]
