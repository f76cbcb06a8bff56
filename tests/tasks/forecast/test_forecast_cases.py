"""Published forecasts, through the command line, against the values of utilsforecast and scoringrules."""

import pytest

M3_METRICS = {"mase": ("mase", 1), "rmsse": ("rmsse", 1), "smape": ("smape", 100)}
M3_METRICS |= {"mae_by_series": ("mae", 1), "mape_by_series": ("mape", 100)}
HUB_METRICS = {
    "wis": "wis",
    **{f"wis_{part}": part for part in ("overprediction", "underprediction", "dispersion")},
    **{f"coverage_{level}": f"interval_coverage_{level}" for level in (50, 90)},
    "mae": "ae_median",
}


def repeat_flag(flag, values):
    return [token for value in values for token in (flag, value)]


def get_values(entry):
    return {name: estimate["value"] for name, estimate in entry["metrics"].items()}


def test_m3(case, cli_json):
    directory, computed = case("m3")
    models = ["NAIVE2", "ForcX", "ForecastPro", "THETA"]
    report = cli_json(
        *("compare", directory / "forecasts.parquet", "--history", directory / "history.parquet"),
        *("--season", "season", "--slice", "period", "--no-search"),
        *repeat_flag("--prediction", models),
        *repeat_flag("--metric", M3_METRICS),
    )
    results = [("all", entry["name"], entry) for entry in report["models"]]
    results += [(entry["where"]["period"], "THETA", entry) for entry in report["slices"]]
    assert len(results) == 8
    for scope, model, entry in results:
        expected = {name: computed[scope][model][key] / scale for name, (key, scale) in M3_METRICS.items()}
        assert get_values(entry) == pytest.approx(expected, rel=1e-9)
    (pair,) = (row for row in report["comparisons"] if (row["a"], row["b"], row["metric"]) == (*models[2:], "mase"))
    expected = computed["paired_mase_THETA-ForecastPro"]
    actual = [pair["p"], *(pair["difference"][key] for key in ("value", "low", "high"))]
    assert actual == pytest.approx([expected["p"], expected["difference"], *expected["ci95"]], rel=1e-9)


def test_nixtla_cross_validation(case, cli_json):
    directory, computed = case("nixtla_flu_cv")
    metrics = {"mase": ("mase", 1), "rmsse": ("rmsse", 1), "smape": ("smape", 2), "wis": ("mqloss", 2)}
    metrics |= {"mae": ("mae", 1), "rmse_by_series": ("rmse", 1)}
    metrics |= {f"coverage_{level}": (f"coverage_level{level}", 1) for level in (80, 95)}
    metrics |= {f"pinball_{level}": (f"quantile_loss_q{level}", 1) for level in (0.025, 0.1, 0.9, 0.975)}
    report = cli_json(
        *("compare", directory / "cv.csv", "--history", directory / "history.csv", "--no-search"),
        *repeat_flag("--prediction", ["Naive", "SeasonalNaive", "AutoETS"]),
        *repeat_flag("--metric", metrics),
    )
    assert len(report["models"]) == 3
    for entry in report["models"]:
        expected = {name: factor * computed[entry["name"]][key] for name, (key, factor) in metrics.items()}
        assert get_values(entry) == pytest.approx(expected, rel=1e-9)
    # The baselines are statsforecast's own naive models.
    for baseline, name in zip(report["forecast"]["baselines"], ("Naive", "SeasonalNaive"), strict=True):
        assert baseline["metrics"]["mase"]["value"] == pytest.approx(computed[name]["mase"], rel=1e-9)
    assert report["baseline"]["metrics"]["wis"]["value"] == pytest.approx(2 * computed["Naive"]["mqloss"], rel=1e-6)


def test_forecast_hub(case, cli_json):
    directory, computed = case("euro_covid_hub")
    path, metric_flags = directory / "data.csv.gz", repeat_flag("--metric", HUB_METRICS)
    report = cli_json("evaluate", path, "--slice", "target_type,model", "--no-search", *metric_flags)
    assert (report["rows"], len(report["slices"])) == (887, 7)
    for entry in report["slices"]:
        expected = computed[entry["where"]["target_type"]][entry["where"]["model"]]
        assert entry["rows"] == expected["forecasts"]
        for name, key in HUB_METRICS.items():
            assert entry["metrics"][name]["value"] == pytest.approx(expected[key], rel=1e-9)
    report, expected = cli_json("compare", path, "--model", "model"), computed["Deaths_on_shared_forecasts"]
    assert (report["rows"], report["primary"]) == (expected["forecasts"], "wis")
    actual = {entry["name"]: entry["metrics"]["wis"]["value"] for entry in report["models"]}
    assert actual == pytest.approx(expected["wis"], rel=1e-9)
