"""Find the bounds and quantiles of the evaluated model. Names propose them, and values confirm them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.names import strip_role_tokens
from calipers.data.roles.errors import RoleError
from calipers.data.roles.interval_names import get_name_level, pair_bound_names, parse_interval_column
from calipers.data.roles.resolver import RoleResolver

INTERVAL_ROLES = ("lower", "upper", "quantiles")
INTERVAL_OPTIONS = frozenset({*INTERVAL_ROLES, "interval_level", "quantile_level"})
_SAMPLE_ROW_COUNT = 2000

type _Stem = tuple[str, ...]
type _RoleColumns = dict[str, list[str]]


def _read_sample(frame: pl.DataFrame, names: list[str]) -> Array:
    sample = frame[names].gather_every(max(1, frame.height // _SAMPLE_ROW_COUNT))
    return sample.cast(pl.Float64).to_numpy()


def _are_quantiles(frame: pl.DataFrame, names: list[str]) -> bool:
    """Return whether `names`, sorted by level, span the median and have ordered values, unlike `q1` to `q4`."""
    levels = [get_name_level(name) or 0 for name in names]
    if len(set(levels)) < max(2, len(levels)) or not levels[0] <= 0.5 <= levels[-1]:
        return False
    steps = np.diff(_read_sample(frame, names))
    rarer_count, commoner_count = sorted(((steps < 0).sum(), (steps > 0).sum()))
    return bool(3 * rarer_count <= commoner_count)


def _group_columns(resolver: RoleResolver) -> dict[_Stem, _RoleColumns]:
    """Return the complete sets of bounds and quantiles among the free columns and the prediction, by stem."""
    frame = resolver.table.frame
    candidates: dict[_Stem, _RoleColumns] = defaultdict(lambda: {role: [] for role in INTERVAL_ROLES})
    for name in (*resolver.role_columns.get("prediction", ()), *resolver.unassigned_columns):
        if (parsed := parse_interval_column(name)) and frame[name].dtype.is_numeric():
            candidates[parsed.stem][parsed.role].append(name)
    groups: dict[_Stem, _RoleColumns] = defaultdict(dict)
    for stem, columns in candidates.items():
        lower, upper, quantiles = (
            sorted(columns[role], key=lambda name: get_name_level(name) or 0) for role in INTERVAL_ROLES
        )
        if len(lower) == len(upper) == 1 or pair_bound_names(lower, upper):
            groups[stem] |= {"lower": lower, "upper": upper}
        if _are_quantiles(frame, quantiles) or (stem in groups and list(map(get_name_level, quantiles)) == [0.5]):
            groups[stem]["quantiles"] = quantiles
    return dict(groups)


def _list_names(group: _RoleColumns) -> list[str]:
    return [name for names in group.values() for name in names]


def _has_measured_truth(resolver: RoleResolver) -> bool:
    """Return whether the truth is one numeric column with more than two classes or with fractions, and has no score."""
    names = resolver.role_columns.get("truth", [])
    if len(names) != 1 or not resolver.table.frame[names[0]].dtype.is_numeric():
        return False
    is_binary = resolver.table.frame[names[0]].cast(pl.Float64).drop_nulls().is_in([0.0, 1.0]).all()
    return resolver.rules.is_continuous or not (is_binary or "score" in resolver.resolved_roles)


def _encloses_column(frame: pl.DataFrame, group: _RoleColumns, name: str, min_share: float) -> bool:
    """Return whether the column `name` lies within the extremes of `group` in `min_share` of the rows."""
    bounds, values = _read_sample(frame, _list_names(group)), _read_sample(frame, [name])[:, 0]
    return bool(((bounds.min(1) <= values) & (values <= bounds.max(1))).mean() >= min_share)


def _select_model_group(resolver: RoleResolver, groups: dict[_Stem, _RoleColumns]) -> _RoleColumns | None:
    """Return the member of `groups` that belongs to the prediction column, or None."""
    frame, (name, *other_names) = resolver.table.frame, resolver.role_columns["prediction"]
    if other_names or not frame[name].dtype.is_numeric():
        return None
    if own_group := next((group for group in groups.values() if name in _list_names(group)), None):
        return own_group if name in own_group.get("quantiles", ()) and get_name_level(name) == 0.5 else None
    if (stem := strip_role_tokens(name)) and stem in groups:
        return groups[stem]
    if resolver.table.is_shared:  # bounds without a model's name could be those of any model in the table
        return None
    stems = [stem for stem in (strip_role_tokens(resolver.first_truth_column), ()) if stem in groups]
    return next((groups[stem] for stem in stems if _encloses_column(frame, groups[stem], name, 0.5)), None)


def _select_only_group(resolver: RoleResolver, groups: dict[_Stem, _RoleColumns]) -> _RoleColumns | None:
    """Return the only member of `groups` for a table without a prediction, with the column named as its model."""
    if len(groups) != 1:
        return None
    ((stem, group),) = groups.items()
    frame = resolver.table.frame
    names = [name for name in resolver.unassigned_columns if stem and strip_role_tokens(name) == stem]
    if len(names) == 1 and frame[names[0]].dtype.is_numeric():
        return {**group, "prediction": names} if _encloses_column(frame, group, names[0], 0.5) else None
    return group if _encloses_column(frame, group, resolver.first_truth_column, 0.01) else None


def assign_interval_roles(resolver: RoleResolver) -> bool:
    """Assign all roles if the model has bounds or quantiles, and return whether it has. The prediction is optional."""
    is_explicit = not resolver.explicit_roles.isdisjoint(INTERVAL_ROLES)
    groups = {} if is_explicit else _group_columns(resolver)
    if not is_explicit and not groups:
        return False
    reserved_names = [name for group in groups.values() for name in _list_names(group)]
    trial = replace(resolver, role_columns={**resolver.role_columns, "reserved": reserved_names})
    try:
        trial.resolve_roles()
    except RoleError as error:
        if (error.code, error.option) != ("missing_role", "prediction"):
            return False
    group: _RoleColumns | None = {}
    if not is_explicit:
        has_prediction = "prediction" in trial.role_columns
        if not _has_measured_truth(trial) or (not has_prediction and trial.resolved_outputs):
            return False
        group = _select_model_group(trial, groups) if has_prediction else _select_only_group(trial, groups)
    if group is None:
        return False
    del trial.role_columns["reserved"]
    resolver.role_columns |= trial.role_columns | group
    return True
