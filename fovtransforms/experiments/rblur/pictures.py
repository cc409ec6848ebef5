"""Where a model looks, drawn on the images."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import models
from ...evaluation import oracle_grid
from ..jobs import Trial
from ..study import Study
from ..tiles import best_fits, crops, in_words, show

_MAPS, _ACROSS = 8, 4


@torch.no_grad()
def draw_scanpath(figure: Any, classifier: models.Classifier, image: Tensor) -> None:
    """Draw each view of an image above the map that chose the next view, and then the whole path.

    Args:
        figure: An empty matplotlib figure.
        classifier: One that has been through `models.use_scanpaths`.
        image: `[3, H, W]`, float in [0, 1] or uint8.

    Raises:
        ValueError: If the classifier follows no scanpath.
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


def draw_first_scanpath(trial: Trial, figure: Any, study: Study) -> None:
    assert trial.gaze is not None
    classifier, gaze = (
        models.load(study.networks.trained(job)) for job in (trial.model, trial.gaze)
    )
    [image] = crops(study.inputs.samples(trial).spread(1), classifier.config.size)
    draw_scanpath(figure, models.use_scanpaths(classifier, gaze), image)


def draw_oracle_maps(trial: Trial, figure: Any, study: Study) -> None:
    """Mark each of the oracle's points by whether the model is right when it looks there."""
    result, samples = study.result(trial), study.inputs.samples(trial)
    size, hits = result.model["size"], result.records["fixation_correct"]
    counts = hits.sum(1)
    rule = "some fixations are right and some wrong (from the fewest right to the most)"
    fits = best_fits(figure, rule, 1, [counts > 0, counts < hits.shape[1]], -counts, len(hits))
    rows = fits[np.linspace(0, len(fits) - 1, min(_MAPS, len(fits))).round().astype(int)]
    chosen, names = samples.select(rows), in_words(samples.classes)
    points = oracle_grid(size, size).numpy() + 0.5
    grid = math.ceil(len(rows) / _ACROSS), min(len(rows), _ACROSS)
    for index, image in enumerate(crops(chosen, size)):
        axes, right = figure.add_subplot(*grid, index + 1), hits[rows[index]]
        show(axes, image, f"{names[chosen.labels[index]]}: {right.sum()} of {len(right)}")
        style = {"edgecolors": "white", "linewidths": 0.5, "clip_on": False}
        axes.scatter(*points[right].T, color="limegreen", marker="o", **style)
        axes.scatter(*points[~right].T, color="red", marker="X", **style)
