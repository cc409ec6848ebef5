"""Batches for training and evaluation, on any number of ranks and workers."""

import math
import os
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import torch

from ..._utils.checks import check_choice
from ..._utils.distributed import rank, world_size
from ..annotations import COORDINATES
from ..errors import DataError
from ..formats.discovery import open_samples
from ..samples import Samples
from .batches import DRAWS, RESIZED_CROP_DRAWS, Batch, BatchBuilder, BatchPlan
from .crops import Crop, Interpolation
from .policies import AUGMENTATIONS, make_policy, send
from .prefetching import one_ahead
from .sampler import Schedule
from .workers import Workers, available_cores

FIELDS = ("id", *COORDINATES, "recorded_fixations")
_BAD_SHARE_IN_TRAINING = 0.01
_SPARES = 8
_MOST_DEFAULT_WORKERS = 16
_SMALL_SIZE = 64  # Up to here, a worker augments a batch faster than kernels can be launched.


class Loader:
    """An iterable of batches; `make_loader` makes and describes it.

    Attributes:
        samples: What all the ranks together read.
        classes: Class names, indexed by label.
        bad_images: The images that this rank has gone without, with the reasons, by id.
    """

    def __init__(
        self,
        samples: Samples,
        schedule: Schedule,
        builder: BatchBuilder,
        fields: Sequence[str],
        workers: int,
        device: torch.device,
        most_bad: int,
    ) -> None:
        self.samples, self.classes, self.device = samples, samples.classes, device
        self._schedule, self._policy, self._fields = schedule, builder.policy, ["label", *fields]
        self._workers = Workers(builder, workers)
        self.bad_images: dict[int, str] = {}
        self._most_bad = most_bad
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
        plans = self._plans(self._epoch, self._start_step)
        if self._counts_epochs:
            self._epoch += 1
        return self._run(plans)

    def _plans(self, epoch: int, start: int) -> Generator[BatchPlan, None, None]:
        for rows, draws in self._schedule.steps(epoch, start):
            yield BatchPlan(self.samples.ids[rows], self.samples.labels[rows], draws)

    def _run(self, plans: Generator[BatchPlan, None, None]) -> Iterator[tuple[torch.Tensor, ...]]:
        batches = self._workers.map(plans)
        if self.device.type == "cuda":
            index = torch.cuda.current_device() if self.device.index is None else self.device.index
            batches = one_ahead(_pinned(batches, index))
        with closing(plans), closing(batches):
            for batch in batches:
                self._report(batch.bad_images)
                if not len(batch.images):
                    continue
                images = send(batch.images, self.device)
                if self._policy and batch.pending is not None:
                    self._policy.apply_(images, batch.pending)
                arrays = (torch.from_numpy(batch.arrays[field]) for field in self._fields)
                yield images, *(send(array, self.device) for array in arrays)

    def _report(self, bad_images: dict[int, str]) -> None:
        """Name each bad image once, and stop if there are too many."""
        for id, problem in bad_images.items():
            if id in self.bad_images:
                continue
            if not self._most_bad:
                raise DataError(problem)
            if len(self.bad_images) == self._most_bad:
                raise DataError(
                    f"{problem}. More than {self._most_bad} of the {len(self.samples)} images are "
                    "bad, which is too many to go on. `fovtransforms check` lists them all."
                )
            self.bad_images[id] = problem
            warnings.warn(f"{problem}. The job goes on without it.", stacklevel=3)


def _pinned(batches: Generator[Batch, None, None], gpu: int) -> Generator[Batch, None, None]:
    # On torch 2.11 and 2.12, a DataLoader that pins keeps its persistent workers' descriptors open
    # until the process ends.
    with closing(batches):
        for batch in batches:
            with torch.cuda.device(gpu):  # A new thread would otherwise start a context on GPU 0.
                images = batch.images.pin_memory()
            yield batch._replace(images=images)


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
    max_bad_share: float | None = None,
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
            epoch. "boxes": float32 `[B, K, 4]`, in pixels of the yielded image, padded with NaN.
            "recorded_fixations": likewise, `[B, K, 2]`. "fixations": those, ready for a transform:
            an image's points repeat over its padding, and one with none has its centre.
        seed: Fixes the order and the augmentation. Give every rank the same one.
        device: Where batches arrive.
        classes: Class names to label by, such as a model's. The default is that of `open_samples`.
        augment_on_device: Run RandAugment or AutoAugment on `device` rather than in the workers.
            By default, on a CUDA device when `size` is over 64.
        interpolation: "bilinear" or "bicubic", both antialiased.
        crop_ratio: The share of the resized image that the crop takes, as timm's `crop_pct`. It
            replaces the margin of the preset.
        sharded: False yields all the samples on this rank, in batches of `batch_size`.
        max_bad_share: An image that cannot be read is named in a warning, until a rank has met
            more than this share of the samples, rounded up. In training another image takes its
            place, and the default is 0.01. In evaluation it is left out, and the default is 0.

    Raises:
        DataError: Here or during iteration, naming a file that is missing or damaged.
    """
    fields = [fields] if isinstance(fields, str) else list(fields)
    crop = Crop.of(size, preset, interpolation, crop_ratio)
    check_choice("augmentation", augmentation, AUGMENTATIONS)
    for field in fields:
        check_choice("field", field, FIELDS)
    if max_bad_share is None:
        max_bad_share = _BAD_SHARE_IN_TRAINING if train else 0
    if not 0 <= max_bad_share <= 1:
        raise ValueError(f"max_bad_share must be from 0 to 1, not {max_bad_share}.")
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
    most_bad = math.ceil(max_bad_share * len(samples))
    builder = BatchBuilder(
        store,
        crop,
        pad=4 if augmentation == "autoaugment" else 0,
        resized_crop=augmentation == "resized-crop",
        policy=make_policy(augmentation, crop.size),
        defer_policy=augment_on_device,
        annotation_counts=_annotation_counts(samples, fields),
        spares=_spares(samples) if train and most_bad else [],
    )
    if workers is None:
        share = available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = min(share, _MOST_DEFAULT_WORKERS, len(schedule))
    return Loader(samples, schedule, builder, fields, workers, device, most_bad)


def _spares(samples: Samples) -> list[tuple[int, int]]:
    spares = samples.spread(_SPARES)
    return list(zip(spares.ids.tolist(), spares.labels.tolist(), strict=True))


def _annotation_counts(samples: Samples, fields: Sequence[str]) -> dict[str, int]:
    wanted = [field.removeprefix("recorded_") for field in fields if field != "id"]
    counts = samples.store.annotation_counts() if wanted else {}
    if missing := [field for field in wanted if field not in counts]:
        raise DataError(
            f"{samples.store.path} has no {missing[0]}. "
            "They come from an annotations.json next to the class folders."
        )
    return {field: counts[field] for field in wanted}
