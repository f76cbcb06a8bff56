"""Temporary directories that are removed at exit, on a termination signal, or else by a later run.

A run holds an flock on its directory, which the kernel releases when the process dies. The directory gets its suffix
only after it is locked, so a directory that has the suffix and no lock is stale. The suffix identifies the host,
because the locks of a shared file system may be invisible to other hosts.
"""

import hashlib
import os
import platform
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = "calipers-"
_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _get_host_suffix() -> str:
    return f".host-{hashlib.sha256(os.fsencode(platform.node())).hexdigest()[:12]}"


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Raise OSError if `directory` is locked, is a symbolic link, belongs to another user or cannot be locked."""
    if sys.platform == "win32":
        raise OSError("Windows has no flock.")
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid != os.geteuid():
            raise PermissionError(f"{directory} belongs to another user.")
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def remove_stale_directories() -> None:
    """Remove the temporary directories of this user's killed runs on this host."""
    with suppress(OSError):  # gettempdir fails if no directory is writable
        for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*{_get_host_suffix()}"):
            with suppress(OSError), _lock_directory(directory):
                shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _exit_on_termination_signals() -> Iterator[None]:
    """Turn the signals into SystemExit, so that cleanup runs. A custom or ignored handler, as under nohup, stays."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        for signal_number in _TERMINATION_SIGNALS:
            if is_main_thread and signal.getsignal(signal_number) == signal.SIG_DFL:
                stack.callback(signal.signal, signal_number, signal.SIG_DFL)
                signal.signal(signal_number, lambda number, frame: sys.exit(128 + number))
        yield


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a new directory that is removed on exit. Stale directories of earlier runs are removed first."""
    remove_stale_directories()
    with _exit_on_termination_signals(), ExitStack() as stack:
        directory = Path(tempfile.mkdtemp(prefix=_PREFIX))
        try:
            with suppress(OSError):  # without a lock it gets no suffix, so no other run removes it
                stack.enter_context(_lock_directory(directory))
                directory = directory.rename(f"{directory}{_get_host_suffix()}")
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
