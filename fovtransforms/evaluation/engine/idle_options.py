"""Telling the user of each option that could not act."""

import warnings
from collections.abc import Sequence

from ..._utils.distributed import rank
from ..protocol import CROP_FIELDS, Protocol
from .prepared_model import PreparedModel


class IdleOptionWarning(UserWarning):
    """An option of an evaluation has no effect on this model or this data."""


def note_idle_options(
    asked: Protocol, runs: Sequence[tuple[PreparedModel, Protocol]], gaze: object, corrupted: object
) -> list[str]:
    """Warn of each option that none of these models follows, and return the lines for the notes.

    Each model comes with the protocol that it runs.
    """
    followed = {name for _, protocol in runs for name in protocol.changes()}
    followed |= {"training_images", "class_subset"}  # Where they change nothing, they hold already.
    if runs[0][0].crop is not None:
        followed |= set(CROP_FIELDS)
    idle = [f"{name}={value}" for name, value in asked.changes().items() if name not in followed]
    if gaze is not None and all(protocol.fixations != "scanpath" for _, protocol in runs):
        idle.append("The gaze model")
    if corrupted is not None and not asked.corruption:
        idle.append("corrupted, without a corruption,")
    subject = ", ".join(model.name for model, _ in runs)
    notes = [f"{option} has no effect on {subject}" for option in idle]
    for note in notes if rank() == 0 else ():
        warnings.warn(note, IdleOptionWarning, stacklevel=2)
    return notes
