"""Shuffled and composite copies of a data set: made as they are read, or written once."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._utils.atomic_files import replacing
from ..._utils.extras import require
from ...io.images import read_foreground
from ...transforms import ForegroundComposite, PatchShuffle, grabcut
from ..class_names import from_class_on
from ..contents import content_digest
from ..errors import DataError
from ..formats.folder import DISTORTION_FINGERPRINTS, DISTORTION_MANIFEST, Folder
from ..samples import Samples, Store
from .copies import Cropped, NoCopyError, claim_folder, write_copies
from .originals import copies_in, not_a_copy, require_originals

Distortion = PatchShuffle | ForegroundComposite

_MANIFEST_VERSION = 1


class _Distorted(Cropped):
    """Crops and distorts each image as it is read."""

    def __init__(
        self,
        clean: Store,
        transform: Distortion,
        size: int,
        preset: str,
        seed: int,
        masks: str | os.PathLike | None,
    ) -> None:
        self.masks = None if masks is None else Path(masks).expanduser()
        _check(transform, size, self.masks)
        super().__init__(clean, size, preset)
        self.transform, self.seed = transform, seed
        self.distortion = _describe_distortion(transform, self.masks)

    def settings(self, id: int) -> list[Any]:
        mask = self.masks and content_digest((self.masks / self._mask_name(id)).read_bytes())
        return [_MANIFEST_VERSION, self.distortion, mask, self.seed, id]

    def _mask_name(self, id: int) -> PurePosixPath:
        name = self.name(id)
        if name.startswith("/"):
            name = from_class_on(name, self.classes[self.labels[id]]).lstrip("/")
        return PurePosixPath(name).with_suffix(".png")

    def read(self, id: int) -> np.ndarray:
        pixels = self.clean.pixels(id)
        image = torch.from_numpy(self.crop(pixels))
        seeds = np.random.SeedSequence([self.seed % 2**64, id])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(seeds.generate_state(1)[0]))
            if isinstance(self.transform, PatchShuffle):
                result = self.transform(image)
            else:
                result = self.transform.at(image, self._foreground(id, image, pixels.shape[:2]))
        return result.permute(1, 2, 0).contiguous().numpy()

    def _foreground(self, id: int, image: Tensor, shape: tuple[int, ...]) -> Tensor:
        if self.masks is None:
            try:
                return grabcut(image)
            except ValueError:
                raise NoCopyError(f"GrabCut finds no foreground in {self.locate(id)}") from None
        if (mask := read_foreground(self.masks / self._mask_name(id))).shape != shape:
            raise DataError(f"{self.locate(id)} is {shape}, but its mask is {tuple(mask.shape)}")
        foreground = self.crop((mask[..., None].byte() * 255).repeat(1, 1, 3).numpy())[0] > 127
        if not foreground.any():
            raise NoCopyError(f"The mask of {self.locate(id)} is empty within the crop")
        return torch.from_numpy(foreground)


def _check(transform: Distortion, size: int, masks: Path | None) -> None:
    if size < 8:
        raise ValueError(f"size must be at least 8, not {size}")
    if isinstance(transform, PatchShuffle):
        if masks is not None:
            raise ValueError("Only composites take masks")
        if any(size % count for count in transform.grid):
            raise ValueError(f"A grid of {tuple(transform.grid)} does not divide {size} pixels")
    elif not isinstance(transform, ForegroundComposite):
        raise TypeError(f"Expected a PatchShuffle or a ForegroundComposite, not {transform!r}")
    elif masks is None:
        require("cv2", "grabcut")
    elif not masks.is_dir():
        raise DataError(f"{masks} is not a folder of masks.")


def distort(
    samples: Samples,
    transform: Distortion,
    *,
    size: int = 224,
    preset: str = "margin",
    seed: int = 0,
    masks: str | os.PathLike | None = None,
) -> Samples:
    """Shuffle or composite each image of some samples, as it is read.

    An image's draws depend on its id and `seed` alone. The results are cropped already, so load
    them with the preset "short-side", which cuts nothing more from a square.

    Args:
        samples: The clean images.
        transform: A `PatchShuffle`, whose grid must divide `size`, or a `ForegroundComposite`.
        size: The side of the central crop that is distorted, in pixels; at least 8.
        preset: How an image is resized before that crop, as in `make_loader`.
        seed: Fixes the draws.
        masks: For composites, a folder with each image's foreground, as a PNG file of the same path
            and size. By default GrabCut finds it.

    Returns:
        Samples with the same ids and labels.

    Raises:
        TypeError: For any other transform.
        ValueError: For a size outside the above, or masks for a shuffle.
        DataError: If `masks` is no folder; or later, on reading an image with no foreground.
    """
    return replace(samples, store=_Distorted(samples.store, transform, size, preset, seed, masks))


def write_distorted(
    samples: Samples,
    output: str | os.PathLike,
    transform: Distortion,
    *,
    size: int = 224,
    preset: str = "margin",
    seed: int = 0,
    masks: str | os.PathLike | None = None,
    workers: int | None = None,
) -> list[str]:
    """Write what `distort` gives as class folders of PNG files, in the samples' order.

    Files that exist are kept, so a second call resumes or adds to the first.

    Args:
        samples: The clean images.
        output: A new or empty folder, or one that an earlier call wrote.
        transform: A `PatchShuffle`, whose grid must divide `size`, or a `ForegroundComposite`.
        size: The side of the central crop that is distorted, in pixels.
        preset: How an image is resized before that crop, as in `make_loader`.
        seed: Fixes the draws.
        masks: For composites, a folder of foregrounds, as for `distort`.
        workers: Processes; by default one per core.

    Returns:
        A message for each image that was left out because it has no foreground.

    Raises:
        DataError: If `output` holds anything but copies of the same data, made the same way, or
            lies among the class folders; or if an image cannot be read.
        ValueError: As `distort` does.
    """
    output, clean = Path(output).expanduser(), samples.store
    store = _Distorted(clean, transform, size, preset, seed, masks)
    is_class_folders = isinstance(clean, Folder) and clean.path.is_dir()
    if is_class_folders and output.resolve().is_relative_to(clean.path.resolve()):
        raise DataError(f"{output} lies in {clean.path}, where it would pass for a class.")
    if unfit := [name for name in clean.classes if "/" in name or name[:1] in ("", ".")]:
        raise DataError(f"The class {unfit[0]!r} of {clean.path} cannot name a folder.")
    claim_folder(output / DISTORTION_MANIFEST, _describe(store))
    written = copies_in(output)
    for id, file in written.items():
        if id >= len(clean.labels) or Path(file).parent != (output / _file_name(clean, id)).parent:
            raise not_a_copy(file, clean.path)
    every = Samples.of(store).select(np.union1d(samples.ids, np.array(list(written), np.int64)))
    require_originals(output, every, lambda: {id: (file, store) for id, file in written.items()})
    with replacing(output / DISTORTION_FINGERPRINTS) as hidden:
        np.save(hidden, np.column_stack([every.ids, every.fingerprints()]))
    new = samples.select(~np.isin(samples.ids, list(written)))
    left_out = write_copies(new, {output: store}, partial(_file_name, clean), workers)
    return [str(error) for error in left_out]


def _file_name(clean: Store, id: int) -> str:
    """The id keeps equal names apart. Numbers are padded, so that they sort as they count."""
    folder = clean.classes[clean.labels[id]]
    if not clean.named:
        folder = folder.zfill(len(str(len(clean.classes) - 1)))
    return f"{folder}/{id:08d}_{PurePosixPath(clean.name(id)).stem}.png"


def _describe_distortion(transform: Distortion, masks: Path | None) -> dict[str, Any]:
    if isinstance(transform, PatchShuffle):
        return {"distortion": "shuffle", "grid": list(transform.grid)}
    return {
        "distortion": "composite",
        "parts": transform.parts,
        "backgrounds_digest": _digest(b.cpu().float().numpy() for b in transform.backgrounds),
        "mask_source": "GrabCut" if masks is None else "supplied",
    }


def _describe(store: _Distorted) -> dict[str, Any]:
    """How the copies are made."""
    return {
        "fovtransforms_format": _MANIFEST_VERSION,
        **store.distortion,
        "size": store.size,
        "preset": store.preset,
        "seed": store.seed,
    }


def _digest(arrays: Iterable[np.ndarray]) -> str:
    contents = hashlib.sha256()
    for array in arrays:
        contents.update(array.tobytes())
    return contents.hexdigest()[:16]
