"""What some experiments still need: flags, models and evaluations."""

import textwrap
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

from ..evaluation import Protocol
from ..evaluation.engine.scoring import ORACLE_SIDE
from .inputs import flag
from .jobs import Dorsal, Job, Network, Trial
from .panels import Experiment
from .study import Study

Kind = Literal[
    "clean", "corrupted", "certified", "white-box attacks", "transfer attacks", "transfer scoring"
]

# A plan reads no data, so it counts the test images that the papers have.
_IMAGES = {
    "cifar10": 10_000,
    "ecoset10": 1000,
    "ecoset": 1130,
    "imagenet": 2000,
    "imagenet-a": 7500,
}
# VMI tries five neighbours. AutoAttack runs APGD, then APGD and FAB at nine targets each.
_GRADIENTS_A_STEP = {"vmi": 6, "autoattack": 19}


class _Work(NamedTuple):
    """One sweep over some images. Trials that ask for equal ones share it."""

    kind: Kind
    what: Hashable
    passes: int  # for each image


def plan(experiments: Sequence[Experiment], study: Study) -> str:
    """Return a text that says which flags are needed, and what is left to train and to evaluate.

    This reads no images or weights, and writes nothing.

    Args:
        experiments: Values of `EXPERIMENTS`.
        study: Whose folder may hold some of the work already.
    """
    jobs = study.jobs(job for experiment in experiments for job in experiment.needs)
    networks = [job for job in jobs if not isinstance(job, Trial)]
    trials = [job for job in jobs if isinstance(job, Trial)]
    return "\n".join([*_flags(jobs, study), *_models(networks, study), *_totals(trials, study)])


def _flags(jobs: list[Job], study: Study) -> Iterator[str]:
    lacking = dict.fromkeys(study.sources(jobs), "missing")
    if Dorsal() in jobs and not study.networks.is_supplied(Dorsal()):
        lacking["boxes"] = "missing, unless ImageNet's annotations.json has them"
    for job in jobs:
        if isinstance(job, Trial) and job.protocol.corruption:
            lacking[f"{job.dataset}-c"] = "optional: without it, corruptions are generated"
    yield "Flags" if lacking else "Flags: none needed"
    for name, text in lacking.items():
        yield f"  {flag(name):20}{study.data.get(name, text)}"


def _models(networks: list[Network], study: Study) -> Iterator[str]:
    statuses = {network.name: study.networks.status(network) for network in networks}
    left = {name: status for name, status in statuses.items() if status in ("resume", "train")}
    published = [*statuses.values()].count("published")
    others = f", and {published} come from timm or your files" if published else ""
    yield f"Models: {len(left)} of {len(networks)} left to train{others}"
    for status in ("resume", "train"):
        names = " ".join(name for name in left if left[name] == status)
        yield from textwrap.wrap(
            names,
            100,
            initial_indent=f"  {status:8}",
            subsequent_indent=" " * 10,
            break_on_hyphens=False,
        )


def _totals(trials: list[Trial], study: Study) -> Iterator[str]:
    wanted, done = _images(trials, study), _images(filter(study.has_finished, trials), study)
    left = {work: n - done.get(work, 0) for work, n in wanted.items() if n > done.get(work, 0)}
    yield f"Evaluations: {len(left):,} of {len(wanted):,} left"
    if not left:
        return
    yield f"  {'':18}{'count':>7}{'images':>13}{'passes':>16}"
    for kind in (*get_args(Kind), "total"):
        if some := {work: n for work, n in left.items() if kind in (work.kind, "total")}:
            passes = sum(work.passes * images for work, images in some.items())
            yield f"  {kind:18}{len(some):7,}{sum(some.values()):13,}{passes:16,}"
    yield "  A pass is one image through a model with all its views, with or without a gradient."
    yield "  The counts assume the whole test sets, and that no attack or certificate stops early."


def _images(trials: Iterable[Trial], study: Study) -> dict[_Work, int]:
    """The images of each sweep. A trial's are among those of any trial with more."""
    images: dict[_Work, int] = {}
    for trial in trials:
        count = trial.images or _IMAGES[trial.dataset]
        count = min(count, study.scale.images or count)
        for work in _work(trial, study.protocol(trial).without(*trial.idle_fields)):
            images[work] = max(images.get(work, 0), count)
    return images


def _work(trial: Trial, protocol: Protocol) -> Iterator[_Work]:
    who, clean = (trial.name, trial.dataset, trial.variant), protocol.unattacked()
    looks = ORACLE_SIDE**2 if protocol.fixations == "oracle" else 1
    if protocol.certify_sigma:
        yield _Work("certified", (who, clean), protocol.certify_samples)
    else:
        yield _Work("corrupted" if protocol.corruption else "clean", (who, clean), looks)
    for eps in protocol.budgets:
        one = replace(protocol, budgets=(eps,))
        passes = (one.steps or 0) * one.eot * _GRADIENTS_A_STEP.get(str(one.attack), 1)
        passes += one.queries if one.attack == "autoattack" else 0
        if trial.surrogate:
            yield _Work("transfer attacks", (trial.shared_work, eps), passes)
            yield _Work("transfer scoring", (who, trial.surrogate, one), 1)
        else:
            yield _Work("white-box attacks", (who, one), looks * (passes + 1))
