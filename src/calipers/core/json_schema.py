"""Generate the JSON Schema of a report from the structs of every task."""

import msgspec

from calipers.core.schema.report import ReportData
from calipers.core.task import list_tasks
from calipers.results import SCHEMA_VERSION, Json


def generate_json_schema() -> Json:
    """Return one schema for the reports of all tasks. A field that only some tasks have is optional."""
    report_types: list[type[ReportData]] = list(
        dict.fromkeys([ReportData, *(task.report_type for task in list_tasks())])
    )
    _, definitions = msgspec.json.schema_components(report_types)
    base_schema, *task_schemas = (definitions.pop(report_type.__name__) for report_type in report_types)
    properties = {
        name: field for schema in (base_schema, *task_schemas) for name, field in schema["properties"].items()
    }
    properties["schema"] |= {"enum": [SCHEMA_VERSION]}
    properties["task"] |= {"enum": [task.name for task in list_tasks()]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Calipers report",
        "type": "object",
        "properties": properties,
        "required": base_schema["required"],
        "$defs": definitions,
    }
