"""The Python interface of a review."""

import os
from collections.abc import Mapping

import numpy as np
import polars as pl

from calipers.analysis.errors import rated
from calipers.analysis.errors.rows import build_row_table
from calipers.annotations.questions import RATING, Scale, parse_scale
from calipers.annotations.store import read_store
from calipers.core.task import get_task
from calipers.errors import InputError, format_plural, quote_value
from calipers.review.sheet_export import export_review_sheet, write_sheet
from calipers.review.sheet_import import read_sheet
from calipers.review.state import ReviewState


class Review(ReviewState):
    """A sample of rows to annotate, created by `report.review()`. The data is never modified.

    Attributes:
        path: The review store, a SQLite file that receives every verdict.
        size: The number of rows in the sample.

    Examples:
        >>> data = {"id": [1, 2, 3, 4], "truth": [0, 1, 1, 0], "prediction": [0, 1, 0, 1]}
        >>> calipers.evaluate(data, reviews="reviews.sqlite").review()
        <Review of 2 rows, kept in reviews.sqlite: call serve() or export_sheet(path)>
    """

    def __repr__(self) -> str:
        return f"<Review of {self.size} rows, kept in {self.path.name}: call serve() or export_sheet(path)>"

    def list_notices(self) -> list[str]:
        """Return the warnings to show before rating: that the scale was inferred, or that the store has others."""
        if self.scale is None:
            return []
        notices = []
        if rated.has_ratings(self.evaluation) and not rated.get_declared_scale(self.evaluation):
            notices.append(
                f"The scale {self.scale.format_range()} is inferred from the ratings. "
                "To set another, add the columns rating_min and rating_max."
            )
        for scale, ratings in self._read_other_ratings().items():
            notices.append(
                f"The store also has {format_plural(len(ratings), 'rating')} on the scale {scale.format_range()}. "
                f"They stay in the report, separate from ratings on the scale {self.scale.format_range()}."
            )
        return notices

    def _read_other_ratings(self) -> dict[Scale, dict[int, float]]:
        """Return, by scale and row index, the ratings on scales other than this review's."""
        log, ratings_by_scale = read_store(self.path).annotations, {}
        for question in dict.fromkeys(annotation.question for annotation in log):
            if self.scale and (scale := parse_scale(question)) and scale != self.scale:
                ratings = {
                    index: scale.parse_value(annotation.answer)
                    for index, annotation in self.annotation_index.get_latest_annotations(question, log).items()
                    if annotation.answer
                }
                if ratings:
                    ratings_by_scale[scale] = ratings
        return ratings_by_scale

    def record(self, row: int, answer: object = None, *, note: str | None = None, corrected: object = None) -> None:
        """Save a verdict on one row. Only rows of the sample count toward the report's shares.

        An argument that is None leaves its field unchanged, and an empty string clears it.

        Args:
            row: A value of the `row` column of `rows()`: the row's index in the input.
            answer: A cause; or "yes" or "no" with `all_rows=True`; or a rating with `rate=True`.
            note: Free text.
            corrected: The correct label. In a multilabel task, a list of labels.

        Raises:
            InputError: If `row` does not exist, or `answer` or `corrected` is invalid.

        Examples:
            >>> data = {"id": [1, 2, 3, 4], "truth": [0, 1, 1, 0], "prediction": [0, 1, 0, 1]}
            >>> review = calipers.evaluate(data, reviews="reviews.sqlite").review()
            >>> review.record(2, "label noise", corrected=0, note="a typo")
            >>> review.verdicts().select("row", "cause", "note").rows()
            [(2, 'label noise', 'a typo')]
        """
        row_indices = np.flatnonzero(self.annotation_index.input_indices == row)
        if not len(row_indices):
            raise InputError(
                f"There is no row {quote_value(row)}.",
                "Use a number from the `row` column of rows().",
                code="unknown_row",
            )
        values = {"answer": answer, "note": note, "corrected": corrected}
        changes = {field: value for field, value in values.items() if value is not None}
        self.edit_annotation(int(row_indices[0]), changes)

    def rows(self) -> pl.DataFrame:
        """Return the rows of the sample in review order, with their current verdicts and their input columns.

        Examples:
            >>> data = {"id": [1, 2, 3, 4], "truth": [0, 1, 1, 0], "prediction": [0, 1, 0, 1]}
            >>> calipers.evaluate(data, reviews="reviews.sqlite").review().rows().columns
            ['row', 'truth', 'prediction', 'cause', 'corrected_label', 'note', 'id']
        """
        return self.build_annotated_table(self.sample_indices, self.get_latest_annotations())

    def verdicts(self) -> pl.DataFrame:
        """Return every row that has an answer, in input order.

        Returns:
            The columns of `rows()`, and `random`, which is true for the rows that form a random sample. Ratings on
            another scale than this review's are in a separate column, such as `rating_1_to_5`.

        Examples:
            >>> data = {"id": [1, 2, 3, 4], "truth": [0, 1, 1, 0], "prediction": [0, 1, 0, 1]}
            >>> review = calipers.evaluate(data, reviews="reviews.sqlite").review()
            >>> review.record(3, "ambiguous")
            >>> review.verdicts().select("row", "cause", "random").rows()
            [(3, 'ambiguous', True)]
        """
        annotations, other_ratings = self.get_latest_annotations(), self._read_other_ratings()
        answers = {index: annotation.answer for index, annotation in annotations.items() if annotation.answer}
        indices = np.array(sorted(set(answers).union(*other_ratings.values())), np.int64)

        def build_column(scale: Scale, ratings: Mapping[int, float]) -> pl.Series:
            return pl.Series(list(map(ratings.get, indices.tolist())), dtype=pl.Float64 if scale.pairwise else pl.Int64)

        other_columns = {
            f"{RATING}_{scale.format_range().replace(',', '').replace(' ', '_')}": build_column(scale, ratings)
            for scale, ratings in other_ratings.items()
        }
        is_random = np.isin(indices, self.annotation_index.find_random_sample(self.question, annotations)[0])
        table = self.build_annotated_table(indices, annotations, random=is_random, **other_columns)
        if self.scale is None:
            return table
        ratings = {index: self.scale.parse_value(answer) for index, answer in answers.items()}
        return table.with_columns(build_column(self.scale, ratings).alias(RATING))

    def _read_corrected_labels(self) -> dict[int, str]:
        """Return each row's latest corrected label under any question, by row index."""
        labels: dict[tuple[int, str], str | None] = {}
        for annotation in read_store(self.path).annotations:
            index = self.annotation_index.find_row_index(annotation.key)
            if index is not None and annotation.truth == self.annotation_index.truth[index]:
                labels.pop((index, annotation.question), None)  # so that the latest is last in the dict
                labels[index, annotation.question] = annotation.corrected
        return {index: label for (index, _), label in labels.items() if label is not None}

    def corrections(self, path: str | os.PathLike[str] | None = None) -> pl.DataFrame:
        """Return the rows that have a corrected label, in input order.

        Args:
            path: A .csv or .xlsx file to write them to as well.

        Returns:
            The rows with their input columns, and the correction as text in `corrected_label`.

        Examples:
            >>> data = {"id": [1, 2, 3, 4], "truth": [0, 1, 1, 0], "prediction": [0, 1, 0, 1]}
            >>> review = calipers.evaluate(data, reviews="reviews.sqlite").review()
            >>> review.record(2, "label noise", corrected=0)
            >>> review.corrections("corrected.csv").select("row", "truth", "corrected_label").rows()
            [(2, 1, '0')]
        """
        label_by_index, rows = self._read_corrected_labels(), self.evaluation.rows
        row_indices = sorted(label_by_index)
        labels = pl.Series([label_by_index[index] for index in row_indices], dtype=pl.String)
        table = build_row_table(self.evaluation, np.array(row_indices, np.int64), corrected_label=labels)
        if path is not None:
            is_numeric = get_task(rows.task).corrections.is_numeric(rows)
            typed_labels = labels.cast(pl.Float64, strict=False) if is_numeric else labels
            sheet_table = table if typed_labels.has_nulls() else table.with_columns(corrected_label=typed_labels)
            write_sheet(self, sheet_table, path)
        return table

    def export_sheet(self, path: str | os.PathLike[str]) -> None:
        """Write the sample as a spreadsheet to fill in and pass to `import_sheet`.

        Args:
            path: A .csv or .xlsx file.

        Raises:
            InputError: If `path` has another suffix, or is a sheet with verdicts that were not imported.

        Examples:
            >>> data = {"id": [1, 2, 3, 4], "truth": [0, 1, 1, 0], "prediction": [0, 1, 0, 1]}
            >>> calipers.evaluate(data, reviews="reviews.sqlite").review().export_sheet("sheet.csv")
            >>> pl.read_csv("sheet.csv").columns
            ['row', 'truth', 'prediction', 'cause', 'corrected_label', 'note', 'id', 'review_key']
        """
        export_review_sheet(self, path)

    def import_sheet(self, path: str | os.PathLike[str]) -> int:
        """Save the verdicts of a filled sheet in one transaction. An empty cell leaves its field unchanged.

        Args:
            path: A sheet that `export_sheet` wrote.

        Returns:
            The number of rows that have an entry.

        Raises:
            InputError: If any row is invalid. Nothing is saved then.

        Examples:
            >>> data = {"id": [1, 2, 3, 4], "truth": [0, 1, 1, 0], "prediction": [0, 1, 0, 1]}
            >>> review = calipers.evaluate(data, reviews="reviews.sqlite").review()
            >>> review.export_sheet("sheet.csv")
            >>> pl.read_csv("sheet.csv").with_columns(cause=pl.lit("ambiguous")).write_csv("filled.csv")
            >>> review.import_sheet("filled.csv")
            2
        """
        question, edits = read_sheet(self, path)
        if edits:
            self.save_edits(question, edits)
        return len(edits)

    def serve(self, port: int = 0, browser: bool = True) -> None:
        """Serve the review page on the loopback interface. The call blocks until Ctrl-C.

        Args:
            port: The TCP port. 0 selects any free port.
            browser: Whether to open the page in the default browser. Its URL is printed in either case.

        Raises:
            InputError: If `port` cannot be bound.

        Examples:
            >>> calipers.evaluate("predictions.csv").review().serve(port=8000)  # doctest: +SKIP
        """
        from calipers.review.server import serve_review

        serve_review(self, port, browser)
