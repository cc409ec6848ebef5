"""From a tracker's coordinates to an image's pixels."""

from collections.abc import Sequence

import numpy as np

from .recording import Recording, option

_LARGEST_FRACTION = 1.5
_MOST_POINTS_JUDGED = 10_000


def to_image(recording: Recording, valid: np.ndarray, size: Sequence[int] | None) -> np.ndarray:
    """The points in pixels from the top left of an image of `size`, or else of the screen.

    Raises:
        ValueError: If the units, the origin or the image's place on the screen are in doubt.
    """
    judged = np.flatnonzero(valid)[:: valid.sum() // _MOST_POINTS_JUDGED + 1]
    _refuse_doubt(recording, recording.points[judged])
    box = recording.box
    # Fractions, and origins other than the top left, are of the image if that is all there is.
    fills_screen = box is None or (size is not None and list(box) == [0, 0, size[1], size[0]])
    points = _on_screen(recording, recording.screen or (size if fills_screen else None))
    if box is not None:
        if size is None:
            raise ValueError(f"{option('box')} needs the image's size")
        if len(box) != 4 or not (box[0] < box[2] < np.inf and box[1] < box[3] < np.inf):
            raise ValueError(f"{option('box')} must be left, top, right and bottom, not {box}")
        corner = np.array(box[:2])
        return (points - corner) * (np.array([size[1], size[0]]) / (box[2:] - corner))
    if size is not None:
        _refuse_misfit(recording.screen, points[judged], size)
    return points


def _refuse_doubt(recording: Recording, points: np.ndarray) -> None:
    origins = f"give {option('origin')} as"
    if recording.units is None and np.median(np.abs(points), 0).max() <= _LARGEST_FRACTION:
        raise ValueError(f"its points look like fractions of the image; give {option('units')}")
    if recording.origin is None and recording.units == "fractions":
        raise ValueError(f"its y may run up or down; {origins} top-left or bottom-left")
    if recording.origin == "center" or (recording.origin is None and (points < 0).mean() > 0.25):
        raise ValueError(f"its origin may be the centre; {origins} center-up or center-down")


def _on_screen(recording: Recording, screen: Sequence[float] | None) -> np.ndarray:
    points, origin = recording.points, recording.origin or "top-left"
    if recording.units != "fractions" and origin == "top-left":
        return points
    if screen is None:
        if recording.box is None:
            raise ValueError("its points need the image's size to become pixels")
        raise ValueError(f"to place its points in {option('box')}, give {option('screen')} too")
    height, width = screen
    if recording.units == "fractions":
        points = points * [width, height]
    zero = {"top-left": (0, 0), "bottom-left": (0, height)}.get(origin, (width / 2, height / 2))
    return zero + points * [1, -1 if origin in ("bottom-left", "center-up") else 1]


def _refuse_misfit(screen: Sequence[float] | None, points: np.ndarray, size: Sequence[int]) -> None:
    height, width = size
    if screen is not None and max(abs(screen[0] - height), abs(screen[1] - width)) > 1:
        left, top = (screen[1] - width) / 2, (screen[0] - height) / 2
        raise ValueError(
            f"its screen is {screen[1]:g}×{screen[0]:g}, but the image is {width}×{height}; give "
            f"{option('box')} as 0,0,{screen[1]:g},{screen[0]:g} if it filled the screen, or as "
            f"{left:g},{top:g},{left + width:g},{top + height:g} if it was centred and unscaled"
        )
    inside = ((points >= 0) & (points <= [width, height])).all(1).mean()
    if screen is None and inside < 0.5:
        raise ValueError(
            f"only {inside:.0%} of its points are on the image of {width}×{height}; give "
            f"{option('box')} as 0,0,{width},{height} if that is right, or else as the image's "
            f"place among them, or see to {option('units')} and {option('origin')}"
        )
