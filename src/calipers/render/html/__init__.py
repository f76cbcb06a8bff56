"""Render a report as one self-contained HTML page, which makes no network request."""

import base64
import hashlib
import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from itertools import count

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup, escape
from matplotlib.axes import Axes

from calipers.core.document import Figure, Section, escape_control_characters
from calipers.core.schema.report import ReportData
from calipers.formatting import split_code_spans
from calipers.render.html.svg import to_inline_svg
from calipers.render.plots import create_draw_function
from calipers.render.plots.axes import PlotLayout
from calipers.render.plots.canvas import render_image
from calipers.render.sections import render_sections

_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]{,20}")
_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff]+(?: [\u0590-\u08ff]+)*")


def _read_asset(name: str) -> str:
    return (files(__name__) / name).read_text("utf-8")


def _escape_text(text: object) -> Markup:
    """Return `text` as HTML in which flags do not wrap and right-to-left runs cannot reorder adjacent text."""
    escaped = _FLAG.sub(r'<span class="flag">\g<0></span>', str(escape(escape_control_characters(text))))
    return Markup(_RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", escaped))


def _render_sentence(text: str) -> Markup:
    """Return `text` as HTML, with its code spans as code."""
    return Markup().join(
        Markup("<code>{}</code>").format(_escape_text(span.text)) if span.is_code else _escape_text(span.text)
        for span in split_code_spans(text)
    )


@cache
def _load_template() -> Template:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else escape_control_characters(value),
    )
    environment.filters |= {
        "escape_text": _escape_text,
        "render_sentence": _render_sentence,
        "get_type_name": lambda block: type(block).__name__,
    }
    script = _read_asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assets = {"style": Markup(_read_asset("page.css")), "script": Markup(script), "digest": digest}
    return environment.from_string(_read_asset("page.html"), assets)


def render_document(
    all_sections: Sequence[Section], create_draw: Callable[[Figure], Callable[[Axes], PlotLayout]], is_frame: bool
) -> str:
    """Return the page of `all_sections`, the header first. With `is_frame` it suits an iframe, and has no menu."""
    figure_numbers = count()

    def render_figure(figure: Figure) -> tuple[Markup, int]:
        """Return the inline SVG of `figure`, and its width in points."""
        svg = render_image(create_draw(figure), "svg", transparent=True)
        markup, width = to_inline_svg(svg, f"f{next(figure_numbers)}")
        return Markup(markup), round(width)

    header, *sections = all_sections
    # In a frame, a bare fragment would load the URL of the enclosing document.
    page_url = "about:srcdoc" if is_frame else ""
    return _load_template().render(
        header=header, sections=sections, render_figure=render_figure, is_frame=is_frame, page_url=page_url
    )


def render_page(report: ReportData, is_frame: bool = False) -> str:
    """Return the HTML page of `report`. `is_frame` is as in `render_document`."""
    return render_document(
        render_sections(report), lambda figure: create_draw_function(report, figure.plot, **figure.options), is_frame
    )


def render_notebook_frame(report: ReportData) -> str:
    return embed_in_frame(render_page(report, is_frame=True))


def embed_in_frame(page: str) -> str:
    """Return `page` in an iframe, which isolates its styles from a notebook's."""
    source = escape(page)
    style = "width: 100%; height: 44rem; border: 1px solid #8884; border-radius: 4px; resize: vertical"
    return f'<iframe title="Calipers report" sandbox="allow-scripts" style="{style}" srcdoc="{source}"></iframe>'
