"""A default report has no personal data: injected identifiers and exact values are absent from every output."""

import json
import re
import traceback

import numpy as np
import polars as pl
import pytest
from conftest import import_or_skip
from judge.conftest import Mock
from sklearn.linear_model import LinearRegression, LogisticRegression

import calipers
from calipers.io.partitioned import fragments, opening

ROW_COUNT = 600
FIRST_ROW = 7
# The rows of one person, on which the model fails.
IS_TARGET = (np.arange(ROW_COUNT) % 10 == FIRST_ROW) & (np.arange(ROW_COUNT) >= FIRST_ROW)
TRUTH = np.random.default_rng(0).integers(0, 2, ROW_COUNT)
IS_ERROR = IS_TARGET ^ (np.random.default_rng(1).random(ROW_COUNT) < 0.05)
EMAIL = "zelda.quackenbush@example.org"
SECRET = "made-up-secret-0123456789"
VOCABULARY = [consonant + vowel + "x" for consonant in "bcdfghjklm" for vowel in "aeiou"]


def make_column(target_value, other_values):
    """Return `target_value` in the target's rows, and `other_values` at random in the remaining rows."""
    indices = np.random.default_rng(2).integers(len(other_values), size=ROW_COUNT)
    return [target_value if IS_TARGET[row] else other_values[index] for row, index in enumerate(indices)]


def make_emails():
    return make_column(EMAIL, [f"person{index}@example.org" for index in range(15)])


def make_notes(template):
    """Return distinct texts of equal length, with `template` in the target's rows."""
    random = np.random.default_rng(3)

    def scramble(text):
        return re.sub(r"\w", lambda match: random.choice(list("bcdfghjkmnpqv")), text)

    return [
        " ".join([*random.choice(VOCABULARY, 8), template if is_target else scramble(template)])
        for is_target in IS_TARGET
    ]


def evaluate_binary(columns, **options):
    return calipers.evaluate(pl.DataFrame({"label": TRUTH, "prediction": TRUTH ^ IS_ERROR, **columns}), **options)


def render_text_outputs(report):
    return "\n".join([report.to_json(), str(report), report.to_markdown(), report.frame().write_csv()]).lower()


def render_all_outputs(report, directory):
    plots = [path.read_text() for path in report.save_plots(directory, "svg")]
    return "\n".join([render_text_outputs(report), report.to_html(), *plots]).lower()


def get_error_words(report):
    return {entry["word"] for column in report.to_dict()["error_words"] for entry in column["words"]}


FULL_NAMES = ["Ann Lee", "Bo Chen", "Cy Young", "Di Prince", "Ed O'Neil", "Flo Marsh"]
IDENTIFIERS = {
    "email by name": ("email", EMAIL, [f"p{index}@example.org" for index in range(15)]),
    "email by shape": ("x1", EMAIL, ["web", "app", "shop"]),
    "name by name": ("patient_name", "quackenbush", ["lee", "chen", "young"]),
    "name in camel case": ("LastName", "quackenbush", ["lee", "chen", "young"]),
    "name by shape": ("x1", "Zelda Quackenbush", FULL_NAMES),
    "handler": ("handled_by", "quackenbush", ["lee", "chen", "young"]),
    "phone by shape": ("x1", "+44 20 7946 0958", ["+44 20 7946 0001", "+44 20 7946 0002"]),
    "phone as integer": ("phone", 2025550187, [2025550100 + 7 * index for index in range(30)]),
    "phone as float": ("phone", 2025550187.0, [None, *(2025550100.0 + 7 * index for index in range(30))]),
    "number by shape": ("x1", 2025550187, [2025550100 + 7 * index for index in range(30)]),
    "numbered subject": ("subject", "S9173", ["S1", "S2", "S3"]),
    "customer number": ("customer", 9173, list(range(100, 130))),
    "ip address": ("x1", "203.0.113.77", ["203.0.113.1", "203.0.113.2"]),
    "uuid": ("x1", "123e4567-e89b-12d3-a456-426614174000", ["none", "other"]),
    "street address": ("x1", "17 Quackenbush Road", ["1 High Street", "2 Low Lane"]),
    "signed url": ("x1", f"https://example.org/a?signature={SECRET}", ["none", "other"]),
    "repeated prose": ("x1", "my sister quackenbush was told last week that she has lupus", ["fine", "good"]),
    "many entities": ("x1", "quackenbush", [first + second for first in VOCABULARY[:8] for second in VOCABULARY[:8]]),
    "birth date": ("date_of_birth", "1961-07-23", ["1950-01-02", "1975-03-04", "1990-05-06"]),
    "zero-padded code": ("mrn", "00917", ["00001", "00002", "A3"]),
    "exact measurement": ("salary", 83417.23, [51234.5, 61234.5, 91234.5]),
}


