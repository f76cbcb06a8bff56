"""The options of an evaluation, declared once for both the Python keywords and the command-line flags."""

import math
import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self, SupportsFloat, SupportsIndex, TypedDict, Unpack

from calipers.errors import InputError, format_list, quote_value, suggest_closest_match
from calipers.tasks import TASK_PACKAGES

TASKS = tuple(TASK_PACKAGES)
NO_UNIT = "none"  # as the option `unit`: the rows are independent
# scikit-learn's and PyTorch's names for some options, for the suggestion in an error message.
_OPTION_SYNONYMS = {
    "groups": "unit",
    "scoring": "metrics",
    "sample_weight": "weight",
    "pos_label": "positive",
    "random_state": "seed",
    "ignore_index": "ignore_label",
}


class OptionTraits(TypedDict, total=False):
    """The optional parts of an option's declaration."""

    flag: str  # by default, the field's name with hyphens
    value: str  # the metavar, such as "FILE"
    many: bool  # whether it takes several values
    role: bool  # whether it names columns


class OptionSpec(TypedDict):
    """An option's declaration. `value`, `many` and `role` are as in `OptionTraits`."""

    help: str
    kind: type | tuple[str, ...]  # a type, or the choices
    default: object
    flag: str
    value: str | None
    many: bool
    role: bool


def declare_option[T](
    help: str, default: T | None = None, kind: type | tuple[str, ...] = str, **traits: Unpack[OptionTraits]
) -> T:
    """Return the dataclass field of an option. `kind` is its type on the command line, or a tuple of choices."""
    # As for `dataclasses.field` itself, the return type is that of the attribute.
    declaration: Any = field(default=default, metadata={"help": help, "kind": kind, **traits})
    return declaration


def declare_role(help: str, **traits: Unpack[OptionTraits]) -> object:
    """Return the dataclass field of an option that names columns."""
    traits |= {"value": "COLUMN", "role": True}
    return declare_option(help, **traits)


@dataclass(frozen=True, eq=False, repr=False)
class Options:
    """The base of dataclasses whose fields are declared with `declare_option`."""

    @classmethod
    def from_options(cls, options: Mapping[str, object]) -> Self:
        """Build an instance from the `options` that are not None. Raises `InputError` for an unknown name."""
        specs = get_option_specs(cls)
        for name in options:
            if name not in specs:
                hint = suggest_closest_match(_OPTION_SYNONYMS.get(name, name), specs)
                raise InputError(f"There is no option {quote_value(name)}.{hint}", code="unknown_option")
        return cls(**{name: value for name, value in options.items() if value is not None})


