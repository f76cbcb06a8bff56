"""The commands. Each parses its options, calls the Python API and prints the result."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from calipers.cli.completion import complete_metric_names
from calipers.cli.headings import Command
from calipers.cli.options import add_settings_options, to_keyword_arguments
from calipers.cli.output import add_document_options, add_output_options, check_output_formats, print_result
from calipers.settings import TASKS, Settings
from calipers.version import VERSION

if TYPE_CHECKING:
    from calipers.report import Report

EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "examples"
DEMO_TASKS = [task for task in TASKS if (EXAMPLES_DIRECTORY / f"{task}.csv").exists()]


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, message="%(prog)s %(version)s")
def calipers() -> None:
    """Evaluate machine-learning models.

    Each command has its own --help. The exit status is 0 when done, 1 if a requirement failed, 2 for bad input, and 3
    if a requirement was inconclusive.

    \b
    Examples:
      calipers demo
      calipers evaluate predictions.csv -o report.html
    """


@calipers.command(cls=Command)
@click.argument("files", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False))
@add_settings_options(Settings)
@add_output_options
def evaluate(files: tuple[str, ...], **options: object) -> Report:
    """Evaluate the predictions in a file, or in many.

    Columns and the task are inferred where they are not given, and shown. Several files count as one table: for a
    file from each of several models, use `calipers compare`.

    \b
    Examples:
      calipers evaluate predictions.csv --truth label --score p
      calipers evaluate 'logs/*.parquet' --slice region
    """
    from calipers import api

    return api.evaluate(list(files) if len(files) > 1 else files[0], **to_keyword_arguments(options))


@calipers.command()
@click.argument("report", type=click.Path(readable=False))
@add_output_options
def render(report: str) -> Report:
    """Show a saved report, or write it in another format.

    \b
    Example:
      calipers render report.json -o report.html
    """
    from calipers.persistence import load

    return load(report)


@calipers.command()
@click.argument("report", type=click.Path(readable=False))
@click.option("--data", type=click.Path(readable=False), metavar="FILE", help="The data, if it has moved.")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    shell_complete=complete_metric_names,
    help="The metrics again, if one was your own.",
)
def reproduce(report: str, data: str | None, **options: object) -> None:
    """Run a saved report again, and say what differs.

    The exit status is 1 if the data or a result differs.

    \b
    Example:
      calipers reproduce report.json
    """
    from calipers import persistence
    from calipers.core.document import escape_control_characters

    reproduction = persistence.reproduce(report, data, **to_keyword_arguments(options))
    click.echo("\n".join(map(escape_control_characters, str(reproduction).split("\n"))))
    raise SystemExit(0 if reproduction.same else 1)


@calipers.command()
@click.argument("reports", nargs=-1, required=True, type=click.Path(readable=False))
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    shell_complete=complete_metric_names,
    help="Plot only these metrics; the first leads.",
)
@add_document_options
def trend(reports: tuple[str, ...], metrics: tuple[str, ...], output: tuple[str, ...], as_json: bool) -> None:
    """Follow saved reports over versions or dates.

    It shows each metric and slice with its intervals, the findings that appeared or went away, and where the data
    differs. For a paired test of two models, use `calipers compare`.

    \b
    Example:
      calipers trend 'reports/*.json' -o trend.html
    """
    from calipers.trends import api

    check_output_formats(output)
    result = api.trend(reports, metrics=metrics)
    for path in output:
        result.save(path)
    print_result(result, as_json, output)


@calipers.command()
@click.argument("task", type=click.Choice(DEMO_TASKS), default=DEMO_TASKS[0])
@add_output_options
def demo(task: str) -> Report:
    """Evaluate an example file that comes with Calipers.

    \b
    Example:
      calipers demo multiclass
    """
    from calipers import api

    path = EXAMPLES_DIRECTORY / f"{task}.csv"
    click.echo(f"$ calipers evaluate {path}\n", err=True)
    return api.evaluate(path)


@calipers.command()
@click.argument("task", type=click.Choice(TASKS), required=False)
def metrics(task: str | None) -> None:
    """List the metrics, or those of one task.

    \b
    Example:
      calipers metrics regression
    """
    from calipers.core.catalog import list_metrics

    formatter = click.HelpFormatter()
    formatter.write_dl([(metric.name, metric.description) for metric in list_metrics(task)], col_max=27)
    formatter.write_paragraph()
    formatter.write_text("Some names take a number: f2, f0.5_macro, top10_accuracy, pinball_0.9, coverage_95.")
    click.echo(formatter.getvalue(), nl=False)
