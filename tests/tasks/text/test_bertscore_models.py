"""BERTScore gives each architecture's own hidden states, or rejects a model that it cannot use."""

import json

import numpy as np
import pytest
from conftest import import_or_skip

from calipers import InputError, evaluate

PREDICTIONS = ["the cat sat on the mat", "a dog ran"]
REFERENCES = ["prices fell in march", "the dog sat on a mat today"]
SPECIAL_TOKENS = {"cls_token": "[CLS]", "pad_token": "[PAD]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
VOCABULARY = [*SPECIAL_TOKENS.values(), *sorted(set(" ".join(PREDICTIONS + REFERENCES).split()))]
ARCHITECTURES = {
    "bert": {},
    "roberta": {},
    "longformer": {"attention_window": [4, 8, 4]},
    "deberta": {},
    "deberta-v2": {},
    "albert": {"embedding_size": 8},
    "distilbert": {"hidden_dim": 16},
    "mpnet": {},
}


def save_model(directory, architecture, with_tokenizer=True, **options):
    torch, transformers = import_or_skip("torch"), import_or_skip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"vocab_size": len(VOCABULARY), "max_position_embeddings": 34, "pad_token_id": 1, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(architecture, **sizes | ARCHITECTURES.get(architecture, {}) | options)
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(directory)
    if with_tokenizer:
        vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
        tokenizer = transformers.BertTokenizer(vocab=vocabulary, mask_token="[UNK]", **SPECIAL_TOKENS)
        tokenizer.save_pretrained(directory)
    return model


def compute_f1(directory, layer, predictions=PREDICTIONS):
    options = {"bertscore_model": str(directory), "bertscore_layer": layer, "metrics": ["bertscore_f1"]}
    return evaluate(truth=REFERENCES, prediction=predictions, task="text", **options).metrics["bertscore_f1"].value


def compute_expected_f1(model, layer):
    """Compute BERTScore from the hidden states of the complete model, one text at a time."""
    torch = import_or_skip("torch")

    def embed(text):
        ids = torch.tensor([[VOCABULARY.index(token) for token in ["[CLS]", *text.split(), "[SEP]"]]])
        states = model(input_ids=ids, output_hidden_states=True).hidden_states[layer][0].detach()
        return states / states.norm(dim=1, keepdim=True)

    scores = []
    for prediction, reference in zip(PREDICTIONS, REFERENCES, strict=True):
        similarity = embed(prediction) @ embed(reference).T
        precision, recall = similarity.amax(1)[1:-1].mean(), similarity.amax(0)[1:-1].mean()
        scores.append(float(2 * precision * recall / (precision + recall)))
    return np.mean(scores)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_layer_gives_its_hidden_states(architecture, tmp_path):
    model = save_model(tmp_path, architecture)
    for layer in range(4):
        assert compute_f1(tmp_path, layer) == pytest.approx(compute_expected_f1(model, layer), abs=1e-5)


@pytest.mark.parametrize("architecture", ["bert", "roberta", "longformer", "mpnet"])
def test_long_text_is_truncated_to_the_usable_positions(architecture, tmp_path):
    save_model(tmp_path, architecture)
    assert compute_f1(tmp_path, 2, ["cat " * 50] * 2) == compute_f1(tmp_path, 2, ["cat " * 60] * 2)


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "xlm-roberta", "t5"])
def test_directory_without_tokenizer_files_is_rejected(architecture, tmp_path):
    save_model(tmp_path, architecture, with_tokenizer=False, vocab_size=500)
    with pytest.raises(InputError, match="tokenizer") as error:
        compute_f1(tmp_path, 2)
    assert error.value.option == "bertscore_model"


def test_tokenizer_of_another_model_is_rejected(tmp_path):
    save_model(tmp_path, "bert", vocab_size=8)
    with pytest.raises(InputError, match="vocab_size=8"):
        compute_f1(tmp_path, 2)


@pytest.mark.parametrize("fraction", [0, 0.02, 0.9])
@pytest.mark.parametrize("file_name", ["model.safetensors", "pytorch_model.bin", "tokenizer.json", "config.json"])
def test_truncated_file_is_rejected(file_name, fraction, tmp_path):
    model, path = save_model(tmp_path, "bert"), tmp_path / file_name
    if file_name == "pytorch_model.bin":
        (tmp_path / "model.safetensors").unlink()
        import_or_skip("torch").save(model.state_dict(), path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match="Cannot load the model"):
        compute_f1(tmp_path, 2)


@pytest.mark.parametrize("change", [{"intermediate_size": 32}, {"num_hidden_layers": 5}])
def test_weights_that_contradict_the_config_are_rejected(change, tmp_path):
    save_model(tmp_path, "bert")
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError) as error:
        compute_f1(tmp_path, change.get("num_hidden_layers", 2))
    assert error.value.option == "bertscore_model"
