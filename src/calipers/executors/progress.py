"""A terminal line that shows the progress of a pass over the partitions."""

import sys
import time

_REFRESH_INTERVAL_SECONDS = 0.2


class Progress:
    """Shows no total pass count, because the number of passes depends on the report's findings."""

    def __init__(self) -> None:
        self._pass_count = self._partition_count = 0
        self._start_time = time.monotonic()
        self._last_refresh_seconds = 0.0

    def start_pass(self, partition_count: int) -> None:
        self._pass_count += 1
        self._partition_count = partition_count
        self.show_progress()

    def show_progress(self, completed_count: int | None = None) -> None:
        """Refresh the line. `completed_count` is the number of finished partitions, if that is known."""
        elapsed_seconds = time.monotonic() - self._start_time
        if elapsed_seconds > self._last_refresh_seconds + _REFRESH_INTERVAL_SECONDS:
            self._last_refresh_seconds = elapsed_seconds
            position = f"{self._partition_count:,} partitions"
            if completed_count is not None:
                position = f"partition {completed_count + 1:,} of {self._partition_count:,}"
            self._write_line(f"Pass {self._pass_count:,} over the rows: {position}, after {elapsed_seconds:,.0f} s")

    def close(self) -> None:
        """Erase the line, if it was shown."""
        if self._last_refresh_seconds:
            self._write_line("")

    def _write_line(self, line: str) -> None:
        if sys.stderr is not None and sys.stderr.isatty():
            print(f"\r{line:79}\r", end="", file=sys.stderr, flush=True)
