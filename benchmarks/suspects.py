"""Benchmark of ranking suspect labels, against cleanlab."""

import numpy as np

from benchmarks.harness import Benchmark, limit_rows


def create_noisy_label_generator(size, class_count):
    def make_input(rng):
        truth = rng.integers(0, class_count, size)
        scores = np.exp(rng.normal(size=(size, class_count)) + 3 * np.eye(class_count)[truth])
        labels = np.where(rng.random(size) < 0.05, rng.integers(0, class_count, size), truth)
        return labels, scores / scores.sum(1, keepdims=True)

    return make_input


def prepare_calipers(labels, scores):
    import calipers
    from calipers.analysis.errors.suspects import LABEL_ERROR_CACHE_KEY

    # The evaluation is not timed.
    report = calipers.evaluate(truth=labels, score=scores, metrics="accuracy")
    cache = report._get_evaluation("suspects").rows.cache

    def run():
        cache.pop(LABEL_ERROR_CACHE_KEY, None)  # otherwise each call reuses the previous call's scores
        return len(report.suspects())

    return run


def prepare_cleanlab(labels, scores):
    import multiprocessing

    from cleanlab.filter import find_label_issues

    multiprocessing.set_start_method("fork", force=True)  # cleanlab's workers require fork on Linux

    def run():  # returns None, so results are not compared: the two rankings differ by design
        find_label_issues(labels, scores, return_indices_ranked_by="self_confidence")

    return run


BENCHMARKS = [
    Benchmark(
        "Suspect labels, 1M rows, 10 classes",
        create_noisy_label_generator(limit_rows(1_000_000), 10),
        prepare_calipers,
        {"cleanlab": prepare_cleanlab},
        target_speedup=5,
    )
]
