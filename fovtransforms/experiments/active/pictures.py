"""The active-vision paper's pictures. It chose its examples by eye, and these choose by rule."""

from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

import numpy as np
import torch
from torchvision.ops import box_iou

from ...datasets import distort
from ...evaluation import draw_fixation_map, fixation_maps
from ...evaluation.results import Records
from ..cells import Score
from ..inputs import Distorted
from ..jobs import Published
from ..scenes import Scene, mark_glimpse
from ..study import Study
from ..tiles import best_fits, crops, show
from .protocols import TITLES

DISTORTIONS: tuple[Distorted, ...] = get_args(Distorted)
_SPARE = 12  # images that are looked at again, where the records cannot tell which to show
_STARTS = 4


def _records(score: Score, study: Study) -> tuple[Records, Records]:
    """The clean records and the attacked ones."""
    result = study.result(score.trial)
    return result.records, result.at(score.eps)


def _title(score: Score) -> str:
    model = score.trial.ventral or score.trial.model
    assert isinstance(model, Published)
    return TITLES[model]


@torch.no_grad()
def draw_fixation_maps(active: Score, figure: Any, study: Study) -> None:
    before, after = (records["right_points"] for records in _records(active, study))
    rule = "the attack leaves fewer right points, but some"
    scene = Scene.of(
        study, active.trial, best_fits(figure, rule, 2, [after > 0, after < before], before)
    )
    falcon, grid = scene.viewer(active.trial), figure.subplots(2, 6, squeeze=False)
    _hide(grid)
    for row, image in enumerate(scene.clean):
        show(grid[row, 0], image, falcon.truth(row))
    for column, name, images in [(2, "Clean", scene.clean), (4, "Attacked", scene.attacked())]:
        maps = fixation_maps(falcon.falcon, images, falcon.labels)
        for row in range(len(images)):
            at_stage = partial(draw_fixation_map, images, maps, row)
            potential, right = int(maps.potential[row].sum()), int(maps.right[row].sum())
            if name == "Clean":
                show(grid[row, 1], at_stage("all"), "All points")
            show(grid[row, column], at_stage("potential"), f"{name}: {potential} potential")
            show(grid[row, column + 1], at_stage("evaluated"), f"{name}: {right} right")


@torch.no_grad()
def draw_comparison(active: Score, passives: Sequence[Score], figure: Any, study: Study) -> None:
    """Passive models' occlusion maps beside FALcon's glimpse."""
    ours, theirs = _records(active, study), _records(passives[-1], study)
    conditions = [
        ours[0]["correct"],
        ours[1]["correct"],
        theirs[0]["correct"],
        ~theirs[1]["correct"],
    ]
    rule = f"the attack fools {_title(passives[-1])} and not FALcon"
    scene = Scene.of(study, active.trial, best_fits(figure, rule, 3, conditions))
    falcon = scene.viewer(active.trial)
    viewers = {_title(score): scene.viewer(score.trial) for score in passives}
    versions = {"clean": scene.clean, "attacked": scene.attacked()}
    grid = figure.subplots(len(scene.clean), 3 + 2 * len(passives), squeeze=False)
    for row, line in enumerate(map(iter, grid)):
        show(next(line), scene.clean[row], falcon.truth(row))
        for version, images in versions.items():
            for name, viewer in viewers.items():
                viewer.occlusion(next(line), images, row, f"{name}, {version}")
            falcon.top_box(next(line), images, row, f"FALcon, {version}")


@torch.no_grad()
def draw_glimpses(active: Score, passive: Score, figure: Any, study: Study) -> None:
    _, records = _records(active, study)
    right, wrong = records["right_points"], records["potential_points"] - records["right_points"]
    rule = "some starts lead to the true label and some do not"
    chosen = best_fits(figure, rule, 2, [right > 0, wrong > 0], np.minimum(right, wrong))
    scene = Scene.of(study, active.trial, chosen)
    falcon, rival = scene.viewer(active.trial), scene.viewer(passive.trial)
    images = scene.attacked()
    maps = fixation_maps(falcon.falcon, images, falcon.labels)
    grid = figure.subplots(len(images), 2 + _STARTS, squeeze=False)
    _hide(grid)
    for row, (first, second, *others) in enumerate(grid):
        show(first, images[row], f"{falcon.truth(row)}, attacked")
        rival.occlusion(second, images, row, _title(passive))
        # One start for each distinct glimpse, spread from the right ones to the wrong.
        points = maps.potential[row].nonzero()[:, 0].tolist()
        points = list({tuple(maps.glimpses[row, p].tolist()): p for p in points}.values())
        points.sort(key=maps.wrong[row].tolist().__getitem__)
        places = np.linspace(0, len(points) - 1, min(_STARTS, len(points))).round().astype(int)
        for axes, point in zip(others, (points[place] for place in places), strict=False):
            show(axes, images[row], "From ({:.0f}, {:.0f})".format(*maps.points[point].tolist()))
            label, confidence = maps.labels[row, point], maps.confidences[row, point]
            colour = falcon.caption(axes, row, "", label, confidence)
            mark_glimpse(axes, maps.glimpses[row, point], maps.points[point], colour)


