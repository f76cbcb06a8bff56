"""The record of a task. Generic code calls its functions, and never compares its name."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import polars as pl

from calipers.arrays import Array
from calipers.core.capabilities import (
    Baseline,
    ChecklistStatus,
    Classes,
    Corrections,
    Estimators,
    LabelIssues,
    OutputProfile,
    RowLosses,
    Scores,
)
from calipers.core.catalog import get_catalog
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.core.outputs import CorrectableOutputs
from calipers.core.schema.report import ReportData
from calipers.core.section import SectionSpec
from calipers.core.task_input import TaskInput
from calipers.core.task_matcher import get_matcher, list_matchers
from calipers.data.roles.rules import UNKNOWN_TASK_RULES, RoleRules
from calipers.data.rows import Rows
from calipers.data.table import Table
from calipers.inference.paired import PairedTestResult
from calipers.settings import Settings
from calipers.statistics.blocks import Blocks, assign_random_blocks
from calipers.tasks import TASK_PACKAGES

type TableInput = tuple[Table, Settings]


@dataclass(frozen=True, kw_only=True)
class Task[R: Rows = Any, D: ReportData = Any]:
    """Everything that is specific to one task. A capability that is None is unsupported, and is rejected or skipped.

    `R` is the type of its rows, and `D` its `report_type`. Its metrics are those in its package's catalog whose `tasks`
    have `name`.
    """

    name: str

    # Input, in the order of the calls.
    roles: RoleRules = RoleRules()
    # For several models' tables: the same examples in one order, or None to pair the rows by id or by position.
    pair_tables: Callable[[Mapping[str, TableInput]], dict[str, TableInput] | None] | None = None
    # Converts an in-memory table to one row for each example. A task that has it loads partitioned input into memory.
    reshape_table: Callable[[Table, Settings], TableInput] | None = None
    read_columns: Callable[[TaskInput], None] | None = None  # runs before incomplete rows are removed
    encode_rows: Callable[[TaskInput], R]
    decode_rows: Callable[[R, Array], dict[str, pl.Series]]  # the "truth" and "prediction" of the rows at some indices
    hash_truth: Callable[[R], Array | None]  # equal for compared models; None if they need not share a truth
    describe_rows: Callable[[R], str] = lambda rows: ""  # continues the sentence "The task is binary"
    describe_outputs: Callable[[R], OutputProfile] = lambda rows: OutputProfile()

    # Measurement
    headline_metrics: tuple[str, ...]  # what a summary shows beside the primary metric
    list_extra_headlines: Callable[[Settings], Sequence[str]] = lambda settings: ()
    # The names of metrics that depend on the rows, such as one for each interval, and those of them that are headlines.
    list_data_metrics: Callable[[R], Sequence[str]] = lambda rows: ()
    list_data_headlines: Callable[[R], Sequence[str]] = lambda rows: ()
    select_primary_metric: Callable[[R, Settings], tuple[Metric, str]]  # with the reason
    compute_row_losses: Callable[[R], RowLosses]
    # The loss of each row in terms of the primary metric, such as the user's costs. None selects `compute_row_losses`.
    compute_primary_losses: Callable[[R, Metric, Settings], RowLosses | None] = lambda rows, metric, settings: None
    assign_blocks: Callable[[R, int], Blocks] = assign_random_blocks
    # For a task that knows how its rows depend on each other. It replaces the search for units in the columns.
    apply_dependence: Callable[[Sequence[Evaluation[R]]], list[Evaluation[R]]] | None = None
    # The field's own test of the second model minus the first, or None where the default test applies.
    run_paired_test: Callable[[MetricEvaluator[R], MetricEvaluator[R], Metric], PairedTestResult | None] | None = None
    baseline: Baseline[R] | None = None

    # Report
    report_type: type[ReportData] = ReportData
    sections: Sequence[SectionSpec[D]] = ()
    # The checklist's item on confusions.
    assess_confusions: Callable[[D], ChecklistStatus] = lambda report: ChecklistStatus(
        None, "there are no classes to confuse"
    )

    # Optional capabilities
    classes: Classes[R] | None = None
    scores: Scores[R] | None = None
    # The outputs whose residuals diagnosis tests, from rows in memory, or a clause on why this model has none.
    build_outputs: Callable[[Evaluation[R]], CorrectableOutputs | str] | None = None
    label_issues: LabelIssues[R] | None = None
    corrections: Corrections[R] = Corrections()
    estimators: Estimators | None = None
    # The metrics to compare protected groups by. If it returns none, the metric closest to the row loss is used.
    list_fairness_metrics: Callable[[R], Sequence[str]] = lambda rows: ()
    select_leak_metric: Callable[[Evaluation[R]], Metric | None] | None = None  # whose `suspicious_value` to check
    # Which rows have a label as their "truth" or "prediction". None where that role has no labels.
    match_label: Callable[[R, str, object], Array | None] | None = None
    # The two arguments of a user's metric, by the kind of input that it takes.
    get_metric_arguments: Callable[[R, str], tuple[object, object]] | None = None
    # For a task whose rows are ratings of text columns: the lowest and highest, or None if they have no order.
    get_rating_range: Callable[[R], tuple[float, float] | None] | None = None

    @property
    def options(self) -> frozenset[str]:
        """Those of its options that only some tasks take."""
        return get_matcher(self.name).options

    @property
    def is_supervised(self) -> bool:
        """Whether its models are trained on the truth, so that cross-validation applies."""
        return self.estimators is not None and self.estimators.make_baselines is not None

    def get_metric(self, name: str) -> Metric:
        return get_catalog(self.name).get(name)


@cache
def get_task(name: str) -> Task:
    """Return the task called `name`, importing its package on first use."""
    module = import_module(f"calipers.tasks.{TASK_PACKAGES[name]}.task")
    return next(task for task in module.TASKS if task.name == name)


def list_tasks() -> list[Task]:
    """Return every task, in the order of the registry."""
    return list(map(get_task, TASK_PACKAGES))


def iterate_tasks() -> Iterator[Task]:
    """Yield every task, starting with those that are already imported."""
    names = sorted(TASK_PACKAGES, key=lambda name: f"calipers.tasks.{TASK_PACKAGES[name]}.task" not in sys.modules)
    return map(get_task, names)


def get_requested_task(settings: Settings) -> Task | None:
    """Return the task that `settings` name or imply, or None if it must be inferred from the data."""
    if settings.task is not None:
        return get_task(settings.task)
    for matcher in list_matchers():
        if any(getattr(settings, name) is not None for name in matcher.defining_options):
            return get_task(matcher.name)
    return None


def find_table_task(table: Table, settings: Settings) -> Task | None:
    """Return the task that `settings` request, or else the one whose layout `table` has, or None."""
    if task := get_requested_task(settings):
        return task
    names = (
        matcher.name for matcher in list_matchers() if matcher.match_table and matcher.match_table(table, settings)
    )
    return next(map(get_task, names), None)


def get_role_rules(settings: Settings) -> RoleRules:
    task = get_requested_task(settings)
    return UNKNOWN_TASK_RULES if task is None else task.roles
