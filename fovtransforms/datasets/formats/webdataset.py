"""WebDataset shards.

Shards are read through an index of offsets rather than streamed. That is what lets any number of
readers share any number of shards evenly, and a resumed job skip to its step.
"""

import contextlib
import hashlib
import itertools
import json
import os
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..._utils.extras import require
from ...io.images import is_visible
from ..annotations import update_counts
from ..errors import DataError, reading
from ..samples import Samples
from .folder import list_folder, only_images
from .packed import NO_CHECKSUM, ROW, VERSION, Encoded, Header, Packed, checksum

SUFFIXES = (".tar", ".tar.gz", ".tgz")
_INDEX = "index.npz"
_CLASS_NAMES = "classes.txt"
_LABEL_KEYS = ("cls", "class", "label", "cls.txt", "label.txt")
_CACHE_FROM_BYTES = 2**28


def write_shards(folder: Path, samples: Iterable[Encoded], header: Header, shard_size: int) -> None:
    """Fill `folder` with shards and their index. `header` is read after the last sample."""
    webdataset = require("webdataset", "webdataset")
    files: list[Path] = []
    tables = []
    for number, numbered in itertools.groupby(enumerate(samples), lambda x: x[0] // shard_size):
        files.append(folder / f"shard-{number:06d}.tar")
        ids, checksums = [], []
        # Given a name rather than a stream, webdataset would read it as a URL or a command.
        with files[-1].open("wb") as stream, webdataset.TarWriter(stream, mtime=0) as writer:
            for _, sample in numbered:
                members = {sample.format: sample.data, "cls": sample.label, "json": sample.record}
                writer.write({"__key__": f"{sample.id:09d}", **members})
                ids.append(sample.id)
                checksums.append(checksum(sample.data, sample.label))
        table = _scan(files[-1], number, {})
        table["checksum"] = checksums
        tables.append((np.array(ids), table))
    all_ids, rows = map(np.concatenate, zip(*tables, strict=True))
    _save_index(folder / _INDEX, files, rows[np.argsort(all_ids)], header)


def open_shards(files: list[Path]) -> Samples:
    """The samples of these shards, whether `write_shards` or another tool wrote them."""
    samples = Samples.of(
        _open_indexed(files) if is_indexed(files[0].parent) else _open_other(files)
    )
    assert isinstance(samples.store, Packed)
    numbers = {file: number for number, file in enumerate(samples.store.files)}
    if strangers := [file for file in files if file not in numbers]:
        raise DataError(f"{strangers[0]} is not part of the pack in {files[0].parent}.")
    return samples.select(np.isin(samples.store.rows["file"], [numbers[file] for file in files]))


def is_indexed(folder: Path) -> bool:
    return (folder / _INDEX).is_file()


def indexed_files(folder: Path) -> list[Path]:
    """The shards that a pack should have."""
    return [folder / name for name in _load_index(folder / _INDEX)[0]]


def _open_indexed(files: list[Path]) -> Packed:
    folder = files[0].parent
    sizes, rows, header = _load_index(folder / _INDEX)
    for file in files:
        if not file.exists():
            raise DataError(f"The shard {file} is missing.")
        if (size := file.stat().st_size) != sizes.get(file.name, size):
            raise DataError(f"{file} is cut or altered: {size} bytes, not {sizes[file.name]}.")
    return Packed([folder / name for name in sizes], rows, header)


def _save_index(index: Path, files: list[Path], rows: np.ndarray, header: Header) -> None:
    about = {"header": asdict(header), "shards": {file.name: file.stat().st_size for file in files}}
    with index.open("wb") as stream:
        np.savez(stream, about=json.dumps(about), rows=rows)


def _load_index(index: Path) -> tuple[dict[str, int], np.ndarray, Header]:
    with reading(index), index.open("rb") as stream:
        arrays = np.lib.npyio.NpzFile(stream, allow_pickle=False)
        about = json.loads(arrays["about"].item())
        header = Header.parse(about["header"])
        return {Path(name).name: n for name, n in about["shards"].items()}, arrays["rows"], header


def _open_other(files: list[Path]) -> Packed:
    """Index another tool's shards, remembering the result if it took long to get."""
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    digest = hashlib.sha256(json.dumps([VERSION, stamps]).encode()).hexdigest()
    cache = home / "fovtransforms" / f"shards-{digest[:32]}.npz"
    try:
        _, rows, header = _load_index(cache)
    except DataError:
        header = Header()
        progress = tqdm(files, "Indexing shards", unit="shard", delay=2, leave=False)
        counts = header.annotation_counts
        rows = np.concatenate([_scan(file, number, counts) for number, file in enumerate(progress)])
        if sum(size for _, size, _ in stamps) >= _CACHE_FROM_BYTES:
            with contextlib.suppress(OSError):  # A read-only home only costs time.
                cache.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=cache.parent) as scratch:
                    _save_index(Path(scratch, _INDEX), files, rows, header)
                    Path(scratch, _INDEX).replace(cache)
    if (names := files[0].parent / _CLASS_NAMES).is_file():
        with reading(names):
            header.classes = _class_names(names.read_text(encoding="utf-8-sig"))
    return Packed(files, rows, header)


