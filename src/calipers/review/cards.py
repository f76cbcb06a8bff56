"""Build the JSON data of each row that the review page displays: its card."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from calipers.analysis.errors.rated import has_ratings
from calipers.analysis.errors.rows import has_continuous_errors
from calipers.analysis.losses import compute_row_confidence, get_row_losses
from calipers.annotations.keys import to_canonical_text
from calipers.annotations.questions import CAUSE
from calipers.core.task import get_task
from calipers.data.binary_cells import summarize_binary
from calipers.data.rows import Rows
from calipers.formatting import format_number
from calipers.review.edits import get_annotation_fields
from calipers.review.images import find_images
from calipers.review.state import ReviewState

MAX_SCORES = 5
_MAX_INLINE_CHARACTERS = 40  # a column with a longer text is displayed as paragraphs


def _build_score_bars(names: Sequence[str], scores: Sequence[float], is_probability: bool) -> list[dict[str, object]]:
    """Return the `MAX_SCORES` highest `scores`. After the first two, probabilities under 0.001 are omitted."""
    top_scores = sorted(zip(names, scores, strict=False), key=lambda pair: -pair[1])[:MAX_SCORES]
    return [
        {
            "name": name,
            "text": format_number(score, 3 if is_probability else None),
            "share": score if is_probability else None,
        }
        for rank, (name, score) in enumerate(top_scores)
        if rank < 2 or not is_probability or score >= 0.001
    ]


def _build_row_scores(rows: Rows) -> list[list[dict[str, object]]]:
    """Return the score bars of each of `rows`: its class scores, else its confidence, else none."""
    scores = get_task(rows.task).scores
    if scores is not None and (table := scores.get_score_table(rows)) is not None:
        return [_build_score_bars(table.names, values, table.is_probability) for values in table.values.tolist()]
    if (confidence := compute_row_confidence(rows)) is None:
        return [[] for _ in range(len(rows))]
    return [_build_score_bars(["confidence"], [value], is_probability=True) for value in confidence]


def _format_column(series: pl.Series) -> pl.Series:
    values = series.cast(pl.Float64).round_sig_figs(8) if series.dtype.is_float() else summarize_binary(series)
    return to_canonical_text(values).alias(series.name)


def _format_field_columns(state: ReviewState, frame: pl.DataFrame) -> dict[int, pl.Series]:
    """Return, by column index, the text of each visible column of `frame` except the truth, prediction and scores."""
    dataset = state.evaluation.dataset
    excluded_names = {name for role in ("truth", "prediction", "score") for name in dataset.roles.get(role, ())}
    if get_task(dataset.rows.task).roles.is_verbatim:  # references after the first are displayed as fields
        excluded_names -= set(dataset.roles.get("truth", ())[1:])
    excluded_names |= state.hidden_columns
    return {index: _format_column(series) for index, series in enumerate(frame) if series.name not in excluded_names}


def build_cards(state: ReviewState) -> list[dict[str, object]]:
    """Return the card of each row in the sample of `state`."""
    rows, table, row_indices = state.evaluation.rows, state.evaluation.dataset.table, state.sample_indices
    annotations, input_indices = state.get_latest_annotations(), state.annotation_index.input_indices[row_indices]
    frame = table.get_rows(input_indices)
    texts_by_column = _format_field_columns(state, frame)
    long_text_columns = {
        column
        for column, texts in texts_by_column.items()
        if np.any(texts.str.len_chars().to_numpy() > _MAX_INLINE_CHARACTERS)
    }
    row_scores = _build_row_scores(rows.take(row_indices))
    shows_prediction = not has_ratings(state.evaluation)
    shows_loss = has_continuous_errors(rows) and state.question == CAUSE

    def build_fields(card_index: int, column: int) -> list[dict[str, object]]:
        """Return one field for each image in the cell, or else one for its text."""
        texts = texts_by_column[column]
        field = {"name": texts.name, "column": column}
        if images := find_images(frame.to_series(column).slice(card_index, 1).to_list()[0], table):
            return [
                {**field, "kind": "picture", "text": image.caption, "item": image_index, "error": image.error}
                for image_index, image in enumerate(images)
            ]
        return [{**field, "kind": "prose" if column in long_text_columns else "value", "text": texts[card_index]}]

    def build_card(card_index: int, row_index: int) -> dict[str, object]:
        empty_annotation = state.annotation_index.create_empty_annotation(row_index, state.question)
        return {
            "key": empty_annotation.key,
            "row": int(input_indices[card_index]),
            "truth": empty_annotation.truth,
            "prediction": empty_annotation.prediction if shows_prediction else "",
            "loss": format_number(float(get_row_losses(rows).values[row_index])) if shows_loss else None,
            "scores": row_scores[card_index],
            "fields": [field for column in texts_by_column for field in build_fields(card_index, column)],
            "verdict": get_annotation_fields(annotations.get(row_index)),
        }

    return [build_card(card_index, row_index) for card_index, row_index in enumerate(row_indices.tolist())]
