"""Measure and truncate the labels of a plot, and select fonts that have their glyphs."""

import unicodedata
from functools import cache
from typing import TypedDict

import matplotlib
from matplotlib import font_manager

from calipers.core.document import escape_control_characters

FONT_SIZE = 9  # points

# The fonts that had an earlier character, by path. They are tried first, since a label is usually in one script.
_matched_families: dict[str, str] = {}


class TextStyle(TypedDict):
    parse_math: bool
    usetex: bool
    fontfamily: list[str]


def _estimate_character_width(character: str) -> float:
    """Return the approximate width of `character` in ems."""
    if unicodedata.category(character) in ("Mn", "Cf"):
        return 0
    if unicodedata.east_asian_width(character) in "WF" or character in "MW@%mw":
        return 1
    return 0.72 if character.isupper() else 0.36 if character in " .,ijlt" else 0.62


def estimate_text_width(text: str) -> float:
    """Return the approximate width of `text` in inches. A browser uses its own font, so measuring gains nothing."""
    return sum(map(_estimate_character_width, text)) * FONT_SIZE / 72


def truncate_label(label: object, max_width: float = 1.5) -> str:
    """Return `label` within `max_width` inches. It elides the middle, as long labels often share a prefix or suffix."""
    text = escape_control_characters(label)
    if estimate_text_width(text[:200]) <= max_width:
        return text
    candidates = (f"{text[:length]}…{text[-length:]}" for length in range(min(len(text) // 2, 30), 0, -1))
    return next(candidate for candidate in candidates if estimate_text_width(candidate) <= max_width)


@cache
def _list_fallback_fonts() -> list[font_manager.FontEntry]:
    """Return the installed regular monochrome fonts, with DejaVu Sans and then the other sans-serif fonts first."""
    regular_fonts = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400)
    # Last Resort has a placeholder glyph for every character.
    fonts = (font for font in regular_fonts if not font.name.startswith("Last Resort") and "Color" not in font.name)
    return sorted(fonts, key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name, font.name, font.fname))


@cache
def _find_font_family(character: str) -> str | None:
    """Return the family of a font that has a glyph for `character`, or None."""
    for path, family in (*_matched_families.items(), *((font.fname, font.name) for font in _list_fallback_fonts())):
        try:
            if font_manager.get_font(path).get_char_index(ord(character)):
                return _matched_families.setdefault(path, family)
        except OSError, RuntimeError:  # Matplotlib's font cache can list a font that was uninstalled
            continue
    return None


def get_literal_text_style(*texts: str) -> TextStyle:
    """Return text properties that disable math parsing and add fallback fonts for the characters of `texts`."""
    families = {_find_font_family(character) for character in sorted(set("".join(texts))) if not character.isascii()}
    fallbacks = sorted(filter(None, families))
    return {"parse_math": False, "usetex": False, "fontfamily": [*matplotlib.rcParams["font.family"], *fallbacks]}
