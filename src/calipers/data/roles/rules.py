"""A task's requirements for the columns in its roles."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class RoleRules:
    """Tells the role resolver and the readers how a task's columns differ from plain labels."""

    has_scores: bool = False  # whether to look for score columns
    is_truth_optional: bool = False
    is_verbatim: bool = False  # whether values are text, kept as the file spells them
    is_continuous: bool = False  # whether values are quantities, even where they are whole numbers
    is_label_set: bool = False  # whether a list of numbers is a set of labels, and not a vector
    allows_missing: bool = False  # whether the task handles rows with missing values itself

    def requires_values(self, role: str) -> bool:
        """Return whether a row without a value in `role` is incomplete."""
        return not self.allows_missing or role in ("weight", "unit", "is_training")


UNKNOWN_TASK_RULES = RoleRules(has_scores=True)