@dataclass(frozen=True, eq=False, repr=False)
class Settings(Options):
    """The options of `evaluate`. In Python a role is a column name, a list of names, or the values themselves."""

    truth: object = declare_role("The true labels or values.", many=True)
    prediction: object = declare_role("The predicted labels or values.", many=True)
    score: object = declare_role("The score of the positive class, or one for each class.", many=True)
    lower: object = declare_role("The lower bound of each prediction interval.", many=True)
    upper: object = declare_role("The upper bound of each prediction interval.", many=True)
    quantiles: object = declare_role("Predicted quantiles, one column for each level.", many=True)
    reference: object = declare_role(
        "For generated text, the references: columns, or files with one text a line.", many=True
    )
    rating: object = declare_role("Ratings or verdicts to average, by people or by a judge.", many=True)
    rater: object = declare_role("One person's ratings, of some or all rows.", many=True)
    weight: object = declare_role("Sampling weights.")
    unit: object = declare_role(
        "What was sampled independently: a patient, a user. Default: inferred from the losses; none turns that off."
    )
    time: object = declare_role("Each row's date, timestamp or step. Adds the metrics by period, and change points.")
    period: object = declare_option(
        "The length of a period: hour, day, week, month, quarter or year, or a width if the times are numbers. "
        "Default: the shortest that gives at most 31.",
        value="LENGTH",
    )
    id: object = declare_role("What identifies a row.")
    truth_file: object = declare_option("A file with the truth, joined to the predictions by --id.", value="FILE")
    fold: object = declare_role("The cross-validation fold that predicted each row.")
    split: object = declare_role("The column that marks training rows, to leave them out.")
    features: object = declare_role(
        "The features that clusters are measured in, or that a model gets.", many=True, flag="--feature"
    )

    task: str | None = declare_option(
        f"The task, where the data does not show it: {', '.join(TASKS)}.", kind=TASKS, value="TASK"
    )
    positive: object = declare_option("The positive class.", value="LABEL")
    labels: object = declare_option(
        "The class of each score column that has no class in its name.", many=True, flag="--label", value="LABEL"
    )
    score_of: str | None = declare_option(
        "The class that a single score is for, where the predictions do not show it.",
        kind=("positive", "negative", "predicted", "true"),
    )
    ignore_label: object = declare_option(
        "Leave out the rows whose truth is this, such as -100.", many=True, value="LABEL"
    )
    order: object = declare_option("The classes from lowest to highest.", many=True, value="LABEL")
    threshold: float | str | None = declare_option(
        "A number, or how to choose one: f1, recall=0.9, precision=0.9 or cost:fp=1,fn=5.", value="RULE"
    )
    metrics: object = declare_option(
        "Report only these metrics; the first is primary. Also module:function.",
        many=True,
        flag="--metric",
        value="NAME",
    )
    priority: str | None = declare_option(
        "Which matters more. It becomes the primary metric.", kind=("recall", "precision")
    )
    quantile: float | None = declare_option("The quantile that a regression model predicts.", kind=float)
    interval_level: object = declare_option(
        "The nominal coverage of each pair of bounds, such as 0.9. Default: from their names.", many=True, value="LEVEL"
    )
    quantile_level: object = declare_option(
        "The level of each column of --quantiles. Default: from their names.", many=True, value="LEVEL"
    )
    confidence: float = declare_option("The level of every interval.", 0.95, float)
    seed: int = declare_option("The seed of everything random.", 0, int)

    slices: object = declare_role(
        "Give the results for each value of a column, or of a cross: region,gender.", many=True, flag="--slice"
    )
    edges: object = declare_option(
        "Where to cut a column: age=18,30,65. For every value: store=each.", many=True, value="EDGES"
    )
    search: bool = declare_option("Do not search the other columns for weak slices.", True, bool, flag="--no-search")
    depth: int = declare_option("How many columns a slice that is searched for may cross, up to 3.", 2, int)
    protected: object = declare_role("Compare the groups of this column for fairness.", many=True)
    reference_group: object = declare_option(
        "The group to compare the others with. Default: the largest.", many=True, value="VALUE"
    )

    series: object = declare_role("The columns that tell series apart.", many=True)
    cutoff: object = declare_role("The last time that was known when each forecast was made.")
    history: object = declare_option("The past values of the series, for MASE and the naive baselines.", value="FILE")
    season: object = declare_option("The time steps in a season, or a column of them. Default for MASE: 1.", value="N")
    quantile_column: object = declare_role("In a long table of quantiles, the column of their levels.")

    tokenizer: str | None = declare_option(
        "How to split text. Default: by its script.", kind=("13a", "intl", "zh", "char", "none", "ascii")
    )
    stem: bool = declare_option("Do not stem words for ROUGE.", True, bool, flag="--no-stem")
    language: str | None = declare_option("The language, which chooses BERTScore's model. Default: en.", value="TEXT")
    bertscore_model: str | None = declare_option("A Hugging Face name or a directory, for BERTScore.", value="TEXT")
    bertscore_layer: int | None = declare_option("The layer of that model.", kind=int)
    bertscore_baseline: str | None = declare_option("A file of baselines to rescale BERTScore by.", value="TEXT")
    idf: bool = declare_option("Weight BERTScore's tokens by their rarity.", False, bool)
    fast: bool = declare_option("Run BERTScore's model in reduced precision.", False, bool)

    require: object = declare_option("A requirement, judged on its interval: 'f1_macro>=0.8'.", many=True, value="RULE")
    config: object = declare_option("A TOML file of these options.", many=True, value="FILE")

    reviews: str | os.PathLike[str] | None = declare_option(
        "The store of review verdicts. Default: beside the data file.", value="FILE"
    )
    examples: int = declare_option("Put this many of the worst rows in the report. They may be private.", 0, int)

    model_name: str | None = declare_option("The model's name, for the header.", value="TEXT")
    model_version: str | None = declare_option("The model's version.", value="TEXT")
    data_name: str | None = declare_option("The data set's name. Default: the file's.", value="TEXT")
    data_version: str | None = declare_option("The data set's version.", value="TEXT")
    evaluator: str | None = declare_option("Who ran the evaluation.", value="TEXT")
    date: str | None = declare_option("The report's date. Default: today.", value="TEXT")
    mute: object = declare_option("Leave out the findings with this code.", many=True, value="CODE")

    scheduler: object = declare_option("A Dask scheduler, to share the work among its workers.", value="ADDRESS")
    sheet: str | None = declare_option("The sheet of a workbook.", value="NAME")
    drop_missing: bool = declare_option("Drop and count rows with a missing truth, prediction or score.", False, bool)
    missing_as_wrong: bool = declare_option("Count a missing predicted label as a wrong answer.", False, bool)
    keep_na: bool = declare_option("Read NA, NaN, N/A and null in a text file as labels.", False, bool)

    # Not an option. `unit="none"` sets it and clears `unit`, so that no code looks for a column of that name.
    assumes_independent_rows: bool = False

    def get_option_value(self, name: str) -> object:
        """Return the value of the option `name` as the user gave it."""
        return NO_UNIT if name == "unit" and self.assumes_independent_rows else getattr(self, name)

    def __post_init__(self) -> None:
        if isinstance(self.unit, str) and self.unit == NO_UNIT:
            object.__setattr__(self, "unit", None)
            object.__setattr__(self, "assumes_independent_rows", True)
        for name, spec in get_option_specs(type(self)).items():
            value = getattr(self, name)
            _check_option_kind(name, value, spec["kind"])
            if spec["value"] == "TEXT" and value is not None:
                object.__setattr__(self, name, str(value))  # a version may be a number, and a date a `datetime.date`
        for name, example in (("confidence", 0.95), ("quantile", 0.9)):
            value = getattr(self, name)
            if value is not None and not 0 < value < 1:
                cause = f"The {name} must lie between 0 and 1, such as {example}, not {value}."
                raise _make_option_error(name, cause)
        if not 1 <= self.depth <= 3:
            raise _make_option_error("depth", f"The depth must be 1, 2 or 3, not {self.depth}.")
        if self.seed < 0:
            raise _make_option_error("seed", f"The seed cannot be negative, as {self.seed} is.")


