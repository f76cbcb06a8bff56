"""The encoded rows of ratings."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from calipers.arrays import Array
from calipers.data.rows import Label, Rows
from calipers.errors import InputError
from calipers.partitioned.operations import map_partitions, map_reduce

MAX_LISTED_CATEGORIES = 1000


def merge_categories(*arrays: Array) -> Array:
    """Return the lowest `MAX_LISTED_CATEGORIES` distinct values of `arrays`, without NaN."""
    values = np.concatenate([array.ravel() for array in arrays])
    return np.unique(values[~np.isnan(values)])[:MAX_LISTED_CATEGORIES]


def compute_rating_range(ratings: Array) -> tuple[float, float]:
    """Return the minimum and the maximum of `ratings`, without NaN. Both are NaN if all the ratings are."""

    def find_extremes(*arrays: Array) -> Array:
        values = np.concatenate([array.ravel() for array in arrays])
        return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])

    minimum, maximum = map_reduce(find_extremes, ratings, merge=find_extremes).tolist()
    return minimum, maximum


@dataclass
class RatingRows(Rows):
    """Ratings of each row by a judge, by human raters, or by both. NaN marks a missing rating."""

    ARRAY_FIELDS = ("rater_ratings", "judge_ratings")

    rater_ratings: Array  # a column for each name in `raters`; one column of NaN if there are none
    judge_ratings: Array | None = None  # a vector, from the role "rating"
    raters: tuple[str, ...] = ()
    nominal_labels: tuple[Label, ...] = ()  # the words that the ratings are codes of, which have no order or mean
    categories: Array = field(default_factory=lambda: np.zeros(0))  # `merge_categories` of `rater_ratings`
    unrated_count: int = 0  # of the rows removed for having no rating
    unrated_weight: float = 0.0

    @property
    def is_nominal(self) -> bool:
        return bool(self.nominal_labels)

    @property
    def schema(self) -> tuple[object, ...]:
        return *super().schema, self.nominal_labels

    @property
    def statistic_width(self) -> int:
        return max(1, len(self.raters))

    @property
    def numeric_judge_ratings(self) -> Array | None:
        """`judge_ratings`, or None if they are nominal."""
        return None if self.is_nominal else self.judge_ratings

    def _find_rated_rows(self) -> Array:
        """Return a mask of the rows that the judge rated, or without a judge that any rater rated."""
        return ~(np.isnan(self.rater_ratings).all(1) if self.judge_ratings is None else np.isnan(self.judge_ratings))

    def select_usable_rows(self) -> tuple[Self, Array | None]:
        """Return the rated rows. Their weights stay normalised over the unrated rows too."""

        def sum_unrated(rows: RatingRows) -> tuple[int, float]:
            weights = rows.weights[~rows._find_rated_rows()]
            return len(weights), float(weights.sum())

        unrated_count, unrated_weight = map_reduce(sum_unrated, self)
        if unrated_count == len(self):
            raise InputError(
                "No row has a rating.", "Check the column, or why the judge failed.", code="no_ratings", option="rating"
            )
        categories = map_reduce(merge_categories, self.rater_ratings, merge=merge_categories)
        rows = self.replace(categories=categories, unrated_count=unrated_count, unrated_weight=unrated_weight)
        if not unrated_count:
            return rows, None
        indices = map_partitions(lambda partition: np.flatnonzero(partition._find_rated_rows()), self)
        return rows.take(indices), indices
