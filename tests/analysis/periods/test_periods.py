"""`time=`: periods, change points, drift, rows without a truth yet, gates and invalid input."""

import datetime
import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from partitioned_tables import TASK_OPTIONS, find_differences, make_table, write_partitions
from sklearn import metrics as oracle
from sklearn.linear_model import LinearRegression
from task_samples import COLUMN_FACTORIES, make_sample

import calipers
from calipers.cli.group import calipers as command
from simulations import periods as simulation
from simulations.dependence import make_dates
from simulations.periods import make_step

CHANGE_DATE = datetime.date(2020, 10, 1)
DECEMBER = pl.col("day") >= datetime.date(2020, 12, 1)


def make_scores(compute_auc=None, compute_prevalence=None, is_ideal=False):
    rng = np.random.default_rng(0)
    roles = simulation.draw_scores(
        rng, compute_auc or make_step(0.86, 0.86), compute_prevalence or make_step(0.3, 0.3), is_ideal, 6000
    )
    return pl.DataFrame({"day": roles["time"], "label": roles["truth"], "score": roles["score"]}).with_columns(
        amount=rng.lognormal(3, 1, 6000)
    )


def make_errors(compute_error, row_count=2000):
    """Return a regression table with 10 rows at each step, whose errors are `compute_error(steps, noise)`."""
    rng, steps = np.random.default_rng(0), np.arange(row_count) // 10
    prediction = rng.normal(50, 10, row_count)
    truth = prediction + compute_error(steps, rng.normal(size=row_count))
    return pl.DataFrame({"step": steps, "truth": truth, "prediction": prediction})


def evaluate_scores(frame, **options):
    return calipers.evaluate(frame, **{"time": "day", "metrics": ["roc_auc"], **options})


def list_time_findings(report):
    return [finding for finding in report.findings if {"day", "step"} & {*finding.columns, *(finding.where or ())}]


def count_days_from_change(time):
    return abs((datetime.date.fromisoformat(time) - CHANGE_DATE).days)


def get_status(report, requirement):
    try:
        report.require(requirement)
    except calipers.RequirementError as error:
        return str(error).partition(": ")[2].partition(".")[0]
    return "pass"


@pytest.fixture(scope="module")
def drifted():
    return make_scores(make_step(0.86, 0.62))


@pytest.fixture(scope="module")
def drifted_report(drifted):
    return evaluate_scores(drifted)


@pytest.fixture(scope="module")
def unlabeled():
    """A stable model whose December has no truth, and ten times the amounts."""
    return make_scores().with_columns(
        pl.when(~DECEMBER).then("label"), amount=pl.col("amount") * pl.when(DECEMBER).then(10).otherwise(1)
    )


def test_periods_are_calendar_months_in_order_with_the_values_of_scikit_learn(drifted, drifted_report):
    periods = drifted_report.periods
    assert [period.name for period in periods] == [f"2020-{month:02}" for month in range(1, 13)]
    for month, period in enumerate(periods, 1):
        rows = drifted.filter(pl.col("day").dt.month() == month)
        assert period.rows == rows.height
        assert period.metrics["roc_auc"].value == pytest.approx(oracle.roc_auc_score(rows["label"], rows["score"]))
    entry = drifted_report.to_dict()["periods"][-1]
    assert (entry["from"], entry["to"]) == ("2020-12-01", "2021-01-01")
    assert drifted_report.frame().filter(scope="period")["group"].to_list() == [period.name for period in periods]


@pytest.mark.parametrize(
    ("times", "period", "expected"),
    [
        (["2025-11", "2025-12", "2026-01"], None, ["2025-11", "2025-12", "2026-01"]),
        (["2025-03-31", "2025-04-01", "2025-12-31"], "quarter", ["2025-Q1", "2025-Q2", "2025-Q4"]),
        (["2025-01-05", "2025-01-06", "2025-01-12"], "week", ["2024-12-30", "2025-01-06"]),
        (
            ["2025-01-01 09:10", "2025-01-01 10:20", "2025-01-01 10:30"],
            "hour",
            ["2025-01-01 09:00", "2025-01-01 10:00"],
        ),
        ([10, 9, 11], None, ["9", "10", "11"]),
        ([-1, 6, 7], 7, ["-7 to under 0", "0 to under 7", "7 to under 14"]),
        ([0.1, 0.3, 0.35], 0.1, ["0.1 to under 0.2", "0.3 to under 0.4"]),
        (
            [17 * 10**17 + step * 10**13 for step in (0, 1, 1)],
            1e15,
            ["1700000000000000000 to under 1701000000000000000"],
        ),
        ([5, 5, 5], None, ["5"]),
    ],
)
def test_period_names(times, period, expected):
    report = calipers.evaluate(truth=[0, 1, 1] * 4, prediction=[0, 1, 0] * 4, time=times * 4, period=period)
    assert [period.name for period in report.periods] == expected
    assert sum(period.rows for period in report.periods) == 12
    assert "could be tested for" in report.verdict


