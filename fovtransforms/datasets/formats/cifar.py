"""CIFAR-10 in its publisher's batch files, which torchvision downloads."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import reading
from ..samples import Part, Store

BATCHES: dict[Part, list[str]] = {
    "train": [f"data_batch_{number}" for number in range(1, 6)],
    "test": ["test_batch"],
}
_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_SHAPE = (3, 32, 32)


class _Inert:
    """Stands in for a NumPy array or type in a pickle, and only keeps what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.parts = arguments

    def __setstate__(self, state: tuple) -> None:
        self.parts = state


def _latin1(text: str, _: str) -> bytes:
    return text.encode("latin-1")


class _DataUnpickler(pickle.Unpickler):
    """Reads plain data and the bytes of arrays. It imports and calls nothing that a file names."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return _latin1
        if module.partition(".")[0] == "numpy":
            return _Inert
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which CIFAR-10 does not")


def _read_batch(file: Path) -> tuple[np.ndarray, np.ndarray]:
    if file.suffix == ".bin":
        rows = np.fromfile(file, np.uint8).reshape(-1, 1 + np.prod(_SHAPE))
        labels, pixels = rows[:, 0].astype(np.int64), rows[:, 1:]
    else:
        with file.open("rb") as stream:
            batch = _DataUnpickler(stream, encoding="bytes").load()
        batch = {key if isinstance(key, str) else key.decode(): batch[key] for key in batch}
        data = next(part for part in batch["data"].parts if isinstance(part, bytes | bytearray))
        labels, pixels = np.array(batch["labels"], np.int64), np.frombuffer(data, np.uint8)
    if not 0 <= labels.min() <= labels.max() < len(_CLASSES.split()):
        raise ValueError("its labels are not CIFAR-10's")
    return labels, pixels.reshape(len(labels), *_SHAPE).transpose(0, 2, 3, 1)


class Cifar(Store):
    """The images of some batch files, held in memory."""

    def __init__(self, files: list[Path]) -> None:
        self.path, self.classes = files[0].parent, _CLASSES.split()
        batches = []
        for file in files:
            with reading(file):
                batches.append(_read_batch(file))
        self.labels, self.images = map(np.concatenate, zip(*batches, strict=True))

    def read(self, id: int) -> np.ndarray:
        return self.images[id]

    def locate(self, id: int) -> str:
        return f"image {id} of {self.path}"

    def record(self, id: int) -> dict[str, Any]:
        return {"name": f"{self.classes[self.labels[id]]}/{id:05d}"}
