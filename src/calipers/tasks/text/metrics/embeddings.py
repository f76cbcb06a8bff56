"""Metrics of generated text that need an encoder. They are computed only on request."""

from calipers.arrays import Array
from calipers.core.metric import AT_MOST_ONE_RANGE, is_never_reported
from calipers.statistics.base import Means
from calipers.tasks.text.metrics.catalog import CATALOG, TEXT
from calipers.tasks.text.metrics.overlap import create_text_statistic
from calipers.tasks.text.texts import Texts


def _compute_bertscore_terms(texts: Texts) -> Array:
    from calipers.tasks.text.bertscore import compute_bertscores

    return compute_bertscores(texts).values


_BERTSCORES = create_text_statistic(_compute_bertscore_terms)
# Rescaling by a baseline can take a score far below 0.
_TRAITS = {"range": AT_MOST_ONE_RANGE, "is_default": is_never_reported}


@CATALOG.add("BERTScore precision", TEXT, _BERTSCORES, **_TRAITS)
def bertscore_precision(means: Means) -> Array:
    """How much of the output's meaning is in the reference. It falls when the output adds things."""
    return means[0]


@CATALOG.add("BERTScore recall", TEXT, _BERTSCORES, **_TRAITS)
def bertscore_recall(means: Means) -> Array:
    """How much of the reference's meaning is in the output. It falls when the output leaves things out."""
    return means[1]


@CATALOG.add("BERTScore F1", TEXT, _BERTSCORES, **_TRAITS)
def bertscore_f1(means: Means) -> Array:
    """Likeness of meaning between output and reference. It credits paraphrases that word overlap misses."""
    return means[2]
