"""Lays captioned images out on a grid."""

from collections.abc import Sequence
from typing import NamedTuple

import PIL.Image
from PIL import ImageDraw, ImageFont

_GAP, _CAPTION = 8, 24


class Panel(NamedTuple):
    image: PIL.Image.Image
    caption: str
    fixation: tuple[float, float] | None = None  # marked with a ring


def lay_out(rows: Sequence[Sequence[Panel]], side: int) -> PIL.Image.Image:
    """Each image is centred in a square of `side`."""
    step_x, step_y = side + _GAP, side + _CAPTION + _GAP
    size = _GAP + step_x * max(map(len, rows)), _GAP + step_y * len(rows)
    sheet = PIL.Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for row, panels in enumerate(rows):
        for column, (image, caption, fixation) in enumerate(panels):
            left, top = _GAP + column * step_x, _GAP + row * step_y
            pen.text((left + side / 2, top + side + 5), caption, "black", font, anchor="ma")
            left, top = left + (side - image.width) // 2, top + (side - image.height) // 2
            sheet.paste(image, (left, top))
            if fixation is not None:
                x, y = left + fixation[0], top + fixation[1]
                pen.ellipse((x - 6, y - 6, x + 6, y + 6), outline="black", width=4)
                pen.ellipse((x - 5, y - 5, x + 5, y + 5), outline="yellow", width=2)
    return sheet
