"""The results in an output folder, and which of them still stand."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .results import SUFFIX, Result, current_versions


def load_results(folder: str | Path, superseded: bool = False) -> list[Result]:
    """Read the finished results in an output folder.

    Args:
        folder: The `output` of `evaluate`.
        superseded: Also return those whose model or images have changed since, or that were made
            with a measure that has since been fixed.

    Raises:
        ValueError: Naming a file that is damaged, or from a later release.
    """
    files = sorted(Path(folder).expanduser().iterdir())
    results = [Result.load(f) for f in files if f.name.endswith(SUFFIX) and f.name[0] != "."]
    return [result for result in results if superseded or not why_superseded(result, results)]


def why_superseded(result: Result, others: Sequence[Result]) -> str | None:
    """Why `result` no longer describes the model and the images that it names, if it does not."""
    today = current_versions(result.protocol)
    if any(result.versions.get(name, 1) < version for name, version in today.items()):
        return "a measure has been fixed since"
    for later in others:
        if later.finished <= result.finished:
            continue
        if _is_replaced(result.model, later.model):
            return "the model has changed since"
        if result.surrogate and _is_replaced(result.surrogate, later.surrogate or later.model):
            return "the surrogate has changed since"
        if later.model["name"] == result.model["name"] and _has_other_images(result, later):
            return "the images have changed since"
    return None


def _is_replaced(model: dict, later: dict) -> bool:
    lineage = model.get("lineage", later.get("lineage"))  # Formats 1 and 2 have none.
    same_name = model["name"] == later["name"] and lineage == later.get("lineage")
    return same_name and model["digest"] != later["digest"]


def _has_other_images(result: Result, later: Result) -> bool:
    """Whether both read one path, and found different images or labels under some id."""
    sources = [
        (r.data["path"], r.data.get("corruptions"), r.protocol.corruption, r.protocol.severity)
        for r in (result, later)
    ]
    comparable = "digest" in result.records and result.protocol.seed == later.protocol.seed
    if sources[0] != sources[1] or not comparable or not result.data.get("stored"):
        return False
    _, ours, theirs = np.intersect1d(result.records["id"], later.records["id"], return_indices=True)
    return any(
        (result.records[name][ours] != later.records[name][theirs]).any()
        for name in ("digest", "label")
    )
