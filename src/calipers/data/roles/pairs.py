"""Pair a truth column with the outputs that are named after it: X_true with X_pred and X_proba."""

import re
from collections.abc import Iterable

from calipers.data.names import GENERIC_TOKENS, PREDICTION_TOKENS, SCORE_TOKENS, TRUTH_TOKENS, tokenize_name

type TargetKey = tuple[str, ...]

_OUTPUT_MARKERS = PREDICTION_TOKENS | SCORE_TOKENS


def _drop_generic_tokens(tokens: Iterable[str]) -> TargetKey:
    """Return `tokens` without `GENERIC_TOKENS`, unless there are no others, as in "y"."""
    tokens = tuple(tokens)
    return tuple(token for token in tokens if token not in GENERIC_TOKENS) or tokens


def get_truth_keys(name: str) -> list[TargetKey]:
    """Return the tokens that name the target of a truth column: ("price",) for "Actual Price"."""
    tokens = tokenize_name(name)
    keys = (
        _drop_generic_tokens(tokens[:index] + tokens[index + 1 :])
        for index, token in enumerate(tokens)
        if token in TRUTH_TOKENS
    )
    return [key for key in keys if key]


def _get_output_keys(name: str) -> dict[TargetKey, str]:
    """Return each target that `name` could be an output for, with its role.

    The marker is a run of tokens at one end, so a target may itself have a token such as "p" or "score".
    """
    tokens, keys = tokenize_name(name), {}
    for size in range(1, len(tokens)):
        for marker, target_tokens in ((tokens[:size], tokens[size:]), (tokens[-size:], tokens[:-size])):
            if set(marker) <= _OUTPUT_MARKERS | GENERIC_TOKENS and not _OUTPUT_MARKERS.isdisjoint(marker):
                keys[_drop_generic_tokens(target_tokens)] = "prediction" if SCORE_TOKENS.isdisjoint(marker) else "score"
    for index, token in enumerate(tokens[1:-1], 1):
        if token in _OUTPUT_MARKERS:
            target_tokens = _drop_generic_tokens(tokens[:index] + tokens[index + 1 :])
            keys.setdefault(target_tokens, "score" if token in SCORE_TOKENS else "prediction")
    return keys


def _get_symbols(name: str) -> list[str]:
    return re.findall(r"[^\w\s.:()\[\]-]", name)


class OutputIndex:
    """The columns that are named as outputs, by target."""

    def __init__(self, names: Iterable[str]) -> None:
        self._columns: dict[tuple[TargetKey, str], list[str]] = {}
        for name in names:
            for key, role in _get_output_keys(name).items():
                self._columns.setdefault((key, role), []).append(name)

    def find_paired_columns(self, truth: str, role: str) -> list[str]:
        """Return the columns that are named as the `role` of the column `truth`."""
        names = [name for key in get_truth_keys(truth) for name in self._columns.get((key, role), ()) if name != truth]
        return [name for name in names if _get_symbols(name) == _get_symbols(truth)] or names  # C++ is not C#
