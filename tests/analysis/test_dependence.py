"""Units that are inferred from clustered or autocorrelated errors."""

import itertools
import re

import numpy as np
import polars as pl
import pytest
from partitioned_tables import write_partitions
from sklearn.linear_model import LinearRegression

import calipers
from calipers.analysis.dependence import get_inferred_unit, sample
from calipers.analysis.dependence.codes import rank_values
from calipers.analysis.dependence.design_effect import sum_pair_products
from calipers.analysis.dependence.detection import infer_design
from calipers.analysis.pipeline import create_evaluation
from calipers.ingestion.prepare import prepare_dataset
from calipers.io.partitioned import fragments, opening
from calipers.settings import Settings
from simulations import dependence

UNIT_COUNT, UNIT_SIZE = 100, 20


def make_clustered_table(seed=0, unit_count=UNIT_COUNT):
    """Return shuffled regression rows whose errors have the correlation 0.5 within each value of `k`."""
    rng = np.random.default_rng(seed)
    units = rng.permutation(unit_count * UNIT_SIZE) // UNIT_SIZE
    prediction = 3 * rng.normal(size=len(units))
    truth = prediction + rng.normal(size=unit_count)[units] + rng.normal(size=len(units))
    return pl.DataFrame({"truth": truth, "prediction": prediction, "k": units})


def make_time_table(size=2000):
    roles, columns = dependence.draw_time_series("regression", 0.7, 1, np.random.default_rng(0), size)
    return pl.DataFrame(roles | columns)


def evaluate_table(table, **options):
    settings = Settings(**options)
    return create_evaluation(prepare_dataset(table, settings), settings)


def find_assumption(report):
    return next((sentence for sentence in report.to_dict()["assumptions"] if "design effect" in sentence), None)


def get_width(estimate):
    return estimate.high - estimate.low


def test_pair_products_have_the_cumulants_of_all_sign_changes():
    residuals, codes = np.random.default_rng(0).normal(size=9), np.array([0, 0, 0, 0, 1, 1, 1, 2, 3])
    is_pair = (codes[:, None] == codes) & ~np.eye(9, dtype=bool)
    signed = np.array(list(itertools.product([1, -1], repeat=9))) * residuals
    totals = np.einsum("si,ij,sj->s", signed, is_pair, signed)
    np.testing.assert_allclose(sum_pair_products(residuals, codes), [totals[0], totals.var(), (totals**3).mean()])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([127, -128, None, 127, None], pl.Int8),
        ([2**64 - 1, 2**64 - 3, None, 2**64 - 1, None], pl.UInt64),
        ([2**62, -(2**62), None, 2**62, None], pl.Int64),
        ([2**100, 0, None, 2**100, None], pl.Int128),
        ([2.0, 1.0, None, 2.0, None], pl.Float32),
        (["b", "a", None, "b", None], pl.Categorical),
        ([9, 1, None, 9, None], pl.Date),
    ],
)
def test_values_are_ranked_and_each_null_has_its_own_code(values, dtype):
    assert rank_values(pl.Series(values, dtype=dtype)).tolist() == [1, 0, 2, 1, 3]


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64, pl.String])
def test_an_inferred_unit_gives_the_intervals_of_a_declared_one(dtype):
    table = make_clustered_table().with_columns(pl.col("k").cast(dtype))
    inferred, declared = calipers.evaluate(table), calipers.evaluate(table, unit="k")
    for name in ("bias", "mae", "rmse"):
        assert get_width(inferred.metrics[name]) == pytest.approx(get_width(declared.metrics[name]))
    assert find_assumption(declared) is None


def test_the_assumption_names_the_column_the_design_effect_and_the_option():
    table = make_clustered_table()
    assumption = find_assumption(calipers.evaluate(table))
    errors = table.select("k", error=pl.col("truth") - pl.col("prediction"))
    expected = errors.group_by("k").mean()["error"].var(0) * UNIT_SIZE / errors["error"].var(0)
    assert float(re.search(r"cluster by `k` \(design effect ([\d.]+)\)", assumption)[1]) == pytest.approx(
        expected, 0.05
    )
    assert re.search(r"unit.{1,2}none", assumption)


@pytest.mark.parametrize("make_table", [make_clustered_table, make_time_table])
def test_unit_none_gives_the_intervals_of_independent_rows(make_table):
    table = make_table()
    report = calipers.evaluate(table, unit="none")
    assert report.metrics == calipers.evaluate(table.select("truth", "prediction")).metrics
    assert find_assumption(report) is None
    assert get_width(calipers.evaluate(table).metrics["bias"]) > 1.8 * get_width(report.metrics["bias"])


