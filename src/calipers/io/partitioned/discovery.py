"""Expand directories and patterns. Every file is read, named as skipped, or the cause of an error."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from calipers.errors import InputError, format_list, format_plural, quote_value
from calipers.io.partitioned import remote
from calipers.io.readers.urls import is_url, redact_url

PARQUET_SUFFIXES = (".parquet", ".pq")
DELIMITED_SUFFIXES, RECORD_SUFFIXES = (".csv", ".tsv", ".tab"), (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = frozenset(
    {*PARQUET_SUFFIXES, *DELIMITED_SUFFIXES, *RECORD_SUFFIXES, ".arrow", ".feather", ".ipc", ".xlsx", ".xls", ".ods"}
)
# A file with any other suffix may hold rows, so a directory that has one is rejected.
_NON_TABLE_SUFFIXES = frozenset(
    {
        *(".md", ".rst", ".pdf", ".html", ".log", ".yaml", ".yml", ".toml", ".ini", ".py", ".ipynb", ".r", ".sh"),
        *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".wav", ".mp3", ".flac", ".mp4", ".crc", ".sqlite"),
    }
)
# Formats whose transaction log lists the live Parquet files: a pattern for the log, and the Polars reader.
_TRANSACTIONAL_FORMATS = {
    "a Delta Lake": ("_delta_log/*.json", "scan_delta"),
    "an Iceberg": ("metadata/*.metadata.json", "scan_iceberg"),
    "a Hudi": (".hoodie/hoodie.properties", None),
}
_UNCOMMITTED_PATH = re.compile(r"(.*?[/\\]|)_temporary(?=[/\\])")


def get_suffix(path: str) -> str:
    """Return the lower-case suffix of a path or URL, without `.gz`."""
    return Path(redact_url(path).lower().removesuffix(".gz")).suffix


def _may_be_parquet(url: str) -> bool:
    """Return whether `url` has a Parquet suffix, or no suffix, like a directory."""
    return get_suffix(url) in (*PARQUET_SUFFIXES, "")


class FileListing(NamedTuple):
    paths: list[str]
    byte_counts: list[int | None]  # None for a path that is not a regular file
    assumptions: tuple[str, ...]  # they name what was skipped


def get_file_size(path: str) -> int | None:
    return os.path.getsize(path) if os.path.isfile(path) else None


def discover_files(names: list[str]) -> FileListing:
    """Return the paths that `names` expand to."""
    skipped: list[str] = []
    paths = list(dict.fromkeys(path for name in names for path in _expand_name(name, skipped)))
    if paths != names or len(names) > 1:
        _check_no_transaction_log(paths, names)
    # Spark and Hadoop keep the output of running and failed tasks under _temporary.
    if committed := [path for path in paths if not _UNCOMMITTED_PATH.match(path)]:
        if len(committed) < len(paths):
            skipped.append("_temporary")
        paths = committed
    path_by_target: dict[str, str] = {}
    for path in paths:
        if path_by_target.setdefault(os.path.realpath(path) if os.path.exists(path) else path, path) != path:
            skipped.append(path)
    paths = list(path_by_target.values())
    return FileListing(paths, list(map(get_file_size, paths)), _describe_skipped(skipped))


def _describe_skipped(paths: Iterable[str]) -> tuple[str, ...]:
    """Return an assumption about the skipped `paths`. Files that share a suffix are counted: there may be thousands."""
    groups = defaultdict(list)
    for path in sorted(set(paths)):
        groups["*" + suffix if (suffix := Path(path).suffix) else Path(path).name].append(Path(path).name)
    items = [
        quote_value(names[0]) if len(names) == 1 else f"{format_plural(len(names), 'file')} {key!r}"
        for key, names in groups.items()
    ]
    return (f"Skipped as hidden, uncommitted, duplicate or not a table: {', '.join(items)}.",) if items else ()


def _expand_name(name: str, skipped: list[str]) -> list[str]:
    """Return the files for `name`, a path, directory, pattern or URL, and append ignored entries to `skipped`."""
    if is_url(name):
        return [name] if remote.is_http(name) else remote.list_objects(name, _may_be_parquet(name))
    if os.path.isdir(name):
        return _select_tables(name, sorted(_walk_directory(name, skipped)), skipped)
    if os.path.exists(name) or not glob.has_magic(name):
        return [name]
    paths: list[str] = []
    for match in sorted(glob.glob(name, recursive=True)):
        if os.path.isdir(match):  # Spark writes `february.parquet` as a directory
            files = sorted(_walk_directory(match, skipped))
            paths += files if "**" in name and not get_suffix(name) else _select_tables(match, files, skipped)
        elif _is_hidden(match) and get_suffix(match) not in _TABLE_SUFFIXES:
            if _has_content(match):
                skipped.append(match)
        else:
            paths.append(match)
    if not paths:
        cause = f"{name}: there is no such local file, and none matches it as a pattern."
        raise InputError(cause, "Check the path.", code="file_not_found", location=name)
    return paths


def _is_hidden(path: str) -> bool:
    """Return whether `path` has the leading dot or underscore of metadata. `_region=north` is a partition."""
    return re.fullmatch(r"\..*|_[^=]*", os.path.basename(path)) is not None


def _has_content(path: str) -> bool:
    return not os.path.isfile(path) or os.path.getsize(path) > 0


def _walk_directory(directory: str, skipped: list[str]) -> Iterator[str]:
    """Yield the files under `directory` that may be tables, and append the other entries to `skipped`."""

    def raise_listing_error(error: OSError) -> NoReturn:
        cause = f"{error.filename}: it cannot be listed ({error.strerror})."
        raise InputError(cause, "Check its permissions.", code="unreadable_file", location=error.filename)

    for parent, directories, names in os.walk(directory, onerror=raise_listing_error, followlinks=True):
        skipped += [os.path.join(parent, name) for name in directories if _is_hidden(name)]
        directories[:] = [name for name in directories if not _is_hidden(name)]
        for path in (os.path.join(parent, name) for name in names):
            if not _is_hidden(path) and get_suffix(path) not in _NON_TABLE_SUFFIXES:
                yield path
            elif _has_content(path):
                skipped.append(path)


def _select_tables(directory: str, paths: list[str], skipped: list[str]) -> list[str]:
    """Return the `paths` in `directory` if all have one table format; otherwise raise InputError."""
    paths = [path for path in paths if get_suffix(path) in _TABLE_SUFFIXES or _has_content(path)]
    _check_no_transaction_log(paths, [directory])
    examples = {get_suffix(path): path for path in reversed(paths)}
    if len(examples) == 1 and examples.keys() <= _TABLE_SUFFIXES:
        return paths
    names = sorted(os.path.relpath(path, directory) for path in examples.values())
    if len(examples) > 1:
        problem = f"files of several kinds, such as {format_list(names)}"
    else:
        problem = "no Parquet, CSV, JSON, Arrow or Excel file"
    remedy = "Name the files to read."
    if table_paths := [path for path in paths if get_suffix(path) in _TABLE_SUFFIXES] or paths:
        suffix = re.search(r"(\.[^./\\]*)?(\.gz)?$", table_paths[0], re.IGNORECASE)
        pattern = os.path.join(glob.escape(directory), "**", f"*{suffix[0] if suffix else ''}")
        remedy = f"Name the files to read, or give a pattern such as {pattern!r}."
    raise InputError(f"The directory {directory} has {problem}.", remedy, code="mixed_directory", location=directory)


def _check_no_transaction_log(paths: list[str], names: list[str]) -> None:
    """Reject `paths` that belong to a table whose transaction log may have deleted files or rows."""
    parents = {os.path.dirname(path) for path in paths if get_suffix(path) in PARQUET_SUFFIXES and not is_url(path)}
    roots = {root for parent in parents for root in (Path(parent).absolute(), *Path(parent).absolute().parents)}
    urls = {remote.get_table_root(name) for name in names if is_url(name) and _may_be_parquet(name)}
    for description, (log_pattern, reader) in _TRANSACTIONAL_FORMATS.items():
        table_roots = [str(root) for root in sorted(roots) if any(root.glob(log_pattern))]
        table_roots += [url for url in urls if not remote.is_http(url) and remote.has_objects(f"{url}/{log_pattern}")]
        for root in map(redact_url, table_roots):
            source = f"polars.{reader}({root!r})" if reader else "a DataFrame of its live rows"
            raise InputError(
                f"{root} is {description} table, whose Parquet files include deleted rows.",
                f"In Python, pass {source}. For the command line, write those rows to a Parquet file.",
                code="transactional_table",
                location=root,
            )
