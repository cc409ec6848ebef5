"""What the video reader and writer agree on. Importing this needs no PyAV."""

from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

#: Above 8K, and checked before any frame is decoded.
MAX_FRAME_PIXELS = 40_000_000

#: FFmpeg's name for each container that can be written. AVI cannot hold uneven times.
CONTAINER_OF_SUFFIX = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "mov",
    ".mkv": "matroska",
    ".webm": "webm",
}
VIDEO_SUFFIXES = (
    *CONTAINER_OF_SUFFIX,
    ".avi",
    ".wmv",
    ".flv",
    ".ogv",
    ".mpg",
    ".mpeg",
    ".ts",
    ".mts",
    ".m2ts",
    ".3gp",
)

# FFmpeg's numbers for colour, after ITU-T H.273
BT709, UNSPECIFIED, BT601, SRGB = 1, 2, 6, 13
LIMITED_RANGE, FULL_RANGE = 1, 2
_SCALER_MATRICES = {BT709: 1, 4: 4, 7: 7, 9: 9}  # Its scaler calls BT.601 5.


class Colours(NamedTuple):
    """A video's colour tags. The defaults are for the pixels of an ordinary image."""

    matrix: int = BT709
    range: int = LIMITED_RANGE
    primaries: int = BT709
    transfer: int = SRGB

    def scaler_matrix(self, size: tuple[int, int]) -> int:
        return _SCALER_MATRICES.get(self.matrix_at(size), 5)

    def matrix_at(self, size: tuple[int, int]) -> int:
        """The matrix, or for an untagged video of this size, the one that players assume."""
        if self.matrix != UNSPECIFIED:
            return self.matrix
        return BT709 if max(size) >= 1280 and self.range != FULL_RANGE else BT601


class Look(NamedTuple):
    """What the frames of a video share.

    Attributes:
        size: The upright (height, width).
        tick: The unit of the frames' times, in seconds.
        rate: The frames in a second, on average.
        pixel_shape: A pixel's width over its height.
    """

    size: tuple[int, int]
    tick: Fraction
    rate: Fraction
    colours: Colours = Colours()
    pixel_shape: Fraction = Fraction(1)


class Planes(NamedTuple):
    """A frame as most codecs hold it, in uint8: `[1, H, W]` and `[2, H / 2, W / 2]`."""

    luma: Tensor
    chroma: Tensor


class Frame(NamedTuple):
    """An upright uint8 image, RGB `[3, H, W]` or planes, with its time and duration in ticks."""

    image: Tensor | Planes
    time: int
    duration: int


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def check_frame_size(width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise ValueError(
            f"frames of {width}×{height} are over the limit of {MAX_FRAME_PIXELS:,} pixels"
        )
