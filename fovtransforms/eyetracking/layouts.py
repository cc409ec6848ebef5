"""The columns in each tracker's tables, as patterns of their plain names."""

import re
from typing import NamedTuple

from .recording import Clock, Origin, Units


class Layout(NamedTuple):
    """What a kind of table calls things. Only the time and one eye need be there.

    Attributes:
        eyes: For each eye: x, y, and a column that is true in blinks.
        duration: Of fixations, in milliseconds, if those are the rows.
        time_unit: If the time's name has none.
    """

    time: str
    eyes: tuple[tuple[str, str, str], ...]
    clock: Clock
    units: Units | None = "pixels"
    origin: Origin | None = "top-left"
    time_unit: str | None = None
    duration: str = ""


def _one_eye(pattern: str, blink: str = "blink( id)?") -> tuple[tuple[str, str, str]]:
    return ((pattern.replace("X", "x"), pattern.replace("X", "y"), blink),)


def _two_eyes(pattern: str, blink: str) -> tuple[tuple[str, str, str], ...]:
    eyes = (_one_eye(pattern.replace("EYE", e), blink.replace("EYE", e)) for e in ("left", "right"))
    return sum(eyes, ())


_TOBII_TIME = "recording timestamp( .s)?"
_ANY_TIME = "(gaze )?(t|time ?(stamps?)?|seconds)( in)?( .?s| m?secs?| (milli|micro)?seconds)?"
_ANY_UNIT = "( px| pix| pixels?| norm| normali[sz]ed| deg| degrees| percent)?"
_CORE = Layout("gaze timestamp", _one_eye("norm pos X"), "device", "fractions", "bottom-left", "s")
_FIX_REPORT = Layout(
    "current fix start",
    _one_eye("current fix X"),
    "video",
    time_unit="ms",
    duration="current fix duration",
)

LAYOUTS = [
    # Pupil Neon: gaze, gaze on a surface, and fixations
    Layout("timestamp ns", _one_eye("gaze X px"), "device"),
    Layout("timestamp ns", _one_eye("gaze position on surface X .*"), "device", "fractions"),
    Layout("start timestamp ns", _one_eye("fixation X px"), "device", duration="duration ms"),
    # Pupil Core: gaze and fixations
    _CORE,
    _CORE._replace(time="start timestamp", duration="duration"),
    # Tobii Pro Lab: on the screen, of either eye, and on the stimulus
    Layout(_TOBII_TIME, _one_eye("gaze point X( dacs| mcs)?( px)?"), "video"),
    Layout(_TOBII_TIME, _two_eyes("gaze point EYE X( dacs px)?", ""), "video"),
    Layout(_TOBII_TIME, _one_eye("gaze point X mcs ?norm"), "video", "fractions"),
    # EyeLink Data Viewer: samples, and fixations with and without their times
    Layout("timestamp", _two_eyes("EYE gaze X", "EYE in blink"), "trial", time_unit="ms"),
    _FIX_REPORT,
    _FIX_REPORT._replace(time=_FIX_REPORT.duration),
    # Any table of time, x and y
    Layout(_ANY_TIME, _one_eye(f"((gaze|eye|pos|position) ?)?X{_ANY_UNIT}"), "video", None, None),
]


def named_layout(time: str, x: str, y: str) -> Layout:
    """The layout of columns with these plain names."""
    eye = re.escape(x), re.escape(y), "blink( id)?"
    return Layout(re.escape(time), (eye,), "video", None, None)


def find_all(names: list[str], pattern: str) -> list[int]:
    return [at for at, name in enumerate(names) if name and re.fullmatch(pattern, name)]


def find_eyes(names: list[str], layout: Layout) -> list[tuple[int, int, list[int]]]:
    """The positions of each eye's columns, or nothing if the table has another layout."""
    if not find_all(names, layout.time):
        return []
    found = ([find_all(names, pattern) for pattern in eye] for eye in layout.eyes)
    return [(x[0], y[0], blinks) for x, y, blinks in found if x and y]
