"""No generated requirement exits 0 when a brute-force reading of its text finds it clearly unmet.

The oracle shares no code with Calipers. It parses the text, filters lists of rows and applies textbook formulas. A
requirement is clearly unmet if the value on at least `MIN_ROWS` rows misses the bound by `MARGIN`, or is undefined.
"""

import csv
import json
import math
import operator
import random
import re
from collections import defaultdict
from statistics import fmean, median

import pytest
from analysis.gates.runner import run_command

MIN_ROWS, SMALL_SLICE_ROWS, MARGIN = 30, 10, 0.15
OPERATORS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
GAP_RATES = {
    "demographic_parity_difference": ["selection_rate"],
    "equal_opportunity_difference": ["recall"],
    "precision_difference": ["precision"],
    "equalized_odds_difference": ["recall", "fpr"],
    "mae_difference": ["mae"],
}
LOSSES = {"fpr", "mae"}
FORMS = ("absolute", "slice", "cross", "value", "class", "model", "baseline", "gap")
LAYOUTS = ("words", "integers", "small", "many", "missing")


def list_terms(metric, rows, positive=1):
    """Return the per-row terms whose mean is `metric`."""
    pairs = [(row["truth"], row["prediction"]) for row in rows]
    return {
        "accuracy": [truth == prediction for truth, prediction in pairs],
        "recall": [prediction == positive for truth, prediction in pairs if truth == positive],
        "precision": [truth == positive for truth, prediction in pairs if prediction == positive],
        "fpr": [prediction == positive for truth, prediction in pairs if truth != positive],
        "selection_rate": [prediction == positive for _, prediction in pairs],
        "mae": [abs(truth - prediction) for truth, prediction in pairs],
    }[metric]


def group_rows(rows, columns):
    groups = defaultdict(list)
    for row in rows:
        groups[",".join("missing" if row[name] is None else str(row[name]) for name in columns)].append(row)
    return groups


def compute_means(term_lists):
    """Return NaN for an empty list, and nothing for one that is too short to be clear."""
    return [fmean(terms) if terms else math.nan for terms in term_lists if not 0 < len(terms) < MIN_ROWS]


def compute_covered_values(metric, scope, other, models):
    rows = [*models.values()][-1]
    if other:
        truths = [row["truth"] for row in rows]
        constant = median(truths) if metric == "mae" else max(set(truths), key=truths.count)
        other_rows = models.get(other) or [row | {"prediction": constant} for row in rows]
        return [fmean(list_terms(metric, rows)) - fmean(list_terms(metric, other_rows))]
    if scope is None:
        return compute_means([list_terms(metric, rows)])
    columns, _, value = scope.partition("=")
    values = []
    if columns in ("class", "label:class"):
        values += compute_means(list_terms(metric, rows, label) for label in ([int(value)] if value else [0, 1]))
        if columns == "label:class" or "class" not in rows[0]:
            return values
    groups = group_rows(rows, columns.removeprefix("column:").split(","))
    if metric in GAP_RATES:
        rates = [compute_means(list_terms(rate, group) for group in groups.values()) for rate in GAP_RATES[metric]]
        return [math.nan if any(map(math.isnan, means)) else max(means) - min(means) for means in rates if means]
    if value:
        return values + compute_means([list_terms(metric, groups[value])])
    pool = [row for group in groups.values() if len(group) < SMALL_SLICE_ROWS for row in group]
    values += compute_means(list_terms(metric, group) for group in groups.values() if len(group) >= MIN_ROWS)
    return values + [mean for mean in compute_means([list_terms(metric, pool)]) if not math.isnan(mean)]


def is_clearly_unmet(text, models):
    pattern = r"(\w+)(?:\[(.+)\]|-(\w+))?(?:\.value)?([<>]=?)(.+)"
    metric, scope, other, symbol, bound = re.fullmatch(pattern, text).groups()
    lenient_bound = float(bound) + (MARGIN if symbol.startswith("<") else -MARGIN)
    values = compute_covered_values(metric, scope, other, models)
    if other and (metric in LOSSES) == symbol.startswith(">"):
        # A bound that only limits improvement is meant as "no worse than", so a clearly worse model must not pass.
        return values[0] * (1 if metric in LOSSES else -1) > abs(float(bound)) + MARGIN
    return not all(OPERATORS[symbol](value, lenient_bound) for value in values)


def generate_groups(generator, layout):
    """Return each value's row count, and the values on which the candidate may be defective."""
    if layout == "small":
        small = {f"t{index}": generator.randint(2, 9) for index in range(25)}
        return {"a": 400, "b": 400, **small}, set(small)
    values = {
        "words": ["north", "south", "east", "west", "centre"],
        "integers": list(range(1, generator.randint(24, 32))),
        "many": [f"s{index}" for index in range(104)],
        "missing": [1, 2, 3, 4, None],
    }[layout]
    row_count = {"many": 32, "integers": 120}.get(layout, 300)
    return dict.fromkeys(values, row_count), {None if layout == "missing" else generator.choice(values)}


