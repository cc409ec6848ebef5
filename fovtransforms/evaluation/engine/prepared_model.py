"""Setting a model to look as a protocol says."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard, cast

from torch import nn

from ... import models
from ...models.fixations import POLICIES
from ...transforms import AffineViews, RBlur
from ..protocol import Protocol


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
