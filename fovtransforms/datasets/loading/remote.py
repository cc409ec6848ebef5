"""Finding the parts of a data set at a URL, and listing their samples."""

import io
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import numpy as np
from tqdm import tqdm

from ..._utils.digests import digest
from ..._utils.distributed import rank, world_size
from ..contents import content_digest
from ..errors import DataError, reading
from ..formats.cache import cache_folder
from ..formats.class_lists import listed_classes
from ..formats.layouts import Parts, Source, parts_at
from ..formats.packed import VERSION, Index, Packed
from ..formats.part_names import PARTS, part_of, part_of_folder
from ..formats.shard_scan import scan
from ..formats.webdataset import INDEX
from ..samples import Part, Samples
from . import downloads
from .downloads import FIRST_CONTACT_TRIES, Download, MissingError, open_shard
from .streamed import Streamed
from .urls import MOST_SHARDS, Url, expand, public

_SHARD_COUNT = "nshards.txt"  # clip-benchmark's
_LARGEST_SIDE_FILE_MIB = 2**13
_ERROR_PAGE = re.compile(rb'\s*(<[!?]|<html|<error|\{\s*")', re.IGNORECASE)
_LISTING_THREADS = 4
_LISTING_TRIES = 3
_HEAD_BYTES = 2**16


def remote_parts(source: str) -> Parts:
    """What a URL, a `pipe:` command, or a pattern of either holds."""
    if source.startswith("file://"):
        parts = parts_at(unquote(source.removeprefix("file://")))
        return {part: at._replace(open=partial(_in_sequence, at)) for part, at in parts.items()}
    urls = expand(source)
    if not all(url.is_http or url.is_command for url in urls):
        raise DataError(
            f"{public(source)} is not an http, https or file URL. Give a command that prints a "
            "shard, such as 'pipe:aws s3 cp s3://bucket/train-{000..146}.tar -'."
        )
    if len(urls) == 1 and urls[0].is_http and not urls[0].is_shard:
        return _parts_of_folder(urls[0])
    groups: dict[Part | None, list[Url]] = {}
    for url in urls:
        if not url.is_shard:
            raise DataError(f"{url} does not name a shard, such as train-000.tar.")
        part = part_of_folder(url.path.parent.name) or part_of(url.path.name)
        groups.setdefault(part, []).append(url)
    if None in groups and len(groups) > 1:
        raise DataError(f"The name of {groups[None][0]} does not say if it is train, val or test.")
    return {
        part if len(groups) > 1 else None: Source(
            partial(_open_named_shards, shards, part), str(shards[0]), part
        )
        for part, shards in groups.items()
    }


def _in_sequence(source: Source) -> Samples:
    samples = source.open()
    if not isinstance(local := samples.store, Packed):
        raise DataError(f"file:// reads shards in sequence, and {local.path} has none. Pack it.")
    urls = {number: Url(str(file)) for number, file in enumerate(local.copies)}
    store = Streamed(local.files, urls, local.index)
    store.takes_class_list = local.takes_class_list
    return replace(samples, store=store, classes=store.classes)


def _parts_of_folder(folder: Url) -> Parts:
    """A server lists no folders, so only an index or a count of shards can say what one holds."""
    if source := _source_in(folder, part_of_folder(folder.path.name)):
        return {None: source}
    parts: Parts = {}
    for name, part in PARTS.items():
        if part not in parts and (source := _source_in(folder / name, part)):
            parts[part] = source
    if not parts:
        raise DataError(
            f"Found no {INDEX} or {_SHARD_COUNT} at {folder}, or in its train, val or test folder. "
            "Check the address and your access, or name the shards, as in "
            f"{folder.path}/{{train-{{000..146}},val-{{000..006}}}}.tar."
        )
    return parts


def _source_in(folder: Url, part: Part | None) -> Source | None:
    if index := _index_at(folder / INDEX):
        shards = [folder / name for name in index.sizes]
        return Source(partial(_open_pack, shards, index), str(folder), part)
    if (count := _read_if_there(folder / _SHARD_COUNT)) is None:
        return None
    if not (count.strip().isdigit() and 1 <= int(count) <= MOST_SHARDS):
        raise DataError(f"{folder / _SHARD_COUNT} must hold a number of shards.")
    shards = [folder / f"{number}.tar" for number in range(int(count))]
    return Source(partial(_open_other, shards, part), str(folder), part)


