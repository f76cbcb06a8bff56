"""The judge command."""

import gc
import shlex
from pathlib import Path

import click

from calipers.cli.completion import complete_files
from calipers.cli.headings import Command
from calipers.cli.options import add_settings_options, to_keyword_arguments
from calipers.errors import format_list
from calipers.io.output import write_atomically
from calipers.judge.settings import JudgeSettings


@click.command(cls=Command)
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@add_settings_options(JudgeSettings)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    shell_complete=complete_files,
    help="Write .parquet, .csv or .jsonl.",
)
def judge(file: str, output: str, **options: object) -> None:
    """Have a language model grade the texts in a file.

    Replies are cached, so a second run asks only for what is missing. The exit status is 1 if no row was scored.

    \b
    Example:
      calipers judge answers.jsonl --rubric rubric.md \\
        --endpoint http://localhost:8000/v1 --model NAME -o judged.parquet
    """
    from calipers.io.writers import get_table_writer
    from calipers.judge.cases import find_columns
    from calipers.judge.grading import grade_rows, read_table
    from calipers.judge.summary import summarize_ratings

    gc.set_threshold(700)  # restore frequent garbage collection, since this command can run for hours
    settings = JudgeSettings.from_options(to_keyword_arguments(options))
    encode_table = get_table_writer(output)
    table = read_table(file, settings)
    columns = find_columns(table, settings)
    message = f"Judging {format_list(columns.answers)}"
    if context_columns := columns.questions + columns.references:
        message += f", beside {format_list(context_columns)}"
    click.echo(message, err=True)
    graded_rows = grade_rows(table, settings)
    input_paths = [Path(name).expanduser() for name in (file, settings.rubric) if name]
    write_atomically(output, encode_table(graded_rows), input_paths)
    click.echo("\n".join(summarize_ratings(graded_rows)))
    click.echo(f"Wrote {output}", err=True)
    if graded_rows["rating"].is_null().all():
        click.echo(f"No row was scored. The first reply: {graded_rows['judge_reply'][0][:300]!r}", err=True)
        raise SystemExit(1)
    click.echo(f"Next: {shlex.join(['calipers', 'evaluate', output])}")


COMMANDS: list[click.Command] = [judge]
