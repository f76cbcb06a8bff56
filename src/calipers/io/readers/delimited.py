"""Read CSV, TSV and other delimited text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import Literal

import polars as pl

from calipers.data.parsing import cells
from calipers.data.table import Table
from calipers.errors import InputError, format_list, format_plural
from calipers.io.readers import layout, limits, source

SEPARATORS = ",;\t|"
# A number whose point cannot be a thousands separator, unlike that of 1.234.
_UNAMBIGUOUS_FLOAT = re.compile(r"-?(0\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,}))([eE][-+]?[0-9]+)?")

type Record = tuple[int, list[str]]  # a row's first line number, and its stripped cells
type RecordReader = Callable[[], Iterator[Record]]


def read_delimited(data: bytes, separator: str, *, keep_na: bool, line_offset: int = 0) -> Table:
    """Read delimited text. `separator`, which the file's suffix implies, is tried before the dialect is detected."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_BYTES))
    if table := _read_regular_table(data, separator, [], keep_na, line_offset):
        return table
    text, assumptions = source.decode_text(data, line_offset)
    if directive := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):
        # The directive's line feed stays, to preserve the line numbers.
        separator, has_quoting, text = directive[1], True, text[directive.end() - 1 :]
    else:
        separator, has_quoting = _detect_dialect(text)
    if has_quoting and (table := _read_regular_table(text.encode(), separator, assumptions, keep_na, line_offset)):
        return table
    return _read_irregular_table(
        lambda: _iterate_records(io.StringIO(text), separator, line_offset, has_quoting),
        separator,
        assumptions,
        keep_na,
    )


def _detect_dialect(text: str) -> tuple[str, bool]:
    """Return the separator of `text`, and whether quotes enclose cells. In tab-separated text they often do not."""
    from clevercsv import Sniffer

    lines = io.StringIO(text[:30_000].replace("\0", ""))
    head = "".join(islice(filter(str.strip, lines), layout.HEADER_SEARCH_ROWS))
    dialect = Sniffer().sniff(head, delimiters=SEPARATORS)
    if dialect is None:
        raise InputError(
            "its separator is ambiguous.",
            "Name it in a first line such as sep=; or save as CSV.",
            code="ambiguous_separator",
        )
    has_literal_quotes = dialect.delimiter == "\t" and '"' in head and not dialect.quotechar
    return dialect.delimiter or ",", not has_literal_quotes


def _iterate_records(
    lines: Iterable[str], separator: str, line_offset: int, has_quoting: bool = True
) -> Iterator[Record]:
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    line_number = 1 + line_offset
    try:
        for row in reader:
            yield line_number, [cells.strip_cell(cell) for cell in row]
            line_number = reader.line_num + 1 + line_offset
    except csv.Error as error:
        location = f"line {line_number}"
        if "field limit" in str(error):
            raise InputError(
                f"{location} starts a cell longer than the limit of {limits.MAX_CELL_BYTES:,} bytes.",
                "Shorten it, or close the quotation mark that opens it.",
                code="limit_exceeded",
                location=location,
            ) from None
        raise InputError(
            f"{location} has a stray quotation mark ({error}).",
            'Enclose the cell in quotation marks and double those within it: "5"" disk".',
            code="invalid_quoting",
            location=location,
        ) from None


def _make_line_locator(read_records: RecordReader, header_index: int) -> Callable[[int], str]:
    """Return a function from a data row's index to its location. The first call parses the text again."""

    @cache
    def find_line_numbers() -> list[int]:
        return [line_number for line_number, row in islice(read_records(), header_index, None) if any(row)]

    return lambda row: f"line {find_line_numbers()[row + 1]}"


