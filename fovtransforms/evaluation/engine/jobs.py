"""A model and its images made ready for a protocol, and the passes over them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..._utils.checks import check_count
from ..._utils.digests import digest
from ..._utils.distributed import join_ranks, rank
from ...datasets import DataError, Samples, open_samples
from ...datasets.derived.corrupted import (
    Generated,
    describe_generated,
    generator_name,
    open_corrupted,
)
from ...datasets.digests import data_digest
from ...models import Falcon, GFNet
from ...models.attributes import attribute
from ...models.state import own_random_state
from ...models.weights.opening import open_model
from ..identity import model_digest
from ..protocol import Protocol
from ..results import SUFFIX, Finding, Records, Result
from .class_subsets import restrict
from .journal import Runner, patient_group
from .prepared_model import prepare
from .resizing import bare, frame
from .scoring import Measure, Measures

_JOURNALS = "journals"


@dataclass(frozen=True)
class Job:
    """The passes of one model over one set of images. `protocol` is as it acts on that model."""

    model: nn.Module
    protocol: Protocol
    samples: Samples
    about_model: dict[str, Any]
    about_data: dict[str, Any]
    runner: Runner
    workshop: "Workshop"

    def key(self, title: str, protocol: Protocol, *more: Any) -> str:
        """The name of the work that this model does on these images under `protocol`."""
        about = {name: value for name, value in self.about_model.items() if name != "name"}
        # The journals' own version: FALcon's second has a column for Any.
        version = 2 if isinstance(bare(self.model), Falcon) else 1
        identity = digest(version, about, self.about_data["digest"])
        # Fields at their defaults stay out of the key, so a new field leaves old work usable.
        return f"{title.replace(' ', '-')}-{digest(identity, protocol.changes(), *more)}"

    def accuracy(self, protocol: Protocol, random: bool = False) -> Records:
        measures = Measures(self.model, protocol, random)
        if protocol.certify_sigma:
            certify = partial(measures.certificates, batch_size=self.workshop.batch_size)
            return self.run(title_of(protocol), protocol, self.samples, certify, 1)
        return self.run(title_of(protocol), protocol, self.samples, measures.accuracy)

    def run(
        self,
        title: str,
        protocol: Protocol,
        samples: Samples,
        measure: Measure,
        batch_size: int = 0,
    ) -> Records:
        key, batch_size = self.key(title, protocol), batch_size or self.workshop.batch_size
        return self.runner.run(key, title, samples, measure, batch_size)

    def save(
        self,
        protocol: Protocol,
        records: Records,
        attacked: dict[float, Records] | None = None,
        findings: Sequence[Finding] = (),
        surrogate: dict[str, Any] | None = None,
    ) -> Result:
        about = self.about_model, self.about_data
        result = Result(protocol, *about, records, attacked or {}, tuple(findings), surrogate)
        if rank() == 0:
            source = [surrogate["digest"]] if surrogate else []
            stem = self.key(protocol.attack or title_of(protocol), protocol, *source)
            result.save(self.workshop.output / (stem + SUFFIX))
        return result


@dataclass(frozen=True)
class Workshop:
    """What the jobs of one call share. The fields are the arguments of `evaluate`."""

    output: Path
    gaze: nn.Module | str | Path | None
    corrupted: str | Path | None
    batch_size: int
    device: torch.device
    workers: int | None
    progress: bool
    group: Any

    def job(
        self,
        model: nn.Module | str | Path,
        data: Samples | str | Path,
        protocol: Protocol,
        name: str | None = None,
    ) -> Job:
        name = name or name_of(model)
        model = model if isinstance(model, nn.Module) else open_model(model)
        model, protocol = prepare(model, protocol, self.gaze)
        about_model: dict[str, Any] = {"name": name, "digest": model_digest(model)}
        samples = data if isinstance(data, Samples) else open_samples(data)
        protocol = restrict(model, samples, protocol)
        if samples.store.cropped:
            protocol = replace(protocol, preset="short-side")  # which cuts nothing from a square
        model, protocol, size, preset = frame(model.to(self.device), protocol)
        if protocol.attack == "adaptive" and not isinstance(bare(model), Falcon | GFNet):
            protocol = replace(protocol, attack="apgd")
        about_model |= {"size": size, "preset": preset}
        classes = attribute(bare(model), "classes")
        samples = samples.with_classes(classes) if classes else samples
        samples, about_data = _open_data(samples, protocol, self.corrupted, size, preset)
        if not classes:
            _require_known_labels(model, samples, size, self.device)

        self.output.mkdir(parents=True, exist_ok=True)
        runner = Runner(
            self.output / _JOURNALS,
            size,
            "short-side" if protocol.corruption else preset,  # Corrupted images come cropped.
            protocol.seed,
            self.device,
            self.workers,
            self.progress,
            self.group,
            protocol.downsample if protocol.downsample_first else None,
        )
        return Job(model, protocol, samples, about_model, about_data, runner, self)


@contextmanager
def open_workshop(
    output: str | Path,
    gaze: nn.Module | str | Path | None,
    corrupted: str | Path | None,
    batch_size: int,
    device: str,
    workers: int | None,
    progress: bool,
) -> Iterator[Workshop]:
    """Join the other ranks, and leave torch's random state as it was."""
    check_count("batch_size", batch_size)
    output = Path(output).expanduser()
    with join_ranks(device) as on, patient_group() as group, own_random_state(), torch.no_grad():
        yield Workshop(output, gaze, corrupted, batch_size, on, workers, progress, group)


def name_of(model: object) -> str:
    return str(model) if isinstance(model, str | Path) else type(model).__name__


def title_of(protocol: Protocol) -> str:
    if protocol.attack:
        return f"{protocol.attack} {protocol.norm} {protocol.budgets[0]:.4g}"
    if protocol.certify_sigma:
        return "certify"
    return f"{protocol.corruption} {protocol.severity}" if protocol.corruption else "clean"


def _open_data(
    samples: Samples,
    protocol: Protocol,
    corrupted: str | Path | None,
    size: int,
    preset: str,
) -> tuple[Samples, dict[str, Any]]:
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
    if not samples.store.named:
        return
    logits, classes = model(torch.full([1, 3, size, size], 0.5, device=device)), samples.classes
    if isinstance(logits, torch.Tensor) and logits.ndim == 2 and logits.shape[1] > len(classes):
        raise DataError(
            f"The model has {logits.shape[1]} outputs, but {samples.store.path} has {len(classes)} "
            "classes. Set model.classes to the name of each output"
        )