@pytest.mark.parametrize("task", COLUMN_FACTORIES)
def test_every_task_has_the_values_of_its_rows_by_period(task):
    frame, options = make_sample(task)
    frame = frame.with_columns(run=pl.int_range(len(frame)), half=pl.int_range(len(frame)) // 160)
    report = calipers.evaluate(frame, **options | {"time": "run"}, period=160, slices="half", search=False)
    expected = {entry.where["half"]: entry.metrics for entry in report.slices}
    for index, period in enumerate(report.periods):
        for name in report.metrics:
            assert period.metrics[name].value == pytest.approx(expected[index][name].value, nan_ok=True)
    assert [period.rows for period in report.periods] == [160, 160]


def test_a_fall_is_one_dated_error_that_leads_the_verdict(drifted, drifted_report):
    (change,), (finding,) = drifted_report.change_points, list_time_findings(drifted_report)
    assert count_days_from_change(change.time) <= 10
    after = drifted.filter(pl.col("day") >= datetime.date.fromisoformat(change.time))
    assert change.after.value == pytest.approx(oracle.roc_auc_score(after["label"], after["score"]))
    assert change.difference.low < 0.62 - 0.86 < change.difference.high
    assert (finding.code, finding.severity, finding.cause) == ("drift", "error", "drift")
    assert finding.where == {"day": {"from": change.time, "to": None}}
    assert finding.gain.low > 0
    assert drifted_report.verdict.startswith(finding.message)
    assert drifted_report.diagnosis.defects == ["drift"]
    assert drifted_report.errors(where=finding.where)["day"].min() >= datetime.date.fromisoformat(change.time)


def test_a_fall_is_an_error_without_the_search_and_in_scores_that_only_rank(drifted):
    report = evaluate_scores(drifted.with_columns(pl.col("score").log() * 7), search=False)
    assert [(finding.code, finding.severity) for finding in list_time_findings(report)] == [("drift", "error")]


@pytest.mark.parametrize(
    ("auc", "prevalence", "metric"), [(0.62, 0.3, "roc_auc"), (0.86, 0.05, "average_precision")], ids=["auc", "share"]
)
def test_a_fall_of_an_ideal_model_is_not_a_defect(auc, prevalence, metric):
    report = evaluate_scores(make_scores(make_step(0.86, auc), make_step(0.3, prevalence), True), metrics=[metric])
    (finding,) = list_time_findings(report)
    assert (finding.code, finding.severity) == ("expected_change", "info")
    assert ("The share of positives went from" in finding.message) == (prevalence < 0.3)
    assert report.diagnosis.defects == []


def test_a_fall_in_labels_alone_is_a_warning(drifted):
    report = calipers.evaluate(drifted.select("day", "label", prediction=(pl.col("score") > 0.5).cast(int)), time="day")
    assert [(finding.code, finding.severity) for finding in list_time_findings(report)] == [("drift", "warning")]


@pytest.mark.parametrize(
    ("compute_error", "times", "severities"),
    [
        (lambda steps, noise: noise + 2 * (steps >= 150), [150], ["error"]),
        (lambda steps, noise: noise * np.where(steps >= 150, 2, 1), [150], ["warning"]),
        (lambda steps, noise: noise + 3 * ((steps >= 80) & (steps < 120)), [80, 120], ["error"]),
        (lambda steps, noise: noise, [], []),
    ],
    ids=["bias", "spread", "recovered", "stable"],
)
def test_changes_in_regression(compute_error, times, severities):
    report = calipers.evaluate(make_errors(compute_error), time="step")
    assert [change.time for change in report.change_points] == pytest.approx(times, abs=3)
    assert [finding.severity for finding in list_time_findings(report)] == severities


def test_a_trend_is_gradual_and_an_improvement_is_no_drift():
    report = calipers.evaluate(
        make_errors(lambda steps, noise: noise * (3 - steps / 100), 2500), time="step", metrics="mae"
    )
    assert [(change.gradual, change.difference.high < 0) for change in report.change_points] == [(True, True)]
    assert "drift" not in [finding.code for finding in report.findings]


def test_a_change_among_few_times_is_tested_on_the_rows(drifted):
    report = evaluate_scores(drifted.with_columns(pl.col("day").dt.truncate("1q")))
    assert [change.time for change in report.change_points] == ["2020-10-01"]
    assert any("too few distinct times" in sentence for sentence in report.to_dict()["assumptions"])


def test_a_feature_that_broke_at_the_change_is_named(drifted):
    report = evaluate_scores(drifted.with_columns(pl.when(pl.col("day") < CHANGE_DATE).then("amount")))
    (finding,) = [finding for finding in report.findings if finding.severity == "error"]
    assert "amount" in finding.columns
    assert finding.message.startswith("ROC-AUC fell")


def test_every_format_has_the_periods_and_survives_saving(drifted_report, tmp_path):
    drifted_report.save(tmp_path / "report.json")
    loaded = calipers.load(tmp_path / "report.json")
    assert loaded.periods == drifted_report.periods
    assert loaded.change_points == drifted_report.change_points
    for text in (str(loaded), loaded.to_markdown(), page := loaded.to_html()):
        assert text.rindex("2020-11") < text.rindex("2020-12")
    assert "ROC-AUC by month" in page


def test_recent_rows_without_a_truth_get_their_shift_and_no_metric(unlabeled):
    report = evaluate_scores(unlabeled)
    recent_count = unlabeled.filter(DECEMBER).height
    assert report.rows == unlabeled.height - recent_count
    latest, summary = report.periods[-1], report.to_dict()["timeline"]["unlabeled"]
    assert (latest.rows, latest.unlabeled, latest.metrics["roc_auc"].defined) == (0, recent_count, False)
    assert (summary["from"], summary["rows"]) == ("2020-12-01", recent_count)
    assert {shift["column"]: shift["shifted"] for shift in summary["shifts"]} == {"amount": True, "score": False}
    assert summary["shifts"][0]["unlabeled_mean"] == pytest.approx(unlabeled.filter(DECEMBER)["amount"].mean())
    codes = [finding.code for finding in report.findings]
    assert "unlabeled_shift" in codes
    assert "dropped_rows" not in codes
    roles = {"truth": unlabeled["label"].to_numpy(), "score": unlabeled["score"], "time": unlabeled["day"]}
    from_values = calipers.evaluate(**roles, metrics=["roc_auc"])
    assert from_values.periods == report.periods
    assert "unlabeled_rows" in [finding.code for finding in from_values.findings]


@pytest.mark.parametrize("column", ["label", "score"])
def test_an_earlier_missing_value_is_still_refused(unlabeled, column):
    frame = unlabeled.with_columns(pl.when(pl.col("day") != CHANGE_DATE).then(column))
    row_count = frame.filter(day=CHANGE_DATE).height
    with pytest.raises(calipers.InputError, match=f"Apart from those, a value is missing in {row_count} rows"):
        evaluate_scores(frame)


def test_a_fall_where_only_some_rows_have_a_truth_is_not_an_error():
    frame = make_errors(lambda steps, noise: noise)
    is_known = (pl.col("step") < 150) | (pl.col("truth") > pl.col("prediction") + 0.8)
    report = calipers.evaluate(frame.with_columns(pl.when(is_known).then("truth")), time="step", drop_missing=True)
    (finding,) = list_time_findings(report)
    assert (finding.severity, "may not be representative" in finding.message) == ("warning", True)
    assert get_status(report, "rmse[period=latest]<=100") == "inconclusive"


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ("roc_auc>=0.75", "pass"),
        ("roc_auc[period=latest]>=0.75", "fail"),
        ("roc_auc[day=latest]>=0.75", "fail"),
        ("roc_auc[period=2020-03]>=0.75", "pass"),
        ("roc_auc[period]>=0.75", "fail"),
        ("roc_auc[period]>=0.62", "inconclusive"),
        ("roc_auc[period]>=0.5", "pass"),
    ],
)
def test_gates_on_periods(drifted_report, requirement, expected):
    assert get_status(drifted_report, requirement) == expected


