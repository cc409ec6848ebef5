"""Batches for training and evaluation, on any number of ranks and workers."""

import os
from collections.abc import Iterator, Sequence

import torch

from ..._utils.checks import check_choice
from ..._utils.distributed import rank, world_size
from ..annotations import COORDINATES
from ..errors import DataError
from ..formats.discovery import open_samples
from ..samples import Samples
from .batches import DRAWS, RESIZED_CROP_DRAWS, BatchBuilder, BatchPlan
from .crops import Crop, Interpolation
from .policies import AUGMENTATIONS, make_policy, send
from .sampler import Schedule
from .workers import Workers, available_cores

FIELDS = ("id", *COORDINATES)
_MOST_DEFAULT_WORKERS = 16
_SMALL_SIZE = 64  # Up to here, a worker augments a batch faster than kernels can be launched.


class Loader:
    """An iterable of batches; `make_loader` makes and describes it.

    Attributes:
        samples: What all the ranks together read.
        classes: Class names, indexed by label.
    """

    def __init__(
        self,
        samples: Samples,
        schedule: Schedule,
        builder: BatchBuilder,
        fields: Sequence[str],
        workers: int,
        device: torch.device,
    ) -> None:
        self.samples, self.classes, self.device = samples, samples.classes, device
        self._schedule, self._policy, self._fields = schedule, builder.policy, ["label", *fields]
        self._workers = Workers(builder, workers, pin_memory=device.type == "cuda")
        self._epoch, self._start_step, self._counts_epochs = 0, 0, True

    def set_epoch(self, epoch: int, start_step: int = 0) -> None:
        """Choose the epoch of the next pass, and its first step. Skipping reads nothing.

        Until this is first called, the loader counts its passes as epochs.
        """
        if epoch < 0 or not 0 <= start_step <= len(self):
            raise ValueError(f"No step {start_step} in epoch {epoch}, which has {len(self)} steps.")
        self._epoch, self._start_step, self._counts_epochs = epoch, start_step, False

    def __len__(self) -> int:
        """This rank's steps in a whole epoch, whatever `start_step` is."""
        return len(self._schedule)

    def __iter__(self) -> Iterator[tuple[torch.Tensor, ...]]:
        steps = self._schedule.steps(self._epoch, self._start_step)
        if self._counts_epochs:
            self._epoch += 1
        ids, labels = self.samples.ids, self.samples.labels
        return self._run(BatchPlan(ids[rows], labels[rows], draws) for rows, draws in steps)

    def _run(self, jobs: Iterator[BatchPlan]) -> Iterator[tuple[torch.Tensor, ...]]:
        for batch in self._workers.map(jobs):
            images = send(batch.images, self.device)
            if self._policy and batch.pending is not None:
                self._policy.apply_(images, batch.pending)
            arrays = (torch.from_numpy(batch.arrays[field]) for field in self._fields)
            yield images, *(send(array, self.device) for array in arrays)


def make_loader(
    path: str | os.PathLike | Samples,
    *,
    batch_size: int,
    train: bool,
    size: int | Sequence[int] = 224,
    workers: int | None = None,
    preset: str = "short-side",
    augmentation: str = "randaugment",
    fields: Sequence[str] = (),
    seed: int = 0,
    device: torch.device | str = "cpu",
    classes: Sequence[str] | None = None,
    augment_on_device: bool | None = None,
    interpolation: Interpolation = "bilinear",
    crop_ratio: float | None = None,
    sharded: bool = True,
) -> Loader:
    """Make a loader that yields `(images, labels, *fields)` on `device`.

    Images are uint8 `[B, 3, height, width]`; labels are int64 `[B]`. The loader has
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
        size: The side of the crop, or its (height, width), up to 4096.
        workers: Decoding processes for this rank; 0 decodes in this process. By default, this
            rank's share of the cores, up to 16.
        preset: How the image is resized before the crop. "short-side": its short side to `size`.
            "margin": its short side to `size` × 256 / 224. "squash": both sides to `size`.
        augmentation: For training only. "crop-flip": a random crop and horizontal flip.
            "randaugment": those, then RandAugment. "autoaugment": those on the image padded by 4
            pixels, then AutoAugment's CIFAR-10 policy. "resized-crop": a random resized crop in
            place of the preset's, and a flip. "none": the centre crop.
        fields: What else to yield, in this order. "id": int64 `[B]`, the same in every format and
            epoch. "boxes": float32 `[B, K, 4]`, and "fixations": float32 `[B, K, 2]`, in pixels
            of the yielded image, padded with NaN.
        seed: Fixes the order and the augmentation. Give every rank the same one.
        device: Where batches arrive.
        classes: Class names to label by, such as a model's. The default is that of `open_samples`.
        augment_on_device: Run RandAugment or AutoAugment on `device` rather than in the workers.
            By default, on a CUDA device when `size` is over 64.
        interpolation: "bilinear" or "bicubic", both antialiased.
        crop_ratio: The share of the resized image that the crop takes, as timm's `crop_pct`. It
            replaces the margin of the preset.
        sharded: False yields all the samples on this rank, in batches of `batch_size`.

    Raises:
        DataError: Here or during iteration, naming a file that is missing or damaged.
    """
    fields = [fields] if isinstance(fields, str) else list(fields)
    crop = Crop.of(size, preset, interpolation, crop_ratio)
    check_choice("augmentation", augmentation, AUGMENTATIONS)
    for field in fields:
        check_choice("field", field, FIELDS)
    if not isinstance(path, Samples):
        samples = open_samples(path, train=train, classes=classes)
    else:
        samples = path if classes is None else path.with_classes(classes)
    store = samples.store
    if train and not samples:
        raise DataError(f"There are no training samples in or beside {store.path}.")
    crop.require_detail(store)

    augmentation = augmentation if train else "none"
    draws = {"none": 0, "resized-crop": RESIZED_CROP_DRAWS}.get(augmentation, DRAWS)
    place = (rank(), world_size()) if sharded else (0, 1)
    schedule = Schedule(len(samples), batch_size, train, draws, seed, *place)
    device = torch.device(device)
    if augment_on_device is None:
        augment_on_device = device.type == "cuda" and max(crop.size) > _SMALL_SIZE
    builder = BatchBuilder(
        store,
        crop,
        pad=4 if augmentation == "autoaugment" else 0,
        resized_crop=augmentation == "resized-crop",
        policy=make_policy(augmentation, crop.size),
        defer_policy=augment_on_device,
        annotation_counts=_annotation_counts(samples, fields),
    )
    if workers is None:
        share = available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = min(share, _MOST_DEFAULT_WORKERS, len(schedule))
    return Loader(samples, schedule, builder, fields, workers, device)


def _annotation_counts(samples: Samples, fields: Sequence[str]) -> dict[str, int]:
    wanted = [field for field in fields if field in COORDINATES]
    counts = samples.store.annotation_counts() if wanted else {}
    if missing := [field for field in wanted if field not in counts]:
        raise DataError(
            f"{samples.store.path} has no {missing[0]}. "
            "They come from an annotations.json next to the class folders."
        )
    return {field: counts[field] for field in wanted}
