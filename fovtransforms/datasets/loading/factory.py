"""Making loaders for training and evaluation, on any number of ranks and workers."""

import math
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial

import torch

from ..._utils.checks import check_choice
from ..._utils.distributed import rank, world_size
from ...core import cuda_problem
from ..annotations import COORDINATES
from ..errors import DataError
from ..formats.discovery import Data, open_samples
from ..samples import Samples
from .batches import DRAWS, RESIZED_CROP_DRAWS, BatchBuilder, BatchPlan
from .crops import Crop, Interpolation
from .ffcv_batches import FfcvBatches
from .loader import Batches, Loader
from .policies import AUGMENTATIONS, make_policy
from .sampler import Schedule
from .streamed import streamed_under
from .streaming import Stream
from .workers import Workers, available_cores

FIELDS = ("id", *COORDINATES, "recorded_fixations")
_BAD_SHARE_IN_TRAINING = 0.01
_SPARES = 8
_MOST_DEFAULT_WORKERS = 16
_PADS = {"autoaugment": 4}


def make_loader(
    path: Data,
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
        path: Anything that `open_samples` takes, such as a folder, a pack, the URL of shards, or
            a split from `load_splits`.
        batch_size: Images per step, over all ranks.
        train: Shuffle and augment; otherwise take centre crops, in order. Streamed shards
            come in the order in which they are stored.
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
            By default, on a CUDA device.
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
    if train:
        _require_training_samples(samples)
    crop.require_detail(store)

    augmentation = augmentation if train else "none"
    draws = {"none": 0, "resized-crop": RESIZED_CROP_DRAWS}.get(augmentation, DRAWS)
    place = (rank(), world_size()) if sharded else (0, 1)
    schedule = Schedule(len(samples), batch_size, train, draws, seed, *place)
    device = torch.device(device)
    if augment_on_device is None:
        augment_on_device = device.type == "cuda" and cuda_problem is None
    most_bad = math.ceil(max_bad_share * len(samples))
    builder = BatchBuilder(
        store,
        crop,
        pad=_PADS.get(augmentation, 0),
        resized_crop=augmentation == "resized-crop",
        policy=make_policy(augmentation, crop.size),
        defer_policy=augment_on_device,
        annotation_counts=_annotation_counts(samples, fields),
        spares=_spares(samples) if train and most_bad else [],
    )
    plans: Callable[[int, int], Generator[BatchPlan, None, None]]
    if streamed := streamed_under(store):
        plans = Stream(samples, streamed, schedule, bool(builder.annotation_counts)).plans
    else:
        plans = partial(_plans, samples, schedule)
    processes = Workers(builder, _default_workers(schedule) if workers is None else workers)

    def batches(epoch: int, start: int) -> Batches:
        with closing(plans(epoch, start)) as jobs:
            yield from processes.map(jobs)

    return Loader(samples, len(schedule), batches, builder.policy, device, fields, most_bad)


def make_ffcv_loader(
    path: Data,
    *,
    batch_size: int,
    size: int | Sequence[int] = 224,
    workers: int | None = None,
    augmentation: str = "randaugment",
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> Loader:
    """Make a training loader whose images `ffcv.Loader` decodes and crops, from an FFCV file.

    Each step has the samples, flips and operations of `make_loader(..., train=True)`. FFCV draws
    the crops from a generator that cannot be seeded, and it does not notice a damaged image.

    Args:
        path: An FFCV file, a pack of them, or samples from one.
        batch_size: Images per step, over all ranks.
        size: The side of the crop, or its (height, width), in pixels.
        workers: FFCV's threads for this rank. By default, its share of the cores, up to 16.
        augmentation: As in `make_loader`.
        seed: Fixes the order, the flips and the operations. Give every rank the same one.
        device: Where batches arrive.

    Returns:
        A loader of uint8 images `[B, 3, height, width]` and int64 labels `[B]`.

    Raises:
        DataError: If the samples are not in an FFCV file.
    """
    crop = Crop.of(size)
    check_choice("augmentation", augmentation, AUGMENTATIONS)
    samples = open_samples(path, train=True) if not isinstance(path, Samples) else path
    _require_training_samples(samples)
    crop.require_detail(samples.store)
    draws = 0 if augmentation == "none" else DRAWS
    schedule = Schedule(len(samples), batch_size, True, draws, seed, rank(), world_size())
    policy, pad = make_policy(augmentation, crop.size), _PADS.get(augmentation, 0)
    threads = _default_workers(schedule) if workers is None else workers
    batches = FfcvBatches(samples, schedule, crop, augmentation, pad, policy, threads)
    return Loader(samples, len(schedule), batches, policy, torch.device(device))


def _plans(
    samples: Samples, schedule: Schedule, epoch: int, start: int
) -> Generator[BatchPlan, None, None]:
    for rows, draws in schedule.steps(epoch, start):
        yield BatchPlan(samples.ids[rows], samples.labels[rows], draws)


def _require_training_samples(samples: Samples) -> None:
    if not samples:
        raise DataError(f"There are no training samples in or beside {samples.store.path}.")


def _default_workers(schedule: Schedule) -> int:
    share = available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(share, _MOST_DEFAULT_WORKERS, len(schedule))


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
