import gc
import json
import os
import shutil
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import polars as pl
import pytest
from conftest import import_or_skip
from judge.models import downloaded

import calipers.tasks.text.metrics.embeddings  # noqa: F401
from calipers import InputError, evaluate
from calipers.analysis.findings import get_finding_specs
from calipers.core.catalog import get_metric
from calipers.core.evaluator import MetricEvaluator
from calipers.tasks.text import bertscore
from calipers.tasks.text.bertscore.models import select_model
from calipers.tasks.text.rows import TextRows
from calipers.tasks.text.texts import Texts

SMALL_MODEL = "distilbert/distilbert-base-uncased"
OUTPUTS = ["The train leaves at noon.", "She plays the violin", "Prices fell.", "It is cold outside today"]
REFERENCES = ["At twelve the train departs.", "She is a violinist", "Goods became cheaper.", "A dog barked"]


def make_texts(predictions, *references, **options):
    return Texts(pl.Series(predictions), [pl.Series(column, dtype=pl.String) for column in references], **options)


def clear_encoder_cache():
    if encoder := sys.modules.get("calipers.tasks.text.bertscore.encoder"):
        encoder.ENCODER_CACHE.clear()


@pytest.fixture(autouse=True)
def empty_encoder_cache():
    clear_encoder_cache()


@pytest.fixture(scope="module")
def make_small_model_texts():
    """Return a factory of `Texts` that use layer 2 of `SMALL_MODEL`, loaded from a directory."""
    options = {"bertscore_model": downloaded(SMALL_MODEL), "bertscore_layer": 2}
    return lambda *columns, **overrides: make_texts(*columns, **{**options, **overrides})


@pytest.fixture
def encoded_texts(make_small_model_texts, monkeypatch):
    """Return a list that records the token ids of every text that the model encodes."""
    from calipers.tasks.text.bertscore.encoder import Encoder

    token_sequences, forward = [], Encoder._embed_batch
    monkeypatch.setattr(
        Encoder, "_embed_batch", lambda self, batch: token_sequences.extend(map(tuple, batch)) or forward(self, batch)
    )
    return token_sequences


def compute_scores(texts):
    return bertscore.compute_bertscores(texts).values


@pytest.mark.parametrize(
    ("model", "idf"), [("roberta-base", False), ("roberta-base", True), ("distilbert-base-uncased", False)]
)
def test_published_scores(case, model, idf):
    case_data = json.loads((case("bertscore")[0] / "case.json").read_text())
    expected = next(result for result in case_data["results"] if (result["model"], result["idf"]) == (model, idf))
    texts = make_texts(case_data["predictions"], case_data["references"], bertscore_model=model, idf=idf)
    downloaded(select_model(texts).model)
    assert select_model(texts).layer == expected["layer"]
    np.testing.assert_allclose(
        compute_scores(texts), [expected[component] for component in ("precision", "recall", "f1")], atol=1e-4
    )


def test_the_evaluator_gives_intervals_and_subsets_from_one_pass(make_small_model_texts, encoded_texts):
    texts = make_small_model_texts(OUTPUTS * 2, REFERENCES * 2)
    evaluator = MetricEvaluator.from_rows(TextRows("text", indices=np.arange(8), texts=texts))
    for component, name in enumerate(("precision", "recall", "f1")):
        metric = get_metric(f"bertscore_{name}")
        estimate = evaluator.estimate_metric(metric)
        assert estimate.low < estimate.value < estimate.high <= 1
        assert estimate.value == pytest.approx(compute_scores(texts)[component].mean())
        assert evaluator.take(np.array([1, 3])).compute_metric(metric) == pytest.approx(
            compute_scores(texts)[component, [1, 3]].mean()
        )
        assert not metric.is_default(evaluator.rows)
    assert len(encoded_texts) == len(set(encoded_texts)) == 8


def test_the_baseline_and_a_second_system_reuse_the_embeddings(make_small_model_texts, encoded_texts):
    options = {
        "bertscore_model": downloaded(SMALL_MODEL),
        "bertscore_layer": 2,
        "metrics": ["bertscore_f1"],
        "task": "text",
    }
    first = evaluate(truth=REFERENCES, prediction=OUTPUTS, **options)
    assert "bertscore_f1" in first.to_dict()["baseline"]["metrics"]
    assert len(encoded_texts) == 8
    outputs = ["A new text", *OUTPUTS[:3]]
    reused = compute_scores(make_small_model_texts(outputs, REFERENCES))
    assert len(encoded_texts) == 9
    clear_encoder_cache()
    np.testing.assert_allclose(reused, compute_scores(make_small_model_texts(outputs, REFERENCES)), atol=1e-5)


