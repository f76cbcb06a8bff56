import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from render.conftest import browser  # noqa: F401

WORDS = "the a my card was not late fee bill app login reset help please order again today lost new plan".split()  # noqa: SIM905


def _make_tickets(row_count=600, model_seed=0):
    """Return synthetic support tickets. Only the score column depends on `model_seed`."""
    random = np.random.default_rng(0)
    truth = random.integers(0, 2, row_count)
    text = [" ".join(random.choice(WORDS, random.integers(6, 14))) for _ in range(row_count)]
    score = 1 / (1 + np.exp(-np.random.default_rng([1, model_seed]).normal(1.4 * truth - 0.7)))
    return pl.DataFrame({"ticket": np.arange(row_count) + 1000, "text": text, "label": truth, "score": score})


@pytest.fixture
def make_tickets():
    return _make_tickets


@pytest.fixture
def data_path(tmp_path):
    _make_tickets().write_csv(tmp_path / "data.csv")
    return tmp_path / "data.csv"


@pytest.fixture
def record_answers():
    """Return a function that records `answers` for the first rows of `review` and returns those rows."""

    def record_first_rows(review, answers):
        rows = review.rows().head(len(answers))
        for row, answer in zip(rows["row"], answers, strict=True):
            review.record(row, answer)
        return rows

    return record_first_rows


@pytest.fixture
def open_page(browser):  # noqa: F811
    """Open a review page by URL. The test fails if a script raises an error."""
    script_errors, context = [], browser.new_context()
    context.on("weberror", script_errors.append)

    def open_url(url):
        page = context.new_page()
        page.goto(url)
        page.wait_for_selector("#commands button")
        return page

    yield open_url
    context.close()
    assert not [error.error for error in script_errors]


@pytest.fixture
def start_server(open_page, data_path):
    """Return a function that runs `calipers review` in a subprocess and opens its page."""
    servers = []

    def run_command(*options):
        command = [sys.executable, "-m", "calipers", "review", data_path, "--no-browser", *options]
        servers.append(server := subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        urls = (re.search(r"http://127\.0\.0\.1:\S+", line) for line in server.stderr)
        return server, open_page(next(filter(None, urls))[0])

    yield run_command
    for server in servers:
        server.kill()
        server.communicate()
