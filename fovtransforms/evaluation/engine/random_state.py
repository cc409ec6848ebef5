"""Seeds for every generator that a user's model or attack may draw from."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ..._utils.digests import derive_seed
from ...models.state import own_random_state


def image_seeds(seed: int, ids: Sequence[int]) -> Tensor:
    """A seed for each image, which no batch size or rank affects."""
    return torch.tensor([derive_seed(seed, id) for id in ids])


def seed_batch(seeds: Tensor) -> None:
    """Make the draws that follow depend on the batch alone."""
    seed_everything(derive_seed(int(seeds[0]), "model"))


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def own_generators() -> Iterator[None]:
    """Give the caller torch's, NumPy's and Python's generators back afterwards."""
    pythons, numpys = random.getstate(), np.random.get_state()
    try:
        with own_random_state():
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
