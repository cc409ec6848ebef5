"""Setting a classifier to look as a protocol says."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from torch import nn

from ... import models
from ...models.fixations import POLICIES
from ...models.state import private_copy
from ..protocol import Fixations, Protocol

VIEW_FIELDS = "viewing_distance", "test_noise", "affine_views"
POLICY_FIELDS = "fixations", "freeze_fixations"


def set_views(model: models.Classifier, protocol: Protocol) -> Protocol:
    """Apply the views that act on `model`, and return the protocol with just those filled in."""
    acting = [name for name in VIEW_FIELDS if name in model.acting_views()]
    own = {name: getattr(model.config, name) for name in acting}
    asked = {name: value for name, value in protocol.changes().items() if name in acting}
    model.set_views(**asked)
    return replace(protocol.without(*VIEW_FIELDS), **own | asked)


def set_policy(
    model: models.Classifier, protocol: Protocol, gaze: nn.Module | str | Path | None
) -> Protocol:
    """Give a foveated `model` the protocol's fixations, and return the protocol as it then acts."""
    own, name = model.policy, protocol.fixations
    if gaze is None and isinstance(own, models.Scanpaths):
        gaze = own.gaze_model
        if name is None and "fixation_count" not in protocol.changes():
            protocol = replace(protocol, fixation_count=own.count)
    if name is None and gaze is not None:
        name = "scanpath"
    elif name is None and own is POLICIES[model.config.fixations]:
        name = cast(Fixations, model.config.fixations)

    if name == "scanpath":
        if gaze is None:
            raise ValueError("Scanpaths need a gaze model. recipes/train_gaze.py trains one")
        gaze_model = private_copy(gaze) if isinstance(gaze, nn.Module) else models.load(gaze)
        models.use_scanpaths(
            model, cast(models.GazeModel, gaze_model), count=protocol.fixation_count
        )
    elif name is not None:
        # The oracle gives its own points; only the masked-gradient check uses its policy.
        model.set_views(fixations="center" if name == "oracle" else name)
        protocol = protocol.without("freeze_fixations")
    return replace(protocol, fixations=name)
