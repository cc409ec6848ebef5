"""Where a model looks, drawn on the images."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import models
from ..._utils.distributed import world_size
from ...datasets import Samples, make_loader
from ...evaluation import oracle_grid
from ..jobs import Trial
from ..study import Study

_MAPS = 8


def show(axes: Any, image: Tensor, title: str) -> None:
    height, width = image.shape[1:]
    pixels = image / 255 if image.dtype == torch.uint8 else image.float().clamp(0, 1)
    axes.imshow(pixels.permute(1, 2, 0).cpu().numpy(), extent=(0, width, height, 0))
    axes.set_title(title, fontsize="small", parse_math=False)
    axes.set_axis_off()
    axes.set_autoscale_on(False)


@torch.no_grad()
def draw_scanpath(figure: Any, classifier: models.Classifier, image: Tensor) -> None:
    """Draw each view of a `[3, H, W]` image above the map that chose the next, and then the path.

    `figure` is matplotlib's, and `classifier` has been through `models.use_scanpaths`.
    """
    if not isinstance(classifier.policy, models.Scanpaths):
        raise ValueError("The classifier follows no scanpath: call models.use_scanpaths first")
    steps = list(classifier.policy.steps(image[None]))
    path = torch.cat([step.next_point for step in steps])
    views = [step.view[0] for step in steps] + [
        classifier.views(image[None], path[None, -1:])[0, 0]
    ]
    centres = path.cpu().numpy() + 0.5
    above, below = figure.subplots(2, len(views))
    for index, view in enumerate(views):
        show(above[index], view, f"View {index}" if index else "From the corner")
    for index, step in enumerate(steps):
        show(below[index], image, f"Choosing {index + 1}")
        extent = below[index].images[0].get_extent()
        below[index].imshow(
            step.priority[0].exp().cpu().numpy(), "inferno", alpha=0.75, extent=extent
        )
        for axes in (below[index], above[index + 1]):
            axes.plot(*centres[index], "+", color="cyan", markersize=10, markeredgewidth=2)
    show(below[-1], image, "The scanpath")
    below[-1].plot(*centres.T, "-o", color="cyan", markersize=11)
    for index, centre in enumerate(centres.tolist(), 1):
        below[-1].text(*centre, index, ha="center", va="center", fontsize="small")


def crops(samples: Samples, size: int, preset: str = "short-side") -> Tensor:
    """Return all of a few samples as one uint8 batch, on any rank."""
    # Each rank's loader takes every n-th sample.
    samples = samples.select(np.arange(len(samples)).repeat(world_size()))
    options: dict[str, Any] = {"train": False, "size": size, "preset": preset, "workers": 0}
    return next(iter(make_loader(samples, batch_size=len(samples), **options)))[0]


def _test_images(study: Study, trial: Trial, size: int, count: int) -> tuple[Tensor, np.ndarray]:
    """Return crops that are spread over the trial's images, and their ids."""
    samples = study.samples(trial).spread(count)
    return crops(samples, size), samples.ids


def draw_first_scanpath(trial: Trial, figure: Any, study: Study) -> None:
    assert trial.gaze is not None
    classifier, gaze = (models.load(study.trained(job)) for job in (trial.model, trial.gaze))
    images, _ = _test_images(study, trial, classifier.config.size, 1)
    draw_scanpath(figure, models.use_scanpaths(classifier, gaze), images[0])


def draw_oracle_maps(trial: Trial, figure: Any, study: Study) -> None:
    """Mark each of the oracle's points by whether the model is right when it looks there."""
    result, classes = study.result(trial), study.splits(trial.dataset).classes
    size, records = result.model["size"], result.records
    images, ids = _test_images(study, trial, size, _MAPS)
    points = oracle_grid(size, size).numpy() + 0.5
    for index, (image, id) in enumerate(zip(images, ids, strict=True)):
        row = records["id"].tolist().index(id)
        right = records["fixation_correct"][row]
        axes = figure.add_subplot(2, _MAPS // 2, index + 1)
        show(axes, image, f"{classes[records['label'][row]]}: {right.sum()} of {len(right)}")
        style = {"edgecolors": "white", "linewidths": 0.5, "clip_on": False}
        axes.scatter(*points[right].T, color="limegreen", marker="o", **style)
        axes.scatter(*points[~right].T, color="red", marker="X", **style)
