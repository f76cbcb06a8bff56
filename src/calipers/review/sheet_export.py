"""Write a review's sample, or its corrections, as a CSV or Excel sheet."""

import csv
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from calipers.analysis.losses import compute_row_confidence
from calipers.annotations.keys import format_key, to_canonical_text
from calipers.annotations.questions import DEFAULT_SCALE
from calipers.annotations.store import read_store
from calipers.data.binary_cells import summarize_binary
from calipers.errors import InputError, quote_value
from calipers.io.output import write_atomically
from calipers.io.writers import escape_formula
from calipers.review.edits import get_annotation_fields, get_field_columns
from calipers.review.sheet_import import KEY_COLUMN, InvalidSheetError, read_sheet
from calipers.review.state import ReviewState

# Excel's limits.
_MAX_CELL_CHARACTERS = 32_767
_MAX_DROPDOWN_CHARACTERS = 255
_MAX_EXACT_INTEGER = 1e15

type Grid = Sequence[Sequence[str | float | None]]  # rows of cells, the header first


def _encode_csv(grid: Grid) -> bytes:
    buffer = io.StringIO()
    # Text is quoted, so that a spreadsheet that splits at semicolons or tabs cannot start a cell inside it.
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in grid)
    return buffer.getvalue().encode("utf-8-sig")


def _encode_xlsx(grid: Grid, question: str | None, choices: list[str]) -> bytes:
    """Return `grid` as a workbook. With a `question`, its fields are highlighted, and `choices` form a dropdown."""
    import xlsxwriter

    field_columns = {} if question is None else get_field_columns(question)
    dropdown_choices = [choice for choice in choices if not re.search('[,"]', choice)]
    has_dropdown = 0 < len(",".join(dropdown_choices)) <= _MAX_DROPDOWN_CHARACTERS
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True, "nan_inf_to_errors": True}) as workbook:
        worksheet = workbook.add_worksheet("Review")
        header_format = workbook.add_format({"bold": True, "bottom": 1})
        data_format = workbook.add_format({"text_wrap": True, "valign": "top"})
        field_format = workbook.add_format(
            {"text_wrap": True, "valign": "top", "num_format": "@", "bg_color": "#FFF8DC"}
        )
        for column_index, (name, *cells) in enumerate(zip(*grid, strict=True)):
            is_editable = name in field_columns.values()
            text_width = max(18 if is_editable else 0, *(len(str(cell)) for cell in (name, *cells)))
            worksheet.set_column(column_index, column_index, min(text_width + 4, 60))
            worksheet.write_string(0, column_index, name, header_format)
            cell_format = field_format if is_editable else data_format
            for row_index, cell in enumerate(cells, 1):
                if isinstance(cell, str):
                    worksheet.write_string(row_index, column_index, cell[:_MAX_CELL_CHARACTERS], cell_format)
                else:
                    worksheet.write(row_index, column_index, cell, cell_format)
            if has_dropdown and name == field_columns.get("answer"):
                validation = {"validate": "list", "source": dropdown_choices, "show_error": False}
                worksheet.data_validation(1, column_index, len(cells), column_index, validation)
        worksheet.freeze_panes(1, 0)
        worksheet.autofilter(0, 0, len(grid) - 1, len(grid[0]) - 1)
    return buffer.getvalue()


def _convert_to_cells(series: pl.Series) -> list[str | float | None]:
    """Return the values of `series` as numbers if a spreadsheet can represent them all, else as text."""
    has_exact_integers = series.dtype.is_integer() and series.cast(pl.Float64).abs().lt(_MAX_EXACT_INTEGER).all()
    if has_exact_integers or (series.dtype.is_float() and series.is_finite().all()):
        return series.to_list()
    return [text or None for text in to_canonical_text(summarize_binary(series))]


def _has_unimported_entries(state: ReviewState, path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a review sheet with an entry that the store has never contained."""
    try:
        question, edits = read_sheet(state, path)
    except InvalidSheetError:
        return True
    except InputError:  # not a review sheet
        return False
    saved_entries = {
        (annotation.key, field, value)
        for annotation in read_store(state.path).annotations
        if annotation.question == question
        for field, value in get_annotation_fields(annotation).items()
    }
    return not saved_entries.issuperset(
        (format_key(state.annotation_index.keys[edit.row_index]), field, value)
        for edit in edits
        for field, value in edit.changes.items()
    )


def write_sheet(
    state: ReviewState, table: pl.DataFrame, path: str | os.PathLike[str], question: str | None = None
) -> None:
    """Write `table`, unless `path` is a sheet with unimported entries. `question` selects the editable columns."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".xlsx"):
        raise InputError(
            f"Cannot infer a format from the name {quote_value(os.fspath(path))}.",
            "End it in .csv or .xlsx.",
            code="unknown_format",
            location=os.fspath(path),
        )
    if os.path.isfile(path) and _has_unimported_entries(state, path):
        raise InputError(
            f"{path} contains verdicts that were not imported.",
            "Import it first, or choose another name.",
            code="unimported_sheet",
            location=os.fspath(path),
        )
    grid: Grid = [table.columns, *zip(*map(_convert_to_cells, table), strict=True)]
    content = _encode_csv(grid) if suffix == ".csv" else _encode_xlsx(grid, question, state.list_choices())
    write_atomically(path, content, state.input_paths)


def _format_instructions(state: ReviewState) -> str | None:
    """Return the rating instructions for a sheet, or None if they are the default."""
    if (scale := state.scale) is None or (scale == DEFAULT_SCALE and not state.criterion):
        return None
    if scale.pairwise:
        first, second = map(quote_value, state.judged_columns) if state.judged_columns else ("--prediction", "--versus")
        question = f"Which is better: first ({first}), second ({second}) or tie?"
    else:
        question = f"Rate from {scale.lowest} (worst) to {scale.highest} (best)."
    return f"{question} {state.criterion or ''}".strip()


def export_review_sheet(state: ReviewState, path: str | os.PathLike[str]) -> None:
    """Write the sample of `state` to `path`, with its current annotations and a last column `KEY_COLUMN`."""
    row_indices, key_suffix = state.sample_indices, state.question
    if state.population_fingerprint is not None:
        key_suffix += f"-{state.seed}-{state.population_fingerprint}"
    review_keys = pl.Series([f"{format_key(key)}-{key_suffix}" for key in state.annotation_index.keys[row_indices]])
    confidence = compute_row_confidence(state.evaluation.rows)
    extra_columns = {
        KEY_COLUMN: review_keys,
        "confidence": None if confidence is None else confidence[row_indices].round(3),
    }
    if instructions := _format_instructions(state):
        extra_columns["review_question"] = pl.repeat(instructions, len(row_indices), eager=True)
    table = state.build_annotated_table(row_indices, state.get_latest_annotations(), **extra_columns)
    field_names = get_field_columns(state.question).values()
    hidden_names = {f"{name}_input" if name in field_names else name for name in state.hidden_columns}
    visible_names = [name for name in table.columns if name != KEY_COLUMN and name not in hidden_names]
    write_sheet(state, table[[*visible_names, KEY_COLUMN]], path, state.question)
