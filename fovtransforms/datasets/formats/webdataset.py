"""WebDataset shards on a local disk.

They are read through an index of offsets rather than streamed. That is what lets any number of
readers share any number of shards evenly, and a resumed job skip to its step.
"""

import bz2
import gzip
import itertools
import json
import lzma
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..._utils.extras import require
from ..contents import content_digest
from ..errors import DataError, reading
from ..samples import Samples
from .cache import indexed
from .class_lists import listed_classes
from .folder import list_folder
from .packed import Encoded, Header, Index, Packed, checksum
from .part_names import missing_shard, require_no_gap
from .shard_scan import scan

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
INDEX = "index.npz"
# By their first bytes: browsers and tools often leave a shard with the wrong suffix.
_DECOMPRESSORS: dict[bytes, Callable] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def write_shards(folder: Path, samples: Iterable[Encoded], header: Header, shard_size: int) -> None:
    """Fill `folder` with shards and their index. `header` is read after the last sample."""
    webdataset = require("webdataset", "webdataset")
    indexes, ids = [], []
    for number, numbered in itertools.groupby(enumerate(samples), lambda x: x[0] // shard_size):
        file, hashes = folder / f"shard-{number:06d}.tar", []
        # Given a name rather than a stream, webdataset would read it as a URL or a command.
        with file.open("wb") as stream, webdataset.TarWriter(stream, mtime=0) as writer:
            for _, (id, label, data, format, _, _, record) in numbered:
                writer.write({"__key__": f"{id:09d}", format: data, "cls": label, "json": record})
                ids.append(id)
                hashes.append((checksum(data, label), content_digest(data), record["fingerprint"]))
        with file.open("rb") as written:
            indexes.append(index := scan(written, file, number, own=True))
        index.rows["checksum"], index.digests, index.fingerprints = np.array(hashes, np.int64).T
        index.sizes = {file.name: file.stat().st_size}
    replace(Index.join(indexes).select(np.argsort(ids)), header=header).save(folder / INDEX)


def open_shards(files: list[Path]) -> Samples:
    """The samples of these shards, whether `write_shards` or another tool wrote them."""
    folder = files[0].parent
    if not (folder / INDEX).is_file():
        return Samples.of(_open_other(files))
    index = _load_index(folder)
    numbers = {folder / name: number for number, name in enumerate(index.sizes)}
    for file in files:
        if not file.exists():
            raise DataError(f"The shard {file} is missing.")
        if file not in numbers:
            raise DataError(f"{file} is not part of the pack in {folder}.")
        if (size := file.stat().st_size) != index.sizes[file.name]:
            raise DataError(
                f"{file} is cut or altered: {size} bytes, not {index.sizes[file.name]}."
            )
    samples = replace(Samples.of(Packed(list(numbers), index)), part=index.header.part)
    return samples.select(np.isin(index.rows["file"], [numbers[file] for file in files]))


def shards_in(folder: Path) -> list[Path]:
    """The shards in a folder, with any that its index lists but that are gone."""
    names = {name for name in list_folder(folder)[1] if name.lower().endswith(SUFFIXES)}
    listed = _load_index(folder).sizes if (folder / INDEX).is_file() else ()
    return sorted(folder / name for name in names.union(listed))


def require_all_shards(files: list[Path]) -> None:
    """Check a whole part by its numbering, and by clip-benchmark's and timm's lists of shards."""
    folder, names = files[0].parent, {file.name for file in files}
    require_no_gap(names, folder)
    expected: list[str] = []
    if (count := folder / "nshards.txt").is_file():
        with reading(count):
            expected = [f"{number}.tar" for number in range(int(count.read_bytes()))]
    elif (about := folder / "_info.json").is_file():
        with reading(about):
            splits = json.loads(about.read_bytes()).get("splits", {}).values()
            lists = (split.get("filenames", ()) for split in splits)
            expected = next((listed for listed in lists if names.intersection(listed)), [])
    if names.intersection(expected) and (missing := [n for n in expected if n not in names]):
        raise missing_shard(missing[0], folder)


def _load_index(folder: Path) -> Index:
    with reading(folder / INDEX), (folder / INDEX).open("rb") as stream:
        return Index.load(stream, folder / INDEX)


def _open_other(files: list[Path]) -> Packed:
    folder = files[0].parent

    def read(name: str) -> bytes | None:
        return (folder / name).read_bytes() if (folder / name).is_file() else None

    with reading(folder):
        copies, index = indexed(files, _index_shard)
        index.header.classes = listed_classes(read, folder)
    store = Packed(files, index, copies)
    store.takes_class_list = True
    return store


def _index_shard(file: Path, copy: Path) -> Index:
    with reading(file), file.open("rb") as stream:
        if not (decompressing := decompressor(stream.peek(8))):
            return scan(stream, file)
        with decompressing(stream) as plain, copy.open("w+b") as unpacked:
            shutil.copyfileobj(plain, unpacked, 2**20)
            unpacked.seek(0)
            return scan(unpacked, file)


def decompressor(start: bytes) -> Callable | None:
    """What opens a stream that begins with these bytes; None if it is not compressed."""
    return next((opener for key, opener in _DECOMPRESSORS.items() if start.startswith(key)), None)