def _open_named_shards(shards: list[Url], part: Part | None) -> Samples:
    index = _index_at(shards[0].beside(INDEX))
    return _open_pack(shards, index) if index else _open_other(shards, part)


def _open_pack(shards: list[Url], index: Index) -> Samples:
    folder = shards[0].path.parent
    files = [folder / name for name in index.sizes]
    numbers = {str(file): number for number, file in enumerate(files)}
    if strangers := [url for url in shards if str(url.path) not in numbers]:
        raise DataError(f"{strangers[0]} is not part of the pack in {folder}.")
    urls = {numbers[str(url.path)]: url for url in shards}
    store = Streamed(list(files), urls, index)
    return replace(Samples.of(store), part=index.header.part).select(store.readable_ids())


def _open_other(shards: list[Url], part: Part | None) -> Samples:
    # Ranks that share a cache folder start apart, and find the rest listed by the others.
    numbers = np.roll(np.arange(len(shards)), -(rank() * len(shards) // world_size())).tolist()
    with ThreadPoolExecutor(_LISTING_THREADS) as threads:
        listed = threads.map(lambda number: _listing(shards[number], part), numbers)
        progress = tqdm(listed, "Indexing", len(shards), unit="shard", delay=2, leave=False)
        indexes = dict(zip(numbers, progress, strict=True))
    for number, index in indexes.items():
        index.rows["file"] = number
    index = Index.join([indexes[number] for number in range(len(shards))])
    first = shards[0]
    index.header.classes = listed_classes(
        lambda name: _read_if_there(first.beside(name), first), first.path.parent
    )
    store = Streamed([url.path for url in shards], dict(enumerate(shards)), index)
    store.takes_class_list = True
    return Samples.of(store)


def _listing(url: Url, part: Part | None) -> Index:
    """One shard's samples, from a pass over it that is remembered while the shard is unchanged."""
    file = _listing_file(url, part)
    if file:
        with suppress(OSError, DataError), file.open("rb") as stream:
            return Index.load(stream, file)
    index = _scan(url)
    if file:
        with suppress(OSError):  # A read-only home only costs time.
            file.parent.mkdir(parents=True, exist_ok=True)
            index.save(file)
    return index


def _listing_file(url: Url, part: Part | None) -> Path | None:
    with io.BufferedReader(Download(url, FIRST_CONTACT_TRIES)) as stream:
        head, version = stream.read(_HEAD_BYTES), stream.raw.version
    # A command cannot say whether a shard has changed. Training would notice, as it checks every
    # image that it reads, but evaluation might reuse an old result and read none.
    if version is None and part != "train":
        return None
    key = digest(VERSION, str(url), version, content_digest(head))
    return cache_folder() / "listings" / f"{key}.npz"


class _OnePass(io.RawIOBase):
    """A stream that will not seek, so that `scan` hashes the images as they go by."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.read = stream.read  # type: ignore[method-assign]


def _scan(url: Url, tries: int = _LISTING_TRIES) -> Index:
    try:
        with reading(url), open_shard(url) as stream:
            return scan(_OnePass(stream), url)  # type: ignore[arg-type]
    except DataError as error:
        # A reply that is cut may pass for whole, and then the tar parser is the one to complain.
        if tries == 1 or error.__cause__ is None:
            raise
    time.sleep(downloads.WAITS[0])
    return _scan(url, tries - 1)


def _index_at(url: Url | None) -> Index | None:
    contents = _read_if_there(url)
    if not contents or not contents.startswith(b"PK"):
        return None
    return Index.load(io.BytesIO(contents), url)


def _read_if_there(url: Url | None, shard: Url | None = None) -> bytes | None:
    """A small file that may lie beside `shard`.

    Some servers and commands answer for a missing file with a page, or with what they say of any
    other name, and report no error.
    """
    if url is None:
        return None
    try:
        with io.BufferedReader(Download(url, FIRST_CONTACT_TRIES, optional=True)) as stream:
            pieces = iter(partial(stream.read, 2**20), b"")
            contents = b"".join(islice(pieces, _LARGEST_SIDE_FILE_MIB))
    except MissingError:
        return None
    if _ERROR_PAGE.match(contents):
        return None
    if not contents or (shard and contents == _read_if_there(shard.beside("no-such-file.txt"))):
        return None
    return contents
