"""BERTScore against bert-score, with the same model. On a CPU the time includes loading the model."""

import re
import shutil
import sysconfig
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

from benchmarks.harness import Benchmark, limit_rows

# An uncased model, because on transformers 5 bert-score no longer gives RoBERTa's published scores.
MODEL, LAYER = "distilbert/distilbert-base-uncased", 5
GPU_LAYER = 17


def list_sentences():
    """Return the distinct sentences in the docstrings of Python's standard library."""
    sources = (file.read_text("utf-8") for file in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    prose = " ".join(word for source in sources for text in source.split('"""')[1::2] for word in text.split())
    return sorted(set(re.findall(r"(?<=\. )[A-Z][\w ,;’()\"-]{20,400}\.(?= )", prose)))


def create_passage_generator(pair_count, min_sentences, max_sentences):
    """Return a generator of `pair_count` text pairs, with `min_sentences` to `max_sentences` sentences in each text."""

    def make_input(rng):
        sentences = list_sentences()
        end_indices = np.cumsum(rng.integers(min_sentences, max_sentences + 1, 2 * pair_count))
        assert end_indices[-1] <= len(sentences)
        texts = [" ".join(chunk) for chunk in np.split(rng.permutation(sentences), end_indices)[:-1]]
        return texts[:pair_count], texts[pair_count:]

    return make_input


def wrap_calipers(fast):
    def prepare(references, predictions):
        import calipers
        from calipers.tasks.text.bertscore.encoder import ENCODER_CACHE

        options = {"bertscore_model": MODEL, "bertscore_layer": LAYER, "fast": fast, "metrics": ["bertscore_f1"]}
        roles = {"truth": references, "prediction": predictions, "task": "text"}
        calipers.evaluate(truth=["a"], prediction=["b"], task="text", **options)

        def run():
            ENCODER_CACHE.clear()  # otherwise each call reuses the previous call's model and embeddings
            return calipers.evaluate(**roles, **options).metrics["bertscore_f1"].value

        return run

    return prepare


def prepare_bert_score(references, predictions):
    from bert_score import score

    score(["a"], ["b"], model_type=MODEL, num_layers=LAYER)
    return lambda: score(predictions, references, model_type=MODEL, num_layers=LAYER)[2].mean().item()


def create_gpu_input_generator(pair_count, min_sentences, max_sentences):
    """Return a generator of a model's directory and `pair_count` pairs of distinct texts, of shuffled sentences.

    The model has the shape of roberta-large up to its default layer, and random weights, which need no download.
    """

    def make_input(rng):
        import torch
        import transformers

        sentences = [re.findall(r"[a-z]+", sentence.lower()) for sentence in list_sentences()]
        texts = [
            " ".join(
                word for index in rng.integers(0, len(sentences), count) for word in rng.permutation(sentences[index])
            )
            for count in rng.integers(min_sentences, max_sentences + 1, 2 * limit_rows(pair_count))
        ]
        vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set().union(*sentences))]
        directory = tempfile.TemporaryDirectory()
        tokenizer = transformers.BertTokenizer(
            {word: index for index, word in enumerate(vocabulary)}, model_max_length=512
        )
        tokenizer.save_pretrained(directory.name)
        torch.manual_seed(0)
        shape = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16}
        config = transformers.BertConfig(vocab_size=len(vocabulary), num_hidden_layers=GPU_LAYER, **shape)
        transformers.BertModel(config).save_pretrained(directory.name)
        return directory, texts[::2], texts[1::2]

    return make_input


def wrap_calipers_on_gpu(fast):
    def prepare(directory, references, predictions):
        from calipers.metrics import bertscore_f1
        from calipers.tasks.text.bertscore.encoder import load_encoder

        encoder = load_encoder(directory.name, GPU_LAYER, fast)
        options = {"bertscore_model": directory.name, "bertscore_layer": GPU_LAYER, "fast": fast}

        def run():
            encoder.embedding_cache.clear()
            return bertscore_f1(references, predictions, **options)

        return run

    return prepare


def wrap_bert_score_on_gpu(batch_size):
    def prepare(directory, references, predictions):
        from bert_score import BERTScorer

        # bert-score takes any path that contains "t5" for a T5 model, and a temporary name may.
        with chdir(directory.name):
            scorer = BERTScorer(model_type=".", num_layers=GPU_LAYER)
        return lambda: scorer.score(predictions, references, batch_size=batch_size)[2].mean().item()

    return prepare


PRECISIONS = (("", False, 1.2, 1e-4), (", reduced precision", True, 2, 5e-3))
BENCHMARKS = [
    Benchmark(
        f"BERTScore, {workload}{precision}",
        make_input,
        wrap_calipers(fast),
        {"bert-score": prepare_bert_score},
        target,
        tolerance,
    )
    for workload, make_input in (
        ("200 pairs of sentences", create_passage_generator(200, 1, 1)),
        ("12 pairs of documents", create_passage_generator(12, 15, 35)),
    )
    for precision, fast, target, tolerance in PRECISIONS
] + [
    Benchmark(
        f"BERTScore on a GPU, {workload}{precision}",
        make_input,
        wrap_calipers_on_gpu(fast),
        {f"bert-score in batches of {size:,}": wrap_bert_score_on_gpu(size) for size in batch_sizes},
        2,
        tolerance,
        group="reports",
        is_available=lambda: shutil.which("nvidia-smi") is not None,
    )
    for workload, make_input, batch_sizes in (
        ("10,000 pairs of sentences", create_gpu_input_generator(10_000, 1, 3), (64, 256, 1024)),
        ("500 pairs of documents", create_gpu_input_generator(500, 15, 35), (16, 64, 256)),
    )
    for precision, fast, _, tolerance in PRECISIONS
]
