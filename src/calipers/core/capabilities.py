"""What a task's functions return to generic code, and the optional capabilities of a task."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl
from msgspec import Struct
from numpy.typing import ArrayLike

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.metric import Metric
from calipers.core.schema.models import ModelCurve
from calipers.core.schema.overview import Threshold
from calipers.data.diagnostics import Diagnostics
from calipers.data.rows import Label, Rows
from calipers.results import Estimate
from calipers.statistics.blocks import Blocks

MAX_PROFILE_COLUMNS = 20  # of a matrix, in an `OutputProfile`
# For a metric: the description of its baseline, its estimate, and the model's gain over it. None if it has none.
type BaselineFunction = Callable[[Metric], tuple[str, Estimate, Estimate] | None]


class RowLosses(NamedTuple):
    """The loss of each row."""

    values: Array
    name: str  # of their mean
    metric_name: str  # the metric that is closest to their mean
    is_proportion: bool = True  # whether they lie in [0, 1]
    is_graded: bool = True  # whether nearly every loss is nonzero, so that the highest losses count as errors


class ChecklistStatus(NamedTuple):
    """The state of one item of the checklist."""

    is_done: bool | None  # None: unknown
    evidence: str
    next_step: str = ""  # the action that would complete it


class LabelOutputs(NamedTuple):
    """One true and one predicted class for each row, as codes into `labels`."""

    labels: tuple[Label, ...]
    truth: Array
    prediction: Array | None


class OutputProfile(Struct, frozen=True, kw_only=True):
    """Per-row values that a column would match if it were derived from the truth or the model's outputs."""

    outputs: Sequence[Array] = ()  # the model's numeric outputs
    quantities: Sequence[Array] = ()  # other numbers that follow from the truth and the outputs
    codes: Sequence[Array] = ()  # discrete values that follow from them
    decisions: Sequence[Array] = ()  # the predicted labels
    targets: Sequence[Array] = ()  # a continuous truth
    classes: LabelOutputs | None = None
    result_words: frozenset[str] = frozenset()  # in the name of a column, these mark a result


class Baseline[R: Rows](Struct, frozen=True):
    """The reference predictor that uses no features."""

    name: str
    build: Callable[[Evaluation[R]], BaselineFunction]


class BinaryScores(NamedTuple):
    """One score for each row, and the outcome that it is a score of."""

    score: Array
    is_positive: Array
    label: Label
    is_probability: bool


class ScoreTable(NamedTuple):
    """A matrix of scores with a named column for each class."""

    names: list[str]
    values: Array
    is_probability: bool


class Scores[R: Rows](Struct, frozen=True, kw_only=True):
    """For a task whose models output confidence scores. Each function returns None where the rows lack the scores."""

    compute_confidence: Callable[[R], Array | None]  # the probability of each row's own prediction
    get_binary_scores: Callable[[R], BinaryScores | None]
    get_score_table: Callable[[R], ScoreTable | None]  # for the review page
    export_scores: Callable[[R], dict[str, Array]]  # by column name, in a layout that the task reads
    compute_model_curve: Callable[[Evaluation[R]], ModelCurve | None]  # for a comparison


class ThresholdDecision[R: Rows](NamedTuple):
    """Rows with their predictions, and the threshold that made them from scores."""

    rows: R
    section: Threshold | None = None


class Classes[R: Rows](Struct, frozen=True, kw_only=True):
    """For a task with results for each class."""

    list_metrics: Callable[[Evaluation[R]], list[Metric]]  # those that the report has for each class
    get_positive_label: Callable[[R], Label | None]
    # From the rows, their blocks and the option `threshold`. It records its assumptions.
    apply_threshold: Callable[[R, Blocks, float | str | None, Diagnostics], ThresholdDecision[R]]


class LabelIssues[R: Rows](Struct, frozen=True, kw_only=True):
    """For a task that can rank rows by how likely their label is to be wrong."""

    compute_scores: Callable[[R], tuple[Array, Array]]  # each row's error score and suggested label code
    decode_suggestions: Callable[[R, Array], pl.Series]
    get_labels: Callable[[R], Array] | None = None  # one code for each row, to find conflicts with


class Corrections[R: Rows](Struct, frozen=True, kw_only=True):
    """How a reviewer's corrected truth is entered. By default it is free text."""

    parse: Callable[[R, str], str] = lambda rows, text: text  # to the stored form; raises `InputError`
    list_labels: Callable[[R], Sequence[Label]] = lambda rows: ()  # to complete from
    is_numeric: Callable[[R], bool] = lambda rows: False  # whether a correction is one number


class Estimators(Struct, frozen=True, kw_only=True):
    """For a task that can be evaluated from a live model."""

    kind: str  # scikit-learn's estimator type: "classifier", "regressor" or "clusterer"
    # From the truth and the model's classes, which can be None, to whether a model of that kind has this task.
    matches: Callable[[ArrayLike, ArrayLike | None], bool] = lambda truth, classes: True
    # An unfitted dummy and linear model. None for a task without supervised training.
    make_baselines: Callable[[], tuple[object, object]] | None = None
    has_binary_targets: bool = False  # whether each target has two classes, so that a logit takes the sigmoid
