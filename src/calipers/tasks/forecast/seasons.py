"""Read the option `season`."""

import numpy as np

from calipers.arrays import Array
from calipers.data.role_columns import build_role_column
from calipers.data.roles.rules import RoleRules
from calipers.data.table import Table
from calipers.errors import InputError, quote_value
from calipers.settings import Settings
from calipers.tasks.forecast.matching import find_named_column

_MAX_SEASON = 10**6


def read_seasons(table: Table, season: object) -> Array | None:
    """Return each row's season from the option `season`: a whole number, or the name of a column of `table`."""
    if season is None:
        return None
    remedy = "Give the number of time steps in a season, such as 7 or 12, or a column of such numbers."
    if (
        isinstance(season, str)
        and not season.isdecimal()
        and (name := find_named_column(table.frame.columns, [season]))
    ):
        column = build_role_column(table, [name], "season", Settings(), RoleRules())
        seasons = column.to_floats()
        if (is_invalid := (seasons < 1) | (seasons % 1 != 0) | (seasons > _MAX_SEASON)).any():
            column.raise_input_error(is_invalid, "is not a whole number from 1 up", remedy, option="season")
        return seasons.astype(np.int64)
    if not str(season).isdecimal() or not 1 <= int(str(season)) <= _MAX_SEASON:
        raise InputError(f"The season cannot be {quote_value(season)}.", remedy, code="invalid_option", option="season")
    return np.broadcast_to(np.int64(int(str(season))), table.height)
