"""Task inference imports no task but the one that it selects."""

import subprocess
import sys

import pytest

from calipers.cli.commands import EXAMPLES_DIRECTORY
from calipers.tasks import TASK_PACKAGES


def run_and_list_task_modules(code, *arguments):
    """Return the first word that `code` prints, and the modules of task packages that it imports, split at dots."""
    output = subprocess.check_output(
        [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)", *arguments], text=True
    )
    word, *modules = output.split()
    return word, {tuple(name.split(".")[2:]) for name in modules if name.startswith("calipers.tasks.")}


@pytest.fixture(scope="module")
def matcher_modules():
    return run_and_list_task_modules(
        "from calipers.core.task_matcher import list_matchers; print(len(list_matchers()))"
    )[1]


def test_matchers_import_no_record_rows_or_metrics(matcher_modules):
    assert ("text", "matching") in matcher_modules
    assert [path for path in matcher_modules if {"task", "rows", "metrics", "schema"} & set(path)] == []


@pytest.mark.parametrize("task", ["binary", "multilabel", "regression", "clustering"])
def test_an_evaluation_imports_only_the_matchers_of_other_tasks(task, matcher_modules):
    code = "import calipers; report = calipers.evaluate(sys.argv[1]); str(report); print(report.task)"
    inferred_task, modules = run_and_list_task_modules(code, EXAMPLES_DIRECTORY / f"{task}.csv")
    assert inferred_task == task
    assert {path[0] for path in modules - matcher_modules} == {TASK_PACKAGES[task]}
