"""The scenarios that the method was developed on."""

import numpy as np
from scipy.special import expit, softmax
from scipy.stats import norm

from simulations.diagnosis.scenario import Sample, Scenario, define_fault

WORDS = np.array(
    [f"{first}{second}" for first in ("ka", "lo", "mi", "nu", "pe") for second in ("ra", "sit", "tun", "vex")]
)
LAST_QUARTER = np.datetime64("2026-10-01")


def draw_columns(rng, size):
    """Return four features, three of them correlated, and five columns that do not matter unless a fault makes them."""
    shared = rng.normal(size=size)
    features = {name: 0.6 * shared + 0.8 * rng.normal(size=size) for name in ("x1", "x2", "x3")}
    return features | {
        "x4": rng.normal(size=size),
        "group": rng.choice([f"g{index}" for index in range(8)], size),
        "plan": rng.choice(["basic", "plus", "pro"], size, p=[0.6, 0.3, 0.1]),
        "age": rng.integers(18, 90, size),
        "spend": rng.lognormal(size=size),
        "date": np.datetime64("2026-01-01") + rng.integers(0, 365, size),
    }


def compute_signal(columns):
    return columns["x1"] + 0.7 * columns["x2"] - 0.5 * columns["x3"] + 0.6 * columns["x4"]


# A fault takes the generator, the columns, the ideal signal and the strength. It returns the model's signal, and may
# change the columns.


def keep_signal(rng, columns, signal, strength):
    return signal


def shift_group(rng, columns, signal, strength):
    return signal - strength * (columns["group"] == "g3")


def shift_pair(rng, columns, signal, strength):
    return signal + strength * ((columns["plan"] == "plus") & (columns["age"] >= 60))


def shift_last_quarter(rng, columns, signal, strength):
    return signal - strength * (columns["date"] >= LAST_QUARTER)


def shift_high_end(rng, columns, signal, strength):
    return signal - strength * np.maximum(columns["x1"] - 1, 0)


def shift_all(rng, columns, signal, strength):
    return signal + strength


def stretch_signal(rng, columns, signal, strength):
    return signal * (1 + strength)


def underuse_feature(rng, columns, signal, strength):
    return signal - strength * 0.6 * columns["x4"]


def zero_feature(rng, columns, signal, strength):
    """Set `x2` to 0 in a country that has the share `strength` of the rows."""
    is_broken = rng.random(len(signal)) < strength
    columns["country"] = np.where(is_broken, "BR", rng.choice(["DE", "FR", "US"], len(signal)))
    columns["x2"] = np.where(is_broken, 0.0, columns["x2"])
    return compute_signal(columns)


def null_feature(rng, columns, signal, strength):
    """Like `zero_feature`, with nulls that the model takes as -1."""
    is_broken = rng.random(len(signal)) < strength
    columns["country"] = np.where(is_broken, "BR", rng.choice(["DE", "FR", "US"], len(signal)))
    model_signal = signal + is_broken * (-1 - columns["x1"])
    columns["x1"] = np.where(is_broken, np.nan, columns["x1"])
    return model_signal


def rescale_feature(rng, columns, signal, strength):
    is_broken = rng.random(len(signal)) < strength
    columns["country"] = np.where(is_broken, "BR", rng.choice(["DE", "FR", "US"], len(signal)))
    columns["x3"] = np.where(is_broken, 3 * columns["x3"], columns["x3"])
    return compute_signal(columns)


def draw_noise(rng, columns, signal, kind):
    """Return noise with the mean 0, and how far its median is from that."""
    size = len(signal)
    if kind == "skewed":
        spread = np.where(columns["plan"] == "pro", 2.0, 0.6)
        return spread * (rng.lognormal(0, 0.9, size) - np.exp(0.405)), spread * (1 - np.exp(0.405))
    spreads = {"normal": 1.0, "growing": np.exp(0.4 * signal), "grouped": np.where(columns["group"] == "g1", 3.0, 1.0)}
    return (rng.standard_t(3, size) if kind == "heavy" else spreads[kind] * rng.normal(size=size)), 0.0


