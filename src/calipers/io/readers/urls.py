"""Recognise URLs and remove their secrets."""

import re

_SCHEME = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
# The first alternative is a password with an unescaped delimiter: the text after the colon is not a port.
_USERINFO = re.compile(r"(?<=://)(?:[^/?#:@\[]*:(?![0-9]+(?:[/?#]|$))[^@]*@)?(?:[^/?#]*@)?")


def is_url(data: object) -> bool:
    return isinstance(data, str) and bool(_SCHEME.match(data))


def split_userinfo(url: str) -> tuple[str, str]:
    """Return `url` without its `user:password@`, and that `user:password`, which may be empty."""
    match = _USERINFO.search(url)
    assert match is not None
    return url[: match.start()] + url[match.end() :], match[0].removesuffix("@")


def redact_url(name: str) -> str:
    """Return a URL without its user, password, query and fragment. A local path is returned unchanged."""
    return re.split(r"[?#]", split_userinfo(name)[0])[0] if is_url(name) else name
