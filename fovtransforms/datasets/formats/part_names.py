"""What the names of files say: which part they hold, and whether one of a series is missing."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from ..errors import DataError
from ..samples import Part

PARTS: dict[str, Part] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_NUMBERED = re.compile(r"(?P<start>.*?)(?P<number>\d+)(?P<end>(?:-of-(?P<count>\d+).*)|\D*)")
# Some tools name a shard after its first sample, and so count in hundreds or more.
_LARGEST_STEP = 99


def part_of(name: str) -> Part | None:
    """The part in a file's name, such as `imagenet-train-0001.tar` or `val_400.ffcv`."""
    words = re.findall("[a-z]+", name.lower())
    return next((PARTS[word] for word in reversed(words) if word in PARTS), None)


def part_of_folder(name: str) -> Part | None:
    """The part that a folder's whole name is. A `steam_train` is a class."""
    return PARTS.get(name.lower().removeprefix("ilsvrc2012_img_"))


def require_no_gap(names: Iterable[str], where: object) -> None:
    """Raise a `DataError` if the numbering of these shards shows that one is missing."""
    series = defaultdict(list)
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        series[match["start"], match["end"], int(match["count"] or 0)].append(match["number"])
    for (start, end, count), texts in series.items():
        numbers = sorted(map(int, texts))
        if count:
            first = 1 if numbers[-1] == count else 0
            numbers = [first - 1, *numbers, first + count]
        elif all(after - before > _LARGEST_STEP for before, after in pairwise(numbers)):
            continue
        for before, after in pairwise(numbers):
            if after - before > 1:
                number = str(before + 1).zfill(min(map(len, texts)))
                raise missing_shard(f"{start}{number}{end}", where)


def missing_shard(name: str, where: object) -> DataError:
    return DataError(
        f"The shard {name} is missing from {where}. To read some shards alone, name them with a "
        "pattern such as train-{000..003}.tar."
    )
