"""GFNet: a glance at the whole image, then patches that a policy chooses."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from ...functional import glimpse
from ..inputs import as_float
from ..state import evaluating
from .common import at_least_float32, warn_untrained
from .dorsal import centres
from .gfnet_config import GFNetConfig
from .gfnet_parts import PatchPolicy, RecurrentClassifier, make_encoder


class GFNetPrediction(NamedTuple):
    """What each image's T steps saw and concluded. The first is the glance.

    Steps after an image's exit hold NaN, or -1 in `labels`.

    Attributes:
        logits: `[B, classes]`, from each image's last step.
        boxes: `[B, T, 4]`, as (x0, y0, x1, y1) in the input's pixels. The first is the whole image.
        points: `[B, T, 2]`, their centres.
        labels: `[B, T]`, each step's likeliest class.
        confidences: `[B, T]`, the probability of that class.
        steps: `[B]`, how many steps each image took.
    """

    logits: Tensor
    boxes: Tensor
    points: Tensor
    labels: Tensor
    confidences: Tensor
    steps: Tensor


class GFNet(nn.Module):
    """Glance and Focus (Wang et al. 2020): a glance at an image, then patches that it chooses.

    Gradients reach the images through the glance and the chosen patches, and not through the
    choice. A new model's policy is untrained, and its predictions warn of that.

    Args:
        config: What to build. By default, the authors' model for ImageNet.
        pretrained: Start both encoders from timm's weights, unless `encoder` is a list of layers.
        **changes: Replace fields of `config`.

    Attributes:
        trained: A boolean tensor, true once the policy has been trained or imported.

    Raises:
        ValueError: For an encoder with no feature maps, or as `GFNetConfig` does.
    """

    trained: Tensor

    def __init__(
        self, config: GFNetConfig | None = None, *, pretrained: bool = False, **changes: Any
    ) -> None:
        super().__init__()
        self.config = config = replace(config or GFNetConfig(), **changes)
        classes, side = len(config.classes) or 1000, config.patch_size
        self.normalise, self.global_encoder = make_encoder(
            config.encoder, classes, side, pretrained
        )
        _, self.local_encoder = make_encoder(config.encoder, classes, side, pretrained)
        with torch.no_grad():
            maps = self.local_encoder.eval().forward_features(torch.zeros(1, 3, side, side))
        if maps.ndim != 4 or getattr(self.local_encoder, "output_fmt", "NCHW") != "NCHW":
            raise ValueError(f"The encoder {config.encoder} gives no [B, C, H, W] feature maps")
        self.classifier = RecurrentClassifier(maps.shape[1], config.width, classes)
        self.policy = PatchPolicy(maps.numel(), config.width)
        self.register_buffer("trained", torch.tensor(False))
        self.to(memory_format=torch.channels_last).train()

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The name of each logit, if they have names."""
        return self.config.classes or None

    @property
    def preset(self) -> str:
        """How a loader should size its images."""
        return self.config.preset

    def extra_repr(self) -> str:
        return "" if self.trained else "the policy is untrained"

    def forward(self, images: Tensor) -> Tensor:
        """Classify a batch. The errors are those of `predict`.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8, and no smaller than a patch.

        Returns:
            The logits `[B, classes]` of each image's last step.
        """
        return self.predict(images).logits

    def predict(
        self,
        images: Tensor,
        exit_thresholds: Sequence[float] | None = None,
        places: Tensor | None = None,
    ) -> GFNetPrediction:
        """Glance and focus. An image leaves the batch once its confidence reaches a threshold.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8, and no smaller than a patch.
            exit_thresholds: Replaces the config's; `()` runs every step.
            places: `[B, T − 1, 2]`, to replace the policy's: each patch's (row, column) in [0, 1].

        Returns:
            What each step saw and concluded.

        Raises:
            TypeError: If `images` is not a tensor of those types.
            ValueError: For other shapes, or the wrong number of thresholds.
        """
        config, images = self.config, self.prepare(images)
        if exit_thresholds is not None:
            config = replace(config, exit_thresholds=tuple(exit_thresholds))
        count, _, height, width = images.shape
        if places is None and not self.trained:
            warn_untrained("GFNet", "train_gfnet.py")
        if places is not None and places.shape != (wanted := (count, config.steps - 1, 2)):
            raise ValueError(f"places must be {list(wanted)}, not {list(places.shape)}")

        boxes = torch.full((count, config.steps, 4), torch.nan, device=images.device)
        boxes[:, 0, :2], boxes[:, 0, 2], boxes[:, 0, 3] = 0, width, height
        confidences = at_least_float32(images.new_full((count, config.steps), torch.nan))
        labels = torch.full_like(confidences, -1, dtype=torch.int64)
        live: Tensor | None = None  # until an image leaves, no index is needed
        rows: Tensor | slice = slice(None)
        maps, plan, belief, unread = self.glance(images), None, None, []
        for step in range(config.steps):
            unread.append(maps.mean((2, 3)))
            is_last = step == config.steps - 1
            # Only an exit needs a label early, so otherwise all steps are classified together.
            if is_last or config.exit_thresholds:
                scores, belief = self.classifier.read(torch.stack(unread), belief)
                columns, unread = slice(step + 1 - len(unread), step + 1), []
                confidence, label = at_least_float32(scores.detach()).softmax(2).max(2)
                confidences[rows, columns], labels[rows, columns] = confidence.T, label.T
                if live is None:
                    logits = scores[-1].clone()  # a view would keep every step's alive
                else:
                    logits = logits.index_copy(0, live, scores[-1])
                if is_last:
                    break
                stay = (confidence[0] < config.exit_thresholds[step]).nonzero()[:, 0]
                if not len(stay):
                    break
                if len(stay) < len(maps):
                    rows = live = stay if live is None else live[stay]
                    maps, belief = maps[stay], belief[stay]
                    plan = None if plan is None else plan[stay]
            if places is None:
                with torch.no_grad():
                    place, plan = self.policy(maps, plan)
            else:
                place = places.to(images.device)[rows, step]
            maps, boxes[rows, step + 1] = self.focus(images, place, live)
        steps = (labels >= 0).sum(1)
        return GFNetPrediction(logits, boxes, centres(boxes), labels, confidences, steps)

    def prepare(self, images: Tensor) -> Tensor:
        """Check images as `predict` does, and convert them for `glance` and `focus`.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8. The result is float in [0, 1].
        """
        images = as_float(images, self.normalise.mean.dtype)
        if min(images.shape[2:]) < (side := self.config.patch_size):
            raise ValueError(f"images must be at least {side}×{side}, not {list(images.shape)}")
        return images

    def glance(self, images: Tensor) -> Tensor:
        """Encode whole images, shrunk to the size of a patch.

        Args:
            images: What `prepare` gave.

        Returns:
            The feature maps `[B, C, h, w]`.
        """
        side = self.config.patch_size
        small = nn.functional.interpolate(images, side, mode="bicubic", align_corners=True)
        return self._encode(self.global_encoder, small)

    def focus(
        self, images: Tensor, places: Tensor, index: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Encode patches at full resolution.

        Args:
            images: What `prepare` gave.
            places: `[N, 2]`, as (row, column), from 0 at the top or left to 1 at the far edge.
            index: int64 `[N]`, the image of each patch. By default each image has one.

        Returns:
            The feature maps `[N, C, h, w]`, and the patches' boxes `[N, 4]` in pixels.
        """
        side, (row, column) = self.config.patch_size, places.detach().clamp(0, 1).unbind(1)
        corners = torch.stack(
            [column * (images.shape[3] - side), row * (images.shape[2] - side)], 1
        )
        corners = corners.floor().float()
        boxes = torch.cat([corners, corners + side], 1)
        return self._encode(self.local_encoder, glimpse(images, boxes, side, index)), boxes

    def _encode(self, encoder: Any, views: Tensor) -> Tensor:
        views = self.normalise(views).contiguous(memory_format=torch.channels_last)
        return encoder.forward_features(views)

    @torch.no_grad()
    def costs(self) -> list[int]:
        """Count the multiply-adds that an image has cost after each step, policy included."""
        side = self.config.patch_size
        with evaluating(self):
            with FlopCounterMode(display=False) as seeing:
                maps = self.glance(self.normalise.mean.expand(1, 3, side, side))
                self.classifier(maps, None)
            with FlopCounterMode(display=False) as choosing:
                self.policy(maps, None)
        see, choose = seeing.get_total_flops() // 2, choosing.get_total_flops() // 2
        return list(itertools.accumulate([see] + [choose + see] * (self.config.steps - 1)))
