"""The files of the input, and the splitting of a large text file into chunks."""

import glob
import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from calipers.data.names import find_common_prefix
from calipers.data.parsing import numbers
from calipers.data.table import Table
from calipers.errors import InputError
from calipers.io.partitioned import fragments, remote
from calipers.io.partitioned.discovery import (
    DELIMITED_SUFFIXES,
    PARQUET_SUFFIXES,
    RECORD_SUFFIXES,
    FileListing,
    get_file_size,
    get_suffix,
)
from calipers.io.readers import layout, limits, read_data, source
from calipers.io.readers.urls import is_url, redact_url, split_userinfo

_COMPRESSION_RATIO = 5  # the assumed ratio of a gzip file's text size to its file size
_MAX_UNSPLIT_PARTITIONS = 1.5
_HEAD_BYTES = 2**18
_TEXT_SUFFIXES = (*DELIMITED_SUFFIXES, *RECORD_SUFFIXES)
_JSON_LINES_START = re.compile(rb"(\xef\xbb\xbf)?\{.*\}\s*\n\{")


@dataclass(frozen=True)
class InputFile:
    """A file, or a chunk of its lines with a copy of its header."""

    path: str  # absolute, because a worker has a different working directory
    name: str  # as the user wrote it, without a URL's secrets
    byte_count: int
    constant_columns: Mapping[str, pl.Series]  # from Hive-style directories such as region=north
    sheet: str | None
    keep_na: bool
    byte_range: range | None = None
    # The chunk's content, if a worker cannot seek to it in the file.
    chunk_bytes: bytes | None = field(default=None, repr=False)
    header: bytes = b""
    line_offset: int = 0  # the number of lines between the header and the chunk

    @property
    def is_parquet(self) -> bool:
        return is_url(self.path) or get_suffix(self.path) in PARQUET_SUFFIXES

    @property
    def is_compressed(self) -> bool:
        return self.path.lower().endswith(".gz")

    @property
    def is_download(self) -> bool:
        """Whether `path` is a local copy of a URL. Workers cannot read it, so its chunks have `chunk_bytes`."""
        return is_url(self.name) and not is_url(self.path)

    @property
    def size_in_partitions(self) -> float:
        return self.byte_count * (_COMPRESSION_RATIO if self.is_compressed else 1) / fragments.MAX_PARTITION_BYTES

    @property
    def needs_splitting(self) -> bool:
        return self.size_in_partitions > _MAX_UNSPLIT_PARTITIONS

    def _read_bytes(self) -> bytes:
        if self.byte_range is None:
            if self.chunk_bytes is None:
                return source.read_bytes(Path(self.path))
            return source.decompress_gzip(self.chunk_bytes)
        if self.chunk_bytes is not None:
            return self.header + self.chunk_bytes
        try:
            with open(self.path, "rb") as stream:
                stream.seek(self.byte_range.start)
                return self.header + stream.read(len(self.byte_range))
        except OSError as error:
            raise InputError(
                f"it cannot be read ({error.strerror}).", "Check the path.", code="unreadable_file"
            ) from None

    def _parse_content(self) -> Table:
        with source.prefix_errors(self.name):
            return read_data(self._read_bytes(), get_suffix(self.name), self.sheet, self.keep_na, self.line_offset)

    def read_table(self) -> Table:
        """Return the rows with `constant_columns` added. An empty or header-only file, as Spark writes, has none."""
        try:
            table = self._parse_content()
        except InputError as error:
            if error.code not in (layout.NO_ROWS_CODE, source.EMPTY_FILE_CODE):
                raise
            return Table(pl.DataFrame())
        constants = [
            pl.lit(value).first().alias(name)
            for name, value in self.constant_columns.items()
            if name not in table.frame.columns
        ]
        return replace(table, frame=table.frame.with_columns(constants))

    def iterate_chunks(self, open_file: Callable[[], io.BufferedIOBase] | None = None) -> Iterator[InputFile]:
        """Yield chunks of about one partition each, or the whole file if it is small or cannot be split by line.

        `open_file` opens `path`, for a process that cannot.
        """
        if not self.needs_splitting or get_suffix(self.name) not in _TEXT_SUFFIXES:
            yield self._make_single_chunk()
            return
        try:
            with open_file() if open_file else open(self.path, "rb") as stream:
                yield from self._split_stream(gzip.GzipFile(fileobj=stream) if self.is_compressed else stream)
        except (OSError, EOFError, zlib.error) as error:
            with source.prefix_errors(self.name):
                raise source.make_corrupt_file_error("gzip" if self.is_compressed else "text", error) from None

    def _make_single_chunk(self) -> InputFile:
        return replace(self, chunk_bytes=Path(self.path).read_bytes()) if self.is_download else self

    def _extract_header(self, head: bytes) -> bytes:
        """Return the lines of `head`, the start of a delimited file, that precede the first data row."""
        location = replace(self, byte_range=range(0), chunk_bytes=head)._parse_content().format_row_location(0)
        first_data_line = int(location.split()[-1])
        return b"".join(head.splitlines(keepends=True)[: first_data_line - 1])

    def _split_stream(self, stream: io.BufferedIOBase) -> Iterator[InputFile]:
        is_delimited = get_suffix(self.name) in DELIMITED_SUFFIXES
        head = _read_whole_lines(stream, _HEAD_BYTES, is_delimited)
        # UTF-16 has multibyte line endings, and a JSON document cannot be split.
        if b"\0" in head[:100] or (get_suffix(self.name) == ".json" and not _JSON_LINES_START.match(head)):
            yield self._make_single_chunk()
            return
        header = self._extract_header(head) if is_delimited else b""
        byte_offset, line_offset = len(header), 0
        stream.seek(byte_offset)
        while content := _read_whole_lines(stream, fragments.MAX_PARTITION_BYTES, is_delimited):
            yield replace(
                self,
                byte_count=len(content) // _COMPRESSION_RATIO if self.is_compressed else len(content),
                byte_range=range(byte_offset, byte_offset + len(content)),
                chunk_bytes=content if self.is_compressed or self.is_download else None,
                header=header,
                line_offset=line_offset,
            )
            byte_offset += len(content)
            line_offset += content.count(b"\n")
            limits.check_expansion(self.byte_count, byte_offset)


