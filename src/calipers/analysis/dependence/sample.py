"""The rows and the per-row values on which dependence is measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from calipers.analysis.dependence.codes import rank_values
from calipers.analysis.dependence.defects import (
    Covariate,
    create_categorical_covariate,
    create_ordered_covariate,
)
from calipers.analysis.dependence.design_effect import (
    DesignEffect,
    measure_design_effect,
    split_pair_products,
)
from calipers.analysis.losses import get_row_losses
from calipers.arrays import Array, sample_indices, sample_strided
from calipers.core.evaluation import Evaluation
from calipers.core.task import get_task
from calipers.data.binning import get_binning_values
from calipers.data.dataset import Dataset
from calipers.data.identifiers import MIN_ENTITY_COUNT
from calipers.data.rows import Rows
from calipers.partitioned.operations import call_concurrently

# Larger data is sampled in runs of consecutive rows, which keep the neighbours of data sorted by unit or by time.
RUN_LENGTH = 256
MAX_RUN_COUNT = 800
_MAX_MODEL_COUNT = 4
_MAX_TARGET_COUNT = 3
_MAX_COVARIATE_COUNT = 100
_CLIPPED_SHARE = 0.005  # of each tail
_QUANTILE_ROW_COUNT = 5000
_MAX_EXTRAPOLATION_P = 0.001


def has_dates(dtype: pl.DataType) -> bool:
    return dtype == pl.Date or isinstance(dtype, pl.Datetime)


def has_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def list_unassigned_columns(dataset: Dataset) -> list[str]:
    """Return the columns that describe the rows, and not the truth, the outputs or the sampling design."""
    assigned = {name for role, names in dataset.roles.items() if role not in ("features", "id") for name in names}
    return [name for name in dataset.table.frame.columns if name not in assigned]


def _list_signals(rows: Rows) -> list[Array]:
    """Return the task's loss on each of `rows`, followed by the residuals or the loss of its scores."""
    task, losses = get_task(rows.task), get_row_losses(rows).values
    if task.scores is None:
        profile = task.describe_outputs(rows)
        residuals = [output - target for output, target in zip(profile.outputs, profile.targets, strict=False)]
        return [losses, *residuals[:_MAX_TARGET_COUNT]]
    if (binary := task.scores.get_binary_scores(rows)) is not None and binary.is_probability:
        residual = binary.score - binary.is_positive.astype(np.float64)
        return [losses, residual, abs(residual)]
    if (confidence := task.scores.compute_confidence(rows)) is not None:
        return [losses, np.where(losses > 0, confidence, 1 - confidence)]
    return [losses]


def _standardize_signal(values: Array) -> Array | None:
    """Return `values` with mean 0, variance 1 and outliers clipped, or None if they are constant."""
    values = np.where(np.isfinite(values), values, 0.0).astype(np.float64, copy=False)
    low, high = np.quantile(sample_strided(values, _QUANTILE_ROW_COUNT), [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE])
    if low < high:
        values = np.clip(values, low, high)
    mean, deviation = values.mean(), values.std()
    return (values - mean) / deviation if 1e-9 * abs(mean) < deviation < np.inf else None


@dataclass(frozen=True)
class DependenceSample:
    """The rows of `evaluations`, or a sample that depends only on their count and the seed. It is read on first use."""

    evaluations: Sequence[Evaluation]

    @property
    def total_row_count(self) -> int:
        return len(self.evaluations[-1].rows)

    @property
    def is_complete(self) -> bool:
        return self.total_row_count <= RUN_LENGTH * MAX_RUN_COUNT

    @cached_property
    def indices(self) -> Array:
        run_count = -(-self.total_row_count // RUN_LENGTH)
        runs = sample_indices(run_count, MAX_RUN_COUNT, self.evaluations[-1].settings.seed)
        indices = (runs[:, None] * RUN_LENGTH + np.arange(RUN_LENGTH)).ravel()
        return indices[indices < self.total_row_count]

    @cached_property
    def _samples(self) -> tuple[list[Rows], Dataset]:
        models, dataset = self.evaluations[-_MAX_MODEL_COUNT:], self.evaluations[-1].dataset
        if self.is_complete and not dataset.rows.is_partitioned:
            return [model.rows for model in models], dataset
        table = replace(dataset.table, frame=dataset.table.frame.select(list_unassigned_columns(dataset)))
        sampled_dataset, *rows = call_concurrently(
            dataset.rows,
            partial(replace(dataset, table=table).take_rows, self.indices, dataset.rows, keep_all_columns=True),
            *(partial(model.rows.take, self.indices) for model in models),
        )
        return rows, replace(sampled_dataset, rows=rows[-1])

    @property
    def rows(self) -> list[Rows]:
        """The sampled rows of the last few models."""
        return self._samples[0]

    @property
    def _dataset(self) -> Dataset:
        return self._samples[1]

    def get_column(self, name: str) -> pl.Series:
        return self._dataset.get_column(name)

    @cached_property
    def signals(self) -> list[Array]:
        """The standardized losses and residuals of each model, and the last model's differences in loss."""
        with np.errstate(all="ignore"):
            by_model = list(map(_list_signals, self.rows))
            differences = [np.subtract(by_model[-1][0], signals[0], dtype=np.float64) for signals in by_model[:-1]]
            standardized = map(_standardize_signal, [*(each for signals in by_model for each in signals), *differences])
            return [signal for signal in standardized if signal is not None]

    @cached_property
    def covariates(self) -> dict[str, Covariate]:
        """The numeric, date and few-valued columns, by name."""
        covariates = {}
        for name in list_unassigned_columns(self._dataset)[:_MAX_COVARIATE_COUNT]:
            series = self.get_column(name)
            is_ordered = series.dtype.is_numeric() or has_dates(series.dtype)
            if not (is_ordered or has_text(series.dtype) or series.dtype == pl.Boolean):
                continue
            if series.n_unique() < (MIN_ENTITY_COUNT if not series.dtype.is_float() else 3):
                covariates[name] = create_categorical_covariate(rank_values(series.cast(pl.String).fill_null("")))
            elif is_ordered:
                covariates[name] = create_ordered_covariate(get_binning_values(series))
        return covariates

    def estimate_design_effect(self, residuals: Array, codes: Array) -> DesignEffect:
        """Return the design effect on all rows, from the sample's centred `residuals` and unit `codes`.

        The sample holds a smaller share of the pairs between runs than of those within a run. Scaling them up also
        scales their noise, so that is done only if they are significant.
        """
        effect = measure_design_effect(residuals, codes)
        if self.is_complete:
            return effect
        run_codes = np.arange(len(codes)) // RUN_LENGTH
        within, between = split_pair_products(residuals, codes, run_codes)
        if between.compute_p_value() > _MAX_EXTRAPOLATION_P:
            return effect
        total = within.total + between.total * self.total_row_count / len(codes)
        return effect._replace(value=1 + total / float(residuals @ residuals))
