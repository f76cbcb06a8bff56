"""Slices that are worse than the other rows without a defect that explains it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calipers.analysis.diagnosis.defects import DiagnosisResult
from calipers.analysis.diagnosis.reporting import NOISY
from calipers.analysis.diagnosis.residuals import ChannelResiduals
from calipers.analysis.losses import get_primary_losses
from calipers.analysis.slices.entries import MIN_RELIABLE_ROWS
from calipers.analysis.slices.space import MIN_CROSSED_COLUMNS, SignificantSlice, SliceSpace, Tests
from calipers.arrays import Array
from calipers.core.schema.slices import SliceResult
from calipers.core.task import get_task
from calipers.formatting import format_number
from calipers.inference.distributions import compute_normal_quantile, compute_normal_tail, convert_t_to_z
from calipers.inference.score_tests import BinnedLinearFit

ERRORS = "errors"  # a higher loss than the other rows, for a model without scores
HARD = "hard"  # a higher loss, which the model's outputs predict
_MAX_FOUND_SLICES = 5
_MAX_HARD_SLICES = 2  # they are only context
_MAX_SPREAD_CHANNELS = 3


@dataclass(frozen=True)
class WeaknessTests:
    """The tests for a higher loss in the slices of `space`, given the defects in `diagnosis`."""

    space: SliceSpace
    diagnosis: DiagnosisResult

    @property
    def _alpha(self) -> float:
        return (1 - self.space.sample.evaluator.confidence) / self.space.family_count

    @property
    def loss_kind(self) -> str:
        """The kind of a slice whose loss is higher than that of the other rows."""
        return ERRORS if self.diagnosis.outputs is None else HARD

    @cached_property
    def _spread_residuals(self) -> list[ChannelResiduals]:
        """The corrected residuals of the channels that predict a quantity."""
        outputs = self.diagnosis.outputs
        channels = map(outputs.get_channel, range(min(outputs.channel_count, _MAX_SPREAD_CHANNELS))) if outputs else ()
        return [
            ChannelResiduals(channel)
            for channel in itertools.takewhile(lambda entry: entry.family.scale_power, channels)
        ]

    def _build_spread_tests(self, remaining_mask: Array | bool = True) -> Tests:
        return {
            f"{NOISY}:{index}": entry.build_spread_test(remaining_mask)
            for index, entry in enumerate(self._spread_residuals)
        }

    def _build_loss_tests(self, remaining_mask: Array | bool = True) -> Tests:
        return {
            self.loss_kind: self.space.build_loss_test(get_primary_losses(self.space.sample).values, remaining_mask)
        }

    def describe_spread(self, row_indices: Array, excluded_mask: Array) -> str:
        """Return the clause that compares the errors at `row_indices` with those at like predictions elsewhere.

        The rows of `excluded_mask` are not compared with.
        """
        clauses = {}
        for entry in self._spread_residuals:
            channel, errors = entry.channel, abs(entry.channel.outcome - entry.prediction)
            other_weights = channel.weight * np.where(excluded_mask, 1e-9, 1)
            other_weights[row_indices] *= 1e-9  # not 0, so that a bin without other rows still has a mean
            expected = BinnedLinearFit.from_outcomes(errors, other_weights, entry.bins).predict_outcome(
                entry.bins, None
            )
            slice_mae, other = (
                np.average(values[row_indices], weights=channel.weight[row_indices]) for values in (errors, expected)
            )
            subject = f"the MAE of {channel.subject}" if channel.subject else "MAE"
            clauses[slice_mae / (other or 1)] = (
                f"{subject} is {format_number(slice_mae)}, against {format_number(other)}"
            )
        prefix = "after the corrections, " if self.diagnosis.corrections else ""
        return f"{prefix}{clauses[max(clauses)]} for other rows with like predictions"

    def search_slices(self) -> list[SignificantSlice]:
        """Return the searched slices that are weak among the rows that no defect covers."""
        if not self.space.axes:
            return []
        mask = np.ones(len(self.space.sample.rows), bool)
        for entry in self.diagnosis.slices:
            mask[entry.result.row_indices] = False
        if self._spread_residuals:  # larger errors at larger predictions are the subject of the residuals section
            slices, limit = self.space.search(self._build_spread_tests, self._alpha, mask), _MAX_HARD_SLICES
        elif self.loss_kind == HARD:  # such slices have large effects, so their columns have a signal alone
            slices, limit = (
                self.space.search(self._build_loss_tests, self._alpha / 10, mask, MIN_CROSSED_COLUMNS),
                _MAX_HARD_SLICES,
            )
        else:
            slices, limit = self.space.search(self._build_loss_tests, self._alpha, mask), _MAX_FOUND_SLICES
        return list(itertools.islice(slices, limit))

    def is_primary_better(self, result: SliceResult) -> bool:
        """Return whether the primary metric contradicts a higher loss in `result`.

        Without a supervised truth it cannot: a slice whose clusters are all swapped agrees with itself perfectly.
        """
        sample, metric = self.space.sample, self.space.sample.primary_metric
        difference, is_supervised = result.difference.get(metric.name), get_task(sample.rows.task).is_supervised
        return is_supervised and difference is not None and difference.value * metric.direction > 0

    def _compute_primary_p_value(self, result: SliceResult) -> float:
        """Return the p-value that the primary metric is worse in `result` than in the other rows, from its interval."""
        sample, metric = self.space.sample, self.space.sample.primary_metric
        difference = result.difference.get(metric.name)
        if difference is None or result.rows < MIN_RELIABLE_ROWS or not difference.value * metric.direction < 0:
            return 1.0
        margin = difference.high - difference.value if metric.direction > 0 else difference.value - difference.low
        if not 0 < margin < math.inf:
            return 1.0
        # The interval is calibrated at its own level. Far beyond that, its errors have heavier tails than the normal's.
        z = compute_normal_quantile(sample.evaluator.confidence) * abs(difference.value) / margin
        return float(compute_normal_tail(convert_t_to_z(z, min(result.rows / 10, 100))))

    def judge_named(self, results: Sequence[SliceResult]) -> list[tuple[str, float] | None]:
        """Return the kind and the adjusted p-value of each of the named `results` that is weak, and otherwise None."""
        space = self.space
        tests = {**self._build_spread_tests(), **self._build_loss_tests()}
        test_count = (len(tests) + 1) * max(space.named_count, sum(result.judged for result in results))
        significant = space.test_named(tests, self._alpha * len(tests) / (len(tests) + 1))

        def judge_result(result: SliceResult) -> tuple[str, float] | None:
            matches = [entry for entry in significant if entry.where == result.where]
            if noisy := next((entry for entry in matches if entry.kind.startswith(NOISY)), None):
                return NOISY, noisy.p_value
            if matches and not self.is_primary_better(result):
                return self.loss_kind, matches[0].p_value
            p_value = self._compute_primary_p_value(result) * test_count
            return (self.loss_kind, p_value) if p_value <= self._alpha else None

        return [judge_result(result) if result.judged else None for result in results]
