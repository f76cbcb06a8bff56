"""Write output files atomically, and never overwrite an input."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from calipers.errors import InputError, quote_value

PLOT_FORMATS = ("png", "svg")
_FORMAT_BY_SUFFIX = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown", ".json": "json"}


def infer_output_format(path: str | os.PathLike[str]) -> str:
    """Return "html", "markdown" or "json", according to the suffix of `path`."""
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMAT_BY_SUFFIX:
        raise InputError(
            f"Cannot infer a format from the file name {quote_value(os.fspath(path))}.",
            "End it in .html, .md or .json.",
            code="unknown_format",
            location=os.fspath(path),
        )
    return _FORMAT_BY_SUFFIX[suffix]


def write_atomically(
    path: str | os.PathLike[str], content: bytes, inputs: Iterable[Path] = (), create_directory: bool = False
) -> None:
    """Write `content` to `path` through a temporary file, unless `path` is one of `inputs`.

    `create_directory` creates missing parent directories. An existing file keeps its permissions.
    """
    try:
        target = Path(os.path.realpath(path))
    except ValueError:
        raise InputError(
            f"The path {quote_value(str(path))} contains an invalid character.",
            "Choose another name.",
            code="invalid_path",
        ) from None
    temporary_path = target.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        if target.exists() and any(source.exists() and target.samefile(source) for source in inputs):
            raise InputError(
                f"{path} is an input, and would be overwritten.",
                "Choose another name.",
                code="overwrites_input",
                location=os.fspath(path),
            )
        if create_directory:
            target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
            target.write_bytes(content)
            return
        temporary_path.write_bytes(content)
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}.",
            "Choose another path.",
            code="write_failed",
            location=os.fspath(path),
        ) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()
