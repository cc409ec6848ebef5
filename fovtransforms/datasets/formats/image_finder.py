"""Finding the files that a table names, though it was written on another system."""

import os
import posixpath
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ..class_names import composed
from .folder import is_image, list_folder

_ABSOLUTE = re.compile("/|[A-Za-z]:/")


class ImageFinder:
    """Forgives backslashes, letter case, a missing suffix, and another machine's folders.

    Attributes:
        root: The table's folder, from which the names that it returns count.
    """

    def __init__(self, table: Path) -> None:
        self.table, self.root = table, table.parent
        self.start = ""  # the folder in `root` that the table's paths count from
        self._entries = cache(self._list)

    def settle(self, paths: Sequence[str]) -> bool:
        """Choose the folder that has these images. False if none has any."""
        if any(self._locate(path, "") for path in paths):
            return True
        own = (path for path in paths if re.split(r"[/\\]", path)[0] == self.root.name)
        if any(self._locate(path, "..") for path in own):  # written from the folder above
            self.start = ".."
            return True
        starts = list_folder(self.root)[0]
        starts += [f"{start}/{start}" for start in starts if (self.root / start / start).is_dir()]
        counts = {start: sum(bool(self._locate(p, start)) for p in paths) for start in starts}
        found = [start for start in starts if counts[start] == max(counts.values()) > 0]
        # train.csv and test.csv may both count from 0, in train_images/ and test_images/.
        found = [start for start in found if self.table.stem.lower() in start.lower()] or found
        if len(found) > 1:
            raise ValueError(
                f"its images are in {found[0]} and in {found[1]}: add one to the paths"
            )
        self.start = found[0] if found else ""
        return bool(found)

    def find(self, path: str) -> str | None:
        """The name of an image's file. One that is missing keeps its name, to fail when read."""
        if name := self._locate(path, self.start):
            return name
        return posixpath.join(self.start, path.replace("\\", "/")) if is_image(path) else None

    def _locate(self, path: str, start: str) -> str | None:
        path = path.replace("\\", "/")
        steps = [step for step in path.split("/") if step not in ("", ".")]
        if not _ABSOLUTE.match(path):
            return self._walk(start, steps)
        if os.path.isfile(path):  # noqa: PTH113 (a million Paths take seconds)
            return path.removeprefix(f"{self.root}/")
        endings = (self._walk(start, steps[first:]) for first in range(len(steps)))
        return next(filter(None, endings), None)

    def _walk(self, name: str, steps: list[str]) -> str | None:
        for position, step in enumerate(steps, start=1):
            if step != "..":
                key = _spelling(step), position < len(steps)
                found = self._entries(name).get(key, [])
                if len(found) > 1:
                    found = [entry for entry in found if composed(entry) == composed(step)] or found
                if len(found) > 1:
                    raise ValueError(f"{step!r} could be {found[0]} or {found[1]}")
                if not found:
                    return None
                step = found[0]
            name = f"{name}/{step}" if name else step
        return name if steps else None

    def _list(self, folder: str) -> dict[tuple[str, bool], list[str]]:
        """What is in a folder, by each spelling of its name and whether it is a folder."""
        entries: dict[tuple[str, bool], list[str]] = {}
        with os.scandir(self.root / folder) as scan:
            for entry in scan:
                name, is_folder = entry.name, entry.is_dir()
                entries.setdefault((_spelling(name), is_folder), []).append(name)
                if not is_folder and is_image(name):
                    entries.setdefault((_spelling(name.rpartition(".")[0]), False), []).append(name)
        return entries


def _spelling(name: str) -> str:
    return composed(name).casefold()
