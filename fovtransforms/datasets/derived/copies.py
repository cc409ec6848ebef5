"""Writing altered copies of a data set, in a way that can be stopped and resumed."""

import json
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..._utils.atomic_files import write_atomically
from ..._utils.digests import derive_seed
from ...io.encoding import write_picture
from ...io.picture import Picture
from ..errors import DataError, reading
from ..formats.folder import list_folder
from ..loading.crops import Crop
from ..loading.workers import Workers, available_cores
from ..samples import Derived, Samples, Store


class NoCopyError(DataError):
    """This image, though whole, cannot be altered as asked. The others may be."""


class Cropped(Derived):
    """Copies that start from each image's central crop, as `make_loader` would take it."""

    cropped = True

    def __init__(self, clean: Store, size: int, preset: str) -> None:
        Crop.of(size, preset).require_detail(clean)
        super().__init__(clean)
        self.size, self.preset = size, preset

    @abstractmethod
    def settings(self, id: int) -> list[Any]:
        """All that decides this copy, apart from its clean image and its crop."""

    def digest(self, id: int) -> int:
        return derive_seed(self.clean.digest(id), self.size, self.preset, self.settings(id))

    def crop(self, pixels: np.ndarray) -> np.ndarray:
        """From `[H, W, 3 or 4]` to `[3, size, size]`."""
        return Crop.of(self.size, self.preset).central(pixels)


def claim_folder(manifest_file: Path, manifest: Mapping[str, Any]) -> None:
    """Record how a new folder's copies are made, or check that an old one's were made so.

    Raises:
        DataError: If the folder holds anything else.
    """
    folder = manifest_file.parent
    folder.mkdir(parents=True, exist_ok=True)
    if not manifest_file.exists():
        if any(list_folder(folder)):
            raise DataError(f"{folder} is not empty, and holds no {manifest_file.name}")
        write_atomically(manifest_file, json.dumps(manifest, indent=2).encode())
    with reading(manifest_file):
        stored = dict(json.loads(manifest_file.read_bytes()))
    if changed := [name for name in manifest if stored.get(name) != manifest[name]]:
        raise DataError(f"{folder} was made with another {changed[0]}: {stored.get(changed[0])}")


def write_copies(
    samples: Samples, stores: Mapping[Path, Store], name: Callable[[int], str], workers: int | None
) -> list[NoCopyError]:
    """Write each sample of each store, as the PNG file `name(id)` in that store's folder.

    A file appears only once it is whole, and one that exists is kept. Returns why any are missing.
    """
    count = available_cores() if workers is None else workers
    results = Workers(partial(_write, stores, name), count).map(samples.ids.tolist())
    left_out = []
    for errors in tqdm(results, total=len(samples), unit="image"):
        for error in errors:
            if not isinstance(error, NoCopyError):
                raise error
            left_out.append(error)
    return left_out


def _write(stores: Mapping[Path, Store], name: Callable[[int], str], id: int) -> list[Exception]:
    try:
        for folder, store in stores.items():
            if not (file := folder / name(id)).exists():
                picture = Picture(store.pixels(id), "PNG")
                file.parent.mkdir(parents=True, exist_ok=True)
                write_picture(file, picture)
    except (DataError, OSError) as error:  # Raised here, it would gain a worker's traceback.
        return [error]
    return []
