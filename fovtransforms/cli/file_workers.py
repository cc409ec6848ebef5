"""Does the command line's jobs on several cores, within a bound on the pixels in memory."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from tqdm import tqdm


class Room:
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


def run(do: Callable[[int], None], count: int, workers: int) -> int:
    """Call `do` with each number below `count`. Show its ValueErrors, and return how many.

    The workers are threads: decoders, kernels and encoders all release the GIL, and a process
    would have to import torch on any system that cannot fork.
    """
    numbers, stopping = iter(range(count)), threading.Event()

    def work() -> int:
        failures = 0
        while not stopping.is_set() and (number := next(numbers, None)) is not None:
            try:
                do(number)
            except ValueError as error:
                tqdm.write(f"fovtransforms: {error}", file=sys.stderr)
                failures += 1
            progress.update()
        return failures

    with tqdm(total=count, unit="file", disable=count == 1) as progress:
        if (workers := min(workers, count)) == 1:
            return work()
        threads = torch.get_num_threads()
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            try:
                running = [pool.submit(work) for _ in range(workers)]
                return sum(worker.result() for worker in running)
            finally:
                stopping.set()  # After Ctrl-C, each finishes the file in hand.
                pool.shutdown()
                torch.set_num_threads(threads)
