"""From a tracker's file to seconds, pixels and validity."""

import gzip
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from .._utils.checks import check_amount, check_choice
from .bids import is_bids, read_bids
from .columns import find_header, read_columns
from .coordinates import to_image
from .eyelink import read_eyelink
from .gaze import Gaze
from .layouts import find_all
from .recording import Clock, Origin, Recording, TimeUnit, Units, option
from .tracker_tables import read_table, time_unit_in

_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SHORTEST_STEP, _LONGEST_STEP = 0.0004, 2.0  # seconds between the samples of any recording
_IMPOSSIBLE_STEP = 0.00005
_FRAME_TIME = "(frame |world )?(time|timestamps?) (.?s|seconds)"


def read_gaze(
    path: str | os.PathLike,
    size: Sequence[int] | None = None,
    *,
    trial: str | int | None = None,
    box: Sequence[float] | None = None,
    screen: Sequence[int] | None = None,
    columns: Sequence[str] | None = None,
    time_unit: TimeUnit | None = None,
    units: Units | None = None,
    origin: Origin | None = None,
    blink_margin: float = 0.05,
) -> Gaze:
    """Read a recording from Pupil Neon or Core, Tobii Pro Lab, EyeLink or BIDS, or any table.

    Two eyes are averaged. The arguments after `size` are needed only where the file leaves doubt,
    and then the error names them.

    Args:
        path: A table of text, an `.asc` file, or BIDS's `_physio.tsv.gz`.
        size: The (height, width) of the image or video that was looked at. Without it, the points
            stay in pixels of the screen.
        trial: The trial's name or number, if the file has several.
        box: Where the image was on the screen, as (left, top, right, bottom) in its pixels.
        screen: The screen's (height, width), which `box` needs if the points are fractions or do
            not count from the top left, and the file does not say.
        columns: The names of the time, x and y, in a table of another layout.
        time_unit: "s", "ms", "us" or "ns".
        units: "pixels", or "fractions" of the width and height.
        origin: "top-left", "bottom-left", or the centre with y up or down: "center-up" and
            "center-down".
        blink_margin: The seconds before and after a loss, while the lid moves, that count as lost
            too. For a shorter loss, the margin is its length.

    Returns:
        The samples' times in seconds, their points in pixels, and which of them are valid.

    Raises:
        ValueError: With the file's name, if it is no recording, is ambiguous, has no valid
            sample, or has over 50 million.
        OSError: If it cannot be opened.
    """
    for name, value, choices in (
        ("time_unit", time_unit, TimeUnit),
        ("units", units, Units),
        ("origin", origin, Origin),
    ):
        if value is not None:
            check_choice(name, value, get_args(choices))
    check_amount("blink_margin", blink_margin)
    if columns is not None and (isinstance(columns, str) or len(columns) != 3):
        raise ValueError(f"{option('columns')} must name the time, x and y, not {columns!r}")
    if screen is not None and (np.shape(screen) != (2,) or not min(screen) > 0):
        raise ValueError(f"{option('screen')} must be a height and a width, not {screen!r}")
    with _naming(path := Path(path).expanduser()):
        if ".asc" in map(str.lower, path.suffixes[-2:]):
            recording = read_eyelink(path, trial)
        elif is_bids(path) and columns is None:
            recording = read_bids(path)
        else:
            recording = read_table(path, columns, trial)
        recording.time_unit = time_unit or recording.time_unit
        recording.units, recording.origin = units or recording.units, origin or recording.origin
        recording.screen = recording.screen if screen is None else (screen[0], screen[1])
        if box is not None or size is None:  # Without a size, points stay on the screen.
            recording.box = box
        return _to_gaze(recording, size, blink_margin)


def read_frame_times(path: str | os.PathLike, gaze: Gaze) -> Tensor:
    """Read when each frame of a scene video was taken, as in Pupil Labs' `world_timestamps.csv`.

    Args:
        path: Any table whose times are on the tracker's clock, under a name such as "time [ms]".
        gaze: The recording that goes with the video.

    Returns:
        float64 `[T]`, in seconds from the first sample of `gaze`, as `gaze.at` takes them.

    Raises:
        ValueError: With the file's name, if it has no such column.
        OSError: If it cannot be opened.
    """
    with _naming(path := Path(path).expanduser()):
        wanted = "a time with its unit, such as 'timestamp [ns]'"
        header, (at, *_) = find_header(path, lambda names: find_all(names, _FRAME_TIME), wanted)
        times = read_columns(path, header, at).times
        start, seconds = _from_the_first(times, _settle_unit(times, time_unit_in(header.names[at])))
        return torch.from_numpy(seconds + float(start - gaze.start))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path}: {error}") from None


