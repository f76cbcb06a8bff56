"""Report a failure to read a loaded report as invalid input."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from calipers.errors import InputError

LOAD_REMEDY = "Give a file that `calipers evaluate -o report.json` wrote."
_MAX_DETAIL_LENGTH = 120


@contextmanager
def translate_corruption_errors(source_path: Path | None) -> Iterator[None]:
    """Raise an InputError for an error that inconsistent data can cause in the report loaded from `source_path`.

    The structs check types and the references between fields, but not every value. If `source_path` is None the report
    was computed, so the error is a bug and propagates unchanged.
    """
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        if source_path is None or isinstance(error, InputError | UnicodeError):
            raise
        detail = str(error).partition("\n")[0][:_MAX_DETAIL_LENGTH]
        raise InputError(
            f"The report in {source_path} has inconsistent fields ({type(error).__name__}: {detail}).",
            LOAD_REMEDY,
            code="invalid_report",
            location=str(source_path),
        ) from error
