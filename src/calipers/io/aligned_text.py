"""Read a text file of predictions together with line-aligned files of references."""

import os
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from calipers.data.table import Table
from calipers.errors import InputError, format_plural
from calipers.settings import Settings, to_list

type FilePath = str | os.PathLike[str]


def get_reference_files(data: object, settings: Settings) -> list[FilePath]:
    """Return the paths in `settings.reference` if it names files and `data` is a path; otherwise an empty list."""
    if not isinstance(settings.reference, str | os.PathLike | list | tuple):
        return []
    references = to_list(settings.reference)
    if not all(isinstance(name, str | os.PathLike) for name in (data, *references)):
        return []
    return references if any(os.path.isfile(name) or str(name).endswith(".txt") for name in references) else []


def read_aligned_files(prediction_path: FilePath, reference_paths: Sequence[FilePath]) -> Table:
    """Return a table with the columns `prediction`, `reference 1`, `reference 2` and so on, one row for each line."""
    from calipers.io.readers import read_lines

    predictions, *references = (read_lines(path) for path in (prediction_path, *reference_paths))
    for path, reference in zip(reference_paths, references, strict=True):
        if reference.height != predictions.height:
            raise InputError(
                f"{prediction_path} has {format_plural(predictions.height, 'line')} "
                f"but {path} has {reference.height:,}.",
                "Give one line for each text; an empty text keeps its line.",
                code="misaligned_rows",
                location=os.fspath(path),
            )
    columns = {f"reference {number}": table.frame["text"] for number, table in enumerate(references, 1)}
    frame = pl.DataFrame({"prediction": predictions.frame["text"], **columns})
    return replace(predictions, frame=frame, reference_paths=tuple(table.path for table in references if table.path))
