"""The requirement on the number of defects."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import calipers

RELEASED_REPORT = Path(__file__).parents[2] / "released" / "24ddae7" / "binary.json"


def make_scores(is_reversed=False, row_count=4000):
    random = np.random.default_rng(0)
    score = random.random(row_count)
    truth = (random.random(row_count) < score).astype(int)
    return pl.DataFrame({"label": truth, "score": 1 - score if is_reversed else score})


def get_result(report, requirement):
    try:
        report.require(requirement)
    except calipers.RequirementError as error:
        status, _, evidence = str(error).removeprefix(f"{requirement}: ").partition(". ")
        return status, evidence
    return "pass", ""


@pytest.fixture
def load_diagnosis(tmp_path):
    """Return a function that loads a report with `defect_count` defects and the `skipped` checks."""

    def load_report(defect_count, skipped):
        data = calipers.evaluate(make_scores(row_count=100)).to_dict()
        finding = {"code": "drift", "message": "M.", "remedy": "R.", "title": "T", "severity": "error"}
        data["findings"] = [finding | {"where": {"site": f"s{index}"}} for index in range(defect_count)]
        data["diagnosis"] |= {"defects": ["drift"] * defect_count, "skipped": skipped}
        (tmp_path / "report.json").write_text(json.dumps(data))
        return calipers.load(tmp_path / "report.json")

    return load_report


@pytest.mark.parametrize(
    ("requirement", "defect_count", "complete_status", "incomplete_status"),
    [
        ("defects<=0", 0, "pass", "inconclusive"),
        ("defects<=0", 1, "fail", "fail"),
        ("defects<=2", 2, "pass", "inconclusive"),
        ("Defects < 2", 2, "fail", "fail"),
        ("unmuted_defects<1", 1, "fail", "fail"),
        ("defects>=2", 1, "fail", "inconclusive"),
        ("defects>0", 1, "pass", "inconclusive"),
    ],
)
def test_a_skipped_check_rules_out_a_pass(
    load_diagnosis, requirement, defect_count, complete_status, incomplete_status
):
    assert get_result(load_diagnosis(defect_count, []), requirement)[0] == complete_status
    status, evidence = get_result(load_diagnosis(defect_count, ["slices, as --no-search is set"]), requirement)
    assert status == incomplete_status
    assert evidence.endswith("Not checked: slices, as search=False is set.")


def test_the_evidence_names_the_defects(load_diagnosis):
    _, evidence = get_result(load_diagnosis(2, []), "defects<=0")
    assert evidence == "2 defects: drift in 'site is s0'; drift in 'site is s1'."


def test_a_muted_defect_counts_unless_the_requirement_excludes_it():
    codes = calipers.evaluate(make_scores(is_reversed=True)).diagnosis.defects
    report = calipers.evaluate(make_scores(is_reversed=True), mute=codes, require=["defects<=0", "unmuted_defects<=0"])
    all_defects, unmuted_defects = report.requirements
    assert sorted(report.diagnosis.defects) == sorted(codes)
    assert all_defects["status"] == "fail" and "scores_reversed (muted)" in all_defects["evidence"]
    assert unmuted_defects["status"] == ("inconclusive" if report.diagnosis.skipped else "pass")
    assert "Muted, and not counted: scores_reversed" in unmuted_defects["evidence"]


@pytest.mark.parametrize(("is_reversed", "exit_status"), [(False, 0), (True, 1)])
def test_exit_status(cli, tmp_path, is_reversed, exit_status):
    make_scores(is_reversed).with_columns(site=pl.int_range(pl.len()) % 3).write_csv(tmp_path / "scores.csv")
    assert cli("evaluate", "scores.csv", "--require", "defects<=0", status=exit_status).returncode == exit_status


def test_a_report_without_a_diagnosis_is_inconclusive():
    report = calipers.load(RELEASED_REPORT)
    assert report.diagnosis is None
    assert get_result(report, "defects<=100")[0] == "inconclusive"


@pytest.mark.parametrize("requirement", ["defects[site]<=0", "defects-baseline<=0", "defects<=-1"])
def test_a_scope_a_model_or_a_negative_bound_is_refused(requirement):
    with pytest.raises(calipers.InputError, match="Write 'defects<=0'"):
        calipers.evaluate(make_scores(row_count=100), require=requirement)


def test_a_custom_metric_of_the_same_name_is_ambiguous():
    with pytest.raises(calipers.InputError, match="ambiguous"):
        calipers.evaluate(make_scores(row_count=100), metrics={"defects": lambda a, b: 0.0}, require="defects<=0")