def add_design(rng, size, design):
    """Return the options of a sampling design, and an effect that the rows of a unit share."""
    if design == "units":
        unit = np.arange(size) // 10
        return {"unit": unit}, rng.normal(0, 0.6, size // 10 + 1)[unit]
    return ({"weight": rng.lognormal(0, 0.7, size)} if design == "weights" else {}), 0.0


def make_regression(fault=keep_signal, noise="normal", design=None, predicts="mean"):
    def draw_sample(rng, size, strength):
        columns = draw_columns(rng, size)
        signal, (options, unit_effect) = compute_signal(columns), add_design(rng, size, design)
        if design == "units":
            columns["group"] = columns["group"][options["unit"]]
        errors, median_offset = draw_noise(rng, columns, signal, noise)
        truth, prediction = 20 + signal + unit_effect + errors, 20 + fault(rng, columns, signal, strength)
        if predicts == "mean":
            losses = (truth - prediction) ** 2
        elif predicts == "median":
            prediction = prediction + median_offset
            losses = abs(truth - prediction)
        else:
            prediction, options = prediction + norm.ppf(predicts), options | {"quantile": predicts}
            losses = np.maximum(predicts * (truth - prediction), (predicts - 1) * (truth - prediction))
        return Sample(columns, {"truth": truth, "prediction": prediction, **options}, losses)

    return draw_sample


def make_binary(fault=keep_signal, intercept=-0.5, design=None, flips=False):
    def draw_sample(rng, size, strength):
        columns = draw_columns(rng, size)
        signal, (options, _) = compute_signal(columns), add_design(rng, size, design)
        truth = rng.random(size) < expit(intercept + 1.5 * signal)
        if flips:
            truth ^= (columns["group"] == "g5") & (rng.random(size) < strength)
        score = expit(intercept + 1.5 * fault(rng, columns, signal, strength))
        return Sample(
            columns, {"truth": truth * 1, "score": score, **options}, -np.log(np.where(truth, score, 1 - score))
        )

    return draw_sample


def make_multiclass(fault=keep_signal):
    def draw_sample(rng, size, strength):
        columns = draw_columns(rng, size)
        signal, others = compute_signal(columns), [1.5 * columns["x3"], -1.5 * columns["x1"], np.zeros(size)]
        ideal = softmax([1.5 * signal, *others], 0).T
        truth = (ideal.cumsum(1) < rng.random((size, 1))).sum(1)
        score = softmax([1.5 * fault(rng, columns, signal, strength), *others], 0).T
        return Sample(
            columns, {"truth": truth, "score": score, "task": "multiclass"}, -np.log(score[np.arange(size), truth])
        )

    return draw_sample


def make_multilabel(fault=keep_signal):
    def draw_sample(rng, size, strength):
        columns = draw_columns(rng, size)
        signal, others = compute_signal(columns), [2 * columns["x3"] - 1, -2 * columns["x1"] - 2]
        truth = rng.random((size, 3)) < expit([2.5 * signal, *others]).T
        score = expit([2.5 * fault(rng, columns, signal, strength), *others]).T
        losses = -np.log(np.where(truth, score, 1 - score)).mean(1)
        return Sample(columns, {"truth": truth * 1, "score": score, "task": "multilabel"}, losses)

    return draw_sample


def draw_clustering(rng, size, strength):
    columns, truth = draw_columns(rng, size), rng.integers(0, 4, size)
    is_wrong = rng.random(size) < 0.3 + strength * (columns["group"] == "g3")
    prediction = (truth + is_wrong * rng.integers(1, 4, size)) % 4
    return Sample(columns, {"truth": truth, "prediction": prediction, "task": "clustering"}, is_wrong)


def draw_text(rng, size, strength):
    columns, references = draw_columns(rng, size), rng.choice(WORDS, (size, 6))
    is_wrong = rng.random((size, 6)) < 0.2 + strength * (columns["group"] == "g3")[:, None]
    texts = [list(map(" ".join, words.tolist())) for words in (references, np.where(is_wrong, "oh", references))]
    return Sample(columns, {"reference": texts[0], "prediction": texts[1], "metrics": "wer"}, is_wrong.mean(1))


SCENARIOS = [
    Scenario("regression, noise grows with the prediction", make_regression(noise="growing")),
    Scenario("regression, skewed noise, larger in one plan", make_regression(noise="skewed")),
    Scenario("regression, the median of that", make_regression(noise="skewed", predicts="median")),
    Scenario("regression, t(3) noise, weights", make_regression(noise="heavy", design="weights")),
    Scenario("regression, a noisy group, units", make_regression(noise="grouped", design="units")),
    Scenario("regression, the 0.9 quantile", make_regression(predicts=0.9)),
    Scenario("binary", make_binary()),
    Scenario("binary, 1% positives", make_binary(intercept=-6.3)),
    Scenario("binary, weights", make_binary(design="weights")),
    Scenario("multiclass", make_multiclass()),
    Scenario("multilabel", make_multilabel()),
    Scenario("clustering", draw_clustering),
    define_fault("regression, a mispriced group", make_regression(shift_group, "growing"), "group", "offset", 3),
    define_fault("regression, drift, skewed noise", make_regression(shift_last_quarter, "skewed"), "date", "drift", 3),
    define_fault("regression, a zeroed feature", make_regression(zero_feature), "x2", "constant_feature", 0.6),
    define_fault("regression, a rescaled feature", make_regression(rescale_feature), "x3", "rescaled_feature", 0.5),
    define_fault(
        "regression, bias on the main feature",
        make_regression(shift_high_end),
        "x1",
        "offset unused_feature lost_association miscalibration",
        3,
    ),
    define_fault(
        "regression, an unused feature, units",
        make_regression(underuse_feature, design="units"),
        "x4",
        "unused_feature",
        1,
    ),
    define_fault(
        "regression, a quantile that under-covers",
        make_regression(lambda *arguments: 2 * arguments[2] - shift_all(*arguments), predicts=0.9),
        "",
        "offset",
        3,
    ),
    define_fault("binary, two conditions, weights", make_binary(shift_pair, design="weights"), "plan age", "offset", 3),
    define_fault("binary, a null feature", make_binary(null_feature), "x1", "null_feature", 0.5),
    define_fault("binary, overconfident", make_binary(stretch_signal), "", "miscalibration", 3),
    define_fault("binary, flipped labels in a group", make_binary(flips=True), "group", "label_noise", 0.5),
    define_fault("binary, drift, 1% positives", make_binary(shift_last_quarter, -6.3), "date", "drift", 3),
    define_fault("multiclass, a biased group", make_multiclass(shift_group), "group", "offset", 5),
    define_fault("multilabel, an unused feature", make_multilabel(underuse_feature), "x4", "unused_feature", 1),
    define_fault("clustering, a noisy group", draw_clustering, "group", "", 0.6),
    define_fault("text, a noisy group", draw_text, "group", "", 0.6),
]
