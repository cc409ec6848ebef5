"""Running jobs in worker processes, in order."""

import itertools
import os
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ..errors import DataError

_JOBS_AHEAD = 2
# A worker's results: those that it is ahead by, and the one that is being taken.
_buffers: deque[torch.Tensor] = deque(maxlen=_JOBS_AHEAD + 1)


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def result_buffer(*shape: int) -> torch.Tensor:
    """Uninitialised bytes for a job's result, to be asked for once a job.

    In a worker they are shared memory, which is slow to get, page by page. So they are used again:
    whoever takes such a result must copy it before asking for the next.
    """
    if get_worker_info() is None:
        return torch.empty(shape, dtype=torch.uint8)
    if len(_buffers) == _buffers.maxlen and _buffers[0].shape == shape:
        _buffers.rotate(-1)
    else:
        _buffers.append(torch.empty(shape, dtype=torch.uint8).share_memory_())
    return _buffers[-1]


class _EndOfPass:
    """Each worker's last job, and its result."""


class _Calls(Dataset):
    def __init__(self, function: Callable) -> None:
        self.function = function

    def __getitem__(self, job: Any) -> Any:
        if job is _EndOfPass:
            _buffers.clear()
            return job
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
        self._started[slot][1].jobs = itertools.chain(jobs, [_EndOfPass] * self._count)
        self._busy.add(slot)
        try:
            for result in self._started[slot][0]:
                if isinstance(result, DataError):
                    raise result
                if result is not _EndOfPass:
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
            prefetch_factor=_JOBS_AHEAD if self._count else None,
            persistent_workers=self._count > 0,
            generator=torch.Generator(),  # or it would draw a seed from the global one
        )
        return loader, sampler
