"""Read Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from typing import TYPE_CHECKING

import polars as pl

from calipers.data.parsing import cells
from calipers.data.table import Table
from calipers.errors import InputError, format_list, quote_value, suggest_closest_match
from calipers.io.readers import layout, limits, source

if TYPE_CHECKING:
    from fastexcel import ExcelReader

# Only cells past column Z, or past a million rows, can make a sheet exceed the size limit.
_DISTANT_CELL_REFERENCE = re.compile(rb""" r=["'](?:[A-Za-z]{2}|[A-Za-z]?+[0-9]{7})""")
# These two skip empty tags.
_DISTANT_COLUMN_REFERENCE = re.compile(rb""" r=["']([A-Za-z]{2,12})\w*+["'][^<>/]*+>""")
_ROW_REFERENCE = re.compile(rb""" r=["'](?:[A-Za-z]++(?=[0-9]{7}))?([0-9]{1,12})[0-9]*+["'][^<>/]*+>""")


def read_workbook(data: bytes, sheet: str | None, *, keep_na: bool) -> Table:
    """Read the table in `sheet`, or in the only sheet that has a table if `sheet` is None."""
    import fastexcel

    try:
        workbook = fastexcel.read_excel(_preprocess_archive(data) if data.startswith(source.ZIP_MAGIC) else data)
        sheet = _select_sheet(workbook, sheet)
        grid = _read_grid(workbook, sheet)
    except (fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        raise source.make_corrupt_file_error("Excel", error) from None
    grid = cells.strip_text_columns(grid)
    filled_indices = grid.select(pl.any_horizontal(False, pl.all().is_not_null())).to_series().arg_true().to_list()
    first_index = filled_indices[0] if filled_indices else 0
    head = [[cell or "" for cell in row] for row in grid.slice(first_index, layout.HEADER_SEARCH_ROWS).rows()]
    header_index = layout.find_header(head)
    row_numbers = [index + 1 for index in filled_indices if index >= first_index + header_index]

    def format_row_location(row: int) -> str:
        return f"row {row_numbers[row + 1]}"

    layout.check_header(head[header_index], head[header_index + 1 :], format_row_location)
    assumptions = [f"Read the sheet {quote_value(sheet)}."] if len(workbook.sheet_names) > 1 else []
    assumptions += layout.describe_skipped_rows(head[:header_index])
    raw_body = grid.slice(row_numbers[0])
    body = pl.DataFrame([_parse_float_column(column) for column in raw_body])
    return layout.build_table_from_grid(
        head[header_index],
        body,
        format_row_location,
        assumptions,
        keep_na=keep_na,
        prefers_point=True,
        read_raw_body=lambda: raw_body,
    )


def _preprocess_archive(data: bytes) -> bytes:
    """Check the size of each sheet, and retype error cells such as #DIV/0! as text, or they would be read as empty."""
    archive = source.open_zip(data)
    try:
        members = {name: archive.read(name) for name in archive.namelist()}
    except source.ZIP_ERRORS as error:
        raise source.make_corrupt_file_error("Excel", error) from None
    sheets = {name: xml for name, xml in members.items() if re.search(r"worksheets/[^/]*\.xml$", name)}
    for xml in filter(_DISTANT_CELL_REFERENCE.search, sheets.values()):
        _check_sheet_size(xml)
    if not any(b' t="e"' in xml for xml in sheets.values()):
        return data
    members |= {name: xml.replace(b' t="e"', b' t="str"') for name, xml in sheets.items()}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as output:
        for name, content in members.items():
            output.writestr(name, content)
    return buffer.getvalue()


def _check_sheet_size(xml: bytes) -> None:
    """Reject a sparse sheet: the parser allocates every cell up to the largest reference of a filled cell in `xml`."""
    column_names = {name.upper() for name in set(_DISTANT_COLUMN_REFERENCE.findall(xml))}
    column_count = max(
        (sum((letter - 64) * 26**i for i, letter in enumerate(name[::-1])) for name in column_names), default=26
    )
    row_count = max(map(int, _ROW_REFERENCE.findall(xml)), default=0)
    limits.check_span(
        row_count, column_count, xml.count(b"c>"), "Delete stray cells far from the table, or save it as CSV."
    )


def _select_sheet(workbook: ExcelReader, sheet: str | None) -> str:
    """Return `sheet` if it exists, or by default the only sheet of `workbook` that has a table."""
    names = workbook.sheet_names
    if sheet is not None:
        if sheet not in names:
            cause = f"it has no sheet {quote_value(sheet)}, only {format_list(names)}."
            raise InputError(
                cause, suggest_closest_match(sheet, names).lstrip() or None, code="unknown_sheet", option="sheet"
            )
        return sheet
    if len(names) > 1:
        widths = {name: workbook.load_sheet(name, header_row=None, n_rows=1).width for name in names}
        # If another sheet has a table, a sheet of one column is taken for comments.
        min_width = min(2, max(widths.values()))
        names = [name for name in names if widths[name] >= min_width] if min_width else names[:1]
    if len(names) != 1:
        remedy = "Choose one with --sheet."
        raise InputError(f"it has the sheets {format_list(names)}.", remedy, code="ambiguous_sheet", option="sheet")
    return names[0]


def _read_grid(workbook: ExcelReader, sheet: str) -> pl.DataFrame:
    """Return every cell of `sheet` as text, starting at its first row."""
    texts = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    numbers = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        # Read as text, numbers are rounded to nine decimals, and dates have a time of midnight.
        is_rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        columns.append(text.zip_with(~is_rounded, number.cast(pl.String)).str.strip_suffix(" 00:00:00"))
    return pl.DataFrame(columns)


def _parse_float_column(column: pl.Series) -> pl.Series:
    """Return `column` as floats if it is numeric and has a fraction: in a sheet, a point never separates thousands."""
    floats = column.cast(pl.Float64, strict=False)
    has_fractions = floats.null_count() == column.null_count() and column.str.contains(".", literal=True).any()
    return floats.fill_nan(None) if has_fractions else column
