"""Summarize a run of the judge: the row count of each status, and the position bias."""

import numpy as np
import polars as pl

from calipers.errors import format_plural
from calipers.formatting import format_percent
from calipers.inference.distributions import compute_normal_quantile
from calipers.inference.intervals import compute_wilson_interval
from calipers.judge.grading import PREFERENCE_LABELS


def summarize_ratings(judged_rows: pl.DataFrame) -> list[str]:
    """Return the summary lines for `judged_rows`, a result of `grade_rows`."""
    scored, unparsable, failed = (
        judged_rows.filter(judge_status=status) for status in ("scored", "unparsable", "failed")
    )
    lines = [
        f"{format_plural(len(judged_rows), 'row')}: "
        f"{len(scored):,} scored, {len(unparsable):,} unparsable, {len(failed):,} failed."
    ]
    if len(failed):
        lines.append("The reasons for the failures are in place of the replies. Run this again to retry only those.")
    if len(scored) and "judge_verdict" in judged_rows.columns:
        lines += _summarize_position_bias(scored)
    return lines


def _summarize_position_bias(scored_rows: pl.DataFrame) -> list[str]:
    """Return the lines on the effect of the order. Each row is one trial, because its two verdicts are dependent."""
    value_by_label = {label: value for value, label in PREFERENCE_LABELS.items()}
    preferences, swapped_preferences = (
        scored_rows[name].replace_strict(value_by_label) for name in ("judge_verdict", "judge_verdict_swapped")
    )
    order_effects = swapped_preferences - preferences  # positive if the second text did better when shown first
    changed_count, first_favoured_count = int((order_effects != 0).sum()), int((order_effects > 0).sum())
    lines = [f"The order changed the verdict in {_format_proportion(changed_count, len(scored_rows))}."]
    if changed_count:
        proportion = _format_proportion(first_favoured_count, changed_count)
        lines.append(f"Position bias: the change favoured the text shown first in {proportion}; 50% is no bias.")
    return lines


def _format_proportion(count: int, row_count: int) -> str:
    proportion = count / row_count
    bounds = compute_wilson_interval(np.array(proportion), np.array(row_count), compute_normal_quantile(0.95))
    low, high = (format_percent(float(bound)) for bound in bounds)
    return (
        f"{count:,} of {format_plural(row_count, 'row')} ({format_percent(proportion)}, 95% interval {low} to {high})"
    )
