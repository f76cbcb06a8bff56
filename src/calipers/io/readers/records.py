"""Read JSON Lines, JSON arrays of records, and JSON objects of columns."""

import json
import re
from collections.abc import Callable, Mapping, Sequence

import polars as pl

from calipers.data.parsing import cells
from calipers.data.table import Table
from calipers.errors import InputError, format_list, quote_value
from calipers.io.readers import layout, limits, source
from calipers.io.readers.columns import infer_column_types

_NON_BRACKET_BYTES = bytes(set(range(256)) - set(b"[{\n"))
_OBJECT_KEY = re.compile(rb'"[^"\\]*":')
_WHITESPACE = re.compile(r"\s*")
_LAYOUT_REMEDY = 'Write records, such as {"truth": 1, "score": 0.9}, or columns, such as {"truth": [1, 0]}.'

type JsonValue = bool | int | float | str | Sequence[JsonValue] | Mapping[str, JsonValue] | None
type JsonColumns = Mapping[str, Sequence[JsonValue]]


def _format_record_location(row: int) -> str:
    return f"record {row + 1}"


def _make_nesting_error() -> InputError:
    cause = f"it nests lists or objects more than {limits.MAX_NESTING_DEPTH} deep."
    return InputError(cause, "Flatten the records.", code="limit_exceeded")


def read_json(data: bytes, *, keep_na: bool, line_offset: int = 0) -> Table:
    """Read any supported JSON layout. `line_offset` is added to line numbers, for a chunk of a larger file."""
    assumptions: list[str] = []
    frame = _read_strict_json_lines(data)
    format_row_location = _make_line_locator(data, line_offset)
    if frame is None:
        text, assumptions = source.decode_text(data, line_offset)
        documents, offsets = _decode_documents(text, line_offset)
        is_json_lines = len(documents) != 1 or line_offset > 0

        def format_row_location(row: int) -> str:
            if not is_json_lines:
                return _format_record_location(row)
            line = text.count("\n", 0, offsets[row]) + 1 + line_offset
            return f"line {line}"

        columns = (
            _transpose_records(documents, format_row_location) if is_json_lines else _extract_columns(documents[0])
        )
        limits.check_width(len(columns))
        frame = pl.DataFrame([_build_series(f"c{i}", name, column) for i, (name, column) in enumerate(columns.items())])
        header = [name.encode(errors="replace").decode() for name in columns]
    else:
        header = frame.columns
    frame = layout.name_columns(frame, [cells.strip_cell(name) for name in header])
    frame = cells.strip_text_columns(frame.with_columns(pl.col(pl.Null, pl.Int128, pl.UInt64).cast(pl.String)))
    table = Table(
        frame,
        format_row_location=format_row_location,
        assumptions=tuple(assumptions),
        read_raw_column=lambda name: frame.get_column(name, default=None),
        is_sparse=True,
    )
    return infer_column_types(table, keep_na=keep_na, prefers_point=True, is_machine_written=True)


def _read_strict_json_lines(data: bytes) -> pl.DataFrame | None:
    """Parse `data` with Polars if it is strict JSON Lines with at least two records; otherwise return None."""
    # The Polars parser is recursive, so a deeply nested line would crash the process.
    brackets = data.translate(bytes.maketrans(b"{", b"["), _NON_BRACKET_BYTES)
    if not re.match(rb"\{.*\}\r?\n\{", data) or b"[" * limits.MAX_NESTING_DEPTH in brackets or _has_dynamic_keys(data):
        return None
    try:
        return pl.read_ndjson(data, infer_schema_length=None)
    except pl.exceptions.PolarsError:
        return None


