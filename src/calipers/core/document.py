"""The document model: a report as blocks of plain text, which each output format lays out and escapes."""

import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from calipers.core.schema.report import ReportData

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Cell(Struct, frozen=True):
    text: str
    secondary_text: str = ""  # secondary text after `text`, such as an interval
    note: str = ""  # text under `text`; a terminal omits it
    sort_key: float | None = None  # the key of a sortable table; None sorts by `text`
    tone: str = ""  # "good", "bad" or "strong"
    anchor: str = ""  # on a row's first cell, the id that a `Link` reaches the row by


class Table(Struct, frozen=True):
    """A table whose first `text_column_count` columns hold left-aligned text, and whose other columns hold numbers."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    text_column_count: int = 1
    omitted_row_count: int = 0  # the number of omitted rows
    collapsed_label: str = ""  # if not empty, the table is collapsed under this label

    def limit_rows(self, row_limit: int) -> Table:
        """Return the table with its first `row_limit` rows, and the others counted as omitted."""
        return replace(
            self, rows=self.rows[:row_limit], omitted_row_count=self.omitted_row_count + len(self.rows[row_limit:])
        )

    def limit_columns(self, column_limit: int) -> Table:
        return replace(self, columns=self.columns[:column_limit], rows=[row[:column_limit] for row in self.rows])

    def drop_intervals(self) -> Table:
        """Return a narrower table whose numeric cells have no intervals."""
        rows = [
            [
                *row[: self.text_column_count],
                *(replace(cell, secondary_text="") for cell in row[self.text_column_count :]),
            ]
            for row in self.rows
        ]
        return replace(self, rows=rows)


class Text(Struct, frozen=True):
    """A paragraph. Here, and in the sentences of `Item`, `Tasks` and `Check`, a code span is set as code."""

    text: str
    style: str = ""  # "lead" or "quiet"


class Link(Struct, frozen=True):
    text: str
    anchor: str  # of a section or of a table's row


class Item(Struct, frozen=True):
    lead: str  # the first sentence, before `text`
    text: str = ""
    tag: str = ""  # an identifier, such as a finding's code
    title: str = ""  # a heading; a terminal omits it
    severity: str = ""  # "error", "warning" or "info"
    gain: str = ""  # a sentence after `text`
    evidence: Link | None = None  # a terminal omits it


class Items(Struct, frozen=True):
    """A numbered list."""

    items: Sequence[Item]
    start: int = 1  # the number of the first item


class Tasks(Struct, frozen=True):
    """A list of unchecked to-do items."""

    tasks: Sequence[str]


class Check(Struct, frozen=True):
    item: str
    status: str  # "done", "not done" or "unknown"
    evidence: str


class Checklist(Struct, frozen=True):
    checks: Sequence[Check]


class Facts(Struct, frozen=True):
    """A list of key-value pairs."""

    facts: Mapping[str, str]
    collapsed_label: str = ""  # if not empty, the list is collapsed under this label


class Code(Struct, frozen=True):
    text: str


class Figure(Struct, frozen=True):
    """The plot registered as `plot`, drawn with `options`. A format without images shows only `table`."""

    plot: str
    caption: str
    table: Table | None = None
    options: Mapping[str, object] = {}


class Slider(Struct, frozen=True):
    """A slider, in HTML only. Each step holds the slider's value, then one value for each of `readings`."""

    label: str
    readings: Sequence[str]
    steps: Sequence[Sequence[str]]
    start: int  # the index of the initial step
    caption: str


Block = Table | Text | Items | Tasks | Checklist | Facts | Code | Figure | Slider
TerminalBlock = Table | Text | Items


class Section(Struct, frozen=True):
    title: str
    blocks: Sequence[Block]
    terminal_blocks: Sequence[TerminalBlock] = ()  # the shorter version that a terminal shows
    finding_codes: Sequence[str] = ()  # the findings that it is the evidence for
    has_own_slices: bool = False  # whether it, and not a row of the slice tables, shows the slices of those findings

    @property
    def anchor(self) -> str:
        return re.sub(r"\W+", "-", self.title.lower())


def escape_control_characters(text: object) -> str:
    """Return `text` with control characters as escape sequences, so that none can move the cursor or reorder a line."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def get_metric_title(report: ReportData, metric: str) -> str:
    return report.about[metric].title


def get_metric_titles(report: ReportData, metrics: Iterable[str]) -> list[str]:
    return [get_metric_title(report, metric) for metric in metrics]
