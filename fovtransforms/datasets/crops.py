"""From a decoded image to a square crop."""

import numpy as np
import torch

PRESETS = ("short-side", "margin", "squash")


def short_side(preset: str, size: int) -> int:
    """The length to which a preset resizes an image's short side."""
    return round(size * 256 / 224) if preset == "margin" else size


def scaled_to(height: int, width: int, side: int) -> tuple[int, int]:
    """Height and width with the shorter at `side`, rounded as torchvision's `Resize` does."""
    return side * height // min(height, width), side * width // min(height, width)


def crop_into(
    out: np.ndarray, pixels: np.ndarray, preset: str, draw: np.ndarray | None = None, pad: int = 0
) -> np.ndarray:
    """Resize `pixels` `[H, W, 3]` and write a crop of them to `out` `[S, S, 3]`.

    `draw` holds three uniform numbers, for the crop's x and y and the flip; without it the crop is
    central. The crop may overhang by `pad` pixels, where the image is reflected. Returns the
    3×3 matrix that takes (x, y, 1), in fractions of the image's sides, to pixels of the crop.
    """
    size = len(out)
    height, width = pixels.shape[:2]
    shape = (
        (size, size) if preset == "squash" else scaled_to(height, width, short_side(preset, size))
    )
    if shape != (height, width):
        image = torch.tensor(pixels).permute(2, 0, 1)[None]
        image = torch.nn.functional.interpolate(image, shape, mode="bilinear", antialias=True)
        pixels = image[0].permute(1, 2, 0).numpy()
    height, width = shape
    if draw is None:
        left, top, flip = round((width - size) / 2), round((height - size) / 2), False
    else:
        left = int(draw[0] * (width + 2 * pad - size + 1)) - pad
        top = int(draw[1] * (height + 2 * pad - size + 1)) - pad
        flip = draw[2] < 0.5
    if pad:
        pixels = np.pad(pixels, ((pad, pad), (pad, pad), (0, 0)), mode="reflect")
    window = pixels[top + pad : top + pad + size, left + pad : left + pad + size]
    out[:] = window[:, ::-1] if flip else window
    x_row = (-width, 0, size + left) if flip else (width, 0, -left)
    return np.array([x_row, (0, height, -top), (0, 0, 1)], dtype=np.float64)
