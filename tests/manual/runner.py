"""Run the fenced code blocks of a page, in order, in the working directory. CONTRIBUTING.md has the conventions."""

import io
import os
import re
import shlex
import signal
import subprocess
import tempfile
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path

from click.testing import CliRunner

from calipers.cli.group import calipers

# Blocks in these languages are not run. tests/cli/test_completion.py loads the zsh and fish lines in those shells.
SKIPPED_LANGUAGES = {"yaml", "json", "jsonc", "zsh", "fish"}


def parse_code_blocks(text):
    """Return the (language, contents) of each fenced code block in `text`."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def parse_commands(block):
    """Return the (command, comment) of each command in the shell code `block`."""
    lines = (re.fullmatch(r"\s*(.*?)\s*(?:(?<!\S)#(.*))?", line) for line in block.replace("\\\n", " ").splitlines())
    return [(line[1], line[2] or "") for line in lines if line[1]]


def _can_run_in_process(command):
    return command.startswith("calipers ") and not re.search(r'[|&;<>$*`"~]', re.sub(r"'[^']*'", "", command))


class ExampleRunner(ExitStack):
    """Runs a page's examples. On exit, it kills the background processes that they started."""

    def __init__(self, variables, skipped_commands=(), in_process=True):
        super().__init__()
        self.variables, self.skipped_commands, self.in_process = variables, skipped_commands, in_process
        self.outputs = []

    def run_examples(self, text):
        for language, block in parse_code_blocks(text):
            if path_match := re.match(r"# ([\w/]+\.\w+)\n", block):
                Path(path_match[1]).parent.mkdir(parents=True, exist_ok=True)
                with Path(path_match[1]).open("a", encoding="utf-8") as stream:
                    stream.write(block)
            elif language == "text":
                if self.outputs:  # a text block before the first example is a diagram, not expected output
                    assert " ".join(block.split()) in " ".join(" ".join(self.outputs).split()), self.outputs[-1]
            elif language not in SKIPPED_LANGUAGES:
                assert language in ("sh", "python"), (
                    f"Expected the language 'sh' or 'python', not {language!r}:\n{block}"
                )
                self.outputs.append((self._run_python if language == "python" else self._run_shell)(block))

    def _run_python(self, block):
        with redirect_stdout(io.StringIO()) as output:
            exec(block, self.variables)
            for name in re.findall(r"^def (test_\w+)", block, re.MULTILINE):
                self.variables[name]()
        return output.getvalue()

    def _run_shell(self, block):
        command_statuses = [
            (command, int(status[1]) if (status := re.search(r"exit status (\d)", comment)) else 0)
            for command, comment in parse_commands(block)
            if command not in self.skipped_commands
        ]
        if self.in_process and all(_can_run_in_process(command) for command, _ in command_statuses):
            return "".join(self._invoke_cli(*entry) for entry in command_statuses)
        return self._run_bash(
            "\n".join(
                f"s=0; {command} || s=$?; test $s = {status}" if status else command
                for command, status in command_statuses
            )
        )

    def _invoke_cli(self, command, expected_status):
        result = CliRunner().invoke(calipers, shlex.split(command)[1:], catch_exceptions=False)
        assert result.exit_code == expected_status, f"{command}\n{result.output}"
        return result.output

    def _run_bash(self, script):
        with tempfile.TemporaryFile("w+") as log:  # a pipe would stay open for a job in the background
            shell = subprocess.Popen(
                ["bash", "-eo", "pipefail", "-c", script], stdout=log, stderr=log, start_new_session=True
            )
            self.callback(self._kill_process_group, shell.pid)
            status = shell.wait(timeout=600)
            log.seek(0)
            output = log.read()
        assert status == 0, f"{script}\n{output}"
        return output

    @staticmethod
    def _kill_process_group(group_id):
        with suppress(ProcessLookupError):
            os.killpg(group_id, signal.SIGKILL)