def test_the_model_is_freed_with_its_scores(make_small_model_texts):
    texts = make_small_model_texts(OUTPUTS, REFERENCES)
    encoder = weakref.ref(bertscore.compute_bertscores(texts).encoder)
    del texts
    gc.collect()
    assert encoder() is None


def test_a_modified_model_directory_is_reloaded(make_small_model_texts, tmp_path):
    directory = shutil.copytree(downloaded(SMALL_MODEL), tmp_path / "model", copy_function=os.symlink)
    first, same, changed = (
        make_small_model_texts(OUTPUTS, REFERENCES, bertscore_model=str(directory)) for _ in range(3)
    )
    assert bertscore.compute_bertscores(first).encoder is bertscore.compute_bertscores(same).encoder
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").unlink()
    (directory / "config.json").write_text(json.dumps({**config, "activation": "relu"}))
    assert abs(compute_scores(changed) - compute_scores(first)).max() > 1e-3


def test_threads_share_one_pass(make_small_model_texts, encoded_texts):
    texts = make_small_model_texts(OUTPUTS, REFERENCES)
    with ThreadPoolExecutor(4) as pool:
        assert len({id(result) for result in pool.map(bertscore.compute_bertscores, [texts] * 4)}) == 1
    assert len(encoded_texts) == 8


def test_concurrent_batches_change_no_score_and_no_setting(make_small_model_texts, monkeypatch, request):
    import torch

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setattr("calipers.tasks.text.bertscore.encoder._BATCH_TOKEN_COUNTS", {"cpu": 1, "mps": 1, "cuda": 1})
    scores = []
    for thread_count in (1, 3):
        clear_encoder_cache()
        torch.set_num_threads(thread_count)
        scores.append(compute_scores(make_small_model_texts(OUTPUTS, REFERENCES)))
        with ThreadPoolExecutor(1) as pool:
            assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == thread_count
    np.testing.assert_allclose(*scores, atol=1e-5)


@pytest.mark.parametrize(("window_token_count", "is_encoded_once"), [(1, False), (24, True)])
def test_a_small_token_window_changes_no_score(
    make_small_model_texts, encoded_texts, monkeypatch, window_token_count, is_encoded_once
):
    columns = [OUTPUTS[0]] * 4 + OUTPUTS, REFERENCES * 2
    expected = compute_scores(make_small_model_texts(*columns))
    encoded_texts.clear()
    clear_encoder_cache()
    monkeypatch.setattr("calipers.tasks.text.bertscore.matching.WINDOW_TOKEN_COUNT", window_token_count)
    np.testing.assert_allclose(compute_scores(make_small_model_texts(*columns)), expected, atol=1e-5)
    assert (len(encoded_texts) == 8) == is_encoded_once
    assert (
        sum(map(len, bertscore.compute_bertscores(make_small_model_texts(*columns)).encoder.embedding_cache.values()))
        <= window_token_count
    )


def test_empty_texts_score_0_and_equal_ones_1(make_small_model_texts):
    scores = compute_scores(
        make_small_model_texts(["", " \n", "A word", "\u200b", " Same "], ["A word", "", "", "A word", "Same"])
    )
    np.testing.assert_allclose(scores, [[0, 0, 0, 0, 1]] * 3, atol=1e-6)
    assert compute_scores(make_small_model_texts([""], [""])).tolist() == [[0], [0], [0]]


def test_the_score_is_the_maximum_over_references(make_small_model_texts):
    first, second = (
        compute_scores(make_small_model_texts(OUTPUTS, column)) for column in (REFERENCES, REFERENCES[::-1])
    )
    second[:, 3] = -1
    both = compute_scores(make_small_model_texts(OUTPUTS, REFERENCES, [*REFERENCES[:0:-1], None]))
    np.testing.assert_allclose(both, np.maximum(first, second), atol=1e-5)


