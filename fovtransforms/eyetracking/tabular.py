"""Recordings that are tables with a header."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .layouts import FALSE, LAYOUTS, find_all, find_eyes, named_layout
from .recording import Recording, Units, choose_trial, mean_of_eyes, option
from .table import Labels, find_header, plain_name, read_columns

_LEAST_CONFIDENCE = 0.6  # as Pupil Labs advise
_TRIAL = (
    "recording (id|name|session label)|(participant|subject)( id| name)?|trial( id| index| number)?"
    "|(presented )?stimulus( name)?"
)
_CALIBRATION = "eyetracker calibration"  # which Tobii lists as a stimulus
_SCREEN = [f"recording resolution {side}( px)?" for side in ("height", "width")]
_MEDIA = [
    f"presented media {part}( .*)?" for part in ("position x", "position y", "width", "height")
]
_TIME_UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "seconds"], "s"),
    **dict.fromkeys(["ms", "msec", "msecs", "milliseconds"], "ms"),
    **{"us": "us", "microseconds": "us", "ns": "ns"},
}


def time_unit_in(name: str) -> str | None:
    """The unit that a plain name ends with."""
    return _TIME_UNITS.get(name.split()[-1])


def read_table(path: Path, columns: Sequence[str] | None, trial: str | int | None) -> Recording:
    layouts = LAYOUTS if columns is None else [named_layout(*map(plain_name, columns))]
    header = find_header(
        path,
        lambda names: any(find_eyes(names, layout) for layout in layouts),
        f"a time, x and y under known names; give {option('columns')}"
        if columns is None
        else f"all of {', '.join(columns)}",
    )
    names = header.names
    layout = next(layout for layout in layouts if find_eyes(names, layout))
    time, eyes = find_all(names, layout.time)[0], find_eyes(names, layout)
    confidences, durations = find_all(names, "confidence"), find_all(names, layout.duration)
    good, sensors, trials = (find_all(names, name) for name in (layout.good, "sensor", _TRIAL))
    screen, media = (
        [at for name in part for at in find_all(names, name)] for part in (_SCREEN, _MEDIA)
    )
    blinks = [at for eye in eyes for at in eye[2]]
    times, numbers, labels = read_columns(
        path,
        header,
        time,
        [*(at for eye in eyes for at in eye[:2]), *confidences, *durations],
        [*good, *blinks, *sensors, *trials, *screen, *media],
    )

    points = mean_of_eyes([_eye(numbers, labels, *eye) for eye in eyes])
    for at in good:
        points[labels[at].among(*FALSE)] = np.nan
    for at in confidences:
        points[~(numbers[at] >= _LEAST_CONFIDENCE)] = np.nan
    rows = _rows_of_trial([labels[at] for at in trials], len(times), trial)
    for at in sensors:
        if (tracker := labels[at].among("eye tracker")).any():  # Tobii's mouse has rows too.
            rows &= tracker
    if not rows.any():
        raise ValueError("it has no samples")

    times = times[rows]
    if durations == [time]:  # Each fixation starts as the last one ends.
        times = times.cumsum() - times
    stimuli = [labels[at] for at in find_all(names, "presented stimulus name")]
    is_stimulus = any(not stimulus.among("")[rows].any() for stimulus in stimuli)
    units = layout.units or _units_in(names[eyes[0][0]])
    place = _constants([labels[at] for at in media], rows) if units == "pixels" else []
    size = _constants([labels[at] for at in screen], rows) if units == "pixels" else []
    return Recording(
        times,
        points[rows],
        time_unit_in(names[time]) or layout.time_unit,
        units,
        layout.origin,
        clock="trial" if is_stimulus else layout.clock,
        screen=(size[0], size[1]) if len(size) == 2 else None,
        box=[*place[:2], place[0] + place[2], place[1] + place[3]] if len(place) == 4 else None,
        durations=np.nan_to_num(numbers[durations[0]][rows]) / 1000 if durations else None,
    )


def _eye(
    numbers: dict[int, np.ndarray], labels: dict[int, Labels], x: int, y: int, blinks: list[int]
) -> np.ndarray:
    points = np.stack([numbers[x], numbers[y]], 1)
    for at in blinks:
        points[~labels[at].among(*FALSE)] = np.nan
    return points


def _units_in(name: str) -> Units | None:
    last = name.split()[-1]
    if last in ("deg", "degrees", "rad", "rads", "mm", "cm"):
        raise ValueError(f"{name!r} is not in pixels or fractions of the image; convert it first")
    return "pixels" if last.startswith(("px", "pix")) else "fractions" if "norm" in name else None


def _rows_of_trial(columns: list[Labels], count: int, trial: str | int | None) -> np.ndarray:
    """A trial is named by the columns that vary. Rows between trials, with no name, are in none."""
    varying = [column for column in columns if len(column.values) > 1] or columns[-1:]
    if not varying:
        if trial is not None:
            raise ValueError(f"it has no column of trials; leave out {option('trial')}")
        return np.ones(count, bool)
    changes = np.any([column.codes[1:] != column.codes[:-1] for column in varying], 0)
    starts = np.flatnonzero(np.r_[True, changes])
    keys = [[column.values[column.codes[start]] for column in varying] for start in starts]
    left_out = {"", _CALIBRATION}
    runs = ["" if left_out & set(map(str.casefold, key)) else "/".join(key) for key in keys]
    names = [name for name in dict.fromkeys(runs) if name] or [""]
    chosen = names[choose_trial(names, trial)]
    return np.repeat([name == chosen for name in runs], np.diff(starts, append=count))


def _constants(columns: list[Labels], rows: np.ndarray) -> list[float]:
    """Each column's number in the middle of the trial, or nothing if one is empty."""
    (positions,) = rows.nonzero()
    texts = [column.values[column.codes[positions[len(positions) // 2]]] for column in columns]
    return [float(text.replace(",", ".")) for text in texts] if all(texts) else []
