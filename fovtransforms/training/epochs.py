"""Making epochs of any iterable of batches: as long on every rank, and open to resuming."""

import inspect
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._utils.checks import check_count
from .._utils.distributed import TrainingError, gather, rank
from .._utils.foreign_batches import as_tensors
from .logs import announce, say


def seed_step(seed: int, step: int, device: torch.device) -> None:
    """Seed torch, so that a resumed run draws what an unbroken one would."""
    entropy = np.random.SeedSequence([seed, step, rank()])
    state = int(entropy.generate_state(1, np.uint64)[0])
    torch.default_generator.manual_seed(state)
    if device.type == "cuda":
        torch.cuda.manual_seed(state)


class Epochs:
    """Gives every rank `steps` batches an epoch, on `device`. See `train`."""

    def __init__(self, loader: Any, steps: int | None, seed: int, device: torch.device) -> None:
        self._loader, self._seed, self._device = loader, seed, device
        self._one_pass = isinstance(loader, Iterator)
        set_epoch = getattr(loader, "set_epoch", None)
        self._skips = set_epoch is not None and len(inspect.signature(set_epoch).parameters) > 1
        self._has_run_out = False
        if steps is not None:
            check_count("steps_per_epoch", steps)
        self.steps = max(gather(steps or self._length()))

    def _length(self) -> int:
        with suppress(TypeError):
            return len(self._loader)
        if self._one_pass:
            raise ValueError(
                "An iterator cannot be counted without using it up: give steps_per_epoch"
            )
        announce("Counting the batches. steps_per_epoch skips this, and an endless loader needs it")
        seed_step(self._seed, 0, self._device)
        return sum(1 for _ in self._loader)

    def batches(self, epoch: int, start: int) -> Iterator[tuple[Tensor, ...]]:
        """Yield an epoch from its step `start` on. Torch is seeded for each batch and its step."""
        if start >= self.steps:
            return
        first = start if self._skips or self._one_pass else 0
        with closing(self._passes(epoch, first)) as stream:
            for index in range(first, self.steps):
                seed_step(self._seed, epoch * self.steps + index, self._device)
                batch = next(stream)
                if index >= start:
                    yield as_tensors(batch, self._device)

    def _passes(self, epoch: int, start: int) -> Generator[Any, None, None]:
        """Go over the loader again and again, since a rank that stopped would hang the others."""
        while True:
            count = start
            self._set_epoch(epoch, start)
            batches = iter(self._loader)
            try:
                for batch in batches:
                    count += 1
                    yield batch
            finally:
                if not self._one_pass and hasattr(batches, "close"):
                    batches.close()  # which stops FFCV's thread
            problem = f"Rank {rank()}'s loader ended after {count} of {self.steps} batches"
            if count == 0 or self._one_pass:
                raise TrainingError(f"{problem}, in epoch {epoch + 1}")
            if not self._has_run_out:
                say(f"{problem}. It starts again, to fill the epoch")
            start, self._has_run_out = 0, True

    def _set_epoch(self, epoch: int, start: int) -> None:
        if self._skips:
            self._loader.set_epoch(epoch, start)
        elif hasattr(self._loader, "next_epoch"):  # FFCV's
            self._loader.next_epoch = epoch
        else:
            for part in _parts(self._loader):
                if hasattr(part, "set_epoch"):
                    part.set_epoch(epoch)


def _parts(loader: Iterable) -> Iterator[Any]:
    """A loader, and whatever within it may shuffle by the epoch."""
    yield loader
    for name in ("sampler", "batch_sampler", "dataset"):
        if (part := getattr(loader, name, None)) is not None:
            yield from _parts(part)