@pytest.mark.parametrize(("name", "value", "other_values"), IDENTIFIERS.values(), ids=IDENTIFIERS)
def test_weak_slice_of_an_identifier_is_reported_without_its_value(name, value, other_values):
    report = evaluate_binary({name: make_column(value, other_values)})
    entry = report.to_dict()["weak_slices"][0]
    assert (entry["where"], entry["rows"]) == ({name: {"value_of_row": FIRST_ROW}}, IS_TARGET.sum())
    assert str(value).lower().removesuffix(".0") not in render_text_outputs(report)
    assert f"{name} is as in row {FIRST_ROW}" in report.verdict
    assert sorted(report.errors(entry["where"])["row"]) == np.flatnonzero(IS_TARGET & IS_ERROR).tolist()


CATEGORIES = {
    "branch": ("b5", [f"b{index}" for index in range(6, 70)]),
    "city": ("New York", ["San Diego", "Los Angeles", "Las Vegas", "San Jose", "El Paso"]),
    "x1": ("rural", ["urban", "suburban"]),
    "customer_segment": ("gold", ["silver", "bronze"]),
    "product_name": ("kettle", ["toaster", "iron"]),
    "store_id": (7, [1, 2, 3]),
    "query_id": ("q17", [f"q{index}" for index in range(20, 80)]),
    "subject": ("algebra", ["history", "law"]),
    "phone": ("yes", ["no"]),
    "calls_per_customer": (4, [0, 1, 2]),
    "income": ("10000-20000", ["20000-30000", "30000-40000"]),
    "engine": ("gpt-4o-2024-05-13", ["llama-3.1-8b", "1.2.3.4"]),
}


@pytest.mark.parametrize("name", CATEGORIES)
def test_weak_slice_of_a_category_keeps_its_value(name):
    value, other_values = CATEGORIES[name]
    report = evaluate_binary({name: make_column(value, other_values)})
    assert report.to_dict()["weak_slices"][0]["where"] == {name: value}


@pytest.mark.parametrize("options", [{"slices": "email"}, {"examples": 1}])
def test_slice_and_examples_options_reveal_the_value(options):
    report = evaluate_binary({"email": make_emails(), "parity": np.arange(ROW_COUNT) % 3}, **options)
    assert report.to_dict()["weak_slices"][0]["where"] == {"email": EMAIL}


def test_redacted_slice_refers_to_the_input_row_when_rows_are_dropped():
    frame = pl.DataFrame({"label": [None, *TRUTH[1:]], "prediction": TRUTH ^ IS_ERROR, "email": make_emails()})
    report = calipers.evaluate(frame, drop_missing=True)
    where = report.to_dict()["weak_slices"][0]["where"]
    assert where == {"email": {"value_of_row": FIRST_ROW}}
    assert set(report.errors(where)["email"]) == {EMAIL}
    with pytest.raises(calipers.InputError, match="not an evaluated row"):
        report.errors({"email": {"value_of_row": 0}})


def test_range_edge_is_not_the_exact_value_of_a_row():
    is_target = np.arange(ROW_COUNT) % 5 < 2
    is_error = is_target & (np.random.default_rng(8).random(ROW_COUNT) < 0.6)
    salary = np.where(is_target, 83417.23, np.random.default_rng(4).uniform(2e4, 8e4, ROW_COUNT))
    report = calipers.evaluate({"label": TRUTH, "prediction": TRUTH ^ is_error, "salary": salary})
    assert report.to_dict()["weak_slices"][0]["rows"] == is_target.sum()
    assert "83417" not in render_text_outputs(report)


