"""The record of the clustering task."""

import polars as pl

from calipers.arrays import Array
from calipers.core.capabilities import Baseline, ChecklistStatus, Corrections, Estimators, OutputProfile
from calipers.core.section import SectionSpec
from calipers.core.task import Task
from calipers.core.task_input import TaskInput
from calipers.data.decoding import decode_label_array, decode_labels, hash_labels, match_label
from calipers.data.label_entry import parse_labels
from calipers.data.roles.rules import RoleRules
from calipers.data.rows import Label
from calipers.errors import format_plural
from calipers.tasks.clustering import render
from calipers.tasks.clustering.baseline import build_baseline
from calipers.tasks.clustering.clusters import compute_clusters_section
from calipers.tasks.clustering.encoding import encode_clusters
from calipers.tasks.clustering.losses import compute_row_losses
from calipers.tasks.clustering.metrics import CATALOG
from calipers.tasks.clustering.rows import ClusteringRows
from calipers.tasks.clustering.schema import ClusteringReport
from calipers.tasks.clustering.selection import select_primary_metric

_ROLES = RoleRules(is_truth_optional=True)


def _read_columns(task_input: TaskInput) -> None:
    """Give the unassigned floating-point columns the role "features", unless that role is already assigned."""
    names = [name for name in task_input.unassigned_columns if task_input.table.frame[name].dtype.is_float()]
    if names and "features" not in task_input.columns:
        task_input.read_role("features", names, _ROLES)


def _get_codes_by_role(rows: ClusteringRows) -> dict[str, tuple[Array | None, tuple[Label, ...]]]:
    return {"truth": (rows.truth, rows.labels), "prediction": (rows.prediction, rows.clusters)}


def _decode_rows(rows: ClusteringRows, indices: Array) -> dict[str, pl.Series]:
    return {
        role: decode_labels(codes[indices], labels)
        for role, (codes, labels) in _get_codes_by_role(rows).items()
        if codes is not None
    }


def _assess_confusions(report: ClusteringReport) -> ChecklistStatus:
    if report.clusters.contingency:
        return ChecklistStatus(True, "the contingency table is here")
    return ChecklistStatus(False, "there are no true classes", "Label a sample of rows, to see what the clusters mix.")


def _get_metric_arguments(rows: ClusteringRows, input_kind: str) -> tuple[Array, Array]:
    return decode_label_array(rows.get_truth(), rows.labels), decode_label_array(rows.prediction, rows.clusters)


CLUSTERING_TASK = Task[ClusteringRows](
    name="clustering",
    roles=_ROLES,
    read_columns=_read_columns,
    encode_rows=lambda task_input: encode_clusters(task_input.columns),
    decode_rows=_decode_rows,
    hash_truth=lambda rows: None if rows.truth is None else hash_labels(rows.truth, rows.labels),
    describe_rows=lambda rows: f", with {format_plural(len(rows.labels), 'class')}" if rows.labels else "",
    describe_outputs=lambda rows: OutputProfile(
        codes=[codes for codes in (rows.truth, rows.prediction) if codes is not None]
    ),
    headline_metrics=(
        "ari",
        "ami",
        "nmi",
        "homogeneity",
        "completeness",
        "silhouette",
        "davies_bouldin",
        "calinski_harabasz",
    ),
    select_primary_metric=select_primary_metric,
    compute_row_losses=compute_row_losses,
    baseline=Baseline("chance", build_baseline),
    report_type=ClusteringReport,
    sections=[SectionSpec(compute_clusters_section, [render.render_clusters])],
    assess_confusions=_assess_confusions,
    corrections=Corrections(
        parse=lambda rows, text: parse_labels(rows.labels, text), list_labels=lambda rows: rows.labels
    ),
    estimators=Estimators(kind="clusterer"),
    select_leak_metric=lambda evaluation: None if evaluation.rows.truth is None else CATALOG.get("ari"),
    match_label=lambda rows, role, label: match_label(*_get_codes_by_role(rows)[role], label, f"{role}="),
    get_metric_arguments=_get_metric_arguments,
)
TASKS = (CLUSTERING_TASK,)
