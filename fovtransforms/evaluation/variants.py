"""A model that looks in its own way at images that it shares with others."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from .._utils.checks import check_choice
from .protocol import Protocol

OWN_FIELDS = (
    *("fixations", "fixation_count", "viewing_distance", "test_noise", "affine_views"),
    *("downsample", "diagnostics"),
)


@dataclass(frozen=True)
class Variant:
    """One of the named models of `evaluate_models` or `evaluate_transfer`, with its own views.

    Its result is the one that it would get alone, under the protocol with these changes.

    Args:
        model: As in `evaluate`.
        changes: Fields of the `Protocol`, for this model only: "fixations", "fixation_count",
            "viewing_distance", "test_noise", "affine_views", "downsample" or "diagnostics".
        gaze: Its gaze model, in place of the call's.

    Raises:
        ValueError: For any other field, since those decide the images that all the models share.
    """

    model: nn.Module | str | Path
    changes: Mapping[str, Any] = field(default_factory=dict)
    gaze: nn.Module | str | Path | None = None

    def __post_init__(self) -> None:
        for name in self.changes:
            check_choice("A variant's field", name, OWN_FIELDS)

    def under(self, protocol: Protocol) -> Protocol:
        """Return a protocol with this variant's changes.

        Args:
            protocol: The one that all the models share.

        Raises:
            ValueError: If it has `downsample_first`, and the variant changes `downsample`.
        """
        if protocol.downsample_first and "downsample" in self.changes:
            raise ValueError("With downsample_first, all the models share one downsample")
        return replace(protocol, **self.changes)
