"""Report proxy variables that an HTTP client cannot use."""

import os
from collections.abc import Callable

from calipers.errors import InputError

_PROXY_VARIABLES = ("all_proxy", "http_proxy", "https_proxy")


def create_http_client[T](factory: Callable[[], T]) -> T:
    """Return `factory()`, an HTTPX client, or raise InputError if it rejects a proxy variable.

    HTTPX builds a transport for every proxy variable, even one that NO_PROXY disables for the requested host.
    """
    try:
        return factory()
    except Exception as error:  # HTTPX raises ImportError, ValueError or its own InvalidURL
        variables = " or ".join(sorted(name for name in os.environ if name.lower() in _PROXY_VARIABLES))
        if not variables or isinstance(error, OSError):  # an OSError concerns the certificate file
            raise
        lacks_socks_support = isinstance(error, ImportError)
    # Raised outside the handler, and without the value, because a proxy URL can contain a password.
    if lacks_socks_support:
        cause = f"{variables} names a SOCKS proxy, and the package socksio is not installed."
        remedy = "Run `pip install socksio`, or unset the variable."
    else:
        cause = f"{variables} is not a supported proxy URL."
        remedy = "Set it to http://HOST:PORT or socks5://HOST:PORT, or unset it."
    raise InputError(cause, remedy, code="unusable_proxy")