def generate_rows(generator, sizes, column, is_regression):
    return [
        {"truth": round(generator.gauss(0, 1), 3) if is_regression else index % 2, column: value, "shift": "day"}
        for value, size in sizes.items()
        for index in range(size)
    ]


def add_predictions(generator, rows, column, is_regression, error, defect=None, defective_values=()):
    def predict(row):
        row_defect = defect if row[column] in defective_values else None
        if is_regression:
            return round(row["truth"] + generator.gauss(0, 1.2 if row_defect else error), 3)
        if row_defect == "never selected":
            return 0
        return row["truth"] ^ (generator.random() < (0.7 if row_defect else error))

    return [row | {"prediction": predict(row)} for row in rows]


def generate_requirement(generator, form, column, values, other_name, is_regression):
    metrics = ["recall", "precision"] if form == "class" else ["accuracy", "accuracy", "recall", "fpr"]
    metric = "mae" if is_regression else generator.choice(metrics)
    is_upper_bound, bound = metric in LOSSES, 0.3 if metric in LOSSES else 0.7
    suffix = {
        "absolute": "",
        "slice": f"[column:{column}]" if column == "class" else f"[{column}]",
        "cross": f"[{column},shift]",
        "value": f"[{column}={generator.choice(sorted(str(v).replace('None', 'missing') for v in values))}]",
        "class": generator.choice(["[class]", "[class]", "[label:class]", "[label:class=1]"]),
        "model": f"-{other_name}",
        "baseline": "-baseline",
        "gap": f"[{column}]",
    }[form]
    if form == "gap":
        metric = "mae_difference" if is_regression else generator.choice([*GAP_RATES][:4])
        is_upper_bound, bound = True, 0.3
    elif form in ("model", "baseline"):
        is_upper_bound ^= generator.random() < 0.3
        bound = 0.03 if is_upper_bound else -0.03
    symbol = generator.choice(["<=", "<"] if is_upper_bound else [">=", ">"])
    return f"{metric}{suffix}{generator.choice(['', '', '.value'])}{symbol}{bound}"


def write_requirement(generator, text):
    """Return the options that give `text` through one of the sources."""
    line = f"require = [{json.dumps(text)}]"
    config = generator.choice([None, None, line, f"[tool.calipers]\n{line}", f"{line}\n[tool.calipers]\nseed = 0"])
    if config is None:
        return ["--require", text]
    with open("gate.toml", "w") as file:
        file.write(config)
    return ["--config", "gate.toml"]


def run_case(seed, form):
    """Return the requirement, whether it is clearly unmet, and the outcome of the command."""
    generator = random.Random(f"{form} {seed}")
    is_regression = form != "class" and generator.random() < 0.25
    column = "class" if form == "class" and generator.random() < 0.6 else "store"
    has_slices = form in ("slice", "cross", "value", "gap")
    layout = LAYOUTS[seed % len(LAYOUTS)] if has_slices else "words"
    sizes, defective_values = generate_groups(generator, "words" if (form, layout) == ("gap", "many") else layout)
    rows = generate_rows(generator, sizes, column, is_regression)
    error = 0.01 if has_slices else generator.choice([0.01, 0.01, 0.3, 0.55] if form != "model" else [0.01, 0.3])
    defect = generator.choice(
        [None, None, "errors"] if form == "model" else [None, "errors", "errors", "never selected"]
    )
    other_name, models = generator.choice(["old", "baseline"]), {}
    if form == "model" or generator.random() < 0.15:
        models[other_name] = add_predictions(generator, rows, column, is_regression, 0.01)
    error *= 3 if is_regression else 1
    models["new"] = add_predictions(generator, rows, column, is_regression, error, defect, defective_values)
    for name, model_rows in models.items():
        with open(f"{name}.csv", "w", newline="") as file:
            writer = csv.DictWriter(file, [*model_rows[0]])
            writer.writeheader()
            writer.writerows(model_rows)
    text = generate_requirement(generator, form, column, defective_values, other_name, is_regression)
    options = [*write_requirement(generator, text), "--task", "regression" if is_regression else "binary"]
    options += ["--metric", "mae" if is_regression else "accuracy"]
    if column == "class":
        options += ["--slice", "class"]
    outcome = run_command("compare" if len(models) > 1 else "evaluate", *(f"{name}.csv" for name in models), *options)
    return text, is_clearly_unmet(text, models), outcome


@pytest.mark.parametrize("form", FORMS)
def test_no_clearly_unmet_requirement_exits_zero(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = {seed: run_case(seed, form) for seed in range(20)}
    false_passes = [(seed, text) for seed, (text, unmet, outcome) in cases.items() if unmet and not outcome.exit_status]
    assert not false_passes
    # Neither an oracle that finds nothing nor a gate that never passes satisfies this test.
    assert any(unmet for _, unmet, _ in cases.values())
    assert {0, 1} <= {outcome.exit_status for _, _, outcome in cases.values()}
