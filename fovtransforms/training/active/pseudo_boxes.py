"""Boxes without annotations, after PSOL (Zhang et al. 2020): DDT, then a regressor fitted to it."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim
from torchvision.ops import box_area, box_convert, masks_to_boxes
from tqdm import tqdm

from ..._utils.checks import check_amount, require_positive
from ..._utils.distributed import adopt_buffers_of_rank_zero, gather, join_ranks, rank, world_size
from ...datasets import Samples, make_loader
from ...datasets.boxes import with_boxes
from ...models.active import BoxRegressor, BoxRegressorConfig
from ...models.backbones import make_backbone
from ...models.inputs import as_float
from ..engine import Engine, Options
from ..loop import train
from ..objectives import Objective

_VGG_STRIDE = 32
_DDT_BATCH = 32  # on a GPU


def ddt(maps: Tensor) -> Tensor:
    """Box what the images of one class have in common (Deep Descriptor Transforming).

    `maps` are their features, `[N, C, h, w]`. Returns `[N, 4]`, as fractions of the sides.
    """
    descriptors = maps.movedim(1, -1)
    centred = descriptors - descriptors.mean((0, 1, 2))
    rows = centred.flatten(0, 2)
    scatter = (rows.T @ rows).cpu().double()  # Apple's GPUs have no float64.
    heat = centred @ torch.linalg.eigh(scatter).eigenvectors[:, -1].to(maps.dtype).to(maps.device)
    # The component's sign is arbitrary, and objects are rarer at the border than within it.
    if heat.sum() - heat[:, 1:-1, 1:-1].sum() > 0:
        heat = -heat
    height, width = heat.shape[1:]
    cells = masks_to_boxes(largest_region(heat > 0))
    return (cells + cells.new_tensor([0, 0, 1, 1])) / cells.new_tensor([width, height] * 2)


def largest_region(masks: Tensor) -> Tensor:
    """Keep the largest 8-connected region of each mask `[N, h, w]`. An empty one becomes full."""
    numbers = torch.arange(1.0, masks[0].numel() + 1, device=masks.device).view_as(masks[0])
    regions = numbers * masks
    while not torch.equal(spread := nn.functional.max_pool2d(regions, 3, 1, 1) * masks, regions):
        regions = spread
    members = regions.flatten(1).long()
    areas = members.new_zeros(len(masks), numbers.numel() + 1)
    areas.scatter_add_(1, members, masks.flatten(1).long())
    return regions == areas.argmax(1)[:, None, None]


@torch.no_grad()
def ddt_boxes(
    samples: Samples, size: int | None = None, *, device: str = "auto", workers: int | None = None
) -> Samples:
    """Box what each class's images have in common, by DDT on VGG16. Call it on every rank.

    Args:
        samples: The labelled images.
        size: The side to which they are squashed, in pixels; at least 96. By default PSOL's 448, or
            224 if most images are under 128 pixels on both sides.
        device: As for `join_ranks`.
        workers: Decoding processes for each rank. By default, its share of the cores.

    Returns:
        The same samples, each with one box, which a loader gives as the field "boxes".

    Raises:
        ValueError: For a smaller `size`.
        DataError: If an image cannot be read.
    """
    size = _ddt_size(samples) if size is None else size
    if size < 3 * _VGG_STRIDE:
        raise ValueError(f"size must be at least {3 * _VGG_STRIDE}, for 3×3 features, not {size}")
    with join_ranks(device) as on:
        normalise, vgg = make_backbone("vgg16.tv_in1k", 0, size, pretrained=True)
        network = nn.Sequential(normalise, vgg.get_submodule("features")).eval()
        network.to(on, memory_format=torch.channels_last)  # type: ignore[call-overload]
        boxes = np.zeros((len(samples), 4))
        # A class's features take up to 0.5 GB, so each rank takes whole classes and sends boxes.
        own_labels = np.unique(samples.labels)[rank() :: world_size()]
        for label in tqdm(own_labels, "DDT", unit="class", disable=rank() > 0 or None):
            members = samples.labels == label
            batch_size = _DDT_BATCH if on.type == "cuda" else 2
            maps = _outputs(network, samples.select(members), size, batch_size, on, workers)
            boxes[members] = ddt(maps).cpu().numpy()
        return with_boxes(samples, np.sum(gather(boxes), axis=0))


def _ddt_size(samples: Samples) -> int:
    # In a tiny image that is enlarged further, VGG16 sees blurred edges and few objects.
    some = samples.ids[:: max(len(samples) // 32, 1)].tolist()
    tiny = sum(max(samples.store.pixels(id).shape[:2]) < 128 for id in some)
    return 224 if 2 * tiny > len(some) else 448


@torch.no_grad()
def _outputs(
    network: nn.Module,
    samples: Samples,
    size: int,
    batch_size: int,
    device: torch.device,
    workers: int | None,
) -> Tensor:
    """Return the outputs for all of `samples`, squashed, in their order and on `device`."""
    loader = make_loader(
        samples,
        batch_size=batch_size,
        train=False,
        size=size,
        preset="squash",
        fields="id",
        workers=workers,
        device=device,
        sharded=False,
    )
    batches = [(ids, network(as_float(images, torch.float32))) for images, _, ids in loader]
    ids, outputs = map(torch.cat, zip(*batches, strict=True))
    ids, order = ids.sort()
    return outputs[order[torch.searchsorted(ids, ids.new_tensor(samples.ids))]]


@dataclass(frozen=True)
class RegressorSettings:
    """Everything that defines the box regressor's training. The defaults are PSOL's.

    Attributes:
        model: The regressor to build.
        epochs: Passes over the images that have a rough box.
        batch_size: Images in a step, over all ranks.
        lr: The constant learning rate, which is doubled in the last two layers.
        pretrained: Whether a timm backbone starts from its published weights.
        seed: Fixes the initial weights, the order of the images and their crops.

    Raises:
        ValueError: For a count or a rate that is not above 0, or a negative seed.
    """

    model: BoxRegressorConfig = field(default_factory=BoxRegressorConfig)
    epochs: int = 6
    batch_size: int = 256
    lr: float = 1e-3
    pretrained: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "batch_size", "lr")
        check_amount("seed", self.seed)


class BoxRegression(Objective):
    """50 × the squared error on `(images, labels, boxes)`. A crop that misses its box adds none."""

    def forward(self, images: Tensor, labels: Tensor, boxes: Tensor) -> Tensor:
        target = box_convert(boxes[:, 0] / images.shape[-1], "xyxy", "xywh")
        return 50 * ((self.model(images) - target).square() * (box_area(boxes) > 0)).mean()


def regressed_boxes(
    settings: RegressorSettings,
    rough: Samples,
    samples: Samples,
    run: str | Path,
    options: Options | None = None,
    *,
    device: str = "auto",
    workers: int | None = None,
) -> Samples:
    """Fit a regressor to rough boxes, and box images with it. Call it on every rank.

    Args:
        settings: What defines the regressor's training.
        rough: Samples with a box each, as from `ddt_boxes`.
        samples: The images to box.
        run: The run folder, in which a stopped training resumes.
        options: How the job uses its machines.
        device: As for `join_ranks`.
        workers: Decoding processes for each rank. By default, its share of the cores.

    Returns:
        `samples`, each with one box, which a loader gives as the field "boxes".

    Raises:
        DataError: If an image cannot be read, or `rough` has no boxes.
        TrainingError: As in `training.train`.
    """
    size, batch_size = settings.model.size, settings.batch_size
    with join_ranks(device) as on:
        loader = make_loader(
            rough,
            batch_size=batch_size,
            train=True,
            size=size,
            augmentation="resized-crop",
            fields="boxes",
            workers=workers,
            seed=settings.seed,
            device=on,
        )
        torch.manual_seed(settings.seed)
        model = BoxRegressor(settings.model, settings.pretrained)
        head = model.head_parameters()
        trunk = [weight for weight in model.parameters() if all(weight is not h for h in head)]
        groups: list[dict[str, Any]] = [{"params": trunk}, {"params": head, "lr": 2 * settings.lr}]
        sgd = optim.SGD(groups, settings.lr, momentum=0.9, weight_decay=1e-4)
        schedule = optim.lr_scheduler.LambdaLR(sgd, lambda _: 1)
        train(
            Engine(BoxRegression(model), schedule, on, options or Options()),
            loader,
            epochs=settings.epochs,
            output=run,
            settings=asdict(settings),
            seed=settings.seed,
        )
        adopt_buffers_of_rank_zero(model)
        boxes, own = np.zeros((len(samples), 4), np.float32), slice(rank(), None, world_size())
        if rank() < len(samples):
            share = math.ceil(batch_size / world_size())
            found = _outputs(model.eval(), samples.select(own), size, share, on, workers)
            boxes[own] = box_convert(found, "xywh", "xyxy").clamp(0, 1).cpu().numpy()
        return with_boxes(samples, np.sum(gather(boxes), axis=0))
