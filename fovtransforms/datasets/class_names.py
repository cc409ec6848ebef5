"""How classes are ordered, and matched between data and a model."""

import unicodedata
from collections.abc import Sequence

# Past ImageNet's classes, numbers that are mostly unused are years or codes rather than labels.
_SURELY_LABELS = 1000


def composed(name: str) -> str:
    """One spelling for accented letters, which macOS stores decomposed."""
    return unicodedata.normalize("NFC", name)


def numbers_in(names: Sequence[str]) -> list[int] | None:
    """The numbers that these names spell, if they all do and no two spell the same."""
    if not all(name.isdecimal() for name in names):
        return None
    numbers = [int(name) for name in names]
    return numbers if len(set(numbers)) == len(names) > 0 else None


def in_numeric_order(names: Sequence[str]) -> list[str]:
    """Put numbered classes each at its own number, and fill the gaps. Others stay as they are."""
    if not (numbers := numbers_in(names)):
        return list(names)
    named = dict(zip(numbers, names, strict=True))
    if max(numbers) >= max(_SURELY_LABELS, 2 * len(names)):
        return [named[number] for number in sorted(numbers)]
    return [named.get(number, str(number)) for number in range(max(numbers) + 1)]


def places_in(wanted: Sequence[str], own: Sequence[str]) -> list[int]:
    """Where each of the data's `own` classes stands among those `wanted`, or −1.

    Names match names, and "007" matches "7". Numbers stand for names only if there are as many:
    with fewer, they may count a subset, as ImageNet-A's 0 to 199 do.
    """
    index = {composed(name): place for place, name in enumerate(wanted)}
    if len(index) != len(wanted):
        raise ValueError("The list of classes has a name twice.")
    if numbers := numbers_in(own):
        if wanted_numbers := numbers_in(wanted):
            by_number = {number: place for place, number in enumerate(wanted_numbers)}
            return [by_number.get(number, -1) for number in numbers]
        if index.keys().isdisjoint(own) and sorted(numbers) == list(range(len(wanted))):
            return numbers
    return [index.get(composed(name), -1) for name in own]


def from_class_on(path: str, class_name: str) -> str:
    """An image's path from its class's folder on, if it lies in one."""
    steps = composed(path).split("/")
    return (
        "/".join(steps[steps.index(class_name) :]) if class_name in steps[:-1] else "/".join(steps)
    )
