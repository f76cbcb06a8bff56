"""The assignment of columns to roles while it is being resolved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from calipers.data.names import is_id_name
from calipers.data.roles.errors import RoleAssignment, RoleError
from calipers.data.roles.rules import RoleRules
from calipers.data.roles.scores import list_truth_classes
from calipers.data.roles.vocabulary import is_cluster_name, is_output_name
from calipers.data.rows import Label
from calipers.data.table import Table
from calipers.errors import format_list

OUTPUT_ROLES = ("prediction", "score")


@dataclass
class RoleState:
    """The roles that are known so far. `role_columns` maps each role to its columns of `table`."""

    table: Table
    role_columns: dict[str, list[str]]
    explicit_roles: set[str]  # roles that the user gave, as names or as values
    rules: RoleRules

    @property
    def unassigned_columns(self) -> list[str]:
        assigned = set[str]().union(*self.role_columns.values())
        return [name for name in self.table.frame.columns if name not in assigned]

    @property
    def resolved_roles(self) -> set[str]:
        return self.explicit_roles | self.role_columns.keys()

    @property
    def resolved_outputs(self) -> set[str]:
        return self.resolved_roles.intersection(OUTPUT_ROLES)

    @property
    def output_columns(self) -> list[str]:
        return [name for role in OUTPUT_ROLES for name in self.role_columns.get(role, ())]

    @property
    def first_truth_column(self) -> str:
        """The name of the first truth column, or "" if there is none."""
        return self.role_columns.get("truth", [""])[0]

    def list_candidate_columns(self) -> list[str]:
        """Return the unassigned columns whose dtype allows a truth or an output, which dates and times do not."""
        return [name for name in self.unassigned_columns if not self.table.frame[name].dtype.is_temporal()]

    def list_unmarked_columns(self) -> list[str]:
        """Return the unassigned columns that are named as neither an output nor an id, the last first."""
        return [name for name in reversed(self.unassigned_columns) if not is_output_name(name) and not is_id_name(name)]

    def list_classes(self) -> list[Label]:
        """Return the classes of the truth, or an empty list unless it is one column and the task has scores."""
        truth_names = self.role_columns.get("truth", [])
        if len(truth_names) != 1 or not self.rules.has_scores:
            return []
        return list_truth_classes(self.table.frame[truth_names[0]])

    def is_clustering(self, names: Sequence[str]) -> bool:
        """Return whether the task needs no truth, or one of `names` denotes clusters."""
        return self.rules.is_truth_optional or any(map(is_cluster_name, names))

    def make_ambiguity_error(self, cause: str, role: str, alternatives: Sequence[RoleAssignment]) -> RoleError:
        remedy = f"Name it with --{role}. The columns are {format_list(self.table.frame.columns, 30)}."
        return RoleError(cause, remedy, option=role, alternatives=alternatives)

    def assign_first_match(self, role: str, names: Sequence[str], *predicates: Callable[[str], bool]) -> None:
        """Give `role` to the column of `names` that is selected by the first of `predicates` that selects any.

        Raise `RoleError` if that predicate selects several columns.
        """
        for predicate in predicates:
            candidates = list(filter(predicate, names))
            if len(candidates) > 1:
                cause = f"The {role} could be any of {format_list(candidates)}."
                raise self.make_ambiguity_error(cause, role, [{role: [name]} for name in candidates])
            if candidates:
                self.role_columns[role] = candidates
                return
