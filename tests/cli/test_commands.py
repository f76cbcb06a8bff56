import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from calipers.cli.commands import DEMO_TASKS, EXAMPLES_DIRECTORY
from calipers.cli.group import calipers
from calipers.cli.headings import HEADINGS


@pytest.mark.parametrize("task", DEMO_TASKS)
def test_demo_starts_with_the_verdict_and_fits_80_by_45(cli, cli_json, task):
    lines = cli("demo", task, env={**os.environ, "COLUMNS": "80"}).stdout.splitlines()
    report = cli_json("demo", task)
    assert report["task"] == task
    assert lines[0].startswith(report["verdict"][0][:40])
    assert len(lines) <= 45
    assert max(map(len, lines)) <= 80


def test_help_and_small_files_import_no_slow_packages():
    def list_imported_modules(*arguments):
        command = [sys.executable, "-X", "importtime", *arguments]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        return {line.rpartition("|")[2].strip() for line in lines}

    allowed_packages = sys.stdlib_module_names | {"click", "calipers"}
    startup_modules = list_imported_modules("-c", "import click, copy")  # copy tries to import a module of Jython
    for arguments in (["--help"], ["--version"], ["completion", "bash"], *([name, "-h"] for name in calipers.commands)):
        assert {
            name.partition(".")[0] for name in list_imported_modules("-m", "calipers", *arguments) - startup_modules
        } <= allowed_packages
    demo_modules = list_imported_modules("-m", "calipers", "demo")
    assert "polars" in demo_modules
    assert not demo_modules & {"numba", "scipy", "sklearn", "pandas", "matplotlib"}


@pytest.mark.parametrize("command", ["", *calipers.commands])
def test_help_fits_80_columns_and_lists_every_option(command):
    output = CliRunner().invoke(calipers, [*command.split(), "--help"], env={"COLUMNS": "80"}).stdout
    assert max(map(len, output.splitlines())) <= 80
    assert not any(line.endswith("...") for line in output.splitlines()[1:])
    options = [
        parameter
        for parameter in calipers.commands.get(command, calipers).params
        if parameter.param_type_name == "option"
    ]
    assert [option.name for option in options if f"\n  {', '.join(option.opts)}" not in output] == []


def test_help_lists_options_under_headings():
    output = CliRunner().invoke(calipers, ["evaluate", "--help"]).stdout
    assert output.index("--output") < output.index("Gates:") < output.index("--config") < output.index("Errors:")
    assert HEADINGS.keys() <= {option.name for command in calipers.commands.values() for option in command.params}


def test_the_same_input_gives_the_same_report_on_any_number_of_cores(cli_json):
    one_core = {"preexec_fn": lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])}
    reports = [cli_json("demo", "multiclass", **options) for options in ({}, one_core)]
    assert reports[0] == reports[1]


def test_output_is_written_but_never_over_the_input(cli, tmp_path):
    file = tmp_path / "data.json"
    file.write_text(text := '[{"label": 1, "pred": 1}, {"label": 0, "pred": 1}]')
    cli("evaluate", file, "-o", "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["metrics"]["accuracy"]["value"] == 0.5
    assert "overwritten" in cli("evaluate", file, "-o", "./data.json", status=2).stderr
    assert "Cannot write" in cli("evaluate", file, "-o", "absent/report.json", status=2).stderr
    assert file.read_text() == text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.json", "report.json"]


def test_user_defined_function_as_a_metric(cli, cli_json, tmp_path):
    (tmp_path / "mine.py").write_text("def largest(y_true, y_pred):\n    return y_true.max()\n")
    report = cli_json("evaluate", EXAMPLES_DIRECTORY / "regression.csv", "--metric", "mine:largest", "--metric", "mae")
    assert (report["metrics"]["largest"]["value"], list(report["metrics"])) == (346, ["largest", "mae"])
    assert (
        "Cannot load"
        in cli("evaluate", EXAMPLES_DIRECTORY / "regression.csv", "--metric", "mine:absent", status=2).stderr
    )


def test_labels_are_escaped_in_terminal_output(cli, tmp_path):
    (tmp_path / "data.csv").write_text("label,pred\n" + "\x1b[2Jx,[bold]y\n[bold]y,[bold]y\n:smile:,\x1b[2Jx\n" * 2)
    output = cli("evaluate", "data.csv").stdout
    assert "\x1b" not in output
    assert all(label in output for label in ("\\x1b[2Jx", "[bold]y", ":smile:"))
