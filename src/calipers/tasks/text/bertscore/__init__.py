"""BERTScore: how closely each token of one text is matched by some token of the other, in an encoder's space."""

import threading
from dataclasses import dataclass, replace
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from calipers.arrays import Array
from calipers.errors import InputError, format_plural
from calipers.partitioned.coroutines import compute_once
from calipers.partitioned.operations import collect_partitions, map_partitions, map_reduce, persist_partitions
from calipers.results import Finding
from calipers.tasks.text.bertscore.baseline import read_baseline
from calipers.tasks.text.bertscore.models import ModelSelection, select_model
from calipers.tasks.text.texts import Texts

if TYPE_CHECKING:
    from calipers.tasks.text.bertscore.encoder import Encoder


_CACHE_KEY = "bertscore"
_LOCK = threading.Lock()
_PARTITION_LOCK = threading.Lock()  # an encoder uses every core
_PRECISION_DESCRIPTIONS = {
    "bfloat16": "in reduced precision (bfloat16)",
    "int8": "in reduced precision (8-bit integers)",
    "float32": "in full precision, for want of bfloat16 hardware",
}


@dataclass(frozen=True)
class BertScores:
    values: Array  # precision, recall and F1: (3, rows)
    truncated: Array  # whether each row has a text longer than the limit
    model_selection: ModelSelection
    token_limit: int
    precision: str
    encoder: Encoder | None  # a strong reference, which keeps it in `ENCODER_CACHE`


def compute_bertscores(texts: Texts) -> BertScores:
    """Return the scores of every row of `texts`. They are computed once, even with concurrent callers."""
    if texts.is_partitioned:  # no lock may be held during a pass
        return compute_once(texts.cache, _CACHE_KEY, lambda: _score_partitioned(texts, select_model(texts)))
    with _LOCK:
        if _CACHE_KEY not in texts.cache:
            texts.cache[_CACHE_KEY] = _score_in_memory(texts, select_model(texts))
        return texts.cache[_CACHE_KEY]


def _score_partition(texts: Texts, selection: ModelSelection) -> BertScores:
    with _PARTITION_LOCK:
        return replace(_score_in_memory(texts, selection), encoder=None)


def _score_partitioned(texts: Texts, selection: ModelSelection) -> BertScores:
    partition_scores = persist_partitions(map_partitions(_score_partition, texts, selection))
    token_limit, precision = collect_partitions(attrgetter("token_limit", "precision"), partition_scores)[0]
    return BertScores(
        map_partitions(attrgetter("values"), partition_scores),
        map_partitions(attrgetter("truncated"), partition_scores),
        selection,
        token_limit,
        precision,
        None,
    )


def _score_in_memory(texts: Texts, selection: ModelSelection) -> BertScores:
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError(
            "BERTScore needs PyTorch and transformers.",
            'In a clone of Calipers: pip install ".[neural]"',
            code="missing_dependency",
        )
    baseline = read_baseline(texts.bertscore_baseline, selection.layer) if texts.bertscore_baseline else 0.0

    from calipers.tasks.text.bertscore.encoder import load_encoder
    from calipers.tasks.text.bertscore.matching import score_pairs

    distinct_texts, rows, pairs = _index_text_pairs(texts)
    encoder = load_encoder(selection.model, selection.layer, texts.fast)
    tokens, is_truncated = encoder.tokenize_texts(distinct_texts)
    # As in bert-score, each of the three takes its own best reference.
    best_scores = np.full((len(texts.predictions), 3), -np.inf)
    np.maximum.at(best_scores, rows, score_pairs(encoder, tokens, pairs, texts.idf))
    values = (best_scores - baseline) / (1 - baseline)
    truncated = np.bincount(rows, is_truncated[pairs].any(1)) > 0
    return BertScores(values.T, truncated, selection, encoder.token_limit, encoder.precision, encoder)


def _index_text_pairs(texts: Texts) -> tuple[list[str], Array, Array]:
    """Return the distinct texts, each reference's row, and each pair's prediction and reference index among them."""
    index_by_text: dict[str, int] = {}
    rows, pairs = [], []
    for row, (prediction, *references) in enumerate(zip(texts.predictions, *texts.references, strict=True)):
        for reference in [text for text in references if text is not None] or [""]:
            rows.append(row)
            pairs.append(
                [index_by_text.setdefault(text.strip(), len(index_by_text)) for text in (prediction, reference)]
            )
    return list(index_by_text), np.array(rows), np.array(pairs)


def list_findings(texts: Texts) -> list[Finding]:
    scores: BertScores | None = texts.cache.get(_CACHE_KEY)
    if scores is None or not (count := int(map_reduce(np.sum, scores.truncated))):
        return []
    return [
        Finding(
            "truncated_texts",
            f"In {count:,} of {format_plural(len(texts.predictions), 'row')} a text is longer than the "
            f"{scores.token_limit:,} tokens that {scores.model_selection.display_name} reads, so BERTScore ignores "
            "the rest of it.",
            "Score shorter passages, or choose a model that reads more, such as "
            "--bertscore-model allenai/longformer-base-4096.",
        )
    ]


def list_assumptions(texts: Texts) -> list[str]:
    """Return sentences with the settings that two BERTScores must share to be comparable."""
    scores: BertScores | None = texts.cache.get(_CACHE_KEY)
    if scores is None:
        return []
    settings = [
        f"layer {scores.model_selection.layer} of {scores.model_selection.display_name}",
        "with idf weights from the references" if texts.idf else "without idf weights",
        f"rescaled by {Path(texts.bertscore_baseline).name}" if texts.bertscore_baseline else "not rescaled",
    ]
    if texts.fast:
        settings.append(_PRECISION_DESCRIPTIONS[scores.precision])
    assumptions = [f"BERTScore uses {', '.join(settings)}."]
    if language := scores.model_selection.inferred_language:
        assumptions.append(
            f"BERTScore's model is the one for {language}, going by the script. Give --language if that is wrong."
        )
    return assumptions
