"""The options of a judge. Both the Python keywords and the command line are generated from them."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from urllib.parse import urlsplit

from calipers.errors import InputError, quote_value
from calipers.settings import Options, declare_option, to_list

KEY_VARIABLE = "CALIPERS_JUDGE_KEY"
_INTEGER_RANGES = {"lowest": (-1000, 1000), "highest": (-1000, 1000), "concurrency": (1, 256), "retries": (0, 100)}
_RESERVED_PARAMETERS = {"model", "messages", "stream"}


@dataclass(frozen=True)
class JudgeSettings(Options):
    endpoint: str = declare_option("Required. An OpenAI-compatible API, such as http://localhost:8000/v1.", value="URL")
    model: str = declare_option("Required. The judge's name at that endpoint.", value="NAME")
    key_variable: str | None = declare_option(
        f"The environment variable that holds the key. Default: {KEY_VARIABLE}.", value="NAME"
    )

    rubric: str | os.PathLike[str] | None = declare_option("A text file that says how to grade.", value="FILE")
    criterion: str | None = declare_option("How to grade, in place of a file.", value="TEXT")
    lowest: int = declare_option("The worst rating.", 1, int)
    highest: int = declare_option("The best rating.", 5, int)

    prediction: str | None = declare_option("The text to grade.", value="COLUMN")
    versus: str | None = declare_option("A second text, to compare with the first in both orders.", value="COLUMN")
    reference: str | Sequence[str] | None = declare_option(
        "A correct answer to grade against.", many=True, value="COLUMN"
    )
    question: str | Sequence[str] | None = declare_option("What the text responds to.", many=True, value="COLUMN")
    sheet: str | None = declare_option("The sheet of a workbook.", value="NAME")

    parameters: Mapping[str, object] | str | Sequence[str] | None = declare_option(
        "A field of each request, such as max_tokens=500. temperature=null leaves that one out.",
        many=True,
        flag="--parameter",
        value="NAME=VALUE",
    )
    concurrency: int = declare_option("The most requests at a time.", 4, int)
    timeout: float = declare_option("The seconds to wait for a reply.", 120, float)
    retries: int = declare_option("How often to repeat a request that fails.", 4, int)
    cache: str | os.PathLike[str] | None = declare_option(
        "Where replies are kept. Default: ~/.cache/calipers/judge.", value="DIR"
    )

    def __post_init__(self) -> None:
        if not self.endpoint or not self.model:
            raise InputError(
                "There is no default judge.",
                "Name one with --endpoint URL and --model NAME.",
                code="missing_option",
                option="model" if self.endpoint else "endpoint",
            )
        _check_endpoint(str(self.endpoint))
        for name, (minimum, maximum) in _INTEGER_RANGES.items():
            if not isinstance(value := getattr(self, name), int) or not minimum <= value <= maximum:
                cause = f"--{name} must be an integer from {minimum} to {maximum}, not {quote_value(value)}."
                raise _make_option_error(name, cause)
        if not isinstance(self.timeout, Real) or not 0 < self.timeout <= 86_400:
            cause = f"--timeout must be above 0 and at most 86400 seconds, not {quote_value(self.timeout)}."
            raise _make_option_error("timeout", cause)
        if self.lowest >= self.highest:
            raise _make_option_error(
                "lowest", f"The scale runs from {self.lowest} to {self.highest}.", "Put --lowest below --highest."
            )
        if self.versus and (self.lowest, self.highest) != (JudgeSettings.lowest, JudgeSettings.highest):
            raise _make_option_error(
                "versus", "A comparison has a winner, not a scale.", "Leave out --lowest and --highest, or --versus."
            )
        if self.rubric and self.criterion:
            raise _make_option_error("rubric", "--rubric and --criterion both say how to grade.", "Give one of them.")
        if not (self.rubric or self.criterion or self.reference or self.versus):
            raise InputError(
                "The judge has nothing to grade by.",
                "Give --rubric, --criterion, --reference or --versus.",
                code="missing_option",
                option="rubric",
            )

    @property
    def request_parameters(self) -> dict[str, object]:
        """The fields of a request's body, other than the model and the messages."""
        if isinstance(self.parameters, Mapping):
            parameters = dict(self.parameters)
        else:
            parameters = dict(map(_parse_parameter, to_list(self.parameters)))
        if reserved_names := parameters.keys() & _RESERVED_PARAMETERS:
            cause = f"--parameter cannot set {quote_value(min(reserved_names))}, which the judge relies on."
            raise _make_option_error("parameters", cause, "Leave it out.")
        return {name: value for name, value in {"temperature": 0, **parameters}.items() if value is not None}


def _make_option_error(option: str, cause: str, remedy: str | None = None) -> InputError:
    return InputError(cause, remedy, code="invalid_option", option=option)


def _parse_parameter(text: str) -> tuple[str, object]:
    """Split `text`, of the form NAME=VALUE. VALUE is parsed as JSON if it is valid JSON."""
    name, _, value = text.partition("=")
    if not name or not value:
        raise _make_option_error(
            "parameters", f"--parameter {quote_value(text)} is not NAME=VALUE.", "Write it like max_tokens=500."
        )
    try:
        return name, json.loads(value, parse_constant=str)
    except ValueError:
        return name, value


def _check_endpoint(endpoint: str) -> None:
    # Neither message quotes `endpoint`, which may contain a key.
    try:
        url = urlsplit(endpoint)
        is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not endpoint.isprintable() or " " in endpoint:
        raise _make_option_error(
            "endpoint", "The endpoint is not a web address.", "Write it like http://localhost:8000/v1."
        )
    if "@" in url.netloc or url.query or url.fragment:
        raise _make_option_error(
            "endpoint", "The endpoint has a password or a query in it.", f"Remove that; a key goes in {KEY_VARIABLE}."
        )
