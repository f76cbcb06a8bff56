"""The command line. Click and the commands are imported inside `main`, where Ctrl-C is handled."""

import errno
import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

from calipers.errors import InputError

_WRITE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF, errno.EAGAIN}


def __getattr__(name: str) -> object:
    if name != "calipers":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from calipers.cli.group import calipers

    return calipers


def _exit_with_message(message: str, status: int) -> NoReturn:
    if sys.stderr is not None:
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)
    sys.exit(status)


def _configure_streams() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and isinstance(sys.stdout.buffer, io.FileIO):
        # With PYTHONUNBUFFERED or -u, a short write drops the remaining bytes. A buffered writer retries or raises.
        sys.stdout = open(sys.stdout.fileno(), "w", buffering=1, encoding=sys.stdout.encoding, closefd=False)  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _format_os_error(error: OSError) -> str:
    if error.filename or error.errno in _WRITE_ERRNOS:
        return f"Cannot use {error.filename or 'the output'}: {error.strerror}."
    return f"{type(error).__name__}: {error}"


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status. An expected error prints a message, not a traceback."""
    try:
        # At the default threshold, garbage collection during the imports takes a tenth of a short run.
        gc.set_threshold(700_000)
        _configure_streams()
        from calipers.cli.group import invoke_command

        status = invoke_command()
        if sys.stdout is not None:
            sys.stdout.flush()  # a failure at interpreter shutdown would give status 120
        sys.exit(status)
    except KeyboardInterrupt:
        _exit_with_message("\nAborted!", 130)
    except InputError as error:
        _exit_with_message(f"Error: {error.command_line_message}", 2)
    except MemoryError:
        _exit_with_message(
            "Error: There is not enough memory. Keep only the columns to evaluate, or take a sample of the rows.", 2
        )
    except OSError as error:
        # Otherwise Python would flush the rest of the buffer at exit, and report the error a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            sys.exit(141)
        _exit_with_message(f"Error: {_format_os_error(error)}", 2)
    finally:
        # Skipping the final collection saves another tenth, but these libraries would report their objects as leaks.
        if not {"torch", "jax"} & sys.modules.keys():
            gc.freeze()
