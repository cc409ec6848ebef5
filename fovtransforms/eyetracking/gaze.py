"""Where someone looked, over time."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

# A later sample is used only this far ahead, so that the last good point holds through a gap.
_LOOK_AHEAD = 0.025
_FIXATION_STEP = 0.01


@dataclass(frozen=True, eq=False)
class Gaze:
    """A recording of gaze, from `read_gaze`.

    Attributes:
        seconds: float64 `[N]`, in order, from the first sample.
        points: float32 `[N, 2]`, as (x, y) in pixels from the top left. Where a sample is not
            valid, this is the last good point, or before there is any, the first.
        valid: bool `[N]`, false in and around blinks and other losses.
        start: The tracker's clock at the first sample, in seconds, exactly.
        offset: How many seconds into its video the first sample lies, or None if that takes the
            recording's file of frame times.
        durations: float64 `[N]` in seconds, if the file lists fixations rather than samples.
    """

    seconds: Tensor
    points: Tensor
    valid: Tensor
    start: Fraction = Fraction(0)
    offset: float | None = 0.0
    durations: Tensor | None = None

    @property
    def duration(self) -> float:
        """The seconds from the first sample to the end of the last."""
        return float(self.seconds[-1] + (0 if self.durations is None else self.durations[-1]))

    def at(self, seconds: ArrayLike | Tensor) -> Tensor:
        """Look up where the gaze was at some times.

        Each point is the nearest sample: a mean across a saccade would be a place never looked at.
        Through a gap, and beyond either end, the point holds.

        Args:
            seconds: A number or times `[...]`, which count from the first sample.

        Returns:
            float32 `[..., 2]`, as (x, y) in pixels.
        """
        return self.points[self._index_at(torch.as_tensor(seconds, dtype=torch.float64))]

    def _index_at(self, seconds: Tensor) -> Tensor:
        later = torch.searchsorted(self.seconds, seconds.contiguous(), right=True)
        earlier, later = (later - 1).clamp(min=0), later.clamp(max=len(self.seconds) - 1)
        if self.durations is not None:
            return earlier
        reach = (seconds - self.seconds[earlier]).clamp(max=_LOOK_AHEAD)
        return torch.where(self.seconds[later] - seconds < reach, later, earlier)

    def fixations(self, radius: float = 40.0, least_seconds: float = 0.08) -> Tensor:
        """Find the places where the gaze rested. A file of fixations gives its own.

        Args:
            radius: A fixation ends when the gaze is this many pixels from its mean so far. About a
                degree of visual angle is usual.
            least_seconds: Shorter stays are left out.

        Returns:
            Their centres `[K, 2]` in order, as (x, y) in pixels. There may be none.
        """
        if self.durations is not None:
            return self.points[self.valid]
        stays: list[tuple[complex, float]] = []  # each one's mean point, and its seconds
        for point, seconds in self._thinned():
            mean, total = stays[-1] if stays else (0j, 0.0)
            if stays and abs(point - mean) <= radius:
                stays[-1] = mean + (point - mean) * seconds / (total + seconds), total + seconds
            else:
                stays.append((point, seconds))
        centres = [mean for mean, total in stays if total >= least_seconds - 1e-9]
        return torch.tensor([(centre.real, centre.imag) for centre in centres]).reshape(-1, 2)

    def _thinned(self) -> Iterator[tuple[complex, float]]:
        """Valid points, 100 a second at most, each with the seconds for which it stands."""
        seconds = self.seconds.numpy()
        kept = np.unique(np.floor(seconds / _FIXATION_STEP + 1e-6), return_index=True)[1]
        steps = np.diff(seconds[kept])
        usual = np.median(steps) if len(steps) else 1.0
        spans = np.append(steps, usual).clip(max=2 * usual)  # A gap is no part of a fixation.
        valid, points = self.valid.numpy()[kept], self.points.numpy()[kept] @ np.array([1, 1j])
        return zip(points[valid].tolist(), spans[valid].tolist(), strict=True)
