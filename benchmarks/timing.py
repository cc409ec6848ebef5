"""Times our code beside its peers and a floor. All take turns, so that load falls on them alike."""

import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
import usage
from rows import Row, Timing

Call = Callable[[], object]

_MOST_TURNS = 15
_SLOW = 0.5  # A call of this many seconds is timed once, unless the budget allows more.
_VERY_SLOW = 2.0  # On a CPU, a first call of this many seconds is not made again.


class Elapsed(float):
    """A call that times only a part of its work returns the seconds as one of these."""


@dataclass(frozen=True)
class Case:
    """What makes a row. A call gives `count` results, and one that cases share is timed once.

    `figures` gives any other measurements, by name, after the timing.
    """

    name: str
    ours: Call
    count: int
    floor: tuple[str, Call]
    peers: Mapping[str, Call] = field(default_factory=dict)
    figures: Callable[[], dict[str, float]] = dict


@dataclass(frozen=True)
class Race:
    """What makes a table.

    With `processes`, children's CPU time and memory count too. With `steady`, even a slow call is
    warmed up and then timed three times.
    """

    subject: str
    detail: str
    cases: Sequence[Case]
    processes: bool = False
    steady: bool = False


Builder = Callable[[], Race]
"""Suites give these, so that one race's inputs are in memory at a time."""


def clock(options: Namespace) -> float:
    """CPU time on one thread. Otherwise the wall's, once a GPU has done what it was given."""
    if options.on_gpu:
        torch.cuda.synchronize(options.device)
    return time.perf_counter() if options.on_gpu or options.threads > 1 else time.process_time()


class _Turn(NamedTuple):
    seconds: float
    wall: float


class _Runner:
    """Gathers the timings of one call."""

    def __init__(self, call: Call, race: Race, options: Namespace) -> None:
        self._call, self._race, self._options = call, race, options
        self._turns: list[_Turn] = []
        self._spent = self._latest = 0.0
        self._done = False
        self.peak = self.growth = 0

    def warm_up(self) -> None:
        turns = []
        self.peak = self._peak_of(lambda: turns.append(self._time(1)))
        needs_warming = self._options.on_gpu or self._race.steady or self._race.processes
        if min(turns[0]) > _VERY_SLOW and not needs_warming:
            self._turns, self._done = turns, True

    def take_turn(self) -> None:
        budget = self._options.seconds
        once = self._options.quick or (self._latest > _SLOW and not self._race.steady)
        if self._done or (self._spent >= budget and len(self._turns) >= (1 if once else 3)):
            return
        # Or whoever follows a large case would pay to get back the pages that it freed.
        if self._latest < (budget if once else _SLOW):
            self._time(1)
        held = usage.held() if self._race.processes else 0
        repeats = max(1, int(budget / _MOST_TURNS / self._latest))
        self._turns.append(self._time(repeats))
        self._spent += self._latest * repeats
        self.growth += usage.held() - held if self._race.processes else 0

    def weigh(self) -> None:
        """Measure the memory again, since a first call also loads code and fills caches."""
        if not self._race.processes and (self._latest < _SLOW or self._options.on_gpu):
            self.peak = self._peak_of(self._call)

    def timing(self, count: int) -> Timing:
        seconds, walls = ([t / count for t in times] for times in zip(*self._turns, strict=True))
        middle = statistics.median
        return Timing(middle(seconds), min(seconds), max(seconds), middle(walls), len(seconds))

    def _peak_of(self, call: Call) -> int:
        if self._race.processes:
            return usage.peak_of_processes(call)
        return usage.peak(call, self._options.device)

    def _time(self, repeats: int) -> _Turn:
        now = partial(clock, self._options)
        cpu = usage.cpu_seconds() if self._race.processes else 0
        start, wall_start = now(), time.perf_counter()
        own = [self._own_time() for _ in range(repeats)]
        seconds, wall = now() - start, time.perf_counter() - wall_start
        self._latest = max(wall if self._race.processes else seconds, 1e-9) / repeats
        if own[0] is not None:
            seconds = sum(filter(None, own))
        elif self._race.processes:
            seconds = usage.cpu_seconds() - cpu
        return _Turn(seconds / repeats, wall / repeats)

    def _own_time(self) -> float | None:
        result = self._call()
        return float(result) if isinstance(result, Elapsed) else None


def measure(suite: str, race: Race, options: Namespace) -> list[Row]:
    """Time each call for about `options.seconds`, and at least three times unless it is slow."""
    calls = [c for case in race.cases for c in (case.ours, *case.peers.values(), case.floor[1])]
    runners = {call: _Runner(call, race, options) for call in calls}
    for runner in runners.values():
        runner.warm_up()
    for _ in range(_MOST_TURNS):
        for runner in runners.values():
            runner.take_turn()

    rows = []
    for case in race.cases:
        ours, (floor_name, floor) = runners[case.ours], case.floor
        ours.weigh()
        timing, figures = ours.timing(case.count), case.figures()
        if race.processes:
            figures |= {"ms by the clock": 1000 * timing.wall, "MB of growth": ours.growth / 1e6}
        peers = {name: runners[call].timing(case.count) for name, call in case.peers.items()}
        least = runners[floor].timing(case.count)
        names = suite, race.subject, race.detail, case.name
        rows.append(Row(*names, case.count, timing, peers, floor_name, least, ours.peak, figures))
    return rows
