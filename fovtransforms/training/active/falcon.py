"""Teaching FALcon's dorsal network to grow boxes and to switch away from the background."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn, optim
from torchvision.ops import box_area, box_iou

from ... import models
from ..._utils.checks import check_amount, check_choice, require_positive
from ..._utils.distributed import join_ranks
from ...datasets import Data, Samples, make_loader
from ...datasets.boxes import having_boxes, read_boxes
from ...functional import glimpse
from ...models.active import Falcon, FalconConfig
from ...models.active.dorsal import VGG, centres, expand, grid_cells
from ..classifiers import held_out_loader
from ..engine import Engine, Options
from ..logs import announce
from ..loop import train
from ..objectives import Objective
from ..recorded_splits import keeps_best, open_splits
from ..starting_weights import open_classifier
from ..weight_digests import weights_digest


@dataclass(frozen=True)
class FalconSettings:
    """Everything that defines FALcon's training. The defaults are its authors' for ImageNet.

    Attributes:
        model: The FALcon to build.
        dataset: Whose splits to use, as in `datasets.load_splits`.
        epochs: Passes over the training images that have a box.
        batch_size: Images in a step, over all ranks.
        optimiser: "sgd", without momentum; or "adam", which suits a network that starts afresh.
        lr: The first learning rate.
        schedule: "tenfold", which falls after 30%, 60% and 90% of the run; or "cosine".
        weight_decay: The optimiser's L2 penalty.
        training_steps: Glimpses of each image.
        pretrained: Whether the convolutions of a named VGG start from ImageNet's weights.
        seed: Fixes the initial weights, the order of the images and all other draws.

    Raises:
        ValueError: For another choice, a count or a rate that is not above 0, or a negative seed.
    """

    model: FalconConfig = field(default_factory=FalconConfig)
    dataset: str = "imagenet"
    epochs: int = 100
    batch_size: int = 512
    optimiser: str = "sgd"
    lr: float = 0.01
    schedule: str = "tenfold"
    weight_decay: float = 1e-4
    training_steps: int = 10
    pretrained: bool = True
    seed: int = 16

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "batch_size", "lr", "training_steps")
        check_choice("optimiser", self.optimiser, ("sgd", "adam"))
        check_choice("schedule", self.schedule, ("tenfold", "cosine"))
        check_amount("seed", self.seed)


class BoxGrowing(Objective):
    """The objective that teaches FALcon's dorsal network to grow boxes and to leave backgrounds.

    Args:
        model: The FALcon. Its ventral classifier is frozen.
        steps: Glimpses of each image.
    """

    model: Falcon

    def __init__(self, model: Falcon, steps: int = 10) -> None:
        super().__init__(model)
        self.steps = steps
        model.ventral.requires_grad_(False)

    def forward(self, images: Tensor, labels: Tensor, boxes: Tensor) -> Tensor:
        """Compute the loss, as a sum over the glimpses of the batch's mean.

        Args:
            images: `[B, 3, size, size]` at the model's size, float in [0, 1] or uint8.
            labels: `[B]`, which are not used.
            boxes: `[B, K, 4]` in pixels, padded with NaN. Each image's largest is the target.
        """
        model, config = self.model, self.model.config
        model.trained.fill_(True)
        retina, target = model.retina(model.squash(images)), largest(boxes)
        inside, outside, astray = self.draw_starts(target)
        box = torch.where(astray[:, None], outside, inside)
        loss = target.new_zeros(())
        for _ in range(self.steps):
            logits = model.dorsal(glimpse(retina, box, config.glimpse_size))
            left, top = (box[:, :2] - config.cell >= target[:, :2]).unbind(1)
            right, bottom = (box[:, 2:] + config.cell <= target[:, 2:]).unbind(1)
            wanted = torch.stack([left, right, top, bottom, astray], 1).to(logits.dtype)
            errors = nn.functional.binary_cross_entropy_with_logits(
                logits, wanted, reduction="none"
            )
            loss = loss + errors[:, :4].mean() + errors[:, 4].mean()

            outputs = logits.detach().sigmoid()
            jumps = astray & (outputs[:, 4] >= 0.5)
            box = torch.where(
                jumps[:, None], inside, expand(box, outputs, config.size, config.cell)
            )
            astray = astray & ~jumps
        return loss

    def draw_starts(self, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Draw where the glimpses of each image start.

        Args:
            target: Each image's box `[B, 4]`, in pixels.

        Returns:
            A grid cell inside it `[B, 4]`, a cell outside it, and whether to start outside `[B]`.
        """
        cells = grid_cells(self.model.config.size, self.model.config.cell, target.device)
        points = centres(cells) - 0.5  # as pixel indices, which is how the authors compare them
        within = ((points >= target[:, None, :2]) & (points <= target[:, None, 2:])).all(2)
        draws = torch.rand(within.shape, device=target.device)
        # The highest draw of a set wins; if the set is empty, the highest of all.
        inside, outside = ((draws + among).argmax(1) for among in (within, ~within))
        return cells[inside], cells[outside], torch.rand(len(target), device=target.device) < 0.5

    def measure(self, *batch: Tensor) -> dict[str, Tensor]:
        """Score a held-out batch.

        Args:
            *batch: The images, their labels and, if they have any, their boxes, as for `forward`.

        Returns:
            `[B]` scores: "accuracy", "any_bound" and "fallback", as in `FalconPrediction`. With
                boxes also "localised": whether the first box has an IoU of 0.5 with one of them.
        """
        images, labels, *boxes = batch
        prediction = self.model.predict(images)
        scores = {
            "accuracy": prediction.labels[:, 0] == labels,
            "any_bound": prediction.any_bound(labels),
            "fallback": prediction.fallback,
        }
        if boxes:
            scores["localised"] = (box_iou(prediction.boxes[:, :1], boxes[0])[:, 0] >= 0.5).any(1)
        return scores


