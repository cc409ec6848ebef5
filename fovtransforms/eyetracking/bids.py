"""Eye tracking in BIDS: a table with no header, described by JSON files beside or above it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from .columns import Header, plain_name, read_columns
from .recording import Recording, Units
from .tracker_tables import time_unit_in

_LEVELS = 4  # of folders: the data's kind, the session, the subject and the data set
_ORIGINS: dict[tuple[str, ...], Any] = {
    ("top", "left"): "top-left",
    ("bottom", "left"): "bottom-left",
    ("center", "center"): "center",
}


def is_bids(path: Path) -> bool:
    return path.name.lower().endswith(("_physio.tsv.gz", "_physio.tsv"))


def read_bids(path: Path) -> Recording:
    about = _sidecars(path, "physio")
    names = [plain_name(name) for name in about.get("Columns", [])]
    wanted = "timestamp", "x coordinate", "y coordinate"
    if not set(wanted) <= set(names):
        raise ValueError(
            "no _physio.json beside or above it has timestamp, x_coordinate and y_coordinate "
            "among its Columns"
        )
    if about.get("SampleCoordinateSystem") == "eye-in-head":
        raise ValueError("it records the eye in the head, not the gaze on a screen")
    time, x, y = map(names.index, wanted)
    _, times, numbers, _ = read_columns(path, Header(about["Columns"], "\t", 0), time, [x, y])
    time_unit, unit = (about.get(about["Columns"][at], {}).get("Units", "") for at in (time, x))
    if unit and not unit.lower().startswith(("pix", "px", "norm", "arbitrary")):
        raise ValueError(f"its gaze is in {unit}, not pixels or fractions; convert it first")
    units: Units | None = "pixels" if unit.lower().startswith("p") else None
    screen = _sidecars(path, "events").get("StimulusPresentation", {})
    resolution, origin = screen.get("ScreenResolution"), screen.get("ScreenOrigin", ["top", "left"])
    return Recording(
        times,
        np.stack([numbers[x], numbers[y]], 1),
        time_unit_in(plain_name(time_unit)) if time_unit else None,
        units,
        _ORIGINS.get(tuple(origin), "center"),
        clock=float(about.get("StartTime", 0)),
        screen=(resolution[1], resolution[0]) if isinstance(resolution, list) else None,
    )


def _sidecars(path: Path, suffix: str) -> dict[str, Any]:
    """The keys of every JSON file that applies to `path`. Nearer and more particular ones win."""
    entities = set(path.name.split("_")[:-1])
    merged: dict[str, Any] = {}
    for folder in reversed(path.absolute().parents[:_LEVELS]):
        for file in sorted(folder.glob(f"*{suffix}.json"), key=lambda file: len(file.name)):
            *own, kind = file.stem.split("_")
            if kind == suffix and set(own) <= entities:
                try:
                    merged |= json.loads(file.read_bytes())
                except (ValueError, TypeError) as error:
                    raise ValueError(f"cannot read {file}: {error}") from None
    return merged