def test_command_line_outputs_omit_the_identifier(cli, tmp_path):
    pl.DataFrame({"label": TRUTH, "prediction": TRUTH ^ IS_ERROR, "email": make_emails()}).write_csv(tmp_path / "a.csv")
    output = cli("evaluate", "a.csv", "-o", "report.json")
    assert "--slice or --examples" in " ".join(output.stdout.split())
    assert "quackenbush" not in output.stdout + output.stderr + (tmp_path / "report.json").read_text()
    assert calipers.reproduce(tmp_path / "report.json").same


def make_task_columns(task):
    random = np.random.default_rng(5)
    classes, noise = random.integers(0, 3, ROW_COUNT), random.normal(size=ROW_COUNT)
    references = [" ".join(random.choice(VOCABULARY, 6)) for _ in range(ROW_COUNT)]
    return {
        "binary": {"label": TRUTH, "score": np.where(TRUTH ^ IS_ERROR, 0.8, 0.2) + noise / 100},
        "multiclass": {"label": classes, "prediction": (classes + IS_ERROR) % 3},
        "multilabel": {"a_true": TRUTH, "a_pred": TRUTH ^ IS_ERROR, "b_true": classes % 2, "b_pred": classes % 2},
        "regression": {"actual": 10 * noise, "prediction": 10 * noise + random.normal(size=ROW_COUNT) + 5 * IS_ERROR},
        "clustering": {"label": classes, "prediction": (classes + IS_ERROR) % 3},
        "text": {"reference": references, "prediction": np.where(IS_ERROR, "no such words here", references)},
        "rating": {"rating": np.where(IS_ERROR, 1, 4 + TRUTH)},
    }[task]


def make_personal_columns():
    return {
        "email": make_emails(),
        "patient_name": make_column("Zelda Quackenbush", FULL_NAMES),
        "phone": make_column(2025550187, [2025550100 + 7 * index for index in range(30)]),
        "note": make_notes("zelda quackenbush has lupus"),
    }


def assert_no_identifiers(report, directory):
    outputs = render_all_outputs(report, directory)
    assert "as in row" in outputs
    assert re.findall(r"zelda|quackenbush|lupus|example\.org|2,?025,?550", outputs) == []


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression", "clustering", "text", "rating"])
def test_no_output_of_any_task_has_an_identifier(task, tmp_path):
    report = calipers.evaluate(pl.DataFrame(make_task_columns(task) | make_personal_columns()), task=task)
    assert_no_identifiers(report, tmp_path)


def test_no_output_of_large_data_has_an_identifier(tmp_path, monkeypatch):
    monkeypatch.setattr(fragments, "MAX_PARTITION_ROWS", 300)
    monkeypatch.setattr(opening, "MAX_IN_MEMORY_PARTITIONS", 1)
    pl.DataFrame(make_task_columns("regression") | make_personal_columns()).write_parquet(tmp_path / "a.parquet")
    report = calipers.evaluate(tmp_path / "a.parquet")
    assert_no_identifiers(report, tmp_path)
    assert len(report.errors(report.to_dict()["weak_slices"][0]["where"])) == IS_TARGET.sum()


def test_no_output_of_a_comparison_has_an_identifier(tmp_path):
    predictions = {"old": TRUTH ^ (np.arange(ROW_COUNT) % 5 == 0), "new": TRUTH ^ IS_ERROR}
    report = calipers.compare(
        {
            name: pl.DataFrame({"label": TRUTH, "prediction": prediction, **make_personal_columns()})
            for name, prediction in predictions.items()
        }
    )
    assert report.to_dict()["changes"]["worse_slices"][0]["rows"] == IS_TARGET.sum()
    assert_no_identifiers(report, tmp_path)


