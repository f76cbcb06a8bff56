"""Convert Matplotlib's SVG to inline SVG: minified, with the page's colours and fonts, and with unique ids."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from calipers.render.plots.axes import BACKGROUND_COLOR, GRID_COLOR, MUTED_COLOR, SERIES_COLORS, TEXT_COLOR

_CSS_VARIABLES = {
    TEXT_COLOR: "ink",
    MUTED_COLOR: "quiet",
    GRID_COLOR: "rule",
    BACKGROUND_COLOR: "paper",
    **{color: f"s{index}" for index, color in enumerate(SERIES_COLORS)},
}
_GEOMETRY_ATTRIBUTES = ("d", "x", "y", "width", "height", "transform")


def _replace_color(match: re.Match[str]) -> str:
    return f"var(--{_CSS_VARIABLES[match[0]]})" if match[0] in _CSS_VARIABLES else match[0]


def _rewrite_style(style: str) -> str:
    """Return `style` without font families, and with CSS variables in place of the palette's colours."""
    style = re.sub(r"font: (?:\d+ )?([\d.]+px)[^;]*", r"font-size: \1", style)  # the shorthand of Matplotlib 3.9
    style = re.sub(r"font-family:[^;]*;? ?", "", style)
    return re.sub(r"#\w{6}", _replace_color, style)


def _minify_element(element: Element, id_prefix: str) -> None:
    """Minify `element` and its descendants in place. Label text is never rewritten, so it cannot match as markup."""
    element.tag, element.tail = element.tag.rpartition("}")[2], None
    if element.tag not in ("text", "tspan"):
        element.text = None
    attributes = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
    if element.tag == "g":
        attributes.pop("id", None)
    for name, value in attributes.items():
        if name in _GEOMETRY_ATTRIBUTES:
            attributes[name] = re.sub(r"(\.\d\d)\d+", r"\1", " ".join(value.split()))
        elif name in ("id", "href", "clip-path"):
            attributes[name] = re.sub(r"^(url\(#|#|)", rf"\1{id_prefix}", value)
        elif name == "style":
            attributes[name] = _rewrite_style(value)
    element.attrib = attributes
    children: list[Element] = []
    for child in element:
        _minify_element(child, id_prefix)
        if child.tag == "g" and not child.attrib:
            children.extend(child)
        elif child.tag not in ("style", "metadata"):  # Matplotlib's style sheet would apply to the whole page
            children.append(child)
    element[:] = children
    if len(element) > 1 and all(child.tag == "use" for child in element):
        _hoist_style(element)


def _hoist_style(group: Element) -> None:
    """Move the style of the children of `group`, such as hundreds of markers, to `group` if they all share it."""
    if len(styles := {child.get("style", "") for child in group}) == 1 and "style" not in group.attrib:
        group.set("style", styles.pop())
        for child in group:
            child.attrib.pop("style", None)


def to_inline_svg(svg: bytes, id_prefix: str) -> tuple[str, float]:
    """Return the markup of `svg` with `id_prefix` on every id, and its intrinsic width in points."""
    root = ElementTree.fromstring(svg)
    _minify_element(root, id_prefix)
    root.attrib = {"viewBox": root.attrib["viewBox"]}
    return ElementTree.tostring(root, "unicode"), float(root.attrib["viewBox"].split()[2])
