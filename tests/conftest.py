import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).parents[2] / "shared" / "cases"


def import_or_skip(module):
    """Import the optional dependency `module`. If it is missing, fail in CI and skip the test elsewhere."""
    return importlib.import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


def parse_strict_json(text):
    def reject_constant(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=reject_constant)


@pytest.fixture
def cli(tmp_path):
    """Return a function that runs the CLI as a subprocess in `tmp_path` and asserts its exit `status`."""

    def run_command(*arguments, status=0, **options):
        command = [sys.executable, "-m", "calipers", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False, **options)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stderr
        return result

    return run_command


@pytest.fixture
def cli_json(cli):
    return lambda *arguments, **options: parse_strict_json(cli(*arguments, "--json", **options).stdout)


@pytest.fixture
def case():
    """Return a function that loads the directory and the reference values of the public case `name`."""

    def load_case(name):
        if not (CASES / name).is_dir():
            pytest.skip(f"the public test data is not at {CASES}")
        return CASES / name, json.loads((CASES / name / "case.json").read_text()).get("computed")

    return load_case


@pytest.fixture
def small_partitions(monkeypatch):
    """Lower the limits so that a few hundred rows are partitioned."""
    from calipers.io.partitioned import fragments, opening

    monkeypatch.setattr(fragments, "MAX_PARTITION_ROWS", 150)
    monkeypatch.setattr(opening, "MAX_IN_MEMORY_PARTITIONS", 1)
