"""Run the command line in this process, for tests that need hundreds of exit statuses."""

import json
from typing import NamedTuple

from click.testing import CliRunner

from calipers import InputError, cli


class Outcome(NamedTuple):
    exit_status: int
    message: str  # the error, or the evidence of every requirement
    report: dict | None = None


def run_command(*arguments):
    try:
        result = CliRunner().invoke(
            cli.calipers, [*map(str, arguments), "--no-search", "--json"], catch_exceptions=False
        )
    except InputError as error:
        return Outcome(2, str(error))
    assert result.exit_code != 2, result.stderr
    report = json.loads(result.stdout)
    return Outcome(result.exit_code, " ".join(entry["evidence"] for entry in report["requirements"]), report)
