"""Texts as one array of UTF-8 bytes, and the class of the character that each byte belongs to."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from calipers.arrays import Array
from calipers.tasks.text.kernels.words import find_true_indices, translate_bytes

if TYPE_CHECKING:
    import polars as pl  # The separators of `str.split`: Unicode's white space and four control characters.
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_UNCLASSIFIED = 255


class TextBuffer:
    """A series of texts, each followed by a line break. Text i starts at `offsets[i]`."""

    def __init__(self, series: pl.Series) -> None:
        import polars as pl

        text = pl.first()
        frame = series.to_frame().select(data=text.str.join("\n").cast(pl.Binary), sizes=text.str.len_bytes().implode())
        data = np.frombuffer(frame["data"][0], np.uint8)
        # Padded so that eight bytes can be read from any text's end, and a bit for each byte fills whole words.
        self.data = np.concatenate([data, np.full(9 + -(len(data) + 9) % 64, ord("\n"), np.uint8)])
        self.offsets = np.append(0, np.cumsum(frame["sizes"][0].to_numpy() + 1, dtype=np.int64))
        self.non_ascii_indices = find_true_indices(self.data >= 128)
        non_ascii_bytes = self.data[self.non_ascii_indices]
        self.is_lead_byte = non_ascii_bytes >= 192  # for each of `non_ascii_indices`
        self.code_points = np.frombuffer(non_ascii_bytes.tobytes().decode().encode("utf-32-le"), "<u4")


class CharacterClassifier:
    """Map characters to classes below 255. `classify` takes a series of characters, and its results are cached."""

    def __init__(self, classify: Callable[[pl.Series], Array | int]) -> None:
        self._classify = classify

    @classmethod
    def from_patterns(cls, *patterns: tuple[str, int], otherwise: int = 0) -> CharacterClassifier:
        """Return a classifier that gives the class of the first of `patterns` to match, or `otherwise`."""
        classes = [character_class for _, character_class in patterns]
        return cls(
            lambda characters: np.select(
                [characters.str.contains(pattern).to_numpy() for pattern, _ in patterns], classes, otherwise
            )
        )

    @cached_property
    def _table(self) -> Array:
        table = np.full(0x110000, _UNCLASSIFIED, np.uint8)
        self._fill_table(table, np.arange(256))
        return table

    def _fill_table(self, table: Array, code_points: Array) -> None:
        import polars as pl

        table[code_points] = self._classify(pl.Series([chr(code_point) for code_point in code_points.tolist()]))

    def classify_code_points(self, code_points: Array) -> Array:
        table = self._table  # read once: on first use another thread may replace it with its own
        if len(unclassified := code_points[table[code_points] == _UNCLASSIFIED]):
            self._fill_table(table, np.unique(unclassified))
        return table[code_points]

    def classify_bytes(self, buffer: TextBuffer) -> Array:
        classes = translate_bytes(buffer.data, self._table)
        classes[buffer.non_ascii_indices] = self.classify_code_points(buffer.code_points)[
            np.cumsum(buffer.is_lead_byte) - 1
        ]
        return classes
