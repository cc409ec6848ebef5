"""Running jobs in worker processes, in order."""

import os
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from ..errors import DataError


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Calls(Dataset):
    def __init__(self, function: Callable) -> None:
        self.function = function

    def __getitem__(self, job: Any) -> Any:
        try:
            return self.function(job)
        except DataError as error:  # DataLoader would bury the message in a traceback.
            return error


def _unchanged(result: Any) -> Any:
    return result


class _Jobs:
    def __init__(self) -> None:
        self.jobs: Iterable = ()

    def __iter__(self) -> Iterator:
        return iter(self.jobs)


class Workers:
    """Processes that apply `function` to jobs, and stay for the next call of `map`.

    They are forked or spawned as `multiprocessing` is set to. With `count` 0, this process works.
    """

    def __init__(self, function: Callable, count: int) -> None:
        if count < 0:
            raise ValueError(f"workers must be 0 or more, not {count}.")
        self._calls, self._count = _Calls(function), count
        # Were a DataLoader collected as part of a reference cycle, its queues would close first
        # and each worker would take five seconds to stop. The finaliser keeps it out of cycles.
        self._started: list[tuple[DataLoader, _Jobs]] = []
        self._busy: set[int] = set()
        weakref.finalize(self, self._started.clear)

    def map(self, jobs: Iterable) -> Generator:
        """Yield each job's result. Passes that overlap get processes of their own."""
        slot = min(set(range(len(self._started) + 1)) - self._busy)
        if slot == len(self._started):
            self._started.append(self._start())
        self._started[slot][1].jobs = jobs
        self._busy.add(slot)
        try:
            for result in self._started[slot][0]:
                if isinstance(result, DataError):
                    raise result
                yield result
        finally:
            self._busy.remove(slot)

    def _start(self) -> tuple[DataLoader, _Jobs]:
        sampler = _Jobs()
        loader = DataLoader(
            self._calls,
            batch_size=None,
            sampler=sampler,
            num_workers=self._count,
            collate_fn=_unchanged,
            persistent_workers=self._count > 0,
            generator=torch.Generator(),  # or it would draw a seed from the global one
        )
        return loader, sampler
