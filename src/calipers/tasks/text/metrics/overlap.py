"""Metrics of the overlap between generated text and its references."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.core.metric import LOSS_RANGE, Formula, declare_metric, is_always_reported, is_never_reported
from calipers.partitioned.coroutines import compute_once
from calipers.partitioned.operations import map_reduce
from calipers.statistics.base import AdditiveStatistic, Means, sum_over_chunks, sum_terms, to_means
from calipers.statistics.blocks import Prior
from calipers.statistics.groups import Cells
from calipers.tasks.text.metrics.catalog import CATALOG, TEXT
from calipers.tasks.text.overlap.answers import compute_edit_terms, compute_exact_match_terms, compute_token_f1_terms
from calipers.tasks.text.overlap.rouge import compute_rouge_terms
from calipers.tasks.text.overlap.script import select_bleu_tokenizer
from calipers.tasks.text.overlap.translation import (
    compute_bleu_terms,
    compute_chrf_score,
    compute_chrf_terms,
    compute_length_terms,
)
from calipers.tasks.text.rows import TextRows
from calipers.tasks.text.texts import Texts

if TYPE_CHECKING:
    import polars as pl

PERCENT_RANGE = (0.0, 100.0)
EMPTY_REFERENCES = "the references are empty"
# From the terms of the mean row, to the terms of each pseudo-observation of the prior. Each term can be a vector.
type PseudoObservationFunction = Callable[[Array], list[Array]]


@dataclass(frozen=True)
class TextMeans(Means):
    texts: Texts  # for the signature in a metric's note


def create_text_statistic(
    compute_terms: Callable[[Texts], Array],
    make_pseudo_observations: PseudoObservationFunction | None = None,
    prior_share: float = 0.0,
) -> AdditiveStatistic[TextRows, TextMeans]:
    """Return the statistic of the means of `compute_terms`, whose result has the shape (terms, all texts)."""

    def sum_chunk(chunk: TextRows, cells: Cells, terms: Array) -> Array:
        return sum_terms(chunk, cells, *terms.take(chunk.indices, 1))

    def accumulate_sums(rows: TextRows, cells: Cells) -> Array:
        return sum_over_chunks(sum_chunk, rows.drop_payload(), cells, compute_terms(rows.get_texts()))

    def finalize_sums(sums: Array, total: Array, rows: TextRows) -> TextMeans:
        means = to_means(sums)
        return TextMeans(means.terms, means.weight, rows.get_texts())

    def make_prior(total: Array, rows: TextRows) -> Prior:
        assert make_pseudo_observations
        terms = np.array(make_pseudo_observations(to_means(total).terms))
        return Prior(np.moveaxis(np.insert(terms, 0, 1.0, 1), 1, -1), prior_share)

    return AdditiveStatistic(accumulate_sums, finalize_sums, make_prior if make_pseudo_observations else None)


def create_score_statistic(
    scorer: Callable[[Texts], Array],
    make_pseudo_observations: PseudoObservationFunction | None = None,
    prior_share: float = 0.125,
) -> AdditiveStatistic[TextRows, TextMeans]:
    """Return the statistic of the means of the cached terms of `scorer`.

    Graded scores seldom reach the limits of their range, so the default `prior_share` is below that of a proportion.
    """

    def compute_terms(texts: Texts) -> Array:
        if texts.is_partitioned:
            select_bleu_tokenizer(texts)  # before the partitions are scored, so that all use the same one
        return texts.get_scorer_terms(scorer)

    return create_text_statistic(compute_terms, make_pseudo_observations, prior_share)


def _make_extreme_observations(mean_terms: Array) -> list[Array]:
    return [np.zeros_like(mean_terms), np.ones_like(mean_terms)]


def _create_ngram_prior(order_count: int) -> PseudoObservationFunction:
    """Return a function that makes one pseudo-observation with no matched n-gram and one with all matched.

    The terms must end in `order_count` counts of candidate n-grams and then as many counts of matches.
    """

    def make_pseudo_observations(mean_terms: Array) -> list[Array]:
        totals = mean_terms[:-order_count]
        return [np.concatenate([totals, matched * totals[-order_count:]]) for matched in (0, 1)]

    return make_pseudo_observations


def _list_reference_counts(*columns: pl.Series) -> Array:
    return np.unique(sum(column.is_not_null().to_numpy().astype(int) for column in columns))


def _format_signature(means: TextMeans, settings: str) -> str:
    texts = means.texts
    counts = compute_once(
        texts.cache,
        _list_reference_counts,
        lambda: map_reduce(_list_reference_counts, *texts.references, merge=np.union1d),
    )
    return f"nrefs:{counts[0] if len(counts) == 1 else 'var'}|case:mixed|{settings}"


def _format_bleu_note(means: TextMeans) -> str:
    signature = _format_signature(means, f"eff:no|tok:{select_bleu_tokenizer(means.texts)}|smooth:exp")
    return signature if means[4] > 0 else f"{signature}; 0 because no prediction has four tokens, so see chrF"


@CATALOG.add(
    "BLEU",
    TEXT,
    create_score_statistic(compute_bleu_terms, _create_ngram_prior(4)),
    range=PERCENT_RANGE,
    remark=_format_bleu_note,
)
def bleu(means: Means) -> Array:
    """The precision of runs of one to four words, with a penalty for brevity. It is the custom in translation."""
    reference, predicted, matched = means[0], means.terms[1:5], means.terms[5:]
    # Exponential smoothing: the first order without a match counts 1/2 of a match, the next 1/4, and so on.
    smoothed = np.where(matched > 0, matched, divide_or_nan(0.5 ** np.cumsum(matched == 0, 0), means.weight))
    brevity = np.minimum(1 - divide_or_nan(reference, predicted[0]), 0)
    score = 100 * np.exp(brevity + np.log(divide_or_nan(smoothed, predicted)).mean(0))
    return np.where((matched[0] == 0) | (predicted[-1] == 0), 0, score)


def _register_chrf(name: str, title: str, word_order: int, description: str) -> None:
    statistic = create_score_statistic(
        lambda texts: compute_chrf_terms(texts, word_order), _create_ngram_prior(6 + word_order)
    )
    remark = partial(_format_signature, settings=f"eff:yes|nc:6|nw:{word_order}|space:no")
    traits = {"name": name, "description": description, "range": PERCENT_RANGE, "remark": remark}
    CATALOG.register(declare_metric(lambda means: compute_chrf_score(means.terms), title, TEXT, statistic, **traits))


_register_chrf(
    "chrf", "chrF", 0, "An F-score of runs of characters. It suits translation in any script, and needs no tokeniser."
)
_register_chrf("chrfpp", "chrF++", 2, "chrF that also counts words and pairs of words, so word order matters more.")


def _create_term_formula(index: int) -> Formula:
    return lambda means: means[index]


def _register_rouge(variant: str, units: str) -> None:
    statistic = create_score_statistic(lambda texts: compute_rouge_terms(texts, variant), _make_extreme_observations)
    descriptions = {
        "": f"The mean F-score of {units}. It is the custom for summaries.",
        "precision": f"How much of the prediction the reference has, by {units}. Short output flatters it.",
        "recall": f"How much of the reference the prediction has, by {units}. Long output flatters it.",
    }
    for term_index, (component, description) in enumerate(descriptions.items()):
        traits = {
            "name": f"rouge{variant}_{component}".rstrip("_"),
            "description": description,
            "is_default": is_never_reported if component else is_always_reported,
        }
        CATALOG.register(
            declare_metric(
                _create_term_formula(term_index), f"ROUGE-{variant} {component}".strip(), TEXT, statistic, **traits
            )
        )


_register_rouge("1", "shared words")
_register_rouge("2", "shared pairs of words")
_register_rouge("L", "words shared in the same order")
_register_rouge("Lsum", "words shared in the same order within a line")


@CATALOG.add(
    "Exact match",
    TEXT,
    create_score_statistic(compute_exact_match_terms, _make_extreme_observations, 0.5),
    trials=lambda means: means.weight,
    suspicious_value=0.999,
)
def exact_match(means: Means) -> Array:
    """The share of predictions that equal a reference. Case and punctuation count; spaces at the ends do not."""
    return means[0]


@CATALOG.add("Token F1", TEXT, create_score_statistic(compute_token_f1_terms, _make_extreme_observations))
def token_f1(means: Means) -> Array:
    """The mean F1 of shared words, without case, punctuation or English articles. It suits short answers."""
    return means[0]


def _create_edit_statistic(unit: str) -> AdditiveStatistic[TextRows, TextMeans]:
    def make_one_edit_observation(mean_terms: Array) -> list[Array]:
        return [np.stack([np.ones_like(mean_terms[0]), mean_terms[1]])]

    return create_score_statistic(lambda texts: compute_edit_terms(texts, unit), make_one_edit_observation, 0.5)


_ERROR_RATE_TRAITS = {
    "direction": -1,
    "range": LOSS_RANGE,
    "undefined_reason": EMPTY_REFERENCES,
    "is_default": is_never_reported,
}


@CATALOG.add("Word error rate", TEXT, _create_edit_statistic("words"), **_ERROR_RATE_TRAITS)
def wer(means: Means) -> Array:
    """Words inserted, deleted or replaced, for each word of the references. It suits transcripts, and can pass 1."""
    return divide_or_nan(means[0], means[1])


@CATALOG.add("Character error rate", TEXT, _create_edit_statistic("characters"), **_ERROR_RATE_TRAITS)
def cer(means: Means) -> Array:
    """The error rate in characters. It suits text read from images, and scripts without spaces."""
    return divide_or_nan(means[0], means[1])


@CATALOG.add(
    "Length ratio",
    TEXT,
    create_score_statistic(compute_length_terms),
    direction=0,
    range=LOSS_RANGE,
    undefined_reason=EMPTY_REFERENCES,
)
def length_ratio(means: Means) -> Array:
    """The predictions' length over the references', in BLEU's tokens. Far from 1, length drives other scores."""
    return divide_or_nan(means[0], means[1])
