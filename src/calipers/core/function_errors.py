"""Restate an `InputError` for a bare function, whose parameters differ from the options of `evaluate`."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import wraps

from calipers.errors import LITERAL_PATTERN, InputError
from calipers.settings import Settings, get_option_specs

# The parameters that can stand for an option, other than the one with its name.
_PARAMETER_ALIASES = {
    "truth": ("y_true", "references"),
    "reference": ("references",),
    "prediction": ("y_pred", "predictions"),
    "score": ("y_score",),
    "weight": ("sample_weight",),
    "positive": ("pos_label",),
    "rating": ("ratings",),
    "rater": ("raters",),
}
_FIXED_OPTIONS = ("metrics", "task")  # a bare function determines these, even if it takes `**options`
_FLAG = r"(?<![^\s(])--[a-z][a-z-]*"


def _split_outside_literals(text: str, separator_pattern: str) -> list[str]:
    matches = re.finditer(rf"{LITERAL_PATTERN}|(?P<separator>{separator_pattern})", text)
    bounds = [0, *(index for match in matches if match["separator"] for index in match.span()), len(text)]
    return [text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True)]


def _map_options_to_parameters(function: Callable[..., object]) -> dict[str, str]:
    """Return the parameter of `function` for each option of `evaluate` that it has an equivalent of."""
    parameters = inspect.signature(function).parameters
    takes_options = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    parameter_by_option = {}
    for option, spec in get_option_specs(Settings()).items():
        if names := [name for name in (option, *_PARAMETER_ALIASES.get(option, ())) if name in parameters]:
            parameter_by_option[option] = names[0]
        elif takes_options and not spec.get("role") and option not in _FIXED_OPTIONS:
            parameter_by_option[option] = option
    return parameter_by_option


def _restate_sentence(sentence: str, flag_by_flag: Mapping[str, str]) -> str:
    """Return `sentence` with its flags renamed, and without the alternatives that need a flag that has no new name."""

    def is_available(text: str) -> bool:
        return all(flag in flag_by_flag for flag in re.findall(_FLAG, re.sub(LITERAL_PATTERN, "", text)))

    sentence = re.sub(rf" \({_FLAG}[^()]*\)", lambda match: match[0] if is_available(match[0]) else "", sentence)
    first, *others = _split_outside_literals(sentence.removesuffix("."), ", or ")
    if not is_available(first):
        return ""
    sentence = ", or ".join([first, *filter(is_available, others)]) + "." * sentence.endswith(".")
    return re.sub(rf"{LITERAL_PATTERN}|{_FLAG}", lambda match: flag_by_flag.get(match[0], match[0]), sentence)


def restate_error(error: InputError, function: Callable[..., object]) -> InputError:
    """Return `error` with only the remedies that `function` can follow, in terms of its parameters.

    If there are none, the remedy refers to `calipers.evaluate`.
    """
    parameter_by_option, specs = _map_options_to_parameters(function), get_option_specs(Settings())
    flag_by_flag = {
        specs[option]["flag"]: specs[option]["flag"] if name == option else f"--{name.replace('_', '-')}"
        for option, name in parameter_by_option.items()
    }

    def restate_text(text: str) -> str:
        sentences = _split_outside_literals(text, r"(?<=\.) (?=[A-Z])")
        return " ".join(filter(None, (_restate_sentence(sentence, flag_by_flag) for sentence in sentences)))

    remedy = error.remedy and (restate_text(error.remedy) or f"Use calipers.evaluate. {error.remedy}")
    cause = restate_text(error.cause) or f"Use calipers.evaluate. {error.cause}"
    option = parameter_by_option.get(error.option or "")
    return InputError(cause, remedy, code=error.code, location=error.location, option=option)


def restate_errors[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate the bare `function`, so that its errors suggest only its own parameters."""

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except InputError as error:
            raise restate_error(error, function).with_traceback(error.__traceback__) from None

    return call_function
