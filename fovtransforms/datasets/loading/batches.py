"""Building one batch: the work of a loader's worker."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch

from ..._utils.memory import keep_freed_memory
from ..annotations import COORDINATES, coordinates, move
from ..errors import DataError, reading
from ..samples import Store
from .crops import Crop, Window
from .policies import AugmentationPolicy
from .streamed import Fetched, streamed_under
from .workers import result_buffer

DRAWS = 4  # uniform numbers per image: the crop's x and y, the flip, and the pair of operations
RESIZED_CROP_DRAWS = 3 + 2 * 10  # x, y and the flip, then ten tries at an area and a shape
# Images are decoded in groups of this size, and then cropped. One at a time, the decoder would push
# Python's and torch's code out of the cache, and it would run several times slower.
_GROUP_BYTES = 2**22


class BatchPlan(NamedTuple):
    ids: np.ndarray
    labels: np.ndarray
    draws: np.ndarray | None  # [B, DRAWS]; None for centre crops
    fetched: Fetched | None = None  # the samples' bytes, if the store is streamed


class Batch(NamedTuple):
    images: torch.Tensor
    arrays: dict[str, np.ndarray]  # These are small, and cross between processes faster so.
    pending: np.ndarray | None  # pairs of operations that are left to the device
    bad_images: dict[int, str]  # why each could not be read, by id


class _Cropped(NamedTuple):
    id: int
    label: int
    window: Window
    size: tuple[int, int]  # the image's width and height


_Decoded = tuple[_Cropped, np.ndarray]


@dataclass(frozen=True)
class BatchBuilder:
    """Turns a plan into a batch, with no state and no randomness of its own.

    Attributes:
        spares: Ids and labels. A bad image gives its place to another of its batch, or else to one
            of these. With none, its place is left out.
    """

    store: Store
    crop: Crop
    pad: int
    resized_crop: bool
    policy: AugmentationPolicy | None
    defer_policy: bool
    annotation_counts: dict[str, int]
    spares: list[tuple[int, int]]

    def __call__(self, plan: BatchPlan) -> Batch:
        if plan.fetched and (streamed := streamed_under(self.store)):
            with streamed.holding(plan.fetched):
                return self._build(plan)
        return self._build(plan)

    def _build(self, plan: BatchPlan) -> Batch:
        batch = result_buffer(len(plan.ids), 3, *self.crop.size)
        images = batch.numpy()
        bad: dict[int, str] = {}
        crops: list[_Cropped] = []
        for crop, pixels in _read_ahead(self._sound_images(plan, bad)):
            images[len(crops)] = self.crop.cut(pixels, crop.window)
            crops.append(crop)
        pairs = None
        if self.policy and plan.draws is not None:
            pairs = self.policy.draw(plan.draws[: len(crops), -1])
        arrays = {
            "label": np.array([crop.label for crop in crops], np.int64),
            "id": np.array([crop.id for crop in crops], np.int64),
            **self._annotations(crops, pairs),
        }
        batch = batch[: len(crops)]
        if self.policy and pairs is not None and not self.defer_policy:
            self.policy.apply_in_place(batch, pairs)
            pairs = None
        return Batch(batch, arrays, pairs, bad)

    def _sound_images(self, plan: BatchPlan, bad: dict[int, str]) -> Iterator[_Decoded]:
        """The image for each place of the batch. Those that cannot be read are added to `bad`."""
        samples = list(zip(plan.ids.tolist(), plan.labels.tolist(), strict=True))
        draws = [None] * len(samples) if plan.draws is None else plan.draws.tolist()
        for row, draw in enumerate(draws):
            choices: Iterable[tuple[int, int]] = [samples[row]]
            if self.spares:
                choices = chain(islice(samples, row, None), samples, self.spares)
            if decoded := self._first_sound(choices, draw, bad):
                yield decoded
            elif self.spares:
                raise DataError(f"None of {len(bad)} images tried is sound. {bad[samples[row][0]]}")

    def _first_sound(
        self, samples: Iterable[tuple[int, int]], draw: list[float] | None, bad: dict[int, str]
    ) -> _Decoded | None:
        """The first of these ids and labels that can be read. Those before are added to `bad`."""
        for id, label in samples:
            if id in bad:
                continue
            try:
                pixels = self.store.pixels(id)
                rows, columns = pixels.shape[:2]
                if self.resized_crop and draw:
                    window = self.crop.resized_window(rows, columns, draw)
                else:
                    window = self.crop.window(rows, columns, draw, self.pad)
            except DataError as error:
                bad[id] = str(error)
            except ValueError as error:
                bad[id] = f"Cannot read {self.store.locate(id)}: {error}"
            else:
                return _Cropped(id, label, window, (columns, rows)), pixels
        return None

    def _annotations(
        self, crops: list[_Cropped], pairs: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        arrays = {
            field: np.full((len(crops), most, COORDINATES[field]), np.nan, np.float32)
            for field, most in self.annotation_counts.items()
        }
        for row, (id, _, window, size) in enumerate(crops if arrays else ()):
            matrix = window.matrix()
            if self.policy and pairs is not None:
                matrix = self.policy.matrix(pairs[row]) @ matrix
            with reading(self.store.locate(id)):
                record = self.store.record(id)
                matrix = matrix * [*size, 1] / [*record.get("size", size), 1]
                for field, array in arrays.items():
                    moved = move(coordinates(record, field), matrix, self.crop.size)
                    array[row, : len(moved)] = moved
        if "fixations" in arrays:
            arrays["recorded_fixations"] = arrays["fixations"]
            arrays["fixations"] = _fill_gaps(arrays["fixations"], self.crop)
        return arrays


def _read_ahead(images: Iterator[_Decoded]) -> Iterator[_Decoded]:
    """The same images, taken from `images` a group at a time."""
    keep_freed_memory()
    group, size = [], 0
    for crop, pixels in images:
        group.append((crop, pixels))
        if (size := size + pixels.nbytes) >= _GROUP_BYTES:
            yield from group
            group, size = [], 0
    yield from group


def _fill_gaps(fixations: np.ndarray, crop: Crop) -> np.ndarray:
    """Repeat each image's points over its padding, which a transform would turn into black."""
    counts = np.isfinite(fixations[..., :1]).sum(axis=1, keepdims=True)
    places = np.arange(fixations.shape[1])[:, None] % counts.clip(1)
    centre = np.array([crop.width / 2, crop.height / 2], np.float32)
    return np.where(counts, np.take_along_axis(fixations, places, axis=1), centre)
