"""Opening the model to evaluate, and setting it to look as a protocol says."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .. import models
from ..datasets import imagenet_classes
from ..extras import require
from ..models.backbones import make_backbone
from ..models.fixations import POLICIES
from .identity import digest, model_digest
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
    """An optional attribute of the model, or else of its config."""
    for owner in (model, getattr(model, "config", None)):
        if (value := getattr(owner, name, None)) is not None:
            return value
    return default


def is_foveated(model: nn.Module) -> bool:
    """Whether the model has a `policy`, and takes fixations in its place."""
    return isinstance(model, models.Classifier) and model.foveated


def prepare(
    model: nn.Module, protocol: Protocol, gaze: nn.Module | str | Path | None
) -> tuple[nn.Module, Protocol]:
    """Return a frozen copy of `model` that obeys `protocol`, and the protocol as it then acts."""
    if gaze is not None and protocol.fixations is None:
        protocol = replace(protocol, fixations="scanpath")
    if not is_foveated(model):
        protocol = protocol.without("fixations")
    if isinstance(model, models.Classifier):
        model, protocol = _reconfigure(model, protocol)
    elif protocol.affine_views:
        raise ValueError(f"Only a Classifier takes affine views, not a {type(model).__name__}")
    else:
        model = copy.deepcopy(model)
        protocol = protocol.without("viewing_distance", "test_noise", "affine_views")
    if protocol.fixations == "scanpath":
        if gaze is None:
            raise ValueError("Scanpaths need a gaze model")
        gaze = copy.deepcopy(gaze) if isinstance(gaze, nn.Module) else models.load(gaze)
        models.use_scanpaths(model, gaze, count=protocol.fixation_count)
    if protocol.fixations in ("center", "five", "oracle") or not is_foveated(model):
        protocol = protocol.without("freeze_fixations")
    return model.eval().requires_grad_(False), protocol.canonical()


def _reconfigure(model: models.Classifier, protocol: Protocol) -> tuple[nn.Module, Protocol]:
    config, fixations = model.config, protocol.fixations
    if fixations is None and model.foveated:
        fixations = next((name for name, known in POLICIES.items() if known is model.policy), None)
    acts = {
        "viewing_distance": config.front_end == "rblur",
        "test_noise": config.noise_std > 0,
        "affine_views": True,
    }
    chosen: dict[str, Any] = {name: getattr(config, name) for name in acts if acts[name]}
    chosen |= {name: value for name, value in protocol.changes().items() if name in chosen}
    protocol = replace(protocol.without(*acts), fixations=fixations, **chosen)
    if fixations in POLICIES:
        chosen["fixations"] = fixations

    model, config = copy.deepcopy(model), replace(config, **chosen)
    if config != model.config:
        with torch.device("meta"):  # Only its parts without weights are wanted.
            template = models.Classifier(config)
        model.config = config
        model.front_end, model.affine_views = template.front_end, template.affine_views
    if fixations is not None:
        del model.policy  # It may be a module, which a function cannot replace.
        model.policy = POLICIES[config.fixations]
    return model, protocol


def subject_digest(model: nn.Module, size: int, device: torch.device) -> str:
    """`model_digest`, and for a policy that is a bare function, where it looks in some images."""
    policy = model.policy if is_foveated(model) else None
    if policy is None or isinstance(policy, nn.Module):
        return model_digest(model)
    images = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0), device="cpu")
    with torch.no_grad():
        return digest(model_digest(model), policy(images.to(device)))
