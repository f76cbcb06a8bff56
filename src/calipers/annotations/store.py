"""An append-only SQLite log of annotations. The last entry for a row and a question is the current one."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, TypedDict

from calipers.errors import InputError

FORMAT_VERSION = 1
STORE_ERROR = "review_store_unusable"
_APPLICATION_ID = int.from_bytes(b"Clpr")
_MAX_INTEGER = 2**63 - 1  # SQLite's; a larger seed is stored as text
_LOCK_TIMEOUT_SECONDS = 20
_ANNOTATION_COLUMNS = "key, question, truth, prediction, answer, note, corrected, seed, pool"  # as in `Annotation`
_CREATE_STATEMENTS = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE identity (json TEXT NOT NULL)",
    f"CREATE TABLE verdicts (number INTEGER PRIMARY KEY, {_ANNOTATION_COLUMNS}, saved DEFAULT CURRENT_TIMESTAMP)",
)


class Annotation(NamedTuple):
    """A reviewer's entries on the row `key`, with the truth and the prediction that the row had at the time."""

    key: str
    question: str
    truth: str
    prediction: str
    answer: str | None = None
    note: str | None = None
    corrected: str | None = None
    # Set only if the row was sampled at random.
    seed: int | None = None
    population_fingerprint: str | None = None


class RowIdentity(TypedDict):
    """What the row keys are computed from: ids, or else `columns` and the truth."""

    by_id: bool
    columns: list[str]


class SampleExtension(TypedDict):
    """A record that a sample was extended to `size` rows."""

    sample: list[str | int | None]  # the question and the seed
    requested_size: int | None
    size: int


class StoreLists(NamedTuple):
    """Append-only lists of distinct items, stored under the names of these fields. They are optional in format 1."""

    causes: Sequence[str] = ()
    rated_columns: Sequence[list[str]] = ()
    sample_extensions: Sequence[SampleExtension] = ()


class StoreContents(NamedTuple):
    identity: RowIdentity | None  # None for an empty store
    annotations: list[Annotation]  # oldest first
    lists: StoreLists


# From the stored annotations to those to append.
type AnnotationUpdate = Callable[[list[Annotation]], Iterable[Annotation]]


@contextmanager
def _open_database(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    """Yield a connection in the SQLite URI `mode`, and convert SQLite's errors to `InputError`."""
    try:
        uri = f"{path.absolute().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)) as database:
            yield database  # closing rolls back an uncommitted transaction
    except sqlite3.Error as error:
        raise InputError(
            f"Cannot use the review store {path}: {error}.",
            "Name another with --reviews.",
            code=STORE_ERROR,
            location=str(path),
            option="reviews",
        ) from None


def _read_lists(database: sqlite3.Connection) -> StoreLists:
    items_by_name = defaultdict(list)
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'lists'").fetchone():
        for name, item_json in database.execute("SELECT name, json FROM lists ORDER BY number"):
            items_by_name[name].append(json.loads(item_json))
    return StoreLists._make(items_by_name[name] for name in StoreLists._fields)


def _read_contents(database: sqlite3.Connection, path: Path) -> StoreContents:
    application_id, version, table_count = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not table_count:
        return StoreContents(None, [], StoreLists())
    if application_id != _APPLICATION_ID:
        raise sqlite3.DatabaseError("it is another program's database")
    if version > FORMAT_VERSION:
        raise InputError(
            f"The review store {path} has format {version}, and this version reads up to {FORMAT_VERSION}.",
            "Upgrade Calipers.",
            code=STORE_ERROR,
            location=str(path),
        )
    (identity_json,) = database.execute("SELECT json FROM identity").fetchone()
    records = database.execute(f"SELECT {_ANNOTATION_COLUMNS} FROM verdicts ORDER BY number")
    annotations = list(map(_decode_annotation, records))
    return StoreContents(json.loads(identity_json), annotations, _read_lists(database))


def _decode_annotation(record: tuple[str | int | None, ...]) -> Annotation:
    annotation = Annotation._make(record)
    return annotation._replace(seed=int(annotation.seed)) if isinstance(annotation.seed, str) else annotation


def _encode_annotation(annotation: Annotation) -> tuple[str | int | None, ...]:
    values = annotation._asdict()
    if annotation.seed is not None and annotation.seed > _MAX_INTEGER:
        values["seed"] = str(annotation.seed)
    return tuple(values.values())


def read_store(path: Path) -> StoreContents:
    """Return the contents of the store at `path`, which are empty if it does not exist."""
    if not path.exists():
        return StoreContents(None, [], StoreLists())
    # In read-only mode, SQLite could not roll back the journal of a write that crashed.
    with _open_database(path, "rw") as database:
        database.execute("PRAGMA query_only = ON")
        return _read_contents(database, path)


def append_annotations(path: Path, identity: RowIdentity, compute_update: AnnotationUpdate, lists: StoreLists) -> None:
    """Commit, in one transaction, the annotations that `compute_update` returns and the new items of `lists`."""
    with _open_database(path, "rwc") as database:
        database.execute("BEGIN IMMEDIATE")
        contents = _read_contents(database, path)
        if contents.identity is None:
            for statement in _CREATE_STATEMENTS:
                database.execute(statement)
            database.execute("INSERT INTO identity VALUES (?)", [json.dumps(identity)])
        elif contents.identity != identity:
            raise InputError(
                f"Another review created {path}, and identifies rows by other columns.",
                "Restart this review.",
                code=STORE_ERROR,
                location=str(path),
            )
        placeholders = ", ".join("?" * len(Annotation._fields))
        records = map(_encode_annotation, compute_update(contents.annotations))
        database.executemany(f"INSERT INTO verdicts ({_ANNOTATION_COLUMNS}) VALUES ({placeholders})", records)
        database.execute(
            "CREATE TABLE IF NOT EXISTS lists (number INTEGER PRIMARY KEY, name, json, UNIQUE (name, json))"
        )
        list_records = [(name, json.dumps(item)) for name, items in lists._asdict().items() for item in items]
        database.executemany("INSERT OR IGNORE INTO lists (name, json) VALUES (?, ?)", list_records)
        database.execute("COMMIT")
