"""The results in an output folder, and which of them still stand."""

from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np

from .results import OWN_ATTACK_VERSION, SUFFIX, Result, current_versions, group_by


def load_results(folder: str | Path, superseded: bool = False) -> list[Result]:
    """Read the finished results in an output folder.

    Args:
        folder: The `output` of `evaluate`.
        superseded: Also return those whose model, images or attack have changed since, or that
            were made with a measure that has since been fixed.

    Raises:
        ValueError: Naming a file that is damaged, or from a later release.
    """
    results = [Result.load(file) for file in result_files(folder)]
    left_out = {} if superseded else why_superseded(results)
    return [result for result in results if result not in left_out]


def result_files(folder: str | Path) -> list[Path]:
    files = sorted(Path(folder).expanduser().iterdir())
    return [file for file in files if file.name.endswith(SUFFIX) and file.name[0] != "."]


def why_superseded(results: Sequence[Result]) -> dict[Result, str]:
    """The results that no longer describe the model and images that they name, with the reasons.

    Only the newest state counts, so undoing a change brings back the results from before it.
    """
    oldest_first = sorted((r for r in results if r.finished), key=lambda r: r.finished)
    models = {_named(r.model): r.model["digest"] for r in oldest_first}
    either = [about for r in oldest_first for about in (r.model, r.surrogate) if about]
    surrogates = {_named(about): about["digest"] for about in either}
    names = {result.model["name"] for result in oldest_first}
    attacks = {_attack(r): r.versions.get(OWN_ATTACK_VERSION) for r in oldest_first}
    sources = group_by(oldest_first[::-1], _source)
    changed = {result for same in sources for result in _outdated(same)}
    # A corrupted copy changes with its clean image.
    changed_originals = {_originals(r) for r in changed if not r.protocol.corruption}

    reasons = {}
    for result in results:
        today = current_versions(result.protocol)
        if any(result.versions.get(name, 1) < version for name, version in today.items()):
            reasons[result] = "a measure has been fixed since"
        elif not result.finished:
            if result.model["name"] in names:
                reasons[result] = "version 0.2 made it, so the model may have changed since"
        elif models[_named(result.model)] != result.model["digest"]:
            reasons[result] = "the model has changed since"
        elif (source := result.surrogate) and surrogates[_named(source)] != source["digest"]:
            reasons[result] = "the surrogate has changed since"
        elif attacks[_attack(result)] != result.versions.get(OWN_ATTACK_VERSION):
            reasons[result] = "your attack has changed since"
        elif result in changed or (
            result.protocol.corruption and _originals(result) in changed_originals
        ):
            reasons[result] = "the images have changed since"
    return reasons


def _named(about: dict) -> Hashable:
    """Equal for the successive models of one name."""
    return about["name"], about["lineage"]


def _attack(result: Result) -> Hashable:
    """Equal for results in which one name should stand for one attack."""
    return result.protocol.attack, result.data["path"]


def _originals(result: Result) -> Hashable:
    return _named(result.model), result.data["path"], result.data["clean_digest"]


def _source(result: Result) -> Hashable:
    """Equal for results in which an id should stand for the same image and label."""
    data, protocol = result.data, result.protocol
    if not data.get("stored"):  # Other images may come under its path, so only labels can change.
        return _named(result.model), data["path"], data["digest"]
    source = _named(result.model), data["path"], data["part"]
    if not protocol.corruption:
        return source
    made = data["corruptions"], result.model["size"], protocol.seed
    return source, protocol.corruption, protocol.severity, made


def _outdated(newest_first: list[Result]) -> Iterator[Result]:
    """Those that have another image or label under some id than was last seen there."""
    count = 1 + max(int(result.records["id"].max()) for result in newest_first)
    latest, seen = np.zeros((count, 2), np.int64), np.zeros(count, bool)
    for result in newest_first:
        ids = result.records["id"]
        found = np.column_stack([result.records["digest"], result.records["label"]])
        new = ~seen[ids]
        latest[ids[new]], seen[ids] = found[new], True
        if (latest[ids] != found).any():
            yield result
