"""The primary metric of the rating task."""

from calipers.core.metric import Metric
from calipers.errors import InputError
from calipers.settings import Settings
from calipers.tasks.rating.metrics import CATALOG, is_win_rate
from calipers.tasks.rating.rows import RatingRows


def _select_metric_name(rows: RatingRows) -> tuple[str, str]:
    """Return the name of the primary metric and the reason for it."""
    if rows.numeric_judge_ratings is None:
        if len(rows.raters) < 2:
            raise InputError(
                "Verdicts in words against one person's are classes.",
                "Give them as --prediction and --truth.",
                code="unsuitable_task",
                option="rating",
            )
        if rows.is_nominal or len(rows.categories) <= 3:
            return "alpha_nominal", "there are only raters, whose ratings look like categories"
        return "alpha_interval", "there are only raters, whose ratings look like a scale"
    if rows.raters:
        return "corrected_rating", "people's ratings correct the judge's bias"
    return ("win_rate", "the ratings are verdicts") if is_win_rate(rows) else ("mean_rating", "the ratings are a scale")


def select_primary_metric(rows: RatingRows, settings: Settings) -> tuple[Metric, str]:
    name, reason = _select_metric_name(rows)
    return CATALOG.get(name), reason
