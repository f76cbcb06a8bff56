"""Rank rows by how likely their label is to be wrong.

The noise model draws a row's true class from the classifier's probabilities, raised to a power and weighted by class,
and its label from the true class through a transition matrix. All three are fitted to the labels. Bayes' rule then
weights each alternative class by how often it is mislabelled as the given one, which ranking by the lowest
probability cannot do.
"""

from operator import itemgetter
from typing import NamedTuple

import numpy as np

from calipers.analysis.errors.suspects import make_no_scores_error
from calipers.arrays import Array, concatenate_nested
from calipers.kernels.threads import CHUNK_ROW_COUNT, make_chunk_slices, parallel_map
from calipers.partitioned.operations import (
    copy_sizes,
    map_concurrently,
    map_elementwise,
    map_partitions,
    map_reduce,
    persist_partitions,
    sample_rows,
    take_column,
    take_rows,
)
from calipers.tasks.classification.rows import ClassificationRows

_CANDIDATE_POWERS = (0.5, 0.7, 1.0, 1.4, 2.0, 3.0, 4.5)
_ITERATION_COUNT = 15
_FIT_SCORE_COUNT = 100_000  # the fit samples about this many scores, or 20 rows for each class if that is more
_EPSILON = 1e-12

# Each row's label error score, and the encoded label to suggest.
type _ScoredSuggestions = tuple[Array, Array]


class _NoiseModel(NamedTuple):
    log_likelihood: float
    power: float
    weighted_transitions: Array  # P(label | true class) times the weight of that class, indexed [label, true class]


def _sharpen_probabilities(probabilities: Array, power: float) -> Array:
    """Return `probabilities` raised to `power`, without normalization."""
    return np.maximum(probabilities, _EPSILON) ** power


def _estimate_transitions(counts: Array) -> Array:
    """Return P(label | true class) from `counts`. Both are indexed [label, true class].

    The off-diagonal rates are shrunk toward a uniform rate, except as far as their variance exceeds sampling noise.
    """
    class_count, class_sizes = len(counts), counts.sum(0) + _EPSILON
    off_diagonal = ~np.eye(class_count, dtype=bool)
    uniform_rate = (counts[off_diagonal].sum() + 1) / (class_sizes.sum() + 2) / (class_count - 1)
    expected = np.broadcast_to(uniform_rate * class_sizes, counts.shape)[off_diagonal]
    # The true classes are estimates, so the counts have about twice the variance of Poisson counts.
    dispersion = max(((counts[off_diagonal] - expected) ** 2 - 2 * expected).sum() / (expected**2).sum(), 1e-3)
    error_rates = (counts + 1 / dispersion) / (class_sizes + 1 / dispersion / uniform_rate) * off_diagonal
    error_rates *= np.minimum(1, 0.6 / error_rates.sum(0))
    return error_rates + np.diag(1 - error_rates.sum(0))


def _fit_noise_model(probabilities: Array, sorted_codes: Array, power: float) -> _NoiseModel:
    """Fit the transitions and class weights at a fixed `power`, by expectation-maximization."""
    class_count = probabilities.shape[1]
    sharpened, class_weights = _sharpen_probabilities(probabilities, power), np.ones(class_count)
    present_codes, start_indices = np.unique(sorted_codes, return_index=True)
    transitions = np.full((class_count, class_count), 0.1 / class_count) + 0.9 * np.eye(class_count)
    counts = np.zeros_like(transitions)
    for _ in range(_ITERATION_COUNT):
        weighted_transitions = transitions * class_weights
        normalizers = np.einsum("ik,k->i", sharpened, class_weights)
        joint = sharpened * weighted_transitions[sorted_codes]
        evidence = np.einsum("ik->i", joint)
        counts[present_codes] = np.add.reduceat(joint / evidence[:, None], start_indices)
        expected_sizes = class_weights * np.einsum("ik,i->k", sharpened, 1 / normalizers)
        transitions = _estimate_transitions(counts)
        # Sharpening favours large classes, which the weights correct. The exponent only accelerates convergence.
        class_weights = class_weights * ((counts.sum(0) + 1) / (expected_sizes + 1)) ** 1.8
    return _NoiseModel(float(np.log(evidence / normalizers).sum()), power, weighted_transitions)


def _persist_and_unzip(pairs: _ScoredSuggestions, source: object) -> _ScoredSuggestions:
    """Return `pairs`, which can have a pair in each partition, as two arrays with the rows of `source`."""
    persisted = persist_partitions(pairs)
    scores, suggestions = (copy_sizes(map_partitions(itemgetter(index), persisted), source) for index in (0, 1))
    return scores, suggestions


