"""Checks of plain arguments and settings. Each raises a ValueError that names the culprit."""

import math
from collections.abc import Collection
from typing import Any


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def check_count(name: str, count: int) -> None:
    if not hasattr(count, "__index__") or count < 1:
        raise ValueError(f"{name} must be a whole number, at least 1, not {count!r}")


def check_amount(name: str, amount: float) -> None:
    if not 0 <= amount < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, not {amount}")


def require_positive(config: Any, *names: str) -> None:
    for name in names:
        if not 0 < getattr(config, name) < math.inf:
            raise ValueError(f"{name} must be finite and above 0, not {getattr(config, name)}")
