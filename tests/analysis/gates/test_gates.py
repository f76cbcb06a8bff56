"""Gates fail closed: a requirement passes only if everything that its text covers was checked."""

import re
from functools import partial

import numpy as np
import polars as pl
import pytest
from analysis.gates.runner import run_command
from pytest import approx
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

import calipers
from calipers import InputError, RequirementError, compare, custom_metric, evaluate
from calipers.persistence import decode_report


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_rows(row_count, accuracy, **columns):
    """Return balanced binary rows whose first `accuracy * row_count` predictions are correct."""
    truth = np.arange(row_count) % 2
    prediction = np.where(np.arange(row_count) < round(accuracy * row_count), truth, 1 - truth)
    return pl.DataFrame({"truth": truth, "prediction": prediction}).with_columns(
        **{name: pl.lit(value) for name, value in columns.items()}
    )


def build_slices(column, specifications):
    """`specifications` maps each value of `column` to its row count and accuracy."""
    frames = [build_rows(*specification, **{column: value}) for value, specification in specifications.items()]
    return pl.concat(frames, how="vertical_relaxed")


def run_gate(frame, requirement, *options):
    frame.write_csv("rows.csv")
    return run_command("evaluate", "rows.csv", "--require", requirement, *options)


def get_status(report):
    (entry,) = report.requirements
    return entry["status"]


def reload_report(report):
    report.save("report.json")
    return calipers.load("report.json")


STORES = build_slices("store", {store: (200, 0.4 if store == 7 else 0.99) for store in range(1, 31)})


class TestModelNames:
    def test_a_model_named_baseline_shadows_the_builtin_baseline(self, cli):
        build_rows(1000, 0.98).write_csv("baseline.csv")
        build_rows(1000, 0.75).write_csv("new.csv")
        result = cli("compare", "baseline.csv", "new.csv", "--require", "accuracy-baseline>=-0.01", status=1)
        assert "-0.23" in result.stdout
        builtin = run_command("compare", "baseline.csv", "new.csv", "--require", "accuracy-builtin:baseline>0.2")
        assert (builtin.exit_status, "+0.25" in builtin.message) == (0, True)

    @pytest.mark.parametrize(
        ("paths", "expected_status"),
        [
            (("Baseline.csv", "new.csv"), 1),
            (("old.csv", "baseline.csv"), 2),
            (("baseline.csv", "baseline.tsv"), 2),
            (("baseline/rows.csv", "new/rows.csv"), 2),
        ],
    )
    def test_the_builtin_baseline_never_replaces_a_model(self, tmp_path, paths, expected_status):
        for path, accuracy in zip(paths, (0.98, 0.75), strict=True):
            (tmp_path / path).parent.mkdir(exist_ok=True)
            build_rows(1000, accuracy).write_csv(path, separator="\t" if path.endswith("tsv") else ",")
        outcome = run_command("compare", *paths, "--require", "accuracy-baseline>=-0.01")
        assert outcome.exit_status == expected_status
        assert expected_status == 1 or "builtin:baseline" in outcome.message

    def test_cross_validation_resolves_names_the_same_way(self):
        features = np.random.default_rng(0).normal(size=(200, 2))
        models = {"baseline": LogisticRegression(), "new": DummyClassifier()}
        report = calipers.cross_validate(
            models, features, features[:, 0] > 0, require="accuracy-baseline>=-0.2", jobs=1
        )
        assert get_status(report) == "fail"


