"""The lists of class names that come with numbered labels."""

from collections.abc import Callable, Sequence

from ..._utils.imagenet import imagenet_a_classes, imagenet_classes
from ..class_names import composed
from ..errors import reading

# clip-benchmark keeps classnames.txt above its parts' folders.
_FILES = "classes.txt", "../classes.txt", "classnames.txt", "../classnames.txt"


def listed_classes(read: Callable[[str], bytes | None], where: object = ".") -> list[str] | None:
    """The name of each label, if there is a list beside the shards in `where`.

    `read` is given a relative path, and returns None if nothing is there.
    """
    for file in _FILES:
        if (contents := read(file)) is not None:
            with reading(f"{where}/{file}"):
                return checked_classes(contents.decode("utf-8-sig").strip().splitlines())
    return None


def checked_classes(names: Sequence[str]) -> list[str]:
    """These names, each once; or WordNet ids, if they spell ImageNet's or ImageNet-A's classes."""
    names = [composed(name.strip()) for name in names]
    if wordnet_ids := _as_wordnet_ids(names):
        return wordnet_ids
    labels: dict[str, int] = {}
    for label, name in enumerate(names):
        if not name:
            raise ValueError(f"label {label} has a blank line: delete it, or give it a name")
        if labels.setdefault(name, label) != label:
            raise ValueError(f"labels {labels[name]} and {label} are both {name!r}: rename one")
    if not labels:
        raise ValueError("it names no classes")
    return names


def _as_wordnet_ids(names: Sequence[str]) -> list[str] | None:
    """Each publisher words the English names a little differently, but keeps their order."""
    known = (
        (imagenet_classes(), ("tench", "goldfish", "toilet")),
        (imagenet_a_classes(), ("stingray", "goldfinch", "acorn")),
    )
    for wordnet_ids, words in known:
        if len(names) == len(wordnet_ids):
            ends = zip(words, [*names[:2], names[-1]], strict=True)
            if all(word in name.lower() for word, name in ends):
                return wordnet_ids
    return None
