"""Reject lists that only resemble sets of labels: tag sequences and rankings."""

import re
from collections.abc import Sequence

from calipers.arrays import sample_strided
from calipers.data.columns import Column
from calipers.data.names import tokenize_name
from calipers.data.rows import Label
from calipers.errors import InputError, format_list

_SAMPLE_SIZE = 10_000
_TAG_PATTERN = re.compile(r"[BIESLU][-_]\w")
_RANKING_TOKENS = {
    *("rank", "ranks", "ranked", "ranking", "rankings", "retrieved", "retrieval", "relevant", "qrels"),
    *("recommended", "recommendation", "recommendations", "recs", "top", "topk", "hits"),
    *("doc", "docs", "documents", "passages", "items"),
}


def _are_sequence_tags(labels: Sequence[Label]) -> bool:
    """Return whether at least 80% of `labels` follow a tagging scheme such as BIO."""
    tags = [label for label in labels if isinstance(label, str) and _TAG_PATTERN.match(label)]
    has_scheme = "O" in labels or len({tag[0] for tag in tags}) > 1
    return bool(tags) and has_scheme and len(tags) + ("O" in labels) >= 0.8 * len(labels)


def _are_aligned_sequences(truth: Column, prediction: Column | None) -> bool:
    """Return whether both columns have lists of equal lengths, and over 20% of the true lists repeat a label."""
    if prediction is None or not truth.is_nested or not prediction.is_nested:
        return False
    true_lists, predicted_lists = (sample_strided(column.values, _SAMPLE_SIZE).list for column in (truth, prediction))
    if not (true_lists.len() == predicted_lists.len()).all():
        return False
    return bool((true_lists.n_unique() < true_lists.len()).to_numpy().mean() > 0.2)


def reject_ordered_lists(truth: Column, prediction: Column | None, true_labels: Sequence[Label]) -> None:
    """Raise `InputError` if the order within the lists matters, since encoding them as sets would discard it."""
    names = [name for column in (truth, prediction) if column is not None for name in column.names]
    if _are_sequence_tags(true_labels) or _are_aligned_sequences(truth, prediction):
        cause = f"The {truth.title} holds a tag for each token, and Calipers does not score spans."
        remedy = "For token accuracy, give one row for each token."
    elif ranking_names := [name for name in names if not _RANKING_TOKENS.isdisjoint(tokenize_name(name))]:
        cause = f"By the name {format_list(ranking_names)}, the lists are rankings, which Calipers does not score."
        remedy = "Use a ranking tool."
    else:
        return
    remedy += " To score each list as a set, without its order, give --task multilabel."
    raise InputError(cause, remedy, code="unsupported_task", option="task")
