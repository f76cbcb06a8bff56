"""The registry of tasks. It imports none of them, so that `--help` stays fast.

A package has the modules `task` (with `TASKS`), `metrics` (with `CATALOG`) and `functional` (with `make_function`), and
optionally `matching` (with `MATCHERS`) and `plots`.
"""

# The package of each task. Where several tasks match a table's columns, the last one listed takes it.
TASK_PACKAGES = {
    "binary": "classification",
    "multiclass": "classification",
    "multilabel": "classification",
    "regression": "regression",
    "clustering": "clustering",
    "text": "text",
    "rating": "rating",
    "forecast": "forecast",
}


def list_modules(name: str) -> list[str]:
    """Return the import path of the module `name` in each task package."""
    return [f"{__name__}.{package}.{name}" for package in dict.fromkeys(TASK_PACKAGES.values())]
