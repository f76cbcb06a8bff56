"""The state of a review: its question, its sample and its store. The page, the sheets and `Review` share it."""

import math
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from calipers.analysis.errors import rated
from calipers.analysis.errors.annotation_index import AnnotationIndex
from calipers.analysis.errors.inputs import find_judgement_columns
from calipers.analysis.errors.rows import build_row_table
from calipers.analysis.errors.section import resolve_store_path
from calipers.analysis.errors.suspects import rank_label_errors
from calipers.annotations.questions import CAUSE, RIGHT, list_answers, normalize_answer
from calipers.annotations.store import (
    Annotation,
    AnnotationUpdate,
    SampleExtension,
    StoreLists,
    append_annotations,
    read_store,
)
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.errors import InputError, quote_value
from calipers.review.edits import (
    FIELDS,
    Edit,
    apply_changes,
    get_annotation_fields,
    get_field_columns,
    validate_changes,
)
from calipers.settings import to_list


class EditResult(NamedTuple):
    previous: Annotation
    current: Annotation
    is_applied: bool


def _require_store_path(evaluation: Evaluation) -> Path:
    if (path := resolve_store_path(evaluation)) is None:
        raise InputError(
            "The data is not a file, so the review store has no default path.",
            "Set one with --reviews.",
            code="missing_option",
            option="reviews",
        )
    if not path.parent.is_dir():
        raise InputError(
            f"There is no directory {path.parent} for the review store.",
            "Choose another (--reviews).",
            code="file_not_found",
            location=str(path.parent),
            option="reviews",
        )
    return path


def _check_unique_ids(ids: pl.Series | None) -> None:
    if ids is not None and len(duplicates := ids.filter(ids.is_duplicated())):
        first_id = duplicates[0][1:]  # without the leading separator
        raise InputError(
            f"The id {quote_value(first_id)} is on more than one row ({len(duplicates):,} rows share ids).",
            "Give --id a column with a different value in each row, or leave it out.",
            code="duplicate_id",
            option="id",
        )