def _has_dynamic_keys(lines: bytes) -> bool:
    """Return whether the keys in `lines` are data, such as tokens or ids. Polars would make a column of each."""
    head = lines[: 2**17]
    keys = _OBJECT_KEY.findall(head)
    return len(set(keys)) > max(100, limits.MAX_SPARSITY_RATIO * len(keys) // (head.count(b"\n") + 1))


def _make_line_locator(data: bytes, line_offset: int) -> Callable[[int], str]:
    """Return a function from a row index to its location in `data`, which has one record per non-blank line."""

    def format_line_location(row: int) -> str:
        line_numbers = [number for number, line in enumerate(data.splitlines(), 1 + line_offset) if line.strip()]
        return f"line {line_numbers[row]}"

    return format_line_location


def _decode_documents(text: str, line_offset: int) -> tuple[list[JsonValue], list[int]]:
    """Return the consecutive JSON values in `text`, and the offset at which each offsets."""
    decoder = json.JSONDecoder(object_pairs_hook=_build_object)
    documents, offsets, end = [], [], 0
    try:
        while (start := _skip_whitespace(text, end)) < len(text):
            document, end = decoder.raw_decode(text, start)
            documents.append(document)
            offsets.append(start)
    except json.JSONDecodeError as error:
        context = quote_value(text[max(error.pos - 20, start) : error.pos + 20])
        raise InputError(
            f"line {error.lineno + line_offset}, character {error.colno} is not valid JSON "
            f"({error.msg}) near {context}.",
            "Correct it, or write the file again if it was truncated.",
            code="invalid_json",
            location=f"line {error.lineno + line_offset}",
        ) from None
    except RecursionError:
        raise _make_nesting_error() from None
    except InputError:
        raise
    except ValueError:
        raise InputError(
            "it has a number with thousands of digits.", "Write that number as a string.", code="limit_exceeded"
        ) from None
    return documents, offsets


def _skip_whitespace(text: str, start: int) -> int:
    match = _WHITESPACE.match(text, start)
    return match.end() if match else start


def _build_object(pairs: list[tuple[str, JsonValue]]) -> dict[str, JsonValue]:
    """Return `pairs` as a dict, or raise InputError if a key is repeated."""
    record = dict(pairs)
    if len(record) < len(pairs):
        raise InputError(
            f"an object repeats a key, among {format_list(key for key, _ in pairs)}.",
            "Rename one.",
            code="duplicate_column",
        )
    return record


def _transpose_records(records: Sequence[JsonValue], format_row_location: Callable[[int], str]) -> JsonColumns:
    """Return `records` as columns, with None for an absent key."""
    objects = []
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            location = format_row_location(row)
            raise InputError(
                f"{location} is not an object with named fields.",
                _LAYOUT_REMEDY,
                code="invalid_shape",
                location=location,
            )
        objects.append(record)
    names = dict.fromkeys(name for record in objects for name in record)
    limits.check_width(len(names))
    limits.check_span(len(objects), len(names), sum(map(len, objects)), _LAYOUT_REMEDY)
    return {name: [record.get(name) for record in objects] for name in names}


def _extract_columns(document: JsonValue) -> JsonColumns:
    """Return the columns of a file that is a single JSON `document`."""
    if isinstance(document, list):
        return _transpose_records(document, _format_record_location)
    if not isinstance(document, dict):
        raise InputError("it holds a single value.", _LAYOUT_REMEDY, code="invalid_shape")
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    if {"columns", "data"} <= lists.keys():  # pandas' "split" layout
        names = [str(name) for name in lists["columns"]]
        if all(isinstance(row, list) and len(row) == len(names) for row in lists["data"]):
            return _extract_columns([_build_object(list(zip(names, row, strict=True))) for row in lists["data"]])
    if len(lists) == 1 and all(isinstance(record, dict) for rows in lists.values() for record in rows):
        return _extract_columns(*lists.values())  # records under one key, next to metadata
    if len(lists) == len(document):
        if len({len(column) for column in lists.values()}) > 1:
            lengths = format_list(f"{name}: {len(column)}" for name, column in lists.items())
            raise InputError(
                f"its columns differ in length ({lengths}).",
                "Give each column one value per row.",
                code="misaligned_rows",
            )
        return lists
    objects = {name: value for name, value in document.items() if isinstance(value, dict)}
    if len(objects) == len(document):  # pandas' default: {column: {row: value}}
        rows = dict.fromkeys(row for column in objects.values() for row in column)
        if all(name.isdigit() for name in document) and not all(row.isdigit() for row in rows):
            return _extract_columns(list(document.values()))  # pandas' "index" layout: {row: {column: value}}
        limits.check_span(len(rows), len(document), sum(map(len, objects.values())), _LAYOUT_REMEDY)
        return {name: [column.get(row) for row in rows] for name, column in objects.items()}
    return {name: [value] for name, value in document.items()}


def _build_series(key: str, name: str, values: Sequence[JsonValue]) -> pl.Series:
    """Return the `values` of the field `name` as a series named `key`. Scalars become text, for type inference."""
    values = [_sanitize_value(value, 1) for value in values]
    value_types = {type(value) for value in values if value is not None}
    is_nested = value_types in ({list}, {dict})
    lines = "\n".join(json.dumps({key: value}) for value in values).encode() if is_nested else b""
    if not lines or _has_dynamic_keys(lines):
        texts = [
            value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for value in values
        ]
        return pl.Series(key, texts, pl.String)
    try:
        return pl.read_ndjson(lines, infer_schema_length=None)[key]
    except pl.exceptions.PolarsError:
        raise InputError(
            f"the values of {quote_value(name)} differ in structure.",
            "Give them all the same structure.",
            code="type_mismatch",
            location=f"column {quote_value(name)}",
        ) from None


def _sanitize_value(value: JsonValue, depth: int) -> JsonValue:
    """Return `value` without NaN and lone surrogates, which JSON lacks, and check `depth` against the limit."""
    if depth > limits.MAX_NESTING_DEPTH:
        raise _make_nesting_error()
    if isinstance(value, list):
        return [_sanitize_value(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {key: _sanitize_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return None if value != value else value
