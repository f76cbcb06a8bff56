import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score

import calipers
from calipers import InputError
from calipers.analysis.errors.shares import estimate_proportion


@pytest.mark.parametrize(("name", "min_confirmed"), [("labelerrors_cifar10", 20), ("labelerrors_imdb", 70)])
def test_the_top_suspects_contain_confirmed_errors(case, name, min_confirmed):
    directory, _ = case(name)
    confirmed = pl.read_csv(directory / "mturk.csv").filter(pl.col("is_error") == 1)["id"]
    assert (
        len(set(calipers.evaluate(directory / "data.parquet").suspects().head(100)["id"]) & set(confirmed))
        >= min_confirmed
    )


def test_suspects_use_the_estimated_noise_matrix():
    random = np.random.default_rng(0)
    scores = random.dirichlet(np.full(5, 0.15), 4000)
    truth = (random.random((4000, 1)) > scores.cumsum(1)).sum(1)
    labels = np.where(random.random(4000) < 0.1, (truth + 1) % 5, truth)
    report = calipers.evaluate(truth=labels, score=scores)
    suspects = report.suspects(4000).sort("row")
    baseline_precision = average_precision_score(labels != truth, -scores[np.arange(4000), labels])
    assert average_precision_score(labels != truth, suspects["suspicion"]) > baseline_precision + 0.02
    assert (suspects["suggested"].to_numpy() == truth)[labels != truth].mean() > 0.95
    assert report.suspects()["suspicion"].is_sorted(descending=True)
    assert report.suspects(5).equals(report.suspects().head(5))


def test_suspects_from_raw_scores_and_multilabel_scores():
    truth = np.arange(200) % 2
    score = np.where(np.arange(200) == 7, -9, 4 * truth - 2 + np.linspace(-1, 1, 200))
    assert calipers.evaluate(truth=truth, score=score).suspects().select("row", "suggested").row(0) == (7, 0)
    probabilities = 1 / (1 + np.exp(-np.column_stack([score, 2 - 4 * truth])))
    multilabel = calipers.evaluate(truth=np.column_stack([truth, 1 - truth]), score=probabilities, task="multilabel")
    assert multilabel.suspects().select("row", "suggested").row(0) == (7, [])
    with pytest.raises(InputError, match="score="):
        calipers.evaluate(truth=truth, prediction=truth).suspects()


def test_conflicts_require_identical_inputs(make_tickets):
    frame = make_tickets()
    flipped = frame.head(3).with_columns(label=1 - pl.col("label"), ticket=pl.col("ticket") + 5000)
    report = calipers.evaluate(pl.concat([frame, flipped, frame.tail(2)]))
    assert report.conflicts().select("group", "row").rows() == [(0, 0), (0, 600), (1, 1), (1, 601), (2, 2), (2, 602)]
    assert report.to_dict()["conflicts"] == {"columns": ["text"], "groups": 3, "rows": 6, "unavoidable": 3}
    random = np.random.default_rng(1)  # with the seed of make_tickets, age would leak the label
    discrete = frame.select("label", "score", age=random.integers(18, 90, 600), store=random.integers(0, 40, 600))
    assert "conflicts" not in calipers.evaluate(discrete).to_dict()
    assert len(calipers.evaluate(discrete).conflicts(["age", "store"])) > 0
    continuous = frame.select("label", "score", **{name: random.normal(size=600) for name in "abc"})
    duplicate = continuous.head(1).with_columns(label=1 - pl.col("label"))
    assert calipers.evaluate(pl.concat([continuous, duplicate])).conflicts()["row"].to_list() == [0, 600]


def find_error_words(seed, injected_count=0):
    """Return the reported error words. Errors depend on text length and on no word except the injected one."""
    random = np.random.default_rng(seed)
    vocabulary = np.array([a + b for a in "bcdfghjklmnp" for b in "aeiouyrstvwz"])
    lengths = random.integers(5, 60, 800)
    is_error = random.random(800) < lengths / 150
    texts = [" ".join(random.choice(vocabulary, length)) for length in lengths]
    for row in np.flatnonzero(is_error)[:injected_count]:
        texts[row] += " Sarcasm"
    truth = np.arange(800) % 2
    report = calipers.evaluate(
        {"text": texts, "label": truth, "pred": truth ^ is_error}, search=False, metrics="accuracy"
    )
    return [entry["word"] for entry in report.to_dict()["error_words"][0]["words"]]


def test_error_words_require_significance_and_a_minimum_row_count():
    assert sum(bool(find_error_words(seed)) for seed in range(60)) <= 3
    assert find_error_words(0, injected_count=30) == ["sarcasm"]
    assert find_error_words(0, injected_count=19) == []


def test_raw_rows_appear_only_on_request(make_tickets):
    report = calipers.evaluate(make_tickets())
    error_texts = report.errors()["text"]
    assert not any(text in report.to_json() for text in error_texts)
    markdown = calipers.evaluate(make_tickets(), examples=2).to_markdown()
    assert [text in markdown for text in error_texts[:3]] == [True, True, False]


@pytest.mark.parametrize("kind", ["plain", "rare", "weighted", "ratings"])
def test_interval_coverage(kind):
    random = np.random.default_rng(0)
    weight = random.lognormal(0, 0.7, 50_000) if kind == "weighted" else np.ones(50_000)
    values = random.random(50_000) < {"rare": 0.04, "weighted": np.minimum(0.2 * weight, 1)}.get(kind, 0.3)
    if kind == "ratings":
        values = random.choice(5, 50_000, p=[0.03, 0.02, 0.1, 0.35, 0.5]) / 4
    true_mean = np.average(values, weights=weight)
    estimates = [
        estimate_proportion(values[indices], weight[indices], 0.95)
        for indices in random.integers(0, 50_000, (2000, 50))
    ]
    assert 0.93 <= np.mean([estimate.low <= true_mean <= estimate.high for estimate in estimates]) <= 0.99