def _read_regular_table(
    data: bytes, separator: str, assumptions: list[str], keep_na: bool, line_offset: int
) -> Table | None:
    """Parse `data` with Polars if it is UTF-8 with the header first and no ragged row; otherwise return None."""

    def read_records() -> Iterator[Record]:
        return _iterate_records(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig"), separator, line_offset)

    try:
        head = [row for _, row in islice(read_records(), layout.HEADER_SEARCH_ROWS)]
    except UnicodeDecodeError, InputError:
        return None
    header, *first_rows = head or [[]]
    # A header of one cell may be a title above a table that has another separator.
    characters = set("".join(header if len(header) > 1 else chain(*head)))
    if not any(header) or not separator.isascii() or characters & (set(SEPARATORS + "\0") - {separator}):
        return None
    if any(len(row) != len(header) for row in first_rows if row) or layout.find_header(head):
        return None
    format_row_location = _make_line_locator(read_records, 0)
    limits.check_width(len(header))
    is_float = [any(_UNAMBIGUOUS_FLOAT.fullmatch(row[i]) for row in first_rows if row) for i in range(len(header))]
    body = _parse_body(data, separator, is_float)
    if body is None and any(is_float):
        body = _parse_body(data, separator, [False] * len(header))
    if body is None or not _is_parsed_correctly(body, data, separator, header):
        return None
    layout.check_header(header, first_rows, format_row_location)
    body = cells.strip_text_columns(body.fill_nan(None))

    @cache
    def read_raw_body() -> pl.DataFrame:
        raw_body = _parse_body(data, separator, [False] * len(header))
        assert raw_body is not None  # cells that parsed as floats also parse as strings
        return cells.strip_text_columns(raw_body)

    return layout.build_table_from_grid(
        header,
        body,
        format_row_location,
        assumptions,
        keep_na=keep_na,
        prefers_point=separator == ",",
        read_raw_body=read_raw_body,
    )


def _parse_body(data: bytes, separator: str, is_float: list[bool]) -> pl.DataFrame | None:
    """Return the rows after the header, with Float64 columns where `is_float` is set, or None on a parse error."""
    # Integers are read as strings, because the parser would read a later 007 as 7.
    schema = {f"c{i}": pl.Float64 if is_float[i] else pl.String for i in range(len(is_float))}
    if data.endswith((b"\n\n", b"\n\r\n")):
        data = data.rstrip(b"\r\n")
    try:
        return pl.read_csv(data, separator=separator, schema=schema, has_header=False, skip_rows=1)
    except pl.exceptions.PolarsError:
        return None


def _is_parsed_correctly(body: pl.DataFrame, data: bytes, separator: str, header: list[str]) -> bool:
    """Return whether `body` matches `data`. Polars pads short rows, and keeps quotes that follow a space."""
    needs_text_check = b'"' in data or body.width == 1
    text_columns = [column for column in body if needs_text_check and column.dtype == pl.String]
    if body.is_empty() or any(column.str.contains('^ +"|\r').any() for column in text_columns):
        return False
    if not body[:, -1].has_nulls():
        return True
    quoted_count = sum(int(column.str.count_matches(separator, literal=True).sum()) for column in text_columns)
    separator_count = data.count(separator.encode()) - quoted_count - "".join(header).count(separator)
    return separator_count == (body.width - 1) * (body.height + 1)


def _read_irregular_table(read_records: RecordReader, separator: str, assumptions: list[str], keep_na: bool) -> Table:
    """Parse with the `csv` module, which allows titles above the header, blank rows and trailing separators."""
    rows = [row for _, row in read_records()]
    first_index = next((i for i, row in enumerate(rows) if any(row)), 0)
    header_index = first_index + layout.find_header(rows[first_index : first_index + layout.HEADER_SEARCH_ROWS])
    header, body = rows[header_index], [row for row in rows[header_index + 1 :] if any(row)]
    if body and _has_row_names(header, body):
        header = ["", *header]
    format_row_location = _make_line_locator(read_records, header_index)
    layout.check_header(header, body[: layout.HEADER_SEARCH_ROWS], format_row_location)
    _check_row_lengths(header, body, separator, format_row_location)
    header = header[: min(map(len, [header, *body]))]
    frame = pl.DataFrame([pl.Series(f"c{i}", [row[i] or None for row in body], pl.String) for i in range(len(header))])
    return layout.build_table_from_grid(
        header,
        frame,
        format_row_location,
        assumptions + layout.describe_skipped_rows(rows[:header_index]),
        keep_na=keep_na,
        prefers_point=separator == ",",
        read_raw_body=lambda: frame,
    )


def _has_row_names(header: list[str], body: list[list[str]]) -> bool:
    """Return whether each row of `body` starts with a row number that has no header cell, as R's write.table writes."""
    is_numbered = all(len(row) == len(header) + 1 and row[0] == str(i) for i, row in enumerate(body, 1))
    return is_numbered and any(row[-1] for row in body)


def _check_row_lengths(
    header: list[str], body: list[list[str]], separator: str, format_row_location: Callable[[int], str]
) -> None:
    """Reject a ragged row of `body`. Trailing separators in `header`, or in most rows, are allowed."""
    header_width = layout.get_filled_width(header)
    valid_lengths = (len(header), layout.find_most_common(map(len, body), 0), header_width)
    min_length = min(map(len, [header, *body]))
    for index, row in enumerate(body):
        if len(row) < header_width or len(row) not in valid_lengths or any(row[max(header_width, min_length) :]):
            location = format_row_location(index)
            remedy = "Complete it" if len(row) < header_width else f"Put quotes around a cell that holds {separator!r}"
            raise InputError(
                f"{location} has {format_plural(len(row), 'cell')} ({format_list(row, 6)}) "
                f"but the header has {header_width}.",
                f"{remedy}, or delete the row.",
                code="ragged_row",
                location=location,
            )
