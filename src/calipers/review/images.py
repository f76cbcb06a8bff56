"""Resolve table cells to images: embedded bytes, Hugging Face structs and file paths."""

import re
from pathlib import Path
from typing import NamedTuple

from calipers.analysis.errors.inputs import IMAGE_SUFFIXES
from calipers.data.binary_cells import format_size
from calipers.data.table import Table

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    "image/bmp": rb"BM.{4}\0{4}",
    "image/avif": rb".{4}ftypavi[fs]",
}
_UNSUPPORTED_FORMAT = "The format is not PNG, JPEG, GIF, WebP, BMP or AVIF."


class Image(NamedTuple):
    """An image in a cell. If `source` is None, `error` states why it cannot be served."""

    caption: str
    source: Path | bytes | None = None
    media_type: str | None = None
    error: str | None = None


def _resolve_bytes(content: bytes, caption: str) -> Image:
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            return Image(caption, content, media_type)
    return Image(caption, error=_UNSUPPORTED_FORMAT)


def _resolve_path(name: str, table: Table) -> Image:
    """Return the image at the path `name`, which must be under the directory of `table` after links are resolved."""
    if re.match(r"\w{2,}://", name):
        return Image(name, error="The review page does not fetch URLs.")
    directory = (table.path.parent if table.path else Path()).resolve()
    try:
        path = (directory / name.replace("\\", "/")).resolve()
        if not path.is_relative_to(directory):
            return Image(name, error=f"The file is outside the data's directory, {directory}. Copy it there.")
        if not path.is_file():
            return Image(name, error=f"There is no file {path}.")
    except OSError, ValueError, RuntimeError:  # too long, a null character, or a symbolic link loop
        return Image(name, error="The path is invalid.")
    return Image(name, path) if path.suffix.lower() in IMAGE_SUFFIXES else Image(name, error=_UNSUPPORTED_FORMAT)


def find_images(cell: object, table: Table) -> list[Image]:
    """Return the images that `cell` embeds or names, or an empty list if it is ordinary data."""
    match cell:
        case bytes():
            return [_resolve_bytes(cell, format_size(cell))]
        case {"bytes": bytes() as content, **metadata}:
            return [_resolve_bytes(content, str(metadata.get("path") or format_size(content)))]
        case {"bytes": None, "path": str() as name}:
            return [_resolve_path(name, table)]
        case str() if cell.lower().endswith(IMAGE_SUFFIXES):
            return [_resolve_path(cell, table)]
        case list():
            images = [find_images(item, table) for item in cell if item is not None]
            return [image for group in images for image in group] if all(images) else []
    return []
