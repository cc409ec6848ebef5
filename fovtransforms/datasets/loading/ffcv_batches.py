"""Training batches that `ffcv.Loader` decodes and crops."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

import numpy as np
import torch

from ..._utils.extras import require
from ..errors import DataError
from ..formats.ffcv import SUFFIXES
from ..formats.packed import Packed
from ..samples import Samples
from .batches import Batch
from .crops import Crop
from .policies import AugmentationPolicy
from .sampler import Schedule


class FfcvBatches:
    """Runs FFCV in the order of `schedule`. It has no policies, so ours follow, with the flip."""

    def __init__(
        self,
        samples: Samples,
        schedule: Schedule,
        crop: Crop,
        augmentation: str,
        pad: int,
        policy: AugmentationPolicy | None,
        threads: int,
    ) -> None:
        store = samples.store
        if not (isinstance(store, Packed) and store.path.name.endswith(SUFFIXES)):
            raise DataError(
                f"{store.path} is not an FFCV file. `fovtransforms pack --format ffcv` makes one."
            )
        self._samples, self._schedule, self._crop = samples, schedule, crop
        self._pad, self._policy = pad, policy
        ffcv = require("ffcv", "ffcv")
        fields = ffcv.reader.Reader(str(store.path)).handlers
        images = [name for name in fields if isinstance(fields[name], ffcv.fields.RGBImageField)]
        image = "image" if "image" in images else images[0]
        self.loader = ffcv.Loader(
            str(store.path),
            schedule.own_step_size,
            num_workers=max(1, threads),
            seed=0,  # or it would draw one from NumPy's global generator
            indices=samples.ids,
            pipelines=dict.fromkeys(fields) | {image: [_decoder(crop, augmentation)]},
        )

    def __call__(self, epoch: int, start: int) -> Generator[Batch, None, None]:
        if not (steps := list(self._schedule.steps(epoch, start))):
            return
        ids, labels = self._samples.ids, self._samples.labels
        self.loader.traversal_order.indices = ids[np.concatenate([rows for rows, _ in steps])]
        with closing(iter(self.loader)) as decoded:
            for (rows, draws), (crops,) in zip(steps, decoded, strict=True):
                images = np.empty((len(rows), 3, *self._crop.size), np.uint8)  # FFCV reuses its own
                for row, crop in enumerate(crops):
                    draw = None if draws is None else draws[row].tolist()
                    window = self._crop.window(*self._crop.size, draw, self._pad)
                    images[row] = self._crop.cut(crop, window)
                pairs = None
                if self._policy and draws is not None:
                    pairs = self._policy.draw(draws[:, -1])
                yield Batch(torch.from_numpy(images), {"label": labels[rows]}, pairs, {})


def _decoder(crop: Crop, augmentation: str) -> Any:
    """FFCV cuts a window and resizes it. The largest window is what "short-side" keeps."""
    decoders = require("ffcv.fields.decoders", "ffcv")
    shape = crop.width / crop.height
    if augmentation == "resized-crop":
        return decoders.RandomResizedCropRGBImageDecoder(
            crop.size, ratio=(shape * 3 / 4, shape * 4 / 3)
        )
    central = augmentation == "none"

    def largest_window(height: int, width: int, *_: Any) -> tuple[int, int, int, int]:
        rows = max(1, min(int(height), round(width / shape)))
        columns = max(1, min(int(width), round(height * shape)))
        down, right = (0.5, 0.5) if central else (np.random.random(), np.random.random())
        return int(down * (height - rows + 1)), int(right * (width - columns + 1)), rows, columns

    class LargestWindowDecoder(decoders.RandomResizedCropRGBImageDecoder):  # type: ignore[name-defined]
        @property
        def get_crop_generator(self) -> Callable:
            return largest_window

    return LargestWindowDecoder(crop.size)
