"""Text benchmarks. The input is generated from the public cases, so it has real words, punctuation and lengths."""

import os
from collections import defaultdict
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.harness import Benchmark, limit_rows

CASES_DIRECTORY = Path(os.environ.get("BENCHMARK_CASES") or Path(__file__).parents[2] / "shared" / "cases")
ROUGE_NAMES = ("rouge1", "rouge2", "rougeL")


def make_sentence_pairs(rng, count):
    """Return `count` distinct references and predictions.

    A reference is a random walk over the bigrams of real sentences. Its prediction differs in a third of the words.
    """
    import polars as pl

    names = ("ref_A", "ref_B", "Online-B", "Online-W", "LT22")
    source_texts = [(CASES_DIRECTORY / "wmt22_de_en" / f"{name}.txt").read_text(encoding="utf-8") for name in names]
    source_texts += pl.read_parquet(CASES_DIRECTORY / "realsumm" / "data.parquet")["summary"].unique().sort().to_list()
    successors = defaultdict(list)
    for line in "\n".join(source_texts).splitlines():
        for word, next_word in pairwise([None, *line.split(), None]):
            successors[word].append(next_word)
    words = [word for candidates in successors.values() for word in candidates if word]

    def choose_item(options):
        return options[int(rng.random() * len(options))]

    def perturb_word(word):
        u = rng.random()
        if u < 0.67:
            return word
        if u < 0.89:
            return choose_item(words)
        return f"{word} {choose_item(words)}" if u < 0.95 else None

    references, predictions = {}, {}
    while len(references) < count:
        walk = [None]
        while (word := choose_item(successors[walk[-1]])) and len(walk) < 60:
            walk.append(word)
        reference, prediction = " ".join(walk[1:]), " ".join(filter(None, map(perturb_word, walk[1:])))
        if len(walk) > 6 and reference not in references and prediction not in predictions:
            references[reference] = predictions[prediction] = None
    return list(references), list(predictions)


def create_pair_generator(count, sentences_per_text=1):
    """Return a generator of `count` references and predictions, of `sentences_per_text` sentences each."""

    def make_input(rng):
        columns = make_sentence_pairs(rng, limit_rows(count * sentences_per_text))
        return [
            [
                " ".join(column[start : start + sentences_per_text])
                for start in range(0, len(column), sentences_per_text)
            ]
            for column in columns
        ]

    return make_input


def wrap_metrics(*names, **options):
    def prepare(references, predictions):
        functions = [getattr(import_module("calipers.metrics"), name) for name in names]
        return lambda: [function(references, predictions, **options) for function in functions]

    return prepare


def wrap_calipers_rouge(**options):
    def prepare(references, predictions):
        from calipers.metrics import rouge

        return lambda: list(rouge(references, predictions, tokenizer="ascii", **options).values())

    return prepare


def prepare_rouge_rust(references, predictions):
    from fast_rouge import score_batch_flat

    def run():
        scores = score_batch_flat(references, predictions)
        return [sum(getattr(scores, f"{name}_fmeasure")) / len(references) for name in ROUGE_NAMES]

    return run


def prepare_rouge_score(references, predictions):
    from rouge_score.rouge_scorer import RougeScorer

    def run():
        scores = map(RougeScorer(ROUGE_NAMES, use_stemmer=True).score, references, predictions, strict=True)
        return np.mean([[row[name].fmeasure for name in ROUGE_NAMES] for row in scores], 0)

    return run


def prepare_bleuscore(references, predictions):
    from bleuscore import compute

    reference_lists = [[reference] for reference in references]
    return lambda: [100 * compute(reference_lists, predictions)["bleu"]]


def prepare_sacrebleu_chrf(references, predictions):
    from sacrebleu import CHRF

    return lambda: [CHRF().corpus_score(predictions, [references]).score]


BENCHMARKS = [
    benchmark
    for size, make_input in {
        "50,000 sentences": create_pair_generator(50_000),
        "200 documents of 50 sentences": create_pair_generator(200, 50),
    }.items()
    for benchmark in (
        Benchmark(
            f"ROUGE-1, -2 and -L, unstemmed, {size}",
            make_input,
            wrap_calipers_rouge(stem=False),
            {"rouge-rust": prepare_rouge_rust},
            2,
        ),
        Benchmark(
            f"ROUGE-1, -2 and -L, stemmed, {size}",
            make_input,
            wrap_calipers_rouge(),
            {"rouge-score": prepare_rouge_score},
            50,
        ),
        Benchmark(f"BLEU, {size}", make_input, wrap_metrics("bleu"), {"bleuscore": prepare_bleuscore}, 4),
        Benchmark(f"chrF, {size}", make_input, wrap_metrics("chrf"), {"sacrebleu": prepare_sacrebleu_chrf}, 15),
    )
]
