"""What differs between the data and the settings of two reports, as far as the reports record it.

The hash of an input covers the predictions, so it differs between any two models and cannot show that data changed.
"""

import math
from collections.abc import Iterator

from calipers.core.schema.report import ReportData
from calipers.errors import format_list, quote_value
from calipers.formatting import format_distinct_numbers, format_inline_title, format_percent
from calipers.trends.schema import DataComparison

# The options that change what a metric of a given name measures.
_METRIC_OPTIONS = (
    *("weight", "unit", "ignore_label", "quantile", "interval_level", "quantile_level", "order", "tokenizer", "stem"),
    *("bertscore_model", "drop_missing", "missing_as_wrong", "season"),
)


def _is_different(old: float, new: float) -> bool:
    return math.isfinite(old - new) and not math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-12)


def _describe_change(subject: str, old: str, new: str) -> str:
    return f"{subject} went from {old} to {new}"


def _get_class_shares(report: ReportData) -> dict[object, float]:
    return {entry.label: entry.support / report.rows for entry in report.classes if entry.support and report.rows}


def _compare_truth(old: ReportData, new: ReportData) -> Iterator[str]:
    """Yield the differences in the classes or, without any, in the baseline. Both depend on the truth alone."""
    old_shares, new_shares = _get_class_shares(old), _get_class_shares(new)
    if old_shares and new_shares and not (old.weighted or new.weighted):
        for verb, labels in (("added", new_shares.keys() - old_shares), ("gone", old_shares.keys() - new_shares)):
            if labels:
                yield f"classes {verb}: {format_list(sorted(labels, key=str), 4)}"
        shared_labels = [label for label in new_shares if label in old_shares]
        if new.positive in shared_labels:
            shared_labels = [new.positive]
        label = max(shared_labels, key=lambda label: abs(new_shares[label] - old_shares[label]), default=None)
        if label is not None and _is_different(old_shares[label], new_shares[label]):
            percents = format_distinct_numbers(100 * old_shares[label], 100 * new_shares[label])
            yield _describe_change(f"the share of class {quote_value(label)}", *(f"{text}%" for text in percents))
        return
    for name in (new.primary, *new.headline):
        if name in old.baseline.metrics and old.baseline.rule.get(name, "") == new.baseline.rule.get(name):
            values = old.baseline.metrics[name].value, new.baseline.metrics[name].value
            if _is_different(*values):
                subject = f"the baseline's {format_inline_title(new.about[name].title)}"
                yield _describe_change(subject, *format_distinct_numbers(*values))
                return


def _compare_data(old: ReportData, new: ReportData) -> Iterator[str]:
    # The name of the data defaults to that of the file, which says nothing about its content.
    for subject, option in (("the data's name", "data_name"), ("the data's version", "data_version")):
        values = [report.provenance.settings.get(option) for report in (old, new)]
        if all(values) and values[0] != values[1]:
            yield _describe_change(subject, *map(quote_value, values))
    yield from _compare_truth(old, new)
    if old.rows != new.rows:
        yield _describe_change("the rows", f"{old.rows:,}", f"{new.rows:,}")
        return
    old_sizes = {entry.name: entry.rows for entry in old.slices}
    if entry := next((entry for entry in new.slices if old_sizes.get(entry.name, entry.rows) != entry.rows), None):
        yield _describe_change(f"the rows where {entry.name}", f"{old_sizes[entry.name]:,}", f"{entry.rows:,}")


def _get_metric_settings(report: ReportData) -> dict[str, str]:
    """Return the text of each setting that metrics depend on. An option that an old report lacks is left out."""
    settings, threshold = report.provenance.settings, report.threshold
    values = {f"the option {name}": settings[name] for name in _METRIC_OPTIONS if name in settings}
    texts = {name: "none" if value is None else quote_value(value) for name, value in values.items()}
    texts["the confidence level"] = format_percent(report.confidence)
    if report.positive is not None:
        texts["the positive class"] = quote_value(report.positive)
    if threshold:
        texts["the threshold"] = f"{threshold.value:.4g}"
    if intervals := getattr(report, "intervals", None):
        texts["the quantile levels"] = format_list((entry.level for entry in intervals.quantiles), 30)
    return texts


def compare_inputs(old: ReportData, new: ReportData) -> DataComparison:
    old_settings = _get_metric_settings(old)
    setting_differences = [
        _describe_change(subject, old_settings[subject], text)
        for subject, text in _get_metric_settings(new).items()
        if old_settings.get(subject, text) != text
    ]
    differences, is_identical = list(_compare_data(old, new)), old.provenance.data_hash == new.provenance.data_hash
    return DataComparison(
        status="different" if differences else "identical" if is_identical else "alike",
        data_differences=differences,
        setting_differences=setting_differences,
    )
