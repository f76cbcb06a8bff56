"""The findings in every format: their order, severities, gains, code spans and links."""

import copy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

import calipers
from calipers import Finding, Gain, Report
from calipers.core.schema.overview import ReportedFinding
from calipers.errors import quote_value
from calipers.formatting import format_code
from calipers.persistence import decode_report
from calipers.render.markdown import render_sentence

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
USER_TEXTS = st.lists(st.sampled_from([*"\\`*_[]()<>&|~#@$'\" a", "``", "www."]), min_size=1).map("".join)
PAYLOAD = "<img src=x> `b` *c*"
RELEASED_REPORTS = sorted((Path(__file__).parents[1] / "released" / "24ddae7").glob("*.json"))
DEAD_LINKS_SCRIPT = """[...document.links].map(link => link.hash)
    .filter(hash => document.querySelectorAll(`[id="${hash.slice(1)}"]`).length != 1)"""


@cache
def build_report():
    """Return a regression report on 20 stores, whose findings and diagnosis are replaced with known ones."""
    random = np.random.default_rng(0)
    prediction, store = random.normal(50, 10, 3000), random.integers(0, 20, 3000)
    truth = prediction + random.normal(size=3000) + 3 * (store == 7)
    columns = {"truth": truth, "prediction": prediction, "store": [f"s{index}" for index in store]}
    data = decode_report(calipers.evaluate(columns, slices="store").to_dict())
    offset_gain = Gain("rmse", 0.21, 0.15, 0.27, "an offset for these rows", 0.3, 0.24, 0.36)
    slope_gain = Gain("rmse", 0.02, -0.01, 0.05, "a slope", 0.04, -0.02, 0.1)
    findings = [
        Finding(
            "model_wrong_in_slice",
            f"It is low for {format_code(PAYLOAD)} and {quote_value(PAYLOAD)}.",
            "Add `store`.",
            title="First",
            severity="error",
            where={"store": "s7"},
            gain=offset_gain,
        ),
        Finding("weak_slice", "M2.", "R2.", title="Second", severity="warning", where=data.slices[-1].where),
        Finding("biased", "M3.", "R3.", title="Third", severity="info", columns=["age"], gain=slope_gain),
        Finding("hard_slice", "M4.", "R4.", title="Fourth", severity="info", where={"store": "unlisted"}),
    ]
    total_gain = Gain("rmse", 0.23, 0.16, 0.3, "all corrections", 0.34, 0.27, 0.41)
    diagnosis = copy.replace(data.diagnosis, loss="mse", gain=total_gain, skipped=["drift, as there is no time column"])
    return Report(copy.replace(data, findings=list(map(ReportedFinding.from_finding, findings)), diagnosis=diagnosis))


@pytest.mark.parametrize("format_name", ["html", "markdown", "terminal"])
def test_findings_follow_the_verdict_with_their_gains(format_name, load_page):
    report = build_report()
    if format_name == "html":
        text = load_page(report.to_html()).inner_text("main")
    else:
        text = report.to_markdown() if format_name == "markdown" else str(report)
    text = " ".join(text.lower().split())
    expected_parts = [
        "on 3,000 rows",
        "error",
        "it is low for",
        "gain from an offset for these rows: 0.21 (0.15 to 0.27) in rmse. that removes 30% (24% to 36%) of the mse.",
        "warning",
        "m2.",
        "all corrections together: 0.23 (0.16 to 0.30) in rmse. that removes 34% (27% to 41%) of the mse.",
        "that is a lower bound",
        "limits of this diagnosis: drift, as there is no time column.",
        "95% interval",
    ]
    for part in expected_parts:
        _, match, text = text.partition(part)
        assert match == part


def test_code_spans_are_code_and_quoted_values_are_text(load_page):
    page = load_page(build_report().to_html())
    message = page.locator(".items li p").first
    assert message.locator("code").all_text_contents() == [PAYLOAD]
    assert message.text_content() == f"It is low for {PAYLOAD} and {PAYLOAD!r}."
    assert page.locator("img").count() == 0


@given(USER_TEXTS, USER_TEXTS, USER_TEXTS)
def test_a_markdown_sentence_shows_any_code_and_quoted_value(first, quoted, second):
    source = render_sentence(f"{format_code(first)} is {quoted!r}, not {format_code(second)}.")
    (tokens,) = [token.children for token in PARSER.parse(source) if token.type == "inline"]
    assert {token.type for token in tokens} == {"text", "code_inline"}
    assert "".join(token.content for token in tokens) == f"{first} is {quoted!r}, not {second}."
    assert (tokens[0].type, tokens[0].content) == ("code_inline", first)


