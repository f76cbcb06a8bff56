"""Write the options that a report's sentence names as Python keywords."""

from functools import cache

from calipers.errors import convert_flags_to_keywords
from calipers.settings import CompareSettings, CrossValidationSettings, get_option_specs


@cache
def _list_flags() -> frozenset[str]:
    settings_types = (CompareSettings, CrossValidationSettings)
    return frozenset(spec["flag"] for options in settings_types for spec in get_option_specs(options).values())


def convert_options(sentence: str) -> str:
    """Return `sentence` with a keyword for each option's flag. Other words that start with dashes are kept."""
    return convert_flags_to_keywords(sentence, _list_flags())