class TestDirections:
    truth = np.random.default_rng(0).normal(100, 10, 400)

    @pytest.mark.parametrize(
        ("requirement", "corrected"),
        [
            ("log_loss-old>=-0.01", "log_loss-old<=0.01"),
            ("LOG_LOSS-old.value>0", "LOG_LOSS-old.value<0"),
            ("roc_auc-old<=0.01", "roc_auc-old>=-0.01"),
        ],
    )
    def test_a_bound_in_the_wrong_direction_is_rejected(self, requirement, corrected):
        random = np.random.default_rng(0)
        probability = random.uniform(0.01, 0.99, 1000)
        truth = (random.random(1000) < probability).astype(int)
        pl.DataFrame({"truth": truth, "old": probability, "new": (probability + random.random(1000)) / 2}).write_csv(
            "s.csv"
        )
        command = ("compare", "s.csv", "--score", "old", "--score", "new", "--require")
        outcome = run_command(*command, requirement)
        assert (outcome.exit_status, f"Write {corrected!r}" in outcome.message) == (2, True)
        assert run_command(*command, corrected).exit_status == 1

    def test_bound_direction_is_validated_for_the_builtin_baseline(self):
        frame = pl.DataFrame({"truth": self.truth, "prediction": self.truth[::-1] + 80})
        outcome = run_gate(frame, "mae-baseline>0")
        assert (outcome.exit_status, "'mae-baseline<0'" in outcome.message) == (2, True)
        assert run_gate(frame, "mae-baseline<0").exit_status == 1
        with pytest.raises(InputError, match="mae-baseline<0"):
            evaluate(frame).require("mae-baseline>0")

    def test_two_sided_bounds_and_metrics_without_direction_are_accepted(self):
        noise = np.random.default_rng(1).normal(size=(2, 400))
        report = compare({"old": self.truth + noise[0], "new": self.truth + noise[1]}, truth=self.truth)
        report.require("mae-old>=-1", "mae-old<=1").require("bias-old>=-1").require("bias-old<=1")

    @pytest.mark.parametrize(
        "requirement",
        ["precision_difference[store]<=5", "recall[class]<=80", "FPR<=5", "accuracy-baseline>=-2", "accuracy[=7]>=0.8"],
    )
    def test_vacuous_text_is_rejected(self, requirement):
        frame = STORES.head(400).with_columns(truth=pl.int_range(400) % 3 if "class" in requirement else "truth")
        assert run_gate(frame, requirement).exit_status == 2


class TestCustomMetrics:
    @pytest.mark.parametrize(
        ("function", "name", "expected_direction"),
        [
            (metrics.d2_log_loss_score, None, 1),
            (metrics.d2_absolute_error_score, None, 1),
            (metrics.brier_score_loss, None, -1),
            (metrics.davies_bouldin_score, None, -1),
            (metrics.mean_absolute_error, "mine", -1),
            (partial(metrics.mean_pinball_loss, alpha=0.9), "q90", -1),
            *((np.dot, name, 0) for name in ("d2_log_loss_score", "neg_log_loss", "error_reduction", "brier_score")),
            *((np.dot, name, -1) for name in ("false_negative_cost", "my_rmse")),
            (np.dot, "profit", 1),
        ],
    )
    def test_direction(self, function, name, expected_direction):
        function = (lambda truth, prediction: 0.0) if function is np.dot else function
        assert custom_metric(function, name).direction == expected_direction

    def test_scikit_learn_d2_names_the_better_model(self):
        truth = np.arange(60) % 2
        scores = {name: np.abs(truth - np.linspace(0.02, error, 60)) for name, error in (("good", 0.2), ("poor", 0.6))}
        frame = pl.DataFrame({"truth": truth, **scores})

        def d2_log_loss_score(y_true, y_score):
            return 1 + np.log(1 - np.abs(y_true - y_score)).mean() / np.log(2)

        d2_log_loss_score.__module__ = metrics.d2_log_loss_score.__module__  # the real function is 100 times slower
        (pair,) = compare(frame, score=["good", "poor"], metrics=d2_log_loss_score).to_dict()["comparisons"]
        expected = metrics.d2_log_loss_score(truth, scores["poor"]) - metrics.d2_log_loss_score(truth, scores["good"])
        assert (pair["better"], pair["difference"]["value"]) == ("good", approx(expected))

    @pytest.mark.parametrize("model_count", [2, 3])
    def test_an_ambiguous_name_selects_no_better_model(self, model_count):
        def error_score(truth, prediction):
            return np.mean(truth == prediction)

        models = {f"m{index}": build_rows(200, 0.95 - 0.15 * index) for index in range(model_count)}
        report = compare(models, metrics=error_score)
        assert {pair["better"] for pair in report.to_dict()["comparisons"]} == {None}
        assert "higher_is_better" in report.verdict
        assert not re.search("the best|cannot tell|worse than", report.to_dict()["verdict"][0])
        report.require("error_score>=0.5")
        with pytest.raises(InputError, match="higher_is_better"):
            report.require("error_score-m0<=0")
        directed = compare(
            models, metrics=custom_metric(error_score, higher_is_better=True), require="error_score-m0>=0"
        )
        assert (directed.to_dict()["comparisons"][0]["better"], get_status(directed)) == ("m0", "fail")


