"""The bare functions of ratings."""

from collections.abc import Callable

from calipers.core.function_errors import restate_errors
from calipers.core.functional import compute_metric
from calipers.core.metric import Metric
from calipers.runtime.fork import check_fork_safety
from calipers.settings import Settings


def make_function(metric: Metric) -> Callable[..., float]:
    """Return the bare function of `metric`."""

    @restate_errors
    def score_ratings(ratings: object = None, raters: object = None, sample_weight: object = None) -> float:
        from calipers.ingestion.prepare import prepare_dataset

        check_fork_safety()
        if metric.input_kind == "raters" and raters is None:
            ratings, raters = None, ratings
        return compute_metric(
            metric, prepare_dataset(None, Settings(rating=ratings, rater=raters, weight=sample_weight)).rows
        )

    return score_ratings
