"""Load options from TOML files, and merge them with those that were passed directly."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path

from calipers.errors import InputError, quote_value, suggest_closest_match
from calipers.settings import OptionSpec, Settings, get_option_specs, to_list

type ConfigPath = str | os.PathLike[str]


def _build_config_error(path: ConfigPath, cause: str, remedy: str | None = None) -> InputError:
    return InputError(cause, remedy, code="invalid_config", location=str(path), option="config")


def _read_toml(path: ConfigPath) -> dict[str, object]:
    try:
        return tomllib.loads(Path(os.fspath(path)).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise _build_config_error(path, f"Cannot read the settings in {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        remedy = 'Write lines such as truth = "label".'
        raise _build_config_error(path, f"{path} is not TOML: {error}.", remedy) from None


def _find_requirement_table(table: Mapping[str, object], name: str) -> str | None:
    """Return the name of the first table within `table` that has a `require` key with a comparison operator."""
    if any(isinstance(text, str) and ("<" in text or ">" in text) for text in to_list(table.get("require"))):
        return name
    children = ((key, child) for key, value in table.items() for child in to_list(value) if isinstance(child, dict))
    return next(filter(None, (_find_requirement_table(child, f"{name}.{key}") for key, child in children)), None)


def _list_entries(path: ConfigPath, names_by_key: Mapping[str, str]) -> list[tuple[str, object]]:
    """Return the keys and values at the top level and under [tool.calipers]. Other tools' tables are skipped."""
    document = _read_toml(path)
    tool = document.get("tool")
    if not isinstance(tool, dict) or not isinstance(tool.get("calipers"), dict):
        return list(document.items())
    entries = list(tool.pop("calipers").items())
    for key, value in document.items():
        is_table = any(isinstance(item, dict) for item in to_list(value))
        if not is_table or key.replace("-", "_") in names_by_key:
            entries.append((key, value))
        elif table := _find_requirement_table({key: value}, ""):
            raise _build_config_error(
                path, f"{path} has requirements under [{table[1:]}].", "Move them to [tool.calipers]."
            )
    return entries


def _check_value_type(name: str, value: object, spec: OptionSpec, path: ConfigPath) -> None:
    """Raise `InputError` if the TOML `value` has a type that the option `name` does not accept."""
    if name == "date":
        return
    allowed_types: tuple[type, ...] = (str, int, float)
    if spec["role"]:
        allowed_types = (str,)
    elif name == "edges":
        allowed_types = (dict, str)
    items = value if isinstance(value, list) and spec["many"] else [value]
    if not all(isinstance(item, allowed_types) for item in items):
        raise _build_config_error(path, f"In {path}, {name} cannot be {quote_value(value)}.", spec["help"])


def load_settings[S: Settings](settings_type: type[S], options: Mapping[str, object]) -> S:
    """Return the settings from `options` and from the files in `options["config"]`.

    Requirements from every source apply. For any other option, `options` overrides the files.
    """
    options = {name: value for name, value in options.items() if value is not None}
    paths, specs = to_list(options.pop("config", None)), get_option_specs(settings_type)
    names_by_key = {
        key: name
        for name, spec in specs.items()
        for key in (name, spec["flag"].removeprefix("--").replace("-", "_"))
        if not key.startswith("no_") and name != "config"
    }
    file_options: dict[str, object] = {}
    requirements = []
    for path in paths:
        for key, value in _list_entries(path, names_by_key):
            if (name := names_by_key.get(key.replace("-", "_"))) is None:
                cause = f"{path} has an unknown setting {quote_value(key)}.{suggest_closest_match(key, specs)}"
                raise _build_config_error(path, cause)
            _check_value_type(name, value, specs[name], path)
            if name == "require":
                requirements += to_list(value)
            elif repr(previous := file_options.setdefault(name, value)) != repr(value):  # NaN is unequal to itself
                cause = f"{path} sets {name} to {quote_value(value)}, but it is also set to {quote_value(previous)}."
                raise _build_config_error(path, cause, "Set it once.")
    # An iterator becomes a list here, since the requirements are read several times.
    requirements += to_list(options.get("require"))
    return settings_type.from_options({**file_options, **options, "require": requirements or None})