def test_unit_none_is_in_the_command_that_reproduces_the_report(tmp_path, cli_json):
    make_clustered_table().write_csv(tmp_path / "rows.csv")
    assert "--unit none" in cli_json("evaluate", "rows.csv", "--unit", "none")["provenance"]["command"]
    assert "--unit" not in cli_json("evaluate", "rows.csv")["provenance"]["command"]


def test_a_declared_unit_stands():
    table = make_clustered_table().with_row_index("visit")
    assert evaluate_table(table, unit="visit").rows.unit is None
    assert evaluate_table(table, unit=np.arange(table.height) // 2).rows.unit.max() == table.height // 2 - 1


def test_49_entities_are_groups_and_50_are_units():
    assert evaluate_table(make_clustered_table(unit_count=49)).rows.unit is None
    assert get_inferred_unit(evaluate_table(make_clustered_table(unit_count=50)).dataset) == "k"


@pytest.mark.parametrize("option", ["slices", "protected"])
def test_a_column_that_the_user_groups_by_is_not_a_unit(option):
    assert evaluate_table(make_clustered_table(), **{option: "k"}).rows.unit is None


def test_rows_without_an_entity_are_independent():
    table = make_clustered_table().with_columns(k=pl.when(pl.col("k") >= 30).then("k"))
    assert len(np.unique(evaluate_table(table).rows.unit)) == 70 + 30 * UNIT_SIZE


def test_the_coarser_of_two_nested_columns_is_the_unit():
    table = make_clustered_table().with_columns(session=pl.format("{}-{}", "k", pl.int_range(pl.len()) % 4))
    evaluation = evaluate_table(table)
    assert get_inferred_unit(evaluation.dataset) == "k"
    assert evaluation.evaluator.variance_inflation == 1


def test_one_extreme_error_does_not_hide_the_units():
    table = make_clustered_table()
    table[5, "prediction"] = 1e9
    assert get_inferred_unit(evaluate_table(table).dataset) == "k"


def test_a_column_of_class_names_is_not_a_unit():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 80, 4000)
    prediction = np.where(rng.random(4000) < rng.random(80)[truth], truth, rng.integers(0, 80, 4000))
    table = pl.DataFrame({"truth": truth, "prediction": prediction, "synset": [f"n{code}" for code in truth]})
    assert evaluate_table(table, task="multiclass").rows.unit is None


def test_time_blocks_are_contiguous_and_keep_equal_times_together():
    roles, columns = dependence.draw_time_series("regression", 0.8, 10, np.random.default_rng(0), 3650)
    table = pl.DataFrame(roles | columns).with_columns(pl.col("date").cast(pl.String))
    evaluation = evaluate_table(table)
    blocks = table.with_columns(block=evaluation.rows.unit).select("date", "block").unique().sort("date")
    assert blocks["date"].is_unique().all() and blocks["block"].is_sorted()
    assert 10 <= blocks["block"].n_unique() <= 30
    assert get_inferred_unit(evaluation.dataset) is None


def test_time_is_used_only_where_one_column_holds_it():
    table = make_time_table()
    assert evaluate_table(table.with_columns(signup=pl.col("date").shuffle(0))).rows.unit is None
    assert evaluate_table(table.with_columns(day=pl.col("date").to_physical()).drop("date")).rows.unit is not None


def test_a_cross_fitted_threshold_and_all_point_values_are_unchanged():
    roles, columns = dependence.draw_entity_effects("binary", 100, 0.5, np.random.default_rng(0), 3000)
    table = pl.DataFrame(roles | columns)
    inferred, independent = (calipers.evaluate(table, threshold="f1", unit=unit) for unit in (None, "none"))
    assert find_assumption(inferred)
    assert inferred.to_dict()["threshold"] == independent.to_dict()["threshold"]
    assert list(map(float, inferred.metrics.values())) == list(map(float, independent.metrics.values()))


def test_compared_models_share_units_that_only_an_earlier_model_shows():
    old = make_clustered_table()
    new = old.with_columns(prediction=pl.col("truth") + np.random.default_rng(1).normal(size=old.height))
    assert evaluate_table(new).rows.unit is None
    inferred, declared = (calipers.compare({"old": old, "new": new}, unit=unit).to_dict() for unit in (None, "k"))
    assert inferred["comparisons"] == declared["comparisons"]


