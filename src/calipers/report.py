"""The result of an evaluation."""

import io
import json
import os
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl

from calipers.analysis.interface import adapt_to_interface
from calipers.core.evaluation import Evaluation
from calipers.core.option_names import convert_options
from calipers.core.requirements import PASS, RequirementError, parse_requirements
from calipers.core.schema.base import to_json_data
from calipers.core.schema.confusion import ConfusionMatrixView
from calipers.core.schema.models import FoldResult, PairComparison
from calipers.core.schema.overview import ClassResult, Diagnosis, RequirementResult
from calipers.core.schema.periods import ChangePoint, PeriodResult
from calipers.core.schema.report import ReportData
from calipers.core.schema.slices import FairnessResult, SliceResult
from calipers.errors import InputError, format_list, quote_value
from calipers.io.output import PLOT_FORMATS, infer_output_format, write_atomically
from calipers.render.corruption import translate_corruption_errors
from calipers.render.frame import build_long_table
from calipers.results import Estimate, Finding, Json
from calipers.row_methods import RowMethods
from calipers.settings import to_list

if TYPE_CHECKING:
    from calipers.render.plots import Plots


def _list_input_paths(evaluation: Evaluation) -> list[Path]:
    tables = [evaluation.dataset.table]
    if evaluation.invocation:
        tables += evaluation.invocation.sources.values()
    return [path for table in tables for path in (table.path, *table.reference_paths, *table.files) if path]


