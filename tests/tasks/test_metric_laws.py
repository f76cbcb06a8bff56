"""Every metric against an independent oracle, and against laws that hold for all of them."""

from functools import partial

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import calipers
from calipers.core.catalog import get_metric, list_metrics
from calipers.kernels import jit, ordering
from calipers.kernels.ordering import find_bin_indices

TASKS = ("binary", "multiclass", "multilabel", "regression", "targets", "clustering")
PARAMETRIC_METRICS = ("f2", "f0.5_macro", "f3_samples", "top1_accuracy", "pinball_0.9")


def generate_roles(task, seed, row_count=None):
    """Return valid roles for `task` in which every class occurs. An even `seed` gives many ties."""
    random = np.random.default_rng(seed)
    row_count = row_count or int(random.integers(40, 200))
    quantize = (lambda x: np.round(x, 1)) if seed % 2 == 0 else (lambda x: x)
    if task in ("regression", "targets"):
        truth = quantize(random.normal(5, 1, (row_count, 3) if task == "targets" else row_count))
        return {"truth": truth, "prediction": quantize(truth + random.normal(0.2, 1, truth.shape))}
    if task == "multilabel":
        truth, prediction = (random.random((2, row_count, 4)) < 0.4).astype(int)
        for matrix in (truth, prediction):  # every row has a label, and lacks one
            label_indices = random.integers(0, 4, row_count)
            matrix[np.arange(row_count), label_indices], matrix[np.arange(row_count), (label_indices + 1) % 4] = 1, 0
        return {
            "truth": truth,
            "prediction": prediction,
            "score": quantize(0.1 + 0.6 * random.random(truth.shape) + 0.2 * truth),
        }
    class_count = 2 if task == "binary" else int(random.choice([6, 7, 19]))
    truth, random_labels = (random.permutation(np.arange(row_count) % class_count) for _ in range(2))
    roles = {"truth": truth, "prediction": np.where(random.random(row_count) < 0.6, truth, random_labels)}
    if task == "clustering":
        return {**roles, "features": random.normal(size=(row_count, random.choice([3, 20]))) + truth[:, None]}
    if task == "binary":
        return {**roles, "score": quantize(0.1 + 0.6 * random.random(row_count) + 0.2 * truth)}
    odds = random.random((row_count, class_count)) + np.eye(class_count)[truth] / 2
    return {**roles, "score": odds / odds.sum(1, keepdims=True)}


def list_metric_names(task):
    task = "regression" if task == "targets" else task
    return [
        name
        for name in (*(metric.name for metric in list_metrics()), *PARAMETRIC_METRICS)
        if task in get_metric(name).tasks
    ]


def estimate_metrics(task, roles):
    metric_names = [
        name for name in list_metric_names(task) if not (task == "binary" and name.startswith(("top", "roc_auc_micro")))
    ]
    return calipers.evaluate(**roles, task="regression" if task == "targets" else task, metrics=metric_names).metrics


def compute_metric_values(task, roles):
    return {name: estimate.value for name, estimate in estimate_metrics(task, roles).items()}


def make_rate_oracle(numerator_indices, denominator_indices):
    """Return an oracle for a ratio of sums of scikit-learn's counts. The indices refer to (tn, fp, fn, tp)."""

    def compute_expected(truth, prediction, sample_weight, average):
        is_samplewise = average == "samples"
        counts = sk.multilabel_confusion_matrix(
            truth, prediction, sample_weight=sample_weight, samplewise=is_samplewise
        )
        counts = counts.reshape(-1, 4).astype(float)
        counts = {"binary": counts[1:], "micro": counts.sum(0, keepdims=True)}.get(average, counts)
        weights = {"weighted": counts[:, 2:].sum(1), "samples": sample_weight}.get(average)
        return np.average(counts[:, numerator_indices].sum(1) / counts[:, denominator_indices].sum(1), weights=weights)

    return compute_expected


def compute_calibration_error(truth, score, sample_weight):
    weight = np.ones(len(truth)) if sample_weight is None else sample_weight
    if truth.ndim == 2:
        truth, score, weight = truth.ravel(), score.ravel(), np.repeat(weight, truth.shape[1])
    elif score.ndim == 2:
        truth, score = score.argmax(1) == truth, score.max(1)
    bins = np.array([min(int(round(10 * p, 6)), 9) for p in score])
    return sum(abs((weight * (truth - score))[bins == b].sum()) for b in range(10)) / weight.sum()


