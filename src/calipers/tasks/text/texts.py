"""Generated texts, their references and the options of their scorers."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from calipers.arrays import Array
from calipers.partitioned.operations import is_partitioned, map_partitions, persist_partitions

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Texts:
    """All the texts of an evaluation, which `TextRows.indices` refer to. For large data each column is partitioned."""

    predictions: pl.Series  # strings, with no nulls
    references: list[pl.Series]  # one column for each reference; null where a row has fewer
    tokenizer: str | None = None
    stem: bool = True
    bertscore_model: str | None = None
    bertscore_layer: int | None = None
    language: str | None = None
    idf: bool = False
    bertscore_baseline: str | None = None
    fast: bool = False  # reduced precision for the encoder
    is_nfc_changed: bool = False  # whether Unicode NFC normalisation changed any text
    cache: dict[Hashable, Any] = field(default_factory=dict)  # per-row statistics, each computed once

    @property
    def is_partitioned(self) -> bool:
        return is_partitioned(self.predictions)

    def __getstate__(self) -> dict[str, object]:
        """Pickle only the string entries of `cache`: choices, such as the tokenizer, that all partitions share."""
        return {**vars(self), "cache": {key: value for key, value in self.cache.items() if isinstance(value, str)}}

    def get_scorer_terms(self, scorer: Callable[[Texts], Array]) -> Array:
        """Return the terms that `scorer` gives all the texts, computing them on first use."""
        if (key := (scorer, "scored")) not in self.cache:
            self.cache[key] = persist_partitions(map_partitions(scorer, self))
        return self.cache[key]

    def get_references(self, indices: Array) -> pl.Series:
        """Return the references at `indices`: strings, or lists of strings if there are several reference columns."""
        import polars as pl

        columns = [column.gather(indices) for column in self.references]
        return columns[0] if len(columns) == 1 else pl.select(pl.concat_list(columns).list.drop_nulls()).to_series()
