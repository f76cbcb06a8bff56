"""The unscored section: bounds on the mean rating that allow for the rows without a rating."""

import numpy as np

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.section import SectionResult
from calipers.data.binning import get_binning_values
from calipers.data.table import Table
from calipers.errors import format_plural
from calipers.formatting import format_number
from calipers.partitioned.operations import compute_mean, map_partitions, map_reduce
from calipers.results import Finding
from calipers.tasks.rating.metrics import is_win_rate
from calipers.tasks.rating.rows import RatingRows, compute_rating_range
from calipers.tasks.rating.schema import UnscoredRows


def _find_scale_limits(rows: RatingRows, ratings: Array, table: Table) -> tuple[float, float]:
    """Return the range of `ratings`, extended to the columns "rating_min" and "rating_max" if `table` has them."""
    minimum, maximum = (0.0, 1.0) if is_win_rate(rows) else compute_rating_range(ratings)
    if {"rating_min", "rating_max"} <= {name for name, dtype in table.frame.schema.items() if dtype.is_numeric()}:
        lower_bounds, upper_bounds = (
            map_partitions(get_binning_values, table.read_column(name)) for name in ("rating_min", "rating_max")
        )
        minimum = np.fmin(minimum, compute_rating_range(lower_bounds)[0])
        maximum = np.fmax(maximum, compute_rating_range(upper_bounds)[1])
    return minimum, maximum


def compute_unscored_section(evaluation: Evaluation[RatingRows]) -> SectionResult:
    """Return the mean if every unscored row had the minimum rating, and if every one had the maximum."""
    rows = evaluation.rows
    ratings, unrated_count = rows.numeric_judge_ratings, rows.unrated_count
    if not unrated_count or ratings is None:
        return SectionResult()
    minimum, maximum = _find_scale_limits(rows, ratings, evaluation.dataset.table)
    unrated_share = rows.unrated_weight / (rows.unrated_weight + map_reduce(np.sum, rows.weights))
    mean = compute_mean(ratings, rows.weight)
    low, high = (float((1 - unrated_share) * mean + unrated_share * limit) for limit in (minimum, maximum))
    finding = Finding(
        "unscored_rows",
        f"The rating is missing in {unrated_count:,} of {format_plural(unrated_count + len(rows), 'row')}, which are "
        f"left out. With those rows, the mean rating could be from {format_number(low)} (all rated {minimum:g}) to "
        f"{format_number(high)} (all rated {maximum:g}).",
        "Rate those rows too, because a judge's failures are seldom a random sample.",
        columns=list(evaluation.dataset.roles.get("rating", ())),
    )
    return SectionResult({"unscored": UnscoredRows(rows=unrated_count, low=low, high=high)}, findings=[finding])