@torch.no_grad()
def draw_rescues(active: Score, passive: Score, figure: Any, study: Study) -> None:
    (ours, _), (theirs, _) = _records(active, study), _records(passive, study)
    rule = "FALcon is right and the passive model wrong (its most confident mistakes)"
    chosen = best_fits(figure, rule, 8, [ours["correct"], ~theirs["correct"]], theirs["confidence"])
    scene = Scene.of(study, active.trial, chosen)
    falcon, rival = scene.viewer(active.trial), scene.viewer(passive.trial)
    for row in range(len(chosen)):
        axes = figure.add_subplot(2, 4, row + 1)
        falcon.top_box(axes, scene.clean, row, falcon.truth(row), "FALcon: ")
        rival.verdict(axes, scene.clean, row, f"{_title(passive)}: ")


@torch.no_grad()
def draw_distorted(active: Score, passive: Score, figure: Any, study: Study) -> None:
    right = [_records(score, study)[0]["correct"] for score in (active, passive)]
    chosen = best_fits(figure, "both are right on the intact image", 4, right)
    scene = Scene.of(study, active.trial, chosen)
    falcon, rival = scene.viewer(active.trial), scene.viewer(passive.trial)
    size, versions = study.scale.side(224), [scene.clean]
    for kind in DISTORTIONS:
        copies = distort(scene.samples, study.inputs.distortion(kind), size=size)
        versions.append(crops(copies, size).to(scene.device) / 255)
    for row in range(len(chosen)):
        titles = falcon.truth(row), *DISTORTIONS
        for column, (title, images) in enumerate(zip(titles, versions, strict=True)):
            axes = figure.add_subplot(2, 6, 3 * row + column + 1)
            rival.verdict(axes, images, row, "Passive: ")
            falcon.parts(axes, images, row, title)


@torch.no_grad()
def draw_failures(active: Score, figure: Any, study: Study) -> None:
    before, after = (records["correct"] for records in _records(active, study))
    rule = "the attack fools FALcon (its least and most moved boxes)"
    scene = Scene.of(
        study, active.trial, best_fits(figure, rule, 4, [before, ~after], spare=_SPARE)
    )
    falcon, versions = scene.viewer(active.trial), (scene.clean, scene.attacked())
    kept = box_iou(*(falcon.falcon.predict(images).boxes[:, 0] for images in versions)).diagonal()
    rows = kept.argsort(descending=True, stable=True).tolist()
    rows = list(dict.fromkeys(rows[:2] + rows[-2:]))
    for row, (above, below) in zip(
        rows, figure.subplots(2, len(rows), squeeze=False).T, strict=True
    ):
        falcon.top_box(above, versions[0], row, f"{falcon.truth(row)}, clean")
        falcon.top_box(below, versions[1], row, f"Attacked: the boxes' IoU is {kept[row]:.2f}")


@torch.no_grad()
def draw_corrections(plain: Score, better: Score, figure: Any, study: Study) -> None:
    first, second = (_records(score, study)[0]["correct"] for score in (plain, better))
    rule = f"{_title(better)} corrects {_title(plain)} (on the same box, where possible)"
    scene = Scene.of(study, plain.trial, best_fits(figure, rule, 4, [~first, second], spare=_SPARE))
    viewers = {_title(score): scene.viewer(score.trial) for score in (plain, better)}
    boxes = (viewer.falcon.predict(scene.clean).boxes[:, 0] for viewer in viewers.values())
    rows = box_iou(*boxes).diagonal().argsort(descending=True, stable=True)[:4].tolist()
    grid = figure.subplots(2, len(rows), squeeze=False)
    for line, (name, viewer) in zip(grid, viewers.items(), strict=True):
        for axes, row in zip(line, rows, strict=True):
            viewer.top_box(axes, scene.clean, row, viewer.truth(row), f"{name}: ")


def _hide(grid: np.ndarray) -> None:
    """So that a place with no tile stays blank."""
    for axes in grid.flat:
        axes.set_axis_off()
