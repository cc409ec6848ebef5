"""Delivering batches to a device, epoch after epoch."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing

import torch

from ..errors import DataError
from ..samples import Samples
from .batches import Batch
from .policies import AugmentationPolicy, send
from .prefetching import one_ahead

Batches = Generator[Batch, None, None]


class Loader:
    """An iterable of batches. `make_loader` makes one, and describes what it yields.

    Args:
        samples: What all the ranks together read.
        steps: This rank's batches in an epoch.
        batches: Given an epoch and a step, it yields the batches from there on.
        policy: Any augmentation that is left to apply on the device.
        device: Where batches arrive.
        fields: What to yield after the images and labels.
        most_bad: How many unreadable images this rank may go without.

    Attributes:
        samples: As above.
        classes: Class names, indexed by label.
        bad_images: The images that this rank has gone without, with the reasons, by id.
    """

    def __init__(
        self,
        samples: Samples,
        steps: int,
        batches: Callable[[int, int], Batches],  # of an epoch, from a step on
        policy: AugmentationPolicy | None,
        device: torch.device,
        fields: Sequence[str] = (),
        most_bad: int = 0,
    ) -> None:
        self.samples, self.classes, self.device = samples, samples.classes, device
        self.bad_images: dict[int, str] = {}
        self._steps, self._batches, self._policy = steps, batches, policy
        self._fields, self._most_bad = ["label", *fields], most_bad
        self._epoch, self._start_step, self._counts_epochs = 0, 0, True

    def set_epoch(self, epoch: int, start_step: int = 0) -> None:
        """Choose where the next pass starts. Until this is first called, passes count as epochs.

        Args:
            epoch: From 0. With the seed, it fixes the order and the augmentation.
            start_step: How many of its batches to skip. Skipping reads nothing.

        Raises:
            ValueError: For a negative epoch, or a step outside it.
        """
        if epoch < 0 or not 0 <= start_step <= len(self):
            raise ValueError(f"No step {start_step} in epoch {epoch}, which has {len(self)} steps.")
        self._epoch, self._start_step, self._counts_epochs = epoch, start_step, False

    def __len__(self) -> int:
        """This rank's steps in a whole epoch, whatever `start_step` is."""
        return self._steps

    def __iter__(self) -> Iterator[tuple[torch.Tensor, ...]]:
        batches = self._batches(self._epoch, self._start_step)
        if self._counts_epochs:
            self._epoch += 1
        return self._deliver(batches)

    def _deliver(self, batches: Batches) -> Iterator[tuple[torch.Tensor, ...]]:
        if self.device.type == "cuda":
            index = torch.cuda.current_device() if self.device.index is None else self.device.index
            batches = one_ahead(_pinned(batches, index))
        with closing(batches):
            for batch in batches:
                self._report(batch.bad_images)
                if not len(batch.images):
                    continue
                images = send(batch.images, self.device)
                if self._policy and batch.pending is not None:
                    images = self._policy.apply(images, batch.pending)
                arrays = (torch.from_numpy(batch.arrays[field]) for field in self._fields)
                yield images, *(send(array, self.device) for array in arrays)

    def _report(self, bad_images: dict[int, str]) -> None:
        """Name each bad image once, and stop if there are too many."""
        for id, problem in bad_images.items():
            if id in self.bad_images:
                continue
            if not self._most_bad:
                raise DataError(problem)
            if len(self.bad_images) == self._most_bad:
                raise DataError(
                    f"{problem}. More than {self._most_bad} of the {len(self.samples)} images are "
                    "bad, which is too many to go on. `fovtransforms check` lists them all."
                )
            self.bad_images[id] = problem
            warnings.warn(f"{problem}. The job goes on without it.", stacklevel=3)


def _pinned(batches: Batches, gpu: int) -> Batches:
    # On torch 2.11 and 2.12, a DataLoader that pins keeps its persistent workers' descriptors open
    # until the process ends.
    with closing(batches):
        for batch in batches:
            with torch.cuda.device(gpu):  # A new thread would otherwise start a context on GPU 0.
                images = batch.images.pin_memory()
            yield batch._replace(images=images)
