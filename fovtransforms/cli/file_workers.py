"""Does the command line's jobs on several cores, within a bound on the pixels in memory."""

import ctypes
import math
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import partial

import PIL.Image
import torch
from tqdm import tqdm

from ..io.images import MAX_PIXELS, read_image
from .file_plan import FilePair, save

Transform = Callable[[PIL.Image.Image], PIL.Image.Image]

# A forked worker has torch and the transform already. Importing them would take seconds.
_FORK = multiprocessing.get_context("fork")
_SHARE = 1_000_000  # pixels
_MOST_JOBS_A_MESSAGE = 16
_SEED_STRIDE = 0x9E3779B9  # odd, and so large that nearby seeds share no draws


class _Room:
    """Admits images while their pixels sum to no more than those of one largest image."""

    def __init__(self) -> None:
        self._door, self._shares = _FORK.Lock(), _FORK.Semaphore(math.ceil(MAX_PIXELS / _SHARE))

    def enter(self, pixels: int, until: ExitStack) -> None:
        with self._door:  # Two that each held a part of what they need would wait for ever.
            for _ in range(math.ceil(pixels / _SHARE)):
                until.enter_context(self._shares)


class _Worker:
    """Does a job, given its number, and returns what went wrong, if anything did."""

    def __init__(self, jobs: list[FilePair], transform: Transform, seed: int) -> None:
        self.jobs, self.transform, self.seed = jobs, transform, seed
        self.room: _Room | None = None

    def __call__(self, number: int) -> str | None:
        job, where = self.jobs[number], ""
        with ExitStack() as done:
            try:
                admit = None if self.room is None else partial(self.room.enter, until=done)
                image = read_image(job.source, admit=admit)
                where = f"{job.source}: "
                torch.default_generator.manual_seed((self.seed + number * _SEED_STRIDE) % 2**64)
                save(self.transform(image), image, job)
            except (OSError, ValueError) as error:
                return f"{where}{error}"
        return None


_worker: _Worker  # These two exist in worker processes only.
_stopping: ctypes.c_bool


def _start_worker(worker: _Worker, stopping: ctypes.c_bool) -> None:
    global _worker, _stopping
    _worker, _stopping = worker, stopping
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops us between images.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(number: int) -> str | None:
    return None if _stopping.value else _worker(number)


def _in_processes(worker: _Worker, count: int, cleanup: ExitStack) -> Iterator[str | None]:
    worker.room, stopping = _Room(), _FORK.RawValue(ctypes.c_bool)
    pool = ProcessPoolExecutor(count, _FORK, _start_worker, (worker, stopping))
    cleanup.callback(pool.shutdown, cancel_futures=True)
    cleanup.callback(setattr, stopping, "value", True)
    chunk = min(math.ceil(len(worker.jobs) / (8 * count)), _MOST_JOBS_A_MESSAGE)
    return pool.map(_work, range(len(worker.jobs)), chunksize=chunk)


def run(jobs: list[FilePair], transform: Transform, seed: int, workers: int) -> int:
    """Do every job that can be done, name the others on stderr, and return their number.

    An image's draws depend only on `seed` and its place among the jobs.
    """
    worker, count = _Worker(jobs, transform, seed), min(workers, len(jobs))
    written = 0
    with ExitStack() as cleanup:
        try:
            numbers = range(len(jobs))
            errors = _in_processes(worker, count, cleanup) if count > 1 else map(worker, numbers)
            for error in tqdm(errors, total=len(jobs), unit="image", disable=len(jobs) == 1):
                if error is None:
                    written += 1
                else:
                    tqdm.write(f"fovtransforms: {error}", file=sys.stderr)
        except BrokenProcessPool:
            print(
                "fovtransforms: a worker was killed, perhaps for want of memory, so the remaining "
                "images count as failed; try fewer --workers",
                file=sys.stderr,
            )
    return len(jobs) - written
