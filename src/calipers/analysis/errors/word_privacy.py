"""Find the error words that may identify someone: names, and words from the texts of few people."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.data.identifiers import CONTACT_PATTERN, FULL_NAME_PATTERN, MIN_ENTITY_COUNT, is_identifier

MIN_TEXT_COUNT = 20
MIN_PERSON_COUNT = 10
# Chinese and Japanese have no spaces, so each of their characters stands for a word.
_WORD_PATTERN = r"[\p{Han}\p{Hiragana}]|[\w&&[^\p{Han}\p{Hiragana}]]+(?:['’]\p{L}+)?"


def extract_distinct_words(texts: pl.Series) -> pl.Series:
    """Return the list of the distinct words of each text."""
    return texts.str.extract_all(_WORD_PATTERN).list.unique()


def _iterate_entity_columns(evaluation: Evaluation, row_indices: Array) -> Iterator[pl.Series]:
    """Yield the unit, each identifier column and each integer column that may number entities, at `row_indices`."""
    dataset = evaluation.dataset
    if evaluation.rows.unit is not None:
        yield pl.Series(evaluation.rows.unit[row_indices])
    outputs = {name for role, names in dataset.roles.items() if role not in ("id", "features") for name in names}
    for name in dataset.table.frame.columns:
        if name in outputs:
            continue
        series = dataset.get_column(name).gather(row_indices)
        if is_identifier(series) or (series.dtype.is_integer() and series.n_unique() >= MIN_ENTITY_COUNT):
            yield series


def _find_words_of_few_entities(entities: pl.Series, text_indices: Mapping[str, Array]) -> set[str]:
    """Return the words used by fewer than `MIN_PERSON_COUNT` of `entities`, unless every entity uses them.

    A row whose entity is null counts as an entity of its own.
    """

    def count_entities(series: pl.Series) -> int:
        return series.drop_nulls().n_unique() + series.null_count()

    required_count = min(MIN_PERSON_COUNT, count_entities(entities))
    return {word for word, indices in text_indices.items() if count_entities(entities.gather(indices)) < required_count}


def _find_words_of_named_people(texts: pl.Series, text_indices: Mapping[str, Array]) -> set[str]:
    """Return the words that are parts of names or contact details, or that occur only beside a few of those."""
    mention_pattern = f"{CONTACT_PATTERN}|{FULL_NAME_PATTERN}"
    other_tokens = extract_distinct_words(texts.str.replace_all(mention_pattern, " ").str.to_lowercase())
    name_words = {
        word
        for word, indices in text_indices.items()
        if other_tokens.gather(indices).list.contains(word).sum() < len(indices) / 2
    }
    # A single name, such as "Zelda", is recognised as a word that is always capitalised.
    cased_tokens = extract_distinct_words(texts)
    capitalised_words = {
        word
        for word in text_indices
        if not cased_tokens.list.contains(word).any() and cased_tokens.list.contains(word.capitalize()).any()
    }
    identifying_words = set(name_words)
    for word, indices in text_indices.items():
        names = [name for name in name_words | capitalised_words if name != word]
        mentioning_indices = np.concatenate([np.zeros(0, indices.dtype), *(text_indices[name] for name in names)])
        if len(np.setdiff1d(indices, mentioning_indices)) < MIN_TEXT_COUNT:
            identifying_words |= {word, *names}
    return identifying_words


def find_identifying_words(
    evaluation: Evaluation, texts: pl.Series, row_indices: Array, text_indices: Mapping[str, Array]
) -> set[str]:
    """Return the keys of `text_indices` that a report must withhold.

    `texts` are the distinct texts of one column, from the rows `row_indices`. `text_indices` maps each lower-case
    word to the indices of the texts that contain it.
    """
    if not text_indices or evaluation.settings.examples > 0:
        return set()
    entity_columns = _iterate_entity_columns(evaluation, row_indices)
    return _find_words_of_named_people(texts, text_indices).union(
        *(_find_words_of_few_entities(entities, text_indices) for entities in entity_columns)
    )