def _apply_noise_model(probabilities: Array, codes: Array, power: float, transitions: Array) -> _ScoredSuggestions:
    def score_chunk(chunk: slice) -> _ScoredSuggestions:
        joint = transitions[codes[chunk]]
        joint *= _sharpen_probabilities(probabilities[chunk], power)
        label_cells = np.arange(len(joint)), codes[chunk]
        label_joint = joint[label_cells]
        joint[label_cells] = 0
        return np.log(np.einsum("ik->i", joint) / label_joint), joint.argmax(1)

    def score_binary_chunk(chunk: slice) -> _ScoredSuggestions:
        """Equal `score_chunk` for two classes, without its slow reductions along the short axis."""
        first, second = np.maximum(probabilities[chunk].T, _EPSILON)
        is_second = codes[chunk] == 1
        log_ratios = np.where(is_second, -power, power) * np.log(second / first)
        offsets = np.log(transitions[[0, 1], [1, 0]] / transitions.diagonal())
        return log_ratios + offsets.take(is_second), ~is_second

    score = score_binary_chunk if len(transitions) == 2 else score_chunk
    chunks = make_chunk_slices(max(1, len(codes)), CHUNK_ROW_COUNT // len(transitions) + 1)
    log_odds, suggestions = concatenate_nested(*parallel_map(score, chunks, len(codes) > CHUNK_ROW_COUNT))
    return log_odds, suggestions.astype(np.int32)


def _score_by_noise_model(probabilities: Array, codes: Array, observed_mask: Array | None = None) -> _ScoredSuggestions:
    """Return the log odds that each of `codes` is wrong, and the most probable other class.

    The model is fitted on the rows in `observed_mask`.
    """
    class_count = probabilities.shape[1]
    fit_arrays = [probabilities, codes]
    if observed_mask is not None and map_reduce(np.any, observed_mask, merge=np.logical_or):
        fit_arrays = [take_rows(values, observed_mask) for values in fit_arrays]
    sample_size = max(_FIT_SCORE_COUNT // class_count, 20 * class_count)
    fit_probabilities, fit_codes = map_concurrently(lambda values: sample_rows(values, sample_size), fit_arrays, codes)
    order = np.argsort(fit_codes, kind="stable")
    fit_probabilities, fit_codes = np.ascontiguousarray(fit_probabilities[order]), fit_codes[order]
    candidates = (_fit_noise_model(fit_probabilities, fit_codes, power) for power in _CANDIDATE_POWERS)
    model = max(candidates, key=lambda candidate: candidate.log_likelihood)
    return _persist_and_unzip(
        map_partitions(_apply_noise_model, probabilities, codes, model.power, model.weighted_transitions), codes
    )


def _score_by_margin(rows: ClassificationRows) -> _ScoredSuggestions:
    """Return the highest score of another class minus that of the label, and that class. It needs no probabilities."""
    scores = np.array([rows.get_class_scores(code) for code in range(rows.class_count)]).T
    label_cells = np.arange(len(rows)), rows.truth
    label_scores = scores[label_cells]
    scores[label_cells] = -np.inf
    return scores.max(1) - label_scores, scores.argmax(1)


def _get_label_probabilities(rows: ClassificationRows, code: int) -> Array:
    """Return the probabilities that the multilabel `rows` lack and have the label `code`, as two columns."""
    probabilities = np.clip(rows.get_class_scores(code), 0, 1)
    return np.column_stack([1 - probabilities, probabilities])


def _sign_confidence(rows: ClassificationRows) -> Array:
    return np.where(rows.truth == rows.prediction, -1, 1) * rows.confidence


def _score_label_sets(rows: ClassificationRows) -> _ScoredSuggestions:
    """Return the highest log odds of error among each row's labels, and its label set with that label flipped."""

    def compute_log_odds(code: int) -> Array:
        probabilities = rows.map_rows(_get_label_probabilities, code)
        observed_mask = None if rows.observed is None else take_column(rows.observed, code)
        log_odds, _ = _score_by_noise_model(probabilities, take_column(rows.truth, code), observed_mask)
        return log_odds if observed_mask is None else map_elementwise(np.where, observed_mask, log_odds, -np.inf)

    def flip_top_label(truth: Array, *log_odds: Array) -> _ScoredSuggestions:
        suggestions = truth.copy()
        suggestions[np.arange(len(truth)), np.argmax(log_odds, 0)] ^= 1
        return np.max(log_odds, 0), suggestions

    log_odds_by_label = map_concurrently(compute_log_odds, range(rows.class_count), rows)
    return _persist_and_unzip(map_partitions(flip_top_label, rows.truth, *log_odds_by_label), rows)


def compute_label_issue_scores(rows: ClassificationRows) -> _ScoredSuggestions:
    """Return a score for each row that is higher where its label is more likely wrong, and the label to suggest.

    Raises `InputError` if `rows` lack suitable scores.
    """
    if rows.task == "multilabel":
        if rows.score is None or not rows.is_probability:
            raise make_no_scores_error()
        return _score_label_sets(rows)
    if rows.score is None:
        if rows.confidence is None:
            raise make_no_scores_error()
        prediction = rows.require_prediction()
        return rows.map_rows(_sign_confidence), prediction
    if rows.is_probability:
        return _score_by_noise_model(rows.probability_matrix, rows.truth)
    return _persist_and_unzip(map_partitions(_score_by_margin, rows), rows)