def test_cross_validation_keeps_its_folds():
    table = make_clustered_table().rename({"prediction": "x"})
    inferred, independent = (
        calipers.cross_validate(LinearRegression(), table.drop("truth"), table["truth"], features="x", unit=unit)
        for unit in (None, "none")
    )
    assert inferred.to_dict()["validation"] == independent.to_dict()["validation"]
    assert float(inferred.metrics["rmse"]) == float(independent.metrics["rmse"])
    assert get_width(inferred.metrics["bias"]) > 2 * get_width(independent.metrics["bias"])


def test_no_value_of_the_inferred_unit_is_in_the_report():
    table = make_clustered_table().with_columns(
        prediction=pl.col("prediction") + 6 * (pl.col("k") == 7), store=pl.format("shop_{}", "k")
    )
    report = calipers.evaluate(table.drop("k"))
    assert "`store`" in find_assumption(report)
    assert "shop_" not in str(report.to_dict())


@pytest.mark.parametrize(
    ("is_shuffled", "unit", "expected"), [(False, None, ["info"]), (True, None, ["warning"]), (False, "none", [])]
)
def test_possible_unit_is_a_warning_only_where_the_column_is_unused(is_shuffled, unit, expected):
    table = make_clustered_table().with_columns(patient_id=pl.col("k").shuffle(0) if is_shuffled else "k").drop("k")
    findings = [finding for finding in calipers.evaluate(table, unit=unit).findings if finding.code == "possible_unit"]
    assert [finding.severity for finding in findings] == expected
    assert all(finding.columns == ["patient_id"] for finding in findings)


@pytest.mark.parametrize("max_run_count", [800, 16], ids=["all rows", "a sample"])
@pytest.mark.parametrize("is_time", [False, True], ids=["entities", "time"])
def test_partitioned_data_gets_the_decision_and_intervals_of_memory(tmp_path, monkeypatch, max_run_count, is_time):
    monkeypatch.setattr(sample, "MAX_RUN_COUNT", max_run_count)
    monkeypatch.setattr(fragments, "MAX_PARTITION_ROWS", 3000)
    monkeypatch.setattr(opening, "MAX_IN_MEMORY_PARTITIONS", 1)
    table = make_time_table(10_000).sort("date") if is_time else make_clustered_table(unit_count=500)
    in_memory = calipers.evaluate(table, search=False)
    partitioned = calipers.evaluate(write_partitions(table, tmp_path, seed=0), search=False)
    assert find_assumption(partitioned) == find_assumption(in_memory)
    assert ("In a sample" in find_assumption(partitioned)) == (max_run_count == 16)
    assert get_width(partitioned.metrics["bias"]) == pytest.approx(get_width(in_memory.metrics["bias"]))
    independent = calipers.evaluate(table, search=False, unit="none")
    assert get_width(partitioned.metrics["bias"]) > 1.8 * get_width(independent.metrics["bias"])


@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_design_effect_of_a_sample_is_that_of_all_rows(monkeypatch, is_sorted):
    monkeypatch.setattr(sample, "MAX_RUN_COUNT", 40)
    table = make_clustered_table(unit_count=2500)
    assumption = evaluate_table(table.sort("k") if is_sorted else table).dataset.diagnostics.assumptions[-1]
    expected = 1 + 0.5 * (UNIT_SIZE - 1)
    assert float(re.search(r"design effect ([\d.]+)", assumption)[1]) == pytest.approx(expected, 0.15)


def test_no_row_is_read_without_a_column_of_keys_or_times():
    evaluation = evaluate_table(make_clustered_table().with_columns(k=pl.col("k") + 0.5))
    lazy_sample = sample.DependenceSample([evaluation])
    assert infer_design(lazy_sample) is None
    assert vars(lazy_sample).keys() == {"evaluations"}


@pytest.mark.parametrize(
    "name",
    [
        "binary, 50 units of 20",
        "regression, 200 units of 5",
        "regression, AR(1) 0.7, 1,000 days of 1",
        "regression, 60 stores by 100 days",
    ],
)
def test_undeclared_dependence_is_covered(name):
    rates = dependence.compute_rates(name, run_count=100, population_size=300_000)
    assert rates.inferred >= 0.95
    assert min(rates.coverage.values()) >= 0.88
    assert min(rates.independent_coverage.values()) < 0.85


@pytest.mark.parametrize("defect", dependence.DEFECTS)
def test_independent_rows_with_a_defect_rarely_get_units(defect):
    assert dependence.compute_inference_rate(f"regression, {defect}", run_count=30) <= 0.1
