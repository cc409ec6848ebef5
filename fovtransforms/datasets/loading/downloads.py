"""One remote file as a stream of bytes that outlasts dropped connections."""

import base64
import http.client
import io
import select
import ssl
import subprocess
import threading
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from string import punctuation
from typing import IO
from urllib.parse import quote, unquote, urlsplit

from ..._utils.extras import require
from ..errors import DataError
from ..formats.webdataset import decompressor
from .urls import PIPE, Url, is_url

#: Seconds to wait after each failure in a row. A wrong address should not take minutes to show.
WAITS = (0.25, 0.5, 1, 2, 4, 8, 16, 30, 30, 30)
FIRST_CONTACT_TRIES = 5
_SILENCE_SECONDS = 120
_CHUNK = 2**18
_WORTH_A_REQUEST = 2**21  # A gap of fewer bytes is quicker to read through.


class MissingError(DataError):
    """The server has no such file, or hides it."""


class _Http:
    """A reply, from byte `position` of the file on."""

    def __init__(self, url: Url, offset: int) -> None:
        parts = urlsplit(url.text)
        address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        request = urllib.request.Request(quote(address, safe=punctuation))
        request.add_header("Range", f"bytes={offset}-")
        if parts.username is not None:  # A redirection may lead to another host.
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            request.add_unredirected_header(
                "Authorization", f"Basic {base64.b64encode(login).decode()}"
            )
        try:
            self._reply = urllib.request.urlopen(request, timeout=_SILENCE_SECONDS)
        except urllib.error.HTTPError as error:
            error.close()
            problem = f"HTTP {error.code} {http.client.responses.get(error.code, '')}"
            if error.code == 416:  # The file ends before this byte.
                raise EOFError from None
            if error.code in (408, 429) or error.code >= 500:
                raise OSError(problem) from None
            kind = MissingError if error.code in (403, 404, 410) else DataError
            raise kind(f"Cannot read {url}: {problem}") from None
        except urllib.error.URLError as error:
            if isinstance(error.reason, ssl.SSLCertVerificationError):
                raise DataError(f"Cannot read {url}: {error.reason}") from None
            raise OSError(error.reason) from None
        headers = self._reply.headers
        self.can_jump = self._reply.status == 206
        self.position = offset if self.can_jump else 0
        stamp, size = headers["ETag"] or headers["Last-Modified"], self._reply.length
        self.version = stamp and f"{stamp} {size and self.position + size}"

    def read(self, count: int) -> bytes:
        data = self._reply.read1(count)
        if not data and self._reply.length:
            raise OSError("the reply is cut short")
        return data

    def close(self) -> None:
        self._reply.close()


class _Command:
    """What a `pipe:` command prints."""

    position, can_jump, version = 0, False, None

    def __init__(self, url: Url, optional: bool) -> None:
        self._url, self._optional = url, optional
        self._pipe = require("webdataset.gopen", "webdataset").Pipe(
            url.text.removeprefix(PIPE),
            mode="rb",
            shell=True,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL if optional else None,
            ignore_errors=True,  # Its own message would quote the command.
        )

    def read(self, count: int) -> bytes:
        output = select.poll()
        output.register(self._pipe.stream, select.POLLIN)
        if not output.poll(1000 * _SILENCE_SECONDS):
            raise OSError(f"the command printed nothing for {_SILENCE_SECONDS} s")
        data = self._pipe.read(count)
        if not data and (status := self._pipe.proc.wait()):
            if self._optional and not self.position:
                raise MissingError(f"There is no {self._url}")
            raise OSError(f"the command ended with status {status}")
        return data

    def close(self) -> None:
        self._pipe.proc.kill()
        self._pipe.close()


class Download(io.RawIOBase):
    """A remote file. After a failure it waits, connects again and goes on from the same byte.

    Args:
        url: Over HTTP, or a command.
        tries: How many failures in a row end in a `DataError`, until a first byte has arrived.
        stop: Ends any waiting, with a `DataError`.
        optional: A command that fails at once is taken to say, quietly, that there is no file.

    Attributes:
        version: The server's ETag or date for the file, if it has given one.
    """

    def __init__(
        self,
        url: Url,
        tries: int | None = None,
        stop: threading.Event | None = None,
        optional: bool = False,
    ) -> None:
        self.url, self._tries, self._optional = url, tries, optional
        self._stop = stop or threading.Event()
        self._source: _Http | _Command | None = None
        self._position = 0
        self.version: str | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position}[whence]
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        tries = self._tries or len(WAITS) + 1
        for wait in [*WAITS[: tries - 1], None]:
            try:
                data = self._read(len(buffer))
            except EOFError:
                return 0
            except (OSError, http.client.HTTPException) as error:
                self._disconnect()
                problem = str(error) if isinstance(error, OSError) else "the reply is garbled"
            else:
                buffer[: len(data)] = data
                self._position, self._tries = self._position + len(data), None
                return len(data)
            if wait is None or self._stop.wait(wait):
                break
        raise DataError(
            f"Cannot read {self.url} at byte {self._position}, in {tries} tries: {problem}"
        )

    def _read(self, count: int) -> bytes:
        if self._source:
            gap = self._position - self._source.position
            if gap < 0 or (gap > _WORTH_A_REQUEST and self._source.can_jump):
                self._disconnect()
        source = self._source = self._source or self._connect()
        while gap := self._position - source.position:
            if self._stop.is_set() or not (skipped := source.read(min(gap, _CHUNK))):
                return b""
            source.position += len(skipped)
        data = source.read(count)
        source.position += len(data)
        return data

    def _connect(self) -> _Http | _Command:
        if self.url.is_command:
            return _Command(self.url, self._optional)
        reply = _Http(self.url, self._position)
        self.version = reply.version
        return reply

    def _disconnect(self) -> None:
        if self._source:
            self._source.close()
            self._source = None

    def close(self) -> None:
        self._disconnect()
        super().close()


@contextmanager
def open_shard(url: Url, stop: threading.Event | None = None) -> Iterator[IO[bytes]]:
    """A shard's bytes, unpacked if need be. Seeking back may start it again."""
    raw = Download(url, stop=stop) if is_url(url.text) else io.FileIO(url.text)
    with io.BufferedReader(raw, _CHUNK) as stream:
        unpack = decompressor(stream.peek(8))
        yield unpack(stream) if unpack else stream
