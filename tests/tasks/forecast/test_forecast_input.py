"""The layouts that forecasts come in, and input that is refused."""

import numpy as np
import polars as pl
import pytest

import calipers

HEADER = "store,day,sales,forecast\n"
OPTIONS = {"series": "store", "time": "day", "truth": "sales"}


def make_hub_table(**extra_columns):
    """Return quantiles of two locations and horizons from 0, whose medians are 1 too high."""
    rows = [
        ("2025-01-18", horizon, f"2025-01-{18 + 7 * horizon}", location, "quantile", str(level), value + 10 * horizon)
        for location in ("01", "US")
        for horizon in (0, 1)
        for level, value in ((0.25, 28.0), (0.5, 31.0), (0.75, 32.0))
    ]
    rows.append(("2025-01-18", 0, "2025-01-18", "01", "pmf", "stable", 0.4))
    names = ["reference_date", "horizon", "target_end_date", "location", "output_type", "output_type_id", "value"]
    return pl.DataFrame(rows, names, orient="row").with_columns(**extra_columns)


def make_hub_observations():
    rows = [(f"2025-01-{4 + 7 * week:02}", place, 10.0 + 10 * week) for place in ("01", "US") for week in range(4)]
    return pl.DataFrame(rows, ["date", "location", "observation"], orient="row")


@pytest.mark.parametrize("option", ["history", "truth_file"])
def test_hub_output_takes_its_truth_from_the_target_data(option, tmp_path):
    make_hub_table().write_csv(tmp_path / "model.csv")
    make_hub_observations().write_csv(tmp_path / "target.csv")
    report = calipers.evaluate(tmp_path / "model.csv", **{option: tmp_path / "target.csv"})
    assert (report.rows, report.primary, report.metrics["bias"].value) == (4, "wis", 1)
    assert report.metrics["mase"].value == pytest.approx(0.1)
    data = report.to_dict()
    assert data["baseline"]["metrics"]["mae"]["value"] == 15  # the value at horizon 0 is not known at the cutoff
    assert "1 row of the output type 'pmf' left out." in data["assumptions"]


def test_models_are_compared_on_their_shared_forecasts():
    second = make_hub_table().filter(pl.col("location") == "US").with_columns(pl.col("value") + 1).reverse()
    report = calipers.compare({"first": make_hub_table(), "second": second}, history=make_hub_observations())
    assert report.rows == 2
    assert [pair.difference.value for pair in report.comparisons if pair.metric == "bias"] == [1]
    assert any("leaves out 2 of 'first'" in sentence for sentence in report.to_dict()["assumptions"])


def test_models_of_one_table_are_not_pooled():
    table = pl.concat(make_hub_table(model_id=pl.lit(name)) for name in "ab")
    with pytest.raises(calipers.InputError, match="calipers compare") as caught:
        calipers.evaluate(table, history=make_hub_observations())
    assert caught.value.code == "pooled_models"


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        (lambda table: pl.concat([table, table[1]]), "repeats a quantile level in 1 row, first at row 13"),
        (lambda table: table[1:], "'q0.25' is missing in 1 row, first at row 0"),
        (lambda table: table.with_columns(pl.col("output_type_id").replace("0.75", "75")), "not between 0 and 1"),
        (lambda table: table.with_row_index("observed"), "'observed' differs between the quantiles"),
    ],
)
def test_invalid_long_table_names_the_row(change, pattern):
    with pytest.raises(calipers.InputError, match=pattern):
        calipers.evaluate(change(make_hub_table()), history=make_hub_observations())


