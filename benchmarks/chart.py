"""The manual's chart: each transform beside its fastest peer and a copy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rows import Row, Run, number

from fovtransforms._utils.extras import require

_OURS, _PEER, _FLOOR = "#0b6bcb", "#d9730d", "#80868b"


def draw_chart(runs: Sequence[Run], path: Path) -> None:
    """A panel for each run. Times span decades, so they are points on a log scale, not bars."""
    panels = [(run, rows) for run in runs if (rows := _base_cases(run))]
    if not panels:
        raise ValueError("The chart needs the transforms' base cases, which no run has")
    size = 6 * len(panels), 1.5 + 0.42 * max(len(rows) for _, rows in panels)
    figure = require("matplotlib.figure", "evaluate").Figure(size, layout="constrained")
    for axes, (run, rows) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
    ):
        _draw_panel(axes, rows)
        axes.set_title(run.hardware, fontsize="medium", parse_math=False)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=130)


def _base_cases(run: Run) -> list[Row]:
    """Each transform's functional, or the transform itself where it has none."""
    first: dict[str, Row] = {}
    for row in run.rows:
        if row.suite == "transforms" and row.case in ("functional", "transform"):
            first.setdefault(row.subject, row)
    return list(first.values())


def _draw_panel(axes: Any, rows: Sequence[Row]) -> None:
    ours = {y: row.ours.seconds * 1e6 for y, row in enumerate(rows)}
    floors = {y: row.floor.seconds * 1e6 for y, row in enumerate(rows)}
    names = {y: name for y, row in enumerate(rows) if (name := row.fastest_peer)}
    peers = {y: rows[y].peers[name].seconds * 1e6 for y, name in names.items()}
    for times, marker, colour, label in (
        (ours, "o", _OURS, "fovtransforms"),
        (peers, "s", _PEER, "the fastest peer"),
        (floors, "|", _FLOOR, "a copy"),
    ):
        axes.scatter(
            list(times.values()), list(times), 50, colour, marker=marker, label=label, zorder=2
        )

    for y, time in ours.items():
        side = 1 if peers.get(y, 0) > time else -1  # Each label points away from the other.
        _label(axes, number(time), time, y, -side, _OURS)
        if y in peers:
            _label(axes, f"{number(peers[y])} {names[y]}", peers[y], y, side, _PEER)
    axes.set_yticks(list(ours), [row.subject for row in rows])
    axes.set(xscale="log", xlabel="µs for a 224×224 image", ylim=(len(rows) - 0.5, -0.8))
    axes.margins(x=0.2)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _label(axes: Any, text: str, x: float, y: int, side: int, colour: str) -> None:
    place = {"textcoords": "offset points", "ha": "left" if side > 0 else "right"}
    axes.annotate(text, (x, y), (2 * side, 6), color=colour, fontsize="small", **place)
