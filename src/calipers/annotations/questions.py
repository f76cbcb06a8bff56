"""The questions that a review can ask about a row, and their valid answers."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from calipers.errors import InputError, format_list, quote_value, suggest_closest_match

CAUSE, RIGHT, RATING = "cause", "right", "rating"


class Cause(NamedTuple):
    description: str
    remedy: str


CAUSES = {
    "label noise": Cause("The label is wrong", "Fix the labels before the model."),
    "ambiguous": Cause("More than one answer is fair", "Sharpen the labelling guide, or merge the classes."),
    "missing features": Cause("The input lacks what is needed", "Build features, or collect better data."),
    "distribution shift": Cause("Unlike the training data", "Retrain on representative data."),
    "rare pattern": Cause("Too few training rows like it", "Collect or upweight rows like these."),
    "model failure": Cause("The model should have got it", "Try a stronger model, or tune this one."),
}
MAX_LISTED_RATINGS = 21
_PREFERENCE = "preference"
_PREFERENCE_VALUES = {"first": 0.0, "tie": 0.5, "second": 1.0}
_YES_NO_ALIASES = {
    **dict.fromkeys(("y", "true", "1", "right"), "yes"),
    **dict.fromkeys(("n", "false", "0", "wrong"), "no"),
}


class Scale(NamedTuple):
    """The integers that a rating can take, or a preference between two texts."""

    lowest: int
    highest: int
    pairwise: bool = False

    @property
    def question(self) -> str:
        """The identifier in stores and sheets. Each scale has its own, so that ratings on two scales never mix."""
        if self.pairwise:
            return _PREFERENCE
        return RATING if self == DEFAULT_SCALE else f"{RATING}_{self.lowest}_to_{self.highest}".replace("-", "m")

    def format_range(self) -> str:
        return "first, tie or second" if self.pairwise else f"{self.lowest} to {self.highest}"

    def parse_value(self, answer: str) -> float:
        """Return a stored answer as the number that `calipers judge` would write for it."""
        return _PREFERENCE_VALUES[answer] if self.pairwise else int(answer)


DEFAULT_SCALE, PAIRWISE_SCALE = Scale(1, 5), Scale(0, 1, pairwise=True)
QUESTION_PATTERN = rf"{CAUSE}|{RIGHT}|{_PREFERENCE}|{RATING}(?:_m?\d{{1,400}}_to_m?\d{{1,400}})?"


def parse_scale(question: str) -> Scale | None:
    """Return the scale that `question` identifies, or None if it asks for no rating."""
    if match := re.fullmatch(rf"{RATING}_(-?\d+)_to_(-?\d+)", question.replace("m", "-")):
        return Scale(int(match[1]), int(match[2]))
    return {RATING: DEFAULT_SCALE, _PREFERENCE: PAIRWISE_SCALE}.get(question)


def list_answers(question: str) -> list[str]:
    """Return the built-in answers to `question`: none for a scale with over MAX_LISTED_RATINGS values."""
    if (scale := parse_scale(question)) is None:
        return list(CAUSES) if question == CAUSE else ["yes", "no"]
    if scale.pairwise:
        return list(_PREFERENCE_VALUES)
    if scale.highest - scale.lowest >= MAX_LISTED_RATINGS:
        return []
    return list(map(str, range(scale.lowest, scale.highest + 1)))


def _validate_rating(answer: str, scale: Scale) -> str:
    match = re.fullmatch(r"([-+]?\d{1,400})(?:\.0+)?", answer.strip())
    if not match or not scale.lowest <= int(match[1]) <= scale.highest:
        raise InputError(
            f"{quote_value(answer)} is not a known rating.",
            f"Use an integer from {scale.format_range()}.",
            code="invalid_answer",
        )
    return str(int(match[1]))


def normalize_answer(answer: str) -> str:
    """Return `answer` case-folded and with single spaces as separators: "Label_noise " becomes "label noise"."""
    return " ".join(answer.replace("_", " ").replace("-", " ").casefold().split())


def resolve_answer(question: str, answer: str, choices: Iterable[str]) -> str:
    """Return the item of `choices` that `answer` is a spelling of. Raise `InputError` if there is none."""
    if (scale := parse_scale(question)) and not scale.pairwise:
        return _validate_rating(answer, scale)
    choice_by_spelling = {normalize_answer(choice): choice for choice in choices}
    spelling = normalize_answer(answer) if question == CAUSE else answer.strip().casefold().removesuffix(".0")
    if question == RIGHT:
        spelling = _YES_NO_ALIASES.get(spelling, spelling)
    if spelling not in choice_by_spelling:
        valid_answers = choice_by_spelling.values()
        hint = ", or declare your own with --cause" if question == CAUSE else ""
        raise InputError(
            f"{quote_value(answer)} is not a known {'answer' if question == RIGHT else question}.",
            suggest_closest_match(answer, valid_answers).strip() or f"Use {format_list(valid_answers)}{hint}.",
            code="invalid_answer",
        )
    return choice_by_spelling[spelling]
