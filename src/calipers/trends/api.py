"""The function `trend`, and its result."""

import glob
import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from calipers.core.schema.base import to_json_data
from calipers.errors import InputError, quote_value
from calipers.io.output import infer_output_format, write_atomically
from calipers.persistence import load
from calipers.report import Report
from calipers.results import Json
from calipers.settings import to_list
from calipers.trends.building import build_trend
from calipers.trends.ordering import SourceReport
from calipers.trends.schema import FindingChange, MetricTrend, SliceTrend, TrendData, TrendReport
from calipers.trends.sections import render_trend_sections

type ReportSource = Report | str | os.PathLike[str]


class Trend:
    """The result of `trend`. It is written in the formats of a `Report`, by methods of the same names."""

    def __init__(self, data: TrendData, input_paths: Sequence[Path]) -> None:
        self._data = data
        self._input_paths = input_paths  # no output may overwrite these

    @property
    def reports(self) -> list[TrendReport]:
        """Each report's `label`, `date` and `comparison` with the one before it, in date order."""
        return list(self._data.reports)

    @property
    def metrics(self) -> dict[str, MetricTrend]:
        """Each metric's `estimates`, one for each report or None, its `change` and its `latest_change`."""
        return dict(self._data.metrics)

    @property
    def slices(self) -> list[SliceTrend]:
        """The slices that are in two or more reports, each with its `name`, `rows`, `weak` and `metric`."""
        return list(self._data.slices)

    @property
    def finding_changes(self) -> list[FindingChange]:
        """Each error or warning that appeared or went away, with the `label` of the report, in date order."""
        return list(self._data.finding_changes)

    def to_dict(self) -> Json:
        """Return the whole trend as a new dict of strict JSON data."""
        return to_json_data(self._data)

    def to_json(self) -> str:
        """Return `to_dict()` as compact JSON text."""
        return json.dumps(self.to_dict(), allow_nan=False, separators=(",", ":"))

    def _render_page(self, is_frame: bool) -> str:
        from calipers.render.html import render_document
        from calipers.trends.plots import create_draw_function

        return render_document(render_trend_sections(self._data), partial(create_draw_function, self._data), is_frame)

    def to_html(self) -> str:
        """Return the trend as one self-contained HTML page, with its plots inline."""
        return self._render_page(is_frame=False)

    def to_markdown(self) -> str:
        """Return the trend as GitHub Flavored Markdown, without plots."""
        from calipers.render.markdown import render_markdown_sections

        return render_markdown_sections(render_trend_sections(self._data))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trend to `path`, atomically. Its suffix selects the format: .html, .md or .json."""
        serialize = {"html": self.to_html, "markdown": self.to_markdown, "json": self.to_json}[
            infer_output_format(path)
        ]
        write_atomically(path, serialize().encode(errors="backslashreplace"), self._input_paths)

    def show(self) -> None:
        """Print the summary to standard output. `str(trend)` returns it as plain text."""
        from calipers.render.terminal import print_sections

        print_sections(render_trend_sections(self._data))

    def _repr_html_(self) -> str:
        from calipers.render.html import embed_in_frame

        return embed_in_frame(self._render_page(is_frame=True))

    def __repr__(self) -> str:
        from calipers.render.terminal import print_sections

        print_sections(render_trend_sections(self._data), buffer := io.StringIO(), width=80)
        return buffer.getvalue().rstrip()


def _expand_path(path: Path) -> list[Path]:
    """Return the JSON files of a directory, the matches of a glob, or else `path` itself."""
    if path.is_dir():
        paths = sorted(path.glob("*.json"))
    elif not path.exists() and glob.escape(str(path)) != str(path):
        paths = sorted(map(Path, glob.iglob(str(path), recursive=True)))
    else:
        return [path]
    if not paths:
        cause = f"{quote_value(str(path))} holds or matches no report."
        raise InputError(cause, "Give JSON files that `calipers evaluate -o` wrote.", code="unreadable_file")
    return paths


def _load_reports(sources: object) -> Iterator[Report]:
    """Yield the report of each of `sources`. A file that is named twice is read once."""
    seen_paths: set[str] = set()
    for source in to_list(sources):
        if isinstance(source, Report):
            yield source
            continue
        if not isinstance(source, str | os.PathLike):
            cause = f"A trend takes reports or the paths of saved ones, not a value of type {type(source).__name__}."
            raise InputError(cause, "Give a list of them.", code="invalid_report")
        for path in _expand_path(Path(source)):
            if (real_path := os.path.realpath(path)) not in seen_paths:
                seen_paths.add(real_path)
                yield load(path)


def trend(reports: Iterable[ReportSource] | str | os.PathLike[str], *, metrics: str | Iterable[str] = ()) -> Trend:
    """Follow the metrics, slices and findings of several reports over their versions or dates.

    It makes no paired test, because a saved report has no rows. `compare` does that.

    Args:
        reports: Reports, or the paths of saved ones, in any order. A path may be a directory or a glob.
        metrics: The metrics to plot, of which the first leads. By default, the headlines of the latest report.

    Returns:
        The trend, with the reports ordered by their dates and then by their versions.

    Raises:
        InputError: There are fewer than two reports, they are of different tasks, or one cannot be read.

    >>> import calipers
    >>> old = calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0], date="2026-01-01")
    >>> new = calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 1, 0], date="2026-02-01")
    >>> calipers.trend([new, old]).metrics["accuracy"].change.value
    0.25
    """
    loaded = list(_load_reports(reports))
    sources = [
        SourceReport(report._data, str(path) if path else f"report {number}", path.name if path else None)
        for number, report in enumerate(loaded, 1)
        for path in [report._source_path]
    ]
    return Trend(build_trend(sources, to_list(metrics)), [path for report in loaded for path in report._input_paths])