def average_over_columns(function):
    def compute_expected(truth, output, **weights):
        if truth.ndim == 1:
            return function(truth, output, **weights)
        return np.mean([function(t, o, **weights) for t, o in zip(truth.T, output.T, strict=True)])

    return compute_expected


def expand_weights(function):
    """Wrap an unweighted `function` so that an integer `sample_weight` repeats rows."""

    def compute_expected(truth, output, sample_weight):
        repeat_counts = 1 if sample_weight is None else sample_weight
        return function(np.repeat(truth, repeat_counts, 0), np.repeat(output, repeat_counts, 0))

    return compute_expected


def make_ranking_oracle(function):
    def compute_expected(truth, score, sample_weight, average):
        if average != "binary" and truth.ndim == 1:
            truth = np.eye(truth.max() + 1)[truth]
            score = np.column_stack([1 - score, score]) if score.ndim == 1 else score
        return function(truth, score, sample_weight=sample_weight, average="macro" if average == "binary" else average)

    return compute_expected


AVERAGED_ORACLES = {
    "precision": partial(sk.precision_score, zero_division=0),
    "recall": sk.recall_score,
    "f1": sk.f1_score,
    **{f"f{beta}": partial(sk.fbeta_score, beta=beta) for beta in (0.5, 2, 3)},
    "jaccard": sk.jaccard_score,
    "specificity": make_rate_oracle([0], [0, 1]),
    "fpr": make_rate_oracle([1], [0, 1]),
    "fnr": make_rate_oracle([2], [2, 3]),
    "npv": make_rate_oracle([0], [0, 2]),
    "selection_rate": make_rate_oracle([1, 3], [0, 1, 2, 3]),
    "roc_auc": make_ranking_oracle(sk.roc_auc_score),
    "average_precision": make_ranking_oracle(sk.average_precision_score),
}
UNAVERAGED_ORACLES = {
    "accuracy": sk.accuracy_score,
    "balanced_accuracy": sk.balanced_accuracy_score,
    "mcc": sk.matthews_corrcoef,
    "kappa": sk.cohen_kappa_score,
    "kappa_quadratic": partial(sk.cohen_kappa_score, weights="quadratic"),
    "subset_accuracy": sk.accuracy_score,
    "hamming_loss": sk.hamming_loss,
    "roc_auc_ovo": expand_weights(partial(sk.roc_auc_score, multi_class="ovo")),
    **{f"top{k}_accuracy": partial(sk.top_k_accuracy_score, k=k) for k in (1, 2, 3, 5)},
    "log_loss": average_over_columns(sk.log_loss),
    "brier": average_over_columns(sk.brier_score_loss),
    "ece": compute_calibration_error,
    "calibration_bias": expand_weights(lambda t, s: s.mean() - t.mean()),
    "mae": sk.mean_absolute_error,
    "mse": sk.mean_squared_error,
    "rmse": sk.root_mean_squared_error,
    "r2": sk.r2_score,
    "explained_variance": sk.explained_variance_score,
    "mape": sk.mean_absolute_percentage_error,
    "wape": average_over_columns(expand_weights(lambda t, p: abs(p - t).sum() / abs(t).sum())),
    "median_ae": expand_weights(sk.median_absolute_error),
    "max_error": expand_weights(lambda t, p: sk.max_error(t.ravel(), p.ravel())),
    "bias": expand_weights(lambda t, p: (p - t).mean()),
    "residual_sd": average_over_columns(expand_weights(lambda t, p: (p - t).std())),
    "pearson": average_over_columns(expand_weights(lambda t, p: stats.pearsonr(t, p)[0])),
    "spearman": average_over_columns(expand_weights(lambda t, p: stats.spearmanr(t, p)[0])),
    "kendall": average_over_columns(expand_weights(lambda t, p: stats.kendalltau(t, p)[0])),
    "pinball": sk.mean_pinball_loss,
    "pinball_0.9": partial(sk.mean_pinball_loss, alpha=0.9),
    "ari": expand_weights(sk.adjusted_rand_score),
    "rand": expand_weights(sk.rand_score),
    "ami": expand_weights(sk.adjusted_mutual_info_score),
    "nmi": expand_weights(sk.normalized_mutual_info_score),
    "homogeneity": expand_weights(sk.homogeneity_score),
    "rmsle": sk.root_mean_squared_log_error,
    "completeness": expand_weights(sk.completeness_score),
    "v_measure": expand_weights(sk.v_measure_score),
    "silhouette": expand_weights(sk.silhouette_score),
    "davies_bouldin": expand_weights(sk.davies_bouldin_score),
    "calinski_harabasz": expand_weights(sk.calinski_harabasz_score),
}
# These count pairs of different rows, or the rows themselves, so a weight is not a repeat.
NON_FREQUENCY_WEIGHT_METRICS = {"ari", "rand", "ami", "silhouette", "calinski_harabasz"}


