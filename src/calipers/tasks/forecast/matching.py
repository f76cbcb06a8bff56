"""What selects the forecast task, and the usual names of its columns."""

from collections.abc import Iterable, Sequence

from calipers.core.task_matcher import TaskMatcher
from calipers.data.names import tokenize_name
from calipers.data.roles.intervals import INTERVAL_OPTIONS, assign_interval_roles
from calipers.data.table import Table
from calipers.settings import Settings

# Each tuple is in order of precedence. The names are those of Nixtla, Prophet, AutoGluon and the forecast hubs.
SERIES_NAMES = ("unique_id", "series_id", "series", "item_id")
HUB_SERIES_NAMES = ("location", "target_type", "target_variable", "target", "age_group")
TARGET_TIME_NAMES = ("ds", "target_end_date", "target_date")
CUTOFF_NAMES = ("cutoff", "cutoff_date", "origin", "origin_date", "forecast_date", "reference_date")
LEVEL_NAMES = ("quantile_level", "output_type_id", "quantile")
MODEL_NAMES = ("model", "model_id")
HORIZON_NAME = "horizon"
_DEFINING_OPTIONS = frozenset({"series", "cutoff", "season", "history", "quantile_column"})


def list_named_columns(columns: Iterable[str], names: Sequence[str]) -> list[str]:
    """Return the `columns` that have one of `names` in any case and spacing, in the order of `names`."""
    columns_by_tokens = {tokenize_name(column): column for column in columns}
    return [columns_by_tokens[tokens] for tokens in map(tokenize_name, names) if tokens in columns_by_tokens]


def find_named_column(columns: Iterable[str], names: Sequence[str]) -> str | None:
    return next(iter(list_named_columns(columns, names)), None)


def _match_table(table: Table, settings: Settings) -> bool:
    """Return whether `table` has the columns of a cross-validation frame or of a hub's table of quantiles."""
    columns = table.frame.columns
    if settings.score is not None or not find_named_column(columns, TARGET_TIME_NAMES):
        return False
    if find_named_column(columns, LEVEL_NAMES):
        return True
    truth = find_named_column(columns, ("y",))
    has_numeric_truth = truth is not None and table.frame[truth].dtype.is_numeric()
    return has_numeric_truth and bool(find_named_column(columns, ("cutoff", "unique_id")))


MATCHERS = (
    TaskMatcher(
        "forecast",
        _DEFINING_OPTIONS | INTERVAL_OPTIONS | {"quantile"},
        _DEFINING_OPTIONS,
        reserve_roles=assign_interval_roles,
        match_table=_match_table,
    ),
)
