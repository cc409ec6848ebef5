"""An experiment's figure: its tables as charts, with the published values, above its pictures."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._utils.extras import require
from .panels import Experiment, Panel, Picture, Values, column_name
from .study import Study

_PANEL_INCHES, _PICTURE_WIDTH, _LEAST_WIDTH = (5.0, 3.8), 11.0, 7.0
_MOST_BARS, _MOST_LETTERS = 30, 50
_MARKERS = "os^vDx"
_PUBLISHED = {"marker": "*", "markersize": 9, "markeredgecolor": "black", "markeredgewidth": 0.6}
_STAR_GAP = 6  # in points, between the stars of rows that share a published value


def draw_figure(
    experiment: Experiment, study: Study, values: Sequence[Values], notes: Sequence[str]
) -> bytes:
    """Return a PNG file. Charts fill a grid, and each picture has a row below it."""
    pairs = zip(experiment.panels, values, strict=True)
    charts = [(panel, rows) for panel, rows in pairs if isinstance(panel, Panel)]
    pictures = [panel for panel in experiment.panels if isinstance(panel, Picture)]
    (width, height), count = _PANEL_INCHES, len(charts)
    across = 3 if count % 3 == 0 else min(count, 2 if count <= 4 else 4)
    if any(_is_wide(panel) for panel, _ in charts):
        across, width = 1, _PICTURE_WIDTH
    down, heights = math.ceil(count / across), [picture.height for picture in pictures]
    if charts:
        heights.insert(0, down * height)
    width = max(min(across, count) * width, _PICTURE_WIDTH if pictures else _LEAST_WIDTH)
    figure = require("matplotlib.figure", "evaluate").Figure(
        figsize=(width, sum(heights) + 0.4), layout="constrained"
    )
    figure.suptitle(f"{experiment.name}: {experiment.title}\n{' '.join(notes)}".strip())
    bands = list(figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat)
    if charts:
        _draw_charts(bands.pop(0).subfigures(down, across, squeeze=False).flat, charts)
    for band, each in zip(bands, pictures, strict=True):
        band.suptitle(each.title)
        each.draw(band, study)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return picture.getvalue()


def _draw_charts(places: Iterable[Any], charts: list[tuple[Panel, Values]]) -> None:
    """A row keeps its colour from panel to panel, and panels in one unit share a range with 0."""
    names = list(dict.fromkeys(name for _, rows in charts for name in rows))
    by_unit = defaultdict(list)
    for place, (panel, rows) in zip(places, charts, strict=False):
        by_unit[panel.unit].append(draw_chart(place, panel, rows, names))
    for alike in by_unit.values():
        low = min(axes.dataLim.ymin for axes in alike)
        high = max(axes.get_ylim()[1] for axes in alike)
        for axes in alike:
            axes.set_ylim(min(1.05 * low, 0), max(high, 0))


def draw_chart(figure: Any, panel: Panel, values: Values, names: list[str]) -> Any:
    """Draw on a matplotlib figure, and return the axes. Rows take colours in `names`' order."""
    axes, columns = figure.subplots(), panel.columns
    as_bars, width = isinstance(columns[0], str), 0.8 / len(values)
    legend = {}
    for index, (name, row) in enumerate(values.items()):
        value, low, high = np.array(list(row.values())).T
        colour = _colour(names.index(name))
        errors = {"yerr": [value - low, high - value], "capsize": 2, "color": colour}
        if as_bars:
            x = [columns.index(column) - 0.4 + (index + 0.5) * width for column in row]
            legend[name] = axes.bar(x, value, width, error_kw={"alpha": 0.5}, **errors)
        else:
            # Hollow markers of several shapes keep lines that coincide apart.
            x, marker = [*map(float, row)], _MARKERS[index % len(_MARKERS)]
            style = {"marker": marker, "fillstyle": "none", "clip_on": False}
            legend[name] = axes.errorbar(x, value, **style, **errors)
            legend[name].lines[2][0].set_alpha(0.4)
        for place, column in zip(x, row, strict=True):
            if printed := str(panel.published.get(name, {}).get(column, "")):
                shift = 0 if as_bars else _STAR_GAP * (index - (len(values) - 1) / 2)
                _mark_published(axes, place, printed, "white" if as_bars else colour, shift)
    if any(panel.published.get(name) for name in values):
        [legend["Published"]] = axes.plot([], [], " ", color="white", **_PUBLISHED)
    places = range(len(columns)) if as_bars else columns
    axes.set_xticks(places, map(column_name, columns), fontsize="small")
    axes.set(title=panel.title, xlabel=panel.axis, ylabel=panel.unit, axisbelow=True)
    axes.grid(axis="y", alpha=0.3)
    if len(legend) > 1:
        below = {"loc": "outside lower center", "ncols": 3, "fontsize": "small", "frameon": False}
        figure.legend(legend.values(), legend.keys(), **below)
    return axes


def _colour(number: int) -> tuple[float, ...]:
    """matplotlib's usual ten, and then a paler shade of each."""
    pairs = require("matplotlib", "evaluate").colormaps["tab20"].colors
    return (*pairs[::2], *pairs[1::2])[number % len(pairs)]


def _mark_published(axes: Any, x: float, printed: str, colour: Any, shift: float) -> None:
    """The paper's "35 to 44" becomes two stars and a line, and "about 10" one star."""
    ends = [*map(float, re.findall(r"-?\d+(?:\.\d+)?", printed))]
    [stars] = axes.plot([x] * len(ends), ends, ":", color=colour, zorder=3, **_PUBLISHED)
    offset_copy = require("matplotlib.transforms", "evaluate").offset_copy
    shifted = offset_copy(axes.transData, axes.figure, x=shift, units="points")
    stars.set(transform=shifted, clip_on=False)


def _is_wide(panel: Panel) -> bool:
    """Whether it has too many bars, or too long names under them, to stand beside another."""
    names = [column for column in panel.columns if isinstance(column, str)]
    return len(names) * len(panel.rows) > _MOST_BARS or len("".join(names)) > _MOST_LETTERS
