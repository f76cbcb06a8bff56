"""The overlap metrics against published values, against reference implementations, and on known edge cases."""

import math
import random
import re
import string
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from nltk.stem.porter import PorterStemmer
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu import BLEU, CHRF

from calipers.analysis.findings import get_finding_specs
from calipers.core.catalog import get_metric
from calipers.core.evaluator import MetricEvaluator
from calipers.errors import InputError
from calipers.kernels import jit
from calipers.tasks.text import overlap
from calipers.tasks.text.kernels import words
from calipers.tasks.text.overlap import answers, characters, porter, rouge, tokens, translation
from calipers.tasks.text.rows import TextRows
from calipers.tasks.text.texts import Texts

ROUGE_METRICS = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
BOUNDED_METRICS = ["bleu", "chrf", "chrfpp", *ROUGE_METRICS, "exact_match", "token_f1"]
ALL_METRICS = [*BOUNDED_METRICS, "wer", "cer", "length_ratio"]

ASCII_TOKENS = [
    *("the", "The", "a", "cat", "cats", "running", "runs", "it's", "1", "23", "3.14", "1,000", "5-6", "well-known"),
    *("internationalisation", "internatXonalisation", "internationalisations", "abcdefgh", "abcdefghi", "a\0"),
    *("&amp;", "&quot;", "&lt;", "&amp;gt;", "<skipped>", "-\n", "...", *string.punctuation, *".,.,-12"),
]
UNICODE_TOKENS = [
    *(
        "Straße",
        "café",
        "cafe\u0301",
        "İstanbul",
        "\u212a",
        "ΟΔΟΣ",
        "οδός",
        "Привет",
        "мир",
        "你好",
        "世界",
        "。",
        "，",
    ),
    *(
        "こんにちは",
        "สวัสดี",
        "नमस्ते",
        "مرحبا",
        "한국어",
        "٣",
        "½",
        "²",
        "€",
        "—",
        "“",
        "…",
        "¿",
        "🙂",
        "𠀀",
        "\u200b",
        "\ufeff",
    ),
]
ASCII_SEPARATORS = [" "] * 8 + [""] * 8 + ["  ", "\t", "\n", "\r\n", "\x1c", "\x1f"]
UNICODE_SEPARATORS = ["\xa0", "\u2009", "\u3000", "\x85", "\u2028"]


@pytest.fixture(autouse=True)
def compiled_kernels(monkeypatch):
    monkeypatch.setattr(jit, "INTERPRETER_STEP_LIMIT", -1)


def make_texts(predictions, *references, **options):
    columns = [pl.Series(column, dtype=pl.String) for column in (predictions, *references)]
    return Texts(columns[0], columns[1:], **options)


def make_rows(texts, **roles):
    return TextRows("text", indices=np.arange(len(texts.predictions)), texts=texts, **roles)


def estimate_metric(name, texts, **roles):
    return MetricEvaluator.from_rows(make_rows(texts, **roles)).estimate_metric(get_metric(name))


def compute_metric(name, predictions, *references, **options):
    return estimate_metric(name, make_texts(predictions, *references, **options)).value


def generate_corpus(seed, row_count=150, with_unicode=True, max_length=20):
    """Return predictions and one to three references, all perturbed copies of a text. Later references have nulls."""
    generator = random.Random(seed)
    vocabulary, separators = (
        (ASCII_TOKENS + UNICODE_TOKENS, ASCII_SEPARATORS + UNICODE_SEPARATORS)
        if with_unicode
        else (ASCII_TOKENS, ASCII_SEPARATORS)
    )

    def sample_token():
        return generator.choice(vocabulary) + generator.choice(separators)

    def perturb_tokens(source):
        if generator.random() < 0.05:
            return generator.choice(["", " ", "\n"])
        perturbed = (
            generator.choices([token, "", sample_token(), token + sample_token()], [7, 1, 1, 1])[0] for token in source
        )
        return generator.choice(separators) + "".join(perturbed)

    sources = [[sample_token() for _ in range(generator.randrange(max_length))] for _ in range(row_count)]
    return [
        [None if column > 1 and generator.random() < 0.3 else perturb_tokens(source) for source in sources]
        for column in range(2 + seed % 3)
    ]


