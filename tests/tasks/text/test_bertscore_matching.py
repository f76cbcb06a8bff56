"""The batched matching and the choice of precision, which are the same code on every device."""

from types import SimpleNamespace

import numpy as np
import pytest
from conftest import import_or_skip

VOCABULARY_SIZE, MARKER_ID = 40, 0


@pytest.fixture
def torch():
    import_or_skip("transformers")
    return import_or_skip("torch")


def create_table_encoder(torch, table, batch_token_count):
    """Return an encoder whose embedding of token `i` is `table[i]`, on the device that a real one would use."""
    from calipers.tasks.text.bertscore.encoder import select_device

    def embed_tokens(tokens):
        yield {key: torch.from_numpy(table[ids]).to(select_device(), torch.float32) for key, ids in tokens.items()}

    return SimpleNamespace(
        tokenizer=range(len(table)),
        marker_ids=[MARKER_ID],
        special_token_count=0,
        batch_token_count=batch_token_count,
        embedding_cache={},
        embed_tokens=embed_tokens,
    )


def make_pairs(rng, pair_count):
    table = rng.normal(size=(VOCABULARY_SIZE, 3))
    tokens = [rng.integers(0, VOCABULARY_SIZE, rng.integers(1, 12)).astype(np.int32) for _ in range(pair_count)]
    return table / np.linalg.norm(table, axis=1)[:, None], tokens, rng.integers(0, pair_count, (pair_count, 2))


@pytest.mark.parametrize("batch_token_count", [1, 40, 16_384])
@pytest.mark.parametrize("idf", [False, True])
def test_batches_equal_a_loop_over_pairs(torch, monkeypatch, batch_token_count, idf):
    from calipers.tasks.text.bertscore import matching

    monkeypatch.setattr(matching, "WINDOW_TOKEN_COUNT", 300)
    table, tokens, pairs = make_pairs(np.random.default_rng(0), 200)
    document_counts = np.array([sum(token in tokens[index] for index in pairs[:, 1]) for token in range(len(table))])
    weights = np.log((len(pairs) + 1) / (document_counts + 1)) if idf else np.ones(len(table))
    weights[MARKER_ID] = 0

    def compute_precision(first, second):
        best = (table[first] @ table[second].T).max(1)
        return np.average(best, weights=weights[first]) if weights[first].any() else 0

    expected = np.array(
        [[compute_precision(tokens[a], tokens[b]), compute_precision(tokens[b], tokens[a])] for a, b in pairs]
    )
    assert expected.min() < 0  # zero padding would win these maxima
    scores = matching.score_pairs(create_table_encoder(torch, table, batch_token_count), tokens, pairs, idf)
    np.testing.assert_allclose(scores[:, :2], expected, atol=1e-6)


def test_a_batch_of_pairs_is_copied_to_the_host_once(torch, monkeypatch):
    from calipers.tasks.text.bertscore.matching import score_pairs

    table, tokens, pairs = make_pairs(np.random.default_rng(0), 500)
    copies, copy_to_host = [], torch.Tensor.cpu
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: copies.append(tensor.shape) or copy_to_host(tensor))
    score_pairs(create_table_encoder(torch, table, 16_384), tokens, pairs, False)
    assert len(copies) == 1


@pytest.mark.parametrize(("is_native", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_a_gpu_uses_bfloat16_only_if_it_is_native(torch, monkeypatch, is_native, expected):
    from calipers.tasks.text.bertscore import encoder

    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: is_native or including_emulation
    )
    monkeypatch.setattr(encoder, "has_int8", lambda: True)  # the host's integer kernels cannot run on a GPU
    assert encoder._select_reduced_precision("cuda", "roberta") == expected
