"""Running an experiment, and its page of tables beside the paper's numbers."""

from collections.abc import Iterator

from .._utils.atomic_files import write_atomically
from .._utils.distributed import from_rank_zero, join_ranks, rank
from .._utils.extras import require
from ..evaluation.reporting.captions import describe_budget
from ..evaluation.reporting.tables import code, table
from ..training.logs import say
from .charts import draw_figure
from .jobs import IMAGENET_A, Job, Trial
from .panels import Experiment, Panel, Values, column_name
from .speed import Speed, describe_timing
from .study import Study


def reproduce(experiment: Experiment, study: Study) -> str:
    """Do the work that an experiment still needs, and write its tables and its figure.

    Args:
        experiment: A value of `EXPERIMENTS`.
        study: It has the data, and its folder receives NAME.md and NAME.png.

    Returns:
        The tables, as Markdown.

    Raises:
        ValueError: Before any work, if the study lacks some data or weights.
        TrainingError: If the study's folder holds a run with other settings.
    """
    require("matplotlib.figure", "evaluate")
    study.check_data(experiment.needs)
    study.expect(experiment.needs)
    jobs = study.jobs(experiment.needs)
    with join_ranks(study.device):
        for number, job in enumerate(jobs, 1):
            if study.progress and rank() == 0:
                what = _describe(job, study) if isinstance(job, Trial) else job.name
                say(f"[{experiment.name} {number}/{len(jobs)}] {what}")
            if isinstance(job, Trial):
                study.result(job)
            else:
                study.networks.trained(job)
        values = [p.values(study) if isinstance(p, Panel) else {} for p in experiment.panels]
        return from_rank_zero(lambda: _write(experiment, study, jobs, values))


def _describe(trial: Trial, study: Study) -> str:
    protocol = study.protocol(trial)
    changes = protocol.without(*trial.idle_fields).changes()
    if protocol.budgets:
        changes["budgets"] = ",".join(map(describe_budget, protocol.budgets))
    text = " ".join(f"{name}={value}" for name, value in changes.items())
    text += f", from {trial.surrogate.name}" if trial.surrogate else ""
    text += f", on {trial.variant}" if trial.variant else ""
    return f"{trial.name}: {text or 'clean'}"


def _write(experiment: Experiment, study: Study, jobs: list[Job], values: list[Values]) -> str:
    blocks = [f"# {experiment.name}: {experiment.title}", *_conditions(experiment, study, jobs)]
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
    notes = ["Reduced scale: not a reproduction."] if any(study.scale.departures()) else []
    if warnings:
        notes.append(f"See the warnings in {name}.md.")
    write_atomically(study.output / f"{name}.png", draw_figure(experiment, study, values, notes))
    page = f"{text}\n![{name}]({name}.png)\n"
    write_atomically(study.output / f"{name}.md", page.encode(errors="backslashreplace"))
    return text


def _conditions(experiment: Experiment, study: Study, jobs: list[Job]) -> Iterator[str]:
    """What a reader must know before comparing these numbers with the paper's."""
    if departures := ", ".join(study.scale.departures()):
        yield f"**Reduced scale, so not a reproduction**: {departures}."
    facts = []
    for job in jobs:
        if isinstance(job, Trial):
            data, about = study.result(job).data, str(job.dataset)
            if job.dataset != IMAGENET_A:
                splits = study.inputs.splits(job.dataset)
                about += (
                    f" ({len(splits.classes):,} classes, {len(splits.train):,} training images)"
                )
            corrupted = f", with corruptions {data['corruptions']}" if "corruptions" in data else ""
            tested = f"tested on {data['images']:,} images of {code(data['path'])}{corrupted}"
            facts.append(f"- {about}: {tested}.")
        elif study.networks.status(job) == "supplied":
            facts.append(f"- {job.name} was supplied as a checkpoint, not trained here.")
        elif study.networks.status(job) == "published":
            facts.append(f"- {job.name} is {code(str(study.networks.trained(job)))}.")
    facts += _precision(study, jobs)
    cells = (cell for p in experiment.panels if isinstance(p, Panel) for cell in p.cells)
    if any(isinstance(cell, Speed) for cell in cells):
        facts.append(f"- {describe_timing(study)}")
    if facts:
        yield "\n".join(dict.fromkeys(facts))


def _precision(study: Study, jobs: list[Job]) -> Iterator[str]:
    """As the results record it."""
    protocols = [study.result(job).protocol for job in jobs if isinstance(job, Trial)]
    if precisions := sorted({protocol.precision for protocol in protocols if protocol.attack}):
        yield f"- Attacks ran in {' or '.join(precisions)}, and images were scored in float32."
    elif protocols:
        yield "- Images were scored in float32."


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