def iterate_rows(predictions, references):
    for prediction, *row_references in zip(predictions, *references, strict=True):
        yield prediction, [reference for reference in row_references if reference is not None]


def read_lines(path):
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")


@pytest.mark.parametrize("system", ["Online-B", "Online-W", "LT22"])
def test_wmt22(case, system):
    directory, reference_values = case("wmt22_de_en")
    output, a, b = (read_lines(directory / f"{name}.txt") for name in (system, "ref_A", "ref_B"))
    texts = {"A": make_texts(output, a), "all": make_texts(output, a, b)}
    for key, expected in reference_values[system].items():
        name, references = key.replace("++", "pp").split("-")
        actual = estimate_metric(name, texts[references])
        assert actual.value == pytest.approx(expected, abs=1e-9)
        assert actual.note == reference_values["signatures"][key].partition("|version")[0]
    actual = estimate_metric("bleu", texts["A"])
    half_width = reference_values["paired_bootstrap_bleu_A"][system]["ci95_half_width"]
    assert (actual.high - actual.low) / 2 == pytest.approx(half_width, rel=0.15)


@pytest.mark.parametrize("stem", [True, False])
def test_realsumm(case, stem):
    directory, reference_values = case("realsumm")
    frame, expected = pl.read_parquet(directory / "data.parquet"), reference_values["stemmed" if stem else "unstemmed"]
    evaluator = MetricEvaluator.from_rows(
        make_rows(make_texts(frame["summary"], frame["reference"], tokenizer="ascii", stem=stem))
    )
    assert {name: evaluator.compute_metric(get_metric(name)) for name in ROUGE_METRICS} == pytest.approx(
        expected["mean_f"], abs=1e-9
    )
    for system, values in expected.get("by_system", {}).items():
        subset = evaluator.take(np.flatnonzero(frame["system"] == system))
        assert {name: subset.compute_metric(get_metric(name)) for name in ROUGE_METRICS} == pytest.approx(
            values, abs=1e-9
        )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("tokenizer", ["13a", "intl", "zh", "char", "none"])
def test_bleu_equals_sacrebleu(tokenizer, seed):
    predictions, *references = generate_corpus(seed, 300, with_unicode=seed < 3)
    texts, oracle = make_texts(predictions, *references, tokenizer=tokenizer), BLEU(tokenize=tokenizer, force=True)
    evaluator, terms = MetricEvaluator.from_rows(make_rows(texts)), translation.compute_bleu_terms(texts)
    for row, (prediction, row_references) in enumerate(iterate_rows(predictions, references)):
        oracle_result = oracle.corpus_score([prediction], [[reference] for reference in row_references])
        assert terms[:, row].tolist() == [oracle_result.ref_len, *oracle_result.totals, *oracle_result.counts], (
            prediction,
            row_references,
        )
        if row < 60:  # single rows need the smoothing
            assert evaluator.take(np.array([row])).compute_metric(get_metric("bleu")) == pytest.approx(
                oracle_result.score, abs=1e-9
            )
    oracle_result, actual = oracle.corpus_score(predictions, references), evaluator.estimate_metric(get_metric("bleu"))
    assert actual.value == pytest.approx(oracle_result.score, abs=1e-9)
    assert actual.note == str(oracle.get_signature()).partition("|version")[0]
    assert evaluator.compute_metric(get_metric("length_ratio")) == pytest.approx(oracle_result.ratio)


@pytest.mark.parametrize("seed", range(6))
def test_chrf_equals_sacrebleu(seed):
    predictions, *references = generate_corpus(seed, max_length=5 if seed < 3 else 30)
    texts = make_texts(predictions, *references)
    for name, oracle in {"chrf": CHRF(), "chrfpp": CHRF(word_order=2)}.items():
        assert estimate_metric(name, texts).value == pytest.approx(
            oracle.corpus_score(predictions, references).score, abs=1e-9
        )
    expected = [1 - CHRF().sentence_score(*row).score / 100 for row in iterate_rows(predictions, references)]
    assert overlap.compute_row_loss(texts) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("tokenizer", ["ascii", None])
