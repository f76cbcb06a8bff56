"""The entry points that evaluate predictions or models, and return a `Report`."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Unpack

from calipers.analysis.pipeline import build_report, evaluate_data
from calipers.analysis.subsample import materialize_evaluation
from calipers.core.config import load_settings
from calipers.core.evaluation import Invocation
from calipers.data.table import Table
from calipers.keywords import CompareKeywords, CrossValidationKeywords, Keywords
from calipers.report import Report
from calipers.runtime.fork import check_fork_safety
from calipers.runtime.temporary import remove_stale_directories
from calipers.settings import CompareSettings, CrossValidationSettings, OptionSpec, Settings, get_option_specs

_remove_stale_directories_once = cache(remove_stale_directories)


def _format_keyword_help(spec: OptionSpec) -> str:
    """Return the help of an option as a keyword. That of a `--no-` flag describes the value False."""
    if spec["kind"] is bool and spec["default"]:
        return f"If False, {spec['help'][0].lower()}{spec['help'][1:]}"
    return spec["help"]


def _document_options[F: Callable[..., Report]](settings_type: type[Settings]) -> Callable[[F], F]:
    """Return a decorator that lists the options of `settings_type` in a function's signature and docstring."""

    def document_function(function: F) -> F:
        signature = inspect.signature(function)
        specs = {
            name: spec for name, spec in get_option_specs(settings_type).items() if name not in signature.parameters
        }
        parameters = [parameter for name, parameter in signature.parameters.items() if name != "options"]
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=spec["default"])
            for name, spec in specs.items()
        ]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        option_lines = "\n".join(f"    {name}: {_format_keyword_help(spec)}" for name, spec in specs.items())
        function.__doc__ = f"{inspect.getdoc(function)}\n\nKeyword Args:\n{option_lines}"
        return function

    return document_function


def _prepare_process() -> None:
    check_fork_safety()
    _remove_stale_directories_once()


@_document_options(Settings)
def evaluate(data: object = None, **options: Unpack[Keywords]) -> Report:
    """Evaluate predictions in a file or a table, or given as arrays by role.

    A role, such as `truth`, is a column name, a list of names, or the values themselves. Roles and the task are
    inferred where they are not given.

    Args:
        data: A path, a glob, a list of paths, a DataFrame or a dict of columns. None if the roles are arrays.

    Returns:
        The report, which keeps the rows for `errors()` and the other row methods.

    Raises:
        InputError: The input or an option is invalid or ambiguous.

    >>> import calipers
    >>> calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0]).metrics["accuracy"].value
    0.75
    """
    _prepare_process()
    return Report(*evaluate_data(data, load_settings(Settings, options)))


@_document_options(CompareSettings)
def compare(models: object, **options: Unpack[CompareKeywords]) -> Report:
    """Compare two or more models on the same rows, with paired tests.

    Args:
        models: A dict of names to files, tables or arrays of predictions; a list of those; or one table, with a
            `score` or `prediction` column for each model, or with a `model` column. The last model is the candidate.

    Returns:
        The candidate's report, with the differences between the models in `comparisons`.

    Raises:
        InputError: The input or an option is invalid, or the models' rows cannot be aligned.

    >>> import calipers
    >>> report = calipers.compare({"old": [0, 0, 1, 0], "new": [0, 1, 1, 0]}, truth=[0, 1, 1, 0], metrics="accuracy")
    >>> [(pair.a, pair.b, pair.difference.value) for pair in report.comparisons]
    [('old', 'new', 0.25)]
    """
    from calipers.analysis.comparison import create_comparison_section, create_paired_evaluations
    from calipers.ingestion.alignment import align_datasets, resolve_model_sources

    _prepare_process()
    settings = load_settings(CompareSettings, options)
    with ExitStack() as stack:
        sources = resolve_model_sources(models, settings, stack)
        evaluations = create_paired_evaluations(align_datasets(sources, settings))
        candidate = list(evaluations.values())[-1]
        tables = {name: source for name, source in sources.items() if isinstance(source, Table)}
        candidate.invocation = Invocation("compare", settings, tables)
        data = build_report(candidate, [create_comparison_section(evaluations)])
        return Report(data, materialize_evaluation(candidate))


@_document_options(Settings)
def evaluate_model(
    model: object, X: object, y: object = None, *, train: object = None, **options: Unpack[Keywords]
) -> Report:
    """Run a fitted model on `X`, and evaluate its predictions.

    Args:
        model: A fitted model, or a function from `X` to predictions.
        X: The test features. Its columns can also be slices and roles.
        y: The truth, as values or as a column of `X`.
        train: `(X_train, y_train)`, with the training rows' units as an optional third item. It adds baseline models
            fitted on them, the gap between train and test, and checks for overlap and shift.

    Returns:
        The report, which keeps the rows for `errors()` and the other row methods.

    Raises:
        InputError: The model, the input or an option is invalid.

    >>> import calipers, numpy as np
    >>> X = np.array([[-2.0], [1.0], [-1.0], [-3.0]])
    >>> calipers.evaluate_model(lambda X: (X[:, 0] > 0).astype(int), X, [0, 1, 1, 0]).metrics["accuracy"].value
    0.75
    """
    from calipers.models import live

    _prepare_process()
    return Report(*live.evaluate_model(model, X, y, train, load_settings(Settings, options)))


@_document_options(CrossValidationSettings)
def cross_validate(model: object, X: object, y: object = None, **options: Unpack[CrossValidationKeywords]) -> Report:
    """Cross-validate a model, and evaluate its out-of-fold predictions.

    Args:
        model: An unfitted scikit-learn estimator, or a dict of names to estimators to compare on the same folds.
        X: The features, as an array, a table or a file.
        y: The truth, as values or as a column of `X`.

    Returns:
        The report of the pooled out-of-fold predictions, with each fold's results in `folds`.

    Raises:
        InputError: The model, the input or an option is invalid.

    >>> import calipers
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> report = calipers.cross_validate(GaussianNB(), *load_iris(return_X_y=True), cv=3)
    >>> [fold.rows for fold in report.folds]
    [50, 50, 50]
    """
    from calipers.models import validation

    _prepare_process()
    return Report(*validation.cross_validate_models(model, X, y, load_settings(CrossValidationSettings, options)))
