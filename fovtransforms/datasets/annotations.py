"""Boxes and fixations, and how they follow an image through crops and warps."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

COORDINATES = {"boxes": 4, "fixations": 2}


def update_counts(counts: dict[str, int], record: Mapping[str, Any]) -> None:
    """Keep in `counts` the most boxes and fixations that any record has."""
    for field in COORDINATES:
        if isinstance(rows := record.get(field), list):
            counts[field] = max(counts.get(field, 0), len(rows))


def coordinates(record: Mapping[str, Any], field: str) -> np.ndarray:
    """A record's boxes `[K, 4]` or fixations `[K, 2]`, checked."""
    width = COORDINATES[field]
    rows = np.array(record.get(field) or np.empty((0, width)), dtype=np.float64)
    if rows.shape[1:] != (width,) or not np.isfinite(rows).all():
        raise ValueError(f'"{field}" must be a list of lists of {width} finite numbers')
    if field == "boxes" and (rows[:, 2:] < rows[:, :2]).any():
        raise ValueError("a box must be [x0, y0, x1, y1], with x0 <= x1 and y0 <= y1")
    return rows


def checked(entry: Any) -> dict[str, Any]:
    """An entry of annotations.json, with its size as numbers."""
    keys = [*COORDINATES, "size"]
    if not isinstance(entry, dict):
        raise ValueError(f"an entry must be an object, with some of the keys {keys}")
    if unknown := [key for key in entry if key not in keys]:
        raise ValueError(f"the key {unknown[0]!r} is not one of {keys}")
    for field in COORDINATES:
        coordinates(entry, field)
    if "size" not in entry:
        values = np.concatenate([coordinates(entry, field).ravel() for field in COORDINATES])
        if 0 < values.max(initial=0) <= 1:
            raise ValueError(
                'its coordinates lie within one pixel. For fractions, add "size": [1, 1]'
            )
        return entry
    size = np.array(entry["size"], dtype=np.float64)
    if size.shape != (2,) or not (np.isfinite(size) & (size > 0)).all():
        raise ValueError(f'"size" must be [width, height], both above 0, not {entry["size"]}')
    return entry | {"size": size.tolist()}


def move(rows: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Map points or boxes by a 3×3 matrix onto a canvas of `size` (height, width).

    A box becomes the hull of its corners, cut to the canvas. Points may land outside it.
    """
    if rows.shape[1] == COORDINATES["fixations"]:
        return rows @ matrix[:2, :2].T + matrix[:2, 2]
    corners = move(rows[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 2), matrix, size).reshape(-1, 4, 2)
    return np.hstack([corners.min(axis=1), corners.max(axis=1)]).clip(0, size[::-1] * 2)


def read_entries(file: Path) -> dict[str, Any]:
    """The unchecked entries of a JSON file, by the path of each one's image."""
    entries = json.loads(file.read_bytes(), object_pairs_hook=_without_repeats)
    if not isinstance(entries, dict):
        raise ValueError("it must be one object, whose keys are the images' paths")
    return entries


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object. Left to itself, `json` keeps only the last value of a repeated key."""
    if len(members := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"{key!r} is given more than once")
    return members
