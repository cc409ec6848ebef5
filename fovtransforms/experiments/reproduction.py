"""An experiment's plan, and its tables and figure beside the paper's numbers."""

import io
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from .._utils.atomic_files import write_atomically
from .._utils.distributed import from_rank_zero, join_ranks, rank
from .._utils.extras import require
from ..evaluation.reporting.captions import describe_budget
from ..evaluation.reporting.tables import code, table
from ..training.logs import say
from .jobs import IMAGENET_A, Job, Model, Published, Trial
from .panels import Experiment, Panel, Picture, Values, column_name
from .study import Study, flag

_PANEL_INCHES, _PICTURE_WIDTH = (5.0, 3.8), 11.0
_COLOURS = 10


def plan(experiments: Sequence[Experiment], study: Study) -> str:
    """List the data, models and evaluations that `experiments` need. This reads no data."""
    jobs = study.jobs(job for experiment in experiments for job in experiment.needs)
    lines = ["Data"]
    lines += [f"  {n:11} {study.data.get(n, f'needs {flag(n)}')}" for n in study.sources(jobs)]
    lines += ["Models"]
    lines += [f"  {study.status(j):9} {j.name}" for j in jobs if not isinstance(j, Trial)]
    lines += ["Evaluations, less what has been done"]
    for text, count in Counter(_describe(j, study) for j in jobs if isinstance(j, Trial)).items():
        sets = "corrupted sets" if text.endswith("corrupted") else "sets of images"
        lines.append(f"  {text}" + (f", on {count} {sets}" if count > 1 else ""))
    return "\n".join(lines)


def _describe(trial: Trial, study: Study) -> str:
    protocol = study.scale.protocol(trial.protocol)
    idle = []
    if isinstance(trial.model, Model):
        idle += [] if trial.model.foveated_by else ["fixations", "viewing_distance"]
        idle += [] if trial.model.settings().model.noise_std else ["test_noise"]
    changes = protocol.without("corruption", "severity", *idle).changes()
    if protocol.budgets:
        changes["budgets"] = ",".join(map(describe_budget, protocol.budgets))
    text = " ".join(f"{name}={value}" for name, value in changes.items())
    text += f", from {trial.surrogate.name}" if trial.surrogate else ""
    text += f", on {trial.variant}" if trial.variant else ""
    return f"{trial.name}: {text}" + ", corrupted" * bool(protocol.corruption)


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
            study.result(job, jobs) if isinstance(job, Trial) else study.trained(job)
        values = [p.values(study) if isinstance(p, Panel) else {} for p in experiment.panels]
        return from_rank_zero(lambda: _write(experiment, study, jobs, values))


def _write(experiment: Experiment, study: Study, jobs: list[Job], values: list[Values]) -> str:
    blocks = [f"# {experiment.name}: {experiment.title}", *_conditions(study, jobs)]
    blocks.append(f"The paper: {experiment.claim}")
    for panel, rows in zip(experiment.panels, values, strict=True):
        if isinstance(panel, Panel):
            across = f", by {panel.axis}" if panel.axis else ""
            blocks += [f"## {panel.title}", f"{panel.unit}{across}.", _tabulate(panel, rows)]
    blocks += dict.fromkeys(n for p in experiment.panels if isinstance(p, Panel) for n in p.notes)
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
            data, about = study.result(job).data, job.dataset
            if job.dataset != IMAGENET_A:
                splits = study.splits(job.dataset)
                about += (
                    f" ({len(splits.classes):,} classes, {len(splits.train):,} training images)"
                )
            corrupted = f", with corruptions {data['corruptions']}" if "corruptions" in data else ""
            tested = f"tested on {data['images']:,} images of {code(data['path'])}{corrupted}"
            facts.append(f"- {about}: {tested}.")
        elif study.status(job) == "supplied":
            facts.append(f"- {job.name} was supplied as a checkpoint, not trained here.")
        elif isinstance(job, Published) and not study.has_stand_in(job):
            facts.append(f"- {job.name} is {code(str(study.trained(job)))}.")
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
    """Charts fill a grid, and each picture has a row below it."""
    pairs = zip(experiment.panels, values, strict=True)
    charts = [(panel, rows) for panel, rows in pairs if isinstance(panel, Panel)]
    pictures = [panel for panel in experiment.panels if isinstance(panel, Picture)]
    (width, height), count = _PANEL_INCHES, len(charts)
    across = 3 if count % 3 == 0 else min(count, 2 if count <= 4 else 4)
    if any(panel.is_wide for panel, _ in charts):
        across, width = 1, _PICTURE_WIDTH
    heights = [math.ceil(count / across) * height] * bool(count) + [p.height for p in pictures]
    width = max(across * width * bool(count), _PICTURE_WIDTH if pictures else 7)
    figure = require("matplotlib.figure", "evaluate").Figure(
        figsize=(width, sum(heights) + 0.4), layout="constrained"
    )
    notes = ["Reduced scale: not a reproduction."] * any(study.scale.departures())
    notes += [f"See the warnings in {experiment.name}.md."] * warned
    figure.suptitle(f"{experiment.name}: {experiment.title}\n{' '.join(notes)}".strip())
    bands = list(figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat)
    if charts:
        places = bands.pop(0).subfigures(math.ceil(count / across), across, squeeze=False).flat
        names = list(dict.fromkeys(name for _, rows in charts for name in rows))
        for place, (panel, rows) in zip(places, charts, strict=False):
            # A row keeps its colour from panel to panel, if there are enough colours.
            panel.draw(place, rows, names if len(names) <= _COLOURS else list(rows))
    for band, each in zip(bands, pictures, strict=True):
        band.suptitle(each.title)
        each.draw(band, study)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return picture.getvalue()