class TestSources:
    @pytest.mark.parametrize(
        ("config", "expected_status"),
        [
            ('require = ["accuracy>=0.9"]\n[tool.calipers]\nseed = 1', 1),
            ('require = "accuracy>=0.9"\n[tool.calipers]\nrequire = ["accuracy>=0.5"]', 1),
            ('require = "accuracy>=0.5"\n[tool.calipers]\nrequire = ["accuracy>=0.9"]', 1),
            ('requires = ["accuracy>=0.9"]\n[tool.calipers]\nseed = 1', 2),
            ('[tool.calipers]\nseed = 1\n[tool.ruff]\nrequire = ["accuracy>=0.9"]', 2),
            ('[tool.calipers]\nseed = 1\n[[gates]]\nrequire = ["accuracy>=0.9"]', 2),
            ("seed = 2\n[tool.calipers]\nseed = 1", 2),
            ('slice = "truth"\nslices = "prediction"', 2),
            ('[build-system]\nrequires = ["hatchling>=1"]\n[tool.calipers]\nrequire = ["accuracy>=0.5"]', 0),
        ],
    )
    def test_every_entry_of_a_config_file_is_used_or_rejected(self, tmp_path, config, expected_status):
        (tmp_path / "gate.toml").write_text(config)
        assert run_gate(build_rows(400, 0.75), "f1>=0.1", "--config", "gate.toml").exit_status == expected_status

    def test_every_config_file_applies(self, tmp_path):
        (tmp_path / "strict.toml").write_text('require = ["accuracy>=0.9"]')
        (tmp_path / "lenient.toml").write_text('require = ["accuracy>=0.5"]')
        outcome = run_gate(build_rows(400, 0.75), "f1>=0.1", "--config", "strict.toml", "--config", "lenient.toml")
        assert [entry["status"] for entry in outcome.report["requirements"]] == ["fail", "pass", "pass"]

    def test_requirements_from_an_iterator_apply(self):
        assert get_status(evaluate(build_rows(400, 0.75), require=iter(["accuracy>=0.9"]))) == "fail"


