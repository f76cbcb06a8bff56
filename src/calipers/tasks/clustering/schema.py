"""The report structs of clustering."""

from typing import Annotated

from msgspec import UNSET, UnsetType

from calipers.core.schema.base import Amount, Record, check_equal_lengths, check_not_empty, describe_field
from calipers.core.schema.report import ReportData
from calipers.data.rows import Label


class ClusterResult(Record, frozen=True, kw_only=True):
    label: Label
    size: Amount
    main_class: Label | UnsetType = UNSET
    purity: float | UnsetType = UNSET


class PairCounts(Record, frozen=True, kw_only=True):
    together_in_both: Amount
    together_in_class_only: Amount
    together_in_cluster_only: Amount
    apart_in_both: Amount


class ContingencyTable(Record, frozen=True, kw_only=True):
    classes: list[Label]
    clusters: list[Label]
    counts: list[list[Amount]]
    whole: bool

    def __post_init__(self) -> None:
        check_not_empty(classes=self.classes, clusters=self.clusters)
        check_equal_lengths(classes=self.classes, counts=self.counts)
        for row in self.counts:
            check_equal_lengths(clusters=self.clusters, counts=row)
        if any(count < 0 for row in self.counts for count in row):
            raise ValueError("`counts` has a negative value")


class ClusterSummary(Record, frozen=True, kw_only=True):
    count: int
    largest: list[ClusterResult]
    pairs: PairCounts | UnsetType = UNSET
    contingency: ContingencyTable | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.count < len(self.largest):
            raise ValueError(f"`largest` has {len(self.largest)} clusters, but `count` is {self.count}")
        if self.contingency is not UNSET and any(
            cluster.main_class is UNSET or cluster.purity is UNSET for cluster in self.largest
        ):
            raise ValueError("with `contingency`, every cluster in `largest` needs `main_class` and `purity`")


class ClusteringReport(ReportData, frozen=True, kw_only=True):
    """The report of a clustering task."""

    clusters: Annotated[
        ClusterSummary,
        describe_field(
            "The 100 largest clusters. With true classes, also the contingency table and the counts of pairs of rows."
        ),
    ]