def test_all_zero_idf_weights_fall_back_to_equal_weights(make_small_model_texts):
    unweighted, weighted = (
        compute_scores(make_small_model_texts(OUTPUTS[:1], REFERENCES[:1], idf=idf)) for idf in (False, True)
    )
    assert weighted[1] == pytest.approx(unweighted[1])
    assert weighted[0] != pytest.approx(unweighted[0])


def test_truncated_rows_are_counted(make_small_model_texts):
    prefix = "word " * 600
    texts = make_small_model_texts([prefix + "yes", "word " * 510, "Short"], [prefix + "no", "word", "Short"])
    assert bertscore.list_findings(texts) == bertscore.list_assumptions(texts) == []
    assert compute_scores(texts)[2, 0] == pytest.approx(1)
    (finding,) = bertscore.list_findings(texts)
    assert finding.code in get_finding_specs()
    assert "1 of 3 rows" in finding.message
    assert "512 tokens" in finding.message


def test_a_baseline_rescales(make_small_model_texts, tmp_path):
    path = tmp_path / "baseline.tsv"  # bert-score's files have commas, despite their names
    path.write_text("LAYER,P,R,F\n1,0.1,0.1,0.1\n2,0.5,0.6,0.9\n")
    texts, baseline = (
        make_small_model_texts(OUTPUTS, REFERENCES, bertscore_baseline=str(path)),
        np.array([[0.5], [0.6], [0.9]]),
    )
    expected = (compute_scores(make_small_model_texts(OUTPUTS, REFERENCES)) - baseline) / (1 - baseline)
    f1 = MetricEvaluator.from_rows(TextRows("text", indices=np.arange(4), texts=texts)).estimate_metric(
        get_metric("bertscore_f1")
    )
    np.testing.assert_allclose(compute_scores(texts), expected, atol=1e-5)
    assert f1.value == pytest.approx(expected[2].mean(), abs=1e-5)
    assert f1.value < -1
    with pytest.raises(InputError, match="no baseline for layer 3"):
        compute_scores(make_small_model_texts(OUTPUTS, REFERENCES, bertscore_baseline=str(path), bertscore_layer=3))


def test_reduced_precision_is_close_and_declared(make_small_model_texts, monkeypatch):
    monkeypatch.setattr("calipers.tasks.text.bertscore.encoder.has_bfloat16", lambda device: False)
    monkeypatch.setattr("calipers.tasks.text.bertscore.encoder.has_int8", lambda: False)
    unsupported = make_small_model_texts(OUTPUTS, REFERENCES, fast=True)
    assert (compute_scores(unsupported) == compute_scores(make_small_model_texts(OUTPUTS, REFERENCES))).all()
    assert "full precision" in bertscore.list_assumptions(unsupported)[0]
    clear_encoder_cache()
    monkeypatch.setattr("calipers.tasks.text.bertscore.encoder.has_bfloat16", lambda device: True)
    exact, fast = (make_small_model_texts(OUTPUTS, REFERENCES, fast=fast) for fast in (False, True))
    assert 0 < abs(compute_scores(exact) - compute_scores(fast)).max() < 0.01
    assert "reduced precision" in bertscore.list_assumptions(fast)[0]
    assert bertscore.list_assumptions(exact) == [
        f"BERTScore uses layer 2 of {os.path.basename(exact.bertscore_model)}, without idf weights, not rescaled."
    ]


@pytest.fixture
def int8_support(make_small_model_texts, monkeypatch):
    from calipers.tasks.text.bertscore import encoder

    monkeypatch.setattr(encoder, "has_bfloat16", lambda device: False)
    if not encoder.has_int8() or encoder.torch.cuda.is_available():
        pytest.skip("8-bit integers are for x86 processors")


@pytest.mark.parametrize("model", [SMALL_MODEL, "FacebookAI/roberta-base"])
def test_int8_scores_are_close_and_declared(int8_support, model):
    downloaded(model)
    columns = [*OUTPUTS, " ".join(OUTPUTS * 9), "Same"], [*REFERENCES, " ".join(REFERENCES * 9), "Same"]
    exact, fast = (make_texts(*columns, bertscore_model=model, fast=fast) for fast in (False, True))
    assert 0 < abs(compute_scores(exact) - compute_scores(fast)).max() < 0.005
    assert "reduced precision (8-bit integers)" in bertscore.list_assumptions(fast)[0]


