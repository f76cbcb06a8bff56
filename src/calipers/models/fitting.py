"""Fit a clone of a model on each fold, in parallel if the fits are slow."""

import time
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from calipers.arrays import Array
from calipers.errors import InputError
from calipers.executors.progress import Progress
from calipers.models.containers import (
    DataSplit,
    RowContainer,
    is_single_target,
    select_columns,
    take_optional_rows,
    take_rows,
)
from calipers.models.estimators import fit_with_groups, is_pairwise, iterate_delegates
from calipers.models.outputs import ModelOutputs, predict_outputs, track_progress
from calipers.models.protocols import Adapter
from calipers.models.splits import Split
from calipers.settings import CrossValidationSettings

_MIN_PARALLEL_SECONDS = 4.0  # of remaining sequential work; starting worker processes takes 1 to 2 seconds


@dataclass(frozen=True)
class FitJob:
    title: str  # for error messages: "fold 3 of 'forest'"
    model: object
    adapter: Adapter
    columns: list[Hashable]  # the feature names; empty for an unnamed array
    split: Split


@dataclass(frozen=True)
class FitResult:
    test: ModelOutputs
    train: ModelOutputs
    elapsed_seconds: float
    parameters: dict[str, str]  # selected by a hyperparameter search; empty without one


def _get_best_parameters(model: object) -> dict[str, str]:
    searches = (delegate for delegate in iterate_delegates(model, -1) if hasattr(delegate, "best_params_"))
    parameters = next((search.best_params_ for search in searches), None) or {}
    return {str(name): str(value) for name, value in parameters.items()}


def _take_kernel_columns(X: RowContainer, indices: Array) -> RowContainer:
    """Return an array or a sparse matrix, because scikit-learn's searches cannot split a precomputed data frame."""
    return (X if hasattr(X, "tocsr") else np.asarray(X))[:, indices]


def _make_fit_error(job: FitJob, error: Exception) -> InputError:
    cause = f"The model failed in {job.title}: {type(error).__name__}: {error}"
    if "could not convert string" not in str(error):
        return InputError(cause, code="model_failed")
    remedy = "Encode the string columns in a pipeline, or select the other columns with --feature."
    return InputError(f"{cause}.", remedy, code="model_failed", option="features")


def _run_fit_job(job: FitJob, data: DataSplit) -> FitResult:
    from sklearn.base import clone

    train_X, test_X = (take_rows(select_columns(data.X, job.columns), indices) for indices in job.split)
    if is_pairwise(job.model):
        train_X, test_X = (_take_kernel_columns(X, job.split.train) for X in (train_X, test_X))
    train_y, groups = (take_optional_rows(values, job.split.train) for values in (data.y, data.units))
    try:
        start_time = time.perf_counter()
        model = clone(job.model, safe=False)
        fit_with_groups(model, train_X, train_y, groups)
        elapsed_seconds = time.perf_counter() - start_time
        test_outputs, train_outputs = (
            predict_outputs(job.adapter(model), X, is_single_target(data.y)) for X in (test_X, train_X)
        )
    except Exception as error:  # the user's code can raise any exception, which is chained to one that names the fold
        raise _make_fit_error(job, error) from error
    return FitResult(test_outputs, train_outputs, elapsed_seconds, _get_best_parameters(model))


def run_fit_jobs(jobs: Sequence[FitJob], data: DataSplit, settings: CrossValidationSettings) -> list[FitResult]:
    """Run `jobs` on `data`. Without `settings.scheduler` or `.jobs`, the first job's duration sets the worker count."""
    from joblib import Parallel, delayed, effective_n_jobs

    with ExitStack() as stack:
        results, worker_count = [], settings.jobs
        if settings.scheduler is not None:
            from calipers.executors.cluster import open_dask_executor

            executor = stack.enter_context(open_dask_executor(settings.scheduler, Progress()))
            stack.enter_context(executor.create_joblib_context())
        elif worker_count is None and effective_n_jobs(None) == 1:  # otherwise the user has configured joblib
            start_time = time.perf_counter()
            results.append(_run_fit_job(jobs[0], data))
            remaining_seconds = (time.perf_counter() - start_time) * (len(jobs) - 1)
            worker_count = -1 if remaining_seconds > _MIN_PARALLEL_SECONDS else 1
        remaining_jobs = jobs[len(results) :]
        pending_results = Parallel(worker_count, return_as="generator")(
            delayed(_run_fit_job)(job, data) for job in remaining_jobs
        )
        return [*results, *track_progress(pending_results, len(remaining_jobs), "Fitting")]
