"""Listing the samples of a tar file in one pass, however its members are named and ordered."""

import json
import posixpath
import re
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from ..annotations import update_counts
from ..contents import content_digest, fingerprint
from ..errors import DataError, UnlabelledError, reading
from .folder import is_image
from .packed import NO_CHECKSUM, ROW, Header, Index, name_column

_LABEL_KEYS = "cls", "class", "label", "cls.txt", "label.txt"
_LABEL_FILE = re.compile(rf"(.+?)\.(?:{'|'.join(map(re.escape, _LABEL_KEYS))})", re.IGNORECASE)
_NAME_KEYS = "name", "filename", "file_name", "path"
_OWN_RECORD = re.compile(r"\d{9}\.json")
_CLUTTER = {"__MACOSX", ".ipynb_checkpoints", "@eaDir"}
_MOST_PADDING = 2**22  # More zeros than a blocking factor adds are an unfinished download.


class _Member(NamedTuple):
    """What is kept of a file in the tar: its place, and the little of it that the index needs."""

    name: str
    position: int
    span: tuple[int, int]
    label: Any = None
    is_record: bool = False
    original_name: str | None = None
    hashes: tuple[int, int] = (0, 0)  # an image's digest and fingerprint


class _Sample(NamedTuple):
    image: _Member
    label: int
    record: _Member | None


def scan(stream: IO[bytes], where: object, number: int = 0, own: bool = False) -> Index:
    """Index an uncompressed shard, the `number`th of its set.

    Images are skipped if `stream` can seek. Otherwise they pass by anyway, and are hashed.

    Raises:
        DataError: The shard is damaged, a sample lacks its image or label, or, unless `own`, the
            shard is from one of our packs, whose class names are in its index.
    """
    hashing = not stream.seekable()
    with reading(where), tarfile.open(fileobj=stream, mode="r|" if hashing else "r:") as tar:
        reader = _MemberReader(tar, where, hashing, own)
        members = reader.members()
    samples = [sample for group in _by_repeat(members) for sample in _pair(group, where)]
    if members and not samples and tar.offset > tarfile.RECORDSIZE:
        raise DataError(f"{where} holds no images. If it is a publisher's archive, unpack it.")
    samples.sort(key=lambda sample: sample.image.position)

    rows = [
        (number, label, NO_CHECKSUM, image.span, record.span if record else (0, 0), 0)
        for image, label, record in samples
    ]
    names = [(record and record.original_name) or image.name for image, _, record in samples]
    index = Index(np.array(rows, ROW), Header(annotation_counts=reader.annotation_counts))
    index.names = name_column(names)
    if hashing:
        hashes = np.array([sample.image.hashes for sample in samples], np.int64)
        index.digests, index.fingerprints = hashes.reshape(-1, 2).T
    return index


class _MemberReader:
    def __init__(self, tar: tarfile.TarFile, where: object, hashing: bool, own: bool) -> None:
        self.tar, self.where, self.hashing, self.own = tar, where, hashing, own
        self.annotation_counts: dict[str, int] = {}

    def members(self) -> list[_Member]:
        """The files, with each link in the likeness of its target."""
        files, links = [], []
        for info in self.tar:
            name = posixpath.normpath(info.name)
            *folders, base = name.split("/")
            if info.isdir() or base.startswith(".") or _CLUTTER.intersection(folders):
                continue
            if info.islnk() or info.issym():
                start = folders if info.issym() else []
                links.append((name, info, posixpath.normpath("/".join([*start, info.linkname]))))
                continue
            try:
                files.append(self._read(name, info))
            except ValueError:
                with reading(f"{name} in {self.where}"):
                    raise
        self._require_end()
        targets = {file.name: file for file in files} if links else {}
        for name, info, target in links:
            if target not in targets:
                raise ValueError(f"{name} is a link to {info.linkname}, which is not in the shard")
            files.append(targets[target]._replace(name=name, position=info.offset))
        return files

    def _read(self, name: str, info: tarfile.TarInfo) -> _Member:
        member = _Member(name, info.offset, (info.offset_data, info.size))
        if is_image(name):
            if not self.hashing:
                return member
            data = self._contents(info)
            return member._replace(hashes=(content_digest(data), fingerprint(data)))
        if _LABEL_FILE.fullmatch(name):
            return member._replace(label=self._contents(info).decode("utf-8-sig").strip())
        record = json.loads(self._contents(info)) if name.lower().endswith(".json") else None
        if not isinstance(record, dict):
            return member
        if not self.own and _OWN_RECORD.fullmatch(name) and {"name", "size"} <= record.keys():
            raise DataError(
                f"{self.where} is from a fovtransforms pack, but its index.npz, which names the "
                "classes, is not beside it. Copy that too, or pack the images again."
            )
        update_counts(self.annotation_counts, record)
        names = (str(record[key]) for key in _NAME_KEYS if key in record)
        return member._replace(
            label=next((record[key] for key in _LABEL_KEYS if key in record), None),
            is_record=True,
            original_name=next(names if self.own else filter(is_image, names), None),
        )

    def _contents(self, info: tarfile.TarInfo) -> bytes:
        self.tar.fileobj.seek(info.offset_data)
        if len(data := self.tar.fileobj.read(info.size)) < info.size:
            raise ValueError("the shard is cut short")
        return data

    def _require_end(self) -> None:
        """tarfile stops without complaint at a missing or garbled header, which it has read."""
        tail = self.tar.fileobj.read(_MOST_PADDING + 2 * tarfile.BLOCKSIZE)
        if tail.strip(b"\0") or not tarfile.BLOCKSIZE <= len(tail) <= _MOST_PADDING:
            raise ValueError(f"the shard is cut or damaged at byte {self.tar.offset}")


def _by_repeat(members: list[_Member]) -> list[list[_Member]]:
    """Keys may come again in a shard. The second `a.jpg` then goes with the second `a.cls`."""
    groups, seen = defaultdict(list), Counter[str]()
    for member in members:
        groups[seen[member.name]].append(member)
        seen[member.name] += 1
    return list(groups.values())


def _pair(members: list[_Member], where: object) -> Iterator[_Sample]:
    """Give each label its image: `a.1.cls` takes `a.1.jpg`, and `a.cls` prefers it to a mask."""
    records = {_stem(member.name): member for member in members if member.is_record}
    labels = {key: record.label for key, record in records.items() if record.label is not None}
    matches = ((_LABEL_FILE.fullmatch(member.name), member) for member in members)
    labels |= {match[1]: member.label for match, member in matches if match}

    images: dict[str, list[_Member]] = {key: [] for key in labels}
    for image in (member for member in members if is_image(member.name)):
        key = image.name
        while key not in labels:
            if _stem(key) == key:
                raise (DataError if labels else UnlabelledError)(
                    f"{key} in {where} has no label, as a .cls file of the same name or a "
                    '"label" in its .json. If this is an archive of image folders, unpack it.'
                )
            key = _stem(key)
        images[key].append(image)
    for key, found in images.items():
        found = [image for image in found if _stem(image.name) == key] or found
        if len(found) != 1:
            names = [image.name for image in found]
            raise DataError(f"{key} in {where} needs one image, and has {names or 'none'}.")
        if not re.fullmatch(r"-?\d{1,9}", label := str(labels[key])):
            raise DataError(f"{key} in {where} has the label {label!r}, not a class's number.")
        yield _Sample(found[0], int(label), records.get(key))


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]
