"""The structs of the header, the summary and the advice."""

from typing import Any, Literal

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict

from calipers.core.schema.base import Amount, Conditions, Estimates, Record
from calipers.data.rows import Label
from calipers.results import Finding, Gain, Severity


class ModelHeader(Record, frozen=True, kw_only=True):
    name: str | None
    version: str | None


class DataHeader(Record, frozen=True, kw_only=True):
    name: str | None
    version: str | None
    rows: int
    features: int | None


class Header(Record, frozen=True, kw_only=True):
    model: ModelHeader
    data: DataHeader
    date: str
    evaluator: str | None


class Threshold(Record, frozen=True, kw_only=True):
    """The decision threshold of the scores. If a `rule` chose it, `folds` has the threshold of each fold."""

    value: float
    rule: str | None
    folds: list[float]


class MetricDescription(Record, frozen=True, kw_only=True):
    """`better` is 1 where higher is better, -1 where lower is, and otherwise 0."""

    title: str
    about: str
    better: int


class BaselineResult(Record, frozen=True, kw_only=True):
    name: str
    rule: dict[str, str]
    metrics: Estimates
    delta: Estimates


class ClassCounts(Record, frozen=True, kw_only=True):
    tp: Amount
    fp: Amount
    fn: Amount
    tn: Amount


class ClassResult(Record, frozen=True, kw_only=True):
    """One class against the rest."""

    label: Label
    support: Amount
    metrics: Estimates
    counts: ClassCounts | UnsetType = UNSET


class ReportedFinding(Record, frozen=True, kw_only=True):
    """A report without a `diagnosis` has only the first four fields."""

    code: str
    message: str
    remedy: str
    title: str
    severity: Severity | UnsetType = UNSET
    where: Conditions | UnsetType | None = UNSET
    columns: list[str] | UnsetType = UNSET
    cause: str | UnsetType | None = UNSET
    gain: Gain | UnsetType | None = UNSET

    @classmethod
    def from_finding(cls, finding: Finding) -> ReportedFinding:
        return cls(**{name: getattr(finding, name) for name in cls.__struct_fields__})

    def to_finding(self) -> Finding:
        return Finding(**{name: value for name, value in asdict(self).items() if value is not UNSET})


class Diagnosis(Record, frozen=True, kw_only=True):
    """What the search for defects covered, and what it found."""

    defects: list[str]  # the code of each finding of the severity "error", muted or not
    checks: int  # the number of hypotheses that the tests allow for
    skipped: list[str]  # the reason for each check that could not run
    loss: str | None  # the metric that relative gains are in
    detectable: float | None  # the relative excess loss at which a defect is found in 80% of samples
    gain: Gain | None  # from all corrections together


EMPTY_DIAGNOSIS = Diagnosis(defects=[], checks=0, skipped=[], loss=None, detectable=None, gain=None)


class RequirementResult(Record, frozen=True, kw_only=True):
    requirement: str
    status: Literal["pass", "fail", "inconclusive"]
    evidence: str


class ChecklistItem(Record, frozen=True, kw_only=True):
    item: str
    status: Literal["done", "not done", "unknown"]
    evidence: str


class Provenance(Record, frozen=True, kw_only=True):
    data_hash: str
    run: str
    reference_files: bool
    file: str | None
    files: dict[str, str | None]
    command: str | None
    seed: int
    settings: dict[str, Any]
    versions: dict[str, str]
    interface: Literal["python", "command_line"] | UnsetType = UNSET  # how its sentences name options
