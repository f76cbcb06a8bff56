"""The report's header, and the record from which the report can be reproduced."""

import datetime
import math
import os
import platform
from collections.abc import Collection
from pathlib import Path

import numpy as np
import polars as pl

from calipers.analysis.data_hash import compute_data_hash
from calipers.core.evaluation import Evaluation, Invocation
from calipers.core.schema.overview import DataHeader, Header, ModelHeader, Provenance
from calipers.core.section import SectionResult
from calipers.core.task import get_task
from calipers.data.dataset import Dataset
from calipers.settings import Settings, format_command, get_option_specs, to_list
from calipers.version import VERSION

# The placeholder for an option that cannot be serialized: an array or a function.
NOT_RECORDED = {"recorded": False}
_PATH_OPTIONS = ("truth_file", "history", "reviews", "bertscore_baseline", "bertscore_model")


def _format_path(path: Path) -> str:
    """Return only the name of an absolute `path`, which would disclose the user's name and directories."""
    return path.name if path.is_absolute() else path.as_posix()


def _serialize_scalar(value: object) -> object:
    """Return `value` as a JSON scalar, or `NOT_RECORDED` if it is not one."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no NaN or infinity
        return str(value)
    return value if value is None or isinstance(value, str | int | float) else NOT_RECORDED


def _serialize_role(value: object, row_counts: Collection[int]) -> object:
    """Return `value` if it names columns. A list whose length is in `row_counts` holds values, not names."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list) and len(value) not in row_counts and all(isinstance(item, str) for item in value):
        return list(value)
    return NOT_RECORDED


def _serialize_settings(evaluation: Evaluation, settings: Settings) -> dict[str, object]:
    """Return every option of `settings` as JSON data, with the inferred value where it was not given."""
    rows, dataset = evaluation.rows, evaluation.dataset
    groupings, reference_paths = dataset.groupings, dataset.table.reference_paths
    # The models of a comparison can have different column names.
    roles = {} if evaluation.other_models else dataset.roles
    row_counts = {len(rows), dataset.table.height, *map(len, dataset.value_inputs)}  # with and without dropped rows
    recorded: dict[str, object] = {}
    for name, spec in get_option_specs(settings).items():
        value = settings.get_option_value(name)
        if name in ("slices", "protected"):
            requested = getattr(groupings, name)
            has_values = any(grouping[0] in groupings.added_columns for grouping in requested)
            recorded[name] = NOT_RECORDED if has_values else [",".join(grouping) for grouping in requested] or None
        elif name == "reference" and reference_paths and settings.truth_file is None:
            recorded[name] = [_format_path(path) for path in reference_paths]
        elif name == "truth" and settings.reference is not None:
            recorded[name] = None
        elif name in _PATH_OPTIONS and isinstance(value, str | os.PathLike):
            recorded[name] = _format_path(Path(value))
        elif name == "scheduler":  # it changes no result, and reproducing a report must not send data to an address
            recorded[name] = None
        elif name == "edges":
            items = groupings.edges.items()
            recorded[name] = [f"{column}={','.join(map(str, edges))}" for column, edges in items] or None
        elif spec.get("role"):
            recorded[name] = list(roles.get(name, ())) or _serialize_role(value, row_counts)
        elif spec.get("many") and value is not None:
            scalars = [_serialize_scalar(item) for item in to_list(value)]
            recorded[name] = NOT_RECORDED if NOT_RECORDED in scalars else scalars
        else:
            recorded[name] = _serialize_scalar(value)
    # `settings.positive` can name a predicted label, in which case the truth's label would not reproduce the report.
    if settings.positive is None and (classes := get_task(rows.task).classes):
        recorded["positive"] = classes.get_positive_label(rows)
    return recorded | {"task": rows.task}


def _count_features(dataset: Dataset) -> int | None:
    """Return the number of feature columns, or else of columns without a role. None if the input had no table."""
    column_count = dataset.table.frame.width
    if column_count <= len(dataset.groupings.added_columns):
        return None
    role_columns = {name for role, names in dataset.roles.items() if role != "features" for name in names}
    return len(dataset.roles.get("features", ())) or column_count - len(role_columns)


def _build_header(evaluation: Evaluation) -> Header:
    settings, path = evaluation.settings, evaluation.dataset.table.path
    return Header(
        model=ModelHeader(name=settings.model_name, version=settings.model_version),
        data=DataHeader(
            name=settings.data_name or (path.name if path else None),
            version=settings.data_version,
            rows=len(evaluation.rows),
            features=_count_features(evaluation.dataset),
        ),
        date=settings.date or datetime.date.today().isoformat(),
        evaluator=settings.evaluator,
    )


def _build_provenance(evaluation: Evaluation) -> Provenance:
    settings, table = evaluation.settings, evaluation.dataset.table
    invocation = evaluation.invocation or Invocation("evaluate", settings)
    recorded_settings = _serialize_settings(evaluation, invocation.settings)
    sources = invocation.sources or {"": table}
    files = {name: _format_path(source.path) if source.path else None for name, source in sources.items()}
    command = None
    if all(files.values()) and invocation.arguments is not None and NOT_RECORDED not in recorded_settings.values():
        arguments = ["calipers", invocation.command, *invocation.arguments, *map(str, files.values())]
        command = format_command(arguments, recorded_settings, get_option_specs(invocation.settings))
    return Provenance(
        data_hash=compute_data_hash(evaluation, invocation.sources),
        run=invocation.command,
        file=_format_path(table.path) if table.path else None,
        files=files,
        reference_files=bool(table.reference_paths) and settings.truth_file is None,
        command=command,
        seed=int(settings.seed),
        settings=recorded_settings,
        versions={
            "calipers": VERSION,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "polars": pl.__version__,
        },
    )


def compute_provenance_section(evaluation: Evaluation) -> SectionResult:
    return SectionResult({"header": _build_header(evaluation), "provenance": _build_provenance(evaluation)})
