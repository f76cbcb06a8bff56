"""List and download the files at URLs. No message contains a URL's password or signature."""

import base64
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from calipers.errors import InputError
from calipers.io.readers import source
from calipers.io.readers.urls import is_url, redact_url, split_userinfo

TIMEOUT_SECONDS = 60
_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


def is_http(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def _make_request_error(status: int | None, error: BaseException) -> InputError:
    """Describe a failed request without the text of `error`, in which libraries and servers repeat the URL."""
    if status is not None:
        import http.client

        cause = f"the server answered HTTP {status} {http.client.responses.get(status, '')}".rstrip()
    elif isinstance(error, FileNotFoundError):
        cause = "there is no such file"
    else:
        cause = f"the request failed ({getattr(error, 'strerror', None) or type(error).__name__})"
    return InputError(f"{cause}.", "Check the URL and its credentials.", code="request_failed")


@contextmanager
def translate_errors(name: str, format_name: str = "Parquet") -> Iterator[None]:
    """Raise Polars' errors about the file or URL `name`, in the format `format_name`, as InputError."""
    with source.prefix_errors(redact_url(name)):
        try:
            yield
        except _POLARS_ERRORS as error:
            if not is_url(name):
                raise source.make_corrupt_file_error(format_name, error) from None
            status = re.search(r"status code: ([0-9]{3})", str(error))
            if status or isinstance(error, OSError):
                raise _make_request_error(int(status[1]) if status else None, error) from None
            raise source.make_corrupt_file_error(format_name, ValueError(type(error).__name__)) from None


def list_objects(url: str, is_parquet: bool) -> list[str]:
    """Return the URLs of the non-empty files that an object store's URL or pattern matches."""
    with translate_errors(url, "Parquet" if is_parquet else "UTF-8 text"):
        if is_parquet:
            scan = pl.scan_parquet(url, include_file_paths="\0", hive_partitioning=False)
        else:
            scan = pl.scan_lines(url, include_file_paths="\0")
        return scan.select("\0").unique(maintain_order=True).collect(engine="streaming").to_series().to_list()


def has_objects(pattern: str) -> bool:
    """Return whether an object store has a readable text file that matches `pattern`."""
    try:
        return not pl.scan_lines(pattern).head(1).collect().is_empty()
    except _POLARS_ERRORS:
        return False


def get_table_root(url: str) -> str:
    """Return the directory of `url` above its first wildcard, partition or Parquet file name."""
    return re.sub(r"/[^/]*([*\[=]|\.parquet$).*", "", url).rstrip("/")


def download_file(url: str, destination: Path) -> None:
    """Copy a file from an HTTP server, or a text file from an object store, to `destination`."""
    import http.client  # with `ssl` and `email`, too slow to import for a local file
    import urllib.error
    import urllib.parse
    import urllib.request

    if not is_http(url):
        with translate_errors(url, "UTF-8 text"):
            pl.scan_lines(url, glob=False).sink_csv(destination, include_header=False, quote_style="never")
        return
    address, userinfo = split_userinfo(url)
    with source.prefix_errors(redact_url(url)), destination.open("wb") as output:
        try:
            request = urllib.request.Request(urllib.parse.quote(address, safe="%/:?#[]@!$&'()*+,;="))
            if userinfo:
                credentials = base64.b64encode(urllib.parse.unquote(userinfo).encode()).decode()
                request.add_unredirected_header("Authorization", f"Basic {credentials}")
            with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
                shutil.copyfileobj(response, output)
                if response.length:  # the connection closed before Content-Length bytes
                    raise http.client.IncompleteRead(b"")
        except urllib.error.HTTPError as error:
            error.close()
            raise _make_request_error(error.code, error) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", None)
            raise _make_request_error(None, reason if isinstance(reason, OSError) else error) from None
