"""The statistic of a custom metric. Its function is opaque, so it is called again on each bootstrap sample."""

from collections.abc import Callable, Iterator

import numpy as np

from calipers.arrays import Array
from calipers.data.rows import Rows
from calipers.statistics.base import Statistic
from calipers.statistics.blocks import Blocks

# The value of the statistic is the rows. Its replicates are a function that yields the rows and their resamples.
type RowsOrResamples = Rows | Callable[[], Iterator[Rows]]


def _iterate_bootstrap_samples(rows: Rows, blocks: Blocks) -> Iterator[Rows]:
    """Yield `rows`, then bootstrap samples of their `blocks`. Unlike the jackknife, this suits any function."""
    rng = np.random.default_rng(blocks.seed)
    nonempty_blocks = np.flatnonzero(blocks.sum_by_block(None))
    yield rows
    for _ in range(1000 if len(rows) <= 20_000 else 200):
        draw_counts = np.bincount(rng.choice(nonempty_blocks, len(nonempty_blocks)), minlength=blocks.count)
        yield rows.take(np.repeat(np.arange(len(rows)), draw_counts[blocks.index]))


class _BootstrapStatistic(Statistic[Rows, RowsOrResamples]):
    requires_all_rows = True

    def compute_value(self, rows: Rows) -> Rows:
        return rows

    def compute_replicates(self, rows: Rows, blocks: Blocks) -> Callable[[], Iterator[Rows]]:
        return lambda: _iterate_bootstrap_samples(rows, blocks)

    def compute_deltas(self, replicates: Array, blocks: Blocks) -> tuple[Array, Array]:
        draws = replicates[1:]
        is_defined = np.isfinite(draws)
        if is_defined.mean() < 0.5:
            return draws * np.nan, draws[:0]
        return np.where(is_defined, draws - draws[is_defined].mean(), 0) / np.sqrt(is_defined.sum() - 1), draws[:0]


RESAMPLED = _BootstrapStatistic()
