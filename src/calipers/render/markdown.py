"""Render a report as GitHub Flavored Markdown, for a pull request."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from calipers.core.document import (
    Block,
    Cell,
    Check,
    Checklist,
    Code,
    Facts,
    Figure,
    Item,
    Items,
    Section,
    Slider,
    Table,
    Tasks,
    Text,
    escape_control_characters,
)
from calipers.core.schema.report import ReportData
from calipers.formatting import split_code_spans
from calipers.render.sections import render_sections

_TOKEN = re.compile(r"""(?P<word>[^\s`|\\'"<>()\[\],]+)|.""")
# GitHub turns these into links, mentions, emoji and mathematics even when they are escaped, but not in a code span.
_AUTOLINK = re.compile(r"[@$]|#\d|gh-\d|://|www\.|:[\w+-]+:", re.IGNORECASE)
_MARKUP = re.compile(r"[\\*\[\]<>&|~#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+](?:[ -]|$)))")


def _split_autolinks(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each token of `text`, and whether it must be set as code."""
    for match in _TOKEN.finditer(text):
        yield match[0], bool(match["word"] and _AUTOLINK.search(match[0]))


def _render_code(code: str) -> str:
    fence = "`" + max(re.findall("`+", code), key=len, default="")
    # A parser strips one space from each end, where both ends have one and there is more than spaces.
    padding = " " if code.strip(" ") and ("`" in code or code[0] == code[-1] == " ") else ""
    return f"{fence}{padding}{code or ' '}{padding}{fence}"


def _join_tokens(tokens: Iterable[tuple[str, bool]]) -> str:
    """Return the Markdown of `tokens`. Adjacent code becomes one span, since adjacent fences would merge."""
    parts = []
    for is_code, group in groupby(tokens, key=itemgetter(1)):
        texts = [text for text, _ in group]
        if is_code:
            parts.append(_render_code("".join(texts)))
        else:
            parts += (_MARKUP.sub(r"\\\g<0>", text).replace("`", "&#96;") for text in texts)
    return _LIST_MARKER.sub(r"\1\\", "".join(parts))


def escape_markdown(text: object) -> str:
    """Return Markdown that displays `text` literally."""
    return _join_tokens(_split_autolinks(escape_control_characters(text).strip()))


def render_sentence(text: str) -> str:
    """Return Markdown that displays the code spans of `text` as code, and the rest literally."""
    spans = split_code_spans(escape_control_characters(text).strip())
    return _join_tokens(
        token for span in spans for token in ([(span.text, True)] if span.is_code else _split_autolinks(span.text))
    )


def _wrap_in_details(label: str, body: str) -> str:
    """Return `body` collapsed under `label`, or unchanged if `label` is empty."""
    # Markdown escapes do not apply inside <summary>, so keep only characters that are also literal in HTML.
    label = re.sub(r"[^\w ,-]", "", label)
    return f"<details><summary>{label}</summary>\n\n{body}\n\n</details>" if label else body


def _render_cell(cell: Cell) -> str:
    text = escape_markdown(cell.text)
    if cell.tone == "strong":
        text = f"**{text}**"
    if cell.secondary_text:
        text += f" ({escape_markdown(cell.secondary_text)})"
    if cell.note:
        text += f"<br><sub>{escape_markdown(cell.note)}</sub>"
    return text


def _join_cells(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _render_table(table: Table) -> str:
    alignments = (":--" if index < table.text_column_count else "--:" for index in range(len(table.columns)))
    lines = [_join_cells(map(escape_markdown, table.columns)), _join_cells(alignments)]
    lines += [_join_cells(map(_render_cell, row)) for row in table.rows]
    if table.omitted_row_count:
        lines += ["", f"And {table.omitted_row_count:,} more."]
    return _wrap_in_details(table.collapsed_label, "\n".join(lines))


def _render_item(number: int, item: Item) -> str:
    heading = escape_markdown(": ".join(filter(None, [item.severity.capitalize(), item.title])))
    if heading:
        heading = f"{heading}." if item.severity == "info" else f"**{heading}.**"
    sentences = map(render_sentence, (item.lead, item.text, item.gain))
    # Not a link: the headings of a pull request's comment have no anchors.
    evidence = f"Evidence: {escape_markdown(item.evidence.text)}." if item.evidence else ""
    tag = f"({escape_markdown(item.tag)})" if item.tag else ""
    return " ".join(filter(None, [f"{number}.", heading, *sentences, evidence, tag]))


def _render_check(check: Check) -> str:
    checkbox = "[x]" if check.status == "done" else "[ ]"
    item, status, evidence = escape_markdown(check.item), escape_markdown(check.status), render_sentence(check.evidence)
    return f"- {checkbox} {item}: **{status}**. {evidence}".rstrip()


def _render_block(block: Block) -> str:
    """Return the Markdown of `block`, which is empty for a block that Markdown cannot show."""
    match block:
        case Text():
            return f"**{render_sentence(block.text)}**" if block.style == "lead" else render_sentence(block.text)
        case Table():
            return _render_table(block)
        case Items():
            return "\n".join(_render_item(number, item) for number, item in enumerate(block.items, block.start))
        case Tasks():
            return "\n".join(f"- [ ] {render_sentence(task)}" for task in block.tasks)
        case Checklist():
            return "\n".join(map(_render_check, block.checks))
        case Facts():
            lines = (f"- **{escape_markdown(name)}:** {escape_markdown(value)}" for name, value in block.facts.items())
            return _wrap_in_details(block.collapsed_label, "\n".join(lines))
        case Code():
            text = escape_control_characters(block.text)
            fence = "```" + max(re.findall("`+", text), key=len, default="")
            return f"{fence}\n{text}\n{fence}"
        case Figure():
            return _render_table(block.table) if block.table else ""
        case Slider():
            return ""


def render_markdown(report: ReportData) -> str:
    return render_markdown_sections(render_sections(report))


def render_markdown_sections(sections: Iterable[Section]) -> str:
    """Return the Markdown of `sections`, of which the first is the header."""
    paragraphs = []
    for index, section in enumerate(sections):
        if blocks := list(filter(None, map(_render_block, section.blocks))):
            paragraphs += [f"{'##' if index else '#'} {escape_markdown(section.title)}", *blocks]
    return "\n\n".join(paragraphs) + "\n"
