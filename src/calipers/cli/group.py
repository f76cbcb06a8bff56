"""The `calipers` group with all of its commands, and its invocation."""

import os
import sys

import click

from calipers.cli import completion, judge, models, review
from calipers.cli.commands import calipers

for _command in (*models.COMMANDS, *review.COMMANDS, *judge.COMMANDS, *completion.COMMANDS):
    calipers.add_command(_command)

__all__ = ["calipers", "invoke_command"]


def invoke_command() -> int | str | None:
    """Run the command in `sys.argv`, and return its exit status.

    Click's own `main` exits with status 1 on Ctrl-C and on a broken pipe, but here 1 means that a requirement failed.
    """
    try:
        if completion.COMPLETION_VARIABLE in os.environ:
            calipers(prog_name="calipers")
        with calipers.make_context("calipers", sys.argv[1:]) as context:
            calipers.invoke(context)
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
    except SystemExit as exit_request:  # Rich raises it on a broken pipe
        if isinstance(exit_request.__context__, BrokenPipeError):
            raise exit_request.__context__ from None
        return exit_request.code
    return 0
