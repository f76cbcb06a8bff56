"""The encoded rows of classification."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calipers.arrays import Array
from calipers.data.label_sets import count_differences, is_sparse, to_dense
from calipers.data.labels import narrow_codes
from calipers.data.rows import Label, Rows
from calipers.errors import UndefinedMetricError
from calipers.kernels.threads import make_chunk_slices
from calipers.partitioned.operations import map_elementwise


@dataclass
class ClassificationRows(Rows):
    """Classes are codes into `labels`. Multilabel rows are 0/1 matrices with a column for each label.

    Without scores, in memory, those matrices may have the sparse layout of `label_sets`.
    """

    ARRAY_FIELDS = ("truth", "prediction", "score", "confidence", "observed")

    truth: Array
    prediction: Array | None = None
    score: Array | None = None  # a column for each class, or one vector for the positive class
    confidence: Array | None = None  # the probability of the predicted class, if the input has no other score
    # For multilabel, the mask of the cells that have a truth, or None if all do. The other cells hold 0.
    observed: Array | None = None
    labels: tuple[Label, ...] = ()
    class_count: int = 0  # the labels from this code on occur only in the predictions
    positive_code: int | None = None
    ordinal_ranks: Array | None = None  # each label's rank in the class order, if the classes are ordinal
    non_probability_reason: str | None = None  # None if the scores are probabilities
    score_type: type[np.floating] = np.float64  # the precision in which the scores were stored
    is_complemented: bool = False  # whether scores were computed as 1 - the stored value

    @property
    def statistic_width(self) -> int:
        return max(1, len(self.labels))

    @property
    def has_scores(self) -> bool:
        return self.score is not None

    @property
    def is_probability(self) -> bool:
        """Whether the scores, if there are any, are probabilities."""
        return self.non_probability_reason is None

    @property
    def schema(self) -> tuple[object, ...]:
        # Partitions are dense, because the width of a sparse matrix depends on its rows.
        rows = self.take(slice(0))._to_dense() if self._is_sparse else self
        return (
            *super(ClassificationRows, rows).schema,
            self.labels,
            self.class_count,
            self.positive_code,
            self.is_probability,
        )

    @property
    def _is_sparse(self) -> bool:
        return not self.is_partitioned and is_sparse(self.truth)

    def _to_dense(self) -> Self:
        return self.replace(**{name: to_dense(values, len(self.labels)) for name, values in self.row_arrays.items()})

    def export_partition(self, start: int) -> dict[str, object]:
        rows = self._to_dense() if self._is_sparse else self
        return narrow_codes(super(ClassificationRows, rows).export_partition(start), len(self.labels))

    @property
    def loss(self) -> Array | None:
        """The 0/1 loss of each row, or for multilabel the proportion of its labels that are wrong."""
        if self.prediction is None:
            return None
        return self.map_rows(_compute_losses)

    def require_prediction(self) -> Array:
        """Return `prediction`. Raises `UndefinedMetricError` if it is None."""
        if self.prediction is None:
            raise UndefinedMetricError(
                "the scores are not probabilities, so predicted labels need a threshold", option="threshold"
            )
        return self.prediction

    def require_score(self) -> Array:
        """Return `score`. Raises `UndefinedMetricError` if it is None."""
        if self.score is None:
            raise UndefinedMetricError("there is no score for each class", option="score")
        return self.score

    def get_observed_mask(self, code: int) -> Array | None:
        """Return the mask of the rows that have a truth for the label `code`, or None if all do."""
        return self.observed if self.observed is None or self.observed.ndim == 1 else self.observed[:, code]

    def get_label_weights(self, code: int) -> Array:
        """Return the weights, with 0 where the label `code` has no truth."""
        observed_mask = self.get_observed_mask(code)
        return self.weights if observed_mask is None else self.weights * observed_mask

    def mask_unobserved(self, values: Array) -> Array:
        """Return `values`, which has a column for each label, with 0 where the label has no truth."""
        return values if self.observed is None else values * self.observed

    def count_observed(self) -> Array:
        """Return the number of labels of each row that have a truth."""
        return np.full(len(self), len(self.labels)) if self.observed is None else self.observed.sum(1)

    def average_labels(self, values: Array) -> Array:
        """Return the mean of each row of `values` over the labels that have a truth."""
        return values.mean(1) if self.observed is None else (values * self.observed).sum(1) / self.observed.sum(1)

    def round_threshold(self, threshold: float) -> float:
        """Return `threshold` rounded to `score_type`, so that a score stored with that value is not below it."""
        with np.errstate(over="ignore"):
            rounded = float(self.score_type(threshold))
            complement = 1 - float(self.score_type(round(1 - threshold, 15)))
        return min(rounded, complement) if self.is_complemented else rounded

    def get_class_truth(self, code: int) -> tuple[Array, int]:
        """Return a vector of the truth, and its value in the rows that have the label `code`."""
        return (self.truth[:, code], 1) if self.truth.ndim == 2 else (self.truth, code)

    def get_class_scores(self, code: int) -> Array:
        """Return a score for each row that is higher where the label `code` is more likely."""
        score = self.require_score()
        if score.ndim == 2:
            return score[:, code]
        return score if code == self.positive_code else -score

    @property
    def clipped_probabilities(self) -> Array:
        """A copy of `score`, clipped to [0, 1]. Raises `UndefinedMetricError` if there are no probabilities."""
        score = self.require_score()
        if self.non_probability_reason:
            raise UndefinedMetricError(self.non_probability_reason)
        return map_elementwise(np.clip, score, 0, 1)

    @property
    def probability_matrix(self) -> Array:
        """`clipped_probabilities`, with a column for each class."""
        return self.map_rows(_expand_to_matrix, self.clipped_probabilities)


def _compute_losses(rows: ClassificationRows) -> Array:
    truth, prediction = rows.truth, rows.require_prediction()
    if truth.ndim == 1:
        return (truth != prediction).astype(np.float64)
    if rows.observed is None:
        losses = np.empty(len(rows))
        for chunk in make_chunk_slices(len(rows)):
            np.divide(count_differences(truth[chunk], prediction[chunk]), len(rows.labels), losses[chunk])
        return losses
    return rows.average_labels(truth != prediction)


def _expand_to_matrix(rows: ClassificationRows, probabilities: Array) -> Array:
    if probabilities.ndim == 2:
        return probabilities
    columns, positive_code = np.empty((2, len(rows))), int(rows.positive_code != 0)
    columns[positive_code] = probabilities
    np.subtract(1, probabilities, columns[1 - positive_code])
    return columns.T


def take_by_label(matrix: Array, codes: Array) -> Array:
    """Return `matrix[i, codes[i]]` for each row i."""
    return matrix.ravel("F").take(codes * np.intp(len(matrix)) + np.arange(len(matrix)))


def get_class_noun(task: str) -> str:
    """Return "label" for multilabel, where a row can have several, and otherwise "class"."""
    return "label" if task == "multilabel" else "class"
