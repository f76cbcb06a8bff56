"""Locate and validate the header and the data rows in a grid of cells from a text file or a sheet."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import polars as pl

from calipers.data.names import PREDICTION_TOKENS, SCORE_TOKENS, TRUTH_TOKENS, strip_role_tokens, tokenize_name
from calipers.data.parsing import cells
from calipers.data.table import Table
from calipers.errors import InputError, format_list, format_plural, quote_value
from calipers.io.readers import limits, source
from calipers.io.readers.columns import infer_column_types, is_plain_word

# The number of leading rows that are searched for the header.
HEADER_SEARCH_ROWS = 60
NO_ROWS_CODE = "no_rows"

_TOTAL_LABEL = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|mean|average|avg|overall|合計|合计|итого"
    r"|accuracy|r?mse|mae)( ?\(.*\)| general)? ?:?",
    re.IGNORECASE,
)
# These mark a summary only below a `_TOTAL_LABEL` row: Max is also a name.
_STATISTIC_LABEL = re.compile(
    r"(std\.? ?(dev)?|sd|standard deviation|variance|median|min(imum)?|max(imum)?|count|n) ?:?", re.IGNORECASE
)
_FOOTER_SEARCH_ROWS = 8
_NUMERIC_KINDS = ("integer", "real")
# Words that describe a column, in the descriptions and type names of a second header row.
_METADATA_WORDS = frozenset({"category", "categorical", "class", "factor", "name", "nominal", "str", "string", "text"})
# With fewer rows, a category that occurs once is no evidence of a header.
_MIN_ROWS_FOR_SINGLETONS = 30
_RENAMED_DUPLICATE = re.compile(r"(.+) \(column [0-9]+\)")

Row = Sequence[str]


def _make_no_rows_error() -> InputError:
    return InputError("it has no rows of data.", "Check the step that wrote it.", code=NO_ROWS_CODE)


def find_most_common[T: (int, str)](items: Iterable[T], default: T) -> T:
    """Return the mode of `items`, the largest if there are several, or `default` if there are no items."""
    counts = Counter(items)
    return max(counts, key=lambda item: (counts[item], item), default=default)


def get_filled_width(row: Row) -> int:
    """Return the number of cells in `row` up to its last non-empty one."""
    return next((i for i in range(len(row), 0, -1) if row[i - 1]), 0)


def find_header(rows: Sequence[Row]) -> int:
    """Return the index of the first of `rows` that is as wide as the table. Earlier ones are titles or metadata."""
    filled_indices = [i for i, row in enumerate(rows) if any(row)]
    if not filled_indices:
        raise source.make_empty_error()
    table_width = find_most_common((get_filled_width(rows[i]) for i in filled_indices[len(filled_indices) // 2 :]), 0)
    # A title of one cell is as wide as most rows if only the first column is full.
    if table_width == 1 and any(get_filled_width(rows[i]) > 1 for i in filled_indices[:2]):
        table_width = 2
    candidates = [i for i in filled_indices if get_filled_width(rows[i]) >= table_width]
    candidates = [i for i in candidates if not (rows[i][0].startswith("# ") or rows[i][0].endswith(":"))] or candidates
    # Above two columns, metadata such as "Model,forest" is followed by a blank row, and then by names above numbers.
    if table_width == 2:
        for i in candidates[1:10]:
            if not any(rows[i - 1]) and all(rows[i][:2]) and _count_names_above_numbers(rows[i], rows[i + 1 :]):
                return i
    # A title is never followed directly by data: that row is a header with too few names.
    preceding = [i for i in filled_indices if i < candidates[0]]
    return preceding[-1] if preceding and is_data_row(rows[candidates[0]], rows[candidates[0] + 1 :]) else candidates[0]


def _infer_column_kinds(rows: Sequence[Row], width: int) -> list[str]:
    """Return the most common cell kind in the first non-empty `rows`, for each of `width` columns."""
    head = [row for row in rows if any(row)][:8]
    kinds = ([cells.classify_cell(row[i]) for row in head if i < len(row)] for i in range(width))
    return [find_most_common((kind for kind in column if kind != "missing"), "missing") for column in kinds]


def _find_recurring_words(row: Row, following_rows: Sequence[Row]) -> list[bool]:
    """Return, for each word in `row`, whether it occurs in the same column of `following_rows`."""
    word_cells = [(i, cell) for i, cell in enumerate(row) if cells.classify_cell(cell) == "word"]
    return [any(i < len(other) and other[i] == cell for other in following_rows) for i, cell in word_cells]


def _count_names_above_numbers(row: Row, following_rows: Sequence[Row]) -> int:
    """Return the number of numeric columns that have a word in `row`, or 0 if any of its cells could be data."""
    if any(cells.classify_cell(cell) in _NUMERIC_KINDS for cell in row) or any(
        _find_recurring_words(row, following_rows)
    ):
        return 0
    pairs = zip(row, _infer_column_kinds(following_rows, len(row)), strict=True)
    # Spreadsheet errors such as #DIV/0! are values, not names.
    return sum(
        kind in _NUMERIC_KINDS and cells.classify_cell(cell) == "word" and cell[0] != "#" for cell, kind in pairs
    )


def is_data_row(row: Row, following_rows: Sequence[Row]) -> bool:
    """Return whether `row`, a candidate header, resembles `following_rows`. Class names such as 0, 1, 2 do not."""
    kinds = [cells.classify_cell(cell) for cell in row]
    is_recurring = _find_recurring_words(row, [other for other in following_rows if other != row])
    numbers = [cell for cell, kind in zip(row, kinds, strict=True) if kind in _NUMERIC_KINDS]
    if not numbers:
        return len(is_recurring) > 1 and all(is_recurring)
    counters = [[str(start + i) for i in range(len(numbers))] for start in (0, 1)]
    if not any(is_recurring) and numbers in counters and (len(numbers) > 1 or list(filter(None, row)) == ["0"]):
        return False
    pairs = zip(kinds, _infer_column_kinds(following_rows, len(row)), strict=True)
    return all(kind in (expected, "missing") or (kind, expected) == ("real", "integer") for kind, expected in pairs)


def check_header(header: Row, following_rows: Sequence[Row], format_row_location: Callable[[int], str]) -> None:
    """Reject a missing header or a header of two rows. For `format_row_location`, the header's index is -1."""
    limits.check_width(len(header))
    following_rows = [row for row in following_rows if any(row)]
    if not following_rows:
        raise _make_no_rows_error()
    if is_data_row(header, following_rows):
        raise InputError(
            f"{format_row_location(-1)} holds values ({format_list(header, 4)}) where the column names belong.",
            "Add a header that names every column.",
            code="missing_header",
            location=format_row_location(-1),
        )
    word_count = _count_names_above_numbers(following_rows[0], following_rows[1:])
    # One word among numbers may be a stray value, unless it is alone in its row or is written like a unit.
    filled_cells = [cell for cell in following_rows[0] if cell]
    is_only_cell = len(filled_cells) == 1 and len(header) > 1
    if word_count > 1 or (word_count and (is_only_cell or filled_cells[-1][0] in "([%")):
        raise InputError(
            f"{format_row_location(0)} has words above columns of numbers ({format_list(filled_cells, 4)}), "
            "like units or a second header row.",
            "Keep one header row and delete the other.",
            code="second_header",
            location=format_row_location(0),
        )