def _to_gaze(recording: Recording, size: Sequence[int] | None, blink_margin: float) -> Gaze:
    times, points, durations = recording.times, recording.points, recording.durations
    x, y = points.T
    valid = np.isfinite(x) & np.isfinite(y)
    if recording.origin in (None, "top-left", "bottom-left"):
        valid &= (x != y) | ((x != 0) & (x != -1))  # Many trackers write these for a loss.
    if not valid.any():
        raise ValueError("it has no valid sample")
    points = to_image(recording, valid, size)
    if np.count_nonzero(np.diff(times)) + 1 < len(times) / 4:
        raise ValueError("most of its times are equal; a spreadsheet may have rounded them")
    unit = _settle_unit(times, recording.time_unit)
    if (steps := np.diff(times)).min(initial=0) < 0:
        if steps.min() < -0.1 * _TICKS_A_SECOND[unit]:
            at = steps.argmin()
            raise ValueError(
                f"its time goes back from {times[at]} to {times[at + 1]}; sort it, or mark its "
                f"trials in a column called trial and give {option('trial')}"
            )
        order = times.argsort(kind="stable")  # Two eyes' cameras take turns unevenly.
        times, points, valid = times[order], points[order], valid[order]
        durations = None if durations is None else durations[order]
    start, seconds = _from_the_first(times, unit)
    if durations is None:
        valid = _without_margins(valid, seconds, blink_margin)
    last_good = np.maximum.accumulate(np.where(valid, np.arange(len(valid)), valid.argmax()))
    return Gaze(
        torch.from_numpy(seconds),
        torch.from_numpy(points.astype(np.float32))[last_good],
        torch.from_numpy(valid),
        start,
        _offset_in_video(recording.clock, start),
        None if durations is None else torch.from_numpy(durations),
    )


def _offset_in_video(clock: Clock | float, start: Fraction) -> float | None:
    if isinstance(clock, str):
        return {"video": float(start), "trial": 0.0, "device": None}[clock]
    return clock


def _from_the_first(times: np.ndarray, unit: str) -> tuple[Fraction, np.ndarray]:
    """The first time in seconds, exactly, and the others from it."""
    ticks = _TICKS_A_SECOND[unit]
    return Fraction(times[0].item()) / ticks, (times - times[0]) / ticks


def _settle_unit(times: np.ndarray, stated: str | None) -> str:
    """The stated unit, or else the only one in which samples come as often as a tracker's do."""
    steps = np.diff(times)
    # Not the median: where two eyes have a row each, every other step is tiny.
    step = np.quantile(steps[steps > 0], 0.75) if (steps > 0).any() else 0
    if stated is not None:
        if 0 < step / _TICKS_A_SECOND[stated] < _IMPOSSIBLE_STEP:
            raise ValueError(
                f"its times step by {step:g} {stated}, which no tracker does; see to "
                f"{option('time_unit')}, and to any separators of thousands"
            )
        return stated
    fitting = [
        unit
        for unit, ticks in _TICKS_A_SECOND.items()
        if _SHORTEST_STEP <= step / ticks <= _LONGEST_STEP
    ]
    if len(fitting) != 1:
        raise ValueError(
            f"its times, which step by {step:g}, have no clear unit; give {option('time_unit')} "
            f"as {' or '.join(fitting or _TICKS_A_SECOND)}"
        )
    return fitting[0]


def _without_margins(valid: np.ndarray, seconds: np.ndarray, margin: float) -> np.ndarray:
    """`valid`, less the samples around each loss, unless that would leave none."""
    firsts, ends = np.flatnonzero(np.diff(valid, prepend=True, append=True)).reshape(-1, 2).T
    starts, stops = seconds[firsts], seconds[ends - 1]
    margins = np.minimum(stops - starts, margin) + 1e-9
    losses = np.zeros(len(valid) + 1, np.int32)
    np.add.at(losses, np.searchsorted(seconds, starts - margins), 1)
    np.add.at(losses, np.searchsorted(seconds, stops + margins), -1)
    narrowed = valid & (losses[:-1].cumsum() == 0)
    return narrowed if narrowed.any() else valid
