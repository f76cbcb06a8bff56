"""Write the reference pages from the catalogues. Run: python scripts/make_reference.py"""

import json
from pathlib import Path

from calipers.analysis.findings import get_finding_specs
from calipers.core.catalog import list_metrics
from calipers.core.json_schema import generate_json_schema
from calipers.settings import TASKS, CompareSettings, CrossValidationSettings, Settings, get_option_specs

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
REPORT_SCHEMA = generate_json_schema()
GENERATED_MARKER = "<!-- Made by scripts/make_reference.py. -->"


def format_table(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)


def render_metrics_page():
    def format_row(metric):
        direction = {1: "higher", -1: "lower", 0: ""}[metric.direction]
        value_range = "{:g} to {:g}".format(*metric.range).replace("inf", "∞")
        return [
            f"`{metric.name}`",
            ", ".join(task for task in TASKS if task in metric.tasks),
            value_range,
            direction,
            metric.description,
        ]

    return f"""# Metrics

Each name works with `--metric`, in a requirement, and as a function of `calipers.metrics`. Some take a number:
`f2`, `f0.5_macro` (above 10, `f20.0`), `top10_accuracy`, `pinball_0.9`. [Evaluating](evaluating.md) has the rules for
doubtful cases.

{format_table(["Name", "Tasks", "Range", "Better", "What it says"], map(format_row, list_metrics()))}"""


def render_findings_page():
    rows = ([f"`{code}`", spec.severity, spec.title] for code, spec in get_finding_specs().items())
    return f"""# Findings

A finding has a code, a message with its numbers, and a remedy. `--mute CODE` leaves one out, and the report records
that it did. The evidence can raise or lower the usual severity. [Diagnosis](diagnosis.md) explains severities, causes
and gains.

{format_table(["Code", "Usual severity", "Meaning"], rows)}"""


def render_options_page():
    def format_option_table(settings_type, excluded_names=()):
        specs = {name: spec for name, spec in get_option_specs(settings_type).items() if name not in excluded_names}
        defaults = {name: "" if spec["default"] is None else f"`{spec['default']}`" for name, spec in specs.items()}
        lines = ([f"`{spec['flag']}`", f"`{name}`", defaults[name], spec["help"]] for name, spec in specs.items())
        return format_table(["Option", "Keyword", "Default", "Meaning"], lines)

    return f"""# Options

Repeat an option to give several values; in Python, pass a list. In Python a role can also be the values themselves.

{format_option_table(Settings)}

## Only for `compare`

{format_option_table(CompareSettings, get_option_specs(Settings))}

## Only for `cv` and `cross_validate`

{format_option_table(CrossValidationSettings, get_option_specs(Settings))}"""


def format_schema(schema):
    """Return a compact type notation for the JSON Schema `schema`. `?` marks a nullable or optional value."""
    if "anyOf" in schema:
        variants = [variant for variant in schema["anyOf"] if variant.get("type") != "null"]
        type_names = set(map(format_schema, variants))
        name = type_names.pop() if len(type_names) == 1 else "label" if "boolean" in type_names else "number"
        return f"{name}?" if len(variants) < len(schema["anyOf"]) else name
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return "estimate" if name == "Estimate" else format_schema(REPORT_SCHEMA["$defs"][name])
    if "properties" in schema:
        optional = schema["properties"].keys() - schema["required"]
        fields = (
            (f"{name}?" if name in optional else name, format_schema(subschema))
            for name, subschema in schema["properties"].items()
        )
        entries = (f"{name}: {notation}" if notation[0] in "{[e" else name for name, notation in fields)
        return "{" + ", ".join(entries) + "}"
    if "additionalProperties" in schema:
        return f"{{name: {format_schema(schema['additionalProperties'])}}}"
    if "items" in schema:
        return f"[{format_schema(schema['items'])}]"
    return schema.get("type", "string" if "enum" in schema else "any")


def render_report_format_page():
    def format_key_table(required):
        keys = [
            (name, subschema)
            for name, subschema in REPORT_SCHEMA["properties"].items()
            if (name in REPORT_SCHEMA["required"]) == required
        ]
        return format_table(
            ["Key", "Meaning", "Shape"],
            ([f"`{name}`", subschema["description"], f"`{format_schema(subschema)}`"] for name, subschema in keys),
        )

    return f"""# The report's JSON

`--json`, `-o report.json` and `report.to_dict()` give this. Every other format is rendered from it.
[report.schema.json](report.schema.json) is its JSON Schema, which `calipers.load` checks.

The JSON is strict: what is undefined is `null`, never NaN. An *estimate* is `{{value, low, high, method, note}}`, and
`note` says why a value or an interval is missing. `?` marks what may be null or absent. `schema` is the format's
version, now {REPORT_SCHEMA["properties"]["schema"]["enum"][0]}. Keys may be added within a version.

## In every report

{format_key_table(True)}

## Where they apply

{format_key_table(False)}"""


def render_pages():
    renderers = {
        "metrics": render_metrics_page,
        "findings": render_findings_page,
        "options": render_options_page,
        "report-format": render_report_format_page,
    }
    markdown = {f"{name}.md": f"{render()}\n\n{GENERATED_MARKER}\n" for name, render in renderers.items()}
    return markdown | {"report.schema.json": json.dumps(REPORT_SCHEMA, indent=1) + "\n"}


if __name__ == "__main__":
    for name, text in render_pages().items():
        (DOCS_DIRECTORY / name).write_text(text, encoding="utf-8")
