"""Seeded tables for every task, random partitioning into files, and a report diff."""

import itertools
import math
import re

import numpy as np
import polars as pl

WORDS = [start + end for start in ("ri", "so", "hou", "la", "tre") for end in ("ver", "ng", "se", "mp")]


def _make_probabilities(rng, truth, class_count):
    odds = np.exp(np.round(rng.normal(size=(len(truth), class_count)) + 1.5 * np.eye(class_count)[truth]))
    return odds / odds.sum(1, keepdims=True)


def make_binary(rng, row_count):
    truth = (rng.random(row_count) < 0.3).astype(int)
    score = 1 / (1 + np.exp(-rng.normal(1.5 * truth - 1)))
    return {"label": truth, "score": score.round(rng.choice([1, 2, 12]))}


def make_logits(rng, row_count):
    truth = rng.integers(0, 2, row_count)
    return {"label": np.array(["no", "yes"])[truth], "score": (3 * rng.normal(truth)).round(rng.choice([0, 9]))}


def make_multiclass(rng, row_count):
    truth = rng.integers(0, 3, row_count)
    truth[-5:] = 3  # a class that only the last file has
    names = np.array(["dog", "cat", "owl", "ant"])
    return {"label": names[truth], **dict(zip("p_" + names, _make_probabilities(rng, truth, 4).T, strict=True))}


def make_labels(rng, row_count):
    truth = rng.integers(0, 6, row_count)
    return {"label": truth, "pred": np.where(rng.random(row_count) < 0.7, truth, rng.integers(0, 7, row_count))}


def make_multilabel(rng, row_count):
    truth = (rng.random((3, row_count)) < 0.4).astype(int)
    score = (1 / (1 + np.exp(-rng.normal(2 * truth - 1)))).round(2)
    return {
        f"{role}_{label}": values[index]
        for role, values in (("true", truth), ("prob", score))
        for index, label in enumerate("abc")
    }


def make_regression(rng, row_count):
    truth, decimals = rng.gamma(2, 10, row_count) + 0.5, rng.choice([1, 9])
    return {"target": truth.round(decimals), "prediction": (truth + rng.standard_t(3, row_count)).round(decimals)}


def make_clustering(rng, row_count):
    truth = rng.integers(0, 4, row_count)
    cluster = np.where(rng.random(row_count) < 0.8, 3 - truth, rng.integers(0, 5, row_count))
    return {"label": truth, "cluster": cluster, "x": rng.normal(truth), "z": rng.normal(truth % 2)}


def make_text(rng, row_count):
    references = [rng.choice(WORDS, rng.integers(6, 14)) for _ in range(row_count)]
    outputs = [np.where(rng.random(len(words)) < 0.7, words, "thing") for words in references]
    return {"reference": list(map(" ".join, references)), "prediction": [*map(" ".join, outputs[1:]), ""]}


def make_rating(rng, row_count):
    quality = rng.normal(3, 1, row_count)
    judge, ann, bob = (np.clip(quality + rng.normal(bias, 0.6, row_count), 1, 5).round() for bias in (0.4, 0, 0))
    for ratings, missing_proportion in ((judge, 0.05), (ann, 0.6), (bob, 0.5)):
        ratings[rng.random(row_count) < missing_proportion] = np.nan
    return {"rating": judge, "ann": ann, "bob": bob}


def make_nominal_rating(rng, row_count):
    words = np.array(["calm", "angry", "sad", None])
    codes = rng.integers(0, 3, row_count)
    ann, bob = (words[np.where(rng.random(row_count) < 0.7, codes, rng.integers(0, 4, row_count))] for _ in range(2))
    bob[-3:] = "bored"  # a word that only the last file has
    return {"ann": list(ann), "bob": list(bob)}


TASK_OPTIONS = {
    "clustering": {"features": ["x", "z"]},
    "rating": {"rating": "rating", "rater": ["ann", "bob"]},
    "nominal_rating": {"rater": ["ann", "bob"]},
}
TASKS = {
    "binary": make_binary,
    "logits": make_logits,
    "multiclass": make_multiclass,
    "labels": make_labels,
    "multilabel": make_multilabel,
    "regression": make_regression,
    "clustering": make_clustering,
    "text": make_text,
    "rating": make_rating,
    "nominal_rating": make_nominal_rating,
}


def make_table(task, seed, row_count=700):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(TASKS[task](rng, row_count))
    return frame.with_columns(
        region=pl.Series(rng.choice(["north", "south", "east"], row_count)).scatter([3, row_count - 2], None),
        age=rng.integers(18, 90, row_count),
        w=rng.exponential(size=row_count) * (rng.random(row_count) < 0.95),
        user=pl.Series(rng.integers(0, 60, row_count)).cast(pl.String) + "u",
    )


def write_partitions(frame, directory, seed, suffix="parquet"):
    """Write `frame` to randomly sized files in `directory`, some empty, and return their glob pattern."""
    directory.mkdir(parents=True, exist_ok=True)
    split_points = np.random.default_rng(seed).integers(0, frame.height, 4)
    boundaries = np.sort([0, *split_points, split_points[0], frame.height, frame.height])
    for index, (start, end) in enumerate(itertools.pairwise(boundaries)):
        getattr(frame[int(start) : int(end)], f"write_{suffix}")(directory / f"part-{index}.{suffix}")
    return str(directory / f"*.{suffix}")


def find_differences(left, right, key_path=""):
    """Return (key_path, left, right) for each mismatch. The tolerance is 1e-9, or 1e-6 for interval bounds."""
    if isinstance(left, dict) and isinstance(right, dict):
        keys = {**left, **right}.keys() - {"header", "provenance"}
        return [
            difference
            for key in keys
            for difference in find_differences(left.get(key), right.get(key), f"{key_path}.{key}")
        ]
    if isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
        pairs = enumerate(zip(left, right, strict=True))
        return [difference for index, pair in pairs for difference in find_differences(*pair, f"{key_path}[{index}]")]
    if isinstance(left, float) and isinstance(right, float):
        tolerance = 1e-6 if key_path.endswith((".low", ".high")) else 1e-9
        return [] if math.isclose(left, right, rel_tol=tolerance, abs_tol=tolerance) else [(key_path, left, right)]
    if isinstance(left, str) and isinstance(right, str):  # row locations differ between files and frames
        left, right = (re.sub(r"first at (row|record|line) .*", "", text) for text in (left, right))
    return [] if left == right else [(key_path, left, right)]
