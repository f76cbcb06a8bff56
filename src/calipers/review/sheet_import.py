"""Read the edits from a filled review sheet."""

import os
import re
from collections.abc import Callable, Mapping
from functools import cache

import polars as pl

from calipers.annotations.keys import to_canonical_text
from calipers.annotations.questions import CAUSE, QUESTION_PATTERN
from calipers.data.names import tokenize_name
from calipers.errors import InputError, format_plural, quote_value
from calipers.io.readers import read_file
from calipers.io.writers import unescape_formula
from calipers.review.edits import Edit, get_field_columns, validate_changes
from calipers.review.state import ReviewState

KEY_COLUMN = "review_key"
# A value of `KEY_COLUMN` has all that an import needs. Only a random sample has a seed and a fingerprint.
_REVIEW_KEY_PATTERN = re.compile(
    rf"(?P<row_key>\w+)-(?P<question>{QUESTION_PATTERN})(?:-(?P<seed>\d{{1,4300}})-(?P<fingerprint>\w+))?"
)
_MAX_LISTED_ERRORS = 10


class InvalidSheetError(InputError):
    """A review sheet has entries that cannot be saved."""


def _parse_edit(
    state: ReviewState,
    question: str,
    cells: Mapping[str, str],
    choices: list[str],
    resolve_fingerprint: Callable[[str | None], str | None],
) -> Edit:
    """Return the edit in one row's `cells`, which are keyed by field and `KEY_COLUMN`."""
    review_key = cells[KEY_COLUMN].lower()
    match = _REVIEW_KEY_PATTERN.fullmatch(review_key)
    if (
        not match
        or match["question"] != question
        or (index := state.annotation_index.find_row_index(match["row_key"])) is None
    ):
        raise InputError(f"The {KEY_COLUMN} {quote_value(review_key)} is not that of a row of this data.")
    fingerprint: str | None = match["fingerprint"]
    if question != CAUSE and (fingerprint := resolve_fingerprint(fingerprint)) is None:
        raise InputError("It was exported for other predictions than these.")
    values = {field: unescape_formula(text) for field, text in cells.items() if text and field != KEY_COLUMN}
    changes = validate_changes(state.evaluation.rows, question, values, choices)
    return Edit(index, changes, int(match["seed"]) if match["seed"] else None, fingerprint)


def _select_review_columns(
    frame: pl.DataFrame, path: str | os.PathLike[str], default_question: str
) -> tuple[str, pl.DataFrame]:
    """Return the question of the sheet `frame`, and the text of its `KEY_COLUMN` and of each field that it has."""
    # The data may have its own column "Note", so exact spellings sort last and take precedence.
    sorted_columns = sorted(frame, key=lambda series: series.name == "_".join(tokenize_name(series.name)))
    column_by_tokens = {tokenize_name(series.name): series for series in sorted_columns}
    if tokenize_name(KEY_COLUMN) not in column_by_tokens:
        raise InputError(
            f"{path} has no column {KEY_COLUMN!r}.",
            "Import a sheet that a review exported, with that column kept.",
            code="invalid_sheet",
            location=os.fspath(path),
        )
    review_keys = to_canonical_text(column_by_tokens[tokenize_name(KEY_COLUMN)])
    matches = (_REVIEW_KEY_PATTERN.fullmatch(key.lower()) for key in review_keys)
    question = next((match["question"] for match in matches if match), default_question)
    field_columns = get_field_columns(question)
    if tokenize_name(field_columns["answer"]) not in column_by_tokens:
        raise InvalidSheetError(
            f"{path} has no column {field_columns['answer']!r}.",
            "Restore that column's name.",
            code="invalid_sheet",
            location=os.fspath(path),
        )
    texts_by_field = {
        field: to_canonical_text(column_by_tokens[tokenize_name(name)])
        for field, name in field_columns.items()
        if tokenize_name(name) in column_by_tokens
    }
    return question, pl.DataFrame(texts_by_field | {KEY_COLUMN: review_keys})


def read_sheet(state: ReviewState, path: str | os.PathLike[str]) -> tuple[str, list[Edit]]:
    """Return the question of the sheet at `path`, and an edit of the non-empty fields of each filled row."""
    table = read_file(path, keep_na=True)
    question, review_columns = _select_review_columns(table.frame, path, state.question)
    choices = state.list_choices(question)

    @cache
    def resolve_fingerprint(fingerprint: str | None) -> str | None:
        """Return the current population fingerprint if the sheet's `fingerprint` matches it, else None."""
        if state.annotation_index.matches_fingerprint(question, fingerprint):
            return state.annotation_index.compute_fingerprint(question)
        return None

    edits: dict[int, Edit] = {}
    error_lines = []
    for sheet_row, cells in enumerate(review_columns.iter_rows(named=True)):
        if not any(text for field, text in cells.items() if field != KEY_COLUMN):
            continue
        try:
            edit = _parse_edit(state, question, cells, choices, resolve_fingerprint)
            if edits.setdefault(edit.row_index, edit) != edit:
                raise InputError("It repeats an earlier row with another verdict.", "Keep one of the two.")
        except InputError as error:
            error_lines.append(f"  {table.format_row_location(sheet_row)}: {error.command_line_message}")
    if error_lines:
        remedy_lines = [
            f"Correct {format_plural(len(error_lines), 'row')}, and import it again:",
            *error_lines[:_MAX_LISTED_ERRORS],
        ]
        if len(error_lines) > _MAX_LISTED_ERRORS:
            remedy_lines.append(f"  and {len(error_lines) - _MAX_LISTED_ERRORS:,} more")
        raise InvalidSheetError(
            f"Nothing was imported from {path}.",
            "\n".join(remedy_lines),
            code="invalid_sheet",
            location=os.fspath(path),
        )
    return question, list(edits.values())