@pytest.mark.parametrize("is_notebook", [False, True])
def test_each_finding_links_to_its_slice_or_its_section(load_page, is_notebook):
    report = build_report()
    page = load_page(report._repr_html_() if is_notebook else report.to_html())
    document = page.locator("iframe").content_frame if is_notebook else page
    # The second slice is in a collapsed table, and the fourth is in none.
    expected_starts = ["store is s7", report.slices[-1].name, "Residuals", "Summary"]
    for index, expected_start in enumerate(expected_starts):
        document.locator(".items a").nth(index).click()
        target = document.locator(":target", has_text=expected_start)
        target.wait_for(state="visible")
        assert target.inner_text().strip().startswith(expected_start)
    assert document.locator("html").evaluate(f"() => {DEAD_LINKS_SCRIPT}") == []


@pytest.mark.parametrize("path", RELEASED_REPORTS, ids=lambda path: path.stem)
def test_a_stored_report_has_no_severity_and_no_dead_link(load_page, path):
    report = calipers.load(path)
    page = load_page(report.to_html())
    assert page.locator(".items a").count() == len(report.findings)
    assert page.locator(".items h3 b").count() == 0
    assert page.evaluate(DEAD_LINKS_SCRIPT) == []
    assert "gains" not in dir(report.plot)


def test_the_plot_has_each_relative_gain_and_their_total():
    ax = build_report().plot.gains(Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["1. store = s7", "3. age", "All together"]
    segments = sorted((segment for lines in ax.collections for segment in lines.get_segments()), key=lambda s: s[0, 1])
    assert [segment[:, 0].tolist() for segment in segments] == [[0.24, 0.36], [-0.02, 0.1], [0.27, 0.41]]
    assert {line.get_marker(): list(line.get_xdata()) for line in ax.lines[:2]} == {"D": [0.3], "o": [0.04, 0.34]}


def test_the_frame_has_the_gains():
    frame = build_report().frame()
    assert frame.filter(frame["scope"].str.contains("gain"))["group", "value", "low"].rows() == [
        ("1. model_wrong_in_slice", 0.21, 0.15),
        ("3. biased", 0.02, -0.01),
        (None, 0.23, 0.16),
    ]


def test_one_wild_prediction_rounds_no_number_to_zero():
    random = np.random.default_rng(0)
    truth = random.normal(size=150)
    prediction = truth + random.normal(0, 0.5, 150)
    prediction[70] = 1.3e6
    report = calipers.evaluate(truth=truth, prediction=prediction, metrics=["rmse", "mae"])
    rows = [line.split(" | ") for line in report.to_markdown().splitlines() if "<sub>" in line]
    for row, name in zip(rows, ["rmse", "mae"], strict=False):
        expected = report.to_dict()["baseline"]["metrics"][name]["value"]
        assert float(row[3]) == pytest.approx(expected, rel=0.06)
    assert len(rows) >= 2


def test_a_terminal_states_a_defect_once():
    random = np.random.default_rng(0)
    prediction, store = random.normal(50, 10, 3000), random.integers(0, 5, 3000)
    truth = prediction + random.normal(size=3000) + 3 * (store == 2)
    report = calipers.evaluate({"truth": truth, "prediction": prediction, "store": [f"s{index}" for index in store]})
    finding, text = report.findings[0], " ".join(str(report).split())
    assert finding.message in report.verdict
    assert text.count(finding.message) == text.count(finding.remedy) == 1
    assert "1 defect was found" in text


def test_a_biased_regression_slice_has_means_and_not_rates():
    random = np.random.default_rng(0)
    prediction, is_rural = random.normal(25, 5, 800), np.arange(800) < 200
    truth = prediction + random.normal(size=800) + is_rural
    report = calipers.evaluate({"truth": truth, "prediction": prediction, "rural": is_rural}, slices="rural")
    markdown, outcome = report.to_markdown(), report.slices[0].outcome
    assert outcome.seen == pytest.approx(truth[is_rural].mean())
    expected = f"The mean truth is {outcome.seen:.1f}, against {outcome.expected:.1f} predicted."
    assert f"Weak: predictions too low. {expected}" in markdown
    assert "| Where | Rows | RMSE | Against the rest |" in markdown
