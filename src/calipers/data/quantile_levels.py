"""Convert between the levels of quantiles, those of central intervals, and their spelling in names."""

from collections.abc import Sequence

import numpy as np

_DECIMAL_PLACES = 10  # so that (1 - 0.8) / 2 equals 0.1


def round_level(level: float) -> float:
    return round(float(level), _DECIMAL_PLACES)


def parse_level(value: object) -> float | None:
    """Return `value`, a number or its text, as a level. None unless it lies between 0 and 1."""
    try:
        level = round_level(float(str(value)))
    except ValueError:
        return None
    return level if 0 < level < 1 else None


def get_bound_levels(interval_level: float) -> tuple[float, float]:
    """Return the quantile levels of the bounds of the central interval with the nominal coverage `interval_level`."""
    return round_level((1 - interval_level) / 2), round_level((1 + interval_level) / 2)


def get_interval_level(quantile_level: float) -> float:
    """Return the nominal coverage of the central interval that has a bound at `quantile_level`."""
    return round_level(abs(1 - 2 * quantile_level))


def list_interval_levels(quantile_levels: Sequence[float]) -> list[float]:
    """Return the levels of the central intervals that have both bounds in `quantile_levels`, in ascending order."""
    return sorted(
        get_interval_level(level)
        for level in quantile_levels
        if level < 0.5 and round_level(1 - level) in quantile_levels
    )


def select_nearest_levels(levels: Sequence[float], targets: Sequence[float]) -> list[float]:
    """Return the distinct members of `levels` that are nearest to each of `targets`, in the order of `targets`."""
    return list(dict.fromkeys(min(levels, key=lambda level: abs(level - target)) for target in targets if levels))


def format_percentage(level: float) -> str:
    """Return `level` as in a metric's name: "80" for 0.8, and "97.5" for 0.975."""
    return np.format_float_positional(round_level(100 * level), trim="-")