def test_no_output_of_a_live_model_or_cross_validation_has_an_identifier(tmp_path):
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    signal = (TRUTH ^ IS_ERROR) + np.random.default_rng(6).normal(0, 0.3, ROW_COUNT)
    features = pl.DataFrame({"signal": signal, **make_personal_columns()})
    model = make_pipeline(make_column_transformer(("passthrough", ["signal"])), LogisticRegression())
    assert_no_identifiers(calipers.cross_validate(model, features, TRUTH), tmp_path)
    # The training rows overlap the test rows and lack the target, so the leakage and drift checks both report.
    # Only a model's inputs can shift, so this one also reads the addresses.
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3)
    transformer = make_column_transformer(("passthrough", ["signal"]), (encoder, ["email"]))
    model = make_pipeline(transformer, LogisticRegression())
    train = features.filter(~IS_TARGET), TRUTH[~IS_TARGET]
    report = calipers.evaluate_model(model.fit(*train), features, TRUTH, train=train)
    assert {"feature_shift", "train_test_overlap"} <= {finding.code for finding in report.findings}
    assert_no_identifiers(report, tmp_path)


def test_report_omits_the_preamble_of_a_file(tmp_path):
    table = pl.DataFrame({"label": TRUTH, "prediction": TRUTH ^ IS_ERROR, "parity": np.arange(ROW_COUNT) % 2})
    (tmp_path / "a.csv").write_text(f"Exported for {EMAIL}\n\n{table.write_csv()}")
    report = calipers.evaluate(tmp_path / "a.csv")
    assert report.rows == ROW_COUNT
    assert "quackenbush" not in render_text_outputs(report)


@pytest.mark.parametrize("role", ["id", "unit"])
def test_record_omits_values_passed_as_a_list_when_rows_are_dropped(role):
    values = [f"quackenbush{index}" for index in range(ROW_COUNT)]
    report = calipers.evaluate(truth=[None, *TRUTH[1:].tolist()], prediction=TRUTH, drop_missing=True, **{role: values})
    assert "quackenbush" not in render_text_outputs(report)


@pytest.mark.parametrize(
    ("template", "columns"),
    [
        ("zelda quackenbush has lupus", {"patient_id": make_column(500, range(100))}),
        ("zelda quackenbush has lupus", {"x1": make_column(500, range(100))}),
        ("zelda quackenbush has lupus", {"author": make_column("z", ["a", "b"])}),
        ("Zelda Quackenbush has lupus", {}),
        ("Zelda has lupus", {}),
        ("ask Dr Quackenbush", {"patient_id": np.arange(ROW_COUNT)}),
        (EMAIL, {}),
    ],
)
def test_error_words_omit_the_words_of_one_person(template, columns):
    data = {"note": make_notes(template), **columns}
    report = evaluate_binary(data)
    assert re.findall("zelda|quackenbush|lupus", render_text_outputs(report)) == []
    assert "may identify someone" in report.to_markdown()
    assert get_error_words(evaluate_binary(data, examples=1)) & {"zelda", "quackenbush"}


