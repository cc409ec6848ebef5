"""The one wrapper that joins a front end, a fixation policy and a backbone."""

from dataclasses import replace
from typing import Any, Final

import torch
from torch import Tensor, nn

from ..transforms import AffineViews, GaussianNoise
from .backbones import backbone_for, family
from .config import ClassifierConfig
from .fixations import POLICIES, FixationPolicy, SeeingPolicy
from .front_ends import make_front_end
from .frozen_noise import FrozenNoise
from .inputs import as_float
from .normalisation import is_bare, normalisation_for
from .registry import name_of_given
from .voneblock import VOneBlock

VIEWS = "fixations", "viewing_distance", "test_noise", "affine_views"


class Classifier(nn.Module):
    """An image classifier with a front end, such as R-Blur, before its backbone.

    It adds noise, applies the front end, normalises, runs the backbone, and averages the logits
    over the views of each image. In training each image has one view, with fresh noise and a random
    fixation and viewing distance. After `.eval()` nothing is random: the noise is frozen, and
    `policy` says where to look.

    Args:
        config: What to build. It must name the classes.
        pretrained: Start a timm backbone from its published weights, and keep their normalisation.
        front_end: A module to use in place of the one that `config` names, as described in
            `register_front_end`. `load` must be given one like it.
        backbone: Likewise, as described in `register_backbone`.

    Attributes:
        policy: Any function from images to `[B, K, 2]` points (x, y). It may be replaced.
        foveated: Whether the front end takes fixations.
        fixed_size: Whether the backbone takes images of `config.size` alone.
        channels_last: Whether the backbone is known to take that layout, which `view` may refuse.
        trained_on: The int64 fingerprints of its training images, or None if they are not known.
        chosen_on: Likewise, those of any validation images that chose its epoch.

    Raises:
        ValueError: For no classes, a name that is not registered, options that its builder does not
            take, or `pretrained` for a backbone that has no published weights.
    """

    __jit_unused_properties__ = ["config", "classes", "why_unsaveable"]  # noqa: RUF012
    __jit_ignored_attributes__ = ["trained_on", "chosen_on", "_config"]  # noqa: RUF012
    foveated: Final[bool]

    def __init__(
        self,
        config: ClassifierConfig,
        pretrained: bool = False,
        *,
        front_end: nn.Module | None = None,
        backbone: nn.Module | None = None,
    ) -> None:
        super().__init__()
        if not config.classes:
            raise ValueError("A classifier's config must name its classes")
        if front_end is None:
            self.front_end, self.training_front_end = make_front_end(config)
        else:
            config = replace(config, front_end=name_of_given(front_end))
            self.front_end, self.training_front_end = front_end, None
        self.noise = GaussianNoise(config.noise_std) if config.noise_std else nn.Identity()
        self.frozen_noise = FrozenNoise(3, config.size, config.size)
        self.v1 = VOneBlock(config.size) if config.front_end == "voneblock" else nn.Identity()
        if backbone is None:
            self.normalise, self.backbone = backbone_for(config, pretrained)
        elif pretrained or config.front_end == "voneblock":
            raise ValueError("A backbone that is passed takes neither `pretrained` nor a VOneBlock")
        else:
            config = replace(config, backbone=name_of_given(backbone))
            self.normalise, self.backbone = normalisation_for(backbone), backbone

        kind, stated = family(config.backbone), getattr(self.backbone, "pretrained_cfg", {})
        self.size, self.class_count = int(config.size), len(config.classes)
        self.foveated = hasattr(self.front_end, "at")
        self.fixed_size = kind in ("mixer", "vit") or stated.get("fixed_input_size", False)
        self.channels_last = kind != "own" or is_bare(self.backbone)
        self.policy: FixationPolicy = POLICIES[config.fixations]
        self.trained_on: Tensor | None = None
        self.chosen_on: Tensor | None = None
        self._built_from = self._part_types()
        self._config = config
        self.config = config

    @property
    def config(self) -> ClassifierConfig:
        """What it was built from, with the views that it now takes."""
        return self._config

    @config.setter
    def config(self, config: ClassifierConfig) -> None:
        if config.fixations != self._config.fixations:
            self.policy = POLICIES[config.fixations]
        if config.front_end == "rblur":
            self.front_end.viewing_distance = config.viewing_distance  # type: ignore[assignment]
        self.test_noise_std = float(config.noise_std) if config.test_noise else 0.0
        self.affine_views = AffineViews().train(self.training) if config.affine_views else None
        self._config = config

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each logit."""
        return self.config.classes

    def acting_views(self) -> tuple[str, ...]:
        """The names of those arguments of `set_views` that can change this model's logits."""
        acts = {
            "fixations": self.foveated,
            "viewing_distance": self.config.front_end == "rblur",
            "test_noise": self.config.noise_std > 0,
            "affine_views": True,
        }
        return tuple(name for name in VIEWS if acts[name])

    def set_views(self, **changes: Any) -> None:
        """Change how the model looks at images in evaluation. Its weights stay as they are.

        Args:
            **changes: Any of the config's `fixations`, `viewing_distance`, `test_noise` and
                `affine_views`. `fixations` also replaces any other policy.

        Raises:
            ValueError: For any other name, or a value that `ClassifierConfig` refuses.
        """
        if others := sorted(changes.keys() - set(VIEWS)):
            raise ValueError(f"A built model can change {', '.join(VIEWS)}, but not {others[0]}")
        self.config = replace(self.config, **changes)
        if "fixations" in changes:
            self.policy = POLICIES[self.config.fixations]

    @property
    def why_unsaveable(self) -> str | None:
        """Why `load` would not give this model back, if it would not."""
        if self._part_types() != self._built_from:
            return (
                "This classifier's front_end or backbone was replaced, so its config no longer "
                "describes it. Pass the module instead: Classifier(config, front_end=, backbone=)"
            )
        rblur = self.config.front_end == "rblur"
        if rblur and repr(self.front_end) != repr(make_front_end(self.config)[0]):
            return "This classifier's R-Blur differs from its config. Change it with set_views"
        return None

    def _part_types(self) -> list[str]:
        return [type(self.front_end).__name__, type(self.backbone).__name__]

    def forward(self, images: Tensor, fixations: Tensor | None = None) -> Tensor:
        """Classify a batch.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8, and not normalised.
            fixations: `[B, K, 2]`, or `[1, K, 2]` for all images, as (x, y) in pixels. They replace
                the policy's points.

        Returns:
            The logits `[B, classes]`, averaged over each image's views.

        Raises:
            TypeError: If `images` is not a tensor of those types.
            ValueError: For another shape, or a size that the backbone does not take; or for
                `fixations` in training, or with a front end that takes none.
        """
        return self.view_logits(images, fixations).mean(1)

    def view_logits(self, images: Tensor, fixations: Tensor | None = None) -> Tensor:
        """Classify each view of each image. The errors are those of `forward`.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8.
            fixations: As for `forward`.

        Returns:
            The logits `[B, K, classes]`. K counts the fixations, times five with `affine_views`.
        """
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript must not see the rest)
            if fixations is None and not self.training and isinstance(self.policy, SeeingPolicy):
                return self.policy.view_logits(images)
        views = self.normalise(self.views(images, fixations))
        if self.affine_views is not None and not self.training:
            # After normalisation, as published: the corners fill with the mean colour.
            views = self.affine_views(views).flatten(1, 2)
        return self._classify(views.flatten(0, 1)).unflatten(0, views.shape[:2])

    def views(self, images: Tensor, fixations: Tensor | None = None) -> Tensor:
        """Show what the backbone sees. The errors are those of `forward`.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8.
            fixations: As for `forward`.

        Returns:
            The front end's output, `[B, K, 3, H', W']`, neither normalised nor clamped.
        """
        images = as_float(images, self.normalise.mean.dtype)
        if fixations is not None:
            self._check_fixations(fixations, images.shape[0])
        if self.training:
            if self.training_front_end is not None:
                return self.training_front_end(images)[:, None]
            return self.front_end(self.noise(images))[:, None]

        noisy = images
        if self.test_noise_std > 0:
            noisy = images.add(self.frozen_noise(images), alpha=self.test_noise_std)
        if not self.foveated:
            return self.front_end(noisy)[:, None]
        # `foveated` is a constant, so TorchScript compiles the rest only if there is an `at`.
        points = self.policy(images) if fixations is None else fixations
        return self.front_end.at(noisy[:, None], points)  # type: ignore[operator]

    def _classify(self, views: Tensor) -> Tensor:
        if self.fixed_size and (views.shape[2] != self.size or views.shape[3] != self.size):
            raise ValueError(
                f"This backbone takes {self.size}x{self.size} pixels, not {views.shape[2]}x"
                f"{views.shape[3]}. models.prepare_images(model, images) resizes and crops as the "
                "model expects"
            )
        if self.channels_last:  # `contiguous` can give this layout too, but not under vmap
            views = views.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        else:
            views = views.contiguous()
        output = self.backbone(self.v1(views))
        logits = output[0] if isinstance(output, tuple) else output  # less any auxiliary heads
        if logits.numel() != views.shape[0] * self.class_count:
            raise ValueError(
                f"The backbone must give {self.class_count} logits for each of {views.shape[0]} "
                f"views, not {list(logits.shape)}"
            )
        return logits.reshape(views.shape[0], self.class_count)  # Some squeeze a batch of one.

    def _check_fixations(self, fixations: Tensor, batch_size: int) -> None:
        if not self.foveated:
            raise ValueError("This classifier's front end takes no fixations")
        if self.training:
            raise ValueError("Training draws its own fixations: call .eval() to give them")
        # [N, 2] could be a point for each image or N for all, so it is refused.
        shape = list(fixations.shape)
        if len(shape) != 3 or shape[0] not in (batch_size, 1) or shape[1] < 1 or shape[2] != 2:
            raise ValueError(f"fixations must be [{batch_size}, K, 2] or [1, K, 2], not {shape}")
