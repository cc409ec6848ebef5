"""The addresses of streamed files. They may hold credentials, so they print without them."""

import itertools
import re
from dataclasses import dataclass
from pathlib import PosixPath
from urllib.parse import quote, unquote, urlsplit

from ..._utils.extras import require
from ..errors import DataError

PIPE = "pipe:"
_SHARD_SUFFIX = r"\.(?:tar(?:\.\w+)?|tgz)"
_START = r"[a-zA-Z][a-zA-Z0-9+.-]*://|pipe:"
# The second form has a password with a bare /, ? or #.
_LOGIN = re.compile(r"(?<=//)(?:[^/?#]*@|[^/:@\[]*:(?!\d+(?:[/?#]|$)).*@)")
# In a command's word: curl's `user:password@host`, and rclone's `remote,secret=...:path`
_BARE_LOGIN = re.compile(r"^[^/:]*:(?!//)[^@]*@|,\w+=[^:]*(?=:)")
MOST_SHARDS = 1_000_000


def is_url(source: object) -> bool:
    """Whether `source` is a URL or a `pipe:` command. Only a `str` is ever taken for one."""
    return isinstance(source, str) and re.match(_START, source) is not None


def public(source: object) -> str:
    """`source` as it may be shown or stored: with no login or query, and of a command the shard."""
    if not is_url(source):
        return str(source)
    return "::".join(map(_public, _alternatives(str(source))))


def _alternatives(text: str) -> list[str]:
    return re.split(f"::(?={_START})", text)


def _public(text: str) -> str:
    if not text.startswith(PIPE):
        return re.split("[?#]", _LOGIN.sub("", text))[0]
    typed = re.split(r"""[\s'"]+""", text.removeprefix(PIPE))
    words = (_public(_BARE_LOGIN.sub("", word)) for word in typed)
    shards = (match[0] for word in words if (match := re.match(f".*{_SHARD_SUFFIX}}}*", word)))
    return PIPE + next(shards, "...")


class UrlPath(PosixPath):
    """A public address, for messages that expect a path. It keeps the two slashes of a scheme."""

    def __str__(self) -> str:
        return re.sub(r"^((?:pipe:)?(?!pipe:)\w+):/", r"\1://", super().__str__())


@dataclass(frozen=True, repr=False)
class Url:
    """One file: a URL, a `pipe:` command that prints it, or a path on this machine."""

    text: str

    def __repr__(self) -> str:
        return public(self.text)

    @property
    def path(self) -> UrlPath:
        return UrlPath(unquote(str(self)) if self.is_http else str(self))

    @property
    def is_http(self) -> bool:
        return self.text.lower().startswith(("http://", "https://"))

    @property
    def is_command(self) -> bool:
        return self.text.startswith(PIPE)

    @property
    def is_shard(self) -> bool:
        return re.search(f"{_SHARD_SUFFIX}$", str(self)) is not None

    def __truediv__(self, name: str) -> "Url":
        """A file in this folder of a server, with the same login and query."""
        parts = urlsplit(self.text)
        return Url(parts._replace(path=f"{parts.path.rstrip('/')}/{quote(name)}").geturl())

    def beside(self, name: str) -> "Url | None":
        """The file `name` or `../name`, seen from this shard. None if there is no folder above.

        `name` may become part of a command, so it must be a constant, never text from a file.
        """
        own = re.escape(re.split("[/:=]", str(self))[-1])
        if name.startswith("../"):
            own = rf"""(?<=[^/]/)[^/\s'"]+/{own}"""
        text, count = re.subn(rf"(?<![\w.-]){own}(?![\w.-])", name.removeprefix("../"), self.text)
        return Url(text) if count else None


def expand(source: str) -> list[Url]:
    """The addresses that braces and `::` stand for, as in the `webdataset` package."""
    braces = require("braceexpand", "webdataset")
    texts = (text for part in _alternatives(source) for text in braces.braceexpand(part, False))
    try:
        urls = list(dict.fromkeys(map(Url, itertools.islice(texts, MOST_SHARDS + 1))))
    except braces.UnbalancedBracesError:
        raise DataError(f"The braces in {public(source)} do not pair up.") from None
    if len(urls) > MOST_SHARDS:
        raise DataError(f"{public(source)} names over {MOST_SHARDS:,} shards.")
    for url in urls:
        if url.is_http:
            _require_host(url)
    return urls


def _require_host(url: Url) -> None:
    try:
        parts = urlsplit(url.text)
        sound = bool(parts.hostname) and parts.port != 0
    except ValueError:  # Its message would quote the password.
        sound = False
    if not sound:
        raise DataError(
            f"{url} has no valid host and port. In a password, write / as %2F, ? as %3F and # as "
            "%23."
        )
