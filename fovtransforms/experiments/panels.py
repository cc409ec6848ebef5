"""The shape of an experiment, and how its numbers are drawn."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .cells import Measure, Value
from .jobs import Job, distinct
from .study import Study

_MARKERS = "os^vDx"
_MOST_BARS, _MOST_LETTERS = 30, 50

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
    def needs(self) -> Sequence[Job]:
        return [job for row in self.rows.values() for cell in row.values() for job in cell.needs]

    @property
    def is_wide(self) -> bool:
        """Whether it has too many bars, or too long names under them, to stand beside another."""
        names = [column for column in self.columns if isinstance(column, str)]
        return len(names) * len(self.rows) > _MOST_BARS or len("".join(names)) > _MOST_LETTERS

    def values(self, study: Study) -> Values:
        return {
            name: {column: cell.value(study) for column, cell in row.items()}
            for name, row in self.rows.items()
        }

    def draw(self, figure: Any, values: Values, names: list[str]) -> None:
        """Each row has the colour of its place in `names`."""
        axes, columns = figure.subplots(), self.columns
        as_bars, width = isinstance(columns[0], str), 0.8 / len(values)
        for index, (name, row) in enumerate(values.items()):
            value, low, high = np.array(list(row.values())).T
            errors = {"yerr": [value - low, high - value], "capsize": 2, "label": name}
            errors["color"] = f"C{names.index(name)}"
            if as_bars:
                x = [columns.index(column) - 0.4 + (index + 0.5) * width for column in row]
                axes.bar(x, value, width, error_kw={"alpha": 0.5}, **errors)
            else:
                # Hollow markers of several shapes keep lines that coincide apart.
                marks = {"marker": _MARKERS[index % len(_MARKERS)], "fillstyle": "none"}
                _, _, [bars] = axes.errorbar(list(row), value, **marks, **errors)
                bars.set_alpha(0.4)
        places = range(len(columns)) if as_bars else columns
        axes.set_xticks(places, map(column_name, columns), fontsize="small")
        axes.set(title=self.title, xlabel=self.axis, ylabel=self.unit, axisbelow=True)
        axes.grid(axis="y", alpha=0.3)
        if len(values) > 1:
            figure.legend(loc="outside lower center", ncols=3, fontsize="small", frameon=False)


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
    """One table or figure of a paper, and what the paper says that it shows."""

    name: str
    title: str
    claim: str
    panels: Sequence[Panel | Picture]

    @property
    def needs(self) -> list[Job]:
        return distinct(job for panel in self.panels for job in panel.needs)

    def only(self, datasets: Sequence[str]) -> "Experiment":
        """The panels that test on no other data sets; there may be none."""
        panels = [p for p in self.panels if all(job.dataset in datasets for job in p.needs)]
        return replace(self, panels=panels)

    def without(self, names: Collection[str]) -> "Experiment":
        """The rows and pictures that use none of the models with these names; there may be none."""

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
