"""Match stored annotations to the rows of an evaluation, and find those that form a random sample."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from calipers.analysis.errors import rated
from calipers.analysis.errors.inputs import list_input_columns
from calipers.analysis.errors.rows import build_row_table, compute_error_mask
from calipers.annotations import keys
from calipers.annotations.questions import CAUSE
from calipers.annotations.store import Annotation, RowIdentity, StoreContents
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.data.columns import is_float_list, stringify_float_lists, to_column_values
from calipers.errors import InputError, format_list

_MAX_PROBE_ROWS = 16  # on which the rated columns are recovered from their digests


def _get_row_ids(evaluation: Evaluation) -> pl.Series | None:
    """Return each row's id as text, from the option `id`, or None if that is not set."""
    dataset, id_values, row_count = evaluation.dataset, evaluation.settings.id, len(evaluation.rows)
    if names := dataset.roles.get("id"):
        return keys.join_columns([dataset.get_column(name) for name in names], row_count)
    if id_values is None:
        return None
    id_column = pl.Series(to_column_values(id_values, "id"))
    ids = keys.join_columns([id_column], len(id_column))
    if dataset.input_indices is not None and len(ids) > dataset.input_indices[-1]:
        ids = ids.gather(dataset.input_indices)
    if len(ids) != row_count:
        raise InputError(
            f"There are {row_count:,} rows but {len(ids):,} ids.",
            "Give one id a row.",
            code="misaligned_rows",
            option="id",
        )
    return ids


