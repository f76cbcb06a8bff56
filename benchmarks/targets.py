"""Benchmarks of single metrics against the fastest library for each."""

from importlib import import_module

import numpy as np

from benchmarks.harness import MILLION, Benchmark, wrap_function
from benchmarks.inputs import bind_size, make_labels, make_regression, make_scores


def wrap_metric(name):
    return wrap_function("calipers.metrics", name)


def wrap_sklearn(name, **keywords):
    return {"scikit-learn": wrap_function("sklearn.metrics", name, **keywords)}


def wrap_rank_metric_peers(name):
    def prepare_scors(truth, score):
        function, truth_uint8 = getattr(import_module("scors"), name), truth.astype(np.uint8)
        return lambda: function(truth_uint8, score)

    return {"rapidstats": wrap_function("rapidstats.metrics", name), "scors": prepare_scors}


def prepare_rapidstats_f1(truth, prediction):
    from rapidstats.metrics import confusion_matrix

    return lambda: confusion_matrix(truth, prediction).fbeta


def wrap_polars_ds(query):
    def prepare(truth, prediction):
        import polars as pl

        frame, expression = (
            pl.DataFrame({"t": truth, "p": prediction}),
            getattr(import_module("polars_ds"), query)("t", "p"),
        )
        return lambda: frame.select(expression).item()

    return {"polars-ds": prepare}


def prepare_calipers_interval(truth, score):
    import calipers

    def run():
        estimate = calipers.evaluate(truth=truth, score=score, metrics="roc_auc").metrics["roc_auc"]
        return estimate.low, estimate.value, estimate.high

    return run


def prepare_rapidstats_bootstrap(truth, score):
    from rapidstats import Bootstrap

    return lambda: Bootstrap(seed=0).roc_auc(truth, score)


SCORE_INPUT = bind_size(make_scores, 10 * MILLION)
REGRESSION_INPUT = bind_size(make_regression, 10 * MILLION)
TEN_CLASS_INPUT = bind_size(make_labels, 10 * MILLION, class_count=10)
BENCHMARKS = [
    Benchmark("ROC-AUC, 10M rows", SCORE_INPUT, wrap_metric("roc_auc"), wrap_rank_metric_peers("roc_auc"), 4),
    Benchmark(
        "Average precision, 10M rows",
        SCORE_INPUT,
        wrap_metric("average_precision"),
        wrap_rank_metric_peers("average_precision"),
        4,
    ),
    Benchmark(
        "ROC-AUC, 1,000 rows", bind_size(make_scores, 1000), wrap_metric("roc_auc"), wrap_sklearn("roc_auc_score"), 25
    ),
    Benchmark(
        "Binary F1, 10M rows",
        bind_size(make_labels, 10 * MILLION),
        wrap_metric("f1"),
        {"rapidstats": prepare_rapidstats_f1},
        5,
    ),
    Benchmark(
        "Macro F1, 10 classes, 10M rows",
        TEN_CLASS_INPUT,
        wrap_metric("f1_macro"),
        wrap_sklearn("f1_score", average="macro"),
        25,
    ),
    Benchmark(
        "MAE, 10M rows",
        REGRESSION_INPUT,
        wrap_metric("mae"),
        wrap_polars_ds("query_l1") | wrap_sklearn("mean_absolute_error"),
        3,
    ),
    Benchmark(
        "MSE, 10M rows",
        REGRESSION_INPUT,
        wrap_metric("mse"),
        wrap_polars_ds("query_l2") | wrap_sklearn("mean_squared_error"),
        3,
    ),
    Benchmark(
        "R², 10M rows", REGRESSION_INPUT, wrap_metric("r2"), wrap_polars_ds("query_r2") | wrap_sklearn("r2_score"), 3
    ),
    Benchmark("ARI, 10M rows", TEN_CLASS_INPUT, wrap_metric("ari"), wrap_sklearn("adjusted_rand_score"), 25),
    Benchmark(
        "ROC-AUC with its interval, 100,000 rows",
        bind_size(make_scores, 100_000),
        prepare_calipers_interval,
        {"rapidstats": prepare_rapidstats_bootstrap},
        100,
        tolerance=5e-4,
    ),
]
