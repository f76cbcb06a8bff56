"""The reference script, in pandas and scikit-learn: the main metrics, tables and curves, with no intervals.

Run: python -m benchmarks.usual TASK FILE...
The harness compares the values that each function returns with those from Calipers.
"""

import io
import json
import sys

import numpy as np
from sklearn import metrics
from sklearn.calibration import CalibrationDisplay, calibration_curve


def evaluate_classes(truth, prediction, weight=None):
    options = {"sample_weight": weight}
    metrics.classification_report(truth, prediction, zero_division=0, **options)
    metrics.confusion_matrix(truth, prediction, **options)
    metrics.matthews_corrcoef(truth, prediction, **options)
    return {"accuracy": metrics.accuracy_score(truth, prediction, **options)}


def evaluate_binary(truth, score, weight=None):
    options = {"sample_weight": weight}
    metrics.roc_curve(truth, score, **options)
    metrics.precision_recall_curve(truth, score, **options)
    calibration_curve(truth, score, n_bins=10, strategy="uniform")
    return evaluate_classes(truth, (score >= 0.5) * 1, weight) | {
        "roc_auc": metrics.roc_auc_score(truth, score, **options),
        "average_precision": metrics.average_precision_score(truth, score, **options),
        "log_loss": metrics.log_loss(truth, score, **options),
    }


def evaluate_multiclass(truth, score):
    for label in range(score.shape[1]):
        metrics.roc_curve(truth == label, score[:, label])
        metrics.precision_recall_curve(truth == label, score[:, label])
    return evaluate_classes(truth, score.argmax(1)) | {
        "roc_auc_macro": metrics.roc_auc_score(truth, score, multi_class="ovr"),
        "log_loss": metrics.log_loss(truth, score),
    }


def evaluate_multilabel(truth, prediction):
    metrics.classification_report(truth, prediction, zero_division=0)
    return {
        "hamming_loss": metrics.hamming_loss(truth, prediction),
        "subset_accuracy": metrics.accuracy_score(truth, prediction),
    }


def evaluate_regression(truth, prediction):
    import pandas as pd
    from scipy import stats

    errors = pd.Series(prediction - truth)
    errors.groupby(pd.qcut(np.asarray(prediction), 5), observed=True).describe()
    np.histogram(errors, 30)
    return {
        "mae": metrics.mean_absolute_error(truth, prediction),
        "rmse": metrics.root_mean_squared_error(truth, prediction),
        "r2": metrics.r2_score(truth, prediction),
        "mape": metrics.mean_absolute_percentage_error(truth, prediction),
        "median_ae": metrics.median_absolute_error(truth, prediction),
        "max_error": metrics.max_error(truth, prediction),
        "pearson": stats.pearsonr(truth, prediction).statistic,
        "spearman": stats.spearmanr(truth, prediction).statistic,
    }


def evaluate_clustering(truth, cluster):
    metrics.cluster.contingency_matrix(truth, cluster)
    return {
        "ari": metrics.adjusted_rand_score(truth, cluster),
        "ami": metrics.adjusted_mutual_info_score(truth, cluster),
        "nmi": metrics.normalized_mutual_info_score(truth, cluster),
        "v_measure": metrics.v_measure_score(truth, cluster),
    }


def write_html_report(frame):
    """Write usual.html with five metrics for each slice of `frame` and four plots. Return the overall metrics."""

    def compute_metrics(rows):
        prediction = (rows["score"] >= 0.5) * 1
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(rows["label"], prediction, average="binary")
        values = {
            "accuracy": metrics.accuracy_score(rows["label"], prediction),
            "precision": precision,
            "recall": recall,
        }
        return values | {"f1": f1, "roc_auc": metrics.roc_auc_score(rows["label"], rows["score"])}

    html = io.StringIO()
    for name in frame.columns.drop(["label", "score"]):
        frame.from_dict({value: compute_metrics(rows) for value, rows in frame.groupby(name)}, "index").to_html(html)
    display_inputs = dict.fromkeys(
        (metrics.RocCurveDisplay, metrics.PrecisionRecallDisplay, CalibrationDisplay), frame["score"]
    )
    for display, output in (display_inputs | {metrics.ConfusionMatrixDisplay: (frame["score"] >= 0.5) * 1}).items():
        display.from_predictions(frame["label"], output).figure_.savefig(html, format="svg")
    with open("usual.html", "w", encoding="utf-8") as file:
        file.write(html.getvalue())
    return compute_metrics(frame)


def main(task, *files):
    import pandas as pd

    frame, *other_frames = (pd.read_parquet(file) if file.endswith("parquet") else pd.read_csv(file) for file in files)
    if task == "page":
        return write_html_report(frame)
    if task == "compare":
        merged = frame.merge(other_frames[0], on="id", validate="one_to_one")
        return [evaluate_binary(merged["label_x"], merged[score]) for score in ("score_x", "score_y")][-1]
    return globals()[f"evaluate_{task}"](frame.iloc[:, 0], frame.iloc[:, 1])


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