def describe_skipped_rows(rows: Sequence[Row]) -> list[str]:
    """Return an assumption that counts the non-empty `rows`. It omits their text, which often names a person."""
    count = sum(map(any, rows))
    return [f"Skipped {format_plural(count, 'row')} of titles or comments above the header."] if count else []


def name_columns(body: pl.DataFrame, header: Row) -> pl.DataFrame:
    """Return `body` with the names in `header`. An unnamed column is dropped if it is empty or is a row counter."""
    limits.check_width(len(header))
    columns: dict[str, pl.Series] = {}
    for i, (name, column) in enumerate(zip(_rename_duplicates(body, header), body, strict=True)):
        if not name or re.fullmatch(r"Unnamed: [0-9]+", name):
            if column.null_count() == len(column) or (not columns and _is_row_counter(column)):
                continue
            name = "index" if not columns and "index" not in header else f"column {i + 1}"
        if name in columns and not column.equals(columns[name]):
            raise InputError(
                f"column {i + 1} repeats the name {quote_value(name)}.",
                "Rename or delete one of the two.",
                code="duplicate_column",
                location=f"column {i + 1}",
            )
        limits.check_cells(name, column)
        columns[name] = column
    if not columns or body.is_empty():
        raise _make_no_rows_error()
    return pl.DataFrame(columns)


