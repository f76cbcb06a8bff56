"""Load a saved report, and reproduce it."""

import glob
import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import msgspec

from calipers.analysis.interface import SENTENCE_FIELDS
from calipers.core.schema.report import ReportData
from calipers.core.task import get_task
from calipers.errors import InputError, format_list, quote_value
from calipers.render.corruption import LOAD_REMEDY
from calipers.report import Report
from calipers.results import SCHEMA_VERSION
from calipers.settings import TASKS, to_list

MAX_REPORT_BYTES = 500 * 2**20
MAX_LISTED_DIFFERENCES = 15
_METADATA_FIELDS = {"header", "provenance", "timings"}  # they describe the run, not its results
# A later release may reword these fields. The numbers and codes beside them are compared.
_WORDING_FIELDS = SENTENCE_FIELDS | {"about", "correction", "item", "method", "rule", "title"}
_DATA_REMEDY = "Say where the data is (--data)."


class _NewerSchemaError(ValueError):
    """The report was written in a schema version above SCHEMA_VERSION."""


def _reject_non_finite_constant(constant: str) -> NoReturn:
    raise ValueError(f"it holds {constant}")


def decode_report(document: object) -> ReportData:
    """Convert the parsed JSON `document` to its task's report struct. Raise ValueError if it is invalid."""
    fields = document if isinstance(document, dict) else {}
    version, task = fields.get("schema"), fields.get("task")
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise _NewerSchemaError(f"it has format {version}, and this version reads up to {SCHEMA_VERSION}")
    data = msgspec.convert(document, get_task(task).report_type if task in TASKS else ReportData)
    if data.schema != SCHEMA_VERSION or data.task not in TASKS:
        raise ValueError(f"it has format {data.schema} and task {quote_value(data.task)}")
    data.check_complete()
    return data


def load(path: str | os.PathLike[str]) -> Report:
    """Load a report from JSON.

    Args:
        path: A file that `Report.save` or `-o report.json` wrote.

    Returns:
        The report, without rows: it renders in every format, but `errors()` and the like raise `InputError`.

    Raises:
        InputError: The file cannot be read, is not a valid report, or is from a newer version of Calipers.

    >>> import calipers
    >>> calipers.evaluate(truth=[0, 1, 1, 0], prediction=[0, 1, 0, 0]).save("report.json")
    >>> calipers.load("report.json").metrics["accuracy"].value
    0.75
    """
    source_path = Path(path)
    try:
        if source_path.stat().st_size > MAX_REPORT_BYTES:
            raise ValueError(f"it is over {MAX_REPORT_BYTES >> 20} MB")
        data = decode_report(json.loads(source_path.read_bytes(), parse_constant=_reject_non_finite_constant))
    except OSError as error:
        cause = f"Cannot read {path}: {error.strerror}."
        raise InputError(cause, LOAD_REMEDY, code="unreadable_file", location=os.fspath(path)) from None
    except (ValueError, RecursionError) as error:
        cause = f"{path} is not a report that can be opened: {error}."
        remedy = "Upgrade Calipers." if isinstance(error, _NewerSchemaError) else LOAD_REMEDY
        raise InputError(cause, remedy, code="invalid_report", location=os.fspath(path)) from None
    return Report(data, source_path=source_path)


def _format_json_value(value: object) -> str:
    return "present" if isinstance(value, dict | list) else quote_value(value)


def _is_wording(key: str, value: object) -> bool:
    """Return whether the JSON `value` under `key` is a sentence, or a list or dict of sentences."""
    items = value.values() if isinstance(value, dict) else to_list(value)
    return key in _WORDING_FIELDS and value is not None and all(isinstance(item, str) for item in items)


