"""Read the role and the level of a bound or a quantile from its column's name."""

import re
from typing import NamedTuple

from calipers.data.names import PREDICTION_TOKENS, strip_role_tokens
from calipers.data.quantile_levels import round_level

_ROLE_BY_SIDE = {
    **dict.fromkeys(("lo", "low", "lower", "lwr"), "lower"),
    **dict.fromkeys(("hi", "high", "upper", "upr"), "upper"),
}
_BOUND_TOKENS = frozenset({"pi", "bound", "interval", "conformal", "limit"})
_QUANTILE_TOKENS = frozenset({"q", "ql", "p", "quantile", "percentile"})
_MIN_INTERVAL_LEVEL = 0.1  # a smaller number, as in `lower_1`, is a counter or a quantile


class IntervalColumn(NamedTuple):
    stem: tuple[str, ...]  # the tokens that name the model or the target, as `strip_role_tokens` gives them
    role: str  # "lower", "upper" or "quantiles"
    level: float | None  # the number in the name, as a fraction


def _split_name(name: str) -> list[str]:
    """Return the lower-case words and decimal numbers of `name`. In a final "97_5", the underscore is a point."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", re.sub(r"(?<=\d)_(?=\d+$)", ".", name))
    return re.findall(r"\d+(?:\.\d+)?|[^\W\d_]+", name.casefold())


def _parse_level(token: str) -> float | None:
    """Return the fraction that `token` spells: "0.1", "10", "2.5", "05", "025" or "975". None if it spells none."""
    if not token[0].isdecimal() or token == "100":
        return None
    value = float(token)
    if token.isdecimal() and len(token) == 3:
        value /= 1000
    elif value >= 1:
        value /= 100
    return round_level(value) if 0 < value < 1 else None


def _get_stem(tokens: list[str]) -> tuple[str, ...]:
    return strip_role_tokens(" ".join(tokens))


def _parse_bound(tokens: list[str]) -> IntervalColumn | None:
    sides = [token for token in tokens if token in _ROLE_BY_SIDE]
    if len(sides) != 1:
        return None
    markers = {sides[0], *_BOUND_TOKENS}
    for index, token in enumerate(tokens):
        if (index == 0 or tokens[index - 1] in markers) and (level := _parse_level(token)):
            others = [other for other in (*tokens[:index], *tokens[index + 1 :]) if other not in markers]
            return IntervalColumn(_get_stem(others), _ROLE_BY_SIDE[sides[0]], level)
    if sides[0] in ("low", "high") and (PREDICTION_TOKENS | _BOUND_TOKENS).isdisjoint(tokens):
        return None  # usually a day's prices or temperatures
    return IntervalColumn(_get_stem([token for token in tokens if token not in markers]), _ROLE_BY_SIDE[sides[0]], None)


def _parse_quantile(tokens: list[str]) -> IntervalColumn | None:
    for index, token in enumerate(tokens):
        is_marked = index > 0 and tokens[index - 1] in _QUANTILE_TOKENS
        is_fraction = token.startswith("0.") and (index == 0 or tokens[index - 1] in PREDICTION_TOKENS)
        level = 0.5 if token == "median" else _parse_level(token) if is_marked or is_fraction else None
        if level:
            return IntervalColumn(_get_stem([*tokens[: index - is_marked], *tokens[index + 1 :]]), "quantiles", level)
    return None


def parse_interval_column(name: str) -> IntervalColumn | None:
    """Return what `name` denotes if it is like `lower`, `AutoETS-lo-80`, `q10` or `0.1`, and otherwise None."""
    tokens = _split_name(name)
    return _parse_bound(tokens) or _parse_quantile(tokens)


def get_name_level(name: str) -> float | None:
    parsed = parse_interval_column(name)
    return parsed.level if parsed else None


def pair_bound_names(lower_names: list[str], upper_names: list[str]) -> dict[float, tuple[int, int]]:
    """Return the indices of each interval's two names by its level, or {} unless the names give every level.

    The names have the interval's level, as `lo_80` and `hi_80` do, or the quantiles', as `lower_5` and `upper_95` do.
    """
    upper_indices = {get_name_level(name): index for index, name in enumerate(upper_names)}
    pairs = {}
    for index, level in enumerate(map(get_name_level, lower_names)):
        if level is not None and level >= _MIN_INTERVAL_LEVEL and level in upper_indices:
            pairs[level] = index, upper_indices[level]
        elif level is not None and level < 0.5 and round_level(1 - level) in upper_indices:
            pairs[round_level(1 - 2 * level)] = index, upper_indices[round_level(1 - level)]
    return pairs if len(pairs) == len(lower_names) == len(upper_names) else {}