def test_int8_is_not_applied_to_other_model_types(make_small_model_texts, int8_support, monkeypatch):
    monkeypatch.setattr("calipers.tasks.text.bertscore.integers.QUANTIZABLE_MODEL_TYPES", ("roberta",))
    fast = make_small_model_texts(OUTPUTS, REFERENCES, fast=True)
    assert (compute_scores(fast) == compute_scores(make_small_model_texts(OUTPUTS, REFERENCES))).all()
    assert "full precision" in bertscore.list_assumptions(fast)[0]


def test_integer_products_do_not_overflow(int8_support):
    import torch

    from calipers.tasks.text.bertscore.integers import _QuantizedLinear

    # After the rotation, every input and every weight is at the top of its range.
    layer, states = torch.nn.Linear(32, 16, bias=False), torch.eye(32)[:1]
    with torch.inference_mode():
        layer.weight.copy_(states)
        product = _QuantizedLinear(layer, torch.cat([states, -states]))(states)
    np.testing.assert_allclose(product, 1, atol=0.02)


@pytest.mark.parametrize(
    ("language", "text", "model", "layer"),
    [
        (None, "The cat", "roberta-large", 17),
        (None, "猫坐在垫子上 GPT", "bert-base-chinese", 8),
        (None, "猫が座っている", "bert-base-multilingual-cased", 9),
        (None, "Кошка", "bert-base-multilingual-cased", 9),
        ("de", "Die Katze", "bert-base-multilingual-cased", 9),
        ("en_GB", "猫", "roberta-large", 17),
        ("en-sci", "Felis", "scibert_scivocab_uncased", 8),
        ("TR", "Kedi", "bert-base-turkish-cased", 10),
    ],
)
def test_the_model_is_selected_by_language(language, text, model, layer):
    selection = select_model(make_texts([text], [text], language=language))
    assert (selection.model.split("/")[1], selection.layer, bool(selection.inferred_language)) == (
        model,
        layer,
        language is None,
    )


def test_invalid_options_name_their_remedy(make_small_model_texts, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (tmp_path / "own" / "own.py").write_text("raise SystemExit('the code of the model was run')")
    for options, message in [
        ({"bertscore_layer": 7}, "from 0 to 6"),
        ({"bertscore_layer": None}, "bertscore_layer="),
        ({"bertscore_model": None, "language": "English"}, "two-letter code"),
        ({"bertscore_model": str(tmp_path)}, "Cannot load"),
        ({"bertscore_model": str(tmp_path / "own")}, "no code of its own"),
    ]:
        with pytest.raises(InputError, match=message):
            compute_scores(make_small_model_texts(OUTPUTS, REFERENCES, **options))


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r'pip install "\.\[neural\]"'):
        compute_scores(make_texts(OUTPUTS, REFERENCES))


def test_importing_bertscore_does_not_import_torch():
    code = (
        "import sys, calipers.tasks.text.metrics.embeddings, calipers.tasks.text.bertscore;"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_command_exits_without_leak_warnings(cli, tmp_path):
    (tmp_path / "texts.txt").write_text("a cat sat\nthe dog ran\n")
    model = "--bertscore-model", downloaded(SMALL_MODEL), "--bertscore-layer", 5
    result = cli("evaluate", "texts.txt", "--reference", "texts.txt", "--metric", "bertscore_f1", *model)
    assert "BERTScore F1 is 1.00" in result.stdout
    assert "leaked" not in result.stderr


def test_a_very_large_hub_timeout_still_sends_the_request(cli, tmp_path, capsys):
    import_or_skip("torch"), import_or_skip("transformers")
    (tmp_path / "texts.txt").write_text("a cat sat\nthe dog ran\n")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as empty_hub:
        threading.Thread(target=empty_hub.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{empty_hub.server_port}", "HF_HOME": str(tmp_path / "models")}
        hub |= {"HF_HUB_ETAG_TIMEOUT": "2000000000", "HF_HUB_DOWNLOAD_TIMEOUT": "2000000000"}
        arguments = "evaluate", "texts.txt", "--reference", "texts.txt", "--metric", "bertscore_f1"
        result = cli(*arguments, status=2, env=os.environ | hub)
        empty_hub.shutdown()
    assert "Cannot load the model" in result.stderr
    assert "/resolve/main/config.json" in capsys.readouterr().err  # the server's log