class Report(RowMethods):
    """The result of `evaluate`, `compare`, `evaluate_model`, `cross_validate` or `load`.

    The attributes are the commonly used parts, and are read-only; `to_dict()` has everything. A report that was loaded
    or unpickled has no rows, so the methods that return rows raise `InputError` on it.

    >>> import calipers, pickle
    >>> report = calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0])
    >>> report.task, report.rows, f"{report.metrics['f1']:.3f}"
    ('binary', 4, '0.667')
    >>> report.confusion.counts
    [[2, 0], [1, 1]]
    >>> pickle.loads(pickle.dumps(report)).to_dict() == report.to_dict()
    True
    """

    def __init__(self, data: ReportData, evaluation: Evaluation | None = None, source_path: Path | None = None) -> None:
        """Wrap `data`, which was either computed from `evaluation` or loaded from `source_path`."""
        super().__init__(evaluation)
        self._data = adapt_to_interface(data) if evaluation else data
        self._source_path = source_path
        input_paths = _list_input_paths(evaluation) if evaluation else []
        if source_path:
            input_paths.append(source_path)
        self._input_paths = [path.absolute() for path in input_paths]  # no output may overwrite these

    def __reduce__(self) -> tuple[type[Self], tuple[ReportData, None, Path | None], dict[str, list[Path]]]:
        """Pickle the results without the rows, which can be large, private or backed by temporary files."""
        return type(self), (self._data, None, self._source_path), {"_input_paths": self._input_paths}

    # A report is read-only, so it serves as its own copy. Otherwise `copy` would use `__reduce__` and lose the rows.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    @property
    def task(self) -> str:
        """The name of the task, such as "binary"."""
        return self._data.task

    @property
    def rows(self) -> int:
        """The number of rows evaluated."""
        return self._data.rows

    @property
    def primary(self) -> str:
        """The name of the primary metric."""
        return self._data.primary

    @property
    def verdict(self) -> str:
        """The summary of the evaluation, in a few sentences."""
        return " ".join(self._data.verdict)

    @property
    def threshold(self) -> float | None:
        """The decision threshold, or None if the predictions were not derived from scores."""
        return self._data.threshold.value if self._data.threshold else None

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        """The estimate of each metric on all the rows, by metric name."""
        return dict(self._data.metrics)

    @cached_property
    def findings(self) -> list[Finding]:
        """The findings: errors, then warnings, then descriptions, each with its `severity`, `where` and `gain`."""
        return [finding.to_finding() for finding in self._data.findings]

    @property
    def diagnosis(self) -> Diagnosis | None:
        """The search for defects: `defects`, `checks`, `skipped` and `gain`. None if a stored report lacks it."""
        return self._data.diagnosis or None

    @property
    def requirements(self) -> list[Json]:
        """The result of each requirement in `require=`, as a dict of `requirement`, `status` and `evidence`."""
        return to_json_data(self._data.requirements)

    @property
    def slices(self) -> list[SliceResult]:
        """The slices requested with `slices=`, worst first, each with its `name`, `where`, `rows` and `metrics`."""
        return list(self._data.slices)

    @property
    def weak_slices(self) -> list[SliceResult]:
        """The weak slices that the search discovered, with the same attributes as `slices`."""
        return list(self._data.weak_slices)

    @property
    def classes(self) -> list[ClassResult]:
        """Each class's `label`, `support` and one-vs-rest `metrics`. Empty for a task without classes."""
        return list(self._data.classes)

    @property
    def confusion(self) -> ConfusionMatrixView | None:
        """The confusion matrix, with `labels`, `counts` (a row for each true class) and `pairs`, or None."""
        return getattr(self._data, "confusion", None) or None

    @property
    def fairness(self) -> list[FairnessResult]:
        """The `groups` and `gaps` of each column in `protected=`, and of their intersection. Empty without any."""
        return list(self._data.fairness or ())

    @property
    def comparisons(self) -> list[PairComparison]:
        """The `difference` of model `b` minus model `a` for each pair and `metric`. Empty for a single model."""
        return list(self._data.comparisons)

    @property
    def folds(self) -> list[FoldResult]:
        """Each cross-validation `fold` with its `rows`, `metrics` and `train_metrics`. Empty without folds."""
        return list(self._data.folds)

    @property
    def periods(self) -> list[PeriodResult]:
        """Each period of `time=` in time order, with its `name`, `start`, `end`, `rows`, `unlabeled` and `metrics`."""
        return list(self._data.periods or ())

    @property
    def change_points(self) -> list[ChangePoint]:
        """Each `time` at which the primary metric changed, with `before`, `after`, `difference` and `p`."""
        return list(self._data.change_points or ())

    def _run_renderer[T](self, renderer: Callable[[ReportData], T]) -> T:
        """Return `renderer(data)`. If inconsistent data in a loaded report makes it fail, raise InputError."""
        with translate_corruption_errors(self._source_path):
            return renderer(self._data)

    def _evaluate_requirements(self, expressions: list[str]) -> list[RequirementResult]:
        from calipers.analysis.gates import evaluate_requirements

        needs_rows = any(
            requirement.is_fairness_gap or requirement.get_column(bool(self._data.classes))
            for requirement in parse_requirements(expressions)
        )
        has_all_rows = self._evaluation is not None and self._evaluation.source_indices is None
        evaluation = self._get_evaluation("rows") if needs_rows and has_all_rows else None
        with translate_corruption_errors(self._source_path):
            return evaluate_requirements(self._data, expressions, evaluation)

    def require(self, *requirements: str | Iterable[str]) -> Report:
        """Assert that the confidence intervals show that every requirement holds.

        Args:
            requirements: Expressions such as "f1_macro>=0.8" or "defects<=0". By default, those of `require=`.

        Returns:
            This report, for chaining.

        Raises:
            RequirementError: A requirement failed or is inconclusive. It is an AssertionError.
            InputError: A requirement is invalid, or there is none.

        >>> import calipers
        >>> report = calipers.evaluate(truth=[0, 1] * 50, prediction=[0, 1] * 50)
        >>> report.require("accuracy>=0.9") is report
        True
        """
        __tracebackhide__ = True  # pytest then reports the caller's line
        if requirements:
            results = self._evaluate_requirements([text for argument in requirements for text in to_list(argument)])
        else:
            results = self._data.requirements
        if not results:
            raise InputError(
                "Give a requirement, such as report.require('f1_macro>=0.8').", code="no_requirement", option="require"
            )
        if unmet_results := [result for result in results if result.status != PASS]:
            lines = (
                f"{result.requirement}: {result.status}. {convert_options(result.evidence)}" for result in unmet_results
            )
            raise RequirementError("\n".join(lines))
        return self

    def changes(self, against: str | None = None) -> pl.DataFrame:
        """Return the rows on which the last model of a comparison does worse or better than another.

        Args:
            against: The name of the other model. By default the first.

        Returns:
            A table whose `row` column is the 0-based index of each row in the input.

        >>> import calipers
        >>> report = calipers.compare({"old": [0, 0, 1, 0], "new": [0, 1, 1, 0]}, truth=[0, 1, 1, 0])
        >>> report.changes()["row"].to_list()
        [1]
        """
        from calipers.analysis.comparison.changes import build_changed_rows_table

        return build_changed_rows_table(self._get_complete_evaluation("changed rows"), against)

    def predictions(self) -> pl.DataFrame:
        """Return every row's truth, prediction, scores and fold, in a layout that `evaluate` reads.

        >>> import calipers
        >>> report = calipers.evaluate(truth=[0, 1, 1, 0], score=[0.1, 0.8, 0.4, 0.3])
        >>> report.predictions()["prediction"].to_list()
        [0, 1, 0, 0]
        """
        from calipers.analysis.predictions import build_prediction_table

        return build_prediction_table(self._get_complete_evaluation("predictions"))

    def save_predictions(self, path: str | os.PathLike[str]) -> None:
        """Write `predictions()` to a file.

        Args:
            path: A .parquet, .csv or .jsonl file that is not an input of the report.

        >>> import calipers
        >>> calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0]).save_predictions("predictions.csv")
        >>> calipers.evaluate("predictions.csv").rows
        4
        """
        from calipers.io.writers import get_table_writer

        write_atomically(path, get_table_writer(os.fspath(path))(self.predictions()), self._input_paths)

    def frame(self) -> pl.DataFrame:
        """Return every estimate as one long table.

        Returns:
            The columns `scope` (such as "overall", "class" or "slice"), `group` (the name of the class or slice),
            `metric`, `value`, `low`, `high`, `method` and `note`. An undefined number is null.

        >>> import calipers
        >>> report = calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0])
        >>> report.frame().filter(scope="overall", metric="accuracy")["value"].item()
        0.75
        """
        return self._run_renderer(build_long_table)

    def to_dict(self) -> Json:
        """Return the whole report as a new dict of strict JSON data, with None for an undefined number.

        >>> import calipers
        >>> calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0]).to_dict()["metrics"]["accuracy"]["value"]
        0.75
        """
        return self._run_renderer(to_json_data)

    def to_json(self) -> str:
        """Return `to_dict()` as compact JSON text.

        >>> import calipers, json
        >>> json.loads(calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0]).to_json())["task"]
        'binary'
        """
        return json.dumps(self.to_dict(), allow_nan=False, separators=(",", ":"))

    def to_html(self) -> str:
        """Return the report as one self-contained HTML page, with its plots inline.

        >>> import calipers
        >>> "<svg" in calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0]).to_html()
        True
        """
        from calipers.render.html import render_page

        return self._run_renderer(render_page)

    def to_markdown(self) -> str:
        """Return the report as GitHub Flavored Markdown, without plots.

        >>> import calipers
        >>> calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0]).to_markdown().splitlines()[0]
        '# Model evaluation'
        """
        from calipers.render.markdown import render_markdown

        return self._run_renderer(render_markdown)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report to a file, atomically.

        Args:
            path: A file that is not an input of the report. Its suffix selects the format: .html, .md or .json.

        >>> import calipers
        >>> calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0]).save("report.json")
        >>> calipers.load("report.json").rows
        4
        """
        serializers = {"html": self.to_html, "markdown": self.to_markdown, "json": self.to_json}
        text = serializers[infer_output_format(path)]()
        write_atomically(path, text.encode(errors="backslashreplace"), self._input_paths)

    @cached_property
    def plot(self) -> Plots:
        """The Matplotlib plots by name, such as `report.plot.roc(ax=None)`. `dir(report.plot)` lists them."""
        from calipers.render.plots import Plots

        return Plots(self._data, self._source_path)

    def save_plots(self, output_directory: str | os.PathLike[str], format: str = "png") -> list[Path]:
        """Write every plot that applies to the report as an image file.

        Args:
            output_directory: The output directory, which is created if it does not exist.
            format: "png" or "svg".

        Returns:
            The paths of the files.

        >>> import calipers
        >>> report = calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0])
        >>> sorted(path.name for path in report.save_plots("plots", "svg"))
        ['classes.svg', 'confusion.svg', 'confusion_normalised.svg']
        """
        from calipers.render.plots import render_plot_files

        if format not in PLOT_FORMATS:
            raise InputError(
                f"Plots are saved as {format_list(PLOT_FORMATS)}, not as {quote_value(format)}.",
                code="unknown_format",
                option="format",
            )
        images = self._run_renderer(lambda data: render_plot_files(data, format))
        for name, content in images.items():
            write_atomically(Path(output_directory, name), content, self._input_paths, create_directory=True)
        return [Path(output_directory, name) for name in images]

    def _repr_html_(self) -> str:
        from calipers.render.html import render_notebook_frame

        return self._run_renderer(render_notebook_frame)

    def show(self) -> None:
        """Print the summary to standard output, in colour on a terminal. `str(report)` returns it as plain text.

        >>> import calipers
        >>> calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0]).show()  # doctest: +ELLIPSIS
        Accuracy...
        """
        from calipers.render.terminal import print_report

        self._run_renderer(print_report)

    def __str__(self) -> str:
        from calipers.render.terminal import print_report

        buffer = io.StringIO()
        self._run_renderer(lambda data: print_report(data, buffer, width=80))
        return buffer.getvalue().rstrip()

    __repr__ = __str__
