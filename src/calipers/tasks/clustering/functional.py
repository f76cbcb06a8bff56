"""The bare functions of clustering, with scikit-learn's argument order."""

from collections.abc import Callable

from calipers.core.function_errors import restate_errors
from calipers.core.functional import compute_metric, encode_arguments, read_arguments, record_call
from calipers.core.metric import Metric
from calipers.tasks.clustering.encoding import encode_clusters


def make_function(metric: Metric) -> Callable[..., float]:
    """Return the bare function of `metric`."""

    def compute_from_roles(**arguments: object) -> float:
        record_call()
        return compute_metric(metric, encode_arguments(encode_clusters, read_arguments(arguments)))

    @restate_errors
    def score_against_truth(y_true: object, y_pred: object, sample_weight: object = None) -> float:
        return compute_from_roles(truth=y_true, prediction=y_pred, weight=sample_weight)

    @restate_errors
    def score_geometry(X: object, labels: object, sample_weight: object = None) -> float:
        return compute_from_roles(features=X, prediction=labels, weight=sample_weight)

    return score_geometry if metric.input_kind == "features" else score_against_truth
