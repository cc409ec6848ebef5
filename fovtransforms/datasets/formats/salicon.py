"""SALICON (Jiang et al. 2015): COCO images, and where people moved a mouse to see them."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.extras import require
from ..errors import DataError, reading
from ..samples import Samples
from .folder import Folder, list_folder, only_images


class _Salicon(Folder):
    """One part's images, each paired by name with a MATLAB file."""

    def __init__(self, images: Path, fixations: Path) -> None:
        names = only_images(list_folder(images)[1])
        if not names:
            raise DataError(f"{images} holds no images.")
        super().__init__(images, names, ["image"] * len(names))
        self.fixations = fixations
        if missing := [id for id in range(len(names)) if not self._mat(id).is_file()]:
            raise DataError(
                f"{len(missing)} of the images in {images} have no fixations: "
                f"{self._mat(missing[0])} does not exist."
            )

    def _mat(self, id: int) -> Path:
        return (self.fixations / os.fsdecode(self.names[id])).with_suffix(".mat")

    def _points(self, id: int) -> np.ndarray:
        """Every subject's mouse samples, `[N, 2]`, as the centres of their pixels."""
        loadmat, file = require("scipy.io", "train").loadmat, self._mat(id)
        with reading(file):
            contents = loadmat(str(file), variable_names=["gaze"])
            if "gaze" not in contents:
                raise ValueError("it has no `gaze`")
            subjects = [rows for rows in contents["gaze"]["location"].flat if rows.size]
            points = np.concatenate([np.empty((0, 2)), *subjects]) - 0.5  # they count from 1
        return points[np.isfinite(points).all(1)]

    def record(self, id: int) -> dict[str, Any]:
        return {"name": os.fsdecode(self.names[id]), "fixations": self._points(id).tolist()}

    def annotation_counts(self) -> dict[str, int]:
        return {"fixations": self._most_points}

    @cached_property
    def _most_points(self) -> int:
        if not (most := max(len(self._points(id)) for id in range(len(self.names)))):
            raise DataError(f"The files in {self.fixations} hold no mouse samples.")
        return most


def open_salicon(root: str | os.PathLike, part: str) -> Samples:
    """The "train" or "val" part of SALICON, for `make_loader(..., fields=["fixations"])`.

    `root` holds `images/PART/*.jpg` and `fixations/PART/*.mat`. The fixations are the raw mouse
    samples of all subjects, and every label is 0.

    Raises:
        DataError: A folder or an image's fixations are missing or, once read, damaged.
    """
    root = Path(root).expanduser()
    folders = root / "images" / part, root / "fixations" / part
    for folder in folders:
        if not folder.is_dir():
            raise DataError(
                f"{folder} does not exist. SALICON has images/ and fixations/, each with train/ "
                "and val/."
            )
    return Samples.of(_Salicon(*folders))
