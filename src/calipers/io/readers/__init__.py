"""Read a table from a file in any supported format, tolerating common irregularities."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl

from calipers.data.parsing.dates import has_ambiguous_dates
from calipers.data.table import Table
from calipers.errors import InputError
from calipers.io.readers import binary, columns, delimited, records, source, workbook
from calipers.io.readers.urls import is_url, redact_url

__all__ = ["has_ambiguous_dates", "read_file", "read_lines"]

_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')


def read_file(path: str | os.PathLike[str], *, sheet: str | None = None, keep_na: bool = False) -> Table:
    """Read a local file, or standard input for "-", into typed columns.

    `sheet` selects a workbook's sheet. `keep_na` keeps tokens such as NA among integers or booleans as text.
    """
    with _resolve_local_path(path) as local_path:
        suffix = Path(local_path.name.lower().removesuffix(".gz")).suffix if local_path else ""
        table = read_data(source.read_bytes(local_path), suffix, sheet, keep_na)
        formats = columns.infer_formats(table.profiles)
        assumptions = (*table.assumptions, *columns.describe_formats(formats))
        return replace(columns.apply_formats(table, formats), path=local_path, assumptions=assumptions, profiles={})


def read_lines(path: str | os.PathLike[str]) -> Table:
    """Read plain text with one segment per line and no header, as the column `text`. Empty lines are kept."""
    with _resolve_local_path(path) as local_path:
        text, assumptions = source.decode_text(source.read_bytes(local_path), keep_inner_cr=True)
    frame = pl.DataFrame({"text": [line.strip() for line in text.removesuffix("\n").split("\n")]})
    return Table(
        frame,
        local_path,
        is_from_text=True,
        format_row_location=lambda row: f"line {row + 1}",
        assumptions=tuple(assumptions),
    )


@contextmanager
def _resolve_local_path(path: str | os.PathLike[str]) -> Iterator[Path | None]:
    """Yield `path` as a local path, or None for standard input, and prefix any InputError with its name."""
    name = os.fspath(path)
    with source.prefix_errors("standard input" if name == "-" else redact_url(name)):
        if is_url(name):
            raise InputError(
                "there is no such local file.", "This input cannot be a URL: download it.", code="file_not_found"
            )
        yield None if name == "-" else Path(os.path.expanduser(name))


def read_data(data: bytes, suffix: str, sheet: str | None, keep_na: bool, line_offset: int = 0) -> Table:
    """Parse a file's content. The caller must pass the result to `columns.apply_formats`.

    `line_offset` is added to line numbers, for a chunk of a larger file.
    """
    # The content takes precedence over `suffix`: standard input has none, and many .xls files are text.
    members = source.open_zip(data).namelist() if data.startswith(source.ZIP_MAGIC) else []
    is_npz = any(member.endswith(".npy") for member in members)
    if (members and not is_npz) or data.startswith(_XLS_MAGIC):
        return workbook.read_workbook(data, sheet, keep_na=keep_na)
    if sheet is not None:
        raise InputError(
            "it is not a workbook, so it has no sheets.", "Leave out --sheet.", code="unknown_sheet", option="sheet"
        )
    if is_npz or data.startswith(b"\x93NUMPY") or suffix in (".npy", ".npz"):
        return binary.read_numpy(data)
    if data.startswith(b"PAR1\x15") or suffix in (".parquet", ".pq"):
        return binary.read_columnar(data, "Parquet", pl.read_parquet)
    if data.startswith(binary.ARROW_STREAM_MARKER):
        return binary.read_arrow_stream(data)
    if data.startswith(b"ARROW1\0") or suffix in (".arrow", ".feather", ".ipc"):
        return binary.read_columnar(data, "Arrow", pl.read_ipc)
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(data):
        return records.read_json(data, keep_na=keep_na, line_offset=line_offset)
    separator = "\t" if suffix in (".tsv", ".tab") else ","
    return delimited.read_delimited(data, separator, keep_na=keep_na, line_offset=line_offset)
