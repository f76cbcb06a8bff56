"""A report names options as its caller does."""

import json
import re

import numpy as np
import polars as pl
import pytest

import calipers


@pytest.fixture
def path(tmp_path):
    """Write predictions with no positive class and an address that is a weak slice, which both name options."""
    random = np.random.default_rng(0)
    truth, user = random.integers(0, 2, 2000), random.integers(0, 5, 2000)
    is_wrong = random.random(2000) < np.where(user == 0, 0.5, 0.05)
    names = np.array(["--slice", "cat"])
    columns = {"label": names[truth], "prediction": names[truth ^ is_wrong], "email": [f"u{i}@a.invalid" for i in user]}
    pl.DataFrame(columns).write_csv(tmp_path / "predictions.csv")
    return tmp_path / "predictions.csv"


def test_a_report_made_from_python_has_keywords(path):
    report = calipers.evaluate(path)
    data = report.to_dict()
    del data["provenance"]
    markdown = report.to_markdown().partition("## Provenance")[0]
    for text in (json.dumps(data), markdown, str(report)):
        assert set(re.findall(r"--[a-z][a-z-]*", text)) == {"--slice"}  # the label
    assert "positive='--slice'" in " ".join(finding.remedy for finding in report.findings)
    assert "slices= or examples= shows them" in markdown
    assert [entry.label for entry in report.classes] == ["--slice", "cat"]


def test_the_command_line_has_flags_and_a_saved_report_keeps_them(path, cli, tmp_path):
    cli("evaluate", path.name, "-o", "report.json", "-o", "report.md")
    markdown = (tmp_path / "report.md").read_text("utf-8")
    assert "--positive '--slice'" in markdown and "--slice or --examples shows them" in markdown
    assert calipers.load(tmp_path / "report.json").to_markdown() == markdown
    assert calipers.reproduce(tmp_path / "report.json").same
