"""One object box for each image, from whichever kind of file has them."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..io.images import is_visible
from .annotations import checked, coordinates, read_entries
from .class_names import composed, from_class_on
from .errors import DataError, reading
from .formats.folder import is_image
from .samples import Derived, Samples, Store

_AMBIGUOUS = -1


class BoxedStore(Derived):
    """Another store's images, with `boxes` `[images, 4]` as fractions of their sides, or NaN.

    Where `as_stored` `[images]` is true, a box is on the file's pixels before they are turned
    upright. It is turned when it is asked for, since that takes a look at the file.
    """

    def __init__(self, store: Store, boxes: np.ndarray, as_stored: np.ndarray) -> None:
        super().__init__(store)
        self.boxes, self.as_stored, self.shrunk_to = boxes, as_stored, store.shrunk_to

    def read(self, id: int) -> bytes | np.ndarray:
        return self.clean.read(id)

    def record(self, id: int) -> dict[str, Any]:
        box = self.boxes[id]
        if self.as_stored[id]:
            with reading(self.locate(id)):
                box = _turn_upright(box, self.clean.orientation(id))
        boxes = [] if np.isnan(box[0]) else [box.tolist()]
        return super().record(id) | {"size": [1, 1], "boxes": boxes}

    def annotation_counts(self) -> dict[str, int]:
        return {"boxes": 1}


def _turn_upright(box: np.ndarray, orientation: int) -> np.ndarray:
    """Move a box in fractions as `io.orientation.turn_upright` moves the pixels."""
    corners = box.reshape(2, 2)[:, :: -1 if orientation >= 5 else 1]
    mirrored = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
    return np.sort(np.where(mirrored, 1 - corners, corners), axis=0).ravel()


def with_boxes(
    samples: Samples, boxes: np.ndarray, as_stored: np.ndarray | bool = False
) -> Samples:
    """Give `samples` these boxes `[N, 4]`, as in `BoxedStore`, and drop those whose box is NaN."""
    count = len(samples.store.labels)
    store = BoxedStore(samples.store, np.full((count, 4), np.nan), np.zeros(count, bool))
    store.boxes[samples.ids], store.as_stored[samples.ids] = boxes, as_stored
    return replace(samples, store=store).select(~np.isnan(boxes[:, 0]))


def read_boxes(source: str | os.PathLike, samples: Samples) -> Samples:
    """Return those of `samples` that `source` has a box for, each with its largest.

    `source` is a file, or a folder of files, of these kinds:

    - ImageNet's XML annotations, each under the name of its image, in class folders;
    - PSOL's `<wnid>_bbox.json`, from paths to [x, y, width, height] as fractions;
    - JSON in the form of `annotations.json`, such as `boxes_as_json` gives.

    A path names the image whose own path, from its class folder on, it ends with. The first
    two kinds box the pixels as they are stored, and the last boxes the upright image.

    Raises:
        DataError: A file is damaged, an image is named twice, or none is named.
    """
    names, seen = _Names(samples), set()
    boxes, as_stored = np.full((len(samples), 4), np.nan), np.zeros(len(samples), bool)
    for file in _files_in(Path(source).expanduser()):
        is_xml = file.suffix.lower() == ".xml"
        with reading(file):
            entries = _read_xml(file) if is_xml else read_entries(file)
        for path, entry in entries.items():
            with reading(f"{path!r} in {file}"):
                if (row := names.find(path)) is None:
                    continue
                record, id = _as_record(entry), int(samples.ids[row])
                if row in seen:
                    raise DataError(
                        f"{source} has boxes for {samples.name(id)} twice, last in {file}."
                    )
                seen.add(row)
                if is_xml and "size" not in record:
                    record["size"] = _stored_size(samples.store, id)
                boxes[row] = _largest(record, samples.store, id)
                as_stored[row] = is_xml or isinstance(entry, list)
    if not (boxed := with_boxes(samples, boxes, as_stored)):
        some = [samples.name(id) for id in samples.ids[:2]]
        raise DataError(f"{source} has no box for any image of {samples.store.path}: {some}.")
    return boxed


class _Names:
    """Finds a sample by the end of a path, with any suffix: shards change `.JPEG` to `.jpg`."""

    def __init__(self, samples: Samples) -> None:
        self.classes, self.rows = set(samples.classes), dict[str, int]()
        for row, (name, in_class) in enumerate(_names_of(samples)):
            for key in {name, in_class, _without_suffix(name), _without_suffix(in_class)}:
                self.rows[key] = _AMBIGUOUS if key in self.rows else row

    def find(self, path: str) -> int | None:
        """The sample's position, or None if the path is of another image."""
        steps = composed(path).replace("\\", "/").split("/")
        endings = ["/".join(steps[start:]) for start in range(len(steps))]
        if self.classes.intersection(steps[-2:-1]):
            endings.pop()  # Another class may have a file of this name.
        keys = (key for ending in endings for key in (ending, _without_suffix(ending)))
        if (row := next((self.rows[key] for key in keys if key in self.rows), None)) == _AMBIGUOUS:
            raise ValueError("several images have that name")
        return row


