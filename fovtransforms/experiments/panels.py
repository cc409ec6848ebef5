"""The shape of an experiment, and how its numbers are drawn."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .cells import Measure, Value
from .jobs import Job, distinct
from .study import Study

Column = str | float
Values = dict[str, dict[Column, Value]]


@dataclass(frozen=True)
class Panel:
    """A table, which is drawn as lines if its columns are numbers and as bars if they are names.

    `published` holds the paper's figures, for those rows and columns that it gives in print.
    """

    title: str
    rows: Mapping[str, Mapping[Any, Measure]]
    axis: str = ""  # what the columns are
    unit: str = "Accuracy (%)"
    published: Mapping[str, Mapping[Any, float | str]] = field(default_factory=dict)
    notes: Sequence[str] = ()  # for the end of the report

    @property
    def columns(self) -> list[Column]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))

    @property
    def cells(self) -> list[Measure]:
        return [cell for row in self.rows.values() for cell in row.values()]

    @property
    def needs(self) -> Sequence[Job]:
        return [job for cell in self.cells for job in cell.needs]

    def values(self, study: Study) -> Values:
        return {
            name: {column: cell.value(study) for column, cell in row.items()}
            for name, row in self.rows.items()
        }


@dataclass(frozen=True)
class Picture:
    """A panel of images. `draw` is given a matplotlib figure once `needs` are done."""

    title: str
    needs: Sequence[Job]
    draw: Callable[[Any, Study], None]
    height: float = 4.8  # in inches, for a width of 11


Panels = Callable[[], Iterable[Panel | Picture]]


@dataclass(frozen=True)
class Experiment:
    """One table or figure of a paper. `EXPERIMENTS` holds them all.

    Attributes:
        name: As `recipes/reproduce.py` takes it. Its files are NAME.md and NAME.png.
        title: What it is about.
        claim: What the paper says that it shows.
        panels: Its tables and pictures.
    """

    name: str
    title: str
    claim: str
    panels: Sequence[Panel | Picture]

    @property
    def needs(self) -> list[Job]:
        """The jobs that its panels ask for, each once."""
        return distinct(job for panel in self.panels for job in panel.needs)

    def only(self, datasets: Sequence[str]) -> "Experiment":
        """Return a copy without the panels that test on other data sets. It may have none left.

        Args:
            datasets: Any of "cifar10", "ecoset10", "ecoset", "imagenet" and "imagenet-a".
        """
        panels = [p for p in self.panels if all(job.dataset in datasets for job in p.needs)]
        return replace(self, panels=panels)

    def without(self, names: Collection[str]) -> "Experiment":
        """Return a copy without the rows and pictures that use some models. It may have none left.

        Args:
            names: Of those models, such as "cutmix".
        """

        def is_kept(jobs: Iterable[Job]) -> bool:
            return not any(model.name in names for job in jobs for model in job.needs)

        panels: list[Panel | Picture] = []
        for panel in self.panels:
            if isinstance(panel, Panel):
                rows = {
                    name: row
                    for name, row in panel.rows.items()
                    if is_kept(job for cell in row.values() for job in cell.needs)
                }
                panels += [replace(panel, rows=rows)] if rows else []
            elif is_kept(panel.needs):
                panels.append(panel)
        return replace(self, panels=panels)


class Paper(dict[str, Experiment]):
    """A paper's experiments, under names that start with `prefix`."""

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix

    def experiment(self, title: str, claim: str) -> Callable[[Panels], None]:
        """Enter the panels that a function yields, under the function's name."""

        def enter(panels: Panels) -> None:
            name = self.prefix + panels.__name__
            self[name] = Experiment(name, title, claim, list(panels()))

        return enter


def column_name(column: Column) -> str:
    return column if isinstance(column, str) else f"{column:g}"
