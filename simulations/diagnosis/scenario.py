"""The record of a scenario, and the strength at which its fault raises the loss by a given share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl
from scipy.optimize import brentq

EXCESS_LOSS = 0.05
POPULATION_SIZE = 100_000


@dataclass(frozen=True)
class Sample:
    """One test set. `losses` has the task's proper loss of each row, computed without Calipers."""

    columns: dict
    options: dict  # the roles, as values, and any other keywords of `evaluate`
    losses: np.ndarray

    @cached_property
    def frame(self):
        return pl.DataFrame(self.columns)

    @property
    def mean_loss(self):
        return np.average(self.losses, weights=self.options.get("weight"))


@dataclass(frozen=True, eq=False)
class Scenario:
    """`draw(rng, size, strength)` returns a `Sample`. At strength 0 its model is ideal."""

    name: str
    draw: Callable
    columns: frozenset = frozenset()  # the finding must name one; if empty, it must name none
    causes: frozenset = field(default=frozenset())  # any is right; if empty, no cause can be known
    max_strength: float = 0.0  # 0 for an ideal model

    @property
    def is_ideal(self):
        return not self.max_strength

    def draw_population(self, strength, size=POPULATION_SIZE):
        return self.draw(np.random.default_rng(0), size, strength)

    @cached_property
    def strength(self):
        """The strength at which the loss is `EXCESS_LOSS` above the ideal model's."""
        if self.is_ideal:
            return 0.0
        target = (1 + EXCESS_LOSS) * self.draw_population(0.0).mean_loss
        return brentq(lambda value: self.draw_population(value).mean_loss - target, 0, self.max_strength, rtol=0.01)


def define_fault(name, draw, columns, causes, max_strength):
    """Return a scenario with a fault. `columns` and `causes` are separated by spaces."""
    return Scenario(name, draw, frozenset(columns.split()), frozenset(causes.split()), max_strength)
