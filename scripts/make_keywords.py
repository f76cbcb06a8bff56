"""Write src/calipers/keywords.py: the options in settings.py as TypedDicts, which editors and type checkers read."""

from pathlib import Path

from calipers.settings import CompareSettings, CrossValidationSettings, OptionSpec, Settings, get_option_specs

OUTPUT_PATH = Path(__file__).parents[1] / "src" / "calipers" / "keywords.py"
HEADER = '''"""The keyword options of the entry points, for type checkers. scripts/make_keywords.py generates this file."""

from typing import Literal, SupportsFloat, SupportsIndex, TypedDict
'''
ANNOTATIONS = {bool: "bool | None", float: "SupportsFloat | None", int: "SupportsIndex | None"}


def format_annotation(name: str, spec: OptionSpec) -> str:
    if name == "task":  # the registry can grow
        return "str | None"
    if isinstance(spec["kind"], tuple):
        return "Literal[{}] | None".format(", ".join(f'"{choice}"' for choice in spec["kind"]))
    return ANNOTATIONS.get(spec["kind"], "object")


def generate_class(class_name: str, base_name: str, specs: dict[str, OptionSpec]) -> str:
    fields = "".join(f"    {name}: {format_annotation(name, spec)}\n" for name, spec in specs.items())
    return f"class {class_name}({base_name}, total=False):\n{fields}"


def generate_module() -> str:
    common_specs = get_option_specs(Settings)
    classes = [generate_class("Keywords", "TypedDict", common_specs)]
    for settings_type in (CompareSettings, CrossValidationSettings):
        specs = {name: spec for name, spec in get_option_specs(settings_type).items() if name not in common_specs}
        classes.append(generate_class(settings_type.__name__.replace("Settings", "Keywords"), "Keywords", specs))
    return "\n\n".join([HEADER, *classes])


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_module(), encoding="utf-8")
