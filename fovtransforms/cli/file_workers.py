"""Does the command line's jobs on several cores, within a bound on the pixels in memory."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from tqdm import tqdm

from .._utils.memory import keep_freed_memory

Hold = Callable[[int], AbstractContextManager[None]]
"""Waits until there is room for so many pixels, and keeps it."""
Stages = Generator[None, None, None]
"""A job, which yields between its stages. It asks for any room in the first."""

# A worker takes a group of small files through each stage together. One at a time, the codecs
# would push Python's and torch's code out of the cache, and it would run several times slower.
_GROUP_FILES, _GROUP_PIXELS = 16, 2**21


class _Room:
    """Admits images while their pixels sum to no more than `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._free, self._changed = capacity, threading.Condition()

    @contextmanager
    def holding(self, pixels: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: pixels <= self._free)
            self._free -= pixels
        try:
            yield
        finally:
            with self._changed:
                self._free += pixels
                self._changed.notify_all()


class _Group:
    """The jobs that one worker has in hand."""

    def __init__(self, room: _Room, most_files: int, most_pixels: int, progress: tqdm) -> None:
        self._room, self._progress = room, progress
        self._most_files, self._most_pixels = most_files, most_pixels
        self._jobs: deque[Stages] = deque()
        self._pixels = self.failures = 0

    def hold(self, pixels: int) -> AbstractContextManager[None]:
        # Only an image that fills the group takes room, so no worker waits while it has some.
        self._pixels += pixels
        return self._room.holding(pixels) if pixels >= self._most_pixels else nullcontext()

    def steps(self, jobs: Iterator[Stages]) -> Iterator[None]:
        """Do the jobs, and yield after each stage of each."""
        for job in jobs:
            self._advance(job)
            yield
            if len(self._jobs) >= self._most_files or self._pixels >= self._most_pixels:
                yield from self._finish()
        yield from self._finish()

    def _finish(self) -> Iterator[None]:
        while self._jobs:
            self._advance(self._jobs.popleft())
            yield
        self._pixels = 0

    def abandon(self) -> None:
        """Give up any room, for which other workers would wait for ever."""
        for job in self._jobs:
            job.close()

    def _advance(self, job: Stages) -> None:
        """Run a job's next stage. Unless it ends, it goes to the back of the queue."""
        try:
            next(job)
        except StopIteration:
            self._progress.update()
        except ValueError as error:
            tqdm.write(f"fovtransforms: {error}", file=sys.stderr)
            self.failures += 1
            self._progress.update()
        else:
            self._jobs.append(job)


def run(start: Callable[[int, Hold], Stages], count: int, workers: int, capacity: int) -> int:
    """Do the jobs that `start` gives for each number below `count`.

    The workers are threads: decoders, kernels and encoders all release the GIL, and a process
    would have to import torch on any system that cannot fork. Large images take turns within
    `capacity` pixels, and the groups of small ones hold at most a quarter as much again.

    Returns:
        How many jobs raised a ValueError. Each is shown.
    """
    keep_freed_memory()
    numbers, stopping = iter(range(count)), threading.Event()
    workers, room = min(workers, count), _Room(capacity)
    most_files = min(_GROUP_FILES, count // workers)
    most_pixels = min(_GROUP_PIXELS, capacity // (8 * workers))

    def work() -> int:
        group = _Group(room, most_files, most_pixels, progress)
        try:
            for _ in group.steps(start(number, group.hold) for number in numbers):
                if stopping.is_set():
                    break
        finally:
            group.abandon()
        return group.failures

    with tqdm(total=count, unit="file", disable=count == 1) as progress:
        if workers == 1:
            return work()
        threads = torch.get_num_threads()
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            try:
                running = [pool.submit(work) for _ in range(workers)]
                return sum(worker.result() for worker in running)
            finally:
                stopping.set()  # After Ctrl-C, each finishes the stage in hand.
                pool.shutdown()
                torch.set_num_threads(threads)
