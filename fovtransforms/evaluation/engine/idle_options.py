"""Telling the user of each option that could not act."""

import warnings
from collections.abc import Mapping

from ..._utils.distributed import rank
from ..protocol import Protocol
from .prepared_model import PreparedModel
from .resizing import crop_fields


class IdleOptionWarning(UserWarning):
    """An option of an evaluation has no effect on this model or this data."""


def note_idle_options(
    asked: Protocol, runs: Mapping[PreparedModel, Protocol], gaze: object, corrupted: object
) -> list[str]:
    """Warn of each option that none of these models follows, and return the lines for the notes.

    Each model comes with the protocol that it runs.
    """
    followed = {name for protocol in runs.values() for name in protocol.changes()}
    followed |= {"training_images", "class_subset"}  # Where they change nothing, they hold already.
    if crop := next(iter(runs)).crop:  # Corrupted and distorted images do not follow all of it.
        used = crop_fields(crop)
        followed |= {name for name in used if used[name] == getattr(asked, name)}
    idle = [f"{name}={value}" for name, value in asked.changes().items() if name not in followed]
    if gaze is not None and all(protocol.fixations != "scanpath" for protocol in runs.values()):
        idle.append("The gaze model")
    if corrupted is not None and not asked.corruption:
        idle.append("corrupted, without a corruption,")
    subject = ", ".join(model.name for model in runs)
    notes = [f"{option} has no effect on {subject}" for option in idle]
    for model, protocol in runs.items():
        own = model.variant.under(Protocol()).changes()
        idle = [f"{name}={value}" for name, value in own.items() if name not in protocol.changes()]
        if model.variant.gaze is not None and protocol.fixations != "scanpath":
            idle.append("Its gaze model")
        notes += [f"{option} has no effect on {model.name}" for option in idle]
    if rank() == 0:
        for note in notes:
            warnings.warn(note, IdleOptionWarning, stacklevel=2)
    return notes
