"""The fixation policy that follows a gaze model, with inhibition of return."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..functional import acuity_tables
from .classifier import Classifier
from .fixations import SeeingPolicy
from .gaze import GazeModel, late_maps
from .inputs import as_float


class Step(NamedTuple):
    """One look at each image of a batch, and the choice of the next."""

    point: Tensor  # [B, 2], (x, y)
    view: Tensor  # [B, 3, H, W], foveated at `point`
    logits: Tensor | None  # [B, classes], if the view has been through the classifier's trunk
    priority: Tensor  # [B, H, W]: the log density, plus the log of the inhibition so far
    next_point: Tensor  # [B, 2], where `priority` is highest


class Scanpaths(SeeingPolicy):
    """A `Classifier.policy` that chooses each fixation from the view at the one before.

    A path starts in the top left corner, which is not among its `count` points. The gaze model
    stays out of the classifier's parameters and checkpoints, and moves to the images' device.

    Attributes:
        shares_trunk: Whether the two models had the same trunk when they were joined. If so, the
            classifier's trunk serves both.
    """

    def __init__(self, classifier: Classifier, gaze_model: GazeModel, count: int = 5) -> None:
        if not isinstance(gaze_model, GazeModel):
            raise ValueError(
                f"Scanpaths need a gaze model, not a {type(gaze_model).__name__}. "
                "recipes/train_gaze.py trains one"
            )
        if not getattr(classifier, "foveated", False):
            raise ValueError("Only a classifier with R-Blur or R-Warp can follow scanpaths")
        if count < 1:
            raise ValueError(f"A scanpath needs at least 1 fixation, not {count}")
        self.classifier, self.gaze_model, self.count = classifier, gaze_model, count
        self.shares_trunk = _same_trunk(classifier, gaze_model.classifier)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """Return `[B, count, 2]` points (x, y) for `[B, 3, H, W]` images."""
        return torch.stack([step.next_point for step in self.steps(images)], 1)

    def view_logits(self, images: Tensor) -> Tensor:
        images = as_float(images, self.classifier.normalise.mean.dtype)
        if not self._shares_pass(images):
            return self.classifier.view_logits(images, self(images))
        logits = []
        for index, step in enumerate(self.steps(images)):
            if index and step.logits is not None:
                logits.append(step.logits[:, None])
        return torch.cat(
            [*logits, self.classifier.view_logits(images, step.next_point[:, None])], 1
        )

    def steps(self, images: Tensor) -> Iterator[Step]:
        """Yield `count` steps, the first from the corner. Nothing here waits for the device."""
        images = as_float(images, self.classifier.normalise.mean.dtype)
        classifier, size = self.classifier, images.shape[-2:]
        shared = self._shares_pass(images)
        gaze = self.gaze_model.readout if shared else self.gaze_model
        weight = next(gaze.parameters())
        if weight.device != images.device:
            gaze.to(images.device)

        point = torch.zeros(len(images), 2, dtype=torch.float32, device=images.device)
        inhibition: Tensor | float = 0.0
        for index in range(self.count):
            with torch.set_grad_enabled(torch.is_grad_enabled() and shared and index > 0):
                view, logits = classifier.views(images, point[:, None])[:, 0], None
                if shared:
                    maps = late_maps(classifier, view)
                    logits = classifier.backbone.head(maps[-1].mean((2, 3)))  # type: ignore[operator]
            with torch.no_grad():
                density = gaze(maps, size, size) if shared else gaze(view.to(weight.dtype))
                if density.shape[1:] != size:  # R-Warp makes oblong images square
                    density = interpolate(density[:, None], size)[:, 0]
                inhibition = inhibition + _log_mask(point, size, self.spread(max(size)))
                priority = density + inhibition
                best = priority.flatten(1).argmax(1)
                next_point = torch.stack([best % size[1], best // size[1]], 1).float()
            yield Step(point, view, logits, priority, next_point)
            point = next_point

    def spread(self, side: int) -> float:
        """The σ of the inhibition in pixels: for R-Blur, a quarter of its sharpest region."""
        config = self.classifier.config
        if config.front_end == "rwarp":
            return side / 8
        half_widths = acuity_tables(side, config.beta).colour[:, 0]
        return half_widths[min(config.viewing_distance, len(half_widths) - 1)].item() / 2

    def _shares_pass(self, images: Tensor) -> bool:
        """Whether both models would give the trunk the very same input."""
        config, size = self.classifier.config, self.gaze_model.config.classifier.size
        height, width = images.shape[-2:]
        keeps_shape = height == width or config.front_end == "rblur"
        unscaled = keeps_shape and min(height, width) == size
        return self.shares_trunk and unscaled and not config.affine_views


def _log_mask(points: Tensor, size: torch.Size, spread: float) -> Tensor:
    """The log of an inverted Gaussian around each point, cut at 2σ; `[B, H, W]`."""

    def bell(side: int, centres: Tensor) -> Tensor:
        offsets = (torch.arange(side, device=points.device) - centres[:, None]) / spread
        return (-0.5 * offsets.square()).exp() * (offsets.abs() <= 2)

    across, down = bell(size[1], points[:, 0]), bell(size[0], points[:, 1])
    return (1 - down[:, :, None] * across[:, None] + 1e-8).log()


def _same_trunk(first: Classifier, second: Classifier) -> bool:
    def tensors(model: Classifier) -> list[Tensor]:
        parts = model.normalise, model.backbone.get_submodule("trunk")
        return list(chain.from_iterable(part.state_dict().values() for part in parts))

    if type(first.backbone) is not type(second.backbone):
        return False
    ours, theirs = tensors(first), tensors(second)
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(torch.equal(a, b.to(a)) for a, b in pairs)


def use_scanpaths(classifier: Classifier, gaze_model: GazeModel, count: int = 5) -> Classifier:
    """Make `classifier` look at `count` points that `gaze_model` predicts, and return it.

    `classifier.policy(images)` then gives the `[B, count, 2]` points, which an attack can freeze
    by calling `classifier(images, points)`. Call this again if the classifier's weights change.

    Raises:
        ValueError: If the classifier does not foveate, or the other model is not a gaze model.
    """
    classifier.policy = Scanpaths(classifier, gaze_model, count)
    return classifier
