"""The images of an evaluation, in batches that the ranks share out."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from ..._utils.distributed import gather, rank, world_size
from ..._utils.foreign_batches import as_labels, as_tensors, require_every_sample
from ...attacks.ball import check_pixels
from ...datasets import DataError, Samples, make_loader
from ...datasets.loading.crops import Crop
from ...datasets.loading.streaming import stored_order
from ..protocol import Protocol
from .resizing import shrink

Image = tuple[int, int, int]
"""An image's id, the digest of its content, and its label in the data."""


@dataclass(frozen=True)
class Batch:
    images: Tensor  # float in [0, 1]
    labels: Tensor
    seeds: Tensor  # on the CPU; each depends on its image's id and the protocol's seed alone
    data_labels: Tensor | None = None  # before they were made the model's
    shared: dict = field(default_factory=dict)  # work that several models can use

    def select(self, rows: Tensor) -> "Batch":
        return Batch(self.images[rows], self.labels[rows], self.seeds[rows.cpu()])


def as_float(pixels: Tensor, protocol: Protocol) -> Tensor:
    """Pixels as the images that are attacked."""
    images = pixels / 255 if pixels.dtype == torch.uint8 else pixels
    if protocol.downsample and protocol.downsample_first:
        return shrink(images, protocol.downsample)
    return images


Pixels = tuple[list[Image], Tensor]
"""Some images, and their pixels as uint8 or in [0, 1]."""


class Images(ABC):
    """What a pass reads."""

    @abstractmethod
    def known(self) -> list[Image] | None:
        """Every image, if that can be told without reading them in turn."""

    @abstractmethod
    def batches(self, wanted: Callable[[Image], bool]) -> Iterator[Pixels]:
        """This rank's batches. They hold at least the `wanted` images."""

    @abstractmethod
    def few(self, count: int) -> "Images":
        """About `count` of the images, for a probe."""

    @abstractmethod
    def example(self, count: int) -> Tensor:
        """The pixels of up to `count` images, on this rank alone."""


@dataclass(frozen=True)
class StoredImages(Images):
    """Samples, and how to load them."""

    samples: Samples
    crop: Crop
    batch_size: int
    device: torch.device
    workers: int | None

    @cached_property
    def _known(self) -> list[Image]:
        columns = self.samples.ids, self.samples.digests(), self.samples.labels
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def known(self) -> list[Image]:
        return self._known

    def batches(self, wanted: Callable[[Image], bool]) -> Iterator[Pixels]:
        order = stored_order(self.samples)
        left = np.array([row for row in order if wanted(self._known[row])], np.int64)
        # Ranks take whole batches, so that no draw or rounding depends on their number.
        count = -(-len(left) // self.batch_size)
        first, last = (-(-count * place // world_size()) for place in (rank(), rank() + 1))
        mine = left[first * self.batch_size : last * self.batch_size]
        if len(mine):
            by_id = {image[0]: image for image in self._known}
            for pixels, _, ids in self._load(self.samples.select(mine), self.batch_size):
                yield [by_id[id] for id in ids.tolist()], pixels

    def few(self, count: int) -> "StoredImages":
        return replace(self, samples=self.samples.spread(count))

    def example(self, count: int) -> Tensor:
        return next(iter(self._load(self.samples.spread(count), count)))[0]

    def _load(self, samples: Samples, batch_size: int) -> Iterable[tuple[Tensor, ...]]:
        return make_loader(
            samples,
            batch_size=batch_size,
            train=False,
            size=self.crop.size,
            preset=self.crop.preset,
            interpolation=self.crop.interpolation,
            crop_ratio=self.crop.crop_ratio,
            workers=0 if len(samples) <= batch_size else self.workers,
            fields=["id"],
            device=self.device,
            sharded=False,
        )


class GivenBatches(Images):
    """A user's batches, which are read once. Every rank reads them all, and takes its turns."""

    def __init__(self, batches: Iterator[Pixels]) -> None:
        self._head: list[Pixels] = []
        self._rest = batches

    def known(self) -> None:
        return None

    def batches(self, wanted: Callable[[Image], bool]) -> Iterator[Pixels]:
        for number, batch in enumerate(chain(self._head, self._rest)):
            if number % world_size() == rank():
                yield batch

    def few(self, count: int) -> "GivenBatches":
        while sum(len(pixels) for _, pixels in self._head) < count:
            if (batch := next(self._rest, None)) is None:
                break
            self._head.append(batch)
        few, left = [], count
        for images, pixels in self._head:
            if left > 0:
                few.append((images[:left], pixels[:left]))
            left -= len(images)
        return GivenBatches(iter(few))

    def example(self, count: int) -> Tensor:
        return self._head[0][1][:count]


def read_batches(batches: Iterable[object], device: torch.device) -> GivenBatches:
    """Check a user's batches, number their images, and know each by its pixels."""
    require_every_sample(batches)
    given = GivenBatches(_numbered(batches, device))
    given.few(1)  # on every rank, which compare their first batches
    return given


def _numbered(batches: Iterable[object], device: torch.device) -> Iterator[Pixels]:
    count, everything = 0, hashlib.sha256()
    for batch in batches:
        pixels, labels, *_ = as_tensors(batch, device)
        if (
            pixels.ndim != 4
            or (labels := as_labels(labels)).shape != pixels.shape[:1]
            or labels.is_floating_point()
        ):
            raise ValueError(
                f"A batch must be images [B, 3, H, W] and whole labels [B], not "
                f"{list(pixels.shape)} and {list(labels.shape)} of {labels.dtype}"
            )
        if (labels < 0).any():
            raise ValueError(f"Labels count from 0, but a batch has {int(labels.min())}")
        if pixels.dtype != torch.uint8:
            check_pixels(pixels := pixels.float())
        rows = pixels.detach().cpu().contiguous().numpy()
        digests = [int.from_bytes(hashlib.sha256(row.data).digest()[:7], "big") for row in rows]
        images = list(zip(range(count, count + len(rows)), digests, labels.tolist(), strict=True))
        everything.update(repr(images).encode())
        if images and not count:
            _require_agreement(everything.hexdigest())
        count += len(images)
        if images:
            yield images, pixels.detach().clone()  # FFCV reuses its buffers.
    _require_agreement(everything.hexdigest())
    if not count:
        raise DataError("There are no batches to evaluate. An iterator can be read only once")


def _require_agreement(digest: str) -> None:
    if len(set(gather(digest))) > 1:
        raise DataError(
            "The ranks were given different batches. Give each the whole set in one order, with "
            "no DistributedSampler, shuffling or augmentation: evaluation shares it out itself"
        )
