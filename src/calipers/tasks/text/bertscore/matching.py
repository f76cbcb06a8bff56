"""Match each token to the most similar one in the other text, with a bounded number of embeddings in memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress

from calipers.arrays import Array, divide_or_nan
from calipers.tasks.text.bertscore.encoder import Encoder

# Tokens that are embedded together. As many again may be cached for later pairs: 512 MB in all for a large model.
WINDOW_TOKEN_COUNT = 65_536

type _EmbeddedPair = tuple[torch.Tensor, torch.Tensor]  # the unit vectors of a prediction and of its reference


def score_pairs(encoder: Encoder, tokens: list[Array], pairs: Array, idf: bool) -> Array:
    """Return precision, recall and F1 for `pairs`, each the indices in `tokens` of a prediction and a reference."""
    lengths = np.array([len(ids) for ids in tokens])
    weights = _compute_token_weights(encoder, tokens, pairs[:, 1], idf)
    distinct_pairs, inverse_indices = np.unique(pairs, axis=0, return_inverse=True)
    # A pair with an empty text scores 0. The others are sorted by length, and grouped by reference.
    order = np.lexsort((distinct_pairs[:, 1], -lengths[distinct_pairs[:, 1]]))
    order = order[(lengths[distinct_pairs[order]] > encoder.special_token_count).all(1)]
    scores = np.zeros((len(distinct_pairs), 2))
    for window in _embed_windows(encoder, tokens, distinct_pairs[order]):
        window_indices, order = order[: len(window)], order[len(window) :]
        for batch in _iterate_pair_batches(lengths[distinct_pairs[window_indices]], encoder.batch_token_count):
            pair_indices = window_indices[batch]
            for side, values in enumerate(_match_tokens([window[index] for index in batch])):
                texts = [tokens[index] for index in distinct_pairs[pair_indices, side]]
                scores[pair_indices, side] = _compute_weighted_means(values, texts, weights, encoder.marker_ids)
    precision, recall = np.minimum(scores, 1)[inverse_indices].T
    return np.column_stack(
        [precision, recall, np.nan_to_num(divide_or_nan(2 * precision * recall, precision + recall))]
    )


def _compute_token_weights(encoder: Encoder, tokens: list[Array], reference_indices: Array, idf: bool) -> Array:
    """Return the weight of each token ID: its inverse document frequency if `idf`, or else 1."""
    weights = np.ones(len(encoder.tokenizer))
    if idf:
        document_counts = np.zeros(len(weights))
        for reference, count in zip(*np.unique(reference_indices, return_counts=True), strict=True):
            document_counts[tokens[reference]] += count  # a token that repeats is counted once
        weights = np.log((len(reference_indices) + 1) / (document_counts + 1))
    weights[encoder.marker_ids] = 0
    return weights


def _iterate_pair_batches(lengths: Array, token_budget: int) -> Iterator[Array]:
    """Yield batches of row indices of `lengths` (pairs, 2), each with at most `token_budget` padded tokens on a side.

    A longer pair is a batch of its own.
    """
    longest = lengths.max(1)
    order = np.argsort(-longest, kind="stable")
    while len(order):
        pair_count = max(1, token_budget // longest[order[0]])
        yield order[:pair_count]
        order = order[pair_count:]


def _match_tokens(pairs: Sequence[_EmbeddedPair]) -> tuple[Array, Array]:
    """Return the best similarity of each prediction token and of each reference token, concatenated over `pairs`.

    The batch takes one matrix product on the device of the embeddings, and one copy to the host.
    """
    (predictions, prediction_mask), (references, reference_mask) = map(_pad_embeddings, zip(*pairs, strict=True))
    similarity = torch.bmm(predictions, references.mT)
    best = torch.cat([similarity.amax(2), similarity.amax(1)], 1).cpu().numpy()
    width = prediction_mask.shape[1]
    return best[:, :width][prediction_mask], best[:, width:][reference_mask]


def _pad_embeddings(texts: Sequence[torch.Tensor]) -> tuple[torch.Tensor, Array]:
    """Return `texts` as one tensor (texts, tokens, channels), and the mask of the tokens that are not padding.

    Padding repeats a text's last token, so it changes no maximum, even where every similarity is negative.
    """
    lengths = np.array([vectors.shape[0] for vectors in texts])[:, None]
    positions = np.arange(lengths.max())
    indices = np.cumsum(lengths, 0) - lengths + np.minimum(positions, lengths - 1)
    return torch.cat(texts)[torch.from_numpy(indices).to(texts[0].device)], positions < lengths


def _compute_weighted_means(values: Array, texts: list[Array], weights: Array, marker_ids: list[int]) -> Array:
    """Return the mean of `values` within each of `texts`, weighted by token ID. It is 0 for a text of only markers."""
    ids, text_indices = np.concatenate(texts), np.repeat(np.arange(len(texts)), [len(ids) for ids in texts])
    # If every token is in every reference, all idf weights are 0, so equal weights are used.
    has_weight = np.bincount(text_indices, weights[ids]) > 0
    token_weights = np.where(has_weight[text_indices], weights[ids], ~np.isin(ids, marker_ids))
    sums = np.bincount(text_indices, values * token_weights)
    return np.nan_to_num(divide_or_nan(sums, np.bincount(text_indices, token_weights)))


def _embed_windows(encoder: Encoder, tokens: list[Array], index_pairs: Array) -> Iterator[list[_EmbeddedPair]]:
    """Yield the embeddings of consecutive windows of `index_pairs`. Each list is emptied when the next is requested.

    A text is encoded again only after eviction from the cache.
    """
    keys = [ids.tobytes() for ids in tokens]
    tokens_by_key, cache = dict(zip(keys, tokens, strict=True)), encoder.embedding_cache
    pairs = [(keys[prediction], keys[reference]) for prediction, reference in index_pairs.tolist()]
    last_use = {key: pair_index for pair_index, pair in enumerate(pairs) for key in pair}
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not (console.is_terminal or console.is_jupyter)) as progress:
        task = progress.add_task(
            "BERTScore", total=sum(len(tokens_by_key[key]) for key in last_use if key not in cache)
        )
        start = 0
        while start < len(pairs):
            stop, uncached = _select_window(tokens_by_key, pairs, start, cache)
            for embeddings in encoder.embed_tokens(uncached):
                cache.update(embeddings)
                progress.advance(task, sum(len(uncached[key]) for key in embeddings))
            window = [(cache[prediction], cache[reference]) for prediction, reference in pairs[start:stop]]
            yield window
            window.clear()  # the caller's reference would keep evicted embeddings in memory
            _evict_embeddings(cache, last_use, stop)
            start = stop


def _evict_embeddings(cache: dict[bytes, torch.Tensor], last_use: dict[bytes, int], pair_index: int) -> None:
    """Reduce `cache` to `WINDOW_TOKEN_COUNT` tokens.

    Texts of the pairs from `pair_index` on have priority, then the newest, which a baseline or another model may need.
    """
    needed = sorted((key for key in cache if last_use.get(key, -1) >= pair_index), key=last_use.__getitem__)
    ranked = list(dict.fromkeys([*needed, *reversed(cache)]))
    token_counts = np.cumsum([cache[key].shape[0] for key in ranked])
    for key in ranked[np.searchsorted(token_counts, WINDOW_TOKEN_COUNT, "right") :]:
        del cache[key]


def _select_window(
    tokens_by_key: dict[bytes, Array],
    pairs: list[tuple[bytes, bytes]],
    pair_index: int,
    cache: dict[bytes, torch.Tensor],
) -> tuple[int, dict[bytes, Array]]:
    """Return the end index of the window that starts at `pair_index`, and the window's texts that `cache` lacks."""
    uncached: dict[bytes, Array] = {}
    token_count = 0
    while pair_index < len(pairs) and token_count < WINDOW_TOKEN_COUNT:
        for key in pairs[pair_index]:
            if key not in cache and key not in uncached:
                uncached[key] = tokens_by_key[key]
                token_count += len(tokens_by_key[key])
        pair_index += 1
    return pair_index, uncached
