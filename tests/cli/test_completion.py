"""Tab completion in real shells, configured with the commands in docs/installing.md."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from manual.runner import parse_code_blocks

pty = pytest.importorskip("pty")

MANUAL = (Path(__file__).parents[2] / "docs" / "installing.md").read_text(encoding="utf-8")
# Maps the input before Tab to the expected completion of its last word.
COMPLETIONS = {
    "ev": "evaluate",
    "evaluate --prot": "--protected",
    "evaluate pre": "predictions.csv",
    "evaluate predictions.csv --metric balan": "balanced_accuracy",
    "evaluate predictions.csv --task regr": "regression",
    "evaluate predictions.csv --mute overf": "overfitting",
    "evaluate predictions.csv -o rep": "report.html",
    "compare a.csv b.csv --config ga": "gate.toml",
    "judge a.csv --cache fol": "folder",
    "cv mod": "model.joblib",
    "demo clu": "clustering",
}


@pytest.fixture
def get_setup_line(tmp_path, monkeypatch):
    for name in ("predictions.csv", "report.html", "gate.toml", "model.joblib"):
        (tmp_path / name).touch()
    (tmp_path / "folder").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TERM", "xterm")

    def find_setup_line(shell):
        if not os.environ.get("CI") and not shutil.which(shell):
            pytest.skip(f"{shell} is not installed")
        return next(block.strip() for _, block in parse_code_blocks(MANUAL) if f"completion {shell}" in block)

    return find_setup_line


@pytest.mark.parametrize(
    ("shell", "init_command"), [("bash --norc -i", ":"), ("zsh -f -i", "autoload -U compinit; compinit -u")]
)
def test_tab_in_a_terminal(get_setup_line, shell, init_command):
    # Completion runs the program on the PATH, and Enter runs this function instead.
    recorder_function = 'calipers() { echo "${@: -1}" >>completed; }'
    lines = [
        init_command,
        get_setup_line(shell.split()[0]),
        recorder_function,
        *(f"calipers {prefix}\t" for prefix in COMPLETIONS),
        "exit 0\n",
    ]
    master_fd, slave_fd = pty.openpty()
    with open(master_fd, "wb", buffering=0) as terminal_input, open(slave_fd, "rb") as stdin:
        terminal_input.write("\n".join(lines).encode())
        # Drain the pty output so that its buffer does not block the shell.
        with subprocess.Popen(["cat"], stdin=master_fd, stdout=subprocess.DEVNULL) as output_reader:
            try:
                subprocess.run(shell.split(), stdin=stdin, start_new_session=True, check=True, timeout=300)
            finally:
                output_reader.kill()
    assert [word.rstrip("/") for word in Path("completed").read_text().split()] == list(COMPLETIONS.values())


def test_fish(get_setup_line):
    script = "\n".join(
        [get_setup_line("fish"), *(f"complete --do-complete 'calipers {prefix}'" for prefix in COMPLETIONS)]
    )
    candidates = subprocess.run(["fish", "-c", script], capture_output=True, text=True, check=True).stdout
    assert re.findall(r"^[^\t/\n]+", candidates, re.MULTILINE) == list(COMPLETIONS.values())
