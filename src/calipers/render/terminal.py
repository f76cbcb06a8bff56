"""Render the summary of a report for a terminal, in about one screen."""

import re
from collections.abc import Iterable
from typing import IO

import rich.table
import rich.text
from rich.console import Console, RenderableType

from calipers.core.document import Cell, Items, Section, Table, TerminalBlock, Text, escape_control_characters
from calipers.core.schema.report import ReportData
from calipers.formatting import split_code_spans
from calipers.render.sections import render_sections

MAX_CONSOLE_WIDTH = 100
_RICH_STYLES = {"good": "green", "bad": "red", "strong": "bold", "lead": "bold", "quiet": "dim", "": ""}
_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow"}


def _render_text(text: str, style: str = "") -> rich.text.Text:
    return rich.text.Text(escape_control_characters(text), _RICH_STYLES[style])


def _render_sentence(text: str, style: str = "") -> rich.text.Text:
    """Return `text` with its code spans in colour. They keep their backticks, which delimit them without colour."""
    spans = split_code_spans(escape_control_characters(text))
    parts = ((span.source, "cyan" if span.is_code else "") for span in spans)
    return rich.text.Text.assemble(*parts, style=_RICH_STYLES[style])


def _render_cell(cell: Cell) -> rich.text.Text:
    suffix = f" ({cell.secondary_text})" if cell.secondary_text else ""
    return rich.text.Text.assemble(_render_text(cell.text, cell.tone), _render_text(suffix, "quiet"))


def _render_table(table: Table, console_width: int) -> rich.table.Table:
    grid = rich.table.Table(box=None, pad_edge=False, header_style="underline")
    for index, title in enumerate(table.columns):
        grid.add_column(
            _render_text(title), justify="left" if index < table.text_column_count else "right", overflow="fold"
        )
    if table.text_column_count == len(
        table.columns
    ):  # wrap the text columns rather than break a long name in the first column
        max_word_length = max((len(word) for row in table.rows for word in row[0].text.split()), default=0)
        if console_width / 4 < max_word_length <= console_width - 36:
            grid.columns[0].width = max_word_length
    for row in table.rows:
        grid.add_row(*map(_render_cell, row))
    if table.omitted_row_count:
        grid.add_row(_render_text(f"and {table.omitted_row_count:,} more", "quiet"))
    return grid


def _render_items(block: Items) -> rich.table.Table:
    grid = rich.table.Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for number, item in enumerate(block.items, block.start):
        text = rich.text.Text(style=_RICH_STYLES["quiet" if item.severity == "info" else ""])
        if item.severity:
            text.append(escape_control_characters(f"{item.severity}: "), _SEVERITY_STYLES.get(item.severity))
        text.append(rich.text.Text(" ").join(map(_render_sentence, filter(None, [item.lead, item.text, item.gain]))))
        text.append(_render_text(f" [{item.tag}]" if item.tag else "", "quiet"))
        grid.add_row(f"{number}.", text)
    return grid


def _render_block(block: TerminalBlock, console_width: int) -> RenderableType:
    match block:
        case Text():
            return _render_sentence(block.text, block.style)
        case Table():
            return _render_table(block, console_width)
        case Items():
            return _render_items(block)


def print_report(report: ReportData, file: IO[str] | None = None, width: int | None = None) -> None:
    print_sections(render_sections(report), file, width)


def print_sections(all_sections: Iterable[Section], file: IO[str] | None = None, width: int | None = None) -> None:
    """Write their terminal blocks to `file` (default: standard output) in `width` columns (default: detected)."""
    console = Console(file=file, width=width, highlight=False, emoji=False, markup=False)
    console.width = min(console.width, MAX_CONSOLE_WIDTH)
    sections = [section for section in all_sections if section.terminal_blocks]
    with console.capture() as capture:
        for index, section in enumerate(sections):
            if index:
                console.print()
            for block in section.terminal_blocks:
                console.print(_render_block(block, console.width))
    console.file.write(re.sub(r" +\n", "\n", capture.get()))