@pytest.mark.parametrize("is_long", [False, True])
def test_rouge_equals_rouge_score(seed, tokenizer, is_long):
    columns = generate_corpus(
        seed, 5 if is_long else 100, with_unicode=tokenizer == "ascii", max_length=600 if is_long else 30
    )
    if is_long:  # lines that span several blocks of the bit vector
        columns = [[text and text.replace("\n", " ", 25) for text in column] for column in columns]
    predictions, *references = columns
    texts, oracle = (
        make_texts(*columns, tokenizer=tokenizer, stem=seed % 2 == 0),
        RougeScorer(ROUGE_METRICS, seed % 2 == 0),
    )
    oracle_result = [
        oracle.score_multi(row_references, prediction)
        for prediction, row_references in iterate_rows(predictions, references)
    ]
    for name in ROUGE_METRICS:
        expected = np.array([[row[name].fmeasure, row[name].precision, row[name].recall] for row in oracle_result])
        assert pytest.approx(expected, abs=1e-12) == rouge.compute_rouge_terms(texts, name.removeprefix("rouge")).T
        actual = [estimate_metric(name + suffix, texts).value for suffix in ("", "_precision", "_recall")]
        assert actual == pytest.approx(expected.mean(0), abs=1e-12)


def test_stems_equal_nltks():
    suffixes = (
        "s ss sses ies ied eed ed ing y ly e ll at bl iz ational tional ency ancy izer bly ally ently ely ously "
        "ization ation ator alism iveness fulness ousness ality ivity bility fully logy icate ative alize icity "
        "ical ful ness al ance ence er ic able ible ant ement ment ent sion tion ion ou ism ate ity ous ive ize"
    )
    generator, oracle, suffixes = random.Random(0), PorterStemmer(), suffixes.split()
    vocabulary = set(oracle.pool) | set(re.findall("[a-z]+", (random.__doc__ + re.__doc__ + np.__doc__).lower()))
    for _ in range(60_000):
        root = generator.choices("aeiouyybcdllnrsstwxz1", k=generator.randrange(7))
        vocabulary.add("".join(root + generator.choices(suffixes, k=generator.randrange(4))))
    assert [
        word for word in vocabulary if porter.stem_word(word) != (oracle.stem(word) if len(word) > 3 else word)
    ] == []


def compute_edit_distance(a, b):
    previous_row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        row = [i]
        for j, y in enumerate(b):
            row.append(min(previous_row[j] + (x != y), previous_row[j + 1] + 1, row[j] + 1))
        previous_row = row
    return previous_row[-1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("unit", "split", "max_length"), [("words", str.split, 300), ("characters", str.strip, 60)])
def test_error_rates_equal_the_dynamic_programming_reference(seed, unit, split, max_length):
    predictions, *references = generate_corpus(seed, 40, max_length=max_length)
    expected = [
        min(
            (
                [compute_edit_distance(split(prediction), split(reference)), len(split(reference))]
                for reference in row_references
            ),
            key=lambda pair: pair[0] / pair[1] if pair[1] else math.inf if pair[0] else 0,
        )
        for prediction, row_references in iterate_rows(predictions, references)
    ]
    texts, (edits, length) = make_texts(predictions, *references), np.sum(expected, 0)
    assert answers.compute_edit_terms(texts, unit).T.tolist() == expected
    assert estimate_metric(unit[0] + "er", texts).value == pytest.approx(edits / length)


def test_token_f1_follows_squad_on_ascii():
    def count_tokens(text):
        normalised = text.lower().translate(dict.fromkeys(map(ord, string.punctuation)))
        return Counter(re.sub(r"\b(a|an|the)\b", " ", normalised).split())

    def compute_f1(a, b):
        return 2 * (a & b).total() / (a + b).total() if a or b else 1

    predictions, *references = generate_corpus(2, with_unicode=False)
    expected = [
        max(compute_f1(count_tokens(prediction), count_tokens(r)) for r in row_references)
        for prediction, row_references in iterate_rows(predictions, references)
    ]
    assert compute_metric("token_f1", predictions, *references) == pytest.approx(np.mean(expected))
    assert compute_metric("token_f1", ["北京。"], ["北京市"]) == pytest.approx(0.8)


def test_exact_match_ignores_only_outer_whitespace_and_unicode_normalisation():
    predictions = [" Paris\n", "cafe\u0301", "paris", "Paris.", "Rome"]
    actual = estimate_metric(
        "exact_match", make_texts(predictions, ["Paris", "café", *["Paris"] * 3], [None] * 4 + ["Rome"])
    )
    assert (actual.value, actual.method) == (pytest.approx(0.6), "Wilson")


