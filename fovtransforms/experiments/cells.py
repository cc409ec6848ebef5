"""What one cell of a table holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Protocol

import numpy as np

from ..evaluation import Accuracy
from ..evaluation.results import Z_95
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


class AnyBound(Score):
    """FALcon's Any."""

    def value(self, study: Study) -> Value:
        return Value.percent(study.result(self.trial).any_bound(self.eps))


@dataclass(frozen=True)
class Average:
    """The mean over images of a column of records, or its ratio to the mean of another."""

    score: Score
    column: str
    per: str | None = None
    percent: bool = False

    @property
    def needs(self) -> Sequence[Job]:
        return self.score.needs

    def value(self, study: Study) -> Value:
        records = study.result(self.score.trial).at(self.score.eps)
        counts = records[self.column].astype(float)
        totals = records[self.per] if self.per else np.ones(len(counts))
        if not totals.any():
            return Value(math.nan, math.nan, math.nan)
        # The ratio estimator's standard error, in which an image and not a point is one draw.
        mean = counts.sum() / totals.sum()
        reach = Z_95 * np.linalg.norm(counts - mean * totals) / totals.sum()
        values = np.clip([mean, mean - reach, mean + reach], 0, 1 if self.percent else None)
        return Value(*(values * (100 if self.percent else 1)).tolist())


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
