"""Recordings that are tables with a header."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .columns import Columns, Header, Labels, find_header, plain_name, read_columns
from .layouts import LAYOUTS, Layout, find_all, find_eyes, named_layout
from .recording import Recording, Units, choose_trial, mean_of_eyes, option

_LEAST_CONFIDENCE = 0.6  # as Pupil Labs advise
_TRUTH = {
    **dict.fromkeys(["true", "t", "yes", "y", "valid", "blink"], True),
    **dict.fromkeys(["false", "f", "no", "n", "invalid", "", ".", "-", "na", "n/a", "none"], False),
}
_GOOD = "worn|valid|gaze detected .*"
_STIMULUS = "presented stimulus name"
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
    """Read a table of a known layout, or with these `columns` of time, x and y."""
    header, layout = _find_layout(path, columns)
    names = header.names
    time, eyes = find_all(names, layout.time)[0], find_eyes(names, layout)
    if layout.units is None:  # A tracker's own names leave no doubt.
        _refuse_rivals(header, layout)
    numeric = [at for eye in eyes for at in eye[:2]] + find_all(names, "confidence")
    durations = find_all(names, layout.duration)
    blinks = [at for eye in eyes for at in eye[2]]
    flags = blinks + find_all(names, "|".join([_GOOD, "sensor", *_SCREEN, *_MEDIA]))
    table = read_columns(path, header, time, numeric + durations, flags, find_all(names, _TRIAL))

    stimuli = _labels(table, _STIMULUS)
    rows = _rows_of_trial(_labels(table, _TRIAL), len(table.times), trial, bool(stimuli))
    for sensor in _labels(table, "sensor"):
        if (tracker := sensor.among("eye tracker")).any():  # Tobii's mouse has rows too.
            rows &= tracker
    if not rows.any():
        raise ValueError("it has no samples")
    times = table.times[rows]
    if durations == [time]:  # Each fixation starts as the last one ends.
        times = times.cumsum() - times

    x_name = names[eyes[0][0]]
    recording = Recording(
        times,
        _points(table, eyes).compress(rows, axis=0),
        time_unit_in(names[time]) or layout.time_unit,
        layout.units or _units_in(x_name),
        layout.origin,
        layout.clock,
    )
    if durations:
        recording.durations = np.nan_to_num(table.numbers[durations[0]][rows]) / 1000
    if stimuli and not stimuli[0].among("")[rows].any():
        recording.clock = "trial"
    if "mcs" not in x_name:  # Tobii's name for coordinates on the stimulus
        if size := _constants(table, _SCREEN, rows):
            recording.screen = size[0], size[1]
        if place := _constants(table, _MEDIA, rows):
            left, top, width, height = place
            recording.box = left, top, left + width, top + height
    return recording


def _find_layout(path: Path, columns: Sequence[str] | None) -> tuple[Header, Layout]:
    layouts, wanted = LAYOUTS, f"a time, x and y under known names; give {option('columns')}"
    if columns is not None:
        layouts, wanted = [named_layout(*map(plain_name, columns))], f"all of {', '.join(columns)}"

    def layout_of(names: list[str]) -> Layout | None:
        return next((layout for layout in layouts if find_eyes(names, layout)), None)

    return find_header(path, layout_of, wanted)


def _refuse_rivals(header: Header, layout: Layout) -> None:
    """Of `x` and `gaze_x`, say, one may be a target's or the mouse's."""
    for pattern in (layout.time, *layout.eyes[0][:2]):
        if len(found := find_all(header.names, pattern)) > 1:
            listed = " or ".join(repr(header.cells[at]) for at in found)
            raise ValueError(f"the gaze may be under {listed}; give {option('columns')}")


def _labels(table: Columns, pattern: str) -> list[Labels]:
    return [table.labels[at] for at in find_all(table.names, pattern)]


def _points(table: Columns, eyes: list[tuple[int, int, list[int]]]) -> np.ndarray:
    """`[N, 2]`, NaN where the tracker does not vouch for them."""
    of_eyes = []
    for x, y, blinks in eyes:
        of_eyes.append(np.stack([table.numbers[x], table.numbers[y]], 1))
        for at in blinks:
            of_eyes[-1][_is_true(table, at)] = np.nan
    points = mean_of_eyes(of_eyes)
    for at in find_all(table.names, _GOOD):
        points[~_is_true(table, at)] = np.nan
    for at in find_all(table.names, "confidence"):
        full = np.nanmax(table.numbers[at], initial=1)  # Some tables count to 100.
        points[~(table.numbers[at] >= _LEAST_CONFIDENCE * full)] = np.nan
    return points


def _is_true(table: Columns, at: int) -> np.ndarray:
    """The rows in which a column has a word for yes, or a positive number such as a blink's id."""

    def truth(text: str) -> bool:
        if text.casefold() in _TRUTH:
            return _TRUTH[text.casefold()]
        try:
            return float(text.replace(",", ".")) > 0
        except ValueError:
            raise ValueError(
                f"under {table.names[at]!r}, {text!r} is neither true nor false; use 1 and 0"
            ) from None

    codes, values = table.labels[at]
    return np.array(list(map(truth, values)), bool)[codes]


def _units_in(name: str) -> Units | None:
    last = name.split()[-1]
    if last in ("deg", "degrees", "rad", "rads", "mm", "cm", "percent"):
        raise ValueError(f"{name!r} is not in pixels or fractions of the image; convert it first")
    return "pixels" if last.startswith(("px", "pix")) else "fractions" if "norm" in name else None


def _rows_of_trial(
    columns: list[Labels], count: int, trial: str | int | None, has_stimuli: bool
) -> np.ndarray:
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
    if len(names) == 1 and trial is None and not has_stimuli:
        return np.ones(count, bool)
    lengths = np.diff(starts, append=count)
    if not has_stimuli and all(
        length == 1 for run, length in zip(runs, lengths, strict=True) if run
    ):
        for place in range(1, len(runs)):  # as in merged cells
            runs[place] = runs[place] or runs[place - 1]
    chosen = names[choose_trial(names, trial)]
    return np.repeat([name == chosen for name in runs], lengths)


def _constants(table: Columns, patterns: list[str], rows: np.ndarray) -> list[float]:
    """These columns' numbers in the middle of the trial, or nothing unless all have one."""
    middle = np.flatnonzero(rows)[rows.sum() // 2]
    columns = [column for pattern in patterns for column in _labels(table, pattern)[:1]]
    texts = [column.values[column.codes[middle]] for column in columns]
    numbers = [float(text.replace(",", ".")) for text in texts if text]
    return numbers if len(numbers) == len(patterns) else []
