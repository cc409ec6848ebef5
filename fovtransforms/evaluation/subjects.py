"""Opening the model to evaluate, and setting it to look as a protocol says."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard, cast

from torch import Tensor, nn

from .. import models
from ..datasets import imagenet_classes
from ..extras import require
from ..models.backbones import make_backbone
from ..models.fixations import POLICIES
from ..transforms import AffineViews, RBlur
from .protocol import Protocol

_MARGIN_CROP = 224 / 256


class Pretrained(nn.Module):
    """One of timm's ImageNet classifiers, with its own normalisation, size and nearest crop."""

    def __init__(self, name: str) -> None:
        super().__init__()
        timm = require("timm", "evaluate")
        try:
            weights = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
        except RuntimeError:  # an unknown tag
            weights = None
        if weights is None or not weights.has_weights:
            raise ValueError(
                f"{name!r} is neither a run folder, a checkpoint, nor a name from "
                "timm.list_pretrained()"
            )
        self.classes = tuple(imagenet_classes())
        if weights.num_classes != len(self.classes):
            raise ValueError(f"{name} has {weights.num_classes} outputs, not ImageNet's 1,000")
        self.size = weights.input_size[-1]
        self.preset = "margin" if weights.crop_pct < (_MARGIN_CROP + 1) / 2 else "short-side"
        if weights.crop_mode == "squash":
            self.preset = "squash"
        self.normalise, self.backbone = make_backbone(
            name, len(self.classes), self.size, pretrained=True
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone(self.normalise(images))


def open_model(name: str | Path) -> nn.Module:
    """Load a run folder or a checkpoint, or else timm's pretrained model of that name."""
    path = Path(name).expanduser()
    if path.exists() or isinstance(name, Path) or "/" in name:
        return models.load(path)
    return Pretrained(name).eval()


def attribute(model: nn.Module, name: str, default: Any = None) -> Any:
    """An optional attribute of the model or its config, or else of the classifier that it wraps."""
    wrapped = next((module for module in model.modules() if hasattr(module, "classes")), None)
    for module in (model, wrapped):
        for owner in (module, getattr(module, "config", None)):
            if (value := getattr(owner, name, None)) is not None:
                return value
    return default


def is_foveated(model: nn.Module) -> TypeGuard[models.Classifier]:
    """Whether the model has a `policy`, and takes fixations in its place."""
    return isinstance(model, models.Classifier) and model.foveated


def prepare(
    model: nn.Module, protocol: Protocol, gaze: nn.Module | str | Path | None
) -> tuple[nn.Module, Protocol]:
    """Return a frozen copy of `model` that obeys `protocol`, and the protocol as it then acts."""
    model = copy.deepcopy(model).eval().requires_grad_(False)
    if isinstance(model, models.Classifier):
        protocol = _set_views(model, protocol)
    elif protocol.affine_views:
        raise ValueError(f"Only a Classifier takes affine views, not a {type(model).__name__}")
    else:
        protocol = protocol.without("viewing_distance", "test_noise", "affine_views")
    if is_foveated(model):
        protocol = _set_policy(model, protocol, gaze)
    else:
        protocol = protocol.without("fixations", "freeze_fixations")
    return model, protocol.canonical()


def _set_views(model: models.Classifier, protocol: Protocol) -> Protocol:
    config = model.config
    acts = {
        "viewing_distance": config.front_end == "rblur",
        "test_noise": config.noise_std > 0,
        "affine_views": True,
    }
    chosen: dict[str, Any] = {name: getattr(config, name) for name in acts if acts[name]}
    chosen |= {name: value for name, value in protocol.changes().items() if name in chosen}
    model.config = replace(config, **chosen)
    if model.config.viewing_distance != config.viewing_distance:
        cast(RBlur, model.front_end).viewing_distance = model.config.viewing_distance
    if model.config.affine_views != config.affine_views:
        model.affine_views = AffineViews().eval() if model.config.affine_views else None
    return replace(protocol.without(*acts), **chosen)


def _set_policy(
    model: models.Classifier, protocol: Protocol, gaze: nn.Module | str | Path | None
) -> Protocol:
    own, name = model.policy, protocol.fixations
    if gaze is None and isinstance(own, models.Scanpaths):
        gaze = own.gaze_model
        if name is None:
            protocol = replace(protocol, fixation_count=own.count)
    if name is None:
        known = (name for name, policy in POLICIES.items() if policy is own)
        name = next(known, None) if gaze is None else "scanpath"

    if name == "scanpath":
        if gaze is None:
            raise ValueError("Scanpaths need a gaze model. recipes/train_gaze.py trains one")
        gaze_model = copy.deepcopy(gaze) if isinstance(gaze, nn.Module) else models.load(gaze)
        models.use_scanpaths(model, cast(Any, gaze_model).eval(), count=protocol.fixation_count)
    elif name is not None:
        # The oracle gives its own points; only the masked-gradient check uses its policy.
        fixed = "center" if name == "oracle" else name
        model.policy, model.config = POLICIES[fixed], replace(model.config, fixations=fixed)
        protocol = protocol.without("freeze_fixations")
    return replace(protocol, fixations=name)
