import copy
import dataclasses
import os
import shutil
from functools import cache
from importlib.resources import files

import msgspec
import numpy as np
import pytest

import calipers
from calipers.persistence import decode_report

INJECTION_PAYLOADS = [
    "<script>window.hit=1</script>",
    '"><img src=x onerror=hit=1>',
    "</svg></td>'&amp;",
    "a|b\\|c `d` ``",
    "_$\\frac{$ *e* ~~f~~",
    "[g](h) ![i](j) #0072b2",
    "@team #123 www.a.invalid",
    "https://a.invalid :tada:",
    "1. \x1b[2J\n# x\u202e",
    "{{ 7*7 }} --flag",
]
UNICODE_LABELS = ["猫と犬", "مرحبا بالعالم", "हिन्दी", "long" * 60]


def _evaluate_labels(labels, row_count=600, with_scores=True):
    random = np.random.default_rng(0)
    truth = np.arange(row_count) % len(labels)
    names = np.array(labels, object)
    if not with_scores:
        label_offset = random.integers(1, 4, row_count) * (random.random(row_count) < 0.3)
        return calipers.evaluate(truth=names[truth], prediction=names[(truth + label_offset) % len(labels)])
    score = random.random((row_count, len(labels))) + 0.4 * np.eye(len(labels))[truth]
    return calipers.evaluate(truth=names[truth], score=score / score.sum(1, keepdims=True), labels=labels)


@cache
def _build_report(name):
    random = np.random.default_rng(0)
    values = random.normal(size=(200, 2))
    edge_cases = {
        "injection": lambda: _evaluate_labels(INJECTION_PAYLOADS),
        "scripts": lambda: _evaluate_labels(UNICODE_LABELS),
        "many": lambda: _evaluate_labels([f"c{k}" for k in range(1000)], 20_000, with_scores=False),
        "one row": lambda: calipers.evaluate(truth=[1], score=[0.7]),
        "raw": lambda: calipers.evaluate(truth=values[:, 0] > 0, score=3 * values.sum(1)),
        "targets": lambda: calipers.evaluate(truth=values, prediction=0.8 * values[:, ::-1] + values),
    }
    return (
        edge_cases[name]() if name in edge_cases else calipers.evaluate(files("calipers") / "examples" / f"{name}.csv")
    )


@pytest.fixture(scope="session")
def example_report():
    """Return a function that builds the report of a demo task or an edge case from its name."""
    return _build_report


@pytest.fixture(scope="session")
def injection_payloads():
    return INJECTION_PAYLOADS


@pytest.fixture(scope="session")
def injected_report(example_report):
    """Return a function that appends `payload` to every string of a report's data, except cross-references."""
    reference_keys = {"task", "primary", "headline", "positive", "metric"}

    def inject_payload(value, payload):
        if isinstance(value, msgspec.Struct):
            return copy.replace(value, **inject_payload(msgspec.structs.asdict(value), payload))
        if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return copy.replace(value, **inject_payload(fields, payload))
        if isinstance(value, dict):
            return {
                key: item if key in reference_keys else inject_payload(item, payload) for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return type(value)(inject_payload(item, payload) for item in value)
        return value + payload if isinstance(value, str) else value

    def build_injected_report(name, payload):
        report = example_report(name).to_dict() | {"muted": ["code"]}
        report["header"] |= {"model": {"name": "m", "version": "1"}, "evaluator": "e"}
        # Inject after decoding, which would reject `payload` in an enum field before a renderer receives it.
        data = decode_report(report)
        data.provenance.settings[payload] = "value"
        return inject_payload(data, payload)

    return build_injected_report


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def load_page(browser, tmp_path):
    """Return a function that opens `html` from a file. A console message, script error or request fails the test."""
    unexpected_events, pages = [], []

    def open_page(html, width=1000, **options):
        path = tmp_path / f"{len(pages)}.html"
        path.write_text(html, "utf-8")
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        pages.append(page)
        page.on("console", lambda message: unexpected_events.append(message.text))
        page.on("pageerror", unexpected_events.append)
        page.on("request", lambda request: request.url == path.as_uri() or unexpected_events.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not unexpected_events
