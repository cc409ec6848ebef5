"""Short digests, and seeds made from them."""

import hashlib
import json
from typing import Any


def digest(*values: Any) -> str:
    """Sixteen hexadecimal digits for plain data."""
    text = json.dumps(values, sort_keys=True, default=lambda array: array.tolist())
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def derive_seed(*values: Any) -> int:
    return int(digest(*values), 16) >> 1
