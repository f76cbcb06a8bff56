"""Compare a regression on one time series with repeating the previous true value."""

import numpy as np

from calipers.core.evaluation import Evaluation
from calipers.core.section import FindingSpec, SectionResult, SectionSpec
from calipers.errors import quote_value
from calipers.formatting import format_code, format_distinct_numbers
from calipers.inference.paired import run_jackknife_test
from calipers.results import Finding
from calipers.tasks.regression.metrics import CATALOG
from calipers.tasks.regression.rows import RegressionRows

_MIN_ROW_COUNT = 30
_MAX_P = 0.01
_SAMPLE_SIZE = 1000  # the first rows, in which a repeated time rules out one series


def _find_time_column(evaluation: Evaluation[RegressionRows]) -> str | None:
    """Return the column of the option `time`, or else the only one of dates, if no two rows have the same time."""
    frame, requested = evaluation.dataset.table.frame, evaluation.settings.time
    names = [name for name, dtype in frame.schema.items() if dtype.is_temporal()]
    if isinstance(requested, str) and requested in frame.columns:
        names = [requested]
    if len(names) != 1 or frame[names[0]].head(_SAMPLE_SIZE).is_duplicated().any():
        return None
    times = evaluation.dataset.get_column(names[0])
    is_ordered_type = times.dtype.is_temporal() or times.dtype.is_numeric()
    return names[0] if is_ordered_type and not times.has_nulls() and times.n_unique() == len(times) else None


def check_previous_value(evaluation: Evaluation[RegressionRows]) -> SectionResult:
    """Return a finding if the rows are one series in which the previous truth has a lower RMSE than the model."""
    rows, metric = evaluation.rows, CATALOG.get("rmse")
    if rows.is_partitioned or len(rows.targets) > 1 or len(rows) < _MIN_ROW_COUNT or evaluation.settings.quantile:
        return SectionResult()
    if (name := _find_time_column(evaluation)) is None:
        return SectionResult()
    order = evaluation.dataset.get_column(name).arg_sort().to_numpy()
    if np.square(np.diff(rows.truth[order, 0])).mean() >= np.square(rows.error).mean():
        return SectionResult()
    model = evaluation.evaluator.take(order[1:])
    naive = model.make_paired_evaluator(model.rows.replace(prediction=rows.truth[order[:-1]]))
    naive_result, model_result = naive.compute_jackknife(metric), model.compute_jackknife(metric)
    if naive_result is None or model_result is None:
        return SectionResult()
    test = run_jackknife_test(naive_result, model_result, model.confidence)
    if test.difference.value <= 0 or test.p_value is None or test.p_value > _MAX_P:
        return SectionResult()
    model_text, naive_text = format_distinct_numbers(float(model_result.value), float(naive_result.value))
    message = (
        f"As a forecast along {format_code(name)}, the model is worse than repeating the last value: "
        f"RMSE is {model_text} against {naive_text}."
    )
    remedy = f"If the last value is known when the model predicts, give --task forecast --time {quote_value(name)}."
    finding = Finding("worse_than_last_value", message, remedy, columns=[name])
    return SectionResult(findings=[finding], lead=[message], lead_findings=[finding])


PREVIOUS_VALUE_SECTION: SectionSpec = SectionSpec(
    check_previous_value, findings=[FindingSpec("worse_than_last_value", "Repeating the last value does better", 201)]
)
