"""Running an experiment at less than its published size."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..attacks.target import check_count
from ..evaluation import CORRUPTIONS, Protocol
from ..models.backbones import family
from ..training import Settings
from ..training.gaze import GazeSettings
from .jobs import Job, Model, Trial


@dataclass(frozen=True)
class Scale:
    """Departures from the paper. `Scale()` has none."""

    backbones: Mapping[str, str] = field(default_factory=dict)  # by family
    size: int | None = None
    epochs: int | None = None
    batch_size: int | None = None  # in training
    images: int | None = None  # the most in any trial
    step_share: float = 1.0  # of each attack's steps
    draw_share: float = 1.0  # of Square's queries and of CERTIFY's draws
    corruptions: tuple[str, ...] = CORRUPTIONS

    def __post_init__(self) -> None:
        for name in ("size", "epochs", "batch_size", "images"):
            if (value := getattr(self, name)) is not None:
                check_count(name, value)

    def settings(self, model: Model) -> Settings:
        backbone = self.backbones.get(family(model.settings().model.backbone))
        given = _given(backbone=backbone, size=self.size, epochs=self.epochs)
        return model.settings(**given | _given(batch_size=self.batch_size))

    def gaze_settings(self) -> GazeSettings:
        return GazeSettings(**_given(epochs=self.epochs))

    def protocol(self, protocol: Protocol) -> Protocol:
        return replace(
            protocol,
            steps=protocol.steps and math.ceil(protocol.steps * self.step_share),
            queries=math.ceil(protocol.queries * self.draw_share),
            certify_samples=math.ceil(protocol.certify_samples * self.draw_share),
        ).canonical()

    def skips(self, job: Job) -> bool:
        return isinstance(job, Trial) and job.protocol.corruption not in (None, *self.corruptions)

    def departures(self) -> Iterator[str]:
        """Say how this differs from the paper."""
        if self.backbones:
            yield f"the backbones {', '.join(self.backbones.values())}"
        if self.size:
            yield f"{self.size}-pixel images"
        if self.epochs:
            yield f"{self.epochs} epochs"
        if self.batch_size:
            yield f"batches of {self.batch_size}"
        if self.images:
            yield f"at most {self.images:,} test images"
        if self.step_share != 1:
            yield f"{100 * self.step_share:g}% of each attack's steps"
        if self.draw_share != 1:
            yield f"{100 * self.draw_share:g}% of Square's queries and CERTIFY's draws"
        if self.corruptions != CORRUPTIONS:
            yield f"{len(self.corruptions)} of the {len(CORRUPTIONS)} corruptions"


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


SMALL = Scale(
    backbones={
        "wideresnet": "wideresnet-10-0.5",
        "xresnet": "xresnet-10-0.25",
        "mixer": "mixer-2-32",
        "vit": "vit-2-32",
    },
    size=32,
    epochs=2,
    batch_size=32,
    images=100,
    step_share=0.1,
    draw_share=0.002,
    corruptions=("shot_noise", "defocus_blur", "fog", "jpeg_compression"),  # one of each group
)
