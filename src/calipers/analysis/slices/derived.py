"""Detect columns that are not features: they follow from the truth or an output, so their slices are tautologies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from calipers.arrays import Array, divide_or_nan
from calipers.core.capabilities import OutputProfile
from calipers.core.task import get_task
from calipers.data.binning import BinnedColumn, get_binning_values
from calipers.data.labels import casefold_label
from calipers.data.names import (
    ID_TOKENS,
    PREDICTION_TOKENS,
    PROBABILITY_TOKENS,
    SCORE_TOKENS,
    TRUTH_TOKENS,
    strip_role_tokens,
    tokenize_name,
)
from calipers.data.rows import Rows
from calipers.inference.loss_families import compute_logit
from calipers.kernels.counting import compute_sparse_crosstab

DERIVED_REASON = "derived from the truth or the predictions"
OTHER_MODEL_REASON = "another model's output"
OUTPUT_LIKE_REASON = "too much like a model's output"
_RESULT_TOKENS = {
    "error",
    "err",
    "residual",
    "resid",
    "diff",
    "difference",
    "loss",
    "correct",
    "wrong",
    "outcome",
    "result",
}
_QUALIFIER_TOKENS = {"abs", "absolute", "squared", "sq", "is", "pct", "percent", "percentage", "rel", "relative", "log"}
_DERIVED_ASSOCIATION = 0.97  # above this, a column is a function of the truth or the outputs
_DERIVED_QUANTITY_CORRELATION = 0.995  # in regression, where an unused feature can explain most of the error
_SOLE_FEATURE_CORRELATION = 0.9995  # above this, an output is a monotone function of a column
_MIN_PURE_ROWS = 20
_SPLIT_TOKENS = {"fold", "folds", "kfold", "cv", "resample", "split"}


def _compute_normalized_ranks(values: Array) -> Array:
    """Return the ranks of `values`, centred and of unit norm, so that a dot product is Spearman's correlation."""
    ranks = pl.Series(values).rank().to_numpy() - (len(values) + 1) / 2
    return np.nan_to_num(divide_or_nan(ranks, np.sqrt((ranks**2).sum())))


def _compute_association(predictor_codes: Array, target_codes: Array) -> float:
    """Return how well `predictor_codes` determine `target_codes`: 0 at chance level, and 1 if they do exactly.

    This is the chance-corrected agreement in the target among pairs of distinct rows with equal predictors.
    """
    predictor_codes = np.unique(predictor_codes, return_inverse=True)[1]
    target_codes = np.unique(target_codes, return_inverse=True)[1]
    group_sizes, target_counts = np.bincount(predictor_codes), np.bincount(target_codes)
    cell_groups, _, cell_counts = compute_sparse_crosstab(
        predictor_codes, target_codes, (len(group_sizes), len(target_counts))
    )
    paired_row_count = group_sizes[group_sizes > 1].sum()
    if paired_row_count < len(predictor_codes) / 2 or len(target_counts) < 2:
        return 0.0
    cell_agreements = divide_or_nan(cell_counts * (cell_counts - 1), group_sizes[cell_groups] - 1)
    agreement = np.nansum(cell_agreements) / paired_row_count
    chance_agreement = ((target_counts / len(target_codes)) ** 2).sum()
    return float((agreement - chance_agreement) / (1 - chance_agreement))


def _is_probability_like(values: Array) -> bool:
    """Return whether `values` lie in [0, 1], and are neither a balanced indicator nor uniformly distributed."""
    if not (values.min() >= 0 and values.max() <= 1 and values.std() < 0.5):
        return False
    return bool(abs(np.sort(values) - np.linspace(0, 1, len(values))).max() > 0.05)


def _is_in_same_unit(values: Array, reference: Array, tolerance: float = 0.5) -> bool:
    """Return whether the mean squared difference of `values` from `reference` is under `tolerance` of its variance."""
    return bool(((values - reference) ** 2).mean() < tolerance * reference.var())


