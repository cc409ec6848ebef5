"""Results as Markdown tables, with their intervals and the findings that qualify them."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..._utils.atomic_files import write_atomically
from ..output_folder import result_files, why_superseded
from ..results import Result, group_by
from .captions import (
    describe_attack,
    describe_budget,
    describe_model,
    describe_views,
    notes,
    same_subject,
)
from .comparison import ACCURACY, Comparison
from .corruptions import CorruptionGrid, corruption_grids
from .plots import FORMATS, PLOTS, draw_plots
from .quick_copies import load_quickly
from .tables import code, table
from .transfer_tables import matrices

REPORT = "report.md"
_BESIDE_REPORT = {f"{name}.{kind}" for name in PLOTS for kind in FORMATS} | {
    f"accuracy.{kind}" for kind in ("md", "csv", "tex")
}
_RADII_IN_SIGMAS = (0, 0.5, 1, 2, 3)


def report(results: Sequence[Result]) -> str:
    """Return results as Markdown: the table of models by budgets, any transfers, and each model.

    Args:
        results: From `evaluate` or `load_results`. One that another of them supersedes is named at
            the end, without its figures.
    """
    current = _current(results)
    comparison = Comparison(current)
    blocks = ["# Evaluation"]
    blocks.append(comparison.markdown() if comparison.rows else ACCURACY)
    blocks += matrices(current)
    for section in group_by([result for result in current if not result.surrogate], same_subject):
        blocks += _section(section)
    if left_out := Counter((r.model["name"], why) for r, why in why_superseded(results).items()):
        rows = [[code(name), count, reason] for (name, reason), count in left_out.items()]
        blocks += ["## Superseded", table(["Model", "Results left out", "Because"], rows)]
    return "\n\n".join(blocks) + "\n"


def write_report(results: Sequence[Result], folder: str | Path) -> Path:
    """Write the `report` as report.md, and return its path.

    Beside it go its plots as PNG and PDF, and its first table as `accuracy.md`, `.csv` and `.tex`.

    Args:
        results: From `evaluate` or `load_results`.
        folder: It is made if need be. An earlier report there is replaced, with its plots.

    Raises:
        ImportError: For plots without matplotlib, which the extra "evaluate" installs.
    """
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    current = _current(results)
    files, text = draw_plots(current), report(results)
    text += "".join(f"\n![{name}]({name}.png)\n" for name in PLOTS if f"{name}.png" in files)
    pages = {REPORT: text}
    if (comparison := Comparison(current)).rows:
        pages["accuracy.md"] = comparison.markdown() + "\n"
        pages["accuracy.csv"], pages["accuracy.tex"] = comparison.csv(), comparison.latex()
    files |= {name: page.encode(errors="backslashreplace") for name, page in pages.items()}
    for name, contents in files.items():
        write_atomically(folder / name, contents)
    for name in _BESIDE_REPORT - files.keys():  # which would show superseded figures
        (folder / name).unlink(missing_ok=True)
    return folder / REPORT


def update_report(folder: str | Path) -> Path:
    """`write_report` on all of a folder's results, to which other jobs may be adding."""
    reported = None
    while (files := {f: f.stat().st_mtime_ns for f in result_files(folder)}) != reported:
        results = map(load_quickly, files)
        write_report(sorted(results, key=lambda result: result.model["name"]), folder)
        reported = files
    return Path(folder).expanduser() / REPORT


def _current(results: Sequence[Result]) -> list[Result]:
    superseded = why_superseded(results)
    standing = [result for result in results if result not in superseded]
    # Of repeats the newest counts. Formats 1 and 2 have no time, but a later one has more columns.
    repeats = group_by(standing, _same_measurement)
    return [max(group, key=lambda r: (r.finished, len(r.records))) for group in repeats]


def _same_measurement(result: Result) -> Hashable:
    surrogate = result.surrogate["digest"] if result.surrogate else None
    return same_subject(result), result.protocol, result.data["digest"], surrogate


def _section(results: list[Result]) -> Iterator[str]:
    first = results[0]
    model, data, views = first.model, first.data, describe_views(first.protocol)
    yield f"## {code(model['name'])}" + (f": {views}" if views else "")
    yield f"On {data['images']:,} images of {code(data['path'])}: {describe_model(first)}."
    yield from notes(results)
    if first.is_bound:
        yield "**These are upper bounds, not a defence**: the label picks each image's fixation."
    if clean := [r for r in results if not (r.protocol.certify_sigma or r.protocol.corruption)]:
        yield from _clean(max(clean, key=lambda result: len(result.records)))
    for result in results:
        if result.protocol.attack:
            yield from _attack(result)
        elif result.protocol.certify_sigma:
            yield from _certification(result, result.protocol.certify_sigma)
    for grid in corruption_grids(results):
        yield from _corruptions(grid)


def _clean(result: Result) -> Iterator[str]:
    records = result.records
    yield f"Clean: {result.accuracy()}"
    if "any_correct" in records:
        yield f"Any, an upper bound that uses the label: {result.any_bound()}"
    if "confidence" in records:
        yield f"Mean confidence in the predicted label: {100 * records['confidence'].mean():.1f}"
    if "potential_points" in records:
        potential, right = (records[f"{kind}_points"].mean() for kind in ("potential", "right"))
        yield f"Fixation points of an image: {potential:.1f} potential, of which {right:.1f} right."


def _heading(title: str, result: Result) -> str:
    protocol = result.protocol
    on = f", on {protocol.corruption} {protocol.severity}" if protocol.corruption else ""
    return f"### {title}{on}"


def _attack(result: Result) -> Iterator[str]:
    yield _heading(describe_attack(result.protocol), result)
    budgets, columns = sorted({0, *result.attacked}), {"Accuracy": result.accuracy}
    if all("any_correct" in result.at(eps) for eps in budgets):
        columns["Any (a bound)"] = result.any_bound
    rows = [[describe_budget(eps), *(at(eps) for at in columns.values())] for eps in budgets]
    yield table(["ε", *columns], rows)
    for finding in result.findings:
        yield f"**Warning ({finding.kind}).** {finding.message}"
    if not result.protocol.check:
        yield "The masked-gradient check was turned off."
    elif not result.findings:
        yield "The masked-gradient check found nothing."


def _certification(result: Result, sigma: float) -> Iterator[str]:
    draws, alpha = result.protocol.certify_samples, result.protocol.certify_alpha
    yield _heading(f"CERTIFY, σ = {sigma:g}, {draws:,} draws, α = {alpha:g}", result)
    radii = result.protocol.certify_radii or [sigma * multiple for multiple in _RADII_IN_SIGMAS]
    rows = [[f"{radius:g}", result.certified_accuracy(radius)] for radius in radii]
    yield table(["L2 radius", "Certified accuracy"], rows)
    yield f"It abstained on {np.mean(result.records['prediction'] < 0):.1%} of the images."


def _corruptions(grid: CorruptionGrid) -> Iterator[str]:
    groups = {name: [name] for name in grid.names}
    if len(grid.scored) > 1:
        less = ", less the Gaussian ones" if grid.scored != grid.names else ""
        groups[f"Mean of {len(grid.scored)}{less}"] = grid.scored
    columns = [*([severity] for severity in grid.severities), grid.severities]
    rows = [
        [title, *(grid.mean(names, severities) or "" for severities in columns)]
        for title, names in groups.items()
    ]
    yield "### Corruptions"
    yield f"Images: {code(grid.first.data['corruptions'])}."
    yield table(["Corruption", *(f"Severity {n}" for n in grid.severities), "Mean"], rows)