@pytest.mark.parametrize(
    ("text", "tokenizer"),
    [
        ("Η γάτα κάθεται στο χαλί", "13a"),
        ("Кошка сидит на тёплом ковре", "13a"),
        ("बिल्ली चटाई पर बैठी है", "13a"),
        ("고양이가 매트 위에 앉아 있다", "13a"),
        ("猫坐在垫子上", "zh"),
        ("猫がマットの上に座っている", "char"),
        ("แมวนั่งอยู่บนเสื่อ", "char"),
    ],
)
def test_identical_texts_are_perfect_in_any_script(text, tokenizer):
    texts = make_texts([text] * 20, [text] * 20)
    for name in BOUNDED_METRICS:
        actual, maximum = estimate_metric(name, texts), get_metric(name).range[1]
        assert actual.value == pytest.approx(maximum)
        assert 0.75 * maximum < actual.low < 0.9 * maximum
    error_rate = estimate_metric("wer" if tokenizer == "13a" else "cer", texts)  # wer is refused without spaces
    assert error_rate.value == 0 < error_rate.high
    assert f"tok:{tokenizer}" in estimate_metric("bleu", texts).note
    assert f"the {tokenizer} tokenizer" in overlap.list_assumptions(texts)[0]


def test_rouge_words_beyond_ascii():
    assert compute_metric("rouge1", ["ΟΔΟΣ CAFE\u0301 İyi ПРИВЕТ"], ["οδος café iyi привет"]) == 1
    assert compute_metric("rouge1", ["schön"], ["sch n"]) == 0
    assert compute_metric("rouge1", ["schön"], ["sch n"], tokenizer="ascii") == 1
    assert compute_metric("rouge1", ["GPU很快。"], ["gpu很慢"]) == pytest.approx(2 / 3)


def test_the_tokenizer_is_inferred_from_the_references_unless_given():
    assert "13a" in overlap.list_assumptions(make_texts(["猫坐在垫子上"], ["The sign said 猫, which means cat."]))[0]
    assert overlap.list_assumptions(make_texts(["猫"], ["猫"], tokenizer="intl")) == []
    for name in ("bleu", "rouge1"):
        with pytest.raises(InputError, match="Did you mean 'intl'"):
            compute_metric(name, ["a"], ["a"], tokenizer="int")


def test_sentences_on_one_line_are_a_finding():
    texts = make_texts(["rain fell. roads closed."], ["roads closed. rain fell."])
    assert [finding.code for finding in overlap.list_findings(texts)] == ["unsplit_sentences"]
    texts = make_texts(["rain fell.\nroads closed."], ["roads closed.\nrain fell."])
    assert (estimate_metric("rougeLsum", texts).value, overlap.list_findings(texts)) == (1, [])


def test_the_brevity_penalty_uses_the_closest_reference_length():
    assert compute_metric("bleu", ["a b c d e"], ["a b"], ["a b c d e f"]) == pytest.approx(81.873075, abs=1e-6)


def test_rouge_is_the_arithmetic_mean_of_rows():
    predictions = ["a " * shared_count + "b " * (100 - shared_count) for shared_count in (7, 13, 20, 31, 45, 97)]
    assert compute_metric("rouge1", predictions, ["a " * 100] * 6) == pytest.approx(0.355, abs=1e-12)


def test_empty_texts():
    texts = make_texts(["", " "], ["a b", "c"])
    assert [estimate_metric(name, texts).value for name in ALL_METRICS] == [0] * len(BOUNDED_METRICS) + [1, 1, 0]
    (finding,) = overlap.list_findings(texts)
    assert finding.code in get_finding_specs()
    assert "empty in 2 of 2 rows" in finding.message
    assert estimate_metric("wer", make_texts([""], [""])).note == "the references are empty"
    with pytest.raises(InputError, match="no reference for 1 row, first row 1"):
        compute_metric("chrf", ["a", "b"], ["a", None], [None, None])


@pytest.mark.parametrize("name", ["rougeL", "rougeLsum", "wer", "cer"])
def test_alignment_rejects_texts_over_the_length_limit(name):
    texts = make_texts(["a", "word " * 50_001], ["a", "word"])
    with pytest.raises(InputError, match=rf"{name} takes texts of up to .* row 1 "):
        estimate_metric(name, texts)
    assert estimate_metric("rouge1_recall", texts).value == 1


