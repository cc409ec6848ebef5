"""Passes over shards that are read in sequence.

Every sample's place is known beforehand. So a rank takes one stretch of the shards, of exactly the
length that it needs, and a resumed job can tell where in them it was.
"""

import threading
import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import numpy as np

from ..samples import Samples
from .batches import BatchPlan
from .prefetching import one_ahead
from .sampler import Schedule
from .shard_cache import ShardCache
from .streamed import Fetched, ShardReader, Streamed, streamed_under

#: A rank shuffles so many samples or bytes at a time, taken from `LANES` places in its stretch.
WINDOW_SAMPLES, WINDOW_BYTES = 2**14, 2**28
LANES = 8


def stored_order(samples: Samples) -> np.ndarray:
    """The positions of `samples`, in the order in which an evaluation loader yields them."""
    if (store := streamed_under(samples.store)) is None:
        return np.arange(len(samples))
    return store.stored_order(samples.ids)


class _Window(NamedTuple):
    """Some steps, and the positions that each lane reads for them."""

    lanes: list[np.ndarray]
    steps: dict[int, np.ndarray]


class Stream:
    """Plans a rank's batches as `schedule` counts them, and fetches their bytes."""

    def __init__(
        self, samples: Samples, store: Streamed, schedule: Schedule, with_records: bool
    ) -> None:
        self._samples, self._store, self._schedule = samples, store, schedule
        self._columns = ["image", "record"] if with_records else ["image"]
        self._cache = ShardCache()
        order = stored_order(samples)
        files = store.rows["file"][samples.ids[order]]
        self._shards = np.split(order, np.flatnonzero(np.diff(files)) + 1)
        lengths = store.rows["image"][samples.ids, 1]
        fitting = min(WINDOW_SAMPLES, WINDOW_BYTES * len(lengths) // max(1, int(lengths.sum())))
        self._window_steps = max(1, fitting // schedule.own_step_size) if schedule.train else 2
        if schedule.train and (schedule.ranks > 1 or len(schedule) > self._window_steps):
            _warn_if_sorted(samples.labels[order], store)

    def plans(self, epoch: int, start: int) -> Generator[BatchPlan, None, None]:
        """This rank's batches, from step `start` on. Shards before that step are not opened."""
        ids, labels = self._samples.ids, self._samples.labels
        stop = threading.Event()
        with closing(one_ahead(self._fetch(self._windows(epoch, start), stop))) as windows:
            try:
                for window, fetched in windows:
                    for step, rows in window.steps.items():
                        spans = [(id, name) for id in ids[rows].tolist() for name in self._columns]
                        draws = self._schedule.draws_at(epoch, step)
                        data = {span: fetched[span] for span in spans}
                        yield BatchPlan(ids[rows], labels[rows], draws, data)
            finally:
                stop.set()

    def _fetch(
        self, windows: Iterator[_Window], stop: threading.Event
    ) -> Generator[tuple[_Window, Fetched], None, None]:
        readers = [ShardReader(self._store, self._cache, stop) for _ in range(LANES)]

        def read(reader: ShardReader, rows: np.ndarray) -> Fetched:
            return reader.fetch(self._samples.ids[rows].tolist(), self._columns)

        try:
            with ThreadPoolExecutor(LANES) as threads:
                try:
                    for window in windows:
                        parts = threads.map(read, readers, window.lanes)
                        yield window, {span: data for part in parts for span, data in part.items()}
                finally:  # or an error in one lane would wait for the retries of the others
                    stop.set()
        finally:
            for reader in readers:
                reader.close()

    def _windows(self, epoch: int, start: int) -> Iterator[_Window]:
        schedule = self._schedule
        stretch, size = self._stretch(epoch), schedule.own_step_size
        span = self._window_steps * size
        count = -(-len(stretch) // span)
        # Lanes are unbroken runs of the stretch. A window takes from each the next of its samples.
        lanes = min(LANES, count) if schedule.train else 1
        starts = np.array([len(range(lane, len(stretch), lanes)) for lane in range(lanes)]).cumsum()
        starts = np.concatenate([[0], starts[:-1]])
        for number in range(start // self._window_steps, count):
            turns = np.arange(number * span, min((number + 1) * span, len(stretch)))
            first = number * self._window_steps
            if schedule.train:
                turns = schedule.random(epoch, first, schedule.rank).permutation(turns)
            turns = turns[max(0, start - first) * size :]
            places = starts[turns % lanes] + turns // lanes
            batches = [stretch[places[i : i + size]] for i in range(0, len(places), size)]
            reads = [stretch[np.sort(places[turns % lanes == lane])] for lane in range(lanes)]
            yield _Window(reads, dict(enumerate(batches, max(start, first))))

    def _stretch(self, epoch: int) -> np.ndarray:
        """This rank's positions for an epoch, shard after shard."""
        schedule, shards = self._schedule, self._shards
        if not schedule.train:
            return np.array_split(np.concatenate(shards), schedule.ranks)[schedule.rank]
        random = schedule.random(epoch)
        order = np.concatenate([shards[number] for number in random.permutation(len(shards))])
        # Otherwise the ends of shards would be left out, and a lone shard's would never be seen.
        order = np.roll(order, -random.integers(len(order)))
        before = sum(schedule.step_size_of(rank) for rank in range(schedule.rank))
        return order[before * len(schedule) :][: schedule.own_step_size * len(schedule)]


def _warn_if_sorted(labels: np.ndarray, store: Streamed) -> None:
    by_chance = 1 - np.square(np.bincount(labels) / len(labels)).sum()
    if np.count_nonzero(np.diff(labels)) < by_chance * len(labels) / 20:
        warnings.warn(
            f"{store.path} stores its images class by class, so a streamed batch holds few "
            "classes, which can harm training. Shuffle them once, with `fovtransforms pack`.",
            stacklevel=4,
        )
