"""An edit of one row's annotation. The page, sheets and Python calls share its validation."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from calipers.annotations.questions import RATING, parse_scale, resolve_answer
from calipers.annotations.store import Annotation
from calipers.core.task import get_task
from calipers.data.rows import Rows

FIELDS = ("answer", "corrected", "note")  # the editable fields of `Annotation`

type FieldValues = dict[str, str | None]  # keyed by `FIELDS`


class Edit(NamedTuple):
    row_index: int
    changes: FieldValues  # None clears a field
    # Set only if the row was sampled at random.
    seed: int | None
    population_fingerprint: str | None


def get_field_columns(question: str) -> dict[str, str]:
    """Return the column name that each of `FIELDS` has in the tables and sheets of `question`."""
    return {"answer": RATING if parse_scale(question) else question, "corrected": "corrected_label", "note": "note"}


def get_annotation_fields(annotation: Annotation | None) -> FieldValues:
    return {field: None if annotation is None else getattr(annotation, field) for field in FIELDS}


def apply_changes(annotation: Annotation, changes: FieldValues) -> Annotation:
    values = get_annotation_fields(annotation) | changes
    return annotation._replace(answer=values["answer"], corrected=values["corrected"], note=values["note"])


def replace_surrogates(text: str) -> str:
    """Return `text` with "?" for each lone surrogate, which cannot be stored."""
    return text.encode(errors="replace").decode()


def _format_value(value: object, is_label_set: bool) -> str:
    if isinstance(value, list | tuple):
        items = list(map(str, value))
        return json.dumps(items) if is_label_set else "; ".join(items)
    return "" if value is None else str(value)


def validate_changes(rows: Rows, question: str, changes: Mapping[str, object], choices: Iterable[str]) -> FieldValues:
    """Return the `FIELDS` of `changes` in their stored form. Raise `InputError` for an invalid answer or label."""
    validated, task = {}, get_task(rows.task)
    for field in changes.keys() & FIELDS:
        is_label_set = field == "corrected" and task.roles.is_label_set
        text = replace_surrogates(_format_value(changes[field], is_label_set).strip())
        if text and field == "answer":
            text = resolve_answer(question, text, choices)
        elif text and field == "corrected":
            text = task.corrections.parse(rows, text)
        validated[field] = text or None
    return validated
