"""EyeLink's `.asc` files."""

import re
from itertools import product
from pathlib import Path

import numpy as np

from .columns import open_text
from .recording import MAX_SAMPLES, Recording, choose_trial, mean_of_eyes

_MOST_CHARACTERS = 70 * MAX_SAMPLES
_CHARACTERS_AT_ONCE = 250_000
_BLOCK = re.compile(r"\nSTART\s", re.IGNORECASE)
_KIND = re.compile(r"\nSAMPLES\s(.*)", re.IGNORECASE)
_SCREENS = [  # The first is the samples' own, and the second is meant for viewers.
    re.compile(rf"\nMSG\s.*?{name}_COORDS[\s=]+(\S+\s+\S+\s+\S+\s+\S+)", re.IGNORECASE)
    for name in ("GAZE", "DISPLAY")
]
_NOT_A_SAMPLE = re.compile(r"\n[^\d\n].*")


def read_eyelink(path: Path, trial: str | int | None) -> Recording:
    """A trial is a block of recording, from one START on, numbered from 1."""
    if path.stat().st_size > _MOST_CHARACTERS:
        raise ValueError(f"it is over the limit of {_MOST_CHARACTERS:,} bytes")
    with open_text(path) as file:
        parts = _BLOCK.split("\n" + file.read())
    if len(parts) == 1:
        raise ValueError("it has no START line, so it is no EyeLink recording")
    number = 1 + choose_trial([str(number) for number in range(1, len(parts))], trial)
    block = parts[number]
    if (kind := _KIND.search(block)) is None:
        raise ValueError("it has no samples; convert the .edf file again, with them")
    words = kind[1].upper().split()
    if "GAZE" not in words:
        raise ValueError("its samples are not in pixels; convert the .edf file again, as GAZE")

    eyes = [(1, 2), (4, 5)] if {"LEFT", "RIGHT"} <= set(words) else [(1, 2)]
    columns = [0, *(at for eye in eyes for at in eye)]
    samples = _samples(block, kind.end(), columns)
    times = samples[:, 0]
    # At 2 kHz, two samples may share each whole millisecond.
    times[1:] += 0.5 * (times[1:] == times[:-1])
    points = mean_of_eyes(np.hsplit(samples[:, 1:], len(eyes)))
    screen = None
    if edges := _screen_edges([*parts[:number], block[: kind.end()]]):
        left, top, right, bottom = edges
        # Some experiments give the last pixel, 1919, and others the size, 1920.
        height, width = abs(bottom - top), right - left
        screen = height + height % 2, width + width % 2
        points = (points - [left, top]) * [1, 1 if bottom > top else -1]
    return Recording(times, points, "ms", "pixels", "top-left", "trial", screen)


def _samples(block: str, start: int, columns: list[int]) -> np.ndarray:
    """These columns of the lines that are samples, from the line break at `start` on."""
    parts = []
    while start < len(block):
        end = block.find("\n", start + _CHARACTERS_AT_ONCE)
        end = len(block) if end < 0 else end
        text = _NOT_A_SAMPLE.sub("", block[start:end]).replace("\t", " ").replace(",", ".")
        # Twice, since neighbours share a space.
        lines = text.replace(" . ", " nan ").replace(" . ", " nan ").split("\n")
        if end == len(block) and len(lines[-1].split()) <= columns[-1] + 1:
            lines.pop()  # It is cut before the pupil's size.
        if any(lines):
            parts.append(np.loadtxt(lines, usecols=columns, comments=None, ndmin=2))
        start = end
    if not parts:
        raise ValueError("it has no samples")
    return np.concatenate(parts)


def _screen_edges(parts: list[str]) -> list[float]:
    """The latest left, top, right and bottom, in whatever coordinates the experiment chose."""
    for pattern, part in product(_SCREENS, reversed(parts)):
        if found := pattern.findall(part):
            return list(map(float, found[-1].replace(",", ".").split()))
    return []
