"""A picture of where a model looked, and of what it saw there."""

from collections.abc import Sequence

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from ..inputs import as_float
from .dorsal import centres
from .falcon import FalconPrediction
from .gfnet import GFNetPrediction

_SIDE, _CAPTION, _GAP = 192, 22, 6
_COLOURS = ("#ffd500", "#00e5ff", "#ff5cf0", "#7dff5c", "#ff8c3b", "#b9a0ff")
_BACKGROUND = "#202124"
SURVIVED, DROPPED = "#3d7bff", "#e02b2b"


def as_picture(image: Tensor) -> Image.Image:
    """Convert `[3, H, W]`, float in [0, 1] or uint8."""
    pixels = as_float(image.detach().cpu()[None], torch.float32)[0].clamp(0, 1)
    return to_pil_image((pixels * 255).round().byte())


class Sketch:
    """A copy of an image whose longer side is `side`, to mark at the original's coordinates."""

    def __init__(self, image: Image.Image, side: int) -> None:
        self._scale = scale = side / max(image.size)
        shape = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        self.picture = image.resize(shape, Image.Resampling.BILINEAR)
        self._pen = ImageDraw.Draw(self.picture)

    def dot(self, point: Tensor, radius: float, colour: str, outline: str | None = None) -> None:
        x, y = (point * self._scale).tolist()
        self._pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour, outline)

    def box(self, box: Tensor, colour: str) -> None:
        x0, y0, x1, y1 = (box * self._scale).tolist()
        self._pen.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), None, colour, 2)


def draw_prediction(
    images: Tensor,
    prediction: FalconPrediction | GFNetPrediction,
    classes: Sequence[str] | None = None,
    titles: Sequence[str] | None = None,
) -> Image.Image:
    """Draw a row for each image: its boxes and fixations, then each glimpse with its label.

    FALcon's glimpses start with the most confident, and GFNet's with the glance. On FALcon's grid,
    blue points survived and red ones were dropped.

    Args:
        images: `[B, 3, H, W]`, float in [0, 1] or uint8.
        prediction: What the model's `predict` gave for them.
        classes: The name of each label. Without them, labels are shown as numbers.
        titles: A caption for each image.

    Returns:
        One RGB picture.

    Raises:
        ValueError: If there are no images, or not as many as were predicted.
    """
    if not 0 < len(images) == len(prediction.labels):
        raise ValueError(f"There are {len(images)} images for {len(prediction.labels)} predictions")
    counts = (prediction.labels >= 0).sum(1).tolist()
    across, down = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    sheet = Image.new(
        "RGB", (_GAP + across * (1 + max(counts)), _GAP + down * len(images)), _BACKGROUND
    )

    for row, (tensor, count) in enumerate(zip(images, counts, strict=True)):
        image, top = as_picture(tensor), _GAP + row * down
        title = str(titles[row]) if titles is not None and len(titles) else ""
        if isinstance(prediction, FalconPrediction) and prediction.fallback[row]:
            title += " (no survivor)"
        sheet.paste(_tile(_overview(image, prediction, row, count), title, "white"), (_GAP, top))
        for look in range(count):
            label, confidence = int(prediction.labels[row, look]), prediction.confidences[row, look]
            box = torch.minimum(prediction.boxes[row, look].cpu(), torch.tensor(image.size * 2))
            view = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, tuple(box.tolist()))
            name = classes[label] if classes is not None and len(classes) else label
            caption = f"{look + 1}: {float(confidence):.0%} {name}"
            sheet.paste(_tile(view, caption, _colour(look)), (_GAP + (look + 1) * across, top))
    return sheet


def _overview(
    image: Image.Image, prediction: FalconPrediction | GFNetPrediction, row: int, count: int
) -> Image.Image:
    sketch = Sketch(image, _SIDE)
    if isinstance(prediction, FalconPrediction):
        found = prediction.search
        for point, survived in zip(centres(found.starts), found.survived[row], strict=True):
            sketch.dot(point, 1.5, SURVIVED if survived else DROPPED)
    for look in reversed(range(count)):
        sketch.box(prediction.boxes[row, look], _colour(look))
        sketch.dot(prediction.points[row, look], 4, _colour(look), "black")
    return sketch.picture


def _tile(view: Image.Image, caption: str, colour: str) -> Image.Image:
    tile = Image.new("RGB", (_SIDE, _SIDE + _CAPTION), _BACKGROUND)
    tile.paste(view)
    ImageDraw.Draw(tile).text((1, _SIDE + 3), caption, colour, ImageFont.load_default(14))
    return tile


def _colour(look: int) -> str:
    return _COLOURS[look % len(_COLOURS)]
