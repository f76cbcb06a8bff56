"""The input of one evaluation between the resolution of roles and the encoding of rows."""

from dataclasses import dataclass

from calipers.arrays import Array
from calipers.data.columns import Column
from calipers.data.diagnostics import Diagnostics
from calipers.data.missing import filter_complete_rows
from calipers.data.role_columns import build_role_column
from calipers.data.roles.rules import RoleRules
from calipers.data.table import Table
from calipers.settings import Settings


@dataclass
class TaskInput:
    """The columns in each role. A task's input functions read and replace them."""

    table: Table
    settings: Settings
    roles: dict[str, list[str]]  # the table's columns in each role; a role that was given as values has none
    columns: dict[str, Column]  # by role
    diagnostics: Diagnostics
    input_indices: Array | None = None  # the indices in `table` of the rows in `columns`, unless they are all
    memory_reason: str | None = None  # why the rows cannot be encoded in partitions
    payload: object = None  # what the task's `read_columns` leaves for its `encode_rows`

    @property
    def unassigned_columns(self) -> list[str]:
        """The columns of `table` that have no role."""
        assigned = set[str]().union(*self.roles.values())
        return [name for name in self.table.frame.columns if name not in assigned]

    def read_role(self, role: str, names: list[str], rules: RoleRules) -> None:
        """Assign the columns `names` to `role`, and read them according to `rules`."""
        self.roles[role] = names
        self.columns[role] = build_role_column(self.table, names, role, self.settings, rules)

    def drop_role(self, role: str) -> None:
        self.roles.pop(role, None)
        self.columns.pop(role, None)

    def remove_incomplete_rows(self, rules: RoleRules) -> None:
        """Remove the rows that are not to be evaluated, and raise `InputError` for missing values."""
        if required := {role: column for role, column in self.columns.items() if rules.requires_values(role)}:
            kept, indices = filter_complete_rows(required, self.settings, self.diagnostics)
            if indices is not None:
                self.columns = {role: kept.get(role) or column.take(indices) for role, column in self.columns.items()}
                self.input_indices = indices
