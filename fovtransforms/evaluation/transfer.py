"""The transfer matrix: images that are attacked on one model, and shown to others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..datasets import Samples, open_samples
from .engine.jobs import Job, Workshop, name_of, open_workshop, title_of
from .engine.journal import reseed
from .engine.scoring import Batch, Columns, Measures
from .engine.vicinity import Vicinity
from .protocol import ATTACK_FIELDS, TRANSFER_ATTACKS, TRANSFER_DEFAULTS, Protocol
from .results import Records, Result

Subject = nn.Module | str | Path


def evaluate_transfer(
    surrogate: Subject | Sequence[nn.Module],
    targets: Mapping[str, Subject] | Sequence[Subject],
    samples: Samples | str | Path,
    protocol: Protocol,
    output: str | Path,
    *,
    gaze: Subject | None = None,
    corrupted: str | Path | None = None,
    name: str | None = None,
    batch_size: int = 32,
    device: str = "auto",
    workers: int | None = None,
    progress: bool = True,
) -> dict[str, Result]:
    """Attack `surrogate`, show each attacked batch to every target, and return each one's result.

    Every image is attacked, once, whether or not the surrogate gets it right. All the models see
    the surrogate's crop, unless the protocol names another. A target that withstands these images
    has not been shown to be robust: `evaluate` attacks the target itself.

    Args:
        surrogate: As the `model` of `evaluate`. For LGV, a folder of snapshots or a list of models.
        targets: Likewise, by name; or a list, whose names are their paths or types.
        protocol: Its attack is one of `TRANSFER_ATTACKS`, by default with the budget and steps of
            the active-vision paper. Its views apply to every model that can follow them.
        name: The surrogate's name in reports.

    The other arguments, the errors, and what is reused and resumed are as in `evaluate`. Adding a
    target repeats the attack, but not the other targets' passes.
    """
    if protocol.attack not in TRANSFER_ATTACKS:
        raise ValueError(f"The attack must be one of {TRANSFER_ATTACKS}, not {protocol.attack!r}")
    eps, steps = TRANSFER_DEFAULTS[protocol.attack]
    protocol = replace(protocol, budgets=protocol.budgets or (eps,), steps=protocol.steps or steps)
    named = _by_name(targets)
    with open_workshop(output, gaze, corrupted, batch_size, device, workers, progress) as workshop:
        samples = samples if isinstance(samples, Samples) else open_samples(samples)
        source = surrogate_job(workshop, surrogate, samples, protocol, name)
        crop = {field: source.about_model[field] for field in ("size", "preset")}
        seen = replace(protocol.unattacked(), **crop)
        jobs = {name: workshop.job(model, samples, seen, name) for name, model in named.items()}

        attack = source.protocol.without("freeze_fixations", "check")
        clean = _show(source, list(jobs.values()), None)
        attacked = {
            eps: _show(source, list(jobs.values()), replace(attack, budgets=(eps,)))
            for eps in attack.budgets
        }
        about = {field: source.about_model[field] for field in ("name", "digest")}
        return {
            name: job.save(
                _under(job, attack),
                clean[index],
                {eps: records[index] for eps, records in attacked.items()},
                surrogate=about,
            )
            for index, (name, job) in enumerate(jobs.items())
        }


def surrogate_job(
    workshop: Workshop, surrogate: Any, samples: Samples, protocol: Protocol, name: str | None
) -> Job:
    """Make a surrogate ready for the protocol's attack."""
    if str(protocol.attack).startswith("lgv"):
        name, surrogate = name or name_of(surrogate), Vicinity(surrogate)
    elif not isinstance(surrogate, Subject):
        raise ValueError(f"Only LGV takes several surrogates at once, and {protocol.attack} one")
    # Downsampling after the attack is the targets' affair.
    own = protocol if protocol.downsample_first else protocol.without("downsample")
    return workshop.job(surrogate, samples, own, name)


def _by_name(targets: Mapping[str, Subject] | Sequence[Subject]) -> Mapping[str, Subject]:
    if isinstance(targets, Subject) or not targets:
        raise ValueError("targets must be a list or a dict of at least one model")
    if isinstance(targets, Mapping):
        return targets
    if len(named := {name_of(target): target for target in targets}) < len(targets):
        raise ValueError("Two targets have the same name: give them in a dict, by name")
    return named


def _under(target: Job, attack: Protocol) -> Protocol:
    """The target's way of looking, with the surrogate's attack."""
    return replace(target.protocol, **{field: getattr(attack, field) for field in ATTACK_FIELDS})


def _show(source: Job, targets: list[Job], attack: Protocol | None) -> list[Records]:
    """Each target's records, from one pass over the images: attacked at one budget, or clean."""
    title = title_of(attack or source.protocol.unattacked())
    if attack:
        # How the surrogate looks changes the attack. What is recorded of the targets does not.
        origin = source.about_model["digest"], attack.without("diagnostics").changes()
        keys = [job.key(title, _under(job, attack), origin) for job in targets]
        attacker = Measures(source.model, attack)
    else:
        keys = [job.key(title, job.protocol) for job in targets]
    jobs = dict(zip(keys, targets, strict=True))
    scorers = {key: Measures(job.model, job.protocol) for key, job in jobs.items()}
    labels = {key: _relabelling(source, job) for key, job in jobs.items()}

    def measure(batch: Batch, lacking: list[str]) -> dict[str, Columns]:
        images, more = batch.images, {}
        if attack:
            images, more["distance"] = attacker.attack(batch, transfer=True)
        columns, shared = {}, Batch(images, batch.labels, batch.seeds, searches={})
        for key in lacking:
            shown = shared._replace(labels=labels[key][batch.labels])
            reseed(shown)  # A random target's draws must not depend on its company.
            columns[key] = {"label": shown.labels} | scorers[key].accuracy(shown) | more
        return columns

    batch_size = source.workshop.batch_size
    records = source.runner.run_together(keys, title, source.samples, measure, batch_size)
    return [records[key] for key in keys]


def _relabelling(source: Job, target: Job) -> torch.Tensor:
    """The target's label for each of the surrogate's, since their classes may differ in order."""
    table = torch.full([len(source.samples.classes)], -1)
    table[torch.tensor(source.samples.labels)] = torch.tensor(target.samples.labels)
    return table.to(source.runner.device)
