"""An experiment's plan, and its tables and figure beside the paper's numbers."""

import io
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from ..evaluation.markdown import code, table
from ..extras import require
from ..models.checkpoints import write_atomically
from ..training.distributed import from_rank_zero, join_ranks, rank
from ..training.logs import say
from .jobs import Job, Trial
from .panels import Experiment, Panel, Picture, Values, column_name
from .study import Study

_INCHES = {Panel: (5.0, 3.8), Picture: (11.0, 4.8)}


def plan(experiments: Sequence[Experiment], study: Study) -> str:
    """List the data, models and evaluations that `experiments` need. This reads no data."""
    jobs = study.jobs(job for experiment in experiments for job in experiment.needs)
    lines = ["Data"]
    lines += [f"  {n:9} {study.data.get(n, f'needs --{n} DIR')}" for n in study.sources(jobs)]
    lines += ["Models"]
    lines += [f"  {study.status(j):9} {j.name}" for j in jobs if not isinstance(j, Trial)]
    lines += ["Evaluations, less what has been done"]
    for text, count in Counter(_describe(j, study) for j in jobs if isinstance(j, Trial)).items():
        lines.append(f"  {text}" + (f", on {count} corrupted sets" if count > 1 else ""))
    return "\n".join(lines)


def _describe(trial: Trial, study: Study) -> str:
    protocol = study.scale.protocol(trial.protocol)
    idle = [] if trial.model.foveated_by else ["fixations", "viewing_distance"]
    idle += [] if trial.model.settings().model.noise_std else ["test_noise"]
    changes = protocol.without("corruption", "severity", *idle).changes()
    text = " ".join(f"{name}={value}" for name, value in changes.items())
    return f"{trial.model.name}: {text}" + ", corrupted" * bool(protocol.corruption)


def reproduce(experiment: Experiment, study: Study) -> str:
    """Do what `experiment` still needs, write NAME.md and NAME.png, and return the Markdown."""
    require("matplotlib.figure", "evaluate")
    study.check_data(experiment.needs)
    jobs = study.jobs(experiment.needs)
    with join_ranks(study.device):
        for number, job in enumerate(jobs, 1):
            if study.progress and rank() == 0:
                what = _describe(job, study) if isinstance(job, Trial) else job.name
                say(f"[{experiment.name} {number}/{len(jobs)}] {what}")
            study.result(job) if isinstance(job, Trial) else study.trained(job)
        values = [p.values(study) if isinstance(p, Panel) else {} for p in experiment.panels]
        return from_rank_zero(lambda: _write(experiment, study, jobs, values))


def _write(experiment: Experiment, study: Study, jobs: list[Job], values: list[Values]) -> str:
    blocks = [f"# {experiment.name}: {experiment.title}", *_conditions(study, jobs)]
    blocks.append(f"The paper: {experiment.claim}")
    for panel, rows in zip(experiment.panels, values, strict=True):
        if isinstance(panel, Panel):
            across = f", by {panel.axis}" if panel.axis else ""
            blocks += [f"## {panel.title}", f"{panel.unit}{across}.", _tabulate(panel, rows)]
    if warnings := list(_warnings(study, jobs)):
        blocks += ["## Warnings of the masked-gradient check", "\n".join(warnings)]
    text = "\n\n".join(blocks) + "\n"

    study.output.mkdir(parents=True, exist_ok=True)
    name = experiment.name
    write_atomically(
        study.output / f"{name}.png", _figure(experiment, study, values, bool(warnings))
    )
    page = f"{text}\n![{name}]({name}.png)\n"
    write_atomically(study.output / f"{name}.md", page.encode(errors="backslashreplace"))
    return text


def _conditions(study: Study, jobs: list[Job]) -> Iterator[str]:
    """What a reader must know before comparing these numbers with the paper's."""
    if departures := ", ".join(study.scale.departures()):
        yield f"**Reduced scale, so not a reproduction**: {departures}."
    facts = []
    for job in jobs:
        if isinstance(job, Trial):
            data, splits = study.result(job).data, study.splits(job.dataset)
            corrupted = f", with corruptions {data['corruptions']}" if "corruptions" in data else ""
            facts.append(
                f"- {job.dataset} ({len(splits.classes):,} classes, {len(splits.train):,} training "
                f"images): tested on {data['images']:,} images of {code(data['path'])}{corrupted}."
            )
        elif study.status(job) == "supplied":
            facts.append(f"- {job.name} was supplied as a checkpoint, not trained here.")
    if facts:
        yield "\n".join(dict.fromkeys(facts))


def _tabulate(panel: Panel, values: Values) -> str:
    lines: list[list[object]] = []
    for name, row in values.items():
        lines.append([name, *(row.get(column, "") for column in panel.columns)])
        if published := panel.published.get(name):
            lines.append(["  published", *(published.get(column, "") for column in panel.columns)])
    return table(["", *map(column_name, panel.columns)], lines)


def _warnings(study: Study, jobs: list[Job]) -> Iterator[str]:
    for job in jobs:
        if isinstance(job, Trial):
            for finding in study.result(job).findings:
                yield f"- {code(_describe(job, study))}: {finding.message}"


def _figure(experiment: Experiment, study: Study, values: list[Values], warned: bool) -> bytes:
    panels = experiment.panels
    across = 3 if len(panels) % 3 == 0 else min(len(panels), 2 if len(panels) <= 4 else 4)
    down, (width, height) = math.ceil(len(panels) / across), _INCHES[type(panels[0])]
    figure = require("matplotlib.figure", "evaluate").Figure(
        figsize=(max(across * width, 7), down * height + 0.4), layout="constrained"
    )
    notes = ["Reduced scale: not a reproduction."] * any(study.scale.departures())
    notes += [f"See the warnings in {experiment.name}.md."] * warned
    figure.suptitle(f"{experiment.name}: {experiment.title}\n{' '.join(notes)}".strip())
    places = figure.subfigures(down, across, squeeze=False).flat
    for place, panel, rows in zip(places, panels, values, strict=False):
        if isinstance(panel, Panel):
            panel.draw(place, rows)
        else:
            place.suptitle(panel.title)
            panel.draw(place, study)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return picture.getvalue()
