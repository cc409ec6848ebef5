"""Which samples a rank takes at each step, and the random numbers that go with them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Schedule:
    """Deals each global batch of `count` samples out to `ranks` ranks, in turn."""

    count: int
    batch_size: int
    train: bool
    draws: int  # uniform numbers per sample
    seed: int
    rank: int
    ranks: int

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise ValueError(f"batch_size must be 1 or more, not {self.batch_size}.")
        if self.train and self._step_size < self.ranks:
            raise ValueError(
                f"A training batch of {self._step_size} leaves some of {self.ranks} ranks without "
                "an image. The batch size counts the images of all ranks."
            )

    @property
    def _step_size(self) -> int:
        if self.train:
            return min(self.batch_size, self.count)
        return -(-self.batch_size // self.ranks) * self.ranks

    def __len__(self) -> int:
        if self.train:
            return self.count // self._step_size
        return len(range(self.rank, self.count, self._step_size))

    def steps(self, epoch: int, start: int) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """From step `start` on, this rank's positions `[B]` and their draws `[B, draws]`."""
        size, mine = self._step_size, slice(self.rank, None, self.ranks)
        order = self._random(epoch).permutation(self.count) if self.train else np.arange(self.count)
        for step in range(start, len(self)):
            draws = (
                self._random(epoch, step).random((size, self.draws))[mine] if self.draws else None
            )
            yield order[step * size : (step + 1) * size][mine], draws

    def _random(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(int(self.seed) % 2**64, spawn_key=key))