def _list_differences(old: object, new: object, json_path: str) -> Iterator[str]:
    """Yield a line for each difference between the JSON values `old` and `new`, which are at `json_path`."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if not _is_wording(key, old.get(key) or new.get(key)):
                yield from _list_differences(old.get(key), new.get(key), f"{json_path}.{key}")
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{json_path}: {len(old)} entries, now {len(new)}"
            return
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from _list_differences(old_item, new_item, f"{json_path}[{index}]")
    elif isinstance(old, float) and isinstance(new, float):
        if not math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-12):  # other processors round sums differently
            yield f"{json_path}: {old:.10g}, now {new:.10g}"
    elif old != new:
        yield f"{json_path}: {_format_json_value(old)}, now {_format_json_value(new)}"


@dataclass(frozen=True)
class Reproduction:
    """The result of `reproduce`. `str()` of it lists the differences.

    Attributes:
        report: The new report.
        same_data: Whether the hash of the data is unchanged.
        results: A line for each result that differs.
        circumstances: A line for each setting and library version that differs.
    """

    report: Report
    same_data: bool
    results: list[str]
    circumstances: list[str]

    @property
    def same(self) -> bool:
        """Whether the data and every result are unchanged."""
        return self.same_data and not self.results

    def __str__(self) -> str:
        lines = ["The data is the same." if self.same_data else "The data has changed: its hash differs."]
        lines += [*self.circumstances, "These results differ:" if self.results else "Every result is the same."]
        lines += [f"  {line}" for line in self.results[:MAX_LISTED_DIFFERENCES]]
        if len(self.results) > MAX_LISTED_DIFFERENCES:
            lines.append(f"  and {len(self.results) - MAX_LISTED_DIFFERENCES:,} more")
        return "\n".join(lines)


def _resolve_input_path(recorded_path: str | None, report_path: Path, remedy: str = _DATA_REMEDY) -> Path:
    """Return the file or glob `recorded_path`, resolved against the report's directory or the working directory."""
    if not recorded_path:
        raise InputError("The report was not made from a file.", remedy, code="missing_data", option="data")
    directory = report_path.parent
    for candidate in (directory / recorded_path, Path(recorded_path), directory / Path(recorded_path).name):
        if candidate.exists() or next(glob.iglob(str(candidate), recursive=True), None):
            return candidate
    cause = f"Cannot find {quote_value(recorded_path)} here or beside the report."
    raise InputError(cause, remedy, code="missing_data", location=recorded_path)


def _check_settings_recorded(settings: Mapping[str, object]) -> None:
    """Raise InputError if one of `settings` is the placeholder for a value that JSON cannot hold."""
    from calipers.analysis.provenance import NOT_RECORDED

    if names := [name for name, value in settings.items() if isinstance(value, dict) and value == NOT_RECORDED]:
        raise InputError(
            f"The report could not record {format_list(names)}, given as arrays or functions.",
            "Pass them again. The command line takes only metrics, with --metric.",
            code="unrecorded_option",
            option=names[0],
        )


def reproduce(path: str | os.PathLike[str], data: object = None, **options: object) -> Reproduction:
    """Run the evaluation of a saved report again with its recorded settings, and compare the results.

    It compares numbers and codes, and ignores wording. It never imports or runs code that the report names.

    Args:
        path: The JSON of a report from `evaluate` or `compare`.
        data: The input, if it has moved or was not a file.
        options: Settings to override, including those that JSON could not record: arrays and custom metrics.

    Returns:
        The new report and its differences from the saved one.

    Raises:
        InputError: The report is invalid or came from a live model, or its data or a setting is missing.

    >>> import calipers
    >>> data = {"label": [0, 1, 1, 0], "prediction": [0, 1, 0, 0]}
    >>> calipers.evaluate(data).save("report.json")
    >>> calipers.reproduce("report.json", data).same
    True
    """
    from calipers import api
    from calipers.analysis.data_hash import matches_stored_list_hash

    report_path, old = Path(path), load(path).to_dict()
    provenance = old["provenance"]
    if provenance["run"] not in ("evaluate", "compare"):
        cause = "This report came from a live model, and a report never makes code run."
        raise InputError(cause, "Run that code again.", code="not_reproducible", location=os.fspath(path))
    settings = provenance["settings"] | options
    _check_settings_recorded(settings)
    if data is None and (any(provenance["files"].values()) or old["header"]["data"]["features"] is not None):
        paths_by_model = {name: _resolve_input_path(file, report_path) for name, file in provenance["files"].items()}
        data = paths_by_model.get("", paths_by_model)  # a single table has the empty name
    if provenance["reference_files"]:
        settings["reference"] = [_resolve_input_path(file, report_path) for file in to_list(settings.get("reference"))]
    for name in ("truth_file", "history"):
        if settings.get(name) and name not in options:
            settings[name] = _resolve_input_path(settings[name], report_path, "Put it beside the report.")

    report = api.compare(data, **settings) if provenance["run"] == "compare" else api.evaluate(data, **settings)
    new = report.to_dict()
    ignored_fields = _METADATA_FIELDS | _WORDING_FIELDS
    result_fields = [name for name in dict.fromkeys(["rows", "metrics", *old]) if name not in ignored_fields]
    return Reproduction(
        report,
        same_data=provenance["data_hash"] == new["provenance"]["data_hash"]
        or matches_stored_list_hash(report._get_evaluation("data hash"), provenance["data_hash"]),
        results=[line for name in result_fields for line in _list_differences(old[name], new.get(name), name)],
        circumstances=[
            line
            for name in ("settings", "versions")
            for line in _list_differences(provenance[name], new["provenance"][name], name)
        ],
    )
