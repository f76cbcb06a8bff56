"""Benchmarks of complete reports from Python, including intervals, against the reference script in usual.py."""

from functools import partial

from benchmarks.functions import REDUCED_SIZES, add_weights, make_ten_class_labels
from benchmarks.harness import MILLION, SIZES, Benchmark, wrap_function
from benchmarks.inputs import (
    bind_size,
    convert_to_text_labels,
    make_class_scores,
    make_group_columns,
    make_label_sets,
    make_labels,
    make_regression,
    make_scores,
    transform_input,
)

CHECKED_METRICS = {
    "classes": ["accuracy"],
    "binary": ["accuracy", "roc_auc", "average_precision", "log_loss"],
    "multiclass": ["accuracy", "roc_auc_macro", "log_loss"],
    "multilabel": ["hamming_loss", "subset_accuracy"],
    "regression": ["mae", "rmse", "r2", "mape", "median_ae", "max_error", "pearson", "spearman"],
    "clustering": ["ari", "ami", "nmi", "v_measure"],
}


def get_report_target(size):
    """Return the target speedup of a report on `size` rows over a script that gives only values."""
    return 1 if size < 100_000 else 2


def wrap_calipers(kind, *roles, **options):
    def prepare(*data):
        import calipers

        def run():
            metrics = calipers.evaluate(**dict(zip(("truth", *roles), data, strict=True)), **options).metrics
            return [metrics[name].value for name in CHECKED_METRICS[kind]]

        return run

    return prepare


def wrap_reference_script(kind, input_count=None):
    """Return the reference implementation of `kind`, which takes the first `input_count` inputs, or all if None."""

    def prepare(*data):
        run = wrap_function("benchmarks.usual", f"evaluate_{kind}")(*data[:input_count])
        return lambda: list(map(run().get, CHECKED_METRICS[kind]))

    return {"script": prepare}


def create_report_benchmark(title, make_input, kind, *roles, sizes=SIZES, input_count=None, **options):
    return Benchmark(
        f"Report: {title}",
        make_input,
        wrap_calipers(kind, *roles, **options),
        wrap_reference_script(kind, input_count),
        get_report_target,
        1e-8,
        sizes,
        group="reports",
    )


def make_scores_with_units(rng, size):
    return *make_scores(rng, size), rng.integers(0, size // 20, size)


def make_labels_with_group(rng, size):
    return *make_labels(rng, size), make_group_columns(rng, size, {"group": 4}).to_series().to_pandas()


def prepare_calipers_fairness(truth, prediction, group):
    import calipers

    def run():
        (section,) = calipers.evaluate(truth=truth, prediction=prediction, protected=group).to_dict()["fairness"]
        return sorted(entry["metrics"]["selection_rate"]["value"] for entry in section["groups"])

    return run


def prepare_fairlearn(truth, prediction, group):
    from fairlearn import metrics

    names = "selection_rate", "true_positive_rate", "false_positive_rate"
    options = {"metrics": {name: getattr(metrics, name) for name in names}, "y_true": truth, "y_pred": prediction}
    return lambda: sorted(metrics.MetricFrame(**options, sensitive_features=group).by_group["selection_rate"])


BENCHMARKS = [
    create_report_benchmark("binary scores", make_scores, "binary", "score"),
    create_report_benchmark("binary scores, weights", add_weights(make_scores), "binary", "score", "weight"),
    create_report_benchmark(
        "binary scores, units of 20", make_scores_with_units, "binary", "score", "unit", input_count=2
    ),
    create_report_benchmark(
        "10 text labels in pandas",
        transform_input(make_ten_class_labels, convert_to_text_labels),
        "classes",
        "prediction",
        sizes=SIZES[:2],
    ),
    create_report_benchmark(
        "1,000 classes", partial(make_labels, class_count=1000), "classes", "prediction", task="multiclass"
    ),
    create_report_benchmark("scores of 5 classes", make_class_scores, "multiclass", "score", sizes=REDUCED_SIZES),
    create_report_benchmark("5 labels a row", make_label_sets, "multilabel", "prediction"),
    create_report_benchmark("regression", make_regression, "regression", "prediction"),
    create_report_benchmark("clustering", make_ten_class_labels, "clustering", "prediction", task="clustering"),
    Benchmark(
        "Report: fairness, 4 groups",
        make_labels_with_group,
        prepare_calipers_fairness,
        {"fairlearn": prepare_fairlearn},
        get_report_target,
        sizes=REDUCED_SIZES,
        group="reports",
    ),
    Benchmark(
        "Whole report, 20,000 classes, 1M rows",
        bind_size(make_labels, MILLION, class_count=20_000),
        wrap_calipers("classes", "prediction"),
        {},
    ),
]
