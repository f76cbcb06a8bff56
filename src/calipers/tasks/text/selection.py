"""The primary metric of the text task."""

import numpy as np

from calipers.core.metric import Metric
from calipers.partitioned.operations import take_rows
from calipers.settings import Settings
from calipers.tasks.text.metrics import CATALOG
from calipers.tasks.text.rows import TextRows


def _select_metric_name(rows: TextRows) -> tuple[str, str]:
    """Return the name of the primary metric and the reason for it."""
    references = take_rows(rows.get_texts().references[0], slice(2000))
    median_byte_count = np.median(references.str.len_bytes().drop_nulls().to_numpy())
    if median_byte_count < 25:
        return "token_f1", "the references are short answers, which n-gram metrics suit badly"
    if median_byte_count > 250:
        return "rouge2", "the references are passages, such as summaries, where it is the usual measure"
    return "chrf", "the references are sentences, where it follows people's judgement better than BLEU, in any script"


def select_primary_metric(rows: TextRows, settings: Settings) -> tuple[Metric, str]:
    name, reason = _select_metric_name(rows)
    return CATALOG.get(name), reason
