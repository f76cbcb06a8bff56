"""The proper losses of a probability, a mean and a quantile, and linear corrections that minimise them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from calipers.arrays import Array

MAX_LOGIT = 9.0  # tests and corrections clip a log-odds to this, so that a probability of 0 or 1 has a variance
_MAX_ITERATIONS = 40


class NullResiduals(NamedTuple):
    """Residuals that have the mean 0 for an ideal model. They are positive where the prediction is too low.

    With ties, the mean of `low` is at most 0 and that of `high` at least 0. Otherwise both are the same array.
    """

    low: Array
    high: Array
    variance: Array | float
    third_cumulant: Array | float
    # If a residual is an indicator minus this probability, the moments are exact. Otherwise they are pooled estimates.
    probability: Array | float | None = None

    @property
    def has_known_moments(self) -> bool:
        return self.probability is not None

    def center(self) -> NullResiduals:
        """Return the residuals less their mean."""
        mean = (self.low.mean() + self.high.mean()) / 2
        low = self.low - mean
        return self._replace(low=low, high=low if self.high is self.low else self.high - mean)

    def take(self, indices: Array) -> NullResiduals:
        low = self.low[indices]
        moments = (moment[indices] if isinstance(moment, np.ndarray) else moment for moment in self[2:])
        return NullResiduals(low, low if self.high is self.low else self.high[indices], *moments)  # type: ignore[arg-type]


class LossFamily(ABC):
    """A loss of an outcome and a prediction. A probability is given as its log-odds."""

    scale_power: ClassVar[int]  # the loss is in the outcome's unit to this power
    ridge_penalty: ClassVar[float] = 0.0
    tolerance: ClassVar[float] = 1e-6  # of a fit, relative to the loss

    @abstractmethod
    def compute_losses(self, outcome: Array, prediction: Array) -> Array: ...

    @abstractmethod
    def compute_newton_terms(self, outcome: Array, prediction: Array) -> tuple[Array, Array | float]:
        """Return the negative gradient of the loss, and its curvature or an upper bound on that."""

    @abstractmethod
    def compute_null_residuals(self, outcome: Array, prediction: Array, scale: Array | float) -> NullResiduals:
        """Return the residuals of each row. `scale` is the typical absolute error at its prediction."""

    def clip_prediction(self, prediction: Array) -> Array:
        return prediction

    def to_response(self, prediction: Array) -> Array:
        """Convert `prediction` to the scale of the outcome."""
        return prediction

    def compute_likelihood_ratio(self, mean_before: float, mean_after: float, row_count: float) -> float:
        """Return twice the gain in log-likelihood that a fall in the mean loss amounts to."""
        return (
            2
            / self.scale_power
            * row_count
            * math.log((mean_before + 1e-300) / (mean_after + 1e-9 * mean_before + 1e-300))
        )


class LogLoss(LossFamily):
    scale_power = 0
    ridge_penalty = 0.1  # keeps the coefficients finite where the classes are separable
    tolerance = 1e-3

    def compute_losses(self, outcome: Array, prediction: Array) -> Array:
        return np.maximum(prediction, 0) + np.log1p(np.exp(-abs(prediction))) - outcome * prediction

    def compute_newton_terms(self, outcome: Array, prediction: Array) -> tuple[Array, Array]:
        probability = self.to_response(prediction)
        return outcome - probability, probability * (1 - probability)

    def compute_null_residuals(self, outcome: Array, prediction: Array, scale: Array | float) -> NullResiduals:
        residual, variance = self.compute_newton_terms(outcome, prediction)
        probability = outcome - residual
        return NullResiduals(residual, residual, variance, variance * (1 - 2 * probability), probability)

    def clip_prediction(self, prediction: Array) -> Array:
        return np.clip(prediction, -MAX_LOGIT, MAX_LOGIT)

    def to_response(self, prediction: Array) -> Array:
        return 1 / (1 + np.exp(-np.maximum(prediction, -700)))

    def compute_likelihood_ratio(self, mean_before: float, mean_after: float, row_count: float) -> float:
        return 2 * row_count * (mean_before - mean_after)


class SquaredLoss(LossFamily):
    scale_power = 2

    def compute_losses(self, outcome: Array, prediction: Array) -> Array:
        return (outcome - prediction) ** 2

    def compute_newton_terms(self, outcome: Array, prediction: Array) -> tuple[Array, float]:
        return 2 * (outcome - prediction), 2.0

    def compute_null_residuals(self, outcome: Array, prediction: Array, scale: Array | float) -> NullResiduals:
        residual = (outcome - prediction) / scale
        deviation = residual - residual.mean()
        squares = deviation * deviation
        return NullResiduals(residual, residual, squares.mean(), (squares * deviation).mean())


@dataclass(frozen=True)
class PinballLoss(LossFamily):
    quantile: float
    scale_power = 1

    def compute_losses(self, outcome: Array, prediction: Array) -> Array:
        residual = outcome - prediction
        return np.maximum(self.quantile * residual, (self.quantile - 1) * residual)

    def compute_newton_terms(self, outcome: Array, prediction: Array) -> tuple[Array, Array]:
        # The quadratic that majorises the loss at the current residual (Hunter and Lange's algorithm).
        residual = outcome - prediction
        curvature = 0.5 / (abs(residual) + 1e-3 * abs(residual).mean() + 1e-150)
        return self.quantile - 0.5 + residual * curvature, curvature

    def compute_null_residuals(self, outcome: Array, prediction: Array, scale: Array | float) -> NullResiduals:
        low = self.quantile - (outcome <= prediction)
        high = self.quantile - (outcome < prediction) if (outcome == prediction).any() else low
        variance = self.quantile * (1 - self.quantile)
        return NullResiduals(low, high, variance, variance * (2 * self.quantile - 1), 1 - self.quantile)


LOG_LOSS, SQUARED_LOSS, MEDIAN_LOSS = LogLoss(), SquaredLoss(), PinballLoss(0.5)


def compute_logit(probability: Array) -> Array:
    """Return the log-odds of `probability`, which is clipped to the machine precision as in the log loss."""
    clipped = np.clip(probability, np.finfo(float).eps, 1 - np.finfo(float).eps)
    return np.log(clipped / (1 - clipped))


def fit_correction(
    family: LossFamily, outcome: Array, prediction: Array, weight: Array, design: Array, start: Array | None = None
) -> Array:
    """Return the coefficients that minimise the weighted loss of `prediction + coefficients @ design`.

    `design` has a row for each term. The method is Newton's from `start` or from 0, with step halving.
    """
    coefficients, penalty = np.zeros(len(design)) if start is None else start, family.ridge_penalty
    if not weight.any():
        return coefficients

    def evaluate_candidate(candidate: Array) -> tuple[Array, float]:
        corrected = prediction + np.einsum("t,ti->i", candidate, design)
        losses = np.einsum("i,i", weight, family.compute_losses(outcome, corrected))
        return corrected, float(losses + penalty / 2 * (candidate**2).sum())

    corrected, objective = evaluate_candidate(coefficients)
    for _ in range(_MAX_ITERATIONS):
        gradient, curvature = family.compute_newton_terms(outcome, corrected)
        hessian = np.einsum("ti,ui->tu", design * (weight * curvature), design)
        hessian += np.diag(penalty + 1e-9 * hessian.diagonal() + 1e-300)
        descent = np.einsum("ti,i->t", design, weight * gradient) - penalty * coefficients
        step = np.linalg.solve(hessian, descent)
        # Once the predicted improvement is this small a part of the loss, the quadratic model is accurate.
        if isinstance(family, SquaredLoss) or (step * descent).sum() <= family.tolerance * objective:
            return coefficients + step
        for _ in range(20):
            next_corrected, next_objective = evaluate_candidate(coefficients + step)
            if next_objective <= objective:
                break
            step /= 2
        else:
            break
        coefficients, corrected, objective = coefficients + step, next_corrected, next_objective
    return coefficients
