"""The entry point of ingestion: build a `Dataset` from the user's input."""

from functools import partial

from calipers.data.dataset import Dataset
from calipers.data.table import Table
from calipers.ingestion.in_memory import prepare_table
from calipers.ingestion.suggestions import explain_errors
from calipers.ingestion.times import admit_unlabeled_rows
from calipers.io.partitioned.opening import load_table_in_memory
from calipers.io.partitioned.table import PartitionedTable
from calipers.settings import Settings


def prepare_dataset(data: object, settings: Settings, table: Table | None = None) -> Dataset:
    """Return the dataset of `data` under `settings`. `table` is the table of `data`, if that is already open."""
    table = load_table_in_memory(data, settings) if table is None else table
    return admit_unlabeled_rows(partial(_encode_input, data, table), settings)


def _encode_input(data: object, table: Table, settings: Settings) -> Dataset:
    inferred_roles: dict[str, list[str]] = {}
    head = table
    if table.is_partitioned:
        head = Table(table.frame, table.path, table.is_from_text, is_shared=table.is_shared)
    with explain_errors(head, settings, inferred_roles, prepare_table):
        if isinstance(table, PartitionedTable):
            from calipers.ingestion.partitioned import prepare_partitioned_table

            return prepare_partitioned_table(table, settings, inferred_roles)
        return prepare_table(table, settings, inferred_roles, data)
