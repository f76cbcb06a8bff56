"""The methods of a report that read its rows, which a loaded or unpickled report lacks."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import polars as pl

from calipers.core.evaluation import Evaluation
from calipers.errors import InputError
from calipers.runtime.fork import check_fork_safety

if TYPE_CHECKING:
    from calipers.review.session import Review


class RowMethods:
    """The base class of `Report` that holds its `Evaluation`, or None if it has no rows."""

    def __init__(self, evaluation: Evaluation | None) -> None:
        self._evaluation = evaluation
        self._input_checksum = 0
        if evaluation is not None:
            from calipers.analysis.checksum import compute_input_checksum

            self._input_checksum = compute_input_checksum(evaluation)

    def _get_evaluation(self, result_name: str) -> Evaluation:
        """Return the evaluation. Raise InputError, naming `result_name`, if there is none or its input has changed."""
        from calipers.analysis.checksum import check_input_unchanged

        if self._evaluation is None:
            raise InputError(
                f"A saved report holds no rows, so it has no {result_name}.", "Evaluate the data again.", code="no_rows"
            )
        check_fork_safety()
        check_input_unchanged(self._evaluation, self._input_checksum)
        return self._evaluation

    def _get_complete_evaluation(self, result_name: str) -> Evaluation:
        """Return the evaluation as `_get_evaluation` does, and also raise InputError if it holds only a subsample."""
        evaluation = self._get_evaluation(result_name)
        if evaluation.random_subsample:
            raise InputError(
                f"A report on large data keeps only some rows, so it has no {result_name}.",
                "Read the rows that you need into a DataFrame, and evaluate that.",
                code="subsampled_rows",
            )
        return evaluation

    def errors(
        self, where: Mapping[str, object] | None = None, *, truth: object = None, prediction: object = None
    ) -> pl.DataFrame:
        """Return the rows with a wrong prediction, with all their columns, worst first.

        Args:
            where: The conditions of a slice, written as in the report: `{"region": "rural", "age": {"from": 65}}`.
            truth: Keep only the rows with this true class.
            prediction: Keep only the rows with this predicted class.

        Returns:
            A table whose `row` column is the 0-based index of each row in the input.

        >>> import calipers
        >>> report = calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 1])
        >>> report.errors(truth=1)["row"].to_list()
        [2]
        """
        from calipers.analysis.errors.rows import build_errors_table

        return build_errors_table(self._get_evaluation("errors"), where, truth, prediction)

    def suspects(self, top: int | None = None) -> pl.DataFrame:
        """Return the rows whose label may be wrong, most likely first, as candidates for review.

        The scores must be out of sample.

        Args:
            top: The number of rows. By default, the rows whose label the model contradicts or gives a low score.

        Returns:
            A table with each row's 0-based `row` index and a `suggested` label.

        >>> import calipers
        >>> report = calipers.evaluate(truth=[0, 0, 0, 1, 1, 1], score=[0.1, 0.2, 0.95, 0.8, 0.9, 0.7])
        >>> report.suspects(top=1)["row"].to_list()
        [2]
        """
        from calipers.analysis.errors.suspects import build_suspects_table

        return build_suspects_table(self._get_evaluation("suspects"), top)

    def conflicts(self, columns: str | Iterable[str] | None = None) -> pl.DataFrame:
        """Return the rows that have identical inputs and different labels.

        Args:
            columns: The model's input columns. By default the text and image columns, or else all the features.

        Returns:
            A table whose `group` column numbers the sets of identical rows.

        >>> import calipers
        >>> data = {"text": ["good", "good", "bad"], "label": [1, 0, 0], "prediction": [1, 1, 0]}
        >>> sorted(calipers.evaluate(data).conflicts("text")["row"])
        [0, 1]
        """
        from calipers.analysis.errors.conflicts import build_conflicts_table

        return build_conflicts_table(self._get_complete_evaluation("conflicts"), columns)

    def review(
        self,
        size: int | None = None,
        *,
        all_rows: bool = False,
        rate: bool = False,
        suspects: bool = False,
        causes: str | Iterable[str] = (),
    ) -> "Review":  # noqa: UP037
        """Draw a seeded random sample of the errors, to annotate each with its cause.

        Evaluate again after the review to get each cause's share in the report.

        Args:
            size: The number of rows. By default 50 errors, or 100 rows with `all_rows` or `rate`.
            all_rows: Sample all predictions, and ask whether each is right.
            rate: Sample all predictions, and ask for a rating.
            suspects: Take the errors in the order of `suspects()` instead of at random.
            causes: Custom causes, in addition to the built-in ones.

        Returns:
            The review session: call its `serve()` or `export_sheet(path)`.

        >>> import calipers
        >>> report = calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 1], reviews="reviews.sqlite")
        >>> sorted(report.review().rows()["row"])
        [2, 3]
        """
        from calipers.review.session import Review

        evaluation = self._get_evaluation("rows to review")
        if evaluation.random_subsample and not suspects:
            evaluation = evaluation.random_subsample
        return Review(evaluation, size, all_rows, rate, suspects, causes)
