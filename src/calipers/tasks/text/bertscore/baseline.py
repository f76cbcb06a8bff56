"""Read a rescaling baseline: the scores of unrelated texts, in bert-score's file layout."""

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.errors import InputError

_COLUMNS = ("LAYER", "P", "R", "F")


def read_baseline(path: str, layer: int) -> Array:
    """Return the precision, recall and F1 for `layer` in the file at `path`, which rescaling maps to 0."""
    from calipers.io.readers import read_file

    frame = read_file(path).frame.rename(str.upper)
    if not set(_COLUMNS) <= set(frame.columns):
        raise InputError(
            f"{path} is not a BERTScore baseline.",
            f"Give it the columns {', '.join(_COLUMNS)}.",
            code="invalid_option",
            option="bertscore_baseline",
        )
    table = frame.select(pl.col(_COLUMNS).cast(pl.Float64, strict=False)).to_numpy()
    layer_rows = table[table[:, 0] == layer, 1:]
    if len(layer_rows) != 1 or not np.all(abs(layer_rows) < 1):
        raise InputError(
            f"{path} has no baseline for layer {layer}.",
            "Give it one such row, with P, R and F under 1.",
            code="invalid_option",
            option="bertscore_baseline",
        )
    return layer_rows[0]
