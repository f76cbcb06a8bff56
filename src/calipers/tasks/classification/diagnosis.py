"""The scores of a classifier, for diagnosis. Each channel is the log-odds of one event."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.outputs import Channel
from calipers.formatting import format_code
from calipers.inference.loss_families import LOG_LOSS, compute_logit
from calipers.kernels.threads import make_chunk_slices
from calipers.tasks.classification.decisions import apply_threshold
from calipers.tasks.classification.rows import ClassificationRows, get_class_noun, take_by_label
from calipers.tasks.classification.selection import compute_class_proportions

_MAX_CLASS_CHANNELS = 20  # the most frequent classes are tested
_MAX_MATRIX_CLASSES = 100  # with more, only the top class is
_TOP_CLASS = -1  # in place of a code: the class with the highest probability in each row


@dataclass(frozen=True)
class ClassifierOutputs:
    """Probabilities with a channel for each of `codes`.

    In a multiclass task, changing one class's log-odds rescales the others, so the multiclass log loss changes by
    exactly as much as that channel's.
    """

    rows: ClassificationRows
    probabilities: Array  # a vector for one event, or a column for each class
    codes: Sequence[int]
    threshold: float | None
    has_derived_predictions: bool  # whether the predicted labels follow from the scores, and so change with them
    is_calibrated_by_design: bool = True
    # With only the top class's probability of many: the part of each row's log loss that no change to it affects.
    fixed_losses: Array | float = 0.0
    loss_metric = "log_loss"

    @property
    def channel_count(self) -> int:
        return len(self.codes)

    @property
    def omitted_channels(self) -> str | None:
        if self.rows.task != "multilabel" or self.channel_count == self.rows.class_count:
            return None
        return f"only the {self.channel_count} most frequent labels were tested"

    @cached_property
    def _top_codes(self) -> Array:
        if self.probabilities.ndim == 2:
            return self.probabilities.argmax(1)
        return self.rows.require_prediction() if self.rows.score is None else _find_top_codes(self.rows)

    def _get_probability(self, code: int) -> Array:
        if self.probabilities.ndim == 1:
            return self.probabilities
        return take_by_label(self.probabilities, self._top_codes) if code == _TOP_CLASS else self.probabilities[:, code]

    def _get_outcome(self, code: int) -> Array:
        if code == _TOP_CLASS:
            return self.rows.truth == self._top_codes
        truth, value = self.rows.get_class_truth(code)
        return truth == value

    def get_channel(self, index: int) -> Channel:
        rows, code = self.rows, self.codes[index]
        if code == _TOP_CLASS:
            subject, event = "", "are correct"
        elif code == rows.positive_code:
            subject, event = "", "are positive"
        else:
            label = format_code(rows.labels[code])
            subject, event = (
                f"{get_class_noun(rows.task)} {label}",
                f"{'have' if rows.truth.ndim == 2 else 'are'} {label}",
            )
        weight = rows.weights if code == _TOP_CLASS else rows.get_label_weights(code)
        outcome, logit = self._get_outcome(code).astype(np.float64), compute_logit(self._get_probability(code))
        channel = Channel(outcome, logit, LOG_LOSS, weight, subject, event, is_confidence=code == _TOP_CLASS)
        is_softmax = self.codes[0] == _TOP_CLASS and rows.has_scores
        return replace(channel, scaling_method="temperature scaling") if is_softmax else channel

    def get_finding_codes(self, is_offset: bool) -> tuple[str, str]:
        return "poor_calibration", "model_wrong_in_slice"

    def replace_channel(self, index: int, prediction: Array) -> ClassifierOutputs:
        code, probability = self.codes[index], LOG_LOSS.to_response(prediction)
        if self.probabilities.ndim == 1:
            return replace(self, probabilities=probability)
        probabilities = self.probabilities.copy("F")
        cells = np.arange(len(probability)), self._top_codes if code == _TOP_CLASS else code
        if self.rows.task != "multilabel":
            probabilities += 1e-16  # so that the other classes have a share to scale
            probabilities[cells] = 0
            probabilities *= (LOG_LOSS.to_response(-prediction) / probabilities.sum(1))[:, None]
        probabilities[cells] = probability
        return replace(self, probabilities=probabilities)

    def compute_losses(self, is_scaled: bool = False) -> Array:
        rows, probabilities = self.rows, self.probabilities
        if probabilities.ndim == 1:
            return (
                LOG_LOSS.compute_losses(self._get_outcome(self.codes[0]), compute_logit(probabilities))
                + self.fixed_losses
            )
        if rows.task == "multilabel":
            return rows.average_labels(LOG_LOSS.compute_losses(rows.truth, compute_logit(probabilities)))
        return -np.log(np.maximum(take_by_label(probabilities, rows.truth), np.finfo(float).eps))

    def to_rows(self) -> ClassificationRows:
        rows, score = self.rows, self.probabilities
        if rows.score is None:
            return rows.replace(confidence=score)
        if self.codes == [_TOP_CLASS]:  # the other classes' scores are not kept, so only the loss shows a gain
            return rows
        if rows.score.ndim > score.ndim:
            score = np.array([score, 1 - score][:: -1 if self.codes[0] else 1]).T
        rows = rows.replace(score=score, non_probability_reason=None)
        return rows.replace(prediction=apply_threshold(rows, self.threshold)) if self.has_derived_predictions else rows


def _find_top_codes(rows: ClassificationRows) -> Array:
    def compute_codes() -> Array:
        score = rows.require_score()  # in chunks, because NumPy copies a column-major matrix for this
        return np.concatenate([score[chunk].argmax(1) for chunk in make_chunk_slices(len(score), 1024)])

    return rows.get_or_compute("top_codes", compute_codes)


def _build_top_class_outputs(rows: ClassificationRows) -> ClassifierOutputs:
    """Return one channel for the probability of the top class, without copying the score matrix."""
    row_indices, top_codes, epsilon = np.arange(len(rows)), _find_top_codes(rows), np.finfo(float).eps
    top, true = (
        np.clip(rows.require_score()[row_indices, codes], epsilon, 1).astype(np.float64)
        for codes in (top_codes, rows.truth)
    )
    fixed_losses = np.where(top_codes == rows.truth, 0, np.log(np.maximum(1 - top, true) / true))
    return ClassifierOutputs(rows, top, [_TOP_CLASS], None, False, fixed_losses=fixed_losses)


def _convert_ranks(score: Array) -> Array:
    """Return each score's rank as a proportion, which is a probability that ranks as `score` does."""
    return pl.Series(score).rank().to_numpy() / (len(score) + 1)


