"""What selects the text task."""

from collections.abc import Mapping

from calipers.core.task_matcher import TaskMatcher
from calipers.data.columns import Column
from calipers.data.free_text import is_prose
from calipers.data.label_lists import has_joined_labels
from calipers.data.names import tokenize_name
from calipers.data.roles import REFERENCE_TOKENS
from calipers.data.roles.resolver import RoleResolver


def _find_roles(resolver: RoleResolver) -> bool:
    """Assign the references and the prediction, and return True, if references hold prose or the task is text.

    Otherwise a column such as `ref` is only a code beside an ordinary truth.
    """
    references = resolver.find_references()
    if not references or not (resolver.rules.is_verbatim or is_prose(resolver.table.frame[references[0]])):
        return False
    resolver.role_columns["truth"] = references
    resolver.resolve_prediction()
    resolver.check_roles()
    return True


def _has_text_columns(columns: Mapping[str, Column]) -> bool:
    """Return whether the truth is prose, or is named as a reference and has mostly distinct values."""
    truth = columns.get("truth")
    has_reference_name = (
        truth is not None
        and not truth.is_numeric
        and any(not REFERENCE_TOKENS.isdisjoint(tokenize_name(name)) for name in truth.names)
    )
    outputs = [columns[role].values for role in ("truth", "prediction") if role in columns]
    # `reference` is also what some tools call the true class, and classes repeat.
    return len(outputs) == 2 and (
        is_prose(outputs[0])
        or (has_reference_name and outputs[0].head(500).n_unique() > 0.6 * min(500, len(outputs[0])))
    )


MATCHERS = (
    TaskMatcher(
        "text",
        options=frozenset({"missing_as_wrong"}),  # an empty prediction is always scored
        defining_options=frozenset({"reference"}),
        find_roles=_find_roles,
        match_columns=lambda task_input: (
            _has_text_columns(task_input.columns) and not has_joined_labels(task_input.columns)
        ),
    ),
)
