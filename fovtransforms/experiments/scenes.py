"""A few of a trial's images, and tiles that show what a model makes of them."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from .._utils.distributed import join_ranks
from ..datasets import Samples
from ..evaluation import draw_occlusion_map, occlusion_map
from ..evaluation.engine.attacking import attack
from ..evaluation.engine.images import Batch
from ..evaluation.engine.prepared_model import PreparedModel, prepare
from ..evaluation.engine.session import image_seeds
from ..evaluation.transfer import prepare_surrogate
from ..models.active import Falcon
from .jobs import Trial
from .study import Study
from .tiles import crops, in_words, show

LineStyle = Literal["solid", "dashed"]

_COLOURS = {True: "#00a538", False: "#e01b1b"}  # by whether a label is right
_MOST_PARTS, _SURE = 4, 0.5


class Scene:
    """Some samples as a trial sees them. It never waits for another rank."""

    def __init__(self, study: Study, trial: Trial, samples: Samples) -> None:
        self.study, self.trial, self.samples = study, trial, samples
        self.protocol = study.protocol(trial)
        with join_ranks(study.device) as device:
            self.device = device
        self.clean = crops(samples, study.scale.side(224), self.protocol.preset).to(device) / 255

    @classmethod
    def of(cls, study: Study, trial: Trial, positions: np.ndarray) -> "Scene":
        return cls(study, trial, study.inputs.samples(trial).select(positions))

    def attacked(self) -> Tensor:
        """The images as the trial attacked them, since each one's start is seeded by its id."""
        assert self.trial.surrogate is not None
        surrogate = self.study.networks.trained(self.trial.surrogate)
        model = prepare_surrogate(surrogate, self.protocol, self.samples, self.device)
        seeds = image_seeds(self.protocol.seed, self.samples.ids.tolist())
        batch = Batch(self.clean, self._labels(model), seeds)
        return attack(model, model.protocol, batch, transfer=True)[0]

    def viewer(self, trial: Trial) -> "Viewer":
        """The model of a trial that has these images."""
        protocol = self.study.protocol(trial).unattacked()
        model = prepare(self.study.subject(trial), protocol, self.samples, self.device)
        names = in_words(model.classes or self.samples.classes)
        return Viewer(model, self._labels(model), names, self.study)

    def _labels(self, model: PreparedModel) -> Tensor:
        samples = self.samples.with_classes(model.classes) if model.classes else self.samples
        return torch.tensor(samples.labels, device=self.device)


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
        lines = sum(other.get_gid() == "caption" for other in axes.texts)
        axes.annotate(text, (0.5, 0), (0, -3 - 11 * lines), gid="caption", **place, **style)
        return colour

    def verdict(self, axes: Any, images: Tensor, row: int, who: str = "") -> None:
        confidence, label = self.model.scored(images[row, None])[0].softmax(0).max(0)
        self.caption(axes, row, who, label, confidence)

    def occlusion(self, axes: Any, images: Tensor, row: int, title: str) -> None:
        side, stride = map(self.study.scale.side, (32, 8))
        [left] = occlusion_map(self.model.scored, images[row, None], side=side, stride=stride)
        show(axes, draw_occlusion_map(images[row], left), title)
        self.verdict(axes, images, row)

    def top_box(self, axes: Any, images: Tensor, row: int, title: str, who: str = "") -> None:
        """FALcon's most confident glimpse, and the point from which it grew."""
        seen = self.falcon.predict(images[row, None])
        show(axes, images[row], title)
        colour = self.caption(axes, row, who, seen.labels[0, 0], seen.confidences[0, 0])
        mark_glimpse(axes, seen.boxes[0, 0], seen.points[0, 0], colour)

    def parts(self, axes: Any, images: Tensor, row: int, title: str) -> None:
        """FALcon's most confident boxes, each with its own label. Unsure ones are dashed."""
        seen = self.falcon.predict(images[row, None])
        show(axes, images[row], title)
        for part in range(min(int((seen.labels >= 0).sum()), _MOST_PARTS)):
            box, confidence = seen.boxes[0, part], seen.confidences[0, part]
            colour = self.caption(axes, row, f"{part + 1}: ", seen.labels[0, part], confidence)
            line: LineStyle = "solid" if confidence >= _SURE else "dashed"
            mark_glimpse(axes, box, seen.points[0, part], colour, line)
            # Each number takes another corner, since boxes often share one.
            right, low = part % 2, part // 2
            corner = float(box[2 * right]), float(box[1 + 2 * low])
            place = {"ha": "right" if right else "left", "va": "bottom" if low else "top"}
            tag = {"facecolor": colour, "edgecolor": "none", "pad": 1}
            axes.text(*corner, part + 1, color="white", fontsize="small", bbox=tag, **place)


def mark_glimpse(
    axes: Any, box: Tensor, point: Tensor, colour: str, line: LineStyle = "solid"
) -> None:
    x0, y0, x1, y1 = box.tolist()
    axes.plot(
        [x0, x1, x1, x0, x0], [y0, y0, y1, y1, y0], color=colour, ls=line, lw=2, clip_on=False
    )
    axes.plot(*point.tolist(), "o", color=colour, markeredgecolor="white")
