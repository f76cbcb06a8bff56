"""A disk cache of replies: one file for each, named by a hash of its request."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from calipers.errors import InputError
from calipers.io.output import write_atomically


@dataclass(frozen=True)
class Reply:
    """The judge's reply to one prompt. The field names are the keys of the cache files."""

    text: str  # the error message, if `failed`
    failed: bool = False
    cut_short: bool = False  # truncated at the token limit, so `text` does not end in its conclusion


class ReplyCache:
    def __init__(self, directory: str | os.PathLike[str] | None) -> None:
        default_directory = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "calipers", "judge")
        self.directory = Path(directory or default_directory).expanduser()
        try:
            self.directory.mkdir(0o700, parents=True, exist_ok=True)  # replies quote the judged texts
        except OSError as error:
            raise InputError(
                f"Cannot create the reply cache {self.directory}: {error.strerror}.",
                "Give another --cache.",
                code="write_failed",
                location=str(self.directory),
                option="cache",
            ) from None

    def _get_path(self, request: object) -> Path:
        digest = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
        return self.directory / digest[:2] / f"{digest[2:]}.json"

    def read_reply(self, request: object) -> Reply | None:
        try:
            return Reply(**json.loads(self._get_path(request).read_bytes()))
        except OSError, ValueError, TypeError:  # a missing or corrupt entry is a cache miss
            return None

    def write_reply(self, request: object, reply: Reply) -> None:
        write_atomically(self._get_path(request), json.dumps(asdict(reply)).encode(), create_directory=True)