def _names_of(samples: Samples) -> Iterator[tuple[str, str]]:
    """Each image's name, and that within its class's folder, which a parquet file leaves out."""
    for id, label in zip(samples.ids.tolist(), samples.labels.tolist(), strict=True):
        name = from_class_on(samples.name(id), samples.classes[label])
        yield name, name if "/" in name else f"{samples.classes[label]}/{name}"


def _without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_image(name) else name


def _stored_size(store: Store, id: int) -> list[int]:
    size = list(store.record(id).get("size") or store.pixels(id).shape[1::-1])
    return size[::-1] if store.orientation(id) >= 5 else size


def having_boxes(samples: Samples) -> Samples:
    """Return those of `samples` that have boxes of their own, each with its largest."""
    store, boxes = samples.store, np.full((len(samples), 4), np.nan)
    if "boxes" in store.annotation_counts():
        for row, id in enumerate(samples.ids.tolist()):
            with reading(f"the boxes of {store.locate(id)}"):
                boxes[row] = _largest(store.record(id), store, id)
    if not (boxed := with_boxes(samples, boxes)):
        raise DataError(
            f"{store.path} has no boxes. Give some with --boxes, which takes ImageNet's "
            "annotations or what datasets/pseudo_boxes.py writes."
        )
    return boxed


def boxes_as_json(samples: Samples) -> bytes:
    """Return the boxes of `samples` in the form of `annotations.json`."""
    records = (samples.store.record(id) for id in samples.ids.tolist())
    names = (in_class for _, in_class in _names_of(samples))
    entries = ({key: record[key] for key in record if key != "name"} for record in records)
    return json.dumps(dict(zip(names, entries, strict=True))).encode()


def _files_in(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    files = (path for path in source.rglob("*") if path.suffix.lower() in (".xml", ".json"))
    return sorted(path for path in files if all(map(is_visible, path.relative_to(source).parts)))


def _read_xml(file: Path) -> dict[str, Any]:
    root = ElementTree.parse(file).getroot()
    edges = "xmin", "ymin", "xmax", "ymax"
    boxes = [[float(box.findtext(e, "")) for e in edges] for box in root.findall("object/bndbox")]
    size = [float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")]
    # Some of ImageNet's boxes have their least and greatest edges swapped.
    entry = {"boxes": np.sort(np.reshape(boxes, (-1, 2, 2)), axis=1).reshape(-1, 4).tolist()}
    name = file.absolute().with_suffix("").as_posix()
    return {name: entry | {"size": size} if all(size) else entry}


def _as_record(entry: Any) -> dict[str, Any]:
    """Check an entry in the form of annotations.json, or convert one of PSOL's."""
    if not isinstance(entry, list):
        return checked(entry)
    if np.shape(entry) != (4,):
        raise ValueError("a list must be one box: [x, y, width, height], as fractions")
    if max(entry) > 1.5:
        raise ValueError(f"the box {entry} is not in fractions of the image's sides")
    x, y, width, height = entry
    return {"boxes": [[x, y, x + width, y + height]], "size": [1, 1]}


def _largest(record: dict[str, Any], store: Store, id: int) -> np.ndarray:
    """A record's largest box as fractions, cut to the image; NaN if it has none with an area."""
    boxes = coordinates(record, "boxes")
    if len(boxes):
        size = record.get("size") or store.record(id).get("size") or store.pixels(id).shape[1::-1]
        if not record.get("size") and 0 < boxes.max() <= 1 < min(size):
            raise ValueError('its boxes lie within one pixel. For fractions, add "size": [1, 1]')
        boxes = (boxes / np.tile(size, 2)).clip(0, 1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return boxes[areas.argmax()] if areas.any() else np.full(4, np.nan)
