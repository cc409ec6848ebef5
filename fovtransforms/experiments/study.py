"""A folder of models and results, which does each job that it does not yet hold."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from torch import nn

from .. import models
from .._utils.distributed import from_rank_zero
from .._utils.extras import require
from ..attacks import load_snapshots
from ..datasets import (
    DataError,
    Samples,
    Splits,
    balanced_subset,
    load_splits,
    open_samples,
    write_distorted,
)
from ..datasets.derived.distorted import Distortion
from ..datasets.formats.salicon import open_salicon
from ..evaluation import IdleOptionWarning, Result, evaluate, evaluate_transfer, open_model
from ..evaluation.protocol import Precision
from ..models.checkpoints import LAST
from ..models.weights.opening import around
from ..training import Options, train_classifier
from ..training.active import train_falcon, train_gfnet
from ..training.gaze import train_gaze
from ..training.run_folder import RESULTS
from ..training.snapshots import collect_lgv
from ..transforms import ForegroundComposite, PatchShuffle
from .jobs import (
    IMAGENET_A,
    RESNET_50,
    Dorsal,
    Gaze,
    GlanceFocus,
    Job,
    Model,
    Network,
    Published,
    Snapshots,
    Trial,
    distinct,
)
from .scales import Scale

Paths = Mapping[str, str | os.PathLike]
WEIGHTS = "cutmix", "adversarial", "rvt"


class Study:
    """Keeps run folders in `output`/models, and evaluations in `output`/results.

    A checkpoint at models/NAME.pt is used as it is, in place of training or downloading NAME.
    Under torchrun, make the same calls on every rank, within `training.join_ranks()`.

    Args:
        output: The folder.
        data: Where each data set is: "cifar10", "ecoset", "imagenet" and "salicon". Ecoset-10 is
            cut from Ecoset. "imagenet-c" and "ecoset-c" are corrupted copies, which are otherwise
            generated. The active-vision paper adds "imagenet-a", FALcon's "boxes", the composites'
            "backgrounds", "lgv" snapshots, and the weights of "cutmix", "adversarial" and "rvt".
        scale: By default, the paper's.
        options, device, workers: As in `train_classifier`.
        batch_size, progress: As in `evaluate`.
    """

    def __init__(
        self,
        output: str | os.PathLike,
        data: Paths,
        scale: Scale | None = None,
        options: Options | None = None,
        *,
        device: str = "auto",
        workers: int | None = None,
        batch_size: int = 32,
        progress: bool = True,
    ) -> None:
        self.output = Path(output).expanduser()
        self.data = {name: Path(path).expanduser() for name, path in data.items()}
        self.scale, self.options = scale or Scale(), replace(options or Options(), extend=False)
        self.device, self.workers = device, workers
        self.batch_size, self.progress = batch_size, progress
        self._trained: dict[Network, Path | str] = {}
        self._results: dict[Trial, Result] = {}
        self._splits: dict[str, Splits] = {}
        self._variants: dict[tuple[str, int | None], Samples] = {}

    def jobs(self, wanted: Iterable[Job]) -> list[Job]:
        """Return those of `wanted` that this scale keeps, each after what it needs."""

        def in_order(jobs: Iterable[Job]) -> Iterator[Job]:
            for job in jobs:
                if not self._is_supplied(job):
                    yield from in_order(job.needs)
                yield job

        return distinct(in_order(job for job in distinct(wanted) if not self.scale.skips(job)))

    def sources(self, jobs: Iterable[Job]) -> list[str]:
        """Return the keys of `data` that these jobs read."""
        keys = set()
        for job in jobs:
            if self._is_supplied(job):
                continue
            if isinstance(job, Published) and not self.has_stand_in(job):
                keys |= {job.name} if job.from_file else set()
                continue
            keys.add(_source(job.dataset))
            if isinstance(job, Trial) and job.variant == "composite":
                keys.add("backgrounds")
        return sorted(keys)

    def check_data(self, wanted: Iterable[Job]) -> None:
        """Raise now, and not after days of training, if a data set is not given or not found."""
        jobs = [job for job in self.jobs(wanted) if not self._is_supplied(job)]
        sources = self.sources(jobs)
        if missing := [name for name in sources if name not in self.data]:
            files = " ".join(name for name in missing if name in WEIGHTS)
            advice = f". --without {files} leaves out the rows that need those" if files else ""
            raise ValueError(f"Say where the data is: {' '.join(map(flag, missing))}{advice}")
        for name, path in self.data.items():
            if name.endswith("-c") and not path.is_dir():
                raise ValueError(f"{path} is not a folder")
        for dataset in {job.dataset for job in jobs if _source(job.dataset) in sources}:
            if dataset == Gaze.dataset:
                open_salicon(self.data[dataset], "train")
            elif dataset == IMAGENET_A:
                open_samples(self.data[dataset])
            else:
                self.splits(dataset)
        for job in jobs:
            if isinstance(job, Published) and job.name in sources:
                open_model(self._published(job))
        if "backgrounds" in sources:
            require("cv2", "grabcut")
            self.distortion("composite")
        if "lgv" in self.data:
            load_snapshots(self.data["lgv"])
        boxless = Dorsal() in jobs and "boxes" not in self.data
        if boxless and "boxes" not in self.splits("imagenet").train.store.annotation_counts():
            raise ValueError(
                f"Training FALcon needs {flag('boxes')}. Or put a trained one at "
                f"{self._checkpoint(Dorsal())}"
            )

    def has_stand_in(self, job: Job) -> bool:
        """Whether a small model is trained here in place of this pretrained one."""
        if not isinstance(job, Published) or self._is_supplied(job):
            return False
        return job.name in self.scale.stand_ins

    def status(self, model: Network) -> str:
        """Return "supplied", "published", "done", "resume" or "train"."""
        if self._is_supplied(model):
            return "supplied"
        if isinstance(model, Published) and not self.has_stand_in(model):
            return "published"
        if (self._folder(model) / RESULTS).exists():
            return "done"
        return "resume" if (self._folder(model) / LAST).exists() else "train"

    def trained(self, model: Network) -> Path | str:
        """Return the model's checkpoint, run folder or name, once it is trained."""
        if model not in self._trained:
            supplied = from_rank_zero(lambda: self._is_supplied(model))
            self._trained[model] = self._checkpoint(model) if supplied else self._train(model)
        return self._trained[model]

    def subject(self, trial: Trial) -> nn.Module | Path | str:
        """Return the model that the trial tests."""
        if trial.ventral is None:
            return self.trained(trial.model)
        falcon = models.load(self.trained(trial.model))
        return around(falcon, open_model(self.trained(trial.ventral)))

    def result(self, trial: Trial, beside: Iterable[Job] = ()) -> Result:
        """Return the trial's result. Those of `beside` that share its attack are done with it."""
        if trial not in self._results:
            with warnings.catch_warnings():
                # One protocol serves all the rows of a table, whatever their front ends.
                warnings.simplefilter("ignore", IdleOptionWarning)
                self._results |= self._run(trial, beside)
        return self._results[trial]

    def _run(self, trial: Trial, beside: Iterable[Job]) -> dict[Trial, Result]:
        protocol = self.scale.protocol(trial.protocol)
        if protocol.attack and self.options.precision != "auto":
            protocol = replace(protocol, precision=cast(Precision, self.options.precision))
        arguments = self.samples(trial), protocol, self.results_folder
        options: dict[str, Any] = {
            "gaze": self.trained(gaze) if (gaze := trial.gaze) else None,
            "corrupted": self.data.get(f"{trial.dataset}-c") if protocol.corruption else None,
            "name": (trial.surrogate or trial).name,
            "batch_size": self.batch_size,
            "device": self.device,
            "compile": self.options.compile,
            "workers": self.workers,
            "progress": self.progress,
        }
        if trial.surrogate is None:
            return {trial: evaluate(self.subject(trial), *arguments, **options)}
        sharing = (job for job in beside if trial.shares_attack_with(job))
        trials = [trial, *(job for job in sharing if isinstance(job, Trial) and job != trial)]
        targets = {each.name: self.subject(each) for each in trials}
        found = evaluate_transfer(self.trained(trial.surrogate), targets, *arguments, **options)
        return {each: found[each.name] for each in trials}

    @property
    def results_folder(self) -> Path:
        return self.output / "results"

    def samples(self, trial: Trial) -> Samples:
        if trial.variant is None:
            return self._test_samples(trial)
        if (key := (trial.variant, trial.images)) not in self._variants:
            self._variants[key] = self._open_variant(trial.variant, trial)
        return self._variants[key]

    def splits(self, dataset: str) -> Splits:
        if dataset not in self._splits:
            self._splits[dataset] = load_splits(dataset, self.data[_source(dataset)])
        return self._splits[dataset]

    def distortion(self, variant: str) -> Distortion:
        if variant == "shuffled":
            return PatchShuffle()
        return ForegroundComposite(self.data["backgrounds"])

    def _test_samples(self, trial: Trial) -> Samples:
        splits = self.splits(trial.dataset)
        if not splits.test:
            raise DataError(f"{self.data[_source(trial.dataset)]} has no test part")
        samples = balanced_subset(splits.test, trial.images) if trial.images else splits.test_subset
        return self._at_scale(samples)

    def _at_scale(self, samples: Samples) -> Samples:
        if self.scale.images and self.scale.images < len(samples):
            return balanced_subset(samples, self.scale.images)
        return samples

    def _open_variant(self, variant: str, trial: Trial) -> Samples:
        if variant == IMAGENET_A:
            return self._at_scale(open_samples(self.data[variant]))
        clean, size = self._test_samples(trial), self.scale.side(224)
        folder = self.output / "data" / f"{variant}-{len(clean)}-{size}"
        write = partial(write_distorted, clean, folder, size=size, workers=self.workers)
        from_rank_zero(lambda: write(self.distortion(variant)))
        return open_samples(folder)

    def _published(self, model: Published) -> str:
        weights = f"={self.data[model.name]}" if model.from_file else ""
        return model.architecture + weights

    def _train(self, model: Network) -> Path | str:
        if isinstance(model, Published) and not self.has_stand_in(model):
            return self._published(model)
        # A finished run is opened too: that checks it against these settings and this data.
        data, folder, scale = self.data[_source(model.dataset)], self._folder(model), self.scale
        job: dict = {"options": self.options, "device": self.device, "workers": self.workers}
        match model:
            case Model():
                train_classifier(scale.settings(model), data, folder, **job)
            case Published():
                train_classifier(scale.stand_in_settings(model), data, folder, **job)
            case Gaze():
                train_gaze(self.trained(model.source), data, folder, scale.gaze_settings(), **job)
            case Dorsal():
                ventral, boxes = self.trained(RESNET_50), self.data.get("boxes")
                train_falcon(scale.falcon_settings(), ventral, data, folder, boxes=boxes, **job)
            case GlanceFocus():
                train_gfnet(scale.gfnet_settings(model), data, folder, **job)
            case Snapshots():
                collect_lgv(data, folder, self.trained(RESNET_50), scale.lgv_settings(), **job)
        return folder

    def _folder(self, model: Network) -> Path:
        return self.output / "models" / model.name

    def _checkpoint(self, model: Network) -> Path:
        if isinstance(model, Snapshots):
            return self.data["lgv"]
        return self.output / "models" / f"{model.name}.pt"

    def _is_supplied(self, job: Job) -> bool:
        if isinstance(job, Snapshots):
            return "lgv" in self.data
        return not isinstance(job, Trial) and self._checkpoint(job).exists()


def flag(source: str) -> str:
    """How the command line gives one of a study's `data`."""
    return f"--{source} {'FILE' if source in WEIGHTS else 'PATH' if source == 'boxes' else 'DIR'}"


def _source(dataset: str) -> str:
    return "ecoset" if dataset == "ecoset10" else dataset