def test_a_gate_on_a_period_without_a_truth_fails_closed(unlabeled, tmp_path):
    unlabeled.write_csv(path := tmp_path / "log.csv")
    arguments = ["evaluate", str(path), "--time", "day", "--metric", "roc_auc", "-o", str(tmp_path / "report.json")]
    for scope in ("period=latest", "period", "period=latest_labeled"):
        arguments += ["--require", f"roc_auc[{scope}]>=0.6"]
    assert CliRunner().invoke(command, arguments).exit_code == 3
    results = json.loads((tmp_path / "report.json").read_text())["requirements"]
    assert [result["status"] for result in results] == ["inconclusive", "inconclusive", "pass"]
    assert "2020-11" in results[2]["evidence"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "dya"}, "Did you mean 'day'"),
        ({"time": [1, 2]}, "60 rows, but 2 times"),
        ({"time": "note"}, r"Column 'note' is not a date or a time in 60 rows, first at row 0"),
        ({"time": "gap"}, r"Column 'gap' is missing in 1 row, first at row 7"),
        ({"time": "label", "truth": "label"}, "both the time and the truth"),
        ({"time": "day", "period": 7}, "because the times are dates"),
        ({"time": "amount", "period": "week"}, "because the times are numbers"),
        ({"period": "week"}, "needs each row's time"),
        ({"require": "roc_auc[period=latest]>=0.8"}, "need each row's time"),
        ({"time": "day", "require": "roc_auc[period=1999]>=0.8"}, "There is no period '1999'"),
    ],
)
def test_invalid_input_is_refused(drifted, options, message):
    frame = drifted.head(60).with_columns(note=pl.lit("x"), gap=pl.when(pl.int_range(60) != 7).then("day"))
    with pytest.raises(calipers.InputError, match=message):
        calipers.evaluate(frame, **options)


