"""Running an experiment at less than its published size."""

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .._utils.checks import check_count
from ..evaluation import CORRUPTIONS, Protocol
from ..models import GFNetConfig
from ..models.backbones import family
from ..training import Settings
from ..training.active import FalconSettings, GFNetSettings
from ..training.gaze import GazeSettings
from ..training.snapshots import LGVSettings
from . import resnets
from .jobs import GlanceFocus, Job, Model, Published, Trial

_CROP = 224
_SMALL_LAYERS = "8,M,16,M,32"


@dataclass(frozen=True)
class Scale:
    """How far a study departs from the papers' sizes. `Scale()` is the papers' own.

    Attributes:
        backbones: The backbone to train in place of each family's, such as "xresnet".
        size: The side of the crops, in pixels. The papers' other lengths shrink with it.
        epochs: Of every model.
        batch_size: In training.
        images: The most that any evaluation takes.
        step_share: The share of each attack's steps to take.
        draw_share: The share of Square's queries and of CERTIFY's draws to take.
        corruptions: Those to evaluate on.
        stand_ins: Backbones to train in place of pretrained models, by those models' names. With
            any, FALcon and GFNet shrink too.

    Raises:
        ValueError: For a size or a count under 1.
    """

    backbones: Mapping[str, str] = field(default_factory=dict)
    size: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    images: int | None = None
    step_share: float = 1.0
    draw_share: float = 1.0
    corruptions: tuple[str, ...] = CORRUPTIONS
    stand_ins: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("size", "epochs", "batch_size", "images"):
            if (value := getattr(self, name)) is not None:
                check_count(name, value)

    def settings(self, model: Model) -> Settings:
        """The training settings of `model`, one of the R-Blur paper's classifiers."""
        backbone = self.backbones.get(family(model.settings().model.backbone))
        given = _given(backbone=backbone, size=self.size, epochs=self.epochs)
        return model.settings(**given | _given(batch_size=self.batch_size))

    def gaze_settings(self) -> GazeSettings:
        """The training settings of a gaze model."""
        return GazeSettings(**_given(epochs=self.epochs))

    def stand_in_settings(self, model: Published) -> Settings:
        """The training settings of the small stand-in for `model`, which is a pretrained one."""
        settings = self.settings(Model("imagenet", "plain"))
        config = replace(settings.model, backbone=self.stand_ins[model.name])
        seed = zlib.crc32(model.name.encode()) % 1000  # keeps the stand-ins of one backbone apart
        return replace(settings, model=config, seed=seed, **resnets.METHODS.get(model.name, {}))

    def falcon_settings(self) -> FalconSettings:
        """The training settings of FALcon's dorsal network."""
        settings = FalconSettings(**_given(epochs=self.epochs, batch_size=self.batch_size))
        if not self.stand_ins:
            return settings
        size = self.side(_CROP)
        shape: dict = {"size": size, "cell": size // 8, "glimpse_size": size // 4, "steps": 6}
        model = replace(settings.model, layers=_SMALL_LAYERS, width=32, **shape)
        return replace(settings, model=model, optimiser="adam", lr=0.002, training_steps=4)

    def gfnet_settings(self, job: GlanceFocus) -> GFNetSettings:
        """The training settings of the GFNet that `job` names."""
        small: dict = {"encoder": _SMALL_LAYERS, "width": 32} if self.stand_ins else {}
        model = GFNetConfig(patch_size=self.side(job.patch_size), size=self.side(_CROP), **small)
        epochs = None if self.epochs is None else (self.epochs,) * 4
        return GFNetSettings(model, **_given(epochs=epochs, batch_size=self.batch_size))

    def lgv_settings(self) -> LGVSettings:
        """The settings with which LGV's snapshots are collected."""
        given = _given(epochs=self.epochs, batch_size=self.batch_size)
        return LGVSettings(**given, per_epoch=1 if self.stand_ins else LGVSettings.per_epoch)

    def side(self, pixels: int) -> int:
        """A length of `pixels` in the papers' 224-pixel crops, at this scale."""
        return max(round(pixels * (self.size or _CROP) / _CROP), 1)

    def protocol(self, protocol: Protocol) -> Protocol:
        """A paper's `protocol`, with this scale's sizes, steps and draws."""
        return replace(
            protocol,
            size=protocol.size and self.side(protocol.size),
            downsample=protocol.downsample and self.side(protocol.downsample),
            steps=protocol.steps and math.ceil(protocol.steps * self.step_share),
            queries=math.ceil(protocol.queries * self.draw_share),
            certify_samples=math.ceil(protocol.certify_samples * self.draw_share),
        ).canonical()

    def skips(self, job: Job) -> bool:
        """Whether `job` is an evaluation on a corruption that this scale leaves out."""
        return isinstance(job, Trial) and job.protocol.corruption not in (None, *self.corruptions)

    def departures(self) -> Iterator[str]:
        """Say how this differs from the paper."""
        if self.backbones:
            yield f"the backbones {', '.join(self.backbones.values())}"
        if self.stand_ins:
            yield "small stand-ins for any pretrained model, FALcon or GFNet"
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
    stand_ins={
        **dict.fromkeys(["resnet34", "resnet50", "densenet121", "vgg16"], "xresnet-10-0.25"),
        **dict.fromkeys(["cutmix", "adversarial", "focalnet"], "xresnet-10-0.25"),
        **dict.fromkeys(["swin", "rvt"], "vit-2-32"),
        # TGR needs timm's own architectures, and these are the least of each.
        **{"vit": "test_vit", "pit": "pit_ti_224", "cait": "cait_xxs24_224"},
    },
)
"""A trial for CPUs: tiny networks, images and attacks. It downloads nothing."""
