"""The exceptions that do not indicate a bug, and helpers that format their messages."""

import re
from collections.abc import Container, Iterable
from difflib import get_close_matches

# The keyword form of each flag for which it is not the flag's own name followed by "=".
_IRREGULAR_KEYWORDS = {
    **{name: f"{name}s=" for name in ("cause", "feature", "label", "metric", "slice")},
    **{name: f"{name.removeprefix('no_')}=False" for name in ("no_search", "no_stem")},
    **{
        name: f"{name}=True"
        for name in ("all_rows", "drop_missing", "fast", "idf", "keep_na", "learning_curve", "missing_as_wrong")
    },
    "suspects": "suspects=True",
}
# The parts of a sentence that hold the user's data or a command: a value from `quote_value`, or a code span.
LITERAL_PATTERN = (
    r"""(?<![\w`])(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")(?!\w)"""
    r"|(?<!`)(?P<fence>`+)(?!`)(?P<code>.+?)(?<!`)(?P=fence)(?!`)"
)
_FLAG_PATTERN = rf"""(?x)
    {LITERAL_PATTERN}
  | (?<![^\s(]) --(?: (?P<choice_flag>task|score-of|metric) [ ] (?P<choice>[a-z]\w*)
                   | (?P<flag>[a-z][a-z-]*)
                     (?: [ ] (?: (?P<literal> '[^'\n]*' | "[^"\n]*" | -?\d+ | [A-Z]+\b )
                               | (?P<word> none\b | f1\b | [a-z]+[:/][\w=,./-]*\w ) ) )? )
"""


def convert_flags_to_keywords(message: str, known_flags: Container[str] | None = None) -> str:
    """Return `message` with each command-line flag, and a value that follows it, written as a Python keyword.

    Quoted values and code spans are kept. So is a flag that is not in `known_flags`, where that is given.
    """

    def convert_flag(match: re.Match[str]) -> str:
        flag = match["choice_flag"] or match["flag"]
        if flag is None or (known_flags is not None and f"--{flag}" not in known_flags):
            return match[0]
        name = flag.replace("-", "_")
        word = match["choice"] or match["word"]
        value = repr(word) if word else match["literal"] or ""
        separator = "," if message.startswith(" --", match.end()) else ""
        return _IRREGULAR_KEYWORDS.get(name, f"{name}=") + value + separator

    return re.sub(_FLAG_PATTERN, convert_flag, message) if "--" in message else message


class InputError(ValueError):
    """The input cannot be evaluated as given. `str(error)` states the cause and the remedy, and names keywords.

    Attributes:
        command_line_message: The same message with flags in place of keywords, as the command line prints it.
        cause: The part of `command_line_message` that says what is wrong with the input.
        remedy: The part that says what to change, where it was given separately from `cause`.
        code: A stable identifier of the kind of error, such as "missing_value".
        location: The file, line or row of the first invalid value, or None.
        option: The keyword of the option that resolves the error, such as "positive", or None.

    Example:
        >>> import calipers
        >>> try:
        ...     calipers.evaluate(truth=[0, 1, 1], prediction=[0, 1, 0], confidence=95)
        ... except calipers.InputError as error:
        ...     print(error.code, error.option)
        ...     print(error)
        invalid_option confidence
        The confidence must lie between 0 and 1, such as 0.95, not 95.
    """

    def __init__(
        self,
        cause: str,
        remedy: str | None = None,
        *,
        code: str = "invalid_input",
        location: str | None = None,
        option: str | None = None,
    ) -> None:
        self.command_line_message = cause if remedy is None else f"{cause} {remedy}"
        super().__init__(convert_flags_to_keywords(self.command_line_message))
        self.cause = cause
        self.remedy = remedy
        self.code = code
        self.location = location
        self.option = option

    def append_line(self, line: str, python_line: str | None = None) -> None:
        """Add `line` to the remedy and the messages. `python_line`, if given, replaces it in `str(error)`."""
        self.remedy = f"{self.remedy or ''}\n{line}"
        self.command_line_message += f"\n{line}"
        self.args = (f"{self}\n{python_line or line}",)


class UndefinedMetricError(Exception):
    """A statistic does not exist for these rows. `str(error)` becomes the note of its metrics.

    `option` is the keyword of the option that would define the statistic, or None.
    """

    def __init__(self, reason: str, *, option: str | None = None) -> None:
        self.reason = reason
        self.option = option
        super().__init__(reason if option is None else f"{reason} (--{option})")


def format_list(items: Iterable[object], limit: int = 12) -> str:
    """Return the first `limit` of `items`, quoted for a message, and the count of the others."""
    items = list(items)
    text = ", ".join(quote_value(item) for item in items[:limit])
    return text if len(items) <= limit else f"{text} and {len(items) - limit:,} more"


def quote_value(value: object) -> str:
    """Return the `repr` of `value`, which escapes control characters. Strings are truncated to 60 characters."""
    return repr(value[:57] + "..." if isinstance(value, str) and len(value) > 60 else value)


def suggest_closest_match(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the one of `choices` that is most similar to `word`, or "" if none is."""
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(word.casefold(), choices_by_casefold, n=1)
    return f" Did you mean {quote_value(choices_by_casefold[matches[0]])}?" if matches else ""


def format_plural(count: int, noun: str) -> str:
    """Return `count` with `noun` in the matching number: "1 row", "1,200 rows", "3 classes"."""
    if count == 1:
        return f"{count:,} {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"