def test_a_column_called_period_must_be_told_apart(drifted):
    frame = drifted.head(300).with_columns(period=pl.lit("a"))
    with pytest.raises(calipers.InputError, match="ambiguous"):
        evaluate_scores(frame, require="roc_auc[period]>=0.5")
    (result,) = evaluate_scores(frame, require="roc_auc[column:period]>=0.5").requirements
    assert result["evidence"].startswith("Period is a:")


def test_comparisons_and_cross_validation_have_periods(drifted, drifted_report):
    old = drifted.with_columns(pl.col("score") ** 2)
    comparison = calipers.compare({"old": old, "new": drifted.drop("day")}, time="day", metrics=["roc_auc"])
    assert comparison.periods == drifted_report.periods
    frame = make_errors(lambda steps, noise: noise, 600)
    report = calipers.cross_validate(LinearRegression(), frame, "truth", time="step", jobs=1)
    assert (report.periods[0].start, sum(period.rows for period in report.periods)) == (10, 500)


def test_slices_of_dates_are_shown_in_time_order(drifted):
    markdown = calipers.evaluate(drifted, slices="day", metrics=["roc_auc"], search=False).to_markdown()
    table = markdown[markdown.index("## Slices") :]
    positions = [table.index(f"from 2020-{month:02}-01") for month in range(2, 13)]
    assert positions == sorted(positions)


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_partitions_give_the_same_report(task, tmp_path):
    frame = make_table(task, 3).with_columns(day=make_dates(np.arange(700) // 5))
    truth, step = frame.columns[0], pl.int_range(700)
    reversed_truth = pl.when(step < 450).then(truth).otherwise(pl.col(truth).reverse())
    frame = frame.with_columns(pl.when(step < 650).then(reversed_truth))
    options = {"time": "day", **TASK_OPTIONS.get(task, {})}
    expected = calipers.evaluate(frame, **options).to_dict()
    assert expected["timeline"]["unlabeled"]["rows"] == 50
    assert expected["change_points"]
    streamed = calipers.evaluate(write_partitions(frame, tmp_path, 0), **options).to_dict()
    assert find_differences(expected, streamed) == []


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["2025-01-01 10:00Z"] * 400 + ["2025-01-01 10:00"] * 300, "mixes time zones"),
        (["2025-01-01"] * 699 + ["never"], "is not a date or a time"),
        (["2025-01"] * 700, "must hold full dates"),
    ],
)
def test_invalid_times_in_partitions_are_refused(times, message, tmp_path):
    frame = make_table("binary", 3).with_columns(day=pl.Series(times))
    frame[:400].write_parquet(tmp_path / "a.parquet")
    frame[400:].write_parquet(tmp_path / "b.parquet")
    with pytest.raises(calipers.InputError, match=message):
        calipers.evaluate(tmp_path, time="day")


def test_simulated_stable_model_has_few_claims_and_nominal_coverage():
    claim_rate, *coverages = simulation.compute_stable_rates("regression, AR(1) 0.8, 365 days of 1", 40, 200_000)
    assert claim_rate <= 0.125
    assert min(coverages) >= 0.85


def test_simulated_fall_is_dated_and_reported_once():
    _, dated_rate, error_rate, _ = simulation.compute_change_rates("ROC-AUC falls from 0.86 to 0.70", 6)
    assert min(dated_rate, error_rate) >= 5 / 6
