"""The options that write or print a command's report."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import TYPE_CHECKING

import click

from calipers.cli.completion import complete_files
from calipers.io.output import PLOT_FORMATS, infer_output_format

if TYPE_CHECKING:
    from calipers.report import Report
    from calipers.trends.api import Trend


def add_document_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options `output` and `as_json` to `command`."""
    command = click.option("--json", "as_json", is_flag=True, help="Print the JSON alone on standard output.")(command)
    help_text = "Write .html, .md or .json. Repeatable."
    return click.option("-o", "--output", multiple=True, metavar="FILE", shell_complete=complete_files, help=help_text)(
        command
    )


def check_output_formats(paths: Iterable[str]) -> None:
    """Raise `InputError` for an unknown format, so that it is rejected before any work is done."""
    for path in paths:
        infer_output_format(path)


def print_result(result: Report | Trend, as_json: bool, written_outputs: Iterable[str]) -> None:
    if as_json:
        click.echo(result.to_json())
    else:
        result.show()
    for description in written_outputs:
        click.echo(f"Wrote {description}", err=True)


def add_output_options(command: Callable[..., Report]) -> Callable[..., None]:
    """Add the output options to `command`, and write and print the report that it returns."""

    @add_document_options
    @click.option(
        "--plots", type=click.Path(file_okay=False), metavar="DIR", help="Write every plot to this directory."
    )
    @click.option("--plot-format", type=click.Choice(PLOT_FORMATS), default="png", help="Of --plots. Default: png.")
    @wraps(command)
    def run_command(
        output: tuple[str, ...], as_json: bool, plots: str | None, plot_format: str, **options: object
    ) -> None:
        from calipers.analysis.interface import use_command_line

        check_output_formats(output)
        with use_command_line():
            report = command(**options)
        for path in output:
            report.save(path)
        written_outputs = list(output)
        if plots:
            written_outputs.append(f"{len(report.save_plots(plots, plot_format))} plots to {plots}")
        print_result(report, as_json, written_outputs)
        if report.requirements and command.__name__ != "render":
            from calipers.core.requirements import EXIT_STATUS, combine_statuses

            raise SystemExit(EXIT_STATUS[combine_statuses(entry["status"] for entry in report.requirements)])

    return run_command