class AnnotationIndex:
    """The key of each row of `evaluation`, computed as it was when the store with these `contents` was created."""

    def __init__(self, evaluation: Evaluation, store_path: Path, contents: StoreContents) -> None:
        self.evaluation, self.ids = evaluation, _get_row_ids(evaluation)
        has_ids = self.ids is not None
        columns = evaluation.dataset.roles.get("id", []) if has_ids else sorted(list_input_columns(evaluation))
        self.identity = contents.identity or RowIdentity(by_id=has_ids, columns=columns)
        table = build_row_table(evaluation, np.arange(len(evaluation.rows)))
        self.input_indices = table["row"].to_numpy()
        empty_column = pl.repeat("", table.height, eager=True)
        self.truth, self.prediction = (
            keys.to_canonical_text(table.get_column(name, default=empty_column)) for name in ("truth", "prediction")
        )
        self._has_stringified_floats = False
        self._compute_keys(store_path, contents)
        has_float_lists = any(map(is_float_list, evaluation.dataset.table.frame.dtypes))
        if has_float_lists and contents.annotations and not self._has_annotated_row(contents):
            # The store may know the rows of a pandas frame by their vectors as lists of strings.
            self._has_stringified_floats = True
            self._compute_keys(store_path, contents)
            if not self._has_annotated_row(contents):
                self._has_stringified_floats = False
                self._compute_keys(store_path, contents)

    def _has_annotated_row(self, contents: StoreContents) -> bool:
        return any(self.find_row_index(annotation.key) is not None for annotation in contents.annotations)

    def _get_key_column(self, name: str) -> pl.Series:
        column = self.evaluation.dataset.get_column(name)
        return stringify_float_lists(column) if self._has_stringified_floats else column

    def _compute_keys(self, store_path: Path, contents: StoreContents) -> None:
        self._row_content = self._build_row_content(store_path)
        # In a rating task, the columns whose digest substitutes for the prediction.
        self.rated_columns: list[str] | None = None
        if rated.has_ratings(self.evaluation):
            self._select_rated_columns(contents)
        else:
            self._set_prediction(self.prediction)

    def _set_prediction(self, prediction: pl.Series) -> None:
        """Set `prediction`, and recompute the row keys, which can depend on it."""
        dataset = self.evaluation.dataset
        score_columns = map(self._get_key_column, dataset.roles.get("score", ()))
        outputs = keys.join_columns([prediction, *score_columns], len(prediction))
        self.prediction = prediction
        self.keys, self.model_specific_key_count = keys.compute_row_keys(self._row_content, outputs)
        vars(self).pop("_key_order", None)

    def _set_rated_columns(self, names: list[str]) -> None:
        if names != self.rated_columns:
            self.rated_columns = names
            self._set_prediction(rated.compute_digests(self.evaluation, names))

    def _select_rated_columns(self, contents: StoreContents) -> None:
        """Digest the columns that the stored ratings were given on, so that other columns do not invalidate them."""
        evaluation, digests = self.evaluation, {annotation.prediction for annotation in contents.annotations}
        judged_columns = rated.get_judged_columns(evaluation)

        def count_matches(names: list[str]) -> int:
            self._set_rated_columns(names)
            return len(digests.intersection(self.prediction))

        candidates = [
            names
            for names in contents.lists.rated_columns
            if set(names) <= set(evaluation.dataset.table.frame.columns)
            and rated.covers_judged_columns(names, judged_columns)
        ]
        candidates.append(judged_columns or sorted(rated.list_text_columns(evaluation)))
        match_counts = list(map(count_matches, candidates))
        recovered_names = None
        if digests and not any(match_counts):
            matches = dict.fromkeys(self.find_row_index(annotation.key) for annotation in contents.annotations)
            annotated_indices = [index for index in matches if index is not None]
            indices = np.array(annotated_indices[-_MAX_PROBE_ROWS:]) if annotated_indices else np.arange(len(self.keys))
            recovered_names = rated.recover_rated_columns(evaluation, indices, digests)
        best_index = int(np.argmax(match_counts)) if any(match_counts) else -1
        self._set_rated_columns(recovered_names or candidates[best_index])

    def _build_row_content(self, store_path: Path) -> pl.Series:
        """Return the text that identifies each row: its id, or else its input columns and its truth."""
        by_id, names, dataset = self.identity["by_id"], self.identity["columns"], self.evaluation.dataset
        if by_id and self.ids is not None:
            return self.ids
        missing_names = [name for name in names if name not in dataset.table.frame.columns]
        if missing_names or (by_id and not names):
            raise InputError(
                f"The verdicts in {store_path.name} know their rows by {format_list(missing_names) or 'an id'}, "
                "which this data lacks.",
                f"{'Give --id' if by_id else 'Keep those columns'}, or name another store with --reviews.",
                code="review_unmatched",
                option="id" if by_id else "reviews",
            )
        columns = list(map(self._get_key_column, names))
        if not by_id:
            columns.append(self.truth)
        return keys.join_columns(columns, len(self.truth))

    @cached_property
    def _key_order(self) -> Array:
        return np.argsort(self.keys)

    def find_row_index(self, key: str) -> int | None:
        """Return the index of the row with the formatted `key`, or None."""
        if (key_value := keys.parse_key(key)) is None:
            return None
        rank = np.searchsorted(self.keys, np.uint64(key_value), sorter=self._key_order)
        index = self._key_order[rank % len(self.keys)]
        return int(index) if self.keys[index] == key_value else None

    @cached_property
    def error_mask(self) -> Array:
        return compute_error_mask(self.evaluation.rows)

    def get_candidate_indices(self, question: str) -> Array:
        """Return the indices of the rows that `question` applies to: the errors for `CAUSE`, else all rows."""
        return np.flatnonzero(self.error_mask) if question == CAUSE else np.arange(len(self.keys))

    def compute_fingerprint(self, question: str) -> str:
        """Return a hash of the population of `question`: the errors for `CAUSE`, else the rows and predictions."""
        return keys.compute_fingerprint(
            self.keys[self.error_mask] if question == CAUSE else self.keys ^ keys.hash_texts(self.prediction)
        )

    def matches_fingerprint(self, question: str, fingerprint: str | None) -> bool:
        """Return whether `fingerprint` is that of these rows and predictions, ignoring text columns added since."""
        if fingerprint == self.compute_fingerprint(question):
            return True
        subsets = () if self.rated_columns is None else rated.generate_column_subsets(self.evaluation, len(self.keys))
        digests = (rated.compute_digests(self.evaluation, names) for names in subsets)
        return any(fingerprint == keys.compute_fingerprint(self.keys ^ keys.hash_texts(digest)) for digest in digests)

    def compute_review_order(self, question: str, seed: int) -> Array:
        """Return the indices of the rows that `question` applies to, shuffled by `seed`."""
        indices = self.get_candidate_indices(question)
        return indices[keys.compute_shuffle_order(self.keys[indices], seed)]

    def create_empty_annotation(self, index: int, question: str) -> Annotation:
        return Annotation(keys.format_key(self.keys[index]), question, self.truth[index], self.prediction[index])

    def get_latest_annotations(self, question: str, log: Iterable[Annotation]) -> dict[int, Annotation]:
        """Return the last valid annotation of `question` in `log`, by row index.

        A changed truth invalidates a cause, and a changed prediction invalidates any other answer.
        """
        latest = {}
        for annotation in log:
            if annotation.question != question or (index := self.find_row_index(annotation.key)) is None:
                continue
            if question == CAUSE:
                is_valid = annotation.truth == self.truth[index]
            else:
                is_valid = annotation.prediction == self.prediction[index]
            if is_valid:
                latest[index] = annotation
        return latest

    def find_random_sample(self, question: str, annotations: Mapping[int, Annotation]) -> tuple[Array, int]:
        """Return the indices of the answered rows that form a random sample, and the count of skipped rows in it.

        The annotations of an earlier model cover the errors that both models make, which are a biased sample of this
        model's. So only a prefix of this model's review order counts: up to the last row that was answered for this
        model, and from there to the first unanswered row.
        """
        answered = {index: annotation for index, annotation in annotations.items() if annotation.answer is not None}
        answered_mask, prefix_mask = np.zeros((2, len(self.keys)), bool)
        answered_mask[list(answered)] = True
        fingerprint = self.compute_fingerprint(question) if answered else None
        for seed in {annotation.seed for annotation in answered.values() if annotation.seed is not None}:
            order = self.compute_review_order(question, seed)
            sampled_indices = [
                index
                for index, annotation in answered.items()
                if (annotation.seed, annotation.population_fingerprint) == (seed, fingerprint)
            ]
            prefix_length = np.flatnonzero(np.isin(order, sampled_indices)).max(initial=-1) + 1
            prefix_length += np.append(answered_mask[order[prefix_length:]], False).argmin()
            prefix_mask[order[:prefix_length]] = True
        return np.flatnonzero(prefix_mask & answered_mask), int((prefix_mask & ~answered_mask).sum())
