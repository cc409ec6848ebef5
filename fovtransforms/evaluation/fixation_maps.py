"""FALcon's initial fixation point maps: what became of each point from which it looked."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

import torch
from PIL import Image
from torch import Tensor

from .._utils.checks import check_choice
from ..attacks.target import check_labels
from ..models import Falcon
from ..models.active.dorsal import centres
from ..models.active.pictures import DROPPED, SURVIVED, Sketch, as_picture
from ..models.state import evaluating

Stage = Literal["all", "potential", "evaluated"]
_RIGHT, _WRONG = "#19e057", "#ff2bf0"


class FixationMaps(NamedTuple):
    """The maps of a batch. Points are numbered row by row, and lie in the input's pixels.

    Attributes:
        points: `[N, 2]`, all the initial fixation points.
        potential: `[B, N]`, true where FALcon never switched away.
        right: `[B, N]`, true for the potential points whose final glimpse gets the true label.
        glimpses: `[B, N, 4]`, each potential point's final box. The others hold NaN.
        labels: `[B, N]`, that box's likeliest class, or -1.
        confidences: `[B, N]`, that class's probability, or NaN.
    """

    points: Tensor
    potential: Tensor
    right: Tensor
    glimpses: Tensor
    labels: Tensor
    confidences: Tensor

    @property
    def wrong(self) -> Tensor:
        """`[B, N]`, the potential points that are not right."""
        return self.potential & ~self.right


class FixationCounts(NamedTuple):
    """How many fixation points of each kind an image has, on average.

    Attributes:
        images: The number of images that were counted.
        all: The initial points.
        potential: Those from which FALcon never switched away.
        right: The potential points whose final glimpse gets the true label.
        wrong: The other potential points.
    """

    images: int
    all: float
    potential: float
    right: float
    wrong: float

    @property
    def precision(self) -> float:
        """The share of all the images' potential points that are right; NaN if there are none."""
        return self.right / self.potential if self.potential else math.nan


@torch.no_grad()
def fixation_maps(model: Falcon, images: Tensor, labels: Tensor) -> FixationMaps:
    """Find what becomes of each point from which FALcon starts to look.

    The final glimpse of every point that survives is classified, with no suppression of overlaps.
    An image on which the model falls back to the whole picture has no potential points.

    Args:
        model: It runs in evaluation mode.
        images: `[B, 3, H, W]`, float in [0, 1] or uint8.
        labels: `[B]`, their true classes.

    Raises:
        TypeError: For a model that is not a `Falcon`.
        ValueError: For shapes outside the above.
    """
    if not isinstance(model, Falcon):
        raise TypeError(f"Only a Falcon has fixation maps, not a {type(model).__name__}")
    check_labels(labels, len(images))
    with evaluating(model):
        seen = model.predict(images, all_survivors=True)
    points, potential = centres(seen.search.starts), seen.search.survived

    # The prediction lists its boxes by confidence, so each is put back at its point of the grid.
    index, rank = ((seen.labels >= 0) & ~seen.fallback[:, None]).nonzero().unbind(1)
    xs, ys = (axis.unique() for axis in points.T)
    x, y = seen.points[index, rank].T.contiguous()
    place = index, torch.searchsorted(ys, y) * len(xs) + torch.searchsorted(xs, x)
    named = seen.labels.new_full(potential.shape, -1).index_put_(place, seen.labels[index, rank])
    confidences = seen.confidences.new_full(potential.shape, torch.nan)
    confidences[place] = seen.confidences[index, rank]
    right = potential & (named == labels.to(named.device)[:, None])
    glimpses = seen.search.boxes.where(potential[..., None], torch.nan)
    return FixationMaps(points, potential, right, glimpses, named, confidences)


def count_fixations(maps: FixationMaps | Iterable[FixationMaps]) -> FixationCounts:
    """Count the points of each kind, as a mean over images.

    Args:
        maps: Of one batch, or of many. A generator's batches are held one at a time.

    Raises:
        ValueError: If there are no images.
    """
    images = points = potential = right = 0
    for batch in [maps] if isinstance(maps, FixationMaps) else maps:
        images += len(batch.potential)
        points += batch.potential.numel()
        potential += int(batch.potential.sum())
        right += int(batch.right.sum())
    if not images:
        raise ValueError("There are no maps to count")
    totals = points, potential, right, potential - right
    return FixationCounts(images, *(total / images for total in totals))


def draw_fixation_map(
    images: Tensor,
    maps: FixationMaps,
    index: int = 0,
    stage: Stage = "evaluated",
    glimpses: Sequence[int] = (),
    side: int = 384,
) -> Image.Image:
    """Draw FALcon's initial fixation points on one image.

    Args:
        images: `[B, 3, H, W]`, as given to `fixation_maps`.
        maps: What that returned.
        index: Of the image to draw.
        stage: At "all", every point is red. At "potential", those that survive turn blue. At
            "evaluated", they are green if right and magenta if wrong.
        glimpses: The numbers of the potential points whose final boxes are drawn too.
        side: The picture's longer side, in pixels.

    Raises:
        ValueError: For another stage, maps of another batch, or a point with no final glimpse.
    """
    check_choice("stage", stage, get_args(Stage))
    if len(images) != len(maps.potential):
        raise ValueError(f"There are {len(images)} images for {len(maps.potential)} maps")
    potential, right = maps.potential[index].tolist(), maps.right[index].tolist()
    colours = [_colour(stage, *fate) for fate in zip(potential, right, strict=True)]

    sketch = Sketch(as_picture(images[index]), side)
    radius = 0.22 * min(sketch.picture.size) / math.sqrt(len(colours))
    for place, colour in zip(maps.points.cpu(), colours, strict=True):
        sketch.dot(place, radius, colour, "black")
    for point in glimpses:
        if not potential[point]:
            raise ValueError(f"Point {point} is not a potential one, so it has no final glimpse")
        sketch.box(maps.glimpses[index, point], colours[point])
        sketch.dot(maps.points[point], 1.6 * radius, colours[point], "white")
    return sketch.picture


def _colour(stage: Stage, is_potential: bool, is_right: bool) -> str:
    if stage == "all" or not is_potential:
        return DROPPED
    if stage == "potential":
        return SURVIVED
    return _RIGHT if is_right else _WRONG
