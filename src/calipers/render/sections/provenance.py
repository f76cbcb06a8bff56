"""The header and the provenance: what was evaluated, and how to reproduce it."""

import json
from collections.abc import Mapping

from calipers.core.document import Block, Code, Facts, Section
from calipers.core.schema.base import to_json_data
from calipers.core.schema.overview import DataHeader, ModelHeader
from calipers.core.schema.report import ReportData
from calipers.errors import format_plural


def _build_facts(values: Mapping[str, str | None]) -> Facts:
    """Return a block of the `values` that are neither None nor empty."""
    return Facts({name: value for name, value in values.items() if value})


def _format_name_and_version(header: ModelHeader | DataHeader) -> str:
    version = f"version {header.version}" if header.version else None
    return ", ".join(filter(None, [header.name, version]))


def render_header(report: ReportData) -> Section:
    header = report.header
    size = format_plural(report.rows, "row")
    if header.data.features:
        size += f", {format_plural(header.data.features, 'feature')}"
    values = {
        "Model": _format_name_and_version(header.model),
        "Data": _format_name_and_version(header.data),
        "Size": size,
        "Task": report.task.capitalize(),
        "Date": header.date,
        "Evaluator": header.evaluator,
    }
    title = f"Evaluation of {header.model.name}" if header.model.name else "Model evaluation"
    return Section(title, [_build_facts(values)])


def render_provenance(report: ReportData) -> Section:
    provenance = report.provenance
    values = {
        "File": provenance.file,
        "Data hash": provenance.data_hash,
        "Seed": str(provenance.seed),
        "Versions": ", ".join(f"{library} {version}" for library, version in provenance.versions.items()),
    }
    recorded_settings = to_json_data(provenance.settings)
    settings = {
        name: json.dumps(value, ensure_ascii=False) for name, value in recorded_settings.items() if value is not None
    }
    blocks: list[Block] = [Code(provenance.command)] if provenance.command else []
    return Section("Provenance", [*blocks, _build_facts(values), Facts(settings, "Settings")])
