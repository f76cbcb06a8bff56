"""Parse a corrected label that a person typed."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from calipers.data.labels import LabelMatcher, canonicalize_label
from calipers.data.rows import Label
from calipers.errors import InputError, format_list, quote_value

NO_LABELS = "[]"  # the stored correction for an empty label set

_NO_LABELS_SPELLINGS = ("none", "(none)", "no labels", "no label", "-")


def _complete_label(matcher: LabelMatcher, text: str) -> str:
    """Return the label that `text` spells, or else the only one that starts with it. Numbers are never completed."""
    label = matcher(canonicalize_label(text))
    if label not in matcher.labels and isinstance(label, str):
        matches = [name for name in map(str, matcher.labels) if name.casefold().startswith(label.casefold())]
        if len(matches) > 1:
            raise InputError(
                f"The corrected label {quote_value(text)} matches {format_list(matches)}.",
                "Type more of it.",
                code="invalid_answer",
            )
        if matches:
            return matches[0]
    return str(matcher.require_label(text, "The corrected label"))


def _split_labels(matcher: LabelMatcher, text: str) -> list[str]:
    """Split `text` at `;`, `,` and `|`, except inside a known label. A JSON list is also accepted."""

    def is_label(part: str) -> bool:
        return matcher(canonicalize_label(part)) in matcher.labels

    if not is_label(text):
        if text.casefold() in _NO_LABELS_SPELLINGS:
            return []
        with suppress(ValueError, RecursionError):
            if isinstance(items := json.loads(text), list):
                return list(map(str, items))
    tokens, parts = re.split(r"([;,|])", text), []
    max_tokens = max(len(re.split(r"([;,|])", str(label))) for label in matcher.labels)
    while tokens:
        ends = range(min(len(tokens), max_tokens), 1, -2)
        end = next((end for end in ends if is_label("".join(tokens[:end]))), 1)
        parts.append("".join(tokens[:end]).strip())
        tokens = tokens[end + 1 :]
    return list(filter(None, parts))


def parse_labels(labels: Iterable[Label], text: str, is_set: bool = False) -> str:
    """Return `text` as it is stored: one of `labels`, or with `is_set` any number of them."""
    matcher = LabelMatcher(labels)
    parts = _split_labels(matcher, text) if is_set else [text]
    return "; ".join(dict.fromkeys(_complete_label(matcher, part) for part in parts)) or NO_LABELS