def _rename_duplicates(body: pl.DataFrame, header: Row) -> list[str]:
    """Append the column number to every use of a name that is repeated over different values.

    No column keeps the bare name, so an option that gives it is rejected. A name that only denotes a role, such as
    `prediction`, stays repeated.
    """
    names = list(header)
    for name, count in Counter(header).items():
        if count > 1 and name and (strip_role_tokens(name) or not tokenize_name(name)):
            indices = [i for i, other in enumerate(header) if other == name]
            if not all(body.to_series(i).equals(body.to_series(indices[0])) for i in indices[1:]):
                for i in indices:
                    names[i] = f"{name} (column {i + 1})"
    return names


def get_original_name(name: str) -> str:
    """Return the header's name for a column that `name_columns` may have renamed as a duplicate."""
    return match[1] if (match := _RENAMED_DUPLICATE.fullmatch(name)) else name


def _is_row_counter(column: pl.Series) -> bool:
    if column.dtype != pl.String and not column.dtype.is_integer():
        return False
    values = column.cast(pl.Int64, strict=False)
    return values[0] in (0, 1) and values.equals(pl.int_range(values[0], values[0] + len(values), eager=True))


def build_table_from_grid(
    header: Row,
    body: pl.DataFrame,
    format_row_location: Callable[[int], str],
    assumptions: list[str],
    *,
    keep_na: bool,
    prefers_point: bool,
    read_raw_body: Callable[[], pl.DataFrame],
) -> Table:
    """Return the typed table for `header` and `body`, the stripped rows below it.

    `read_raw_body` returns `body` with every column as text. `prefers_point` favours a decimal point over a comma.
    """
    keep_mask, raw_names = None, body.columns
    if all(column.has_nulls() for column in body):
        keep_mask = body.select(~pl.all_horizontal(pl.all().is_null())).to_series()
        body = body.filter(keep_mask)
    if body.height > 1:
        _check_repeated_header(header, body, format_row_location)
        _check_second_header(header, body, format_row_location)
        _check_labelled_summary_row(body, format_row_location)
    header = [header[0].removeprefix("# "), *header[1:]]  # as numpy.savetxt writes it
    names = _rename_duplicates(body, header)

    def read_raw_column(name: str) -> pl.Series | None:
        raw_column = read_raw_body()[raw_names[names.index(name)]] if name in names else None
        return raw_column if raw_column is None or keep_mask is None else raw_column.filter(keep_mask)

    if renamed := [new for old, new in zip(header, names, strict=True) if old != new]:
        assumptions = [*assumptions, f"Renamed columns that share a name: {format_list(renamed)}."]
    table = Table(
        name_columns(body, names),
        is_from_text=True,
        format_row_location=format_row_location,
        assumptions=tuple(assumptions),
        read_raw_column=read_raw_column,
    )
    table = infer_column_types(table, keep_na=keep_na, prefers_point=prefers_point)
    _check_unlabelled_summary_row(table.frame, format_row_location)
    return table


def _check_second_header(header: Row, body: pl.DataFrame, format_row_location: Callable[[int], str]) -> None:
    """Reject a first row of units or descriptions above categorical columns.

    Such a row has only words, and none occurs again in any column. A rare class can have that property too, so
    either a cell must read like metadata, or the row must hold all the categories that occur once, and several.
    """
    first_row = {i: cell for i, cell in enumerate(body.row(0)) if cell is not None}
    if not all(isinstance(cell, str) and is_plain_word(cell) for cell in first_row.values()):
        return
    values, remaining_rows = set(first_row.values()), body.slice(1)
    is_recurring = pl.any_horizontal(pl.col(pl.String).is_in(list(values))).any()
    if any(rows.select(is_recurring).item() for rows in (remaining_rows.head(HEADER_SEARCH_ROWS), remaining_rows)):
        return
    columns = {i: remaining_rows.to_series(i).drop_nulls() for i in first_row}
    categorical = {i: first_row[i] for i, column in columns.items() if 0 < column.n_unique() <= len(column) / 2}
    has_only_singletons = (
        len(set(categorical.values())) > 1
        and remaining_rows.height >= _MIN_ROWS_FOR_SINGLETONS
        and not any(columns[i].is_unique().any() for i in categorical)
    )
    if has_only_singletons or any(_is_metadata(cell, header[i], columns[i]) for i, cell in categorical.items()):
        raise InputError(
            f"{format_row_location(0)} has words that occur nowhere else "
            f"({format_list(first_row.values(), 4)}), like units or a second header row.",
            "Delete that row. If it is data, move it below another row.",
            code="second_header",
            location=format_row_location(0),
        )


