"""Name options as the caller does. Sentences are written with flags, and a report made from Python gets keywords."""

import copy
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from calipers.core.option_names import convert_options
from calipers.core.schema.report import ReportData
from calipers.results import Estimate

# The fields of a report's structs, at any depth, that hold a sentence, or a list or dict of sentences.
SENTENCE_FIELDS = frozenset(
    {
        *("answer", "assumptions", "evidence", "left_out", "message", "next_steps"),
        *("note", "primary_reason", "remedy", "skipped", "verdict"),
    }
)
_is_command_line = ContextVar("is_command_line", default=False)


@contextmanager
def use_command_line() -> Iterator[None]:
    """Keep the flags in every report that is created in this context."""
    token = _is_command_line.set(True)
    try:
        yield
    finally:
        _is_command_line.reset(token)


def _convert_sentences(value: Any, is_sentence: bool = False) -> Any:
    """Return `value` with keywords in its `SENTENCE_FIELDS`. Other strings are the user's data, and are kept."""
    match value:
        case str() if is_sentence:
            return convert_options(value)
        case Estimate(note=str(note)):
            return dataclasses.replace(value, note=convert_options(note))
        case Struct():
            fields = {name: getattr(value, name) for name in value.__struct_fields__}
            converted = {name: _convert_sentences(item, name in SENTENCE_FIELDS) for name, item in fields.items()}
            return copy.replace(value, **converted)
        case dict():
            return {key: _convert_sentences(item, is_sentence) for key, item in value.items()}
        case list() if value and (is_sentence or isinstance(value[0], Struct)):  # not the long lists of numbers
            return [_convert_sentences(item, is_sentence) for item in value]
    return value


def adapt_to_interface(report: ReportData) -> ReportData:
    """Return the new `report` with its options named in the caller's interface, which its provenance records."""
    if _is_command_line.get():
        return copy.replace(report, provenance=copy.replace(report.provenance, interface="command_line"))
    return copy.replace(_convert_sentences(report), provenance=copy.replace(report.provenance, interface="python"))
