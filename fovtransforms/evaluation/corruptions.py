"""The 19 common corruptions (Hendrycks and Dietterich 2019): read ready-made, or generated."""

import importlib.metadata
import json
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import numpy as np

from ..datasets import DataError, Samples
from ..datasets.crops import crop_into
from ..datasets.errors import reading
from ..datasets.samples import Store
from ..extras import require
from .identity import derive_seed

CORRUPTION_GROUPS = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise"),
    "blur": ("gaussian_blur", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "weather": ("snow", "frost", "fog", "brightness", "spatter"),
    "digital": ("contrast", "elastic_transform", "pixelate", "jpeg_compression", "saturate"),
}
CORRUPTIONS = tuple(name for group in CORRUPTION_GROUPS.values() for name in group)
# The R-Blur paper leaves out the two that its models see in training.
SCORED_CORRUPTIONS = tuple(name for name in CORRUPTIONS if not name.startswith("gaussian"))
SEVERITIES = (1, 2, 3, 4, 5)

MANIFEST = "corruptions.json"
MANIFEST_VERSION = 1
_SMALLEST_SIZE = 32
_OWN_GENERATOR = ("impulse_noise", "glass_blur")  # These ignore NumPy's global seed.


def generator_name() -> str:
    require("imagecorruptions", "corruptions")
    return f"imagecorruptions-imaug {importlib.metadata.version('imagecorruptions-imaug')}"


class _Corrupted(Store):
    """Corrupted copies of another store's images, under the same ids."""

    def __init__(self, clean: Store, path: Path) -> None:
        self.clean, self.path = clean, path
        self.classes, self.labels, self.named = clean.classes, clean.labels, clean.named

    def locate(self, id: int) -> str:
        return self.clean.locate(id)

    def record(self, id: int) -> dict[str, Any]:
        return {"name": self.clean.record(id)["name"]}


class Generated(_Corrupted):
    """Crops and corrupts each image as it is read. An image's draws depend on its id and `seed`."""

    def __init__(
        self, clean: Store, corruption: str, severity: int, size: int, preset: str, seed: int
    ) -> None:
        if size < _SMALLEST_SIZE:
            raise ValueError(f"Corruptions need at least {_SMALLEST_SIZE} pixels, not {size}")
        super().__init__(clean, clean.path)
        self.corruption, self.severity = corruption, severity
        self.size, self.preset, self.seed = size, preset, seed

    def read(self, id: int) -> np.ndarray:
        corrupt = require("imagecorruptions", "corruptions").corrupt
        crop = np.empty((3, self.size, self.size), np.uint8)
        crop_into(crop, self.clean.pixels(id), self.preset, None, 0)
        seed = derive_seed(self.seed, self.corruption, self.severity, id) % 2**31
        options = {"seed": seed} if self.corruption in _OWN_GENERATOR else {}
        callers_state = np.random.get_state()
        np.random.seed(seed)
        try:
            pixels = np.ascontiguousarray(crop.transpose(1, 2, 0))
            return np.array(corrupt(pixels, self.severity, self.corruption, **options), order="C")
        finally:
            np.random.set_state(callers_state)


def generated_file(clean: Store, id: int) -> str:
    """Where a generated image lies in its severity's folder. The id keeps equal names apart."""
    label = quote(clean.classes[clean.labels[id]], safe=" ,").replace(".", "%2E")
    return f"{label}/{id}_{PurePosixPath(clean.record(id)['name']).stem}.png"


class _Files(_Corrupted):
    """One severity's class folders: ImageNet-C's, which keep the clean names, or our own."""

    def __init__(self, clean: Store, path: Path, generated: bool) -> None:
        super().__init__(clean, path)
        self.generated = generated

    def locate(self, id: int) -> str:
        if self.generated:
            return str(self.path / generated_file(self.clean, id))
        name = PurePosixPath(self.clean.record(id)["name"]).name
        return str(self.path / self.classes[self.labels[id]] / name)

    def read(self, id: int) -> bytes:
        return Path(self.locate(id)).read_bytes()


class _Array(_Corrupted):
    """One severity of a CIFAR-10-C file, which holds the test set five times over, in order."""

    def __init__(self, clean: Store, path: Path, severity: int) -> None:
        super().__init__(clean, path)
        with reading(labels_file := path.with_name("labels.npy")):
            labels = np.load(labels_file)
        count = len(clean.labels)
        rows = slice((severity - 1) * count, severity * count)
        if len(labels) != len(SEVERITIES) * count or not np.array_equal(labels[rows], clean.labels):
            raise DataError(
                f"{labels_file} does not list the labels of {clean.path} five times. CIFAR-10-C "
                "follows the order of the publisher's test_batch, so evaluate on that"
            )
        with reading(path):
            self.images = np.array(np.load(path, mmap_mode="r")[rows])
        if self.images.dtype != np.uint8 or self.images.shape[::3] != (count, 3):
            raise DataError(f"{path} does not hold {len(labels)} uint8 images of [H, W, 3]")

    def read(self, id: int) -> np.ndarray:
        return self.images[id]


def read_manifest(root: Path) -> dict[str, Any] | None:
    """How a folder was generated; None if it is not ours."""
    if not (root / MANIFEST).exists():
        return None
    with reading(root / MANIFEST):
        manifest = json.loads((root / MANIFEST).read_bytes())
        version = manifest["fovtransforms_format"]
    if version > MANIFEST_VERSION:
        raise DataError(f"{root} is in format {version}: upgrade fovtransforms")
    return manifest


def open_corrupted(
    samples: Samples, root: str | Path, corruption: str, severity: int
) -> tuple[Store, str]:
    """Find the copies of `samples` in a ready-made or generated set; also say which it is."""
    root = Path(root).expanduser()
    if (file := root / f"{corruption}.npy").exists():
        return _Array(samples.store, file, severity), "ready-made, in CIFAR-10-C's layout"
    # ImageNet-C's archives may each be unpacked into a folder of their own.
    place = f"{corruption}/{severity}"
    folders = [*root.glob(place)] or sorted(root.glob(f"*/{place}"))
    if len(folders) != 1:
        raise DataError(
            f"{root} must hold {corruption}.npy or one folder {place}, and has {len(folders)}"
        )
    manifest = read_manifest(folders[0].parent.parent)
    store = _Files(samples.store, folders[0], generated=manifest is not None)
    for id in samples.ids.tolist():
        if not Path(store.locate(id)).exists():
            raise DataError(f"{samples.store.locate(id)} has no corrupted copy: {store.locate(id)}")
    if manifest is None:
        return store, "ready-made, in ImageNet-C's layout"
    return store, f"generated by {manifest['generator']}"
