"""The interfaces of scikit-learn's estimators that Calipers calls. Optional methods are found by `hasattr`."""

from collections.abc import Callable
from typing import Protocol

type PredictFunction = Callable[[object], object]
# From a fitted model to an object with scikit-learn's conventions for predictions.
type Adapter = Callable[[object], object]


class Estimator(Protocol):
    def fit(self, X: object, y: object, /, **parameters: object) -> object: ...
