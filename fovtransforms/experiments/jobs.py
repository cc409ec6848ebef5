"""What an experiment needs done. Equal jobs are done once, whichever experiments ask for them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..evaluation import Protocol
from ..training import Settings, paper_settings


@dataclass(frozen=True)
class Model:
    """A classifier with the paper's settings, apart from `changes`."""

    dataset: str
    method: str
    changes: tuple[tuple[str, Any], ...] = ()

    def but(self, **changes: Any) -> "Model":
        """This model with other settings. Those that it has already make no new model."""
        config = self.settings().model
        new = {name: value for name, value in changes.items() if value != getattr(config, name)}
        return Model(self.dataset, self.method, tuple(sorted((dict(self.changes) | new).items())))

    def settings(self, **changes: Any) -> Settings:
        return paper_settings(self.dataset, self.method, **dict(self.changes) | changes)

    @property
    def name(self) -> str:
        """Of its run folder, so it must never change."""
        return "-".join([self.dataset, self.method, *(f"{k}={v}" for k, v in self.changes)])

    @property
    def foveated_by(self) -> str | None:
        front_end = self.settings().model.front_end
        return front_end if front_end in ("rblur", "rwarp") else None

    @property
    def needs(self) -> tuple["Job", ...]:
        return ()


@dataclass(frozen=True)
class Gaze:
    """A gaze model on the trunk of `source`."""

    source: Model
    dataset = "salicon"

    @property
    def name(self) -> str:
        return f"{self.source.name}-gaze"

    @property
    def needs(self) -> tuple["Job", ...]:
        return (self.source,)


@dataclass(frozen=True)
class Trial:
    """An evaluation on `images` of the model's test set; by default, on the paper's subset."""

    model: Model
    protocol: Protocol
    images: int | None = None

    @property
    def dataset(self) -> str:
        return self.model.dataset

    @property
    def gaze(self) -> Gaze | None:
        """The ImageNet model of each front end chooses the fixations on every data set."""
        if self.protocol.fixations == "scanpath" and (front_end := self.model.foveated_by):
            return Gaze(Model("imagenet", front_end))
        return None

    @property
    def needs(self) -> tuple["Job", ...]:
        return (self.model, gaze) if (gaze := self.gaze) else (self.model,)


Job = Model | Gaze | Trial


def distinct(jobs: Iterable[Job]) -> list[Job]:
    return list(dict.fromkeys(jobs))
