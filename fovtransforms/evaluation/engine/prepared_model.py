"""Opening the model to evaluate, and setting it to look as a protocol says."""

import copy
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard, cast

from torch import nn

from ... import models
from ...models.backbones import family
from ...models.fixations import POLICIES
from ...models.weights.pretrained import Pretrained
from ...transforms import AffineViews, RBlur
from ..protocol import Protocol


def open_model(name: str | Path) -> nn.Module:
    """Open a model by any of the names that the command line takes.

    Args:
        name: A run folder or a checkpoint; a pretrained timm model; `ARCHITECTURE=FILE`, as for
            `Pretrained`; or `FALCON+MODEL`, a saved FALcon around another of these.
    """
    path = Path(name).expanduser()
    if isinstance(name, Path) or path.exists():
        return models.load(path)
    for plus in re.finditer(r"\+", name):
        if (falcon := Path(name[: plus.start()]).expanduser()).exists():
            return around(models.load(falcon), open_model(name[plus.end() :]))
    architecture, equals, weights = name.partition("=")
    if "/" in architecture:
        return models.load(path)
    return Pretrained(architecture, weights if equals else None).eval()


def around(falcon: nn.Module, ventral: nn.Module) -> models.Falcon:
    """Put a FALcon around another classifier, with crops of a size that this one takes."""
    if not isinstance(falcon, models.Falcon):
        raise ValueError(f"Only a FALcon takes a ventral classifier, not a {type(falcon).__name__}")
    if takes_one_size(ventral):
        return falcon.with_ventral(ventral, ventral_size=attribute(ventral, "size"))
    return falcon.with_ventral(ventral)


def takes_one_size(model: nn.Module) -> bool:
    """Whether the model is known to fail on images of any size but its own."""
    if not isinstance(model, models.Classifier):
        return getattr(model, "fixed_size", False)
    if getattr(model.backbone, "pretrained_cfg", {}).get("fixed_input_size"):
        return True
    return family(model.config.backbone) in ("mixer", "vit")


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
    if isinstance(getattr(model, "front_end", nn.Identity()), nn.Identity):
        protocol = protocol.without("straight_through")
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
