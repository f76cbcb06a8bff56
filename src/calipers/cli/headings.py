"""Help that lists a command's options under headings."""

from collections.abc import Sequence
from typing import Any

import click

# The first option under each heading. The options that follow it in its settings class share the heading.
HEADINGS = {
    "truth": "Columns",
    "task": "Task and metrics",
    "slices": "Slices and fairness",
    "series": "Forecasts",
    "tokenizer": "Generated text",
    "require": "Gates",
    "reviews": "Errors",
    "model_name": "The report",
    "scheduler": "Reading the data",
    "model": "Models",
    "cv": "Cross-validation",
    "endpoint": "Models",
    "rubric": "Grading",
    "parameters": "Requests",
}
DEFAULT_HEADING = "Options"
_LEADING_HEADINGS = (DEFAULT_HEADING, "Models", "Cross-validation")


class Option(click.Option):
    """An option that the help lists under `heading`."""

    def __init__(self, declarations: Sequence[str], *, heading: str, **attributes: Any) -> None:
        super().__init__(declarations, **attributes)
        self.heading = heading


class Command(click.Command):
    """A command whose help groups its options by heading."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records_by_heading: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _LEADING_HEADINGS}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                records_by_heading.setdefault(getattr(parameter, "heading", DEFAULT_HEADING), []).append(record)
        for heading, records in records_by_heading.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records, col_max=26)
