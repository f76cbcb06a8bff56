"""Write the demo's files: out-of-fold predictions on data sets that scikit-learn ships.

Run: python scripts/make_examples.py
"""

from pathlib import Path

import numpy as np
import polars as pl
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "src" / "calipers" / "examples"
FOLDS = KFold(5, shuffle=True, random_state=0)


def predict_out_of_fold(features, labels):
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    return cross_val_predict(model, features, labels, cv=FOLDS, method="predict_proba").round(5)


def make_binary_example():
    data = datasets.load_breast_cancer()
    diagnosis = data.target_names[data.target]
    radius, texture, smoothness = data.data[:, [0, 1, 4]].T
    malignant = predict_out_of_fold(data.data[:, [0, 1]], diagnosis)[:, 1]
    return {
        "radius": radius,
        "texture": texture,
        "smoothness": smoothness,
        "truth": diagnosis,
        "prob_malignant": malignant,
    }


def make_multiclass_example():
    data = datasets.load_digits()
    scores = predict_out_of_fold(data.data[:, :40], data.target)  # the top five rows of pixels
    return {"ink": data.data.sum(1).astype(int), "label": data.target, **{f"prob_{k}": scores[:, k] for k in range(10)}}


def make_multilabel_example():
    data = datasets.load_digits()
    columns = {}
    for name, digits in {"even": (0, 2, 4, 6, 8), "prime": (2, 3, 5, 7), "loop": (0, 6, 8, 9)}.items():
        truth = np.isin(data.target, digits).astype(int)
        columns |= {f"{name}_true": truth, f"{name}_proba": predict_out_of_fold(data.data, truth)[:, 1]}
    return {"digit": data.target, **columns}


def make_regression_example():
    data = datasets.load_diabetes(scaled=False)
    predicted = cross_val_predict(make_pipeline(StandardScaler(), Ridge()), data.data, data.target, cv=FOLDS)
    age, sex, bmi = data.data[:, :3].T
    return {
        "age": age.astype(int),
        "sex": sex.astype(int),
        "bmi": bmi,
        "actual": data.target,
        "predicted": predicted.round(2),
    }


def make_clustering_example():
    data = datasets.load_iris()
    names = ("sepal_length", "sepal_width", "petal_length", "petal_width")
    clusters = KMeans(3, n_init=10, random_state=0).fit_predict(data.data)
    return {**dict(zip(names, data.data.T, strict=True)), "label": data.target_names[data.target], "cluster": clusters}


if __name__ == "__main__":
    examples = {
        "binary": make_binary_example(),
        "multiclass": make_multiclass_example(),
        "multilabel": make_multilabel_example(),
        "regression": make_regression_example(),
        "clustering": make_clustering_example(),
    }
    for task, columns in examples.items():
        pl.DataFrame(columns).write_csv(OUTPUT_DIRECTORY / f"{task}.csv")