def _class_names(text: str) -> list[str]:
    lines: dict[str, int] = {}
    for number, name in enumerate(map(str.strip, text.strip().splitlines())):
        if not name:
            raise ValueError(f"label {number} has a blank line: delete it, or give it a name")
        if lines.setdefault(name, number) != number:
            raise ValueError(f"labels {lines[name]} and {number} are both {name!r}: rename one")
    if not lines:
        raise ValueError("it names no classes")
    return list(lines)


def shards_in(folder: Path) -> list[Path]:
    """The shards in a folder, with any that its index lists but that are gone."""
    files = {folder / name for name in list_folder(folder)[1] if name.endswith(SUFFIXES)}
    return sorted(files.union(indexed_files(folder) if is_indexed(folder) else ()))


def _scan(file: Path, number: int, annotation_counts: dict[str, int]) -> np.ndarray:
    """List a shard's samples without reading their images."""
    if file.suffix != ".tar":
        raise DataError(f"{file} is compressed, which rules out seeking. Run gunzip on the shards.")
    webdataset = require("webdataset.tariterators", "webdataset")
    rows = []
    with reading(file), tarfile.open(file, "r:") as tar:
        for sample in webdataset.group_by_keys(_members(tar)):
            members = {key: value for key, value in sample.items() if not key.startswith("__")}
            with reading(f"{sample['__key__']} in {file}"):
                if row := _describe(tar, members, annotation_counts):
                    rows.append((number, *row))
    if not rows and file.stat().st_size > tarfile.RECORDSIZE:
        raise DataError(f"{file} holds no images. If it is a publisher's archive, unpack it.")
    return np.array(rows, dtype=ROW)


def _members(tar: tarfile.TarFile) -> Iterator[dict[str, Any]]:
    members = tar.getmembers()
    # tarfile stops without complaint at a missing or garbled header, so look for the end marker.
    tar.fileobj.seek(tar.offset)
    marker = 2 * tarfile.BLOCKSIZE
    tail = tar.fileobj.read(marker + tarfile.RECORDSIZE)
    if any(tail) or not marker <= len(tail) < marker + tarfile.RECORDSIZE:
        raise ValueError(f"the shard is cut or damaged at byte {tar.offset}")
    for member in members:
        parts = member.name.removeprefix("./").split("/")
        if not member.isdir() and all(map(is_visible, parts)):
            yield {"fname": member.name, "data": member, "__url__": tar.name}


def _describe(
    tar: tarfile.TarFile, members: dict[str, tarfile.TarInfo], annotation_counts: dict[str, int]
) -> tuple | None:
    """A sample's `ROW` without its file number, or None if these members are no sample."""

    def span(key: str) -> tuple[int, int]:
        member = members[key]
        if member.islnk():  # tar stores a file with several names once
            member = tar.getmember(member.linkname)
        return member.offset_data, member.size

    def content(key: str) -> bytes:
        offset, length = span(key)
        tar.fileobj.seek(offset)
        return tar.fileobj.read(length)

    images = [name[1:] for name in only_images([f".{key}" for key in members])]
    label_key = next((key for key in _LABEL_KEYS if key in members), None)
    if not images and not label_key:
        return None
    images = [key for key in images if "." not in key] or images  # "jpg" rather than "mask.png"
    if len(images) != 1:
        raise ValueError(f"a sample needs one image, and this has {sorted(members)}")
    record = json.loads(content("json")) if "json" in members else None
    record = record if isinstance(record, dict) else {}
    update_counts(annotation_counts, record)
    in_record = (record[key] for key in _LABEL_KEYS if key in record)
    label = content(label_key).decode("utf-8-sig") if label_key else next(in_record, None)
    if label is None:
        raise ValueError(
            'it has no label, as a .cls file next to it or a "label" in its .json. '
            "If this is an archive of image folders, unpack it"
        )
    return int(str(label)), NO_CHECKSUM, span(images[0]), span("json") if record else (0, 0), 0
