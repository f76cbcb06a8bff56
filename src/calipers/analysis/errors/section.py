"""The report section on errors: the review, label conflicts, error words and example rows."""

import os
import re
from pathlib import Path

import numpy as np
import polars as pl

from calipers.analysis.errors.conflicts import compute_conflicts_section
from calipers.analysis.errors.inputs import list_input_columns
from calipers.analysis.errors.rows import build_worst_rows_table
from calipers.analysis.errors.words import compute_error_words_section
from calipers.analysis.losses import get_row_losses
from calipers.analysis.subsample import get_random_subsample, get_subsample
from calipers.core.evaluation import Evaluation
from calipers.core.schema.errors import ExampleRow
from calipers.core.section import SectionResult
from calipers.errors import InputError, quote_value
from calipers.results import Finding

_MAX_EXAMPLE_COLUMNS = 12
_MAX_EXAMPLE_CHARACTERS = 300  # in one cell


def resolve_store_path(evaluation: Evaluation) -> Path | None:
    """Return the path of the review store: the option `reviews`, else a file beside the data, else None."""
    store_path, data_path = evaluation.settings.reviews, evaluation.dataset.table.path
    if store_path is None:
        if data_path is None:
            return None
        if not data_path.exists():  # a glob pattern, whose wildcards are invalid in a file name
            data_path = Path(re.sub(r"[*?\[\]]+", "_", str(data_path)))
        return data_path.parent / f"{data_path.name}.reviews.sqlite"
    if not isinstance(store_path, str | os.PathLike):
        raise InputError(
            f"reviews= takes the path of a review store, not {quote_value(store_path)}.",
            code="invalid_option",
            option="reviews",
        )
    return Path(os.path.expanduser(store_path))


def _load_review_section(evaluation: Evaluation) -> SectionResult:
    """Return the report field `review`, if the review store exists."""
    if (path := resolve_store_path(evaluation)) is None:
        return SectionResult()
    if not os.path.exists(path):
        if evaluation.settings.reviews is None:
            return SectionResult()
        return SectionResult(assumptions=[f"There is no review store {quote_value(path.name)} yet."])
    from calipers.analysis.errors.annotation_index import AnnotationIndex
    from calipers.analysis.errors.shares import compute_review_section
    from calipers.annotations.store import read_store

    contents = read_store(path)
    try:
        annotation_index = AnnotationIndex(evaluation, path, contents)
    except InputError as error:  # the metrics do not depend on the annotations, so the evaluation continues
        remedy = error.remedy or "Name this data's own store with --reviews."
        return SectionResult(findings=[Finding("review_unmatched", error.cause, remedy)])
    return compute_review_section(annotation_index, contents)


def _format_cells(series: pl.Series) -> list[str]:
    """Return the values of `series` as text, truncated to `_MAX_EXAMPLE_CHARACTERS`."""
    from calipers.annotations.keys import to_canonical_text

    return [
        text if len(text) <= _MAX_EXAMPLE_CHARACTERS else text[: _MAX_EXAMPLE_CHARACTERS - 1] + "…"
        for text in to_canonical_text(series)
    ]


def _compute_examples_section(evaluation: Evaluation) -> SectionResult:
    """Return the report field `examples`: as many of the highest-loss rows as the option `examples` requests."""
    if (example_count := evaluation.settings.examples) < 0:
        raise InputError(
            f"The number of examples cannot be negative, as {example_count} is.",
            code="invalid_option",
            option="examples",
        )
    if not example_count:
        return SectionResult()
    from calipers.data.binary_cells import summarize_binary

    error_indices = np.flatnonzero(get_row_losses(evaluation.rows).values > 0)
    table = build_worst_rows_table(evaluation, error_indices, example_count)
    input_frame = evaluation.dataset.table.get_rows(table["row"].to_numpy())
    input_names = list_input_columns(evaluation)[:_MAX_EXAMPLE_COLUMNS]
    inputs = {name: _format_cells(summarize_binary(input_frame[name])) for name in input_names}
    outputs = {name: _format_cells(table[name]) for name in ("truth", "prediction") if name in table.columns}
    # A "confidence" column after "loss" would be one of the input's.
    has_confidence = "confidence" in table.columns[: table.get_column_index("loss")]
    examples = [
        ExampleRow(
            row=row_number,
            **{name: texts[index] for name, texts in outputs.items()},
            confidence=table["confidence"][index] if has_confidence else None,
            loss=table["loss"][index],
            fields={name: texts[index] for name, texts in inputs.items()},
        )
        for index, row_number in enumerate(table["row"])
    ]
    return SectionResult({"examples": examples})


def compute_errors_section(evaluation: Evaluation) -> SectionResult:
    """Return those of the report fields `review`, `conflicts`, `error_words` and `examples` that apply."""
    subsample, random_subsample = get_subsample(evaluation), get_random_subsample(evaluation)
    results = [_load_review_section(subsample.random_subsample or subsample)]
    if subsample.random_subsample is None:  # it has all the rows
        results.append(compute_conflicts_section(subsample))
    results += [compute_error_words_section(random_subsample), _compute_examples_section(subsample)]
    return SectionResult(
        fields={name: value for result in results for name, value in result.fields.items()},
        findings=[finding for result in results for finding in result.findings],
        assumptions=[assumption for result in results for assumption in result.assumptions],
    )