def get_oracle(name):
    if name in UNAVERAGED_ORACLES:
        return UNAVERAGED_ORACLES[name]
    base, _, average = (name, "", "binary") if name in AVERAGED_ORACLES else name.rpartition("_")
    return partial(AVERAGED_ORACLES[base], average=average)


def get_arguments(name, roles):
    input_kind = get_metric(name).input_kind
    return (roles["features"], roles["prediction"]) if input_kind == "features" else (roles["truth"], roles[input_kind])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("task", TASKS)
def test_every_metric_equals_its_oracle(task, seed):
    roles = generate_roles(task, seed)
    weight = np.random.default_rng(seed).integers(1, 5, len(roles["truth"])) if seed >= 3 else None
    for name, value in compute_metric_values(task, {**roles, "weight": weight}).items():
        if get_metric(name).input_kind == "quantiles":  # regression/test_quantiles.py has their oracles
            assert np.isnan(value), name
            continue
        arguments = get_arguments(name, roles)
        assert getattr(calipers.metrics, name)(*arguments, sample_weight=weight) == pytest.approx(value, rel=1e-12), (
            name
        )
        if weight is None or name not in NON_FREQUENCY_WEIGHT_METRICS:
            assert value == pytest.approx(get_oracle(name)(*arguments, sample_weight=weight), abs=1e-9), name


def test_weighted_pairs_equal_a_count_of_every_pair():
    roles = generate_roles("clustering", 1, 40)
    weight = np.random.default_rng(0).random(40)
    i, j = np.triu_indices(40, 1)
    is_same_cluster = [(labels[i] == labels[j]) for labels in (roles["truth"], roles["prediction"])]
    actual = compute_metric_values("clustering", {**roles, "weight": weight})
    assert actual["rand"] == pytest.approx(sk.accuracy_score(*is_same_cluster, sample_weight=weight[i] * weight[j]))
    assert actual["ari"] == pytest.approx(sk.cohen_kappa_score(*is_same_cluster, sample_weight=weight[i] * weight[j]))


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_many_chunks_and_threads_equal_the_oracle(task):
    roles = generate_roles(task, 2, 1_200_000)
    for name in {"binary": ("roc_auc", "average_precision", "mcc"), "regression": ("mae", "r2")}[task]:
        arguments = get_arguments(name, roles)
        assert getattr(calipers.metrics, name)(*arguments) == pytest.approx(
            get_oracle(name)(*arguments, sample_weight=None), abs=1e-9
        )


def stack_intervals(estimates):
    return np.array([[estimate.value, estimate.low, estimate.high] for estimate in estimates.values()])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("task", TASKS)
class TestLaws:
    def test_row_order_changes_nothing(self, task, seed):
        roles = generate_roles(task, seed)
        order = np.random.default_rng(seed).permutation(len(roles["truth"]))
        shuffled = estimate_metrics(task, {role: column[order] for role, column in roles.items()})
        np.testing.assert_allclose(
            stack_intervals(shuffled), stack_intervals(estimate_metrics(task, roles)), rtol=1e-7, atol=1e-12
        )

    def test_scaling_the_weights_changes_nothing(self, task, seed):
        roles = generate_roles(task, seed)
        weight = np.random.default_rng(seed).random(len(roles["truth"]))
        unscaled, scaled = (
            stack_intervals(estimate_metrics(task, {**roles, "weight": weight * scale}))
            for scale in (1, 1e-170 if seed else 1e9)
        )
        np.testing.assert_allclose(scaled, unscaled, rtol=1e-7, atol=1e-12)

    def test_zero_weight_removes_a_row(self, task, seed):
        roles = generate_roles(task, seed)
        keep_mask = np.random.default_rng(seed).random(len(roles["truth"])) < 0.9
        removed = estimate_metrics(task, {role: column[keep_mask] for role, column in roles.items()})
        np.testing.assert_array_equal(
            stack_intervals(estimate_metrics(task, {**roles, "weight": 3.0 * keep_mask})), stack_intervals(removed)
        )

    def test_units_change_intervals_but_no_value(self, task, seed):
        roles = generate_roles(task, seed)
        copies = {role: np.repeat(column, 5, 0) for role, column in roles.items()}
        ungrouped, grouped = (
            estimate_metrics(task, {**copies, "unit": unit}) for unit in (None, np.arange(len(copies["truth"])) // 5)
        )
        np.testing.assert_array_equal(stack_intervals(ungrouped)[:, 0], stack_intervals(grouped)[:, 0])
        narrow, wide = (np.diff(stack_intervals(estimates)[:, 1:]) for estimates in (ungrouped, grouped))
        # Five copies count as one unit. A bias term grows faster than the square root, so exclude those methods.
        unbiased = ["bias" not in (estimate.method or "") for estimate in grouped.values()]
        assert 1.8 < np.nanmedian((wide / narrow)[unbiased]) < 2.8

    def test_an_interval_contains_its_value_or_is_undefined_with_a_note(self, task, seed):
        for row_count in (1, 2, 3, 8, 40):
            roles = {role: column[:row_count] for role, column in generate_roles(task, seed).items()}
            if task == "multiclass":
                roles["labels"] = list(range(roles["score"].shape[1]))
                roles["prediction"][0] = roles["truth"][0]
            for name, estimate in estimate_metrics(task, roles).items():
                minimum, maximum = get_metric(name).range
                if np.isnan([estimate.low, estimate.high]).all():
                    assert estimate.note, (name, row_count)
                else:
                    assert (
                        minimum <= estimate.low <= estimate.value <= estimate.high <= maximum
                        and estimate.low < estimate.high
                    ), (name, row_count)

    def test_compiled_and_interpreted_loops_agree(self, task, seed, monkeypatch):
        results = []
        for step_limit in (-1, float("inf")):
            monkeypatch.setattr(jit, "INTERPRETER_STEP_LIMIT", step_limit)
            results.append(stack_intervals(estimate_metrics(task, generate_roles(task, seed))))
        np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "clustering"])
