"""The review command."""

import gc

import click

from calipers.cli.headings import Command
from calipers.cli.options import add_settings_options, to_keyword_arguments
from calipers.errors import InputError, format_plural
from calipers.settings import Settings

# These affect only the report. Any other option of `evaluate` can change which rows are errors.
_REPORT_ONLY_OPTIONS = (
    *("metrics", "priority", "quantile", "confidence", "slices", "edges", "search", "depth", "protected", "mute"),
    *("reference_group", "examples", "model_name", "model_version", "data_name", "data_version", "evaluator", "date"),
    *("require", "bertscore_model", "bertscore_layer", "bertscore_baseline", "idf", "fast"),
)
_PATH_TYPE = click.Path(readable=False)


@click.command(cls=Command)
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@click.option("--size", type=int, metavar="N", help="Rows in the sample. Default: 50, or 100 of all rows.")
@click.option("--all-rows", is_flag=True, help="Sample all predictions, and ask whether each is right.")
@click.option(
    "--rate", is_flag=True, help="Sample all predictions, and ask for a rating: on the judge's scale, or 1 to 5."
)
@click.option("--suspects", is_flag=True, help="Read the most doubtful labels first. They give no shares.")
@click.option("--cause", "causes", multiple=True, metavar="NAME", help="A cause of your own. Repeatable.")
@click.option(
    "--export", "export_path", type=_PATH_TYPE, metavar="SHEET", help="Write the sample as .csv or .xlsx, to fill in."
)
@click.option("--import", "import_path", type=_PATH_TYPE, metavar="SHEET", help="Save the verdicts of a filled sheet.")
@click.option(
    "--corrections",
    "corrections_path",
    type=_PATH_TYPE,
    metavar="FILE",
    help="Write the corrected labels as .csv or .xlsx.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="The page's port. Default: any free one."
)
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
@add_settings_options(Settings, excluded_names=_REPORT_ONLY_OPTIONS)
def review(
    file: str,
    size: int | None,
    all_rows: bool,
    rate: bool,
    suspects: bool,
    causes: tuple[str, ...],
    export_path: str | None,
    import_path: str | None,
    corrections_path: str | None,
    port: int,
    no_browser: bool,
    **options: object,
) -> None:
    """Read a random sample of the errors, and name their causes.

    `calipers evaluate` then gives each cause's share, and what to fix first.

    \b
    Example:
      calipers review predictions.csv --id row_id
    """
    from calipers import api

    if "" in (export_path, import_path, corrections_path):
        raise InputError("The name of the sheet is empty.", "Give a .csv or .xlsx file.", code="invalid_option")
    report = api.evaluate(file, search=False, **to_keyword_arguments(options))
    session = report.review(size, all_rows=all_rows, rate=rate, suspects=suspects, causes=causes)
    if ambiguous_count := session.annotation_index.model_specific_key_count:
        click.echo(
            f"{format_plural(ambiguous_count, 'row')} differ from others only in the model's output, so verdicts on "
            "them will not carry to another model. Give --id to mend that.",
            err=True,
        )
    for notice in session.list_notices():
        click.echo(notice, err=True)
    if import_path:
        imported_count = session.import_sheet(import_path)
        click.echo(f"Imported {format_plural(imported_count, 'verdict')} into {session.path}", err=True)
    if export_path:
        session.export_sheet(export_path)
        message = f"Wrote {format_plural(session.size, 'row')} to {export_path}. Fill it in, then --import it."
        click.echo(message, err=True)
    if corrections_path:
        correction_count = len(session.corrections(corrections_path))
        click.echo(f"Wrote {format_plural(correction_count, 'corrected label')} to {corrections_path}", err=True)
    if not (import_path or export_path or corrections_path):
        gc.set_threshold(700)  # restore frequent garbage collection, since the server is long-running
        session.serve(port, not no_browser)


COMMANDS: list[click.Command] = [review]
