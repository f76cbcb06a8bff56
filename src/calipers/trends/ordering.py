"""Put reports in date order, and give each a short, distinct label."""

import datetime
import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import polars as pl

from calipers.core.schema.report import ReportData
from calipers.data.times import parse_times
from calipers.errors import InputError, quote_value


class SourceReport(NamedTuple):
    data: ReportData
    name: str  # for an error message: its path, or its position in the input
    file_name: str | None

    @property
    def time(self) -> datetime.datetime:
        """The report's date as a naive time in UTC. Raises `InputError` if it is not a date."""
        text = self.data.header.date
        try:
            time = parse_times(pl.Series([text]), "date")[0]
        except InputError:
            time = None
        if not isinstance(time, datetime.date):
            cause = f"{self.name} has the date {quote_value(text)}, which cannot be put in order."
            remedy = "Evaluate with a date such as --date 2026-03-01, or correct header.date in the file."
            raise InputError(cause, remedy, code="invalid_date", location=self.name)
        return time if isinstance(time, datetime.datetime) else datetime.datetime.combine(time, datetime.time())


def _get_version_key(version: str | None) -> list[tuple[str, int]]:
    """Return a key by which "v2" precedes "v10"."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,18})", version or "")]


def sort_reports(sources: Sequence[SourceReport]) -> tuple[list[SourceReport], bool]:
    """Return `sources` by date, then by model and data version, and whether the input's order had to break a tie."""

    def get_key(source: SourceReport) -> tuple[object, ...]:
        header = source.data.header
        return source.time, _get_version_key(header.model.version), _get_version_key(header.data.version)

    ordered = sorted(sources, key=get_key)
    return ordered, len(list(groupby(ordered, get_key))) < len(ordered)


def label_reports(sources: Sequence[SourceReport]) -> list[str]:
    """Return the first kind of label that tells all `sources` apart: versions, dates, both, file names or numbers."""
    headers = [source.data.header for source in sources]
    has_several_models = len({header.model.name for header in headers}) > 1
    models = [
        " ".join(filter(None, [header.model.name if has_several_models else None, header.model.version]))
        for header in headers
    ]
    dates = [header.date for header in headers]
    candidates = (
        models,
        dates,
        [header.data.version or "" for header in headers],
        [f"{model} {date}".strip() for model, date in zip(models, dates, strict=True)],
        [(source.file_name or "").removesuffix(".json") for source in sources],
    )
    distinct = (labels for labels in candidates if all(labels) and len(set(labels)) == len(labels))
    return next(distinct, [f"report {number}" for number in range(1, len(sources) + 1)])
