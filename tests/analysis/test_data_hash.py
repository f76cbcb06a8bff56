"""The data hash, the input checksum and the review keys of tables with list columns."""

import hashlib
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import calipers
from calipers.analysis import list_digests
from calipers.analysis.list_digests import compute_list_digest, take_comparable_rows
from calipers.data.columns import build_series

LABELS = {"label": [0, 1, 1, 0, 1, 0], "prediction": [0, 1, 0, 1, 1, 0]}


@pytest.fixture
def embeddings():
    return np.random.default_rng(0).standard_normal((6, 16), np.float32)


def make_frames(embeddings):
    array_frame = pl.DataFrame(LABELS).with_columns(embedding=embeddings)
    return {
        "array": array_frame,
        "list": array_frame.with_columns(pl.col("embedding").arr.to_list()),
        "pandas": pd.DataFrame(LABELS).assign(embedding=list(embeddings)),
    }


def stringify(embeddings):
    return [[str(value) for value in row] for row in embeddings.tolist()]


@pytest.mark.parametrize("container", ["array", "list", "pandas"])
def test_one_changed_item_changes_the_hash(embeddings, container, tmp_path):
    calipers.evaluate(make_frames(embeddings)[container]).save(tmp_path / "report.json")
    assert calipers.reproduce(tmp_path / "report.json", make_frames(embeddings.copy())[container]).same
    embeddings[4, 9] = np.nextafter(embeddings[4, 9], np.float32(9))
    assert not calipers.reproduce(tmp_path / "report.json", make_frames(embeddings)[container]).same_data


def test_the_digest_depends_on_structure_and_not_on_memory_layout(monkeypatch):
    monkeypatch.setattr(list_digests, "_CHUNK_ITEM_COUNT", 4)
    variants = [
        *([[1, 2], [3], [4]], [[1], [2, 3], [4]], [[1, 2, 3], [], [4]], [[1, 2, 3], None, [4]], [[1, None], [3], [4]]),
        *(
            [["a", "b"], [], []],
            [["ab", ""], [], []],
            [["ab", None], [], []],
            [[[1], [2]], [], []],
            [[[1, 2], []], [], []],
        ),
        *([[True], [], []], [[False], [], []], [[{"a": 1}], [], []], [[{"a": 2}], [], []], [[], [], []]),
    ]
    digests = set()
    for rows in variants:
        series = pl.Series(rows * 3)
        fragmented = pl.concat([series[:1], series[1:]], rechunk=False)
        offset = pl.concat([series[:2], series], rechunk=True)[2:]
        (digest,) = {compute_list_digest(values, {}) for values in (series, fragmented, offset)}
        digests.add(digest)
    assert len(digests) == len(variants)


@pytest.mark.parametrize("container", ["array", "list", "pandas"])
def test_a_stored_hash_of_lists_as_text_reproduces(embeddings, container, tmp_path):
    frame, path = make_frames(embeddings)[container], tmp_path / "report.json"
    chunks = [name.encode() + np.array(values).tobytes() for name, values in LABELS.items()]
    lists = stringify(embeddings) if container == "pandas" else embeddings.tolist()
    stored = calipers.evaluate(frame).to_dict()
    digest = hashlib.sha256(b"".join([*chunks, b"embedding", repr(lists).encode()]))
    stored["provenance"]["data_hash"] = f"sha256:{digest.hexdigest()}"
    path.write_text(json.dumps(stored))
    assert calipers.reproduce(path, frame).same
    assert not calipers.reproduce(path, make_frames(embeddings + 1)[container]).same_data


@pytest.mark.parametrize("is_stored_as_text", [False, True])
def test_a_review_store_matches_the_rows_of_a_pandas_frame(embeddings, is_stored_as_text, tmp_path):
    frames, store = make_frames(embeddings), tmp_path / "reviews.sqlite"
    reviewed = pl.DataFrame(LABELS | {"embedding": stringify(embeddings)}) if is_stored_as_text else frames["array"]
    calipers.evaluate(reviewed, reviews=store).review().record(3, "label noise")
    verdicts = calipers.evaluate(frames["pandas"].iloc[::-1], reviews=store).review().verdicts()
    assert verdicts.select("row", "cause").rows() == [(2, "label noise")]


def test_a_modified_embedding_is_detected(embeddings):
    report = calipers.evaluate(LABELS | {"embedding": embeddings})
    assert len(report.errors()) == 2
    embeddings[0, -1] += 1
    with pytest.raises(calipers.InputError, match="was modified"):
        report.errors()


def test_vectors_of_floats_stay_numbers(embeddings):
    assert build_series(list(embeddings)).dtype == pl.List(pl.Float32)
    assert build_series(embeddings.tolist()).to_list() == embeddings.tolist()
    assert build_series([[0.5], [1.5, 2.5], None]).to_list() == [["0.5"], ["1.5", "2.5"], None]


@pytest.mark.parametrize("dtype", [pl.List(pl.Int64), pl.Array(pl.Int64, 6)])
def test_comparable_rows_are_equal_where_the_lists_are(dtype):
    rows = [[0] * 6, [0] * 5 + [1], [1] * 6, None, [0] * 6, [2] * 6, None]
    indices = np.array([0, 1, 3, 4, 5, 6])
    hashes = take_comparable_rows(pl.DataFrame({"x": pl.Series(rows, dtype=dtype)}), indices)["x"].to_list()
    assert [[a == b for a in hashes] for b in hashes] == [[rows[a] == rows[b] for a in indices] for b in indices]
    assert [value is None for value in hashes] == [rows[index] is None for index in indices]
