"""The HTML report, in a real browser."""

import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest

import calipers
from calipers.core.document import escape_control_characters
from calipers.formatting import split_code_spans
from calipers.render.html import render_page

TASKS = ["binary", "multiclass", "multilabel", "regression", "clustering"]
BINARY = files("calipers") / "examples" / "binary.csv"
CLIPPED_TEXT_SCRIPT = """[...document.querySelectorAll("svg text")].filter(text => {
    const [inner, outer] = [text, text.ownerSVGElement].map(element => element.getBoundingClientRect());
    return inner.left < outer.left - 1 || inner.right > outer.right + 1
        || inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1;
}).map(text => text.textContent)"""


def locate_section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


@pytest.mark.parametrize("name", [*TASKS, "scripts", "many", "one row", "raw", "targets"])
def test_a_report_fits_a_mobile_viewport(load_page, example_report, name):
    page = load_page(example_report(name).to_html(), width=360)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("svg").count() > 0
    assert page.evaluate(CLIPPED_TEXT_SCRIPT) == []
    text = page.inner_text("main")
    data = example_report(name).to_dict()
    for sentence in (*data["verdict"], *data["next_steps"], *(finding["remedy"] for finding in data["findings"])):
        assert "".join(span.text for span in split_code_spans(sentence)) in text


def test_sections_are_ordered(load_page, example_report):
    assert load_page(example_report("binary").to_html()).locator("h2").all_inner_texts() == [
        *("Verdict", "Findings", "Summary", "Classes", "Confusions", "Curves", "Threshold", "Calibration"),
        *("Weak slices", "Next steps", "Checklist", "Assumed", "Provenance"),
    ]


def test_tables_sort_by_value_and_keep_their_notes(load_page, example_report):
    report = example_report("multiclass").to_dict()
    page = load_page(example_report("multiclass").to_html())
    classes = locate_section(page, "Classes")
    by_precision = sorted(report["classes"], key=lambda entry: entry["metrics"]["precision"]["value"])
    for direction in (1, -1):
        classes.get_by_role("button", name="Precision").first.click()
        assert (
            classes.locator("td:first-child").all_inner_texts()
            == [str(entry["label"]) for entry in by_precision][::direction]
        )
    summary = locate_section(page, "Summary").locator("table").first
    summary.get_by_role("button", name="Value").click()
    lowest = report["about"][min(report["headline"], key=lambda name: report["metrics"][name]["value"])]
    assert lowest["title"] in summary.locator("tr").nth(1).inner_text()
    assert lowest["about"] in summary.locator("tr").nth(2).inner_text()


@pytest.mark.parametrize("options", [{}, {"weight": np.arange(569) % 3 + 1}])
def test_the_slider_agrees_with_the_library(load_page, options):
    page = load_page(calipers.evaluate(BINARY, **options).to_html())
    slider = page.get_by_role("slider")
    assert page.locator("output").first.inner_text() == "0.5"
    thresholds = set()
    for step in np.linspace(0, int(slider.get_attribute("max")), 6, dtype=int):
        slider.fill(str(step))
        threshold, *counts, precision, recall, f1 = page.locator("output").all_inner_texts()
        report = calipers.evaluate(BINARY, threshold=float(threshold), **options)
        expected = next(entry["counts"] for entry in report.to_dict()["classes"] if entry["label"] == "malignant")
        expected_counts = [expected[cell] for cell in ("tp", "fn", "fp", "tn")]
        assert list(map(float, counts)) == pytest.approx(expected_counts, abs=1e-9)  # sums of weights are floats
        assert [precision, recall, f1] == [
            f"{report.metrics[name].value:.3f}" for name in ("precision", "recall", "f1")
        ]
        thresholds.add(threshold)
    assert len(thresholds) == 6


def test_a_tuned_threshold_labels_the_slider_as_in_sample(load_page, example_report):
    report = calipers.evaluate(BINARY, threshold="f1")
    page = load_page(report.to_html())
    assert float(page.locator("output").first.inner_text()) == report.threshold
    assert "in-sample" in page.inner_text(".slider")
    assert "in-sample" not in example_report("binary").to_html()


def test_the_page_renders_without_javascript(load_page, example_report):
    page = load_page(example_report("binary").to_html(), java_script_enabled=False)
    counts = example_report("binary").to_dict()["classes"][1]["counts"]
    assert page.locator("output").all_inner_texts()[:3] == ["0.5", str(counts["tp"]), str(counts["fn"])]
    assert page.locator("svg").first.is_visible()
    assert not page.locator("input[type=range]").is_visible()


def test_plots_follow_the_dark_theme_but_print_light(load_page, example_report):
    page = load_page(example_report("clustering").to_html(), color_scheme="dark")
    fill_expression = "getComputedStyle(document.querySelector('svg text')).fill"
    assert page.evaluate(fill_expression) == "rgb(228, 231, 234)"
    page.emulate_media(media="print")
    assert page.evaluate(fill_expression) == "rgb(29, 34, 40)"


def test_injected_labels_are_escaped(load_page, example_report, injection_payloads):
    page = load_page(example_report("injection").to_html())
    displayed_labels = locate_section(page, "Classes").locator("td:first-child").all_text_contents()
    assert sorted(displayed_labels) == sorted(map(escape_control_characters, injection_payloads))
    assert {injection_payloads[4], injection_payloads[9]} <= set(page.locator("svg text").all_text_contents())
    assert page.locator("script").count() == 1
    assert page.locator("img").count() == 0
    assert page.evaluate("window.hit") is None


@pytest.mark.parametrize("name", ["binary", "targets", "clustering"])
def test_no_field_of_the_json_is_markup(load_page, injected_report, name):
    page = load_page(
        render_page(injected_report(name, "'\" data-hit=1 ></title></style></script><xmp data-hit=1>\x00\ud800"))
    )
    assert page.locator("[data-hit]").count() == 0
    assert "<xmp data-hit=1>" in page.inner_text("h1")
    assert page.locator("h2").last.inner_text() == "Provenance"


def test_the_policy_blocks_other_scripts_and_requests(load_page, example_report):
    page = load_page(example_report("clustering").to_html())
    policy = page.locator("meta[http-equiv=Content-Security-Policy]").get_attribute("content")
    sources = dict(directive.split(" ", 1) for directive in policy.split("; "))
    assert sources.pop("script-src").startswith("'sha256-")
    assert sources.pop("style-src") == "'unsafe-inline'"
    assert "default-src" in sources
    assert set(sources.values()) == {"'none'"}


def test_page_size_is_bounded_for_a_million_rows():
    random = np.random.default_rng(0)
    score = random.random(1_000_000)
    report = calipers.evaluate(truth=random.random(len(score)) < score, score=score)
    assert len(report.to_html().encode()) < 200_000


def test_another_process_renders_the_same_page_from_the_saved_json(example_report, cli, tmp_path):
    report = example_report("binary")
    report.save(tmp_path / "report.json")
    cli("render", "report.json", "-o", "report.html")
    assert (tmp_path / "report.html").read_bytes() == report.to_html().encode()
    assert calipers.load(tmp_path / "report.json").to_markdown() == report.to_markdown()


def test_text_formats_do_not_import_matplotlib_or_jinja2():
    code = (
        "import sys, calipers; report = calipers.evaluate(truth=[0, 1], score=[0.2, 0.7]); str(report); "
        "report.to_markdown(); print({'matplotlib', 'jinja2'} & set(sys.modules)); "
        "report.to_html(); print('matplotlib.pyplot' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["set()", "False"]
