"""The record of the text task."""

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.core.capabilities import Baseline, OutputProfile, RowLosses
from calipers.core.section import FindingSpec, SectionSpec
from calipers.core.task import Task
from calipers.core.task_input import TaskInput
from calipers.data.names import TEXT_SCORE_TOKENS
from calipers.data.roles.rules import RoleRules
from calipers.errors import quote_value
from calipers.partitioned.operations import copy_sizes, take_rows
from calipers.tasks.text.baseline import build_baseline
from calipers.tasks.text.checks import check_texts
from calipers.tasks.text.encoding import (
    convert_columns_to_text,
    encode_text,
    find_prompt,
    remove_prompt,
)
from calipers.tasks.text.failures import FAILURE_FINDINGS
from calipers.tasks.text.metrics import CATALOG
from calipers.tasks.text.overlap.translation import compute_row_loss
from calipers.tasks.text.rows import TextRows
from calipers.tasks.text.selection import select_primary_metric

_ROLES = RoleRules(is_verbatim=True)


def _read_columns(task_input: TaskInput) -> None:
    table, columns, roles = task_input.table, task_input.columns, task_input.roles
    for role in roles.keys() & {"truth", "prediction"}:
        task_input.read_role(role, roles[role], _ROLES)
    task_input.drop_role("score")
    convert_columns_to_text(columns, is_null_empty=table.is_from_text and "truth" in roles)
    if task_input.settings.idf:
        task_input.memory_reason = "BERTScore's idf"
    if prompt := find_prompt(table, task_input.unassigned_columns, columns):
        columns["prediction"] = remove_prompt(columns["prediction"], table.frame[prompt])
        task_input.diagnostics.add_assumption(
            f"The predictions start with the column {quote_value(prompt)}. Only the text after it is scored."
        )
        task_input.memory_reason = "Predictions that start with their prompt"


def _decode_rows(rows: TextRows, indices: Array) -> dict[str, pl.Series]:
    """Return the texts at `indices`. Of several references, the first is the truth."""
    texts, text_indices = rows.get_texts(), rows.indices[indices]
    return {"truth": texts.references[0].gather(text_indices), "prediction": texts.predictions.gather(text_indices)}


def _hash_references(rows: TextRows) -> Array:
    return np.sum([references.gather(rows.indices).hash().to_numpy() for references in rows.get_texts().references], 0)


def _get_metric_arguments(rows: TextRows, input_kind: str) -> tuple[object, object]:
    texts = rows.get_texts()
    return texts.get_references(rows.indices).to_list(), texts.predictions.gather(rows.indices).to_list()


TEXT_TASK = Task[TextRows](
    name="text",
    roles=_ROLES,
    read_columns=_read_columns,
    encode_rows=lambda task_input: encode_text(task_input.columns, task_input.settings),
    decode_rows=_decode_rows,
    hash_truth=_hash_references,
    describe_outputs=lambda rows: OutputProfile(result_words=TEXT_SCORE_TOKENS),
    headline_metrics=("chrf", "bleu", "rouge1", "rouge2", "rougeL", "token_f1", "exact_match", "length_ratio"),
    select_primary_metric=select_primary_metric,
    compute_row_losses=lambda rows: RowLosses(
        copy_sizes(take_rows(rows.get_texts().get_scorer_terms(compute_row_loss), rows.indices), rows),
        "shortfall in sentence chrF",
        "chrf",
    ),
    baseline=Baseline("mismatched outputs", build_baseline),
    sections=[
        SectionSpec(
            check_texts,
            [],
            [
                *FAILURE_FINDINGS,
                FindingSpec("unsplit_sentences", "ROUGE-Lsum needs each sentence on its own line", 80),
                FindingSpec("truncated_texts", "BERTScore read only the start of some texts", 85),
            ],
        )
    ],
    select_leak_metric=lambda evaluation: CATALOG.get("exact_match"),
    get_metric_arguments=_get_metric_arguments,
)
TASKS = (TEXT_TASK,)
