"""Average precision of the suspects under synthetic label noise, compared with cleanlab's rankings.

Run: python -m simulations.suspects [RUNS] [FIRST SEED]
"""

import sys
import warnings
from itertools import product

import numpy as np
from sklearn import datasets
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import calipers


def create_dataset_generator(class_count, row_count, **options):
    return lambda seed: datasets.make_classification(
        row_count, 20, n_informative=10, n_classes=class_count, flip_y=0, random_state=seed, **options
    )


DATASETS = {
    "digits": lambda seed: datasets.load_digits(return_X_y=True),
    "breast cancer": lambda seed: datasets.load_breast_cancer(return_X_y=True),
    "wine": lambda seed: datasets.load_wine(return_X_y=True),
    "5 overlapping classes": create_dataset_generator(5, 3000, n_clusters_per_class=1),
    "3 imbalanced classes": create_dataset_generator(3, 3000, weights=[0.7, 0.2, 0.1], class_sep=1.5),
}
MODELS = [
    make_pipeline(StandardScaler(), LogisticRegression(alpha=10, max_iter=200)),
    ExtraTreesClassifier(40, min_samples_leaf=2, random_state=0),
]
NOISE_TYPES = ("even", "pairs", "uneven")


def add_label_noise(truth, noise_type, rng):
    """Return `truth` with 10% of the labels flipped, on average.

    `noise_type` "even" flips to any class, "pairs" to the next class, and "uneven" with class-dependent probabilities.
    """
    class_count = truth.max() + 1
    rate, shift = 0.1, 1 if noise_type == "pairs" else rng.integers(1, class_count, len(truth))
    if noise_type == "uneven":
        rate = rng.uniform(0.02, 0.18, class_count)[truth]
        cumulative_probabilities = rng.dirichlet(np.full(class_count - 1, 0.5), class_count).cumsum(1)[truth]
        shift = 1 + (rng.random((len(truth), 1)) > cumulative_probabilities[:, :-1]).sum(1)
    return np.where(rng.random(len(truth)) < rate, (truth + shift) % class_count, truth)


def rank_with_calipers(labels, scores):
    order = calipers.evaluate(truth=labels, score=scores, metrics="accuracy").suspects(len(labels))["row"]
    return -np.argsort(order.to_numpy())


def rank_with_cleanlab(labels, scores):
    from cleanlab.rank import get_label_quality_scores

    methods = [
        *product(("self_confidence", "normalized_margin"), (False, True)),
        ("confidence_weighted_entropy", False),
    ]
    return {
        f"{method}, adjusted" if adjust else method: -get_label_quality_scores(
            labels, scores, method=method, adjust_pred_probs=adjust
        )
        for method, adjust in methods
    }


def compute_average_precisions(dataset_name, noise_type, seed):
    """Yield each ranking's average precision, for each model cross-validated on the noisy and on the clean labels."""
    features, truth = DATASETS[dataset_name](seed)
    labels = add_label_noise(truth, noise_type, np.random.default_rng(seed))
    for model, target in product(MODELS, (labels, truth)):
        scores = cross_val_predict(model, features, target, cv=3, method="predict_proba")
        rankings = {"ours": rank_with_calipers(labels, scores), **rank_with_cleanlab(labels, scores)}
        yield {name: average_precision_score(labels != truth, error_scores) for name, error_scores in rankings.items()}


def main(run_count=5, first_seed=200):
    warnings.simplefilter("ignore")
    print("| Data | Noise | Calipers | cleanlab's best | Which | Difference ± 2 s.e. |\n|---|---|---|---|---|---|")
    means = []
    for dataset_name, noise_type in product(DATASETS, NOISE_TYPES):
        results = [
            list(compute_average_precisions(dataset_name, noise_type, seed))
            for seed in range(first_seed, first_seed + run_count)
        ]
        run_precisions = {
            name: np.array([[fit[name] for fit in run] for run in results]).mean(1) for name in results[0][0]
        }
        means.append({name: values.mean() for name, values in run_precisions.items()})
        calipers_precisions = run_precisions.pop("ours")
        best_method = max(run_precisions, key=lambda name: run_precisions[name].mean())
        gain = calipers_precisions - run_precisions[best_method]
        difference = f"{gain.mean():+.3f} ± {2 * gain.std(ddof=1) / run_count**0.5:.3f}"
        mean_cells = f"{calipers_precisions.mean():.3f} | {run_precisions[best_method].mean():.3f}"
        print(f"| {dataset_name} | {noise_type} | {mean_cells} | {best_method} | {difference} |", flush=True)
    print("\nMeans:", "; ".join(f"{name} {np.mean([row[name] for row in means]):.3f}" for name in means[0]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
