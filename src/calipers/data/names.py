"""Tokenize column names, and match the names of score columns to classes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from calipers.data.labels import canonicalize_label, group_labels
from calipers.data.rows import Label

TRUTH_TOKENS = frozenset(
    {"true", "truth", "actual", "actuals", "obs", "observed", "gold", "gt", "groundtruth", "ytrue"}
)
UNIQUE_ID_TOKENS = frozenset({"id", "uuid", "guid"})  # these denote a key of either a row or an entity
ID_TOKENS = UNIQUE_ID_TOKENS | {"index", "idx", "key", "row", "unnamed"}  # these denote a key of a row
PREDICTION_TOKENS = frozenset(
    {"pred", "preds", "predict", "predicted", "prediction", "predictions", "ypred", "yhat", "hat", "forecast", "fitted"}
)
PROBABILITY_TOKENS = frozenset({"p", "prob", "probs", "proba", "probas", "probability", "probabilities", "yprob"})
SCORE_TOKENS = PROBABILITY_TOKENS | {"score", "scores", "yscore", "confidence", "conf", "logit", "logits"}
# Sampling units that also identify a person.
PERSONAL_UNIT_TOKENS = frozenset({"patient", "user", "customer", "participant", "speaker", "household", "session"})
UNIT_NAME_TOKENS = PERSONAL_UNIT_TOKENS | {"subject", "doc", "document"}
# In the name of a column beside generated text, these mark a score of that text.
TEXT_SCORE_TOKENS = frozenset(
    {"bleu", "chrf", "rouge", "bertscore", "bert", "comet", "meteor", "judge", "rating", "score", "human"}
)
# Tokens that do not identify the quantity in a column.
GENERIC_TOKENS = frozenset(
    {"y", "label", "labels", "class", "value", "values", "target", "ground", "model", "test", "of"}
)
_TIME_TOKENS = frozenset(
    {"date", "datetime", "timestamp", "ts", "ds", "time", "day", "week", "month", "quarter", "year", "period"}
)
_NON_STEM_TOKENS = TRUTH_TOKENS | PREDICTION_TOKENS | SCORE_TOKENS | GENERIC_TOKENS

_AFFIX = "|".join(sorted(SCORE_TOKENS | PREDICTION_TOKENS | {"y", "class", "label", "of"}, key=len, reverse=True))
_PREFIX_TOKEN = rf"(?:(?:{_AFFIX})(?:[\s_.:=(\[]+|-(?!\d)|(?=-?\d)))"
# All leading affix tokens, or only the first: the class of ".pred_class_1" may be 1 or "class_1".
_PREFIXES = [re.compile(rf"\.?{_PREFIX_TOKEN}{quantifier}", re.IGNORECASE) for quantifier in ("+", "")]
_SUFFIX = re.compile(rf"(?:[\s_.:-]+(?:{_AFFIX}))+$", re.IGNORECASE)


@lru_cache(maxsize=65536)
def tokenize_name(name: str) -> tuple[str, ...]:
    """Return the lower-case tokens of `name`, for any case and separators. A trailing unit in brackets is dropped."""
    name = re.sub(r"(?<=\w\w)\s+[(\[][^()\[\]]*[)\]]\s*$", "", unicodedata.normalize("NFC", name))
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|ID$)", " ", name)
    return tuple(re.findall(r"\d+|[^\W\d_]+", name.casefold()))


def strip_role_tokens(name: str) -> tuple[str, ...]:
    """Return the stem of `name`, which is its tokens without those for a role: ("price",) for "Predicted Price"."""
    return tuple(token for token in tokenize_name(name) if token not in _NON_STEM_TOKENS)


def is_id_name(name: str) -> bool:
    """Return whether `name` has a token that denotes a row key."""
    return not ID_TOKENS.isdisjoint(tokenize_name(name))


def is_time_name(name: str) -> bool:
    """Return whether `name` is only words for a point in time, such as "month" or "date_time"."""
    return bool(tokens := tokenize_name(name)) and _TIME_TOKENS.issuperset(tokens)


def find_common_prefix(names: Sequence[str]) -> str:
    first, last = min(names, default=""), max(names, default="")
    return next((first[:index] for index, character in enumerate(first) if character != last[index]), first)


def list_class_affix_splits(name: str) -> list[tuple[tuple[str, ...], Label]]:
    """Return each split of `name` into an affix and a class: ("prob",) and "cat" for "prob_cat"."""
    splits: list[tuple[tuple[str, ...], Label]] = [((), canonicalize_label(name))]
    for prefix in dict.fromkeys(match[0] for pattern in _PREFIXES if (match := pattern.match(name))):
        if remainder := name[len(prefix) :]:
            splits.append(
                (tokenize_name(prefix), canonicalize_label(remainder.rstrip(")]") if prefix[-1] in "([" else remainder))
            )
    if (suffix := _SUFFIX.search(name)) and suffix.start():
        splits.append((("", *tokenize_name(suffix[0])), canonicalize_label(name[: suffix.start()])))
    return splits


class ClassNameMatcher:
    """Matches parts of column names to classes, in any case and spacing."""

    def __init__(self, classes: Iterable[Label]) -> None:
        self._classes = {label: label for label in classes}
        self._classes_by_tokens = group_labels(self._classes, self._get_token_key)

    @staticmethod
    def _get_token_key(label: Label) -> object:
        return (tokenize_name(label) or label) if isinstance(label, str) else label

    def match_class(self, label: Label) -> Label | None:
        """Return the class that equals `label`, or else the only one with the same tokens, or None."""
        matches = self._classes_by_tokens.get(self._get_token_key(label), [])
        return self._classes.get(label, matches[0] if len(matches) == 1 else None)

    def group_by_affix(self, names: Sequence[str]) -> dict[tuple[str, ...], dict[str, Label]]:
        """Return the groups of `names` that share an affix and include a known class, with the class of each name.

        An affix such as "prob_" also includes the classes that do not occur in the data.
        """
        groups: dict[tuple[str, ...], dict[str, Label]] = {}
        for name in names:
            for affix, label in list_class_affix_splits(name):
                known_class = self.match_class(label)
                if known_class is not None or (
                    affix and not set(tokenize_name(str(label))) <= SCORE_TOKENS | PREDICTION_TOKENS | GENERIC_TOKENS
                ):
                    groups.setdefault(affix, {})[name] = label if known_class is None else known_class
        return {
            affix: group for affix, group in groups.items() if any(label in self._classes for label in group.values())
        }

    def bind_columns(self, names: Sequence[str]) -> list[Label] | None:
        """Return the class of each score column in `names`, or None if the names do not determine them."""
        for affix, group in self.group_by_affix(names).items():
            if len(group) == len(names):
                return [group[name] for name in names]
            if not affix and self._classes.keys() <= set(group.values()):
                return [group.get(name, canonicalize_label(name)) for name in names]
        return None