def test_error_words_omit_the_words_of_few_units():
    units = np.where(IS_TARGET, np.arange(ROW_COUNT) // 10 % 9, 100 + np.arange(ROW_COUNT))
    report = evaluate_binary({"note": make_notes("has lupus")}, unit=units)
    assert get_error_words(report) == set()


@pytest.mark.parametrize(
    "columns", [{}, {"patient_id": np.arange(ROW_COUNT) // 3}, {"annotator": ["a", "b", "c"] * (ROW_COUNT // 3)}]
)
def test_error_words_keep_the_words_of_many_people(columns):
    assert get_error_words(evaluate_binary({"note": make_notes("late refund"), **columns})) == {"late", "refund"}


def make_salaries(error_scale):
    random = np.random.default_rng(7)
    truth = random.uniform(3e4, 15e4, 300).round(2)
    return truth, (truth * (1 + random.normal(0, error_scale, 300))).round(2)


@pytest.mark.parametrize("error_scale", [0.1, 1e-4])
def test_regression_points_are_rounded_and_unordered(error_scale):
    truth, prediction = make_salaries(error_scale)
    points, reversed_points = (
        calipers.evaluate(truth=truth[::step], prediction=prediction[::step]).to_dict()["residuals"][0]["points"]
        for step in (1, -1)
    )
    assert points == reversed_points
    assert not {*truth, *prediction} & {*points["truth"], *points["prediction"]}
    # Both axes of the residual plot are within half a percent of their range, and no finer than 400 cells.
    point_errors = np.subtract(points["prediction"], points["truth"]).round(6)
    for actual, expected in ((points["prediction"], prediction), (point_errors, prediction - truth)):
        np.testing.assert_allclose(np.sort(actual), np.sort(expected), atol=np.ptp(expected) / 200, rtol=0)
        assert np.diff(np.unique(actual)).min() > np.ptp(expected) / 400


def test_no_output_of_a_regression_has_an_exact_value(tmp_path):
    truth, prediction = make_salaries(0.1)
    features = prediction[:, None]
    reports = [
        calipers.evaluate(truth=truth, prediction=prediction),
        calipers.evaluate(truth=np.c_[truth, truth], prediction=np.c_[prediction, prediction], task="regression"),
        calipers.cross_validate(LinearRegression(), features, truth),
    ]
    for report in reports:
        numbers = set(re.findall(r"\d+\.\d+", render_all_outputs(report, tmp_path).replace(",", " ")))
        assert not numbers & {str(value) for value in [*truth.tolist(), *prediction.tolist()] if value % 1}
    bins = reports[0].to_dict()["residuals"][0]["by_size"]
    assert all(entry["from"] % 100 == entry["to"] % 100 == 0 for entry in bins)
    edges = [*(entry["from"] for entry in bins), bins[-1]["to"]]
    assert [entry["rows"] for entry in bins] == np.histogram(prediction, edges)[0].tolist()
    assert sum(entry["rows"] for entry in bins) == 300


@pytest.fixture
def judge_server(tmp_path, monkeypatch):
    import_or_skip("openai")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("CALIPERS_JUDGE_KEY", raising=False)
    server = Mock()
    yield server
    server.stop()


@pytest.mark.parametrize("key", ["named-key-0123456789", ""])
@pytest.mark.parametrize("header", ["Authorization", "authorization", "api-key", "X-Api-Key", "Cookie"])
def test_judge_sends_only_the_named_key(judge_server, header, key, tmp_path, monkeypatch):
    monkeypatch.setenv("CALIPERS_JUDGE_KEY", key)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"{header}: Bearer {SECRET}\nX-Team: search")
    judge_server.answer = lambda request: f"{request.headers}\nRating: 2"
    judged = judge_server.judge(["a"])
    (request,) = judge_server.requests
    assert request.headers.get_all("Authorization") == [f"Bearer {key or 'none'}"]
    assert request.headers["X-Team"] == "search"
    stored = judged.write_ndjson() + "".join(path.read_text() for path in tmp_path.rglob("*.json"))
    assert SECRET not in stored + str(request.headers)
    assert "named-key" not in stored


@pytest.mark.parametrize("status", [401, 404, 307])
def test_judge_error_omits_a_token_in_the_endpoint_path(judge_server, status):
    judge_server.answer = lambda request: (status, json.dumps({"error": f"/v1/{SECRET}/chat/completions"}))
    with pytest.raises(calipers.InputError, match=f"HTTP {status}") as caught:
        judge_server.judge(["a"], endpoint=f"{judge_server.url}/{SECRET}")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("template", ["tcp://user:{secret}@{host}", "tcp://{host}?token={secret}"])
def test_scheduler_error_omits_a_secret_in_the_address(judge_server, template, tmp_path):
    import_or_skip("distributed")
    pl.DataFrame({"label": TRUTH, "prediction": TRUTH}).write_csv(tmp_path / "a.csv")
    address = template.format(secret=SECRET, host=f"127.0.0.1:{judge_server.server_port}")
    with pytest.raises(calipers.InputError) as caught:
        calipers.evaluate(tmp_path / "a.csv", scheduler=address)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