class TestSlices:
    @pytest.mark.parametrize("store", [pl.col("store"), pl.col("store") * 1.0, pl.col("store") / 10 + 1])
    def test_each_discrete_value_is_checked(self, store):
        outcome = run_gate(STORES.with_columns(store), "accuracy[store]>=0.8")
        assert (outcome.exit_status, "29 of 30 pass" in outcome.message, "0.40" in outcome.message) == (1, True, True)

    def test_crosses_single_values_and_gaps_use_each_value(self):
        assert run_gate(STORES.with_columns(shift=pl.lit("day")), "accuracy[store,shift]>=0.8").exit_status == 1
        assert run_gate(STORES, "accuracy[store=7]>=0.8").exit_status == 1
        assert run_gate(STORES, "equal_opportunity_difference[store]<=0.3").exit_status == 1
        assert run_gate(STORES, "equal_opportunity_difference<=0.3", "--protected", "store").exit_status == 1

    def test_edges_and_continuous_columns_use_ranges(self):
        assert run_gate(STORES, "accuracy[store]>=0.8", "--edges", "store=11,21").exit_status == 0
        for values in (np.random.default_rng(0).random(6000), np.random.default_rng(0).integers(0, 100_000, 6000)):
            outcome = run_gate(STORES.with_columns(income=values), "accuracy[income]>=0.8")
            assert (outcome.exit_status, len(outcome.report["slices"])) == (0, 5)

    def test_a_finished_report_cannot_pass_on_ranges(self):
        report = evaluate(STORES, slices="store", protected="store", search=False)
        with pytest.raises(RequirementError, match=r"fail\. 29 of 30 pass\. Worst, store is 7"):
            report.require("accuracy[store]>=0.8")
        for requirement in ("accuracy[store]>=0.8", "equal_opportunity_difference[store]<=0.3"):
            with pytest.raises(RequirementError, match=r"inconclusive.*require="):
                reload_report(report).require(requirement)
        with pytest.raises(RequirementError, match=r"inconclusive.*require="):
            report.require("equal_opportunity_difference[store]<=0.3")
        reload_report(evaluate(STORES, slices="store", edges="store=11,21")).require("accuracy[store]>=0.8")

    @pytest.mark.parametrize(("small_accuracy", "expected_status"), [(0, 1), (8 / 9, 0), (1, 0)])
    def test_small_slices_are_pooled(self, small_accuracy, expected_status):
        frame = build_slices("region", {"large": (540, 1)} | {f"r{index}": (9, small_accuracy) for index in range(40)})
        outcome = run_gate(frame, "accuracy[region]>=0.9")
        assert outcome.exit_status == expected_status
        assert f"pool of 40 slices under 10 rows (360 rows): {small_accuracy:.2f}" in outcome.message
        if expected_status:
            with pytest.raises(RequirementError):
                reload_report(evaluate(frame, slices="region")).require("accuracy[region]>=0.9")

    def test_failing_rare_integers_are_pooled_by_range(self):
        ages = dict.fromkeys(range(60), (8, 1)) | {60: (400, 1)} | dict.fromkeys(range(61, 67), (8, 0))
        outcome = run_gate(build_slices("age", ages), "accuracy[age]>=0.85")
        assert (outcome.exit_status, "Fails, the small slices where age is" in outcome.message) == (1, True)

    def test_slices_that_the_report_does_not_list_are_checked(self):
        frame = build_slices("site", {f"s{index:03}": (40, 1) for index in range(150)})
        outcome = run_gate(frame, "accuracy[site]>=0.8", "--require", "accuracy[site=s149]>=0.8")
        assert (outcome.exit_status, "150 of 150 pass" in outcome.message) == (0, True)
        loaded = reload_report(calipers.Report(decode_report(outcome.report)))
        for requirement in ("accuracy[site]>=0.8", "accuracy[site=s149]>=0.8"):
            with pytest.raises(RequirementError, match=r"inconclusive.*does not list"):
                loaded.require(requirement)

    def test_a_value_whose_rows_were_all_dropped_prevents_a_pass(self):
        is_kept = pl.col("store") != 2
        frame = STORES.head(600).with_columns(pl.when(is_kept).then("prediction"))
        for requirement in ("accuracy[store]>=0.8", "equal_opportunity_difference[store]<=0.3"):
            outcome = run_gate(frame, requirement, "--drop-missing")
            assert (outcome.exit_status, "Not judged: 2 of 'store'" in outcome.message) == (3, True)
        ratings = frame.select("store", rating=pl.when(is_kept).then(pl.col("truth") + 4))
        assert run_gate(ratings, "mean_rating[store]>=4", "--rating", "rating").exit_status == 3

    def test_slices_over_the_limit_prevent_a_pass(self, monkeypatch):
        monkeypatch.setattr("calipers.analysis.gates.slices.MAX_SLICES", 3)
        outcome = run_gate(STORES.head(1000), "accuracy[store]>=0.8")
        assert (outcome.exit_status, "2 slices over the limit" in outcome.message) == (3, True)

    def test_partitioned_data_gives_the_same_results(self, monkeypatch):
        ages = dict.fromkeys(range(30), (8, 1)) | {30: (400, 1), 31: (50, 0.4)}
        command = partial(
            run_gate, build_slices("age", ages), "accuracy[age]>=0.8", "--require", "accuracy[age=30]>=0.8"
        )
        expected = command()
        monkeypatch.setattr("calipers.io.partitioned.fragments.MAX_PARTITION_ROWS", 250)
        monkeypatch.setattr("calipers.io.partitioned.opening.MAX_IN_MEMORY_PARTITIONS", 1)
        assert command()[:2] == (1, expected.message)


class TestGaps:
    frame = pl.concat([build_rows(2000, 1, g="a"), build_rows(2000, 1, g="b")])

    @pytest.mark.parametrize(
        ("requirement", "column", "value"),
        [
            ("precision_difference[g]<=0.05", "prediction", 0),
            ("precision_difference.value[g]<=0.05", "prediction", 0),
            ("equal_opportunity_difference[g]<=0.05", "truth", 0),
            ("fpr_difference[g]<=0.05", "truth", 1),
        ],
    )
    def test_a_group_with_an_undefined_rate_is_inconclusive(self, requirement, column, value):
        assert run_gate(self.frame, requirement).exit_status == 0
        group = build_rows(500, 1, g="c").with_columns(pl.lit(value, pl.Int64).alias(column))
        outcome = run_gate(pl.concat([self.frame, group]), requirement)
        assert (outcome.exit_status, "Not judged: 'g is c'" in outcome.message) == (3, True)

    def test_equalized_odds_needs_both_rates_in_every_group(self):
        frame = pl.concat([self.frame, build_rows(2000, 1, g="c").filter(truth=0)])
        assert run_gate(frame, "equalized_odds_difference[g]<=0.05").exit_status == 3

    def test_a_gap_of_one_group_is_rejected(self):
        assert run_gate(self.frame, "precision_difference[g=absent]<=0.05").exit_status == 2