@dataclass(frozen=True, eq=False, repr=False)
class CompareSettings(Settings):
    """The options of `compare`."""

    model: object = declare_role("In one long table, the column that names each row's model.")


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidationSettings(Settings):
    """The options of `cross_validate`."""

    cv: object = declare_option("The number of folds. In Python, also any scikit-learn splitter.", 5, value="N")
    repeats: int = declare_option("How many times to shuffle and split.", 1, int)
    time: object = declare_role("Each row's time. Folds then train only on earlier rows.")
    jobs: int | None = declare_option("Folds to fit at once. Default: every core, if a fit is slow.", kind=int)
    learning_curve: bool = declare_option("Also fit on less data, to see if more would help.", False, bool)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.truth_file is not None:
            cause = "Cross-validation takes the truth from the table of features."
            raise _make_option_error("truth_file", cause, "Leave out --truth-file.")
        if self.ignore_label is not None:
            cause = "Cross-validation would train on the ignored label."
            raise _make_option_error("ignore_label", cause, "Remove those rows from the table.")
        if isinstance(self.cv, str | float) and not str(self.cv).isdecimal():
            raise _make_option_error("cv", f"cv must be a number of folds or a splitter, not {quote_value(self.cv)}.")
        if isinstance(self.cv, str):
            object.__setattr__(self, "cv", int(self.cv))
        if self.repeats < 1 or self.jobs == 0:
            name = "repeats" if self.repeats < 1 else "jobs"
            raise _make_option_error(name, "repeats must be 1 or more, and jobs cannot be 0.")


def get_option_specs(settings: Options | type[Options]) -> dict[str, OptionSpec]:
    """Return the declaration of each option of `settings`, by name."""
    return {
        option.name: {
            "help": option.metadata["help"],
            "kind": option.metadata["kind"],
            "default": option.default,
            "flag": option.metadata.get("flag") or "--" + option.name.replace("_", "-"),
            "value": option.metadata.get("value"),
            "many": option.metadata.get("many", False),
            "role": option.metadata.get("role", False),
        }
        for option in fields(settings)
        if option.metadata
    }


def format_command(arguments: Iterable[str], values: Mapping[str, object], specs: Mapping[str, OptionSpec]) -> str:
    """Return `arguments` as a shell command, with a flag for each of `values` that is not the default in `specs`."""
    tokens = list(arguments)
    for name, spec in specs.items():
        if (value := values.get(name, spec["default"])) != spec["default"]:
            for item in to_list(value):
                tokens += [spec["flag"]] if spec["kind"] is bool else [spec["flag"], str(item)]
    return shlex.join(tokens)


def to_list(value: object) -> list[Any]:
    """Return the items of an option's `value`. None has no items; a string, a mapping or a scalar is one item."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def _make_option_error(name: str, cause: str, remedy: str | None = None) -> InputError:
    return InputError(cause, remedy, code="invalid_option", option=name)


def _check_option_kind(name: str, value: object, kind: type | tuple[str, ...]) -> None:
    """Raise `InputError` unless `value` is one of the choices in `kind`, or a boolean or number as `kind` requires."""
    if kind is bool and value not in (True, False):
        raise _make_option_error(name, f"{name} must be true or false, not {quote_value(value)}.")
    if value is None:
        return
    if isinstance(kind, tuple):
        if value not in kind:
            cause = f"The {name} cannot be {quote_value(value)}.{suggest_closest_match(str(value), kind)}"
            raise _make_option_error(name, cause, f"Use {format_list(kind)}.")
    elif kind in (int, float) and not _is_finite_number(value, kind):
        expected = "a whole number" if kind is int else "a number"
        raise _make_option_error(name, f"The {name} must be {expected}, not {quote_value(value)}.")


def _is_finite_number(value: object, kind: type) -> bool:
    if kind is int:
        return isinstance(value, SupportsIndex) and math.isfinite(value)
    return isinstance(value, SupportsFloat) and math.isfinite(value)
