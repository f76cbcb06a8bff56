"""The manual is current, its links resolve, and its examples run."""

import os
import queue
import re
import shutil
import sys
import textwrap
import urllib.request
import webbrowser
from contextlib import nullcontext
from pathlib import Path

import pytest
from conftest import import_or_skip
from judge.conftest import Mock
from manual import inputs
from manual.runner import ExampleRunner, parse_code_blocks, parse_commands
from matplotlib import pyplot
from werkzeug.serving import BaseWSGIServer

import calipers
from calipers import cli
from scripts.make_reference import DOCS_DIRECTORY, render_pages

ROOT = Path(__file__).parents[1]
PAGE_PATHS = sorted([*ROOT.glob("*.md"), *DOCS_DIRECTORY.glob("*.md")])
PAGE_TEXTS = {page.name: page.read_text(encoding="utf-8") for page in PAGE_PATHS}

# Each command that these tests skip, and where it is run instead.
INSTALL_PREFIX = "python3 -m venv .venv && .venv/bin/pip install -q"
SKIPPED_COMMANDS = {
    f"{INSTALL_PREFIX} . && .venv/bin/calipers demo -o report.html": ".ci/check-install",
    f'{INSTALL_PREFIX} -e ".[test]" && .venv/bin/python -m pytest -q -n auto': ".ci/run",
    'pip install ".[neural]"': ".ci/models",
    'pip install ".[judge]"': ".ci/models",
    'pip install ".[bench]"': "manually, on an idle machine",
    "python -m benchmarks": "manually, on an idle machine",
    "python -m benchmarks.publish": "manually, after the benchmarks",
    "python -m benchmarks ROC-AUC": "manually, on an idle machine",
}
# The optional module that an example requires if it contains the keyword.
OPTIONAL_MODULES = {"--endpoint": "openai", "bertscore_": "transformers", "scheduler": "distributed"}


@pytest.mark.parametrize(("name", "text"), render_pages().items(), ids=list(render_pages()))
def test_reference_pages_are_current(name, text):
    assert (DOCS_DIRECTORY / name).read_text(encoding="utf-8") == text, "run scripts/make_reference.py"


def find_relative_links(text):
    """Return the relative link targets in `text`. In a Python block, `Task[Rows](...)` is a call, not a link."""
    prose = re.sub(r"^```python\n.*?^```$", "", text, flags=re.DOTALL | re.MULTILINE)
    return re.findall(r"\]\((?!http)([^)#]+)", prose)


def test_links_resolve_and_readme_links_to_every_page():
    links = {page: find_relative_links(page.read_text(encoding="utf-8")) for page in PAGE_PATHS}
    assert [(page.name, link) for page in PAGE_PATHS for link in links[page] if not (page.parent / link).exists()] == []
    assert {f"docs/{page.name}" for page in DOCS_DIRECTORY.glob("*.md")} <= set(links[ROOT / "README.md"])


@pytest.fixture(scope="session")
def input_directory(tmp_path_factory):
    inputs.write_files(directory := tmp_path_factory.mktemp("manual"))
    return directory


@pytest.fixture
def browser(monkeypatch):
    """Replace the browser with a client that requests the review page, after which the server stops."""
    statuses = queue.Queue()

    def open_url(url):
        with urllib.request.build_opener(urllib.request.HTTPCookieProcessor).open(url) as page:
            statuses.put(page.status)

    def serve_until_opened(server):
        server.timeout = 0.05
        for _ in range(1200):
            if statuses.empty():
                server.handle_request()
        server.server_close()
        assert statuses.get_nowait() == 200

    monkeypatch.setattr(webbrowser, "open", open_url)
    monkeypatch.setattr(BaseWSGIServer, "serve_forever", serve_until_opened)


@pytest.fixture
def example_runner(input_directory, browser, tmp_path, monkeypatch):
    """Return a function that runs a text's examples in `tmp_path`, with a mock judge and a small BERTScore model."""
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "work"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("COLUMNS", "80")
    pyplot.switch_backend("agg")
    mock = Mock()
    mock.answer = lambda request: f"Rating: {1 + len(request.blocks['answer']) % 5}"

    def run_examples(text, **options):
        for _, block in parse_code_blocks(text):
            for keyword, module in OPTIONAL_MODULES.items():
                if keyword in block:
                    import_or_skip(module)
        text = text.replace("http://localhost:8000/v1", mock.url)
        text = text.replace("--language en", "--language en --bertscore-model distilbert/distilbert-base-uncased")
        with ExampleRunner(inputs.make_variables(), SKIPPED_COMMANDS, **options) as runner:
            runner.run_examples(text)

    yield run_examples
    mock.stop()
    pyplot.close("all")


@pytest.mark.parametrize("page", [name for name, text in PAGE_TEXTS.items() if parse_code_blocks(text)])
def test_page_examples_run(page, example_runner, monkeypatch):
    modifies_source = "# src/calipers/" in PAGE_TEXTS[page]
    if modifies_source:
        shutil.copytree(Path(calipers.__file__).parent, "src/calipers")
        monkeypatch.setenv("PYTHONPATH", str(Path("src").resolve()))
    example_runner(PAGE_TEXTS[page], in_process=not modifies_source)


@pytest.mark.parametrize("command", [cli.calipers, *cli.calipers.commands.values()], ids=lambda command: command.name)
def test_command_help_examples_run(command, example_runner):
    _, examples = re.split(r"Examples?:\n", command.help)
    assert command.name in examples.split()
    example_runner(f"```sh\n{textwrap.dedent(examples).strip()}\n```")


def test_skipped_commands_appear_in_the_manual():
    shell_blocks = (
        block for text in PAGE_TEXTS.values() for language, block in parse_code_blocks(text) if language == "sh"
    )
    assert SKIPPED_COMMANDS.keys() <= {command for block in shell_blocks for command, _ in parse_commands(block)}


@pytest.mark.parametrize(
    ("language", "block", "should_pass"),
    [
        ("sh", "calipers metrics", True),
        ("sh", "calipers metrics --absent", False),
        ("sh", "calipers metrics  # exit status 1", False),
        ("sh", "false | true\ntrue", False),
        ("sh", "false  # exit status 1", True),
        ("sh", "true  # exit status 1", False),
        ("sh", "echo one\n```\n```text\ntwo", False),
        ("python", "def test_it():\n    assert False", False),
        ("", "calipers metrics", False),
    ],
)
def test_runner_fails_on_an_incorrect_example(language, block, should_pass):
    with nullcontext() if should_pass else pytest.raises(AssertionError), ExampleRunner({}) as runner:
        runner.run_examples(f"```{language}\n{block}\n```")
