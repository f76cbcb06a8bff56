"""The rules of the source's structure that the import linter's layers do not express."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import calipers
from calipers.tasks import TASK_PACKAGES

SOURCE = Path(calipers.__file__).parent
MAX_ANY_COUNT = 199
# These are also everyday names of columns, formats or roles, so a literal alone does not show a task.
AMBIGUOUS_NAMES = {"binary", "text", "rating", "forecast"}
FOREIGN_NAMES = {"calipers.models.boosters"}  # LightGBM's objectives


def get_module_name(path):
    return ".".join(("calipers", *path.relative_to(SOURCE).with_suffix("").parts)).removesuffix(".__init__")


TEXTS = {get_module_name(path): path.read_text("utf-8") for path in SOURCE.rglob("*.py")}
TREES = {module: ast.parse(text) for module, text in TEXTS.items()}
GENERIC_MODULES = [module for module in TREES if not module.startswith("calipers.tasks")]


def list_imports(tree):
    """Return the project's modules that `tree` imports anywhere, inside functions and for type checking too."""
    modules = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            submodules = (f"{node.module}.{alias.name}" for alias in node.names)
            modules.update(name if name in TREES else node.module for name in submodules)
    return modules & TREES.keys()


def list_task_literals(node):
    constants = (child.value for child in ast.walk(node) if isinstance(child, ast.Constant))
    return [value for value in constants if isinstance(value, str) and value in TASK_PACKAGES]


def find_task_name_uses(tree):
    """Return the code in `tree` that names a task: any unambiguous name, or any name beside a `task` expression."""
    uses = [name for name in list_task_literals(tree) if name not in AMBIGUOUS_NAMES]
    for node in ast.walk(tree):
        is_choice = isinstance(node, ast.Compare | ast.Match | ast.keyword | ast.Subscript)
        if is_choice and list_task_literals(node) and re.search(r"task\b", source := ast.unparse(node)):
            uses.append(source)
    return uses


def test_no_import_cycle():
    graphlib.TopologicalSorter({module: list_imports(tree) for module, tree in TREES.items()}).prepare()


def test_generic_code_imports_no_task_package():
    imports = ((module, name) for module in GENERIC_MODULES for name in list_imports(TREES[module]))
    assert [(module, name) for module, name in imports if name.startswith("calipers.tasks.")] == []


def test_generic_code_names_no_task():
    uses = {module: find_task_name_uses(TREES[module]) for module in set(GENERIC_MODULES) - FOREIGN_NAMES}
    assert {module: found for module, found in uses.items() if found} == {}


@pytest.mark.parametrize(
    "code", ['rows.task == "text"', 'task in ("binary", "rating")', 'TABLE = {"regression": 1}', 'f(task="text")']
)
def test_use_of_a_task_name_is_detected(code):
    assert find_task_name_uses(ast.parse(code))


def test_any_stays_rare():
    assert sum(len(re.findall(r"\bAny\b", text)) for text in TEXTS.values()) <= MAX_ANY_COUNT


@pytest.mark.parametrize(
    ("arguments", "allowed_libraries"),
    [
        (["-m", "calipers", "--help"], set()),
        *(
            (["-c", f"import calipers; calipers.metrics.{name}([0, 1, 1], [0, 1, 0])"], {"numpy"})
            for name in ("f1", "roc_auc", "rmse", "ari", "pinball")
        ),
    ],
)
def test_help_and_bare_functions_import_no_large_library(arguments, allowed_libraries):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    large_libraries = {"matplotlib", "msgspec", "numba", "numpy", "polars", "rich", "scipy", "sklearn"}
    assert imported_modules & large_libraries == allowed_libraries
