"""A recording as its file has it, before units and origins are settled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

TimeUnit = Literal["s", "ms", "us", "ns"]
Units = Literal["pixels", "fractions"]
Origin = Literal["top-left", "bottom-left", "center-up", "center-down"]
Clock = Literal["video", "trial", "device"]

#: Nearly 14 hours at 1 kHz.
MAX_SAMPLES = 50_000_000


@dataclass
class Recording:
    """One trial. None stands for whatever the file does not say.

    Attributes:
        times: `[N]`, int64 if the file has whole numbers, so that nanoseconds stay exact.
        points: `[N, 2]`, NaN where the gaze is lost.
        clock: Whether the video starts at time 0, at the first sample, or at a time of its own;
            or else the seconds from its start to the first sample.
        screen: The (height, width) in pixels of the surface that the points are on.
        box: Where the stimulus was on that, as (left, top, right, bottom).
        durations: `[N]` in seconds, if the points are fixations.
    """

    times: np.ndarray
    points: np.ndarray
    time_unit: str | None
    units: Units | None
    origin: Origin | Literal["center"] | None
    clock: Clock | float
    screen: tuple[float, float] | None = None
    box: Sequence[float] | None = None
    durations: np.ndarray | None = None


def option(name: str) -> str:
    """An argument of `read_gaze` and its flag, for messages."""
    return f"{name} (--gaze-{name.replace('_', '-')})"


def mean_of_eyes(eyes: Sequence[np.ndarray]) -> np.ndarray:
    """The mean of one or two eyes' points `[N, 2]`, or one eye's while the other is lost."""
    first, last = eyes[0], eyes[-1]
    if len(eyes) == 1:
        return first
    return (np.where(np.isnan(first), last, first) + np.where(np.isnan(last), first, last)) / 2


def choose_trial(names: Sequence[str], trial: str | int | None) -> int:
    """The position of `trial` among `names`. None will do if there is only one."""
    if trial is None and len(names) == 1:
        return 0
    for spelling in (str, str.casefold):
        if spelling(str(trial)) in (spelled := list(map(spelling, names))) and trial is not None:
            return spelled.index(spelling(str(trial)))
    listed = ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")
    problem = f"it has {len(names)} trials" if trial is None else f"it has no trial {trial!r}"
    raise ValueError(f"{problem}; give {option('trial')} as one of {listed}")
