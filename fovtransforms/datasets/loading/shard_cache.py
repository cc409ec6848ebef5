"""Copies of remote shards on a local disk, within a limit that all jobs share."""

import math
import os
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO

from ..._utils.atomic_files import replacing
from ..formats.cache import cache_folder

LIMIT_VARIABLE = "FOVTRANSFORMS_SHARD_CACHE_GB"
_ABANDONED_SECONDS = 3600  # A partial copy that has not grown for so long is a killed job's.
_CHUNK = 2**20


class _NotKeptError(Exception):
    """There is no room for a shard, or it did not arrive whole."""


class ShardCache:
    """Keeps the shards that were used last, in the room that `LIMIT_VARIABLE` gives, if any."""

    def __init__(self) -> None:
        text, gigabytes = os.environ.get(LIMIT_VARIABLE) or "0", math.nan
        with suppress(ValueError):
            gigabytes = float(text)
        if not 0 <= gigabytes < math.inf:
            raise ValueError(f"{LIMIT_VARIABLE} must be a number of gigabytes, not {text!r}.")
        self.limit, self._folder = int(gigabytes * 1e9), cache_folder() / "shards"
        self._copying: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def open(
        self, key: str, size: int, source: Callable[[], AbstractContextManager[IO[bytes]]]
    ) -> IO[bytes] | None:
        """The first `size` bytes of `source()`, copied if need be. None if they cannot be kept."""
        if size > self.limit:
            return None
        file = self._folder / key
        with self._copying[key]:
            try:
                if not file.exists():
                    self._copy(file, size, source)
                os.utime(file)
                return file.open("rb")
            except (_NotKeptError, FileNotFoundError):  # Another job may have taken the room.
                return None
            except OSError as error:
                warnings.warn(f"Streaming goes on without caching a shard: {error}", stacklevel=1)
                return None

    def discard(self, key: str) -> None:
        if self.limit:
            with suppress(OSError):
                (self._folder / key).unlink()

    def _copy(
        self, file: Path, size: int, source: Callable[[], AbstractContextManager[IO[bytes]]]
    ) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(file) as partial, partial.open("wb") as copy:
            # This takes no space yet, but others count it: so no lock is needed.
            copy.truncate(size)
            self._make_room()
            with source() as shard:
                while left := size - copy.tell():
                    if not copy.write(shard.read(min(left, _CHUNK))):
                        raise _NotKeptError

    def _make_room(self) -> None:
        files = {}
        for file in self._folder.iterdir():
            with suppress(FileNotFoundError):
                files[file] = file.stat()
        excess = sum(status.st_size for status in files.values()) - self.limit
        for file, status in sorted(files.items(), key=lambda entry: entry[1].st_mtime):
            in_use = (
                file.name.startswith(".") and time.time() - status.st_mtime < _ABANDONED_SECONDS
            )
            if excess > 0 and not in_use:
                file.unlink(missing_ok=True)
                excess -= status.st_size
        if excess > 0:
            raise _NotKeptError
