"""Accuracy against the budget, the severity and the certified radius."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._utils.extras import require
from ..results import Accuracy, Result
from .captions import NORM_NAMES, describe_attack, describe_budget, describe_views
from .corruptions import corruption_grids

PLOTS = "attacks-linf", "attacks-l2", "corruptions", "certified"
FORMATS = "png", "pdf"
_RADII = 200
_MOST_TICKS = 8  # With no more points than this, each is named as the tables name it.


class Curve(NamedTuple):
    label: str
    points: dict[float, Accuracy]


def draw_plots(results: Sequence[Result]) -> dict[str, bytes]:
    """PNG and PDF files, by name, for each kind of measurement that `results` hold."""
    results = [result for result in results if not result.surrogate]
    plots = {
        f"attacks-{norm}": (f"ε ({name})", [*_attack_curves(results, norm)])
        for norm, name in NORM_NAMES.items()
    }
    plots["corruptions"] = "Severity", [*_corruption_curves(results)]
    plots["certified"] = "Certified L2 radius", [*_certified_curves(results)]
    figures = {name: _draw(axis, curves) for name, (axis, curves) in plots.items() if curves}
    return {f"{name}.{kind}": _save(figures[name], kind) for name in figures for kind in FORMATS}


def _label(result: Result, *details: str) -> str:
    parts = describe_views(result.protocol), *details, f"{result.data['images']:,} images"
    # Modules that were given no name share that of their type.
    return (
        f"{result.model['name']} ({result.model['digest'][:8]})\n{'; '.join(filter(None, parts))}"
    )


def _corrupted_by(result: Result) -> str:
    protocol = result.protocol
    return f"{protocol.corruption} {protocol.severity}" if protocol.corruption else ""


def _attack_curves(results: Sequence[Result], norm: str) -> Iterator[Curve]:
    for result in results:
        if result.protocol.attack and result.protocol.norm == norm:
            doubt = "SEE THE WARNINGS" if result.findings else ""
            label = _label(result, describe_attack(result.protocol), _corrupted_by(result), doubt)
            yield Curve(label, {eps: result.accuracy(eps) for eps in sorted({0, *result.attacked})})


def _corruption_curves(results: Sequence[Result]) -> Iterator[Curve]:
    for grid in corruption_grids(results):
        names = grid.scored or grid.names
        means = {severity: grid.mean(names, [severity]) for severity in grid.severities}
        points: dict[float, Accuracy] = {severity: m for severity, m in means.items() if m}
        what = f"mean of {len(names)} corruptions" if len(names) > 1 else names[0]
        if points:
            yield Curve(_label(grid.first, what), points)


def _certified_curves(results: Sequence[Result]) -> Iterator[Curve]:
    for result in results:
        if sigma := result.protocol.certify_sigma:
            radii = np.linspace(0, 1.05 * max(result.records["radius"].max(), sigma), _RADII)
            if result.protocol.certify_radii:
                radii = np.unique([0, *result.protocol.certify_radii])
            label = _label(result, f"σ = {sigma:g}", _corrupted_by(result))
            yield Curve(label, {radius: result.certified_accuracy(radius) for radius in radii})


def _draw(axis_label: str, curves: list[Curve]) -> Any:
    figure: Any = require("matplotlib.figure", "evaluate").Figure(figsize=(6, 4))
    axes, lines = figure.subplots(), []
    for curve in curves:
        x, (value, low, high, _) = list(curve.points), 100 * np.array([*curve.points.values()]).T
        lines += axes.plot(x, value, marker="o" if len(x) < _RADII else "", clip_on=False)
        axes.fill_between(x, low, high, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
    axes.set(xlabel=axis_label, ylabel="Accuracy (%), with its 95% interval", ylim=(0, 100))
    if len(measured := sorted({x for curve in curves for x in curve.points})) <= _MOST_TICKS:
        axes.set_xticks(measured, map(describe_budget, measured))
    axes.grid(alpha=0.3)
    labels = [curve.label for curve in curves]
    place = {"loc": "upper left", "bbox_to_anchor": (0, -0.15)}
    for text in axes.legend(lines, labels, fontsize="small", frameon=False, **place).get_texts():
        text.set_parse_math(False)  # A dollar sign in a name is not a formula.
    return figure


def _save(figure: Any, kind: str) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=150, bbox_inches="tight")
    return picture.getvalue()
