"""Two usual ways to find weak slices in the per-row loss. Each returns the columns of its top slice, if it has one."""

import numpy as np
import polars as pl
from sklearn.tree import DecisionTreeRegressor

MIN_SLICE_ROWS = 20


def _encode_column(series, bin_count):
    """Return integer codes: the values of a category, or quantile bins with one more for nulls."""
    if series.dtype == pl.String or series.n_unique() <= bin_count:
        return series.rank("dense").fill_null(0).to_numpy().astype(int)
    values = series.to_physical().cast(pl.Float64).to_numpy()
    codes = np.searchsorted(np.nanquantile(values, np.arange(1, bin_count) / bin_count), values)
    return np.where(np.isnan(values), bin_count, codes)


def find_by_tree(sample):
    """Return the columns on the path to the leaf with the highest mean loss, in a tree of depth 2."""
    names, features = [], []
    for series in sample.frame:
        codes = _encode_column(series, 32)
        columns = [codes == code for code in np.unique(codes)[:50]] if series.dtype == pl.String else [codes]
        names += [series.name] * len(columns)
        features += columns
    features = np.array(features, np.float32).T
    min_leaf_rows = max(MIN_SLICE_ROWS, len(features) // 50)
    tree = DecisionTreeRegressor(max_depth=2, min_samples_leaf=min_leaf_rows, random_state=0)
    tree.fit(features, sample.losses, sample.options.get("weight"))
    nodes = tree.decision_path(features[[tree.predict(features).argmax()]]).indices[:-1]
    return {names[tree.tree_.feature[node]] for node in nodes}


def find_by_sliceline(sample):
    """Return the columns of sliceline's top slice of up to two conditions, with numbers in five bins."""
    from sliceline.slicefinder import Slicefinder

    series_list = [series for series in sample.frame if series.dtype != pl.String or series.n_unique() <= 50]
    codes = np.array([_encode_column(series, 5) for series in series_list]).T
    finder = Slicefinder(alpha=0.95, k=1, max_l=2, min_sup=MIN_SLICE_ROWS, verbose=False)
    slices = finder.fit(codes, np.asarray(sample.losses, float)).top_slices_
    return (
        {series.name for series, value in zip(series_list, slices[0], strict=True) if value is not None}
        if len(slices)
        else set()
    )