def test_weights_act_as_repeats():
    columns, repeats = generate_corpus(1, 30), np.arange(30) % 3 + 1
    repeated = make_texts(*([column[row] for row in np.repeat(np.arange(30), repeats)] for column in columns))
    for name in ALL_METRICS:
        weighted = estimate_metric(name, make_texts(*columns), weight=repeats / repeats.mean())
        assert weighted.value == pytest.approx(estimate_metric(name, repeated).value)


def test_batches_and_compiling_change_nothing(monkeypatch):
    def estimate_all_metrics():
        return MetricEvaluator.from_rows(make_rows(make_texts(*generate_corpus(2, 25)))).estimate_metrics(
            get_metric(name) for name in ALL_METRICS
        )

    expected = estimate_all_metrics()
    monkeypatch.setattr(tokens, "BATCH_BYTES", 300)
    assert estimate_all_metrics() == expected
    monkeypatch.setattr(jit, "INTERPRETER_STEP_LIMIT", math.inf)
    assert estimate_all_metrics() == expected


def test_a_metric_computes_only_what_it_needs():
    texts = make_texts(["a b"], ["a c"])
    estimate_metric("rouge1", texts)
    assert [key[-1] for key in texts.cache if key[1].endswith("_terms")] == ["1"]


def test_a_few_rows_import_neither_numba_nor_nltk():
    script = (
        "import sys, polars as pl; from calipers.tasks.text.overlap import compute_row_loss;"
        "from calipers.tasks.text.texts import *;"
        "compute_row_loss(Texts(pl.Series(['a b']), [pl.Series(['a c'])])); print({'numba', 'nltk'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("row_count", [30, 300])
def test_interval_coverage(case, row_count):
    directory, _ = case("wmt22_de_en")
    population = make_rows(make_texts(read_lines(directory / "Online-B.txt"), read_lines(directory / "ref_A.txt")))
    generator = np.random.default_rng(row_count)
    evaluators = [
        MetricEvaluator.from_rows(population.take(generator.integers(0, len(population), row_count)))
        for _ in range(400)
    ]
    for metric in map(get_metric, ["bleu", "chrf", "rouge1", "rouge2", "rougeL", "wer"]):
        true_value = MetricEvaluator.from_rows(population).compute_metric(metric)
        coverage = np.mean(
            [(actual := evaluator.estimate_metric(metric)).low <= true_value <= actual.high for evaluator in evaluators]
        )
        assert 0.92 <= coverage <= 0.99, metric.name


def test_long_words_whose_hashes_collide_stay_distinct(monkeypatch):
    monkeypatch.setattr(jit, "INTERPRETER_STEP_LIMIT", math.inf)
    monkeypatch.setattr(
        words, "HASH_MULTIPLIER", 0
    )  # interpreted kernels read it on each call, so every key hashes to one slot
    long_words = ["x" * length for length in (8, 9, 16, 17, 30)] + [
        "x" * index + "y" + "x" * (29 - index) for index in range(30)
    ]
    assert compute_metric("rouge1", [" ".join(long_words[::2])], [" ".join(long_words[1::2])], stem=False) == 0
    assert compute_metric("rouge1", [" ".join(long_words)], [" ".join(long_words[::-1])], stem=False) == 1


def test_concurrent_threads_classify_uncached_characters():
    """The second thread starts a table first, and finishes it while the first is adding to its own."""
    started, adding, finished = (threading.Event() for _ in range(3))

    def classify_characters(characters_to_classify):
        if threading.current_thread().name.startswith("second") and len(characters_to_classify) == 256:
            started.set()
            assert adding.wait(30)
        elif characters_to_classify[0] == "猫":
            adding.set()
            assert finished.wait(30)
        return np.ones(len(characters_to_classify))

    classifier = characters.CharacterClassifier(classify_characters)
    with ThreadPoolExecutor(1, "second") as pool:
        second = pool.submit(classifier.classify_code_points, np.array([ord("犬")]))
        second.add_done_callback(lambda _: finished.set())
        assert started.wait(30)
        assert [*classifier.classify_code_points(np.array([ord("猫")])), *second.result()] == [1, 1]
