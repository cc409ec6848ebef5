"""A few of a trial's images, and tiles that show what a model makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from .._utils.distributed import join_ranks
from .._utils.extras import require
from ..datasets import Samples
from ..evaluation import draw_occlusion_map, occlusion_map
from ..evaluation.engine.attacking import attack
from ..evaluation.engine.images import Batch
from ..evaluation.engine.prepared_model import PreparedModel, prepare
from ..evaluation.engine.random_state import image_seeds
from ..evaluation.transfer import prepare_surrogate
from ..models.active import Falcon
from .jobs import Trial
from .rblur.pictures import crops, show
from .study import Study

_COLOURS = {True: "#00a538", False: "#e01b1b"}  # by whether a label is right
_LONGEST_NAME = 18


def best_fits(
    figure: Any,
    rule: str,
    count: int,
    conditions: Sequence[np.ndarray],
    rank: Any = 0,
    spare: int = 0,
) -> np.ndarray:
    """Positions of `count` images that meet the most conditions, by falling `rank` among equals.

    Up to `spare` more follow, if they meet them all. The figure is told the rule and how many
    meet it, since chosen examples prove little.
    """
    met = np.sum(conditions, 0)
    fits = int((met == len(conditions)).sum())
    others = " The nearest fill the other places." if fits < min(count, len(met)) else ""
    figure.supxlabel(
        f"Chosen: {rule}, as on {fits:,} of {len(met):,} images.{others}", size="small"
    )
    return np.lexsort([-np.broadcast_to(rank, met.shape), -met])[
        : np.clip(fits, count, count + spare)
    ]


class Scene:
    """Some samples as a trial sees them. It never waits for another rank."""

    def __init__(self, study: Study, trial: Trial, samples: Samples) -> None:
        self.study, self.trial, self.samples = study, trial, samples
        self.protocol = study.scale.protocol(trial.protocol)
        with join_ranks(study.device) as device:
            self.device = device
        size, preset = study.scale.side(224), str(self.protocol.preset)
        self.clean = crops(samples, size, preset).to(device) / 255

    @classmethod
    def of(cls, study: Study, trial: Trial, positions: np.ndarray) -> "Scene":
        return cls(study, trial, study.samples(trial).select(positions))

    def attacked(self) -> Tensor:
        """The images as the trial attacked them, since each one's start is seeded by its id."""
        assert self.trial.surrogate is not None
        surrogate = self.study.trained(self.trial.surrogate)
        model = prepare_surrogate(surrogate, self.protocol, self.samples, self.device)
        seeds = image_seeds(self.protocol.seed, self.samples.ids.tolist())
        batch = Batch(self.clean, self._labels(model), seeds)
        return attack(model, model.protocol, batch, transfer=True)[0]

    def viewer(self, trial: Trial) -> "Viewer":
        """The model of a trial that has these images."""
        protocol = self.study.scale.protocol(trial.protocol).unattacked()
        model = prepare(self.study.subject(trial), protocol, self.samples, self.device)
        names = _readable(model.classes or self.samples.classes)
        return Viewer(model, self._labels(model), names, self.study)

    def _labels(self, model: PreparedModel) -> Tensor:
        samples = self.samples.with_classes(model.classes) if model.classes else self.samples
        return torch.tensor(samples.labels, device=self.device)


def _readable(classes: Sequence[str]) -> list[str]:
    """The first word or phrase for each WordNet id. Other names stay."""
    words = require("timm.data", "evaluate").ImageNetInfo().label_descriptions(as_dict=True)
    return [words.get(name, name).partition(",")[0][:_LONGEST_NAME] for name in classes]


@dataclass(frozen=True)
class Viewer:
    """A model with a scene's true labels. Its methods draw the image at `row` on some axes."""

    model: PreparedModel
    labels: Tensor
    names: list[str]
    study: Study

    @property
    def falcon(self) -> Falcon:
        assert isinstance(self.model.network, Falcon)
        return self.model.network

    def truth(self, row: int) -> str:
        return self.names[int(self.labels[row])]

    def caption(self, axes: Any, row: int, who: str, label: Tensor, confidence: Tensor) -> str:
        """Add a line under the image, green if the label is right, and return its colour."""
        colour = _COLOURS[bool(label == self.labels[row])]
        text = f"{who}{self.names[int(label)]} {float(confidence):.0%}"
        place = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "top"}
        style = {"ha": "center", "color": colour, "fontsize": "small", "parse_math": False}
        axes.annotate(text, (0.5, 0), (0, -3 - 11 * len(axes.texts)), **place, **style)
        return colour

    def verdict(self, axes: Any, images: Tensor, row: int, who: str = "") -> None:
        confidence, label = self.model.scored(images[row, None])[0].softmax(0).max(0)
        self.caption(axes, row, who, label, confidence)

    def occlusion(self, axes: Any, images: Tensor, row: int, title: str) -> None:
        side, stride = map(self.study.scale.side, (32, 8))
        [left] = occlusion_map(self.model.scored, images[row, None], side=side, stride=stride)
        show_picture(axes, draw_occlusion_map(images[row], left), title)
        self.verdict(axes, images, row)

    def top_box(self, axes: Any, images: Tensor, row: int, title: str, who: str = "") -> None:
        """FALcon's most confident glimpse, and the point from which it grew."""
        seen = self.falcon.predict(images[row, None])
        show(axes, images[row], title)
        colour = self.caption(axes, row, who, seen.labels[0, 0], seen.confidences[0, 0])
        mark_glimpse(axes, seen.boxes[0, 0], seen.points[0, 0], colour)


def show_picture(axes: Any, picture: Image.Image, title: str) -> None:
    show(axes, pil_to_tensor(picture), title)


def mark_glimpse(axes: Any, box: Tensor, point: Tensor, colour: str) -> None:
    x0, y0, x1, y1 = box.tolist()
    axes.plot([x0, x1, x1, x0, x0], [y0, y0, y1, y1, y0], color=colour, lw=2, clip_on=False)
    axes.plot(*point.tolist(), "o", color=colour, markeredgecolor="white")
