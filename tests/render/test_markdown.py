"""The Markdown report, checked with a CommonMark parser."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from calipers.core.document import escape_control_characters
from calipers.formatting import split_code_spans
from calipers.persistence import decode_report
from calipers.render.markdown import escape_markdown, render_markdown

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP_FRAGMENTS = [*"\\`*_[]()<>&|~#@$!-+=.: \n1aé", "www.", "://", "&amp;", "1. ", "---"]


def parse_inline_spans(text):
    return [token.children for token in PARSER.parse(text) if token.type == "inline"]


def get_span_text(span):
    return "".join(token.content for token in span)


@given(st.lists(st.sampled_from(MARKUP_FRAGMENTS), min_size=1).map("".join).filter(str.strip))
def test_any_text_is_escaped_in_a_paragraph_and_in_a_cell(text):
    assert [token.type for token in PARSER.parse(escape_markdown(text))] == [
        "paragraph_open",
        "inline",
        "paragraph_close",
    ]
    for source in (escape_markdown(text), f"| {escape_markdown(text)} |\n| - |"):
        (span,) = parse_inline_spans(source)
        assert {token.type for token in span} <= {"text", "code_inline"}
        assert get_span_text(span) == escape_control_characters(text).strip()


def test_injected_labels_are_escaped_and_create_no_mentions_or_links(example_report, injection_payloads):
    parsed = parse_inline_spans(example_report("injection").to_markdown())
    assert set(map(escape_control_characters, injection_payloads)) <= set(map(get_span_text, parsed))
    plain_text = " ".join(token.content for span in parsed for token in span if token.type == "text")
    assert not re.search(r"@|\$|#\d|://|www\.|:tada:", plain_text)


@pytest.mark.parametrize("name", ["binary", "targets", "clustering"])
def test_no_field_of_the_json_is_markup(injected_report, name):
    html = PARSER.render(render_markdown(injected_report(name, "\n```\n<xmp> [a](b) ![c](d) ``` | *e*")))
    assert "&lt;xmp&gt;" in html
    assert not re.search("<(xmp|a|img|em)[ >]", html)


@pytest.mark.parametrize("name", ["binary", "multiclass", "multilabel", "regression", "clustering", "many", "raw"])
def test_markdown_has_every_finding_and_metric_within_the_comment_size_limit(example_report, name):
    report, text = example_report(name).to_dict(), example_report(name).to_markdown()
    parsed_text = "\n".join(map(get_span_text, parse_inline_spans(text)))
    for finding in report["findings"]:
        spans = split_code_spans(f"{finding['message']} {finding['remedy']}")
        assert "".join(span.text for span in spans) in parsed_text
    assert all(report["about"][metric]["title"] in parsed_text for metric in report["metrics"])
    assert text.count("- [x]") == sum(check["status"] == "done" for check in report["checklist"])
    assert len(text) < 65_536


def test_a_figure_is_replaced_by_its_table(example_report):
    (true_negatives, false_positives), _ = example_report("binary").to_dict()["confusion"]["counts"]
    assert f"| benign | {true_negatives} | {false_positives} |" in example_report("binary").to_markdown()


def test_markup_in_the_task_is_rejected_before_rendering(example_report):
    with pytest.raises(ValueError, match="task"):
        decode_report(example_report("binary").to_dict() | {"task": "binary<xmp>"})