def test_renaming_the_classes_changes_nothing(task, seed):
    roles = generate_roles(task, seed)
    class_count = roles["truth"].shape[1] if task == "multilabel" else roles["truth"].max() + 1
    order = np.random.default_rng(seed).permutation(class_count)
    class_names = np.array([f"class {k}" for k in order])
    if task == "multilabel":
        renamed = {role: matrix[:, order] for role, matrix in roles.items()}
    else:
        renamed = {**roles, "truth": class_names[roles["truth"]], "prediction": class_names[roles["prediction"]]}
        renamed |= {"binary": {"positive": class_names[1]}, "multiclass": {"labels": class_names}}.get(task, {})
        renamed |= {} if task == "clustering" else {"order": class_names}
    assert compute_metric_values(task, renamed) == pytest.approx(compute_metric_values(task, roles), abs=1e-12)


@pytest.mark.parametrize("scale", [1e-320, 1, 1e307])
@pytest.mark.parametrize("edge_count", [0, 1, 90])
def test_bin_indices_equal_a_binary_search(scale, edge_count):
    values = np.random.default_rng(edge_count).standard_cauchy(5000).clip(-15, 15).round(3) * scale
    bin_edges = np.unique(values[:edge_count])
    assert (
        find_bin_indices(values, bin_edges) == bin_edges.searchsorted(values) + bin_edges.searchsorted(values, "right")
    ).all()


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
def test_a_ranking_interval_stays_centred_in_large_data(name):
    random = np.random.default_rng(0)
    truth = random.random(2_000_000) < 0.3
    actual = calipers.evaluate(truth=truth, score=random.normal(1.5 * truth), metrics=name).metrics[name]
    assert actual.value - actual.low == pytest.approx(actual.high - actual.value, rel=0.02)


@pytest.mark.parametrize("value_count", [0, 1, 100, 2**13, 2**14 - 1, 30_000])
def test_ordering_is_exact_for_near_ties(value_count):
    random = np.random.default_rng(value_count)
    extremes = [0.0, -0.0, 5e-324, -5e-324, np.inf, -np.inf, 1e308, -1e308, 1, np.nextafter(1, 2)]
    noise = random.normal(size=value_count)
    near_ties = [sign * (1e9 + noise * 1e-5) for sign in (1, -1)]
    for values in (noise, noise.round(1), noise.astype("f4"), *near_ties, random.choice(extremes, value_count)):
        original = values.copy()
        sorted_values, order = ordering.sort_with_indices(values)
        assert np.array_equal(sorted_values, np.sort(original))
        assert np.array_equal(sorted_values, original[order])
        assert np.array_equal(np.sort(order), np.arange(value_count))
        assert all(
            map(
                np.array_equal,
                ordering.compute_dense_ranks(values),
                np.unique(original, return_inverse=True),
                strict=True,
            )
        )
        assert np.array_equal(values, original)
