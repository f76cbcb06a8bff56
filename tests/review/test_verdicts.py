import sqlite3
import subprocess
import sys
from contextlib import closing

import polars as pl
import pytest

import calipers
from calipers import InputError

NOISE, FAILURE = "label noise", "model failure"


def get_review_section(path, **options):
    return calipers.evaluate(path, **options).to_dict()["review"]


def get_findings_by_code(path, **options):
    return {finding.code: finding for finding in calipers.evaluate(path, **options).findings}


def test_an_evaluation_neither_creates_nor_modifies_the_store(data_path, record_answers):
    code = (
        f"import calipers, sys; calipers.evaluate({str(data_path)!r}); print({{'flask', 'sqlite3'}} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    review = calipers.evaluate(data_path).review()
    assert list(data_path.parent.iterdir()) == [data_path]
    record_answers(review, [NOISE])
    before = {path: path.read_bytes() for path in data_path.parent.iterdir()}
    assert get_review_section(data_path)["reviewed"] == 1
    assert {path: path.read_bytes() for path in data_path.parent.iterdir()} == before


@pytest.mark.parametrize("cause", [NOISE, "missing features", "distribution shift"])
def test_a_dominant_cause_produces_a_finding(data_path, record_answers, cause):
    record_answers(calipers.evaluate(data_path).review(), [cause] * 24 + [FAILURE] * 6)
    report = calipers.evaluate(data_path)
    assert cause.replace(" ", "_") in {finding.code for finding in report.findings}
    assert [check["status"] for check in report.to_dict()["checklist"] if "30 errors" in check["item"]] == ["done"]
    report.save(data_path.with_name("report.json"))
    assert "80% (63% to 90%)" in str(calipers.load(data_path.with_name("report.json")))


def test_an_inconclusive_share_reports_the_required_sample_size(make_tickets, data_path, record_answers):
    from statsmodels.stats.proportion import proportion_confint

    make_tickets(3000).write_csv(data_path)
    record_answers(calipers.evaluate(data_path).review(), [NOISE] * 18 + [FAILURE] * 32)
    (noise,) = (entry for entry in get_review_section(data_path)["causes"] if entry["cause"] == NOISE)
    assert (noise["share"]["low"], noise["share"]["high"]) == pytest.approx(proportion_confint(18, 50, method="wilson"))
    required_size = 50 + noise["decision"]["more"]
    lower_bounds = [proportion_confint(0.36 * n, n, method="wilson")[0] for n in (required_size - 1, required_size)]
    assert lower_bounds[0] <= 0.3 < lower_bounds[1]
    assert "label_noise" not in get_findings_by_code(data_path)
    assert f"--size {required_size}" in get_findings_by_code(data_path)["review_too_small"].remedy


def test_non_random_rows_are_reviewed_but_give_no_shares(data_path, record_answers):
    record_answers(calipers.evaluate(data_path).review(suspects=True), [NOISE] * 30)
    assert (
        get_review_section(data_path)["reviewed"],
        get_review_section(data_path)["sampled"],
        get_review_section(data_path)["causes"],
    ) == (30, 0, [])


@pytest.mark.parametrize("options", [{}, {"id": "ticket"}])
def test_verdicts_match_rows_across_order_format_and_model(make_tickets, data_path, record_answers, options):
    review = calipers.evaluate(data_path, **options).review()
    reviewed_rows = record_answers(review, [NOISE] * 20 + [FAILURE] * 30)
    shuffled = data_path.with_name("shuffled.parquet")
    make_tickets().sample(fraction=1, shuffle=True, seed=1).cast({"ticket": pl.Float64}).write_parquet(shuffled)
    assert get_review_section(shuffled, reviews=review.path) == get_review_section(data_path)
    reloaded_rows = calipers.evaluate(shuffled, reviews=review.path).review().rows()
    assert reloaded_rows["text"].equals(reviewed_rows["text"]) and reloaded_rows["cause"].null_count() == 0

    new_predictions = (
        make_tickets(model_seed=1).reverse().rename({"label": "y_true", "score": "p_new"}).with_columns(extra=1)
    )
    report = calipers.evaluate(new_predictions, reviews=review.path)
    shared_errors = set(report.errors()["ticket"]) & set(reviewed_rows["ticket"])
    section = report.to_dict()["review"]
    assert section["reviewed"] == len(shared_errors) > 5
    # Errors that both models make are not a random sample of the new model's errors.
    assert section["sampled"] < 5
    rows = report.review().rows()
    for row in rows.filter(pl.col("cause").is_null())["row"]:
        report.review().record(row, FAILURE)
    assert get_review_section(new_predictions, reviews=review.path)["sampled"] >= 50


def test_duplicate_rows_each_get_a_verdict(make_tickets, data_path, record_answers):
    pl.concat([make_tickets(60)] * 3).write_csv(data_path)
    record_answers(calipers.evaluate(data_path).review(), [NOISE] * 10)
    pl.concat([make_tickets(60)] * 3).reverse().write_csv(data_path)
    assert (get_review_section(data_path)["reviewed"], get_review_section(data_path)["sampled"]) == (10, 10)
    with pytest.raises(InputError, match="The id '1059' is on more than one row"):
        calipers.evaluate(data_path, id="ticket").review()


def test_verdicts_without_input_columns_match_after_reordering_but_not_another_model(
    make_tickets, data_path, record_answers
):
    def make_predictions(model_seed):
        return make_tickets(model_seed=model_seed).select("label", prediction=(pl.col("score") > 0.5).cast(int))

    make_predictions(0).write_csv(data_path)
    record_answers(calipers.evaluate(data_path).review(), [NOISE] * 10)
    make_predictions(0).reverse().write_csv(data_path)
    assert get_review_section(data_path)["sampled"] == 10
    make_predictions(1).write_csv(data_path)
    assert get_review_section(data_path)["reviewed"] == 0
    assert "review_unmatched" in get_findings_by_code(data_path)


def test_a_missing_column_is_reported(make_tickets, data_path, record_answers):
    record_answers(calipers.evaluate(data_path).review(), [NOISE])
    make_tickets().drop("text").write_csv(data_path)
    assert "'text'" in get_findings_by_code(data_path)["review_unmatched"].message


def test_a_newer_or_invalid_store_is_rejected(data_path, record_answers):
    review = calipers.evaluate(data_path).review()
    record_answers(review, [NOISE])
    with closing(sqlite3.connect(review.path)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match=r"has format 2.*Upgrade"):
        calipers.evaluate(data_path)
    with pytest.raises(InputError, match="not a database"):
        calipers.evaluate(data_path, reviews=data_path)


def test_an_interrupted_transaction_is_rolled_back(data_path, record_answers):
    review = calipers.evaluate(data_path).review()
    record_answers(review, [NOISE] * 3)
    crash_script = (
        "import os, sqlite3, sys; d = sqlite3.connect(sys.argv[1]); d.execute('PRAGMA cache_size = 1');"
        "d.execute('UPDATE verdicts SET answer = NULL, note = zeroblob(200000)'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash_script, review.path], check=True)
    assert review.path.with_name(review.path.name + "-journal").exists()
    assert get_review_section(data_path)["reviewed"] == 3


def test_corrections_are_exported_and_change_no_metric(data_path):
    report, before = calipers.evaluate(data_path), data_path.read_bytes()
    review = report.review()
    first = review.rows().row(0, named=True)
    review.record(first["row"], NOISE, corrected=first["prediction"], note="private remark")
    review.corrections(data_path.with_name("fixed.csv"))
    corrections = pl.read_csv(data_path.with_name("fixed.csv"))
    assert corrections.select("ticket", "corrected_label").rows() == [(first["ticket"], first["prediction"])]
    after = calipers.evaluate(data_path)
    assert after.metrics["accuracy"].value == report.metrics["accuracy"].value
    assert "private" not in after.to_json()
    with pytest.raises(InputError, match="is an input"):
        review.corrections(data_path)
    with pytest.raises(InputError, match="the classes are 0, 1"):
        review.record(first["row"], corrected="maybe")
    assert data_path.read_bytes() == before


def test_a_changed_prediction_invalidates_checks_and_ratings(make_tickets, data_path, record_answers):
    report = calipers.evaluate(data_path)
    assert len(report.review(all_rows=True).rows()) == 100
    record_answers(report.review(all_rows=True), ["yes"] * 15 + ["no"] * 5)
    record_answers(report.review(rate=True), [5, 4, 3, 4])
    section = get_review_section(data_path)
    assert (section["right"]["accuracy"]["value"], section["rating"]["mean"]["value"]) == (0.75, 4)
    assert sum(band["rows"] for band in section["right"]["calibration"]) == 20
    assert report.review(rate=True).verdicts().filter("random")["rating"].sum() == 16
    make_tickets().with_columns(score=1 - pl.col("score")).write_csv(data_path)
    assert not {"right", "rating"} & get_review_section(data_path).keys()


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression", "clustering"])
def test_every_task_can_be_reviewed(task, tmp_path, record_answers):
    from calipers.cli.commands import EXAMPLES_DIRECTORY
    from calipers.review.cards import build_cards

    options = {"reviews": tmp_path / "store", "examples": 2}
    review = calipers.evaluate(EXAMPLES_DIRECTORY / f"{task}.csv", **options).review(3, causes="typo")
    record_answers(review, ["Typo", NOISE])
    review.export_sheet(tmp_path / "sheet.xlsx")
    assert review.import_sheet(tmp_path / "sheet.xlsx") == 2
    assert [card["verdict"]["answer"] for card in build_cards(review)] == ["typo", NOISE, None]
    calipers.evaluate(EXAMPLES_DIRECTORY / f"{task}.csv", **options).save(tmp_path / "report.json")
    assert "| typo |" in calipers.load(tmp_path / "report.json").to_markdown()


def test_generated_texts_can_be_reviewed(make_tickets, tmp_path, record_answers):
    frame = make_tickets(100).select("ticket", reference="text", prediction=pl.col("text").str.head(30))
    options = {"truth": "reference", "prediction": "prediction", "task": "text", "reviews": tmp_path / "store"}
    reviewed_rows = record_answers(calipers.evaluate(frame, **options).review(), [FAILURE] * 3)
    assert reviewed_rows["truth"][0].startswith(reviewed_rows["prediction"][0])
    assert get_review_section(frame.reverse(), **options)["sampled"] == 3


def test_a_judged_file_is_rated_blind(make_tickets, tmp_path, record_answers):
    from calipers.review.cards import build_cards

    frame = make_tickets(200).select("ticket", answer="text", rating=1 + 3 * pl.col("label"), judge_status=pl.lit("ok"))
    options = {"id": "ticket", "reviews": tmp_path / "store"}
    review = calipers.evaluate(frame, **options).review(rate=True)
    record_answers(review, [2, 3])
    review.export_sheet(tmp_path / "sheet.csv")
    assert not {"rating_input", "judge_status"} & set(pl.read_csv(tmp_path / "sheet.csv").columns)
    assert [field["name"] for field in build_cards(review)[0]["fields"]] == ["ticket", "answer"]
    rated = review.verdicts()
    assert rated["rating_input"].equals(frame["rating"].gather(rated["row"]))
    assert (
        get_review_section(frame.with_columns(rating=5 - pl.col("rating")), **options)["rating"]["mean"]["value"] == 2.5
    )
    assert "rating" not in get_review_section(frame.with_columns(answer=pl.col("answer") + "!"), **options)
