"""Benchmarks of the metric functions against scikit-learn and SciPy, for each input size and many input types."""

from functools import partial

import numpy as np

from benchmarks.harness import SIZES, Benchmark, wrap_function
from benchmarks.inputs import (
    convert_to_text_labels,
    make_class_scores,
    make_label_sets,
    make_labels,
    make_points,
    make_regression,
    make_scores,
    transform_input,
)
from benchmarks.targets import wrap_metric, wrap_sklearn


def create_function_benchmark(title, make_input, name, peer, sizes=SIZES, tolerance=1e-9, **keywords):
    peers = wrap_sklearn(peer, **keywords) if isinstance(peer, str) else peer
    return Benchmark(
        f"Function: {title}", make_input, wrap_metric(name), peers, 1, tolerance, sizes, group="interfaces"
    )


def add_weights(make_input):
    return lambda rng, size: (*make_input(rng, size), rng.exponential(size=size))


def wrap_weighted_sklearn(name, **keywords):
    def prepare(truth, output, weight):
        return wrap_function("sklearn.metrics", name, sample_weight=weight, **keywords)(truth, output)

    return {"scikit-learn": prepare}


def wrap_scipy(name):
    def prepare(*data):
        run = wrap_function("scipy.stats", name)(*data)
        return lambda: run().statistic

    return {"SciPy": prepare}


def convert_to_pandas(*columns):
    import pandas as pd

    return list(map(pd.Series, columns))


def sort_by_score(truth, score):
    order = np.argsort(score)
    return truth[order], score[order]


make_ten_class_labels = partial(make_labels, class_count=10)
make_thousand_class_labels = partial(make_labels, class_count=1000)
MACRO_OPTIONS = {"average": "macro"}
AUC_NAMES = "roc_auc", "roc_auc_score"
# The peers would take many minutes on more rows.
REDUCED_SIZES, SMALL_SIZES = (*SIZES[:2], 2_000_000), (1000, 20_000)
BENCHMARKS = [
    create_function_benchmark("accuracy", make_ten_class_labels, "accuracy", "accuracy_score"),
    create_function_benchmark(
        "balanced accuracy", make_ten_class_labels, "balanced_accuracy", "balanced_accuracy_score"
    ),
    create_function_benchmark("MCC", make_ten_class_labels, "mcc", "matthews_corrcoef"),
    create_function_benchmark(
        "quadratic kappa", make_ten_class_labels, "kappa_quadratic", "cohen_kappa_score", weights="quadratic"
    ),
    create_function_benchmark(
        "F1, lists",
        transform_input(make_labels, lambda *columns: [column.tolist() for column in columns]),
        "f1",
        "f1_score",
    ),
    create_function_benchmark(
        "macro F1, text labels in pandas",
        transform_input(make_ten_class_labels, convert_to_text_labels),
        "f1_macro",
        "f1_score",
        REDUCED_SIZES,
        **MACRO_OPTIONS,
    ),
    create_function_benchmark(
        "macro F1, 1,000 classes", make_thousand_class_labels, "f1_macro", "f1_score", **MACRO_OPTIONS
    ),
    create_function_benchmark(
        "macro F1, weights",
        add_weights(make_ten_class_labels),
        "f1_macro",
        wrap_weighted_sklearn("f1_score", **MACRO_OPTIONS),
    ),
    create_function_benchmark("macro F1, 5 labels a row", make_label_sets, "f1_macro", "f1_score", **MACRO_OPTIONS),
    create_function_benchmark("Hamming loss, 5 labels a row", make_label_sets, "hamming_loss", "hamming_loss"),
    create_function_benchmark("ROC-AUC, pandas", transform_input(make_scores, convert_to_pandas), *AUC_NAMES),
    create_function_benchmark(
        "ROC-AUC, float32",
        transform_input(make_scores, lambda truth, score: (truth, score.astype(np.float32))),
        *AUC_NAMES,
    ),
    create_function_benchmark(
        "ROC-AUC, 11 different scores",
        transform_input(make_scores, lambda truth, score: (truth, score.round(1))),
        *AUC_NAMES,
    ),
    create_function_benchmark("ROC-AUC, sorted", transform_input(make_scores, sort_by_score), *AUC_NAMES),
    create_function_benchmark(
        "ROC-AUC, weights", add_weights(make_scores), "roc_auc", wrap_weighted_sklearn("roc_auc_score")
    ),
    create_function_benchmark(
        "average precision, 1% positives",
        partial(make_scores, positive_rate=0.01),
        "average_precision",
        "average_precision_score",
    ),
    create_function_benchmark(
        "one-vs-rest ROC-AUC, 5 classes",
        make_class_scores,
        "roc_auc_macro",
        "roc_auc_score",
        REDUCED_SIZES,
        multi_class="ovr",
    ),
    create_function_benchmark(
        "one-vs-one ROC-AUC, 5 classes",
        make_class_scores,
        "roc_auc_ovo",
        "roc_auc_score",
        REDUCED_SIZES,
        multi_class="ovo",
    ),
    create_function_benchmark("top-2 accuracy, 5 classes", make_class_scores, "top2_accuracy", "top_k_accuracy_score"),
    create_function_benchmark("log loss, 5 classes", make_class_scores, "log_loss", "log_loss"),
    create_function_benchmark("Brier score", make_scores, "brier", "brier_score_loss"),
    create_function_benchmark("RMSE", make_regression, "rmse", "root_mean_squared_error"),
    create_function_benchmark(
        "MAE, weights", add_weights(make_regression), "mae", wrap_weighted_sklearn("mean_absolute_error")
    ),
    create_function_benchmark("MAPE", make_regression, "mape", "mean_absolute_percentage_error"),
    create_function_benchmark("median error", make_regression, "median_ae", "median_absolute_error"),
    create_function_benchmark("largest error", make_regression, "max_error", "max_error"),
    create_function_benchmark("Pearson", make_regression, "pearson", wrap_scipy("pearsonr")),
    create_function_benchmark("Spearman", make_regression, "spearman", wrap_scipy("spearmanr")),
    create_function_benchmark("Kendall", make_regression, "kendall", wrap_scipy("kendalltau"), REDUCED_SIZES),
    create_function_benchmark("NMI", make_ten_class_labels, "nmi", "normalized_mutual_info_score"),
    create_function_benchmark(
        "AMI, 100 clusters",
        partial(make_labels, class_count=100),
        "ami",
        "adjusted_mutual_info_score",
        REDUCED_SIZES,
        1e-8,
    ),
    create_function_benchmark("silhouette", make_points, "silhouette", "silhouette_score", SMALL_SIZES),
    create_function_benchmark("Davies-Bouldin", make_points, "davies_bouldin", "davies_bouldin_score"),
]