def build_outputs(evaluation: Evaluation[ClassificationRows]) -> ClassifierOutputs | str:
    """Return the model's scores as channels, or the reason that it has none."""
    rows, threshold = evaluation.rows, evaluation.threshold
    if rows.score is None:
        if rows.confidence is None or rows.prediction is None or not rows.is_probability:
            return "there are no scores, so bias and calibration were not tested"
        return ClassifierOutputs(rows, np.clip(rows.confidence, 0, 1), [_TOP_CLASS], None, False)
    if rows.truth.ndim == 1 and rows.truth.min() == rows.truth.max():
        return "the truth has only one class, so bias and calibration were not tested"
    if np.isin(rows.score[:100], (0, 1)).all() and np.isin(rows.score, (0, 1)).all():
        return "the scores are only 0 and 1, so bias and calibration were not tested"
    has_rule = evaluation.threshold_section is not None and evaluation.threshold_section.rule is not None
    is_derived = (
        rows.is_probability
        and not has_rule
        and rows.prediction is not None
        and np.array_equal(apply_threshold(rows, threshold), rows.prediction)  # type: ignore[arg-type]
    )
    if rows.task == "binary" and (rows.score.ndim == 1 or rows.score.shape[1] == 2):
        code = int(rows.positive_code != 0)
        if rows.is_probability:
            return ClassifierOutputs(rows, rows.probability_matrix[:, code], [code], threshold, is_derived)
        return ClassifierOutputs(rows, _convert_ranks(rows.get_class_scores(code)), [code], None, False, False)
    if not rows.is_probability:
        return "the scores are not probabilities, so bias and calibration were not tested"
    if rows.task != "multilabel" and rows.class_count > _MAX_MATRIX_CLASSES:
        return _build_top_class_outputs(rows)
    frequent_codes = np.argsort(-compute_class_proportions(rows)[: rows.class_count], kind="stable")
    codes = sorted(frequent_codes[:_MAX_CLASS_CHANNELS].tolist())
    if rows.task != "multilabel":
        codes = [_TOP_CLASS, *codes]
    return ClassifierOutputs(rows, np.asfortranarray(rows.probability_matrix), codes, threshold, is_derived)
