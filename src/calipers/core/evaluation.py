"""One evaluation in progress: the state that every section reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from calipers.arrays import Array
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.core.schema.overview import Threshold
from calipers.data.dataset import Dataset
from calipers.data.rows import Rows
from calipers.data.table import Table
from calipers.settings import Settings


@dataclass(frozen=True)
class Invocation:
    """The command that requested a report, if it was not a plain `evaluate`."""

    command: str
    settings: Settings
    sources: Mapping[str, Table] = field(default_factory=dict)  # the input tables, by model
    arguments: Sequence[str] | None = ()  # on the command line, before the files; None if it has none


@dataclass(frozen=True)
class ModelInputs:
    """The columns that a fitted model reads, and their values in its training data if that was given."""

    columns: Sequence[str]
    training_frame: pl.DataFrame | None = None


@dataclass
class Evaluation[R: Rows = Any]:
    """The data, settings and selected metrics of one model's report."""

    dataset: Dataset[R]
    settings: Settings
    evaluator: MetricEvaluator[R]
    metrics: list[Metric]
    primary_metric: Metric
    primary_reason: str  # why that metric is primary
    threshold_section: Threshold | None  # how scores became predictions, if they did
    invocation: Invocation | None = None
    other_models: dict[str, Evaluation] = field(default_factory=dict)  # the other models of a comparison
    # For a subsample of large data: its rows' indices in the full data, and the evaluation of its random part.
    source_indices: Array | None = None
    random_subsample: Evaluation | None = None
    model_inputs: ModelInputs | None = None  # known only for a fitted model

    @property
    def threshold(self) -> float | None:
        return self.threshold_section.value if self.threshold_section else None

    @property
    def rows(self) -> R:
        return self.evaluator.rows

    def to_user_weight(self, weight: float) -> float:
        """Convert a sum of normalised weights to the scale of the input's weights, or to a row count."""
        return round(weight) if self.rows.weight is None else float(f"{weight * self.dataset.weight_scale:.14g}")
