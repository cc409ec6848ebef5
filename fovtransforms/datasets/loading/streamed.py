"""A store whose shards are read in sequence, over a network or from a slow disk."""

import os
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property, partial
from itertools import groupby
from lzma import LZMAError
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from tqdm import tqdm

from ..._utils.digests import digest
from ..contents import content_digest
from ..errors import DataError
from ..formats.cache import cache_folder
from ..formats.packed import NO_CHECKSUM, Index, Packed, checksum
from ..samples import Derived, Store
from . import downloads
from .shard_cache import ShardCache
from .urls import Url, is_url

T = TypeVar("T")
Fetched = dict[tuple[int, str], bytes]
"""Stored bytes, by id and by column: "image" or "record"."""

_TRIES = 4
_LOOK_UPS = 32  # After so many, one pass over all the shards is quicker than asking for more.


class Streamed(Packed):
    """Packed samples at `urls`, by the numbers of their files.

    A loader fetches them in their stored order, and has it hold a batch's bytes while that is
    built. Any other read works too, at the cost of a request, or of running a command again.
    """

    readers = 1

    def __init__(self, files: list[Path], urls: dict[int, Url], index: Index) -> None:
        super().__init__(files, index)
        self.urls = urls
        self._fetched: Fetched = {}
        self._readers: dict[int, ShardReader] = {}  # by process: a fork must not share a connection
        self._look_ups = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readers": {}}

    def _bytes(self, id: int, column: str) -> bytes:
        if (id, column) in self._fetched:
            return self._fetched[id, column]
        return self._reader().read(id, column)

    def _reader(self) -> "ShardReader":
        if os.getpid() not in self._readers:
            self._readers[os.getpid()] = ShardReader(self, ShardCache(), threading.Event())
        return self._readers[os.getpid()]

    def readable_ids(self) -> np.ndarray:
        """The ids in the shards that were named, which may be only some of a pack's."""
        return np.flatnonzero(np.isin(self.rows["file"], list(self.urls)))

    def _readable_id(self) -> int:
        return int(self.readable_ids()[0])

    def stored_order(self, ids: np.ndarray) -> np.ndarray:
        """The positions in `ids` that visit them shard after shard, each from start to end."""
        return np.lexsort((self.rows["image"][ids, 0], self.rows["file"][ids]))

    def name(self, id: int) -> str:
        return self._look_up("names", super().name, id)

    def digest(self, id: int) -> int:
        return self._look_up("digests", super().digest, id)

    def fingerprint(self, id: int) -> int:
        return self._look_up("fingerprints", super().fingerprint, id)

    def _look_up(self, column: str, read: Callable[[int], T], id: int) -> T:
        """`read(id)`, which the index of an older pack, or of shards on a disk, cannot answer."""
        if getattr(self.index, column) is not None or self._fetched:
            return read(id)
        self._look_ups += 1
        known = self._survey[column][id] if self._look_ups > _LOOK_UPS else None
        return read(id) if known is None else known

    @cached_property
    def _survey(self) -> dict[str, np.ndarray]:
        reads = {"names": self.name, "digests": self.digest, "fingerprints": self.fingerprint}
        survey = {column: np.full(len(self.rows), None) for column in reads}
        ids = self.readable_ids()
        for id in tqdm(ids[self.stored_order(ids)].tolist(), "Indexing", delay=2, leave=False):
            with self.holding(self._reader().fetch([id], ["image", "record"])):
                for column, read in reads.items():
                    with suppress(ValueError):  # Whoever asks for this one will be told.
                        survey[column][id] = read(id)
        return survey

    @contextmanager
    def holding(self, fetched: Fetched) -> Iterator[None]:
        """Serve reads from these bytes, for a while."""
        self._fetched = fetched
        try:
            yield
        finally:
            self._fetched = {}


def streamed_under(store: Store) -> Streamed | None:
    """The streamed store that is `store`, or from which it is derived."""
    while isinstance(store, Derived):
        store = store.clean
    return store if isinstance(store, Streamed) else None


class ShardReader:
    """Reads a store's samples with one shard open at a time. Going forwards is quick."""

    def __init__(self, store: Streamed, cache: ShardCache, stop: threading.Event) -> None:
        self._rows, self._urls, self._cache, self._stop = store.rows, store.urls, cache, stop
        self._digests = store.index.digests
        self._open: tuple[int, IO[bytes]] | None = None
        self._closing, self._cache_key = ExitStack(), ""

    def fetch(self, ids: Iterable[int], columns: list[str]) -> Fetched:
        """Read these columns of these samples. Each shard's samples should come together."""
        fetched = {}
        for _, neighbours in groupby(ids, self._rows["file"].item):
            spans = sorted(
                (self._rows[column].item(id, 0), id, column)
                for id in neighbours
                for column in columns
            )
            for _, id, column in spans:
                if not self._stop.is_set():
                    fetched[id, column] = self.read(id, column)
        return fetched

    def read(self, id: int, column: str) -> bytes:
        """One column of a sample. Wrong bytes are fetched again, as the way may have spoilt them.

        An image of a pack that arrives twice alike is returned even so, for the store to name.
        """
        row = self._rows[id]
        file, (offset, length) = int(row["file"]), row[column].tolist()
        if not length:
            return b""
        data = before = None
        for wait in downloads.WAITS[:_TRIES]:
            data, before = self._read_span(file, offset, length), data
            if len(data) == length and (column != "image" or self._is_as_listed(id, data)):
                return data
            self.close()
            self._cache.discard(self._cache_key)
            if len(data) == length and data == before:
                if row["checksum"] != NO_CHECKSUM:
                    return data
                raise DataError(
                    f"{self._urls[file]} has changed since its samples were listed. Delete "
                    f"{cache_folder() / 'listings'} and start again."
                )
            if len(data) < length and self._stop.wait(wait):
                break
        raise DataError(f"{self._urls[file]} is cut short or damaged at byte {offset}.")

    def _is_as_listed(self, id: int, image: bytes) -> bool:
        expected, label = self._rows["checksum"].item(id), self._rows["label"].item(id)
        if expected != NO_CHECKSUM:
            return expected == checksum(image, label)
        return self._digests is None or self._digests[id] == content_digest(image)

    def _read_span(self, file: int, offset: int, length: int) -> bytes:
        try:
            if self._open is None or self._open[0] != file:
                self.close()
                self._open = file, self._closing.enter_context(self._open_shard(file))
            self._open[1].seek(offset)
            return self._open[1].read(length)
        except (OSError, EOFError, zlib.error, LZMAError):  # from a disk, or from unpacking
            return b""

    def _open_shard(self, file: int) -> AbstractContextManager[IO[bytes]]:
        source = partial(downloads.open_shard, self._urls[file], stop=self._stop)
        if not (self._cache.limit and is_url(self._urls[file].text)):
            return source()
        # Known by its images' hashes and places, a copy cannot be out of date.
        ids = np.flatnonzero(self._rows["file"] == file)
        rows = self._rows[ids]
        hashes = rows["checksum"] if self._digests is None else self._digests[ids]
        self._cache_key = f"{digest(hashes, rows['image'], rows['record'])}.tar"
        size = int(max(rows["image"].sum(axis=1).max(), rows["record"].sum(axis=1).max()))
        return self._cache.open(self._cache_key, size, source) or source()

    def close(self) -> None:
        self._open = None
        self._closing.close()
