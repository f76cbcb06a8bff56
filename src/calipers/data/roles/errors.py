"""Errors in the assignment of columns to roles."""

from collections.abc import Sequence

from calipers.errors import InputError

type RoleAssignment = dict[str, list[str]]  # the columns of some roles


class RoleError(InputError):
    """The columns do not determine a role. `alternatives` are assignments that might, the likeliest first."""

    def __init__(
        self,
        cause: str,
        remedy: str | None = None,
        *,
        code: str = "ambiguous_role",
        option: str | None = None,
        alternatives: Sequence[RoleAssignment] = (),
    ) -> None:
        super().__init__(cause, remedy, code=code, option=option)
        self.alternatives = list(alternatives)


class MissingTruthError(RoleError):
    """No column is named as the truth."""
