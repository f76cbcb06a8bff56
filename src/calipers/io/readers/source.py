"""Read a file's bytes, decompress them, and decode them as text."""

import gzip
import io
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from calipers.errors import InputError, suggest_closest_match
from calipers.io.readers import limits

# Unicode and the Windows code pages. With all known encodings as candidates, a short file is ambiguous.
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r"))
ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "cp950"),
]
EMPTY_FILE_CODE = "empty_file"
GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGIC = b"PK\x03\x04"
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def read_bytes(path: Path | None) -> bytes:
    """Return the decompressed content of the file at `path`, or of standard input if `path` is None."""
    if path is None and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("nothing is piped in.", "Pipe in a table, or name a file.", code="no_input")
    if path and path.is_dir():
        raise InputError("it is a directory.", "Name one file in it.", code="invalid_path")
    try:
        data = path.read_bytes() if path else sys.stdin.buffer.read()
    except FileNotFoundError as error:
        missing_path = Path(error.filename)
        sibling_names = [sibling.name for sibling in missing_path.parent.glob("*")]
        remedy = suggest_closest_match(missing_path.name, sibling_names).lstrip() or "Check the path."
        raise InputError("there is no such local file.", remedy, code="file_not_found") from None
    except OSError as error:
        raise InputError(
            f"it cannot be read ({error.strerror}).", "Check the path and its permissions.", code="unreadable_file"
        ) from None
    except ValueError:
        raise InputError("its path contains an invalid character.", "Check the path.", code="invalid_path") from None
    return decompress_gzip(data)


def decompress_gzip(data: bytes) -> bytes:
    """Return `data`, decompressed if it is gzip. Raise InputError if the content is empty."""
    if data.startswith(GZIP_MAGIC):
        data = _decompress_within_limit(data)
    if not data or data.isspace():
        raise make_empty_error()
    return data


def make_empty_error() -> InputError:
    return InputError("it is empty.", "Check the step that wrote it.", code=EMPTY_FILE_CODE)


@contextmanager
def prefix_errors(name: str) -> Iterator[None]:
    """Add the file's `name` to the cause and location of an InputError, and keep its other fields."""
    try:
        yield
    except InputError as error:
        location = name if error.location is None else f"{error.location} of {name}"
        raise InputError(
            f"{name}: {error.cause}", error.remedy, code=error.code, location=location, option=error.option
        ) from None


def _decompress_within_limit(data: bytes) -> bytes:
    expanded = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            while block := stream.read(2**24):
                expanded.write(block)
                limits.check_expansion(len(data), expanded.tell())
    except (OSError, EOFError, zlib.error) as error:
        raise make_corrupt_file_error("gzip", error) from None
    return expanded.getvalue()


def open_zip(data: bytes) -> zipfile.ZipFile:
    """Open the archive of a workbook or an .npz file, if its expanded size is within the limit."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except ZIP_ERRORS as error:
        raise make_corrupt_file_error("Excel or .npz", error) from None
    limits.check_expansion(len(data), sum(member.file_size for member in archive.infolist()))
    return archive


def make_corrupt_file_error(format_name: str, error: BaseException) -> InputError:
    reason = str(error).partition("\n")[0][:120]
    cause = f"it is cut short, damaged or not in {format_name} format ({reason})."
    return InputError(cause, "Write or copy it again.", code="damaged_file")


def _detect_encoding(data: bytes) -> str | None:
    """Return the encoding of `data` in lower case, or None if it is not text."""
    if data and len(data.translate(None, _CONTROL_BYTES)) == len(data):  # the usual case needs no detector
        with suppress(UnicodeDecodeError):
            data.decode()
            return "utf-8"
    import chardet

    detection = chardet.detect(data, max_bytes=len(data), include_encodings=ENCODINGS, no_match_encoding=None)
    return detection["encoding"] and detection["encoding"].lower()


def decode_text(data: bytes, line_offset: int = 0, *, keep_inner_cr: bool = False) -> tuple[str, list[str]]:
    """Return `data` as text with line feeds for all line endings, and an assumption if it was not UTF-8.

    With `keep_inner_cr`, a lone carriage return ends a line only in text that has no line feed.
    `line_offset` is added to the line number in an error.
    """
    if (encoding := _detect_encoding(data)) is None:
        raise InputError(
            "it is not text or a known table format.", "Save it as CSV, Parquet, JSON or Excel.", code="unknown_format"
        )
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1 + line_offset
        raise InputError(
            f"line {line} is not {encoding} like the other lines.",
            "Save the file as UTF-8.",
            code="invalid_encoding",
            location=f"line {line}",
        ) from None
    assumptions = [] if encoding.startswith(("ascii", "utf-8")) else [f"Read the text as {encoding}."]
    text = text.lstrip("\ufeff").replace("\r\n", "\n").rstrip("\x1a")
    return text if keep_inner_cr and "\n" in text else text.replace("\r", "\n"), assumptions
