"""The fields that the report of every task has."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

from msgspec import UNSET, UnsetType

from calipers.core.schema.base import Estimates, Record, check_contains, check_not_empty, describe_field
from calipers.core.schema.errors import ErrorWords, ExampleRow, LabelConflicts, ReviewResult
from calipers.core.schema.models import (
    FoldResult,
    FoldSummary,
    LearningCurve,
    ModelChanges,
    ModelResult,
    PairComparison,
    TrainingResult,
    Validation,
)
from calipers.core.schema.overview import (
    BaselineResult,
    ChecklistItem,
    ClassResult,
    Diagnosis,
    Header,
    MetricDescription,
    Provenance,
    ReportedFinding,
    RequirementResult,
    Threshold,
)
from calipers.core.schema.periods import ChangePoint, PeriodResult, Timeline
from calipers.core.schema.slices import FairnessResult, SliceLoss, SliceResult, SliceSearch
from calipers.data.rows import Label


class UnevaluatedRows(NamedTuple):
    description: str  # with the remedy
    shifts: dict[str, tuple[float, float]]  # by metric, how far those rows could lower and raise it


class ReportData(Record, frozen=True, kw_only=True):
    """A whole report. A task with sections of its own has a subclass."""

    schema: Annotated[int, describe_field("The version of this format.")]
    header: Annotated[Header, describe_field("What was evaluated, when and by whom.")]
    task: Annotated[str, describe_field("The task.")]
    rows: Annotated[int, describe_field("The rows evaluated.")]
    weighted: Annotated[
        bool, describe_field("Whether rows have unequal weights. Supports and counts are then sums of weights.")
    ]
    confidence: Annotated[float, describe_field("The level of every interval.")]
    positive: Annotated[Label | None, describe_field("The positive class.")]
    threshold: Annotated[
        Threshold | None,
        describe_field(
            "Where scores were cut. If a `rule` chose it, `folds` has the threshold that each fold was cut at."
        ),
    ]
    verdict: Annotated[list[str], describe_field("The leading sentences.")]
    assumptions: Annotated[list[str], describe_field("What was inferred about the input.")]
    primary: Annotated[str, describe_field("The metric that leads.")]
    primary_reason: Annotated[str, describe_field("Why it does.")]
    headline: Annotated[list[str], describe_field("The metrics that a summary shows.")]
    metrics: Annotated[Estimates, describe_field("Every metric, on all the rows.")]
    about: Annotated[
        dict[str, MetricDescription],
        describe_field("Each metric's title and use. `better` is 1 where higher is better, -1 where lower is, else 0."),
    ]
    baseline: Annotated[
        BaselineResult,
        describe_field(
            "What knowing nothing scores, by which `rule`. `delta` is the model's value less the baseline's."
        ),
    ]
    classes: Annotated[
        list[ClassResult],
        describe_field("Each class against the rest. With weights, support and counts are sums of weights."),
    ]
    slices: Annotated[
        list[SliceResult],
        describe_field(
            "The slices that were asked for, worst first. `difference` is from the other rows, and `p` allows for "
            "every slice tested. The conditions in `where` are described in slices.md."
        ),
    ]
    weak_slices: Annotated[list[SliceResult], describe_field("The slices that the search found, faults first.")]
    models: Annotated[
        list[ModelResult],
        describe_field(
            "Each model of a comparison, as given; the last is the candidate. `place` orders them, and `rank` shows "
            "ties."
        ),
    ]
    comparisons: Annotated[
        list[PairComparison],
        describe_field("`b` less `a`. `better` names a model only if the Holm-adjusted p shows it."),
    ]
    folds: Annotated[
        list[FoldResult],
        describe_field("Each fold's values, without intervals. `parameters` are what a search object chose."),
    ]
    requirements: Annotated[list[RequirementResult], describe_field("Each requirement's result.")]
    findings: Annotated[
        list[ReportedFinding],
        describe_field("Errors, then warnings, then descriptions. diagnosis.md explains their order and their fields."),
    ]
    muted: Annotated[list[str], describe_field("The codes of findings that were raised and left out on request.")]
    next_steps: Annotated[list[str], describe_field("What to do, in order.")]
    checklist: Annotated[list[ChecklistItem], describe_field("What a sound evaluation has.")]
    provenance: Annotated[
        Provenance,
        describe_field('How to run it again. A setting that was an array or a function is `{"recorded": false}`.'),
    ]
    diagnosis: Annotated[
        Diagnosis | UnsetType,
        describe_field(
            "The codes of the `defects`, muted or not; how many `checks` ran and why others were `skipped`; the "
            "relative excess `loss` that is `detectable`; and the `gain` from all corrections together."
        ),
    ] = UNSET
    review: Annotated[
        ReviewResult | UnsetType,
        describe_field(
            "What the review store says. `reviewed` errors have a cause; the shares are of the `sampled` ones, which "
            "were drawn at random. `right` and `rating` come from samples of all rows. A rating without `scale` is "
            "from 1 to 5. `other_ratings` holds those that were given on other scales."
        ),
    ] = UNSET
    conflicts: Annotated[
        LabelConflicts | UnsetType,
        describe_field(
            "Rows that are identical in `columns` and differ in their label. `unavoidable` of them must be errors."
        ),
    ] = UNSET
    error_words: Annotated[
        list[ErrorWords] | UnsetType,
        describe_field(
            "For each text column, the words that errors hold more often, with the share of the rows that hold each. "
            "`withheld` counts the words left out because they may identify someone."
        ),
    ] = UNSET
    examples: Annotated[
        list[ExampleRow] | UnsetType, describe_field("The worst rows, only with `--examples`. `row` counts from 0.")
    ] = UNSET
    changes: Annotated[
        ModelChanges | UnsetType | None,
        describe_field(
            "The rows that the last model does better and worse on than the first, and the slices that got worse."
        ),
    ] = UNSET
    fold_summary: Annotated[
        FoldSummary | UnsetType,
        describe_field("The mean and standard deviation over the folds where a metric is defined."),
    ] = UNSET
    validation: Annotated[Validation | UnsetType, describe_field("How Calipers made the folds.")] = UNSET
    learning_curve: Annotated[
        LearningCurve | UnsetType,
        describe_field("The primary metric by training size, and its `gain` from the last doubling."),
    ] = UNSET
    training: Annotated[
        TrainingResult | UnsetType,
        describe_field(
            "Scores on the training rows (`gap` is train less test), simple models fitted on them, overlap and shift."
        ),
    ] = UNSET
    timings: Annotated[
        dict[str, float] | UnsetType, describe_field("Seconds spent in the model. They differ from run to run.")
    ] = UNSET
    slicing: Annotated[
        SliceLoss | UnsetType,
        describe_field(
            "What a slice's `loss` is, whether it is a `share`, its nearest `metric`, and its `overall` value."
        ),
    ] = UNSET
    search: Annotated[
        SliceSearch | UnsetType,
        describe_field(
            "The columns searched, why each other was `left_out`, and how many slices the test allowed for."
        ),
    ] = UNSET
    fairness: Annotated[
        list[FairnessResult] | UnsetType,
        describe_field(
            "For each protected column and their intersection. A group's `difference` is from the `reference` group."
        ),
    ] = UNSET
    periods: Annotated[
        list[PeriodResult] | UnsetType,
        describe_field("With `--time`, each period in time order. `unlabeled` counts further rows without a truth."),
    ] = UNSET
    change_points: Annotated[
        list[ChangePoint] | UnsetType,
        describe_field("Where the primary metric changed. `difference` is `after` less `before`."),
    ] = UNSET
    timeline: Annotated[
        Timeline | UnsetType,
        describe_field(
            "The time `column`, the length of a `period`, whether changes were `tested` for, and the shift in the "
            "latest `unlabeled` rows."
        ),
    ] = UNSET

    def __post_init__(self) -> None:
        """Check the references between fields that the renderers rely on. A subclass must call this too."""
        check_contains("metrics", self.metrics, [self.primary, *self.headline])
        check_contains("about", self.about, self.metrics)
        if self.classes:
            check_contains("about", self.about, self.classes[0].metrics)
        for section in self.fairness or ():
            check_contains("about", self.about, section.groups[0].metrics)
        self._check_slices()
        self._check_comparison()
        self._check_folds()
        self._check_periods()
        self._check_training()

    def _check_slices(self) -> None:
        if not (self.slices or self.weak_slices):
            return
        if isinstance(self.slicing, UnsetType):
            raise ValueError("it has slices, but lacks `slicing`")
        table_metrics = [self.slicing.metric, self.primary]
        check_contains("about", self.about, table_metrics)
        for entry in self.slices:
            check_contains("slices[].metrics", entry.metrics, [*table_metrics, *self.headline])
        for entry in self.weak_slices:
            check_contains("weak_slices[].metrics", entry.metrics, table_metrics)

    def _check_comparison(self) -> None:
        if not (self.models or self.comparisons):
            return
        if len(self.models) < 2:
            raise ValueError(f"`models` has length {len(self.models)}; expected 0 or at least 2")
        check_not_empty(comparisons=self.comparisons, headline=self.headline)
        compared_names = (name for pair in self.comparisons for name in (pair.a, pair.b))
        check_contains("models", {model.name for model in self.models}, compared_names)
        # Two models are compared on every metric, and more than two on the primary metric.
        is_pair = len(self.models) == 2
        for model in self.models:
            check_contains(
                "models[].metrics", model.metrics, self.metrics if is_pair else [self.primary, *self.headline]
            )
        candidate_metrics = {pair.metric for pair in self.comparisons if pair.b == self.models[-1].name}
        check_contains("comparisons", candidate_metrics, self.metrics if is_pair else [self.primary])

    def _check_folds(self) -> None:
        if not self.folds:
            return
        if isinstance(self.fold_summary, UnsetType):
            raise ValueError("it has folds, but lacks `fold_summary`")
        check_contains("fold_summary.test", self.fold_summary.test, self.headline)
        if self.fold_summary.train:
            check_contains("fold_summary.train", self.fold_summary.train, self.headline)
        for fold in self.folds:
            check_contains("folds[].metrics", fold.metrics, [self.primary, *self.headline])
            check_contains("folds[].train_metrics", fold.train_metrics, self.folds[0].train_metrics)

    def _check_periods(self) -> None:
        if self.periods and not self.timeline:
            raise ValueError("it has periods, but lacks `timeline`")
        for period in self.periods or ():
            check_contains("periods[].metrics", period.metrics, self.metrics)

    def _check_training(self) -> None:
        if isinstance(self.training, UnsetType) or not self.training.metrics:
            return
        check_contains("training.metrics", self.training.metrics, self.headline)
        check_contains("training.gap", self.training.gap, self.headline)
        for baseline in self.training.baselines:
            check_contains("training.baselines[].metrics", baseline.metrics, self.headline)

    def check_complete(self) -> None:
        """Raise ValueError if a list that every finished report has is empty.

        `__post_init__` cannot check these, because the pipeline derives them from a report that lacks them.
        """
        check_not_empty(verdict=self.verdict, assumptions=self.assumptions, checklist=self.checklist)

    def list_task_estimates(self) -> Iterator[tuple[str, Label, Estimates]]:
        """Yield the scope, group and estimates of each entry of the task's own sections, for `Report.frame`."""
        yield from ()

    @property
    def unevaluated_rows(self) -> UnevaluatedRows | None:
        """The rows that were excluded for a missing output without `drop_missing`. A gate must account for them."""
        return None
