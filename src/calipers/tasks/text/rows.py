"""The encoded rows of generated text."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from calipers.arrays import Array
from calipers.data.rows import Rows
from calipers.partitioned.operations import (
    call_concurrently,
    copy_sizes,
    is_partitioned,
    map_elementwise,
    map_partitions,
    map_reduce,
    persist_partitions,
    take_rows,
)
from calipers.tasks.text.texts import Texts


def _get_text_column(partition: dict[str, Any], index: int) -> Any:
    return partition["texts"][index]


@dataclass
class TextRows(Rows):
    """`indices` holds each row's index in `texts`, so that a subset of rows shares the texts and their scores."""

    ARRAY_FIELDS = ("indices",)

    indices: Array
    texts: Texts | None  # None after `drop_payload`

    def get_texts(self) -> Texts:
        if self.texts is None:
            raise ValueError("`texts` was removed by `drop_payload`.")
        return self.texts

    def drop_payload(self) -> Self:
        return self.replace(texts=None)

    def take(self, indices: Array | slice) -> Self:
        """Return the rows at `indices`. An in-memory subset of partitioned rows gets its own copy of their texts."""
        if not self.is_partitioned or is_partitioned(indices) or self.texts is None:
            return super().take(indices)
        columns = (
            map_elementwise(lambda row_indices, texts: texts.gather(row_indices), self.indices, column)
            for column in (self.texts.predictions, *self.texts.references)
        )
        subset, predictions, *references = call_concurrently(
            self, partial(super().take, indices), *(partial(take_rows, column, indices) for column in columns)
        )
        texts = replace(self.texts, predictions=predictions, references=references, cache={})
        return subset.replace(indices=np.arange(len(subset)), texts=texts)

    def export_partition(self, start: int) -> dict[str, object]:
        texts = self.get_texts()
        columns = [column[start:] for column in (texts.predictions, *texts.references)]
        return {"indices": self.indices[start:] - start, "texts": columns, "is_nfc_changed": texts.is_nfc_changed}

    def import_partitions(self, partitions: object) -> Self:
        texts = self.get_texts()
        indices = persist_partitions(map_partitions(operator.itemgetter("indices"), partitions))
        predictions, *references = (
            persist_partitions(copy_sizes(map_partitions(_get_text_column, partitions, index), indices))
            for index in range(1 + len(texts.references))
        )
        is_nfc_changed = bool(map_reduce(operator.itemgetter("is_nfc_changed"), partitions))
        texts = replace(texts, predictions=predictions, references=references, is_nfc_changed=is_nfc_changed, cache={})
        return self.drop_design().replace(indices=indices, texts=texts)