def _read_whole_lines(stream: io.BufferedIOBase, byte_count: int, has_quoting: bool) -> bytes:
    """Read `byte_count` bytes and continue to a line ending, which with `has_quoting` must be outside quotes."""
    blocks = [stream.read(byte_count), stream.readline()]
    if has_quoting:
        quote_count = sum(block.count(b'"') for block in blocks)
        remaining_bytes = limits.MAX_CELL_BYTES  # a quote that is not closed within the limit is a literal character
        while quote_count % 2 and remaining_bytes > 0 and (line := stream.readline()):
            blocks.append(line)
            quote_count += line.count(b'"')
            remaining_bytes -= len(line)
    return b"".join(blocks)


def _parse_constant_columns(paths: list[str], prefix: str) -> list[dict[str, pl.Series]]:
    """Return, for each of `paths`, the values of its `key=value` directories after `prefix`.

    A key is numeric only if its values in all `paths` are.
    """
    values_by_path = [
        dict(re.findall(r"([^/\\=]+)=([^/\\]*)[/\\]", redact_url(path).removeprefix(prefix))) for path in paths
    ]
    columns = {}
    for key in dict.fromkeys(key for values in values_by_path for key in values):
        texts = (unquote(values.get(key, "")).replace("__HIVE_DEFAULT_PARTITION__", "") for values in values_by_path)
        column = pl.Series([text or None for text in texts], dtype=pl.String)
        columns[unquote(key)] = column if (parsed := numbers.parse_plain_numbers(column)) is None else parsed
    return [{name: column[index : index + 1] for name, column in columns.items()} for index in range(len(paths))]


def get_source_names(data: Any) -> list[str]:
    """Return the paths, patterns or URLs in `data` if it is one or a list of them; otherwise an empty list."""
    names = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(name, str | os.PathLike) and name != "-" for name in names):
        return []
    return [name if is_url(name) else os.path.expanduser(name) for name in names]


def infer_source_pattern(names: list[str]) -> Path | None:
    """Return the only one of `names`, or a glob pattern that expands to exactly `names`, or None."""
    if len(names) == 1:
        return Path(names[0])
    prefix = re.sub(r"\d+$", "", find_common_prefix(names))
    pattern = f"{glob.escape(prefix)}*{glob.escape(Path(names[0]).suffix)}"
    return Path(pattern) if sorted(glob.glob(pattern)) == names else None


def _resolve_path(name: str, index: int, get_download_directory: Callable[[], Path]) -> str:
    """Return an absolute path, or a URL that Polars can read as Parquet. Other URLs are downloaded."""
    if not is_url(name):
        return os.path.abspath(name)
    suffix = get_suffix(name)
    if remote.is_http(name):
        is_streamed = suffix in PARQUET_SUFFIXES and not split_userinfo(name)[1]  # Polars does not send a password
    else:
        is_streamed = suffix not in _TEXT_SUFFIXES
    if is_streamed:
        return name
    path = get_download_directory() / str(index)
    remote.download_file(name, path)
    with path.open("rb") as stream:
        is_gzip = stream.read(2) == source.GZIP_MAGIC
    return str(path.rename(path.with_suffix(".gz")) if is_gzip else path)


def build_input_files(
    names: list[str],
    listing: FileListing,
    sheet: str | None,
    keep_na: bool,
    get_download_directory: Callable[[], Path],
) -> list[InputFile]:
    """Return an `InputFile` for each path of `listing`, which `names` expand to."""
    paths = listing.paths
    prefix = find_common_prefix([re.sub(r"[^/\\]*[*?\[].*", "", redact_url(name)) for name in names])
    if len(names) > 1:
        prefix = re.sub(r"[^/\\]*$", "", prefix)
    constant_columns = _parse_constant_columns(paths, prefix)
    files = []
    for index, path in enumerate(paths):
        resolved_path = _resolve_path(path, index, get_download_directory)
        byte_count = (get_file_size(resolved_path) if is_url(path) else listing.byte_counts[index]) or 0
        files.append(InputFile(resolved_path, redact_url(path), byte_count, constant_columns[index], sheet, keep_na))
    return files
