"""Measure the coverage of the corrected rating's interval. Run: python -m simulations.ratings FILE JUDGE HUMAN"""

import sys

import numpy as np
import polars as pl
from scipy import stats

from calipers.core.catalog import get_metric
from simulations.coverage import create_evaluator


def simulate_partial_ratings(judge_ratings, human_ratings, run_count=2000, labelled_fraction=0.1):
    """Estimate the corrected rating `run_count` times, each from a random `labelled_fraction` of `human_ratings`.

    Return the coverage of the mean of all `human_ratings`, the mean interval width, and the mean width of Student's
    interval from the sampled human ratings only.
    """
    rng, results = np.random.default_rng(0), []
    for seed in range(run_count):
        labelled_indices = rng.choice(len(human_ratings), round(labelled_fraction * len(human_ratings)), replace=False)
        partial_ratings = np.full(len(human_ratings), np.nan)
        partial_ratings[labelled_indices] = human_ratings[labelled_indices]
        estimate = create_evaluator({"rating": judge_ratings, "rater": partial_ratings}, seed).estimate_metric(
            get_metric("corrected_rating")
        )
        human_only_width = (
            2 * stats.t.ppf(0.975, len(labelled_indices) - 1) * stats.sem(human_ratings[labelled_indices])
        )
        results.append(
            [estimate.low <= human_ratings.mean() <= estimate.high, estimate.high - estimate.low, human_only_width]
        )
    return np.mean(results, 0)


if __name__ == "__main__":
    frame = pl.read_csv(sys.argv[1])
    print(
        "covers {:.1%}, width {:.3f} against {:.3f}".format(
            *simulate_partial_ratings(*(frame[name].to_numpy() for name in sys.argv[2:]))
        )
    )
