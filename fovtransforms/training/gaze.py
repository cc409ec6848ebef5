"""Training a gaze model's readout on SALICON."""

import math
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, optim

from .._utils.checks import check_amount, require_positive
from .._utils.distributed import from_rank_zero, gather, join_ranks
from .._utils.extras import require
from ..datasets import DataError, make_loader
from ..datasets.formats.salicon import open_salicon
from ..models import GazeModel
from ..models.checkpoints import LAST
from ..models.fixations import centre
from .engine import Engine, Options
from .loop import train
from .objectives import Objective
from .run import Batches
from .starting_weights import open_classifier
from .weight_digests import weights_digest

_RATES = 5  # each a tenth of the one before
_BIAS_BANDWIDTH = 0.0217  # as a share of the side
_UNIFORM_SHARE = 2e-13


@dataclass(frozen=True)
class GazeSettings:
    """How a gaze model's readout is trained, with Adam. The defaults are the R-Blur authors'.

    Attributes:
        epochs: Passes over the training images.
        batch_size: Images in a step, over all ranks.
        lr: The first learning rate. It falls tenfold after each fifth of the run.
        seed: Fixes the initial weights, the order of the images and all other draws.
    """

    epochs: int = 75
    batch_size: int = 4
    lr: float = 1e-3
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "batch_size", "lr")
        check_amount("seed", self.seed)


def _pixels(fixations: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Return each point's flat pixel index, and whether it is on the image. NaN is not."""
    x, y = fixations.floor().unbind(-1)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return (y * width + x).where(inside, 0).long(), inside


def information_gain(log_density: Tensor, fixations: Tensor) -> Tensor:
    """Return each image's bits per fixation over a uniform guess, `[B]`.

    `log_density` is `[B, H, W]` and `fixations` `[B, K, 2]`. Points off the image are left out, and
    an image with none scores 0.
    """
    height, width = log_density.shape[1:]
    index, inside = _pixels(fixations, height, width)
    gains = (log_density.flatten(1).gather(1, index) + math.log(height * width)) / math.log(2)
    return gains.where(inside, 0).sum(1) / inside.sum(1).clamp(min=1)


def centre_bias(batches: Batches, size: int) -> Tensor:
    """Return the `[size, size]` log density of all ranks' `(images, labels, fixations)`."""
    counts = torch.zeros(size * size, dtype=torch.float64)
    for *_, fixations in batches:
        index, inside = _pixels(fixations.cpu(), size, size)
        counts += index[inside].bincount(minlength=size * size)
    counts = torch.stack(gather(counts)).sum(0).view(size, size)
    if not counts.any():
        raise DataError("No fixation falls on its image.")
    blur = require("scipy.ndimage", "train").gaussian_filter
    density = torch.from_numpy(blur(counts.numpy(), _BIAS_BANDWIDTH * size))
    return torch.lerp(density / density.sum(), counts.new_tensor(size**-2), _UNIFORM_SHARE).log()


class GazePrediction(Objective):
    """Information gain on `(images, labels, fixations)`, from views as they are at test time.

    A foveating trunk looks at a random pixel in training, and at the centre in validation.
    """

    model: GazeModel

    def forward(self, images: Tensor, labels: Tensor, fixations: Tensor) -> Tensor:
        sides = images.shape[:1:-1]
        draws = [torch.randint(side, (len(images), 1), device=images.device) for side in sides]
        return -information_gain(self._predict(images, torch.stack(draws, 2)), fixations).mean()

    def measure(self, *batch: Tensor) -> dict[str, Tensor]:
        images, _, fixations = batch
        bias = self.model.readout.centre_bias.expand(len(images), -1, -1)
        return {
            "bits": information_gain(self._predict(images, centre(images)), fixations),
            "centre_bias_bits": information_gain(bias, fixations),
        }

    def _predict(self, images: Tensor, points: Tensor) -> Tensor:
        source = self.model.classifier
        return self.model(source.views(images, points.float() if source.foveated else None)[:, 0])


def train_gaze(
    classifier: str | Path,
    data: str | Path,
    output: str | Path,
    settings: GazeSettings | None = None,
    options: Options | None = None,
    *,
    device: str = "auto",
    workers: int | None = None,
) -> dict[str, Any]:
    """Train a gaze model into a run folder, or resume there. Call it on every rank.

    Args:
        classifier: The run or checkpoint whose trunk it reads, which must be an xresnet.
        data: SALICON's folder, with `images/` and `fixations/`.
        output: The run folder.
        settings: What defines the run.
        options: How the job uses its machines.
        device: As for `join_ranks`.
        workers: Decoding processes for each rank.

    Returns:
        Each checkpoint's scores, as `train` gives them, in bits per fixation.
    """
    settings = settings or GazeSettings()
    source = open_classifier(classifier)
    with join_ranks(device) as on:
        torch.manual_seed(settings.seed)
        model, size = GazeModel.on(source), source.config.size
        samples, held_out = open_salicon(data, "train"), open_salicon(data, "val")
        batches = partial(
            make_loader,
            batch_size=settings.batch_size,
            size=size,
            augmentation="none",
            fields=["recorded_fixations"],
            workers=workers,
            seed=settings.seed,
        )
        loader = batches(samples, train=True, device=on)
        if not from_rank_zero((Path(output).expanduser() / LAST).exists):  # which would hold it
            model.readout.centre_bias.copy_(centre_bias(batches(samples, train=False), size))

        adam = optim.Adam(model.readout.parameters(), settings.lr)
        steps = settings.epochs * len(loader)
        schedule = optim.lr_scheduler.StepLR(adam, math.ceil(steps / _RATES), 0.1)
        return train(
            Engine(GazePrediction(model), schedule, on, options or Options()),
            loader,
            epochs=settings.epochs,
            output=output,
            settings=asdict(settings) | {"trunk": weights_digest(source.state_dict().values())},
            validation=batches(held_out, train=False, device=on),
            seed=settings.seed,
        )
