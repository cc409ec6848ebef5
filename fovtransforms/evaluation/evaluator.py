"""Evaluating a model under a protocol."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..attacks.ensemble import own_random_state
from ..attacks.target import check_count
from ..datasets import DataError, Samples, open_samples
from ..training.distributed import join_ranks, rank
from . import masking
from .corruptions import Generated, describe_generated, generator_name, open_corrupted
from .identity import data_digest, digest, model_digest, spread
from .measures import Measure, Measures
from .passes import Runner, patient_group
from .protocol import Protocol
from .results import FORMAT_VERSION, SUFFIX, Finding, Records, Result
from .subjects import attribute, is_foveated, open_model, prepare

_JOURNALS = "journals"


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
        model: A module from [0, 1] images to logits, a run folder, a checkpoint or a timm name.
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
    check_count("batch_size", batch_size)
    output = Path(output).expanduser()
    name = name or (type(model).__name__ if isinstance(model, nn.Module) else str(model))
    with join_ranks(device) as on, patient_group() as group, own_random_state(), torch.no_grad():
        model = model if isinstance(model, nn.Module) else open_model(model)
        model, protocol = prepare(model, protocol, gaze)
        model.to(on)
        size, preset = attribute(model, "size", 224), attribute(model, "preset", "short-side")
        samples, about_data = _open_data(model, samples, protocol, corrupted, size, preset)
        _require_known_labels(model, samples, size, on)
        about_model = {"digest": model_digest(model), "size": size, "preset": preset}
        identity = digest(FORMAT_VERSION, about_model, about_data["digest"])

        output.mkdir(parents=True, exist_ok=True)
        crop = "short-side" if protocol.corruption else preset  # Corrupted images come cropped.
        runner = Runner(output / _JOURNALS, size, crop, protocol.seed, on, workers, progress, group)
        job = _Job(model, samples, identity, runner, batch_size)
        records = job.accuracy(protocol.unattacked())
        attacked: dict[float, Records] = {}
        findings: list[Finding] = []
        if protocol.attack:
            protocol, attacked, findings = job.attack(protocol, records)

        about_model = {"name": name} | about_model
        result = Result(protocol, about_model, about_data, records, attacked, tuple(findings))
        if rank() == 0:
            stem = f"{protocol.attack or _title(protocol)}-{digest(identity, protocol.changes())}"
            result.save(output / (stem.replace(" ", "-") + SUFFIX))
        return result


def _open_data(
    model: nn.Module,
    data: Samples | str | Path,
    protocol: Protocol,
    corrupted: str | Path | None,
    size: int,
    preset: str,
) -> tuple[Samples, dict[str, Any]]:
    samples = data if isinstance(data, Samples) else open_samples(data)
    if classes := attribute(model, "classes"):
        samples = samples.with_classes(classes)
    if not len(samples):
        raise DataError(f"There are no images to evaluate in {samples.store.path}")
    identity = data_digest(samples)
    about = {"path": str(samples.store.path), "images": len(samples), "clean_digest": identity}
    if protocol.corruption is None or protocol.severity is None:
        return samples, about | {"digest": identity}

    kind = protocol.corruption, protocol.severity
    if corrupted is None:
        samples = replace(
            samples, store=Generated(samples.store, *kind, size, preset, protocol.seed)
        )
        source = describe_generated(generator_name(), preset)
        identity = digest(identity, source)
    else:
        store, source = open_corrupted(samples, corrupted, *kind, size)
        samples = replace(samples, store=store)
        identity = digest(data_digest(samples), source)
        source = f"{source}, read from {corrupted}"
    return samples, about | {"digest": identity, "corruptions": source}


def _require_known_labels(
    model: nn.Module, samples: Samples, size: int, device: torch.device
) -> None:
    """Without the model's class names, each class that the data lacks would shift the labels."""
    if attribute(model, "classes") or not samples.store.named:
        return
    logits, classes = model(torch.full([1, 3, size, size], 0.5, device=device)), samples.classes
    if isinstance(logits, torch.Tensor) and logits.ndim == 2 and logits.shape[1] > len(classes):
        raise DataError(
            f"The model has {logits.shape[1]} outputs, but {samples.store.path} has {len(classes)} "
            "classes. Set model.classes to the name of each output"
        )


def _title(protocol: Protocol) -> str:
    if protocol.attack:
        return f"{protocol.attack} {protocol.norm} {protocol.budgets[0]:.4g}"
    if protocol.certify_sigma:
        return "certify"
    return f"{protocol.corruption} {protocol.severity}" if protocol.corruption else "clean"


class _Job:
    """The passes of one model over one set of images."""

    def __init__(
        self, model: nn.Module, samples: Samples, identity: str, runner: Runner, batch_size: int
    ) -> None:
        self.model, self.samples, self.identity = model, samples, identity
        self.runner, self.batch_size = runner, batch_size

    def accuracy(self, protocol: Protocol, random: bool = False) -> Records:
        measures = Measures(self.model, protocol, random)
        if protocol.certify_sigma:
            certify = partial(measures.certificates, batch_size=self.batch_size)
            return self._run(_title(protocol), protocol, self.samples, certify, 1)
        return self._run(_title(protocol), protocol, self.samples, measures.accuracy)

    def attack(
        self, protocol: Protocol, clean: Records
    ) -> tuple[Protocol, dict[float, Records], list[Finding]]:
        """Return the protocol as it was run, each budget's records, and the check's findings."""
        few = spread(self.samples, masking.RANDOMNESS_IMAGES)
        repeat = partial(masking.probe_randomness, self.model)
        random = bool(self._run("randomness", protocol.unattacked(), few, repeat)["varies"].any())
        findings = []
        if random:
            protocol = replace(protocol, eot=max(protocol.eot, masking.EOT_IF_RANDOM))
            if is_foveated(self.model) and protocol.fixations in (None, "scanpath"):
                # Points that were drawn once would be neither averaged over nor fresh.
                protocol = replace(protocol, freeze_fixations=False)
            findings.append(masking.random_finding(protocol.eot))
        if protocol.check:
            few, unbounded = (
                spread(self.samples, masking.GRADIENT_IMAGES),
                protocol.without("budgets"),
            )
            probe = partial(masking.probe_gradients, Measures(self.model, unbounded, random))
            findings += masking.gradient_findings(self._run("check", unbounded, few, probe), random)

        attacked = {
            eps: self.accuracy(replace(protocol, budgets=(eps,), check=True), random)
            for eps in protocol.budgets
        }
        if protocol.check:
            findings += masking.budget_findings({0.0: clean} | attacked, random)
        return protocol, attacked, findings

    def _run(
        self,
        title: str,
        protocol: Protocol,
        samples: Samples,
        measure: Measure,
        batch_size: int = 0,
    ) -> Records:
        # Fields at their defaults stay out of the key, so a new field leaves old work usable.
        key = f"{title.replace(' ', '-')}-{digest(self.identity, protocol.changes())}"
        return self.runner.run(key, title, samples, measure, batch_size or self.batch_size)