class ReviewState:
    """A sample of the rows of `evaluation`, with the store of their annotations.

    The other parameters are those of `Report.review`.
    """

    def __init__(
        self,
        evaluation: Evaluation,
        size: int | None,
        all_rows: bool,
        rate: bool,
        suspects: bool,
        causes: str | Iterable[str],
    ) -> None:
        self.evaluation = evaluation
        self.scale = rated.infer_scale(evaluation) if rate else None
        if self.scale is not None:
            self.question = self.scale.question
        else:
            self.question = RIGHT if all_rows else CAUSE
        self.criterion = rated.get_criterion(evaluation) if rate else None
        self.judged_columns = rated.get_judged_columns(evaluation) if rate else []
        self.batch_size = 50 if self.question == CAUSE else 100
        if size is not None and (not isinstance(size, int | np.integer) or size < 1):
            raise InputError(
                f"The sample size must be a positive integer, not {quote_value(size)}.",
                code="invalid_option",
                option="size",
            )
        if suspects and self.question != CAUSE:
            raise InputError(
                "Suspects are not a random sample of all rows.",
                "Give --suspects or --all-rows, not both.",
                code="invalid_option",
                option="suspects",
            )
        store_path = _require_store_path(evaluation)
        self.path = store_path.absolute()
        self._custom_causes = [str(cause) for cause in to_list(causes)]
        # A rating validates a judge only if the reviewer did not see the judge's rating.
        self.hidden_columns = set() if self.question == CAUSE else find_judgement_columns(evaluation)
        contents = read_store(store_path)
        self.annotation_index = AnnotationIndex(evaluation, store_path, contents)
        self._cause_by_spelling: dict[str, str] = {}
        self._lock = threading.Lock()  # the server handles requests in threads
        self.list_choices(CAUSE)  # fixes the order of the causes
        _check_unique_ids(self.annotation_index.ids)

        self.seed = None if suspects else int(evaluation.settings.seed)
        self.population_fingerprint = None if suspects else self.annotation_index.compute_fingerprint(self.question)
        if suspects:
            ranked_indices = rank_label_errors(evaluation.rows)[0]
            self.review_order = ranked_indices[self.annotation_index.error_mask[ranked_indices]]
        else:
            self.review_order = self.annotation_index.compute_review_order(self.question, evaluation.settings.seed)
        if not len(self.review_order):
            raise InputError(
                "The model makes no errors here.",
                "To check a sample of all rows, give --all-rows.",
                code="no_rows",
                option="all_rows",
            )
        self._sample_key: list[str | int | None] = [self.question, self.seed]
        self._requested_size = None if size is None else int(size)
        self.size = min(self._restore_size(contents.lists.sample_extensions), len(self.review_order))

    def _restore_size(self, extensions: Sequence[SampleExtension]) -> int:
        """Return the last size of this sample. A requested size that was never extended is returned unchanged."""
        sizes = [
            extension["size"]
            for extension in extensions
            if extension["sample"] == self._sample_key and self._requested_size in (None, extension["requested_size"])
        ]
        if self._requested_size:
            return max(sizes, default=self._requested_size)
        answered_indices = [
            index for index, annotation in self.get_latest_annotations().items() if self._is_sample_answer(annotation)
        ]
        min_size = int(np.flatnonzero(np.isin(self.review_order, answered_indices)).max(initial=0)) + 1
        if max(sizes, default=0) >= min_size:
            return max(sizes)
        return math.ceil(min_size / self.batch_size) * self.batch_size

    def _is_sample_answer(self, annotation: Annotation) -> bool:
        """Return whether `annotation` has an answer that was given in this sample."""
        return (
            annotation.answer is not None
            and annotation.seed == self.seed
            and annotation.population_fingerprint == self.population_fingerprint
        )

    @property
    def sample_indices(self) -> Array:
        return self.review_order[: self.size]

    @property
    def input_paths(self) -> list[Path]:
        """The files that an export must not overwrite."""
        return list(filter(None, [self.evaluation.dataset.table.path, self.path]))

    def extend_sample(self) -> None:
        """Add `batch_size` rows to the sample, and record the new size in the store."""
        size = min(self.size + self.batch_size, len(self.review_order))
        extension = SampleExtension(sample=self._sample_key, requested_size=self._requested_size, size=size)
        self._update_store(lambda log: [], [extension])
        self.size = size

    def get_latest_annotations(self) -> dict[int, Annotation]:
        """Return the current annotation of each row for this review's question, by row index."""
        return self.annotation_index.get_latest_annotations(self.question, read_store(self.path).annotations)

    def list_choices(self, question: str | None = None) -> list[str]:
        """Return the answers to `question`. Causes are only ever appended, since the index determines the key."""
        if (question := question or self.question) != CAUSE:
            return list_answers(question)
        contents = read_store(self.path)
        used_causes = [
            annotation.answer
            for annotation in contents.annotations
            if annotation.question == CAUSE and annotation.answer
        ]
        with self._lock:
            for cause in (*list_answers(CAUSE), *contents.lists.causes, *used_causes, *self._custom_causes):
                self._cause_by_spelling.setdefault(normalize_answer(cause), cause.strip())
            return list(self._cause_by_spelling.values())

    def _compute_changed_annotations(
        self, question: str, edits: Iterable[Edit], log: list[Annotation]
    ) -> list[Annotation]:
        """Return the new annotation for each of `edits` that changes its row's current one in `log`."""
        latest, changed = self.annotation_index.get_latest_annotations(question, log), []
        for edit in edits:
            previous = latest.get(edit.row_index) or self.annotation_index.create_empty_annotation(
                edit.row_index, question
            )
            if (updated := apply_changes(previous, edit.changes)) == previous:
                continue
            if edit.population_fingerprint and updated.answer:
                updated = updated._replace(seed=edit.seed, population_fingerprint=edit.population_fingerprint)
            changed.append(updated)
        return changed

    def _update_store(self, compute_update: AnnotationUpdate, extensions: Sequence[SampleExtension] = ()) -> None:
        rated_columns = [] if self.annotation_index.rated_columns is None else [self.annotation_index.rated_columns]
        lists = StoreLists(self.list_choices(CAUSE), rated_columns, extensions)
        append_annotations(self.path, self.annotation_index.identity, compute_update, lists)

    def save_edits(self, question: str, edits: list[Edit]) -> None:
        """Apply `edits` under the store's lock. Other fields keep their values, so concurrent edits of them persist."""
        self._update_store(lambda log: self._compute_changed_annotations(question, edits, log))

    def edit_annotation(
        self,
        index: int,
        changes: Mapping[str, object],
        extra_choices: Iterable[str] = (),
        expected: Mapping[str, str | None] | None = None,
    ) -> EditResult:
        """Apply `changes` to the row at `index` atomically, unless a field differs from its value in `expected`.

        `extra_choices` are accepted as answers, in addition to those of `list_choices`.
        """
        choices = [*extra_choices, *self.list_choices()]  # the later of two spellings takes precedence
        validated_changes = validate_changes(self.evaluation.rows, self.question, changes, choices)
        if index in self.sample_indices:
            edit = Edit(index, validated_changes, self.seed, self.population_fingerprint)
        else:
            edit = Edit(index, validated_changes, None, None)
        previous = current = self.annotation_index.create_empty_annotation(index, self.question)
        is_applied = False

        def compare_and_set(log: list[Annotation]) -> list[Annotation]:
            nonlocal previous, current, is_applied
            previous = self.annotation_index.get_latest_annotations(self.question, log).get(index, previous)
            is_applied = all(
                getattr(previous, field) == value for field, value in (expected or {}).items() if field in FIELDS
            )
            changed = self._compute_changed_annotations(self.question, [edit], log) if is_applied else []
            current = changed[0] if changed else previous
            return changed

        self._update_store(compare_and_set)
        return EditResult(previous, current, is_applied)

    def build_annotated_table(
        self, row_indices: Array, annotations: Mapping[int, Annotation], **extra_columns: Array | pl.Series | None
    ) -> pl.DataFrame:
        """Return the rows at `row_indices`, with the fields of their `annotations` and `extra_columns`."""
        values_by_row = [get_annotation_fields(annotations.get(index)) for index in row_indices.tolist()]
        field_columns = {
            name: pl.Series([values[field] for values in values_by_row], dtype=pl.String)
            for field, name in get_field_columns(self.question).items()
        }
        return build_row_table(self.evaluation, row_indices, **field_columns, **extra_columns)