@pytest.mark.parametrize(
    ("rows", "history", "code", "location"),
    [
        ("a,2025-01-02,1,2\nb,2025-01-02,1,2\na,2025-01-02,1,3\n", None, "repeated_forecast", "line 4"),
        ("a,2025-01-02,1,2\n,2025-01-03,1,2\n", None, "missing_value", "line 3"),
        ("a,2025-01-02,1,2\na,,1,2\n", None, "missing_time", "line 3"),
        (
            "a,2025-01-02 00:00Z,1,2\na,2025-01-03 00:00Z,1,2\na,2025-01-04 00:00,1,2\n",
            None,
            "mixed_time_zones",
            "line 4",
        ),
        ("a,2025-01-02,1,2\nb,2025-01-02,1,2\n", "a,2025-01-01,1\nb,2025-01-02,1\n", "missing_history", "line 3"),
        ("a,2025-01-02,1,2\n", "a,2025-01-01,1\na,2025-01-01,2\n", "repeated_forecast", "line 3"),
        ("a,2025-01-02,1,2\n", "a,2024-12-31,1\na,2025-01-01,many\n", "invalid_value", "line 3"),
        ("a,2025-01-02,1,2\n", "a,1,1\na,2,2\n", "type_mismatch", None),
    ],
)
def test_invalid_input_names_the_row(rows, history, code, location, tmp_path):
    (tmp_path / "f.csv").write_text(HEADER + rows)
    (tmp_path / "h.csv").write_text(f"store,day,sales\n{history}")
    with pytest.raises(calipers.InputError) as caught:
        calipers.evaluate(tmp_path / "f.csv", history=history and tmp_path / "h.csv", **OPTIONS)
    assert caught.value.code == code
    assert location is None or location in caught.value.location


@pytest.mark.parametrize("options", [{"season": 0}, {"season": "weekly"}, {"season": 1.5}, {"cutoff": "later"}])
def test_invalid_option_is_named(options):
    table = {"ds": [1, 2], "later": [5, 6], "y": [1.0, 2.0], "yhat": [1.5, 2.5]}
    with pytest.raises(calipers.InputError) as caught:
        calipers.evaluate(table, **options)
    assert caught.value.option in options


def test_frame_of_several_models_needs_a_choice():
    table = {"unique_id": ["a", "a"], "ds": [2, 3], "cutoff": [1, 1], "y": [1.0, 2.0], "ETS": [1.5, 2.5]}
    assert calipers.evaluate(table).metrics["mae"].value == 0.5
    with pytest.raises(calipers.InputError, match="prediction='Theta'"):
        calipers.evaluate(table | {"Theta": [0.0, 1.0]})


def test_keys_can_be_values():
    truth, keys = np.arange(8.0), {"series": list("aaaabbbb"), "time": np.tile(np.arange(4), 2)}
    report = calipers.evaluate(truth=truth, prediction=truth + 2, **keys)
    assert (report.task, report.to_dict()["baseline"]["metrics"]["mae"]["value"]) == ("forecast", 1)
    comparison = calipers.compare({"far": truth + 2, "near": truth + 1}, truth=truth, metrics="mae", **keys)
    assert comparison.comparisons[0].difference.value == -1


def test_report_reproduces_and_its_hash_covers_the_history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.csv").write_text(f"{HEADER}a,3,3,4\na,4,5,4.5\n")
    (tmp_path / "h.csv").write_text("store,day,sales\na,1,1\na,2,2\na,3,3\n")
    report = calipers.evaluate("f.csv", history="h.csv", slices="horizon", **OPTIONS)
    assert sorted(entry.where["horizon"] for entry in report.slices) == [1, 2]
    report.save("report.json")
    reproduction = calipers.reproduce("report.json")
    assert reproduction.same_data
    assert reproduction.report.metrics["mase"].value == 0.75
    (tmp_path / "h.csv").write_text("store,day,sales\na,1,0\na,2,2\na,3,30\n")
    reproduction = calipers.reproduce("report.json")
    assert not reproduction.same_data
    assert "history_mismatch" in [finding.code for finding in reproduction.report.findings]


def test_plots_hold_no_exact_value(tmp_path):
    truth = np.random.default_rng(0).normal(100, 10, 12)
    table = {"ds": range(12), "cutoff": np.repeat([-1, 3, 7], 4), "y": truth, "yhat": truth[::-1]}
    report = calipers.evaluate(table | {"yhat_lower_80": truth[::-1] - 9, "yhat_upper_80": truth[::-1] + 9})
    (path,) = report.to_dict()["forecast"]["paths"]
    assert (path["starts"], path["level"]) == ([0, 4, 8], 0.8)
    assert 0 < abs(path["truth"] - truth).min() <= abs(path["truth"] - truth).max() < 0.2
    assert {"forecasts", "error_by_horizon"} <= {file.stem for file in report.save_plots(tmp_path, "svg")}
