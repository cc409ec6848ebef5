"""Reads `--gaze`, and lines it up with a video."""

import math
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from torch import Tensor

from ..eyetracking import Gaze, read_frame_times, read_gaze

if TYPE_CHECKING:  # A picture needs no PyAV.
    from ..io.video_reader import VideoReader

_OF_READING = "trial", "box", "screen", "columns", "time_unit", "units", "origin"
_PUPIL_FRAME_TIMES = "world_timestamps.csv"

#: From a frame's number, and its seconds since the first, to the point that was looked at
Track = Callable[[int, float], Tensor]


def refuse_idle_options(options: Namespace) -> None:
    names = [*(f"gaze_{name}" for name in _OF_READING), "gaze_offset", "frame_times"]
    for name in names if options.gaze is None else ():
        if getattr(options, name, None) is not None:
            raise ValueError(f"--{name.replace('_', '-')} needs --gaze")


def read(options: Namespace, size: tuple[int, int]) -> Gaze:
    hints = {name: getattr(options, f"gaze_{name}") for name in _OF_READING}
    try:
        return read_gaze(options.gaze, size, **hints)
    except OSError as error:
        raise ValueError(f"{options.gaze}: {error.strerror}") from None


def line_up(options: Namespace, gaze: Gaze, video: "VideoReader") -> Track:
    """The gaze in each frame of the video.

    Raises:
        ValueError: If the two cannot be lined up, or do not overlap.
    """
    offset = gaze.offset if options.gaze_offset is None else options.gaze_offset
    if offset is not None and options.frame_times is None:
        advice = "give --gaze-offset, as 0 if they start together, or see to --gaze-time-unit"
        _check_overlap(offset, gaze.duration, video.seconds or math.inf, advice)
        return lambda _, time: gaze.at(time - offset)

    file = options.frame_times or options.gaze.with_name(_PUPIL_FRAME_TIMES)
    if not file.is_file():
        raise ValueError(
            f"the gaze is on the tracker's clock, and there is no {file}; give --frame-times, or "
            "--gaze-offset, as 0 if the gaze and the video start together"
        )
    times = read_frame_times(file, gaze)
    advice = "give the --frame-times of this video, or else --gaze-offset"
    mismatch = f"{file} has {len(times)} times, but the video has {{}} frames; {advice}"
    if (frames := video.count_frames()) != len(times):
        raise ValueError(mismatch.replace("{}", str(frames)))
    _check_overlap(-float(times[0]), gaze.duration, float(times[-1] - times[0]), advice)
    points = gaze.at(times)

    def track(number: int, _: float) -> Tensor:
        if number >= len(points):
            raise ValueError(mismatch.replace("{}", "more"))
        return points[number]

    return track


def _check_overlap(start: float, duration: float, video: float, advice: str) -> None:
    end = start + duration
    spans = f"the gaze runs from {start:.2f} to {end:.2f} s, and the video from 0 to {video:.2f} s"
    if start > video or end < 0:
        raise ValueError(f"they do not overlap in time: {spans}; {advice}")
    if min(end, video) - max(start, 0) < 0.9 * video - 0.1:
        held = "beyond its ends the gaze holds still, and --gaze-offset moves it"
        print(f"fovtransforms: {spans}; {held}", file=sys.stderr)
