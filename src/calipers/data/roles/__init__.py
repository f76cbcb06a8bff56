"""Assign columns to the roles of truth, prediction and score, as the user names them or by inference."""

from calipers.data.names import tokenize_name
from calipers.data.roles.errors import MissingTruthError
from calipers.data.roles.resolver import RoleResolver
from calipers.data.roles.vocabulary import REFERENCE_TOKENS, is_cluster_name
from calipers.data.table import Table
from calipers.errors import InputError, format_list, quote_value, suggest_closest_match

__all__ = ["REFERENCE_TOKENS", "MissingTruthError", "RoleResolver", "is_cluster_name", "resolve_column_name"]


def resolve_column_name(table: Table, name: str, flag: str) -> str:
    """Return the column of `table` that `name`, given as the option `flag`, matches in any letter case and spacing."""
    columns = table.frame.columns
    if name in columns:
        return name
    tokens = tokenize_name(name)
    matches = [column for column in columns if tokens and tokenize_name(column) == tokens]
    if len(matches) != 1:
        raise InputError(
            f"{flag} names {quote_value(name)}, which is not a column.{suggest_closest_match(name, columns)}",
            f"The columns are {format_list(columns, 30)}.",
            code="unknown_column",
        )
    return matches[0]