def largest(boxes: Tensor) -> Tensor:
    """Return the largest `[B, 4]` of each image's boxes `[B, K, 4]`, which NaN may pad."""
    best = box_area(boxes).nan_to_num(-1).argmax(1)
    return boxes[torch.arange(len(boxes), device=boxes.device), best]


def open_ventral(name: str | Path) -> models.Classifier:
    """Open a classifier for a FALcon to stand around.

    Args:
        name: Anything that `models.open_model` takes. timm's models get crops of 256 pixels.

    Returns:
        The classifier, on the CPU and in evaluation mode.

    Raises:
        ValueError: If `name` holds another kind of model, or as `models.open_model` does.
    """
    return open_classifier(name, size=256)


def train_falcon(
    settings: FalconSettings,
    ventral: str | Path,
    data: Data,
    output: str | Path,
    options: Options | None = None,
    *,
    boxes: str | Path | None = None,
    device: str = "auto",
    workers: int | None = None,
) -> dict[str, Any]:
    """Train FALcon's dorsal network into a run folder, or resume there. Call it on every rank.

    Args:
        settings: What defines the run.
        ventral: As for `open_ventral`. It is saved with the model, and used only to validate.
        data: Anything that `datasets.load_splits` takes.
        output: The run folder.
        options: How the job uses its machines.
        boxes: A file or folder with a box for each training image: ImageNet's XML annotations,
            PSOL's JSON files, or what `datasets/pseudo_boxes.py` writes. By default, the data's
            own.
        device: As for `join_ranks`.
        workers: Decoding processes for each rank. By default, its share of the cores.

    Returns:
        Each checkpoint's scores, as `training.train` gives them.

    Raises:
        DataError: If the data is missing or damaged, has no boxes, or has classes that the ventral
            classifier lacks.
        TrainingError: As in `training.train`.
    """
    options = options or Options()
    with join_ranks(device) as on:
        classifier = open_ventral(ventral)
        splits = open_splits(settings.dataset, data, output, classifier.trained_on)
        samples = read_boxes(boxes, splits.train) if boxes else having_boxes(splits.train)
        if len(samples) < len(splits.train):
            announce(
                f"Training on the {len(samples):,} of {len(splits.train):,} images that have a box"
            )

        torch.manual_seed(settings.seed)
        model = Falcon(classifier, settings.model)
        if settings.pretrained and settings.model.layers in VGG:
            model.dorsal.start_from_imagenet()
        if options.compile:
            model.dorsal.compile()

        job: dict[str, Any] = {
            "batch_size": settings.batch_size,
            "size": model.config.size,
            "preset": model.preset,
            "workers": workers,
            "seed": settings.seed,
            "device": on,
        }
        loader = make_loader(samples, train=True, augmentation="crop-flip", fields="boxes", **job)
        held_out = splits.validation.with_classes(classifier.classes)
        fields = ["boxes"] if _all_have_boxes(held_out) else []
        schedule = make_schedule(settings, model, len(loader))
        sources = {
            "ventral": weights_digest(classifier.parameters()),
            "classes": classifier.classes,
        }
        keep_best = keeps_best(settings.dataset, splits, output)
        return train(
            Engine(BoxGrowing(model, settings.training_steps), schedule, on, options),
            loader,
            epochs=settings.epochs,
            output=output,
            settings=asdict(settings) | sources | {"keep_best": keep_best},
            validation=held_out_loader(held_out, fields=fields, **job),
            seed=settings.seed,
            keep_best=keep_best,
        )


def _all_have_boxes(samples: Samples) -> bool:
    store = samples.store
    annotated = "boxes" in store.annotation_counts()
    return annotated and all(store.record(id).get("boxes") for id in samples.ids.tolist())


def make_schedule(
    settings: FalconSettings, model: Falcon, steps_per_epoch: int
) -> optim.lr_scheduler.LRScheduler:
    kind = optim.SGD if settings.optimiser == "sgd" else optim.Adam
    optimiser = kind(model.dorsal.parameters(), settings.lr, weight_decay=settings.weight_decay)
    steps = settings.epochs * steps_per_epoch

    def factor(step: int) -> float:
        if settings.schedule == "cosine":
            return (1 + math.cos(math.pi * step / steps)) / 2
        return 0.1 ** sum(10 * step >= tenths * steps for tenths in (3, 6, 9))

    return optim.lr_scheduler.LambdaLR(optimiser, factor)
