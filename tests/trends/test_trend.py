"""The trend of saved reports, from Python and from the command line."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import calipers
from calipers import InputError
from calipers.cli.group import calipers as command_group

RELEASED_REPORTS = sorted((Path(__file__).parents[1] / "released").glob("*/*.json"))


def evaluate_version(version, date, biased_region=None, row_count=1500, **options):
    rng = np.random.default_rng(0)
    signal, region = rng.normal(size=row_count), rng.choice(["north", "south", "<b>east</b>"], row_count)
    truth = signal + rng.normal(0, 0.5, row_count)
    frame = pl.DataFrame({"y": truth, "pred": signal + (region == biased_region), "region": region})
    return calipers.evaluate(frame, **{"slices": "region", "model_version": version, "date": date, **options})


@pytest.fixture(scope="module")
def reports():
    return [
        evaluate_version("v2", "2026-01-01", "north"),
        evaluate_version("v10", "2026-01-01", "south"),
        evaluate_version("v11", "2026-03-01", "south", row_count=1200),
    ]


@pytest.fixture
def report_directory(reports, tmp_path):
    for report in reports:
        report.save(tmp_path / f"{report.to_dict()['header']['model']['version']}.json")
    return tmp_path


def edit_report(report, path, **fields):
    document = report.to_dict()
    path.write_text(json.dumps(document | {name: update(document[name]) for name, update in fields.items()}))
    return path


def test_reports_are_ordered_by_date_and_then_by_numeric_version(reports, report_directory):
    expected = calipers.trend(reports).metrics
    for source in (reports[::-1], report_directory, str(report_directory / "v*.json")):
        trend = calipers.trend(source)
        assert [report.label for report in trend.reports] == ["v2", "v10", "v11"]
        assert trend.metrics == expected


def test_series_hold_the_estimates_of_the_reports(reports):
    trend = calipers.trend(reports)
    first, previous, last = estimates = [report.metrics["rmse"] for report in reports]
    assert trend.metrics["rmse"].estimates == estimates
    assert trend.metrics["rmse"].change.value == last.value - first.value
    assert trend.metrics["rmse"].latest_change.value == last.value - previous.value
    assert [entry.name for entry in trend.slices[:2]] == ["region is south", "region is north"]
    south = trend.slices[0]
    assert south.weak == [False, True, True]
    assert south.metric.estimates == [
        next(entry.metrics["rmse"] for entry in report.slices if entry.where == south.where) for report in reports
    ]
    assert (south.metric.change.intervals_overlap, south.metric.latest_change.intervals_overlap) == (False, True)


def test_findings_are_matched_by_code_and_slice(reports):
    trend = calipers.trend(reports)
    assert [(change.label, change.change, change.code, change.where) for change in trend.finding_changes] == [
        ("v10", "appeared", "biased_slice", {"region": "south"}),
        ("v10", "went_away", "biased_slice", {"region": "north"}),
    ]
    assert [finding["since"] for finding in trend.to_dict()["standing_findings"]] == ["v10"]


def test_a_muted_finding_has_not_gone_away(reports):
    muted = evaluate_version("v3", "2026-02-01", "north", mute="biased_slice")
    assert calipers.trend([reports[0], muted]).finding_changes == []


@pytest.mark.parametrize(("new_range", "change_count"), [((55, None), 0), ((None, 30), 2)])
def test_ranges_match_where_they_overlap(reports, tmp_path, new_range, change_count):
    paths = [
        edit_report(
            reports[0],
            tmp_path / f"{index}.json",
            findings=lambda findings, start=start, end=end: [
                findings[0] | {"where": {"age": {"from": start, "to": end}}}
            ],
        )
        for index, (start, end) in enumerate([(60, None), new_range])
    ]
    assert len(calipers.trend(paths).finding_changes) == change_count


def test_other_predictions_are_no_change_of_data(reports):
    trend = calipers.trend(reports)
    _, second, third = (report.comparison for report in trend.reports)
    assert (second.status, second.data_differences) == ("alike", [])
    assert third.status == "different"
    assert third.data_differences[-1] == "the rows went from 1,500 to 1,200"
    assert "The data changed in v11" in str(trend)


def test_changes_of_class_share_and_threshold_are_named():
    score = np.linspace(0.01, 0.99, 100)
    old = calipers.evaluate(truth=score > 0.5, score=score, date="2026-01")
    new = calipers.evaluate(truth=score > 0.8, score=score, date="2026-02", threshold=0.7)
    comparison = calipers.trend([new, old]).reports[1].comparison
    assert comparison.data_differences == ["the share of class True went from 50.0% to 20.0%"]
    assert comparison.setting_differences == ["the threshold went from 0.5 to 0.7"]


def test_command_writes_every_format(report_directory, tmp_path_factory):
    outputs = [tmp_path_factory.mktemp("trend") / f"trend.{suffix}" for suffix in ("html", "md", "json")]
    arguments = [*map(str, report_directory.iterdir()), "--metric", "mae", *(f"-o{path}" for path in outputs)]
    result = CliRunner().invoke(command_group, ["trend", *arguments], catch_exceptions=False)
    page, markdown, document = (path.read_text("utf-8") for path in outputs)
    assert result.stdout.startswith("MAE is ")
    assert page.count("<svg") == 4  # the metric, and three slices
    assert "<b>east" not in page + markdown
    assert all("no change here is a paired test" in " ".join(text.split()) for text in (page, markdown, result.stdout))
    assert json.loads(document)["headline"] == ["mae"]


def test_an_input_is_not_overwritten(report_directory):
    with pytest.raises(InputError):
        calipers.trend(report_directory).save(report_directory / "v2.json")
    assert calipers.load(report_directory / "v2.json").rows == 1500


@pytest.mark.parametrize("path", RELEASED_REPORTS, ids=lambda path: path.stem)
def test_stored_reports_form_a_trend(path):
    report = calipers.load(path)
    trend = calipers.trend([report, report])
    assert trend.metrics[report.primary].estimates == [report.metrics[report.primary]] * 2
    assert (trend.reports[1].comparison.status, trend.finding_changes) == ("identical", [])
    assert "in the order given" in trend.to_markdown()


def test_stored_and_new_reports_are_matched_by_code_with_a_note(reports):
    stored = calipers.load(next(path for path in RELEASED_REPORTS if path.stem == "regression"))
    trend = calipers.trend([stored, evaluate_version("v1", "2099-01-01", "north")])
    assert trend.reports[1].comparison.status == "different"
    assert "Another release of Calipers" in trend.to_html()


def test_invalid_input_is_named(reports, report_directory):
    (damaged := report_directory / "damaged.json").write_text(reports[0].to_json()[:500])
    path = report_directory / "v2.json"
    undated = edit_report(
        reports[1], report_directory / "undated.json", header=lambda header: header | {"date": "soon"}
    )
    binary = calipers.evaluate(truth=[0, 1], prediction=[0, 1])
    cases = [
        ([path, damaged], {}, "invalid_report", "damaged.json"),
        ([path, path], {}, "too_few_reports", "v2.json alone"),
        ([], {}, "too_few_reports", "got none"),
        ([path, binary], {}, "mixed_tasks", r"regression \(.*\) and binary \('report 2'\)"),
        ([path, undated], {}, "invalid_date", "undated.json has the date 'soon'"),
        (str(report_directory / "*.jsno"), {}, "unreadable_file", "matches no report"),
        ([path, 3], {}, "invalid_report", "type int"),
        (reports, {"metrics": "rsme"}, "unknown_metric", "rmse"),
    ]
    for sources, options, code, pattern in cases:
        with pytest.raises(InputError, match=pattern) as error:
            calipers.trend(sources, **options)
        assert error.value.code == code
