"""Findings about the test set and the scores as a whole."""

from collections.abc import Iterator, Sequence

import polars as pl

from calipers.analysis.dependence import get_inferred_unit
from calipers.analysis.slices.groups import get_binned_column
from calipers.core.evaluation import Evaluation
from calipers.core.section import SectionResult
from calipers.core.task import get_task
from calipers.data.dataset import Dataset
from calipers.data.free_text import is_free_text
from calipers.data.labels import LabelMatcher
from calipers.data.names import UNIT_NAME_TOKENS, tokenize_name
from calipers.errors import format_plural, quote_value
from calipers.formatting import (
    format_code,
    format_estimate,
    format_inline_title,
    format_interval,
    format_percent,
    join_with_conjunction,
)
from calipers.partitioned.operations import map_concurrently
from calipers.results import Finding

SMALL_SAMPLE_ROW_COUNT = 1000
_MIN_SUSPICIOUS_ROWS = 10  # on fewer rows, a perfect score is plausible
_MAX_LISTED_VARIANTS = 6
_WEIGHT_NAMES = {("weight",), ("weights",), ("sample", "weight"), ("sample", "weights"), ("case", "weight")}


def check_sample(evaluation: Evaluation) -> SectionResult:
    """Return the findings on the sample size, suspected leakage, unused role columns and slice values."""
    checks = (_check_sample_size, _check_suspicious_score, _suggest_roles, _check_case_variants)
    return SectionResult(findings=[finding for run_check in checks for finding in run_check(evaluation)])


def _check_sample_size(evaluation: Evaluation) -> Iterator[Finding]:
    row_count, metric = len(evaluation.rows), evaluation.primary_metric
    if row_count >= SMALL_SAMPLE_ROW_COUNT:
        return
    message = f"The test set has only {format_plural(row_count, 'row')}"
    if interval := format_interval(evaluation.evaluator.estimate_metric(metric)):
        level = format_percent(evaluation.settings.confidence)
        message += f": the {level} interval of {format_inline_title(metric.title)} is {interval}"
    if get_task(evaluation.rows.task).is_supervised and evaluation.dataset.folds is None:
        remedy = "Use cross-validation, so that every row is tested once, or collect more test rows."
    else:
        remedy = "Collect more test rows."
    yield Finding("few_rows", f"{message}.", remedy)


def _check_suspicious_score(evaluation: Evaluation) -> Iterator[Finding]:
    select_metric = get_task(evaluation.rows.task).select_leak_metric
    if len(evaluation.rows) < _MIN_SUSPICIOUS_ROWS or select_metric is None:
        return
    if (metric := select_metric(evaluation)) is None:
        return
    if (estimate := evaluation.evaluator.estimate_metric(metric)).value >= metric.suspicious_value:
        yield Finding(
            "suspiciously_perfect",
            f"{metric.title} is {format_estimate(estimate)}, which is rare on held-out data.",
            "Check that these rows were not in the training data, and that no feature leaks the target.",
        )


def _suggest_roles(evaluation: Evaluation) -> Iterator[Finding]:
    """Suggest a weight and a unit column. A name alone assigns neither role, because the column can be a feature."""
    table = evaluation.dataset.table
    role_columns = {name for names in evaluation.dataset.roles.values() for name in names}
    unused_columns = [name for name in table.frame.columns if name not in role_columns]
    if evaluation.settings.weight is None:
        yield from _suggest_weight(unused_columns)
    if evaluation.settings.unit is None and not evaluation.settings.assumes_independent_rows:
        yield from _suggest_unit(evaluation.dataset, unused_columns)


def _suggest_weight(column_names: Sequence[str]) -> Iterator[Finding]:
    if name := next((name for name in column_names if tokenize_name(name) in _WEIGHT_NAMES), None):
        yield Finding(
            "possible_weight",
            f"{format_code(name)} is named like a weight, but the metrics are unweighted.",
            f"If it holds sampling weights, give --weight {quote_value(name)}.",
            columns=[name],
        )


def _suggest_unit(dataset: Dataset, column_names: Sequence[str]) -> Iterator[Finding]:
    """Yield a finding for one of `column_names` that has the name of a unit and repeated values."""
    table, inferred_unit = dataset.table, get_inferred_unit(dataset)
    for name in sorted(column_names, key=lambda name: name != inferred_unit):
        tokens = set(tokenize_name(name)) - {"id"}
        if len(tokens) != 1 or not tokens <= UNIT_NAME_TOKENS:
            continue
        distinct_count = table.count_distinct(name)
        if not 1 < distinct_count < 0.9 * table.height:
            continue
        if name == inferred_unit:
            consequence = "The errors cluster by it, and the intervals allow for that."
        else:
            consequence = "If the errors of rows with the same value are correlated, the intervals can be too narrow."
        yield Finding(
            "possible_unit",
            f"{format_code(name)} has {distinct_count:,} values in {table.height:,} rows. {consequence}",
            f"If it is the sampling unit, give --unit {quote_value(name)}.",
            severity="info" if name == inferred_unit else None,
            columns=[name],
        )
        return


def _check_case_variants(evaluation: Evaluation) -> Iterator[Finding]:
    """Report slice values that differ only in case or width. Like true labels, they are not merged."""
    dataset = evaluation.dataset
    names = [
        name
        for name in sorted(dataset.groupings.columns)
        if isinstance(dataset.table.frame.schema[name], pl.String | pl.Categorical | pl.Enum)
        if not is_free_text(dataset.table.frame[name])
    ]
    for column in map_concurrently(lambda name: get_binned_column(evaluation, name, None), names, evaluation.rows):
        if not column.range_count and (variants := LabelMatcher(column.conditions).case_variants):
            name = column.name
            examples = list(map(format_code, variants[:_MAX_LISTED_VARIANTS]))
            if len(variants) > len(examples):
                examples.append(f"{len(variants) - len(examples):,} more")
            yield Finding(
                "case_variants",
                f"{format_code(name)} has values that differ only in letter case or width: "
                f"{join_with_conjunction(examples)}. Each is a separate slice.",
                "If they are the same value, normalise their spelling.",
                columns=[name],
            )
