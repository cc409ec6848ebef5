"""The one wrapper that joins a front end, a fixation policy and a backbone."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .._utils.checks import check_amount, check_choice
from ..transforms import AffineViews, GaussianNoise, Grey, RBlur, RWarp, UniformBlur
from .backbones import make_backbone
from .fixations import POLICIES, FixationPolicy, SeeingPolicy
from .frozen_noise import FrozenNoise
from .inputs import as_float
from .voneblock import VOneBlock

FRONT_ENDS = ("none", "rblur", "rwarp", "voneblock", "blur", "grey")
_CPU_PIXELS = 2**18  # five views at 224


@dataclass(frozen=True)
class ClassifierConfig:
    """Everything but the weights. Checkpoints store these fields, so never rename one."""

    classes: tuple[str, ...] = ()
    backbone: str = "xresnet-18-2"
    size: int = 224
    front_end: str = "none"
    noise_std: float = 0.0  # added before the front end, in units of [0, 1] pixels
    beta: float = 0.05  # R-Blur's strength of blur
    desaturate: bool = True  # R-Blur's loss of colour
    blur_sigma: float = 10.5  # of the uniform blur, in pixels

    # These four act in evaluation only.
    fixations: str = "five"
    viewing_distance: int = 3
    test_noise: bool = True
    affine_views: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(self.classes))
        check_choice("front_end", self.front_end, FRONT_ENDS)
        check_choice("fixations", self.fixations, POLICIES)
        check_amount("noise_std", self.noise_std)
        if self.size < 1:
            raise ValueError(f"size must be at least 1, not {self.size}")


def _front_ends(config: ClassifierConfig) -> tuple[nn.Module, nn.Module]:
    """Return the front end for training, with its noise, and for evaluation, without."""
    if config.front_end == "rblur":

        def rblur(viewing_distance: int | str, noise_std: float) -> RBlur:
            return RBlur(
                viewing_distance=viewing_distance,
                noise_std=noise_std,
                beta=config.beta,
                desaturate=config.desaturate,
            )

        return rblur("random", config.noise_std), rblur(config.viewing_distance, 0.0)

    transform: nn.Module = nn.Identity()
    if config.front_end == "rwarp":
        transform = RWarp(sampling="published")
    elif config.front_end == "blur":
        transform = UniformBlur(config.blur_sigma)
    elif config.front_end == "grey":
        transform = Grey()
    noise = GaussianNoise(config.noise_std) if config.noise_std else nn.Identity()
    return nn.Sequential(noise, transform), transform


class Classifier(nn.Module):
    """Noise, front end, normalisation, backbone, and the mean of the logits over views.

    Images are `[B, 3, H, W]`, float in [0, 1] or uint8, and logits are `[B, classes]`. In training
    each image has one view, with fresh noise and a random fixation and viewing distance. After
    `.eval()` nothing is random: the noise is frozen, and `policy`, which may be replaced by any
    function from images to `[B, K, 2]` points, says where to look.

    `pretrained` starts a timm backbone from its published weights.
    """

    def __init__(self, config: ClassifierConfig, pretrained: bool = False) -> None:
        super().__init__()
        if not config.classes:
            raise ValueError("A classifier's config must name its classes")
        has_v1 = config.front_end == "voneblock"
        self.config = config
        self.foveated = config.front_end in ("rblur", "rwarp")
        self.policy: FixationPolicy = POLICIES[config.fixations]
        self.frozen_noise = FrozenNoise(3, config.size, config.size)
        self.training_front_end, self.front_end = _front_ends(config)
        self.affine_views = AffineViews() if config.affine_views else None
        self.v1 = VOneBlock(config.size) if has_v1 else nn.Identity()
        self.normalise, self.backbone = make_backbone(
            config.backbone, len(config.classes), config.size, has_v1, pretrained
        )

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each logit."""
        return self.config.classes

    def forward(self, images: Tensor, fixations: Tensor | None = None) -> Tensor:
        """Return logits. `fixations`, `[B, K, 2]` or `[1, K, 2]`, replace the policy's."""
        return self.view_logits(images, fixations).mean(1)

    def view_logits(self, images: Tensor, fixations: Tensor | None = None) -> Tensor:
        """Return each view's logits, `[B, K, classes]`."""
        if fixations is None and not self.training and isinstance(self.policy, SeeingPolicy):
            return self.policy.view_logits(images)
        views = self.normalise(self.views(images, fixations))
        if self.affine_views is not None and not self.training:
            # After normalisation, as published: the corners fill with the mean colour.
            views = self.affine_views(views).flatten(1, 2)
        batch = views.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        pieces: Sequence[Tensor] = [batch]
        if batch.is_cpu and views.shape[1] > 1:  # Each view costs a CPU more in a large batch.
            pieces = batch.split(max(len(images), _CPU_PIXELS // batch.shape[2:].numel(), 1))
        logits = torch.cat([self.backbone(self.v1(piece)) for piece in pieces])
        return logits.unflatten(0, views.shape[:2])

    def views(self, images: Tensor, fixations: Tensor | None = None) -> Tensor:
        """Return the front end's output, `[B, K, 3, H, W]`, neither normalised nor clamped."""
        images = as_float(images, self.normalise.mean.dtype)
        if fixations is not None:
            self._check_fixations(fixations, len(images))
        if self.training:
            if fixations is not None:
                raise ValueError("Training draws its own fixations: call .eval() to give them")
            return self.training_front_end(images)[:, None]

        if self.foveated and fixations is None:
            fixations = self.policy(images)
        if self.config.test_noise and self.config.noise_std:
            images = images.add(self.frozen_noise(images), alpha=self.config.noise_std)
        if fixations is None:
            return self.front_end(images)[:, None]
        return self.front_end.at(images[:, None], fixations)  # type: ignore[operator]

    def _check_fixations(self, fixations: Tensor, batch_size: int) -> None:
        if not self.foveated:
            raise ValueError(f"The front end {self.config.front_end!r} takes no fixations")
        # [N, 2] could be a point for each image or N for all, so it is refused.
        shape = list(fixations.shape)
        if len(shape) != 3 or shape[0] not in (1, batch_size) or shape[1] < 1 or shape[2] != 2:
            raise ValueError(f"fixations must be [{batch_size}, K, 2] or [1, K, 2], not {shape}")
