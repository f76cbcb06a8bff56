"""Samplers of synthetic test sets. A sampler takes `rng` and `size`, and returns keyword arguments for `evaluate`."""

from statistics import NormalDist

import numpy as np


def _draw_unit_effects(rng, size, rows_per_unit):
    """Return `size` standard normal values, constant within each unit of `rows_per_unit` rows."""
    return np.repeat(rng.normal(size=-(-size // rows_per_unit)), rows_per_unit)[:size]


def _draw_noise(rng, shape, rows_per_unit):
    """Return standard normal noise of `shape`. If `rows_per_unit` > 1, a unit's rows share 30% of the variance."""
    noise = rng.normal(size=shape)
    if rows_per_unit == 1:
        return noise
    unit_effects = _draw_unit_effects(rng, len(noise), rows_per_unit)
    return (0.7**0.5 * noise.T + 0.3**0.5 * unit_effects).T


def make_binary_sampler(rate=0.5, auc=0.85, overconfidence=1.5):
    separation = 2**0.5 * NormalDist().inv_cdf(auc)

    def draw_sample(rng, size, rows_per_unit=1):
        truth = _draw_noise(rng, size, rows_per_unit) < NormalDist().inv_cdf(rate)
        evidence = (separation / 2 + _draw_noise(rng, size, rows_per_unit)) * (2 * truth - 1)
        logit = overconfidence * (separation * evidence + np.log(rate / (1 - rate)))
        return {"truth": truth.astype(int), "score": 1 / (1 + np.exp(-logit))}

    return draw_sample


def make_multiclass_sampler(class_priors=(0.4, 0.3, 0.2, 0.1), separation=1.8):
    def draw_sample(rng, size, rows_per_unit=1):
        truth = rng.choice(len(class_priors), size, p=class_priors)
        evidence = rng.normal(size=(size, len(class_priors)))
        evidence[np.arange(size), truth] = separation + _draw_noise(rng, size, rows_per_unit)
        odds = np.exp(1.4 * (separation * evidence + np.log(class_priors)))
        return {"truth": truth, "score": odds / odds.sum(1, keepdims=True), "task": "multiclass"}

    return draw_sample


def make_multilabel_sampler(rates=(0.5, 0.3, 0.2, 0.15), separation=2.0):
    def draw_sample(rng, size, rows_per_unit=1):
        truth = rng.random((size, len(rates))) < rates
        evidence = (separation / 2 + _draw_noise(rng, truth.shape, rows_per_unit)) * (2 * truth - 1)
        logit = 1.5 * (separation * evidence + np.log(np.divide(rates, np.subtract(1, rates))))
        return {"truth": truth.astype(int), "score": 1 / (1 + np.exp(-logit)), "task": "multilabel"}

    return draw_sample


def make_regression_sampler(error_distribution="normal", noise_scale=0.5):
    def draw_sample(rng, size, rows_per_unit=1):
        signal, noise = _draw_noise(rng, size, rows_per_unit), _draw_noise(rng, size, rows_per_unit)
        if error_distribution == "laplace":
            noise = noise * np.sqrt(rng.exponential(size=size))
        elif error_distribution == "heavy":
            # Student's t with 3 degrees of freedom: squared errors have infinite variance.
            noise = noise / np.sqrt(rng.chisquare(3, size))
        elif error_distribution == "lognormal":
            noise = (np.exp(noise) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1))
        return {"truth": 10 + signal, "prediction": 10.1 + signal + noise_scale * noise}

    return draw_sample


def make_clustering_sampler(class_count=3, retention_rate=0.8):
    def draw_sample(rng, size, rows_per_unit=1):
        truth = rng.integers(0, class_count, size)
        keep_mask = _draw_noise(rng, size, rows_per_unit) < (
            NormalDist().inv_cdf(retention_rate) if retention_rate else -np.inf
        )
        return {
            "truth": truth,
            "prediction": np.where(keep_mask, truth, rng.integers(0, class_count, size)),
            "task": "clustering",
        }

    return draw_sample


def add_weights(draw_sample):
    """Return `draw_sample` with log-normal weights, which halve the effective sample size."""
    return lambda rng, size: {**draw_sample(rng, size), "weight": rng.lognormal(0, 0.83, size)}


def add_units(draw_sample, rows_per_unit=20):
    return lambda rng, size: {**draw_sample(rng, size, rows_per_unit), "unit": np.arange(size) // rows_per_unit}
