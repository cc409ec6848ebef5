"""What one cell of a table holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Protocol

from ..evaluation import Accuracy
from .jobs import Job, Trial
from .study import Study


class Value(NamedTuple):
    """A number and the range that it may lie in."""

    value: float
    low: float
    high: float

    @classmethod
    def percent(cls, accuracy: Accuracy) -> "Value":
        return cls(100 * accuracy.value, 100 * accuracy.low, 100 * accuracy.high)

    def __str__(self) -> str:
        return f"{self.value:.1f} ({self.low:.1f} to {self.high:.1f})"


class Measure(Protocol):
    @property
    def needs(self) -> Sequence[Job]: ...

    def value(self, study: Study) -> Value: ...


@dataclass(frozen=True)
class Score:
    """Accuracy at one of a trial's budgets; by default, without the attack."""

    trial: Trial
    eps: float = 0.0

    @property
    def needs(self) -> Sequence[Job]:
        return [self.trial]

    def value(self, study: Study) -> Value:
        return Value.percent(study.result(self.trial).accuracy(self.eps))


@dataclass(frozen=True)
class Certified:
    trial: Trial
    radius: float

    @property
    def needs(self) -> Sequence[Job]:
        return [self.trial]

    def value(self, study: Study) -> Value:
        return Value.percent(study.result(self.trial).certified_accuracy(self.radius))


@dataclass(frozen=True)
class Mean:
    """Of the parts that the scale keeps. They share images, so their intervals are averaged too."""

    parts: Sequence[Measure]

    @property
    def needs(self) -> Sequence[Job]:
        return [job for part in self.parts for job in part.needs]

    def value(self, study: Study) -> Value:
        kept = [part for part in self.parts if not all(map(study.scale.skips, part.needs))]
        return Value(*map(fmean, zip(*(part.value(study) for part in kept), strict=True)))


@dataclass(frozen=True)
class Difference:
    """Its interval spans the extremes of both, and so errs on the wide side."""

    first: Measure
    second: Measure

    @property
    def needs(self) -> Sequence[Job]:
        return [*self.first.needs, *self.second.needs]

    def value(self, study: Study) -> Value:
        first, second = self.first.value(study), self.second.value(study)
        return Value(first.value - second.value, first.low - second.high, first.high - second.low)