class TestClassScope:
    frame = build_slices("class", {"first": (2000, 1), "third": (100, 0.3)})

    @pytest.mark.parametrize("options", [("--slice", "class"), ()])
    def test_a_column_named_class_is_ambiguous(self, options):
        outcome = run_gate(self.frame, "recall[class]>=0.9", *options)
        by_label, by_column = re.search("Write '(.+)' for the labels, or '(.+)' for", outcome.message).groups()
        assert outcome.exit_status == 2
        assert run_gate(self.frame, by_label, *options).exit_status == 0
        assert run_gate(self.frame, by_column, *options).exit_status == 1

    def test_a_finished_report_rejects_the_ambiguous_scope(self):
        report = reload_report(evaluate(self.frame, slices="class"))
        with pytest.raises(InputError, match="ambiguous"):
            report.require("recall[class]>=0.9")
        report.require("recall[column:class=first]>=0.9", "recall[label:class=1]>=0.9")

    def test_a_truth_column_named_class_is_not_ambiguous(self):
        frame = build_rows(400, 1).rename({"truth": "class"})
        assert run_gate(frame, "recall[class]>=0.9", "--truth", "class").exit_status == 0

    def test_a_label_that_is_only_predicted_is_checked(self):
        truth = np.tile([[1, 0, 0], [0, 1, 0], [1, 1, 0]], (100, 1))
        report = evaluate(truth=truth, prediction=truth | [0, 0, 1], require="precision[class]>=0.9")
        assert get_status(report.require("recall[class]>=0.9")) == "fail"


class TestRowOrder:
    frame = build_rows(400, 0.98).with_columns(id=pl.int_range(400))

    def test_ids_in_another_order_are_rejected(self, cli, cli_json):
        self.frame.write_csv("a.csv")
        self.frame.drop("truth").sample(fraction=1, shuffle=True, seed=0).write_csv("b.csv")
        assert "Give --id id." in cli("compare", "a.csv", "b.csv", status=2).stderr
        models = run_command("compare", "a.csv", "b.csv", "--id", "id").report["models"]
        assert [model["metrics"]["accuracy"]["value"] for model in models] == approx([0.98, 0.98])

    @pytest.mark.parametrize("column", [pl.format("c{}", "id").alias("customer"), (pl.col("id") / 7).alias("income")])
    def test_any_shared_column_can_show_the_order(self, column):
        frame = self.frame.with_columns(column).drop("id").sort("truth")
        other = frame.sample(fraction=1, shuffle=True, seed=0).sort("truth", maintain_order=True)
        long_table = pl.concat([frame.with_columns(m=pl.lit("a")), other.with_columns(m=pl.lit("b"))])
        for call in (partial(compare, {"a": frame, "b": other}), partial(compare, long_table, model="m")):
            with pytest.raises(InputError) as raised:
                call()
            assert (raised.value.code, raised.value.option) == ("misaligned_rows", "id")

    @pytest.mark.parametrize("offset", [1, 1000])
    def test_different_ids_are_rejected(self, offset):
        with pytest.raises(InputError, match="id="):
            compare({"a": self.frame, "b": self.frame.with_columns(pl.col("id") + offset)})

    def test_columns_that_belong_to_each_model_may_differ(self):
        def add_model_columns(seed):
            random = np.random.default_rng(seed)
            return self.frame.with_columns(
                pl.col("id").cast(pl.Float64 if seed else pl.Int64),
                run_id=seed,
                request_id=np.arange(400) + 1000 * seed,
                rank=random.permutation(400),
                fold=random.permutation(400) % 5,
                latency=random.random(400),
            )

        assert compare({"a": add_model_columns(0), "b": add_model_columns(1)}, search=False).rows == 400


@pytest.mark.parametrize(
    ("unrated_count", "options", "expected"),
    [(1, {}, "pass"), (200, {}, "inconclusive"), (200, {"drop_missing": True}, "pass")],
)
def test_unrated_rows_block_a_pass_that_they_could_change(unrated_count, options, expected):
    ratings = [5] * 180 + [4] * 19 + [1] + [None] * unrated_count
    report = calipers.evaluate({"rating": ratings}, require="mean_rating>=4", **options)
    assert report.to_dict()["requirements"][0]["status"] == expected
