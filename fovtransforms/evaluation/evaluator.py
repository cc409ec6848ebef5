"""Evaluating a model under a protocol."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import nn

from ..datasets import Samples
from . import masked_gradients
from .engine.jobs import Job, open_workshop
from .engine.prepared_model import is_foveated
from .engine.resizing import bare
from .engine.scoring import Measures
from .protocol import ATTACKS, Protocol
from .results import Finding, Records, Result


def evaluate(
    model: nn.Module | str | Path,
    samples: Samples | str | Path,
    protocol: Protocol,
    output: str | Path,
    *,
    gaze: nn.Module | str | Path | None = None,
    corrupted: str | Path | None = None,
    name: str | None = None,
    batch_size: int = 32,
    device: str = "auto",
    workers: int | None = None,
    progress: bool = True,
) -> Result:
    """Evaluate `model` on `samples` under `protocol`, and save the result in the folder `output`.

    One folder can hold any number of models, data sets and protocols. Whatever it already holds for
    the same weights, images and settings is reused, budget by budget and batch by batch, so the
    same call resumes a job that was stopped. Under torchrun, call it on every rank, and wrap
    several calls in `training.join_ranks()`; each rank gets the whole result. The model and
    torch's random state are left as they were.

    Args:
        model: A module from [0, 1] images to logits, or a name for `open_model`.
            The optional attributes `size` (224), `preset` ("short-side") and `classes`, of the
            model, its `config` or a classifier within it, choose the crop and match labels by name.
        samples: A split from `load_splits` or `balanced_subset`, or a path for `open_samples`.
        protocol: What to measure.
        output: The folder, which is made if need be.
        gaze: A gaze model or its run folder. It acts if `protocol.fixations` is "scanpath" or None.
        corrupted: For `protocol.corruption`, the root of ImageNet-C, CIFAR-10-C or the output of
            `datasets/corrupt.py`, where the copies of `samples` are found. By default they are
            generated as they are read. `Result.data["corruptions"]` says which.
        name: The model's name in reports; by default, its path or type.
        batch_size: Images (for certification, noisy copies) at a time on each rank.
        device: "auto", "cuda" or "cpu".
        workers: Decoding processes for each rank, as in `make_loader`.
        progress: Show progress bars.

    Raises:
        ValueError: For a protocol that the model cannot follow.
        DataError: The data is missing or damaged, or has classes that the model lacks.
    """
    if protocol.attack not in (None, *ATTACKS):
        raise ValueError(f"{protocol.attack} is made on a surrogate: use evaluate_transfer")
    with open_workshop(output, gaze, corrupted, batch_size, device, workers, progress) as workshop:
        job = workshop.job(model, samples, protocol, name)
        records = job.accuracy(job.protocol.unattacked())
        if not protocol.attack:
            return job.save(job.protocol, records)
        protocol, attacked, findings = _attack(job, records)
        return job.save(protocol, records, attacked, findings)


def _attack(job: Job, clean: Records) -> tuple[Protocol, dict[float, Records], list[Finding]]:
    """Return the protocol as it was run, each budget's records, and the check's findings."""
    protocol = job.protocol
    few = job.samples.spread(masked_gradients.RANDOMNESS_IMAGES)
    repeat = partial(masked_gradients.probe_randomness, job.model)
    random = bool(job.run("randomness", protocol.unattacked(), few, repeat)["varies"].any())
    findings = []
    if random:
        protocol = replace(protocol, eot=max(protocol.eot, masked_gradients.EOT_IF_RANDOM))
        if protocol.attack == "adaptive":  # It cannot average over draws.
            protocol = replace(protocol, attack="apgd")
        if is_foveated(bare(job.model)) and protocol.fixations in (None, "scanpath"):
            # Points that were drawn once would be neither averaged over nor fresh.
            protocol = replace(protocol, freeze_fixations=False)
        findings.append(masked_gradients.random_finding(protocol.eot))
    elif protocol.attack == "adaptive":
        protocol = protocol.without("eot")  # Every pass would give the same gradient.
    if protocol.check:
        few, unbounded = (
            job.samples.spread(masked_gradients.GRADIENT_IMAGES),
            protocol.without("budgets"),
        )
        probe = partial(masked_gradients.probe_gradients, Measures(job.model, unbounded, random))
        findings += masked_gradients.gradient_findings(
            job.run("check", unbounded, few, probe), random
        )

    attacked = {
        eps: job.accuracy(replace(protocol, budgets=(eps,), check=True), random)
        for eps in protocol.budgets
    }
    if protocol.check:
        findings += masked_gradients.budget_findings({0.0: clean} | attacked, random)
    return protocol, attacked, findings
