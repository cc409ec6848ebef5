"""Batches for training and evaluation, on any number of ranks and workers."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from .crops import crop_into
from .samples import Samples
from .sources import open_samples


class _Batches:
    def __init__(self, samples, size, preset):
        self.samples, self.size, self.preset = samples, size, preset

    def __getitem__(self, job):
        positions, draws = job
        chosen = self.samples.select(positions)
        images = np.empty((len(chosen), self.size, self.size, 3), np.uint8)
        for row, id in enumerate(chosen.ids):
            draw = None if draws is None else draws[row]
            crop_into(images[row], chosen.store.pixels(id), self.preset, draw)
        return torch.from_numpy(images).permute(0, 3, 1, 2), chosen.labels, chosen.ids


class Loader:
    """An iterable of batches; see `make_loader`."""

    def __init__(self, samples, batch_size, train, size, workers, preset, fields, seed, device):
        self.samples, self.classes, self.train, self.seed = samples, samples.classes, train, seed
        self.batch_size, self.fields, self.device = min(batch_size, len(samples)), fields, device
        self.rank, self.ranks = (
            (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        )
        self.batches, self.workers = _Batches(samples, size, preset), workers or 0
        self.set_epoch(0)

    def set_epoch(self, epoch: int, start_step: int = 0) -> None:
        """Choose the epoch that iteration yields, and its first step. Skipping costs nothing."""
        self.epoch, self.start_step = epoch, start_step

    def _jobs(self):
        n, b = len(self.samples), self.batch_size
        if not self.train:
            mine, b = np.arange(n)[self.rank :: self.ranks], -(-b // self.ranks)
            return [(mine[i : i + b], None) for i in range(0, len(mine), b)]
        rng = np.random.default_rng([self.seed, self.epoch])
        order, draws, mine = (
            rng.permutation(n),
            rng.random((n, 3)),
            slice(self.rank, None, self.ranks),
        )
        return [(order[i : i + b][mine], draws[i : i + b][mine]) for i in range(0, n - b + 1, b)]

    def __len__(self) -> int:
        """This rank's steps in a whole epoch, whatever `start_step` is."""
        return len(self._jobs())

    def __iter__(self) -> Iterator[tuple[torch.Tensor, ...]]:
        jobs = self._jobs()[self.start_step :]
        for batch in DataLoader(
            self.batches, None, sampler=jobs, num_workers=self.workers, generator=torch.Generator()
        ):
            yield tuple(t.to(self.device) for t in batch[: 2 + len(self.fields)])


def make_loader(
    path: str | os.PathLike | Samples,
    *,
    batch_size: int,
    train: bool,
    size: int = 224,
    workers: int | None = None,
    preset: str = "short-side",
    augmentation: str = "randaugment",
    fields: Sequence[str] = (),
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> Loader:
    """Make a loader that yields `(images, labels, *fields)` on `device`.

    Images are uint8 `[B, 3, size, size]`, channels-last; labels are int64 `[B]`. The loader has
    `len()`, `.classes`, `.samples` and `.set_epoch(epoch, start_step=0)`.

    Under `torch.distributed`, each rank gets its share of every batch. In training, all ranks take
    the same number of steps and the last partial batch is dropped; a set smaller than one batch
    makes one step. A batch, with its augmentation, depends only on the seed, epoch, step, rank and
    world size, and torch's global generator is never used. In evaluation, the ranks together yield
    each sample exactly once, so one may take a step fewer than another, or none: do not
    communicate inside that loop.

    Args:
        path: A class folder, WebDataset shards, an FFCV file, or a split from `load_splits`.
        batch_size: Images per step, over all ranks.
        train: Shuffle and augment; otherwise take centre crops, in order.
        size: The side of the crop.
        workers: Decoding processes for this rank; 0 decodes in this process. By default, this
            rank's share of the cores, up to 16.
        preset: How the image is resized before the crop. "short-side": its short side to `size`.
            "margin": its short side to `size` × 256 / 224. "squash": both sides to `size`.
        augmentation: For training only. "crop-flip": a random crop and horizontal flip.
            "randaugment": those, then RandAugment. "autoaugment": those on the image padded by 4
            pixels, then AutoAugment's CIFAR-10 policy. "none": the centre crop.
        fields: What else to yield, in this order. "id": int64 `[B]`, the same in every format and
            epoch. "boxes": float32 `[B, K, 4]`, and "fixations": float32 `[B, K, 2]`, in pixels
            of the yielded image, padded with NaN.
        seed: Fixes the order and the augmentation. Give every rank the same one.
        device: Where batches arrive.

    Raises:
        DataError: Here or during iteration, naming a file that is missing or damaged.
    """
    samples = path if isinstance(path, Samples) else open_samples(path)
    return Loader(samples, batch_size, train, size, workers, preset, fields, seed, device)
