"""Generate command-line options from the declarations in `settings`."""

import importlib
import os
import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import click

from calipers.cli.completion import select_completer
from calipers.cli.headings import DEFAULT_HEADING, HEADINGS, Option
from calipers.errors import InputError, quote_value
from calipers.settings import Options, OptionSpec, get_option_specs

type CommandFunction = Callable[..., object]
type CommandDecorator = Callable[[CommandFunction], CommandFunction]

# For these, a single value is still passed as a list.
_LIST_OPTIONS = ("labels", "features")


def _create_option(name: str, spec: OptionSpec, heading: str) -> CommandDecorator:
    """Return the Click decorator of the option `name`. An omitted option is None or empty, so a config can set it."""
    kind, help_text = spec["kind"], spec["help"]
    option = partial(click.option, spec["flag"], name, cls=Option, heading=heading)
    if kind is bool:
        return option(flag_value=not spec["default"], default=None, help=help_text)
    if spec["many"]:
        help_text += " Repeatable."
    if spec["default"] is not None:
        help_text += f" Default: {spec['default']}."
    return option(
        type=click.Choice(kind, case_sensitive=False) if isinstance(kind, tuple) else kind,
        multiple=spec["many"],
        metavar=spec["value"],
        help=help_text,
        shell_complete=select_completer(name, spec["value"]),
    )


def add_settings_options(settings_type: type[Options], excluded_names: Collection[str] = ()) -> CommandDecorator:
    """Return a decorator that gives a command every option of `settings_type` but `excluded_names`."""

    def add_options(command: CommandFunction) -> CommandFunction:
        decorators, heading = [], DEFAULT_HEADING
        for name, spec in get_option_specs(settings_type).items():
            heading = HEADINGS.get(name, heading)
            if name not in excluded_names:
                decorators.append(_create_option(name, spec, heading))
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return add_options


def import_object(reference: str) -> object:
    """Import the object that `reference` names as `module:name`. The working directory is searched last."""
    module_name, _, attribute_name = reference.partition(":")
    sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module_name.removesuffix(".py")), attribute_name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        cause = f"Cannot load {quote_value(reference)}: {error}."
        raise InputError(cause, "Write it as module:name.", code="invalid_reference") from None


def to_keyword_arguments(options: Mapping[str, object]) -> dict[str, Any]:
    """Convert the `options` that Click parsed to keywords of the Python API, without those that were not given."""
    keywords: dict[str, object] = {}
    for name, value in options.items():
        if value in (None, ()):
            continue
        if isinstance(value, tuple):
            items = [import_object(item) if name == "metrics" and ":" in item else item for item in value]
            keywords[name] = items[0] if len(items) == 1 and name not in _LIST_OPTIONS else items
        else:
            keywords[name] = value
    return keywords