def _is_metadata(cell: str, column_name: str, column: pl.Series) -> bool:
    """Return whether `cell` is bracketed like a unit or has header vocabulary, unlike the values of `column`."""
    distinct_values = column.unique(maintain_order=True).head(HEADER_SEARCH_ROWS).to_list()
    if cell[0] in "([<" and cell[-1] in ")]>":
        return not any(value[0] == cell[0] for value in distinct_values)
    vocabulary = _METADATA_WORDS | TRUTH_TOKENS | PREDICTION_TOKENS | SCORE_TOKENS | set(tokenize_name(column_name))
    cell_tokens = {token for token in tokenize_name(cell) if len(token) > 1}
    value_tokens = {token for value in distinct_values for token in tokenize_name(value)}
    return not vocabulary.isdisjoint(cell_tokens - value_tokens)


def _check_repeated_header(header: Row, body: pl.DataFrame, format_row_location: Callable[[int], str]) -> None:
    """Reject a row of `body` that equals `header`, as in concatenated files."""
    named_columns = [(name, column) for name, column in zip(header, body, strict=True) if name]
    if len(named_columns) < 2 or any(column.dtype != pl.String for _, column in named_columns):
        return
    if not any(cells.classify_cell(name) == "word" for name, _ in named_columns):
        return
    matches = pl.DataFrame([column == name for name, column in named_columns])
    is_header = matches.select(pl.all_horizontal("*")).to_series()
    if is_header.any():
        location = format_row_location(is_header.arg_true()[0])
        raise InputError(f"{location} repeats the header.", "Delete that row.", code="second_header", location=location)


def _make_summary_row_error(location: str, detail: str) -> InputError:
    return InputError(
        f"{location} is a summary row {detail}.", "Delete that row.", code="summary_row", location=location
    )


def _check_labelled_summary_row(body: pl.DataFrame, format_row_location: Callable[[int], str]) -> None:
    """Reject a row at the end of `body` whose only word is a label such as Total or Mean."""
    if body.width < 2:
        return
    for row in range(body.height - 1, -1, -1)[:_FOOTER_SEARCH_ROWS]:
        filled_cells = [
            (column, str(cell)) for column, cell in zip(body, body.row(row), strict=True) if cell is not None
        ]
        labels = [(column, cell) for column, cell in filled_cells if cells.classify_cell(cell) == "word"]
        if len(labels) != 1:
            return
        column, label = labels[0]
        if _TOTAL_LABEL.fullmatch(label) and (column == label).sum() == 1:
            raise _make_summary_row_error(format_row_location(row), f"({quote_value(label)})")
        if not _STATISTIC_LABEL.fullmatch(label):
            return


def _check_unlabelled_summary_row(frame: pl.DataFrame, format_row_location: Callable[[int], str]) -> None:
    """Reject a last row of `frame` that has only the sums of the rows above."""
    filled_cells = [(column, cell) for column, cell in zip(frame, frame.row(-1), strict=True) if cell is not None]
    has_empty_cells = len(filled_cells) < frame.width

    def is_column_sum(column: pl.Series, cell: float) -> bool:
        if not column.dtype.is_numeric():
            return False
        # Without empty cells to distinguish the row, more evidence is needed to exclude a coincidence.
        if not has_empty_cells and not (len(filled_cells) > 1 and (column.tail(11) < cell).sum() == 10):
            return False
        nonzero_count = (column != 0).sum()
        return nonzero_count > (3 if has_empty_cells else 10) and math.isclose(column.cast(pl.Float64).sum(), 2 * cell)

    if filled_cells and all(is_column_sum(column, cell) for column, cell in filled_cells):
        raise _make_summary_row_error(format_row_location(frame.height - 1), "of sums")