@dataclass(frozen=True)
class DerivedColumnDetector:
    """Compares columns with the truth and the outputs. Each `detect_` method returns a reason to exclude, or None.

    `rows` and `losses` are those of the sample at `row_indices`.
    """

    row_indices: Array
    rows: Rows
    losses: Array
    truth_tokens: set[str]  # from the names of the truth columns
    output_tokens: set[str]  # from the names of the output columns, and not in those of the truth
    input_names: frozenset[str]  # the columns that a fitted model is known to read

    @cached_property
    def profile(self) -> OutputProfile:
        return get_task(self.rows.task).describe_outputs(self.rows)

    @cached_property
    def _quantity_ranks(self) -> Array:
        quantities = (*self.profile.outputs, self.losses, *self.profile.quantities)
        return np.array([_compute_normalized_ranks(values) for values in quantities])

    def _is_named_as_output(self, name: str) -> bool:
        return not self.output_tokens.isdisjoint(tokenize_name(name))

    def detect_by_name(self, series: pl.Series) -> str | None:
        tokens = tokenize_name(series.name)
        other_tokens = set(strip_role_tokens(series.name)) - self.truth_tokens - _QUALIFIER_TOKENS
        if (other_tokens and other_tokens <= _RESULT_TOKENS) or not self.profile.result_words.isdisjoint(tokens):
            return DERIVED_REASON
        if other_tokens & _SPLIT_TOKENS and other_tokens <= _SPLIT_TOKENS | ID_TOKENS:
            return "a cross-validation fold"
        if not (PREDICTION_TOKENS | {"logit", "logits"}).isdisjoint(tokens):
            return OTHER_MODEL_REASON
        if not TRUTH_TOKENS.isdisjoint(tokens) and not other_tokens:
            return DERIVED_REASON
        is_in_unit_interval = series.dtype.is_float() and series.fill_nan(None).is_between(0, 1).all()
        if (
            not self.profile.classes
            and not self.profile.targets
            and series.dtype.is_numeric()
            and self._is_named_as_output(series.name)
        ):
            return OTHER_MODEL_REASON
        return OTHER_MODEL_REASON if is_in_unit_interval and not PROBABILITY_TOKENS.isdisjoint(tokens) else None

    def detect_by_content(self, series: pl.Series, column: BinnedColumn) -> str | None:
        """Test the values of `series`, whose levels are `column`."""
        codes, profile = column.codes[self.row_indices], self.profile
        # Beside scores, a number that fixes the predicted label is the model's main feature.
        derived_codes = [*profile.codes, *(() if column.range_count and profile.outputs else profile.decisions)]
        if any(
            _compute_association(codes, other) > _DERIVED_ASSOCIATION for other in derived_codes
        ) or self._reveals_class(codes):
            return DERIVED_REASON
        if (
            series.dtype.is_integer()
            and not column.range_count
            and self._separates_mask(get_binning_values(series.gather(self.row_indices)), self.losses > 0)
        ):
            return DERIVED_REASON
        if not column.range_count:
            if profile.targets and self._cuts_losses(codes):
                return DERIVED_REASON
            return self._detect_in_categories(column, codes)
        if not series.dtype.is_numeric():
            return None
        values = get_binning_values(series.gather(self.row_indices))
        finite_values = values[np.isfinite(values)]
        values = np.nan_to_num(values, nan=float(np.median(finite_values)) if len(finite_values) else 0)
        with np.errstate(over="ignore", invalid="ignore"):
            return self._detect_in_numbers(series.name, values)

    @staticmethod
    def _separates_mask(values: Array, mask: Array) -> bool:
        """Return whether some threshold on `values` gives exactly `mask` or its complement."""
        inner, outer = values[mask], values[~mask]
        return min(len(inner), len(outer)) >= 5 and bool(inner.min() > outer.max() or inner.max() < outer.min())

    def _reveals_class(self, codes: Array) -> bool:
        """Return whether levels with one true class hold most of that class and its errors, as an outcome's do."""
        if (classes := self.profile.classes) is None or not self.profile.outputs:
            return False
        level_sizes, class_sizes = np.bincount(codes), np.bincount(classes.truth)
        levels, class_codes, counts = compute_sparse_crosstab(
            codes.astype(np.intp), classes.truth.astype(np.intp), (len(level_sizes), len(class_sizes))
        )
        is_pure = (counts == level_sizes[levels]) & (counts >= _MIN_PURE_ROWS)
        errors = np.bincount(codes, self.losses)[levels]
        covered_rows, covered_errors = (
            np.bincount(class_codes, is_pure * values, len(class_sizes)) for values in (counts, errors)
        )
        class_errors = np.bincount(classes.truth, self.losses)
        return bool(
            (
                (covered_rows > 0.5 * class_sizes) & (covered_errors >= np.maximum(0.4 * class_errors, _MIN_PURE_ROWS))
            ).any()
        )

    def _cuts_losses(self, codes: Array) -> bool:
        """Return whether the levels are adjacent ranges of the loss. A biased group overlaps or leaves a gap."""
        order = np.argsort(self.losses)
        sorted_losses, boundaries = self.losses[order], np.flatnonzero(np.diff(codes[order].astype(np.intp)))
        if not 0 < len(boundaries) < 1.5 * np.count_nonzero(np.bincount(codes)):
            return False
        gaps = sorted_losses[boundaries + 1] - sorted_losses[boundaries]
        spans = (
            sorted_losses[np.minimum(boundaries + 10, len(order) - 1)] - sorted_losses[np.maximum(boundaries - 9, 0)]
        )
        return bool((gaps <= 0.4 * spans).any() or (spans == gaps).all())

    def _detect_in_categories(self, column: BinnedColumn, codes: Array) -> str | None:
        """Test whether `codes` follow from the confusion matrix, or are class labels that agree with the truth."""
        if (classes := self.profile.classes) is None:
            return None
        class_count = len(classes.labels)
        if classes.prediction is not None and class_count**2 < len(codes) / 2:
            confusion_cells = classes.truth.astype(np.int64) * class_count + classes.prediction
            if _compute_association(confusion_cells, codes) > _DERIVED_ASSOCIATION:
                return DERIVED_REASON
        class_by_label = {casefold_label(label): code for code, label in enumerate(classes.labels)}
        class_by_level = [
            -1 if isinstance(condition, dict | None) else class_by_label.get(casefold_label(condition), -1)
            for condition in column.conditions
        ]
        class_codes = np.array(class_by_level)[codes]
        if (class_codes >= 0).mean() < 0.9:
            return None
        if self._is_named_as_output(column.name):
            return OTHER_MODEL_REASON
        column_frequencies, truth_frequencies = (
            np.bincount(np.maximum(values, 0), minlength=class_count) / len(codes)
            for values in (class_codes, classes.truth)
        )
        agreement = (class_codes == classes.truth).mean()
        chance_agreement = (column_frequencies * truth_frequencies).sum()
        return OUTPUT_LIKE_REASON if agreement - chance_agreement > 0.5 * (1 - chance_agreement) else None

    def _detect_in_numbers(self, name: str, values: Array) -> str | None:
        """Test whether `values` follow from the truth or the errors, or are an output in its own unit.

        A column that merely ranks the rows as an output does is the model's most important feature.
        """
        outputs = self.profile.outputs
        correlations = abs(np.einsum("qi,i->q", self._quantity_ranks, _compute_normalized_ranks(values)))
        output_correlation, other_correlation = (
            correlations[: len(outputs)].max(initial=0),
            correlations[len(outputs) :].max(),
        )
        min_correlation = _DERIVED_QUANTITY_CORRELATION if self.profile.targets else _DERIVED_ASSOCIATION
        if other_correlation > min_correlation and 1 - other_correlation < 0.3 * (1 - output_correlation) - 1e-9:
            return DERIVED_REASON
        if self._separates_mask(values, self.losses > 0):
            return DERIVED_REASON
        # A name such as "credit_score" is also that of a strong feature, so it must fix the outputs entirely.
        if not SCORE_TOKENS.isdisjoint(tokenize_name(name)) and (
            output_correlation > _SOLE_FEATURE_CORRELATION
            if outputs
            else any(self._separates_mask(values, labels == labels[0]) for labels in self.profile.decisions)
        ):
            return OUTPUT_LIKE_REASON
        if any(np.allclose(values, output, rtol=1e-3, atol=0.01 * output.std()) for output in outputs):
            return DERIVED_REASON
        if self.profile.targets:
            is_output_like = output_correlation < _SOLE_FEATURE_CORRELATION and any(
                _is_in_same_unit(values, truth) for truth in self.profile.targets
            )
        elif _is_probability_like(values):
            is_output_like = output_correlation > 0.6
        else:
            is_output_like = (
                output_correlation > 0.9
                and output_correlation < _SOLE_FEATURE_CORRELATION
                and any(
                    _is_in_same_unit(
                        values, compute_logit(output) if output.min() >= 0 and output.max() <= 1 else output, 0.2
                    )
                    for output in outputs
                )
            )
        return OUTPUT_LIKE_REASON if is_output_like else None
