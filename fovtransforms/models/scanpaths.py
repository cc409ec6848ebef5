"""The fixation policy that follows a gaze model, with inhibition of return."""

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from ..functional import acuity_tables
from ..transforms import RWarp
from ..transforms._geometric import GeometricTransform
from .backbones.xresnet import XResNet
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
    stays out of the classifier's parameters, and moves to the images' device. `use_scanpaths` makes
    a policy and installs it.

    Args:
        classifier: One with R-Warp, or a front end that fixates and leaves pixels in place.
        gaze_model: On this classifier's trunk or any other.
        count: The fixations on each path.

    Raises:
        ValueError: For any other classifier, a model that is not a gaze model, or a `count` under
            1.
    """

    def __init__(self, classifier: Classifier, gaze_model: GazeModel, count: int = 5) -> None:
        if not isinstance(gaze_model, GazeModel):
            raise ValueError(
                f"Scanpaths need a gaze model, not a {type(gaze_model).__name__}. "
                "recipes/train_gaze.py trains one"
            )
        if not getattr(classifier, "foveated", False) or _moves_the_map(classifier.front_end):
            raise ValueError(
                "Only a classifier with R-Blur or R-Warp, or another front end that fixates and "
                "leaves pixels in place, can follow scanpaths"
            )
        if count < 1:
            raise ValueError(f"A scanpath needs at least 1 fixation, not {count}")
        self.gaze_model, self.count = gaze_model, count
        # The classifier holds its policy, so a strong reference would keep dead copies on the GPU.
        self._classifier = weakref.ref(classifier)
        self._compared: list[tuple[int, int]] | None = None
        self._same_weights = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_classifier": self.classifier, "_compared": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _classifier=weakref.ref(state["_classifier"]))

    @property
    def classifier(self) -> Classifier:
        """The classifier whose views it follows."""
        if (classifier := self._classifier()) is None:
            raise ReferenceError("This policy's classifier is gone: keep the model, not its policy")
        return classifier

    @property
    def shares_trunk(self) -> bool:
        """Whether the two models' trunks are the same now, so that one pass can serve both."""
        models = self.classifier, self.gaze_model.classifier
        if not all(type(model.backbone) is XResNet and not _is_hooked(model) for model in models):
            return False
        ours, theirs = map(_trunk_tensors, models)
        # Comparing makes a GPU's host wait, so there it is done only after torch has seen a write.
        state = [(t.data_ptr(), 0 if t.is_inference() else t._version) for t in ours + theirs]
        if ours[0].is_cpu or state != self._compared:
            self._compared = state
            self._same_weights = len(ours) == len(theirs) and all(
                torch.equal(a, b.to(a)) for a, b in zip(ours, theirs, strict=True)
            )
        return self._same_weights

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """Choose each image's fixations.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8.

        Returns:
            `[B, count, 2]`, as (x, y) in pixels.
        """
        return torch.stack([step.next_point for step in self.steps(images)], 1)

    def view_logits(self, images: Tensor) -> Tensor:
        """Choose each image's fixations, and classify its view at each.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8.

        Returns:
            The logits `[B, count, classes]`. Gradients pass through the views, not the choice.
        """
        images = as_float(images, self.classifier.normalise.mean.dtype)
        if not self._shares_pass(images):
            return self.classifier.view_logits(images, self(images))
        logits = []
        for index, step in enumerate(self._steps(images, shared=True)):
            if index and step.logits is not None:
                logits.append(step.logits[:, None])
        return torch.cat(
            [*logits, self.classifier.view_logits(images, step.next_point[:, None])], 1
        )

    def steps(self, images: Tensor) -> Iterator[Step]:
        """Follow each image's path, a look at a time, starting with the corner.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8.

        Returns:
            An iterator of `count` steps. Each has its `point` `[B, 2]`, the `view` there
                `[B, 3, H, W]`, the log `priority` of each pixel `[B, H, W]`, and the `next_point`.
        """
        images = as_float(images, self.classifier.normalise.mean.dtype)
        return self._steps(images, self._shares_pass(images))

    def _steps(self, images: Tensor, shared: bool) -> Iterator[Step]:
        classifier, size = self.classifier, images.shape[-2:]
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
        """How far a fixation keeps later ones away.

        Args:
            side: The image's longer side, in pixels.

        Returns:
            The σ of the inhibition in pixels: for R-Blur a quarter of its sharpest region's side,
                and otherwise an eighth of `side`.
        """
        config = self.classifier.config
        if config.front_end != "rblur":
            return side / 8
        field = config.front_end_options.get("visual_field") or side
        half_widths = acuity_tables(field, config.beta).colour[:, 0]
        return half_widths[min(config.viewing_distance, len(half_widths) - 1)].item() / 2

    def _shares_pass(self, images: Tensor) -> bool:
        """Whether both models would give the trunk the very same input."""
        config, size = self.classifier.config, self.gaze_model.config.classifier.size
        height, width = images.shape[-2:]
        keeps_shape = config.front_end in ("rblur", "foveate") or (
            config.front_end == "rwarp" and height == width
        )
        unscaled = keeps_shape and min(height, width) == size
        return unscaled and not config.affine_views and self.shares_trunk


def _log_mask(points: Tensor, size: torch.Size, spread: float) -> Tensor:
    """The log of an inverted Gaussian around each point, cut at 2σ; `[B, H, W]`."""

    def bell(side: int, centres: Tensor) -> Tensor:
        offsets = (torch.arange(side, device=points.device) - centres[:, None]) / spread
        return (-0.5 * offsets.square()).exp() * (offsets.abs() <= 2)

    across, down = bell(size[1], points[:, 0]), bell(size[0], points[:, 1])
    return (1 - down[:, :, None] * across[:, None] + 1e-8).log()


def _moves_the_map(front_end: nn.Module) -> bool:
    """Whether a place in its views is another in the image. The paper lets that pass for R-Warp."""
    return isinstance(front_end, GeometricTransform) and not isinstance(front_end, RWarp)


def _is_hooked(model: Classifier) -> bool:
    """A hook may change what the trunk gives, and expects to see one call."""
    return any(part._forward_hooks or part._forward_pre_hooks for part in model.backbone.modules())


def _trunk_tensors(model: Classifier) -> list[Tensor]:
    parts = model.normalise, model.backbone.get_submodule("trunk")
    return [tensor for part in parts for tensor in (*part.parameters(), *part.buffers())]


def use_scanpaths(classifier: Classifier, gaze_model: GazeModel, count: int = 5) -> Classifier:
    """Make a classifier look at the points that a gaze model predicts.

    `classifier.policy(images)` then gives the `[B, count, 2]` points, which an attack can freeze by
    calling `classifier(images, points)`. `save` stores the gaze model with the classifier.

    Args:
        classifier: One with R-Warp, or a front end that fixates and leaves pixels in place.
        gaze_model: On this classifier's trunk or any other.
        count: The fixations on each path.

    Returns:
        The same classifier, with its new policy.

    Raises:
        ValueError: For any other classifier, a model that is not a gaze model, or a `count` under
            1.
    """
    classifier.policy = Scanpaths(classifier, gaze_model, count)
    return classifier
