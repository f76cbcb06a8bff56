"""Check that a worker runs the client's code. Two builds can differ under one version number."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import polars as pl

from calipers.errors import InputError
from calipers.version import VERSION


@cache  # an upgrade under a running worker does not change the code that it has loaded
def get_code_version() -> str:
    """Return the version number with a digest of the package's source, whatever its line endings.

    It includes the version of Polars, whose hashes assign units to blocks and ids to partitions.
    """
    package_directory, digest = Path(__file__).parents[1], hashlib.sha256()
    for name in sorted(path.relative_to(package_directory).as_posix() for path in package_directory.rglob("*.py")):
        digest.update(name.encode() + b"\0" + (package_directory / name).read_bytes().replace(b"\r\n", b"\n"))
    return f"{VERSION} (source {digest.hexdigest()[:12]}, Polars {pl.__version__})"


def make_version_reader() -> Callable[[], str | None]:
    """Return a function of a worker's code version. It is pickled by value, so it also runs without Calipers."""

    def read_code_version() -> str | None:
        from importlib import import_module

        for module, read_version in (
            ("executors.code_version", lambda module: module.get_code_version()),
            ("version", lambda module: module.VERSION),
        ):
            try:
                return read_version(import_module(f"calipers.{module}"))  # type: ignore[no-untyped-call]
            except ImportError:
                continue
        return None

    return read_code_version


def check_worker_code(address: str, worker_version: str | None, client_version: str) -> None:
    """Raise InputError unless the worker at `address` has `client_version`. None means that it has no Calipers."""
    if worker_version != client_version:
        raise InputError(
            f"The worker at {address} has Calipers {worker_version or 'missing'}, and the client {client_version}.",
            "Install the client's build there, and restart the worker.",
            code="worker_version_mismatch",
            location=address,
        )
