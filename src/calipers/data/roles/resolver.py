"""Resolve the roles that the user did not specify. Names propose candidates, and values select among them."""

import polars as pl

from calipers.data.roles import outputs, truth, vocabulary
from calipers.data.roles.errors import MissingTruthError, RoleError
from calipers.data.roles.rules import RoleRules
from calipers.data.roles.scores import has_probabilities, is_explicit_score
from calipers.data.roles.state import OUTPUT_ROLES, RoleState
from calipers.data.table import Table
from calipers.errors import format_list


class RoleResolver(RoleState):
    """Adds the roles that the user did not specify to `role_columns`."""

    def resolve_roles(self) -> None:
        """Find the truth and then the outputs. Raise `RoleError` if a role is ambiguous or missing."""
        if not self.explicit_roles & {"truth", *OUTPUT_ROLES}:
            truth.assign_paired_targets(self)
        if "truth" not in self.resolved_roles:
            truth.assign_truth(self)
        if "truth" not in self.resolved_roles and (references := self.find_references()):
            self.role_columns["truth"] = references
        if len(self.role_columns.get("truth", ())) > 1 and not self.resolved_outputs:
            outputs.assign_paired_outputs(self)
        if "truth" not in self.resolved_roles and not self.is_clustering(self.table.frame.columns):
            truth.raise_missing_truth(self)
        if not self.resolved_outputs:
            outputs.assign_outputs(self)
            truth.check_label_is_truth(self)
        elif self.resolved_outputs == {"prediction"} and len(self.role_columns.get("prediction", ())) == 1:
            outputs.assign_score_for_prediction(self)
        elif self.resolved_outputs == {"score"} and "score" in self.explicit_roles & self.role_columns.keys():
            outputs.assign_prediction_for_score(self)
        self.check_roles()

    def resolve_prediction(self) -> None:
        """Assign the prediction column alone, if a name denotes one."""
        outputs.assign_prediction(self)

    @classmethod
    def find_truth_column(cls, table: Table, rules: RoleRules) -> str:
        """Return the truth column of a `table` that needs no outputs, such as one of features."""
        resolver = cls(table, {}, set(), rules)
        truth.assign_truth(resolver)
        if "truth" not in resolver.role_columns:
            remedy = f"Give --truth, one of {format_list(resolver.unassigned_columns, 30)}."
            raise MissingTruthError("No column is named as the truth.", remedy, code="missing_role", option="truth")
        return resolver.first_truth_column

    def find_references(self) -> list[str]:
        """Return the unassigned columns that hold reference texts."""
        names = list(filter(vocabulary.is_reference_name, self.unassigned_columns))
        if self.rules.is_verbatim:  # an answer may be a number
            return names
        return [name for name in names if self.table.frame[name].dtype in (pl.String, pl.List(pl.String))]

    def find_unused_columns(self) -> list[str]:
        """Return the columns that have no role, although they are named like a truth or a model's output."""
        frame = self.table.frame
        return [
            name
            for name in self.list_candidate_columns()
            if vocabulary.is_truth_name(name)
            or vocabulary.is_common_truth_name(name)
            or vocabulary.is_prediction_name(name)
            or is_explicit_score(frame[name])
            or (vocabulary.is_score_name(name) and has_probabilities(frame[name]))
        ]

    def check_roles(self) -> None:
        """Raise `RoleError` unless there is an output and, except for clusters, a truth."""
        if "truth" not in self.resolved_roles and not self.is_clustering(self.role_columns.get("prediction", ())):
            truth.raise_missing_truth(self)
        if not self.resolved_outputs:
            candidates = self.list_unmarked_columns()
            raise RoleError(
                "No column is named as a prediction or a score.",
                f"The columns are {format_list(self.table.frame.columns, 30)}. "
                "Give --prediction COLUMN or --score COLUMN.",
                code="missing_role",
                option="prediction",
                alternatives=[{role: candidates} for role in OUTPUT_ROLES] if len(candidates) == 1 else [],
            )
