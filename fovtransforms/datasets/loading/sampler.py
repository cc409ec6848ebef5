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

    def step_size_of(self, rank: int) -> int:
        """A rank's share of a full batch."""
        return len(range(rank, self._step_size, self.ranks))

    @property
    def own_step_size(self) -> int:
        return self.step_size_of(self.rank)

    def __len__(self) -> int:
        if self.train:
            return self.count // self._step_size
        return len(range(self.rank, self.count, self._step_size))

    def steps(self, epoch: int, start: int) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """From step `start` on, this rank's positions `[B]` and their draws `[B, draws]`."""
        size = self._step_size
        order = self.random(epoch).permutation(self.count) if self.train else np.arange(self.count)
        for step in range(start, len(self)):
            batch = order[step * size : (step + 1) * size]
            yield batch[self.rank :: self.ranks], self.draws_at(epoch, step)

    def draws_at(self, epoch: int, step: int) -> np.ndarray | None:
        """This rank's uniform numbers for a step, if its samples need any."""
        if not self.draws:
            return None
        draws = self.random(epoch, step).random((self._step_size, self.draws))
        return draws[self.rank :: self.ranks]

    def random(self, *key: int) -> np.random.Generator:
        """A generator that depends on the seed and `key` alone."""
        return np.random.default_rng(np.random.SeedSequence(int(self.seed) % 2**64, spawn_key=key))
