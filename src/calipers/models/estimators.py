"""Inspect estimators through scikit-learn's meta-estimators: pipelines, searches and other wrappers."""

from collections.abc import Iterator
from typing import Any

from calipers.models.protocols import Estimator


def get_library(value: object) -> str | None:
    """Return "lightgbm" or "xgboost" if the class of `value` derives from a class of that package."""
    packages = (base.__module__.partition(".")[0] for base in type(value).__mro__)
    return next((package for package in packages if package in ("lightgbm", "xgboost")), None)


def get_method_owner(model: object) -> object:
    """Return the estimator of a bound method such as `estimator.predict_proba`, or else `model`."""
    is_prediction_method = getattr(model, "__name__", None) in ("predict", "predict_proba", "decision_function")
    return getattr(model, "__self__", model) if is_prediction_method else model


def _get_tags(model: object) -> Any:
    """Return the scikit-learn tags of `model`, or None if it has none."""
    return model.__sklearn_tags__() if hasattr(model, "__sklearn_tags__") and hasattr(model, "get_params") else None


def get_estimator_type(model: object) -> str | None:
    """Return the type that `model` declares, such as "classifier", "regressor" or "clusterer", or None."""
    if (tags := _get_tags(model)) is not None:
        return tags.estimator_type
    return "classifier" if hasattr(model, "classes_") else getattr(model, "_estimator_type", None)


def is_pairwise(model: object) -> bool:
    """Return whether X is a precomputed kernel or distance matrix, with one column per training row."""
    tags = _get_tags(model)
    return tags is not None and bool(tags.input_tags.pairwise)


def iterate_delegates(model: Any, step_index: int) -> Iterator[Any]:
    """Yield `model`, then each nested estimator that it delegates to.

    `step_index` selects the step of a pipeline: 0 follows the input, and -1 follows the output.
    """
    while model is not None:
        yield model
        if type(model).__name__ == "FrozenEstimator":  # It forwards attribute access, so it is tested first.
            model = model.estimator
        elif isinstance(getattr(model, "steps", None), list) and hasattr(model, "named_steps"):
            steps = [step for _, step in model.steps if step not in (None, "passthrough")]
            model = steps[step_index] if steps else None
        else:
            attributes = ["best_estimator_", "estimator_"]
            if step_index == -1:
                attributes.insert(0, "final_estimator_")
            if hasattr(model, "refit"):  # An unfitted search.
                attributes.append("estimator")
            model = next((getattr(model, name) for name in attributes if hasattr(model, name)), None)


def get_feature_names(model: object) -> list[str] | None:
    """Return the input column names that `model` recorded when it was fitted, in order, or None."""
    for estimator in iterate_delegates(get_method_owner(model), 0):
        if (names := getattr(estimator, "feature_names_in_", None)) is not None:
            return list(map(str, names))
        if get_library(estimator) == "xgboost":
            return getattr(estimator, "feature_names", None)
        if get_library(estimator) == "lightgbm" and hasattr(estimator, "feature_name"):
            names = estimator.feature_name()
            return None if names == [f"Column_{index}" for index in range(len(names))] else names
    return None


def has_booster_input(model: object) -> bool:
    """Return whether X goes directly to LightGBM or XGBoost, which can bind columns by position without a check."""
    for estimator in iterate_delegates(get_method_owner(model), 0):
        members = [*getattr(estimator, "named_estimators_", {}).values()]
        members += [calibrated.estimator for calibrated in getattr(estimator, "calibrated_classifiers_", ())]
        if isinstance(ensemble := getattr(estimator, "estimators_", None), list):
            members += ensemble[:1]
        if get_library(estimator) or any(map(has_booster_input, members)):
            return True
    return False


def has_one_vs_one_margins(model: object) -> bool:
    """Return whether `decision_function` has one column per pair of classes."""
    return any(getattr(delegate, "decision_function_shape", None) == "ovo" for delegate in iterate_delegates(model, -1))


def find_group_parameters(model: object) -> list[str]:
    """Return the `fit` parameter of each nested splitter that needs groups, such as "gridsearchcv__groups"."""
    parameters = model.get_params() if hasattr(model, "get_params") else {}
    parameters = {**parameters, "cv": getattr(model, "cv", None)}
    return [
        name.removesuffix("cv") + "groups"
        for name, value in parameters.items()
        if name.rpartition("__")[2] == "cv" and "Group" in type(value).__name__
    ]


def fit_with_groups(model: Estimator, X: object, y: object, groups: object) -> None:
    """Fit `model`, and pass `groups` to every nested splitter that needs them."""
    from sklearn import config_context
    from sklearn.utils.metadata_routing import get_routing_for_object

    if groups is None or not (parameters := find_group_parameters(model)):
        model.fit(X, y)
        return
    try:
        supports_routing = bool(get_routing_for_object(model).consumes("fit", ["groups"]))
    except NotImplementedError:  # AdaBoost, for example.
        supports_routing = False
    with config_context(enable_metadata_routing=supports_routing):
        model.fit(X, y, **dict.fromkeys(["groups"] if supports_routing else parameters, groups))
