"""One model's accuracy by corruption and severity."""

from collections.abc import Sequence

import numpy as np

from ...datasets.derived.corrupted import CORRUPTIONS, SCORED_CORRUPTIONS
from ..results import Accuracy, Result, group_by
from .captions import same_subject


class CorruptionGrid:
    """Results of one model, on the corrupted copies of one set of images from one source.

    Attributes:
        first: One of those results, for what they share.
        names: The corruptions that any of them has.
        scored: Those of `names` that count towards a mean.
        severities: The severities that any of them has.
    """

    def __init__(self, results: Sequence[Result]) -> None:
        self.first = results[0]
        self._correct = {
            (result.protocol.corruption, result.protocol.severity): result.records["correct"]
            for result in results
        }
        found = {name for name, _ in self._correct}
        self.names = [name for name in CORRUPTIONS if name in found]
        self.scored = [name for name in self.names if name in SCORED_CORRUPTIONS]
        self.severities = sorted({severity for _, severity in self._correct if severity})

    def mean(self, names: Sequence[str], severities: Sequence[int]) -> Accuracy | None:
        """None if any is missing, since a mean of fewer would not be comparable."""
        keys = [(name, severity) for name in names for severity in severities]
        if not all(key in self._correct for key in keys):
            return None
        return Accuracy.of(np.stack([self._correct[key] for key in keys], 1))


def corruption_grids(results: Sequence[Result]) -> list[CorruptionGrid]:
    """The grids of those `results` that are plain predictions on corrupted images."""
    corrupted = [
        result
        for result in results
        if result.protocol.corruption
        and not (result.protocol.attack or result.protocol.certify_sigma)
    ]
    groups = group_by(corrupted, lambda result: (same_subject(result), result.data["corruptions"]))
    return [CorruptionGrid(group) for group in groups]
