"""Benchmarks of requested slices and of the search for weak slices."""

import numpy as np

from benchmarks.harness import MILLION, Benchmark
from benchmarks.inputs import bind_size, make_group_columns, make_labels

SLICE_CARDINALITIES = {"plan": 2, "region": 5, "channel": 10, "country": 30, "store": 50}


def make_sliced_frame(rng, size):
    """Return a pandas frame, which both implementations accept, and the names of the columns that give 97 slices."""
    truth, prediction = make_labels(rng, size)
    frame = make_group_columns(rng, size, SLICE_CARDINALITIES).with_columns(label=truth, pred=prediction)
    return frame.to_pandas(), list(SLICE_CARDINALITIES)


def prepare_calipers_slices(frame, columns):
    import calipers

    def run():
        entries = calipers.evaluate(frame, slices=columns, metrics=["accuracy", "f1"]).to_dict()["slices"]
        return sorted([entry["metrics"]["accuracy"]["value"], entry["metrics"]["f1"]["value"]] for entry in entries)

    return run


def prepare_fairlearn_slices(frame, columns):
    from fairlearn.metrics import MetricFrame
    from sklearn.metrics import accuracy_score, f1_score

    options = {
        "metrics": {"accuracy": accuracy_score, "f1": f1_score},
        "y_true": frame["label"],
        "y_pred": frame["pred"],
    }
    return lambda: sorted(
        row
        for name in columns
        for row in MetricFrame(**options, sensitive_features=frame[name]).by_group.to_numpy().tolist()
    )


def make_weak_slice_input(rng, size, cardinality_count=8):
    """Return 20 feature columns of 2 to `cardinality_count` + 1 values, the truth and the prediction.

    The error rate is four times as high where the first two columns are both 1.
    """
    features = np.column_stack([rng.integers(0, 2 + column % cardinality_count, size) for column in range(20)])
    slice_mask = (features[:, 0] == 1) & (features[:, 1] == 1)
    truth = rng.integers(0, 2, size)
    return features, truth, truth ^ (rng.random(size) < np.where(slice_mask, 0.2, 0.05))


def prepare_calipers_search(features, truth, prediction):
    import polars as pl

    import calipers

    frame = pl.DataFrame(features)
    return lambda: calipers.evaluate(frame, truth=truth, prediction=prediction).to_dict()["weak_slices"][0]["rows"]


def prepare_sliceline_search(features, truth, prediction):
    from sliceline import Slicefinder

    def run():
        finder = Slicefinder(alpha=0.95, k=3, max_l=2, min_sup=20, verbose=False).fit(
            features, (truth != prediction) * 1.0
        )
        return finder.top_slices_statistics_[0]["slice_size"]

    return run


def make_high_cardinality_frame(rng, size):
    import polars as pl

    truth, prediction = make_labels(rng, size)
    frame = pl.DataFrame({"label": truth, "pred": prediction, "shop": rng.integers(0, 100_000, size).astype(str)})
    return frame.with_columns(seller=pl.col("shop").reverse()), ["shop"]


BENCHMARKS = [
    Benchmark(
        "Accuracy and F1 on 97 slices, 1M rows",
        bind_size(make_sliced_frame, MILLION),
        prepare_calipers_slices,
        {"fairlearn": prepare_fairlearn_slices},
        50,
    ),
    # With more distinct values per column, sliceline needs over 24 GB.
    Benchmark(
        "Slice search, 20 columns of 2 values, 1M rows",
        bind_size(make_weak_slice_input, MILLION, cardinality_count=1),
        prepare_calipers_search,
        {"sliceline": prepare_sliceline_search},
        5,
    ),
    Benchmark(
        "Slice search, 20 columns of 2 to 9 values, 1M rows",
        bind_size(make_weak_slice_input, MILLION),
        prepare_calipers_search,
        {},
    ),
    Benchmark(
        "Slices of 100,000 values, 1M rows",
        bind_size(make_high_cardinality_frame, MILLION),
        prepare_calipers_slices,
        {},
    ),
]
