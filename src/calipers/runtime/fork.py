"""Detect a child process that inherited Polars' thread pool. A fork copies the pool but not its threads."""

import os
import re
import sys
from contextlib import suppress

from calipers.errors import InputError

_POLARS_WORKER_NAME = r"polars-\d|async-executor"
_pool_started_before_fork = False
_pool_inherited = False


def _is_polars_pool_started() -> bool:
    """Importing Polars does not start the pool. Without /proc, assume that an imported Polars has started it."""
    if "polars" not in sys.modules:
        return False
    try:
        thread_ids = os.listdir("/proc/self/task")
    except OSError:
        return True
    for thread_id in thread_ids:
        # A thread can exit between the listing and the read.
        with suppress(OSError), open(f"/proc/self/task/{thread_id}/comm", errors="replace") as file:
            if re.match(_POLARS_WORKER_NAME, file.read()):
                return True
    return False


def _record_pool_state() -> None:
    global _pool_started_before_fork
    _pool_started_before_fork = _pool_inherited or _is_polars_pool_started()


def _inherit_pool_state() -> None:
    global _pool_inherited
    _pool_inherited = _pool_started_before_fork


def register_fork_handlers() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_record_pool_state, after_in_child=_inherit_pool_state)


def check_fork_safety() -> None:
    """Raise InputError if a Polars operation in this process would wait forever for the parent's threads."""
    if _pool_inherited:
        raise InputError(
            "This process was forked after its parent used Polars, whose threads do not survive a fork.",
            'Start it with the spawn method: multiprocessing.get_context("spawn").',
            code="forked_process",
        )
