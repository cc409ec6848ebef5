"""Building one batch: the work of a loader's worker."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from ..annotations import COORDINATES, coordinates, move
from ..errors import reading
from ..samples import Store
from .crops import Crop
from .policies import AugmentationPolicy

DRAWS = 4  # uniform numbers per image: the crop's x and y, the flip, and the pair of operations
RESIZED_CROP_DRAWS = 3 + 2 * 10  # x, y and the flip, then ten tries at an area and a shape


class BatchPlan(NamedTuple):
    ids: np.ndarray
    labels: np.ndarray
    draws: np.ndarray | None  # [B, DRAWS]; None for centre crops


class Batch(NamedTuple):
    images: torch.Tensor
    arrays: dict[str, np.ndarray]  # These are small, and cross between processes faster so.
    pending: np.ndarray | None  # pairs of operations that are left to the device


@dataclass(frozen=True)
class BatchBuilder:
    """Turns a job into a batch, with no state and no randomness of its own."""

    store: Store
    crop: Crop
    pad: int
    resized_crop: bool
    policy: AugmentationPolicy | None
    defer_policy: bool
    annotation_counts: dict[str, int]

    def __call__(self, job: BatchPlan) -> Batch:
        count = len(job.ids)
        images = np.empty((count, 3, *self.crop.size), np.uint8)
        arrays = {"label": job.labels, "id": job.ids}
        for field, most in self.annotation_counts.items():
            arrays[field] = np.full((count, most, COORDINATES[field]), np.nan, np.float32)
        draws = [None] * count if job.draws is None else job.draws.tolist()
        pairs = (
            self.policy.draw(job.draws[:, -1]) if self.policy and job.draws is not None else None
        )

        for row, id in enumerate(job.ids.tolist()):
            pixels = self.store.pixels(id)
            with reading(self.store.locate(id)):
                if self.resized_crop and (draw := draws[row]):
                    matrix = self.crop.resized_into(images[row], pixels, draw)
                else:
                    matrix = self.crop.into(images[row], pixels, draws[row], self.pad)
                if not self.annotation_counts:
                    continue
                if self.policy and pairs is not None:
                    matrix = self.policy.matrix(pairs[row], self.crop.size) @ matrix
                record = self.store.record(id)
                width, height = record.get("size", pixels.shape[1::-1])
                matrix = matrix / [width, height, 1]
                for field in self.annotation_counts:
                    moved = move(coordinates(record, field), matrix, self.crop.size)
                    arrays[field][row, : len(moved)] = moved

        batch = torch.from_numpy(images)
        if self.policy and pairs is not None and not self.defer_policy:
            self.policy.apply_(batch, pairs)
            pairs = None
        return Batch(batch, arrays, pairs)
