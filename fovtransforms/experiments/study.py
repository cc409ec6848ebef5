"""A folder of models and results, which does each job that it does not yet hold."""

import os
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import nn

from .. import models
from .._utils.digests import digest
from .._utils.distributed import rank
from .._utils.extras import require
from ..attacks import load_snapshots
from ..datasets import Samples, open_samples
from ..datasets.formats.salicon import open_salicon
from ..evaluation import (
    IdleOptionWarning,
    Protocol,
    Result,
    Variant,
    evaluate_models,
    evaluate_transfer,
    open_model,
)
from ..evaluation.protocol import Precision
from ..evaluation.results import current_versions
from ..models.weights.opening import around
from ..training import Options
from .inputs import WEIGHTS, Inputs, flag, source_of
from .jobs import IMAGENET_A, Dorsal, Gaze, Job, Published, Trial, distinct
from .networks import Networks
from .scales import Scale


class Study:
    """A folder of models and results, which trains and evaluates whatever it does not yet hold.

    Run folders are kept in `output`/models, and evaluations in `output`/results. A checkpoint at
    models/NAME.pt is used as it is, in place of training or downloading NAME. Under torchrun, make
    the same calls on every rank, within `training.join_ranks()`.

    A *job* is a model to train, or a *trial*: one evaluation of one model. `Experiment.needs` lists
    an experiment's jobs.

    Args:
        output: The folder.
        data: Where each data set is: "cifar10", "ecoset", "imagenet" and "salicon". Ecoset-10 is
            cut from Ecoset. "imagenet-c" and "ecoset-c" are corrupted copies, which are otherwise
            generated. The active-vision paper adds "imagenet-a", FALcon's "boxes", the composites'
            "backgrounds", "lgv" snapshots, and the weights of "cutmix", "adversarial" and "rvt".
        scale: By default, the paper's.
        options: As in `train_classifier`. Attacks follow their `precision`, where "auto" is
            float32, and evaluation follows their `compile`.
        device: "auto", or any of torch's.
        workers: Decoding processes for each rank, as in `make_loader`.
        batch_size: Images at a time on each rank, in evaluation and timing.
        progress: Show progress bars, and name each job as it starts.
    """

    def __init__(
        self,
        output: str | os.PathLike,
        data: Mapping[str, str | os.PathLike],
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
        self.inputs = Inputs(self.data, self.scale, self.output / "data", workers)
        job = {"options": self.options, "device": device, "workers": workers}
        self.networks = Networks(self.data, self.scale, self.output / "models", **job)
        self.rates: dict[Hashable, list[float]] = {}  # of each `Speed` that has been timed
        self._expected: defaultdict[Hashable, list[Trial]] = defaultdict(list)
        self._results: dict[Trial, Result] = {}

    def jobs(self, wanted: Iterable[Job]) -> list[Job]:
        """Return those of `wanted` that this scale keeps, each after what it needs."""

        def in_order(jobs: Iterable[Job]) -> Iterator[Job]:
            for job in jobs:
                if not self._is_supplied(job):
                    yield from in_order(job.needs)
                yield job

        return distinct(in_order(job for job in distinct(wanted) if not self.scale.skips(job)))

    def sources(self, jobs: Iterable[Job]) -> list[str]:
        """Return the keys of `data` that these `jobs` read."""
        keys = set()
        for job in jobs:
            if isinstance(job, Published) and self.networks.status(job) == "published":
                keys |= {job.name} if job.from_file else set()
            elif not self._is_supplied(job):
                keys.add(source_of(job.dataset))
            if isinstance(job, Trial) and job.variant not in (None, IMAGENET_A):
                keys.add("backgrounds")
        return sorted(keys)

    def check_data(self, wanted: Iterable[Job]) -> None:
        """Raise now, and not after days of training, if a data set is not given or not found.

        Args:
            wanted: The jobs that will be asked for.

        Raises:
            ValueError: Naming the flags that are missing, or weights that do not open.
            DataError: For a data set that is not found, or is damaged.
        """
        jobs = [job for job in self.jobs(wanted) if not self._is_supplied(job)]
        sources = self.sources(jobs)
        if missing := [name for name in sources if name not in self.data]:
            files = " ".join(name for name in missing if name in WEIGHTS)
            advice = f". --without {files} leaves out the rows that need those" if files else ""
            raise ValueError(f"Say where the data is: {' '.join(map(flag, missing))}{advice}")
        for name, path in self.data.items():
            if name.endswith("-c") and not path.is_dir():
                raise ValueError(f"{path} is not a folder")
        for dataset in {job.dataset for job in jobs if source_of(job.dataset) in sources}:
            if dataset == Gaze.dataset:
                open_salicon(self.data[dataset], "train")
            elif dataset == IMAGENET_A:
                open_samples(self.data[dataset])
            else:
                self.inputs.splits(dataset)
        for job in jobs:
            if isinstance(job, Published) and job.name in sources:
                open_model(self.networks.published(job))
        if "backgrounds" in sources:
            require("cv2", "grabcut")
            self.inputs.distortion("composite")
        if "lgv" in self.data:
            load_snapshots(self.data["lgv"])
        if Dorsal() in jobs and "boxes" not in self.data:
            annotations = self.inputs.splits("imagenet").train.store.annotation_counts()
            if "boxes" not in annotations:
                raise ValueError(
                    f"Training FALcon needs {flag('boxes')}. Or put a trained one at "
                    f"{self.networks.checkpoint(Dorsal())}"
                )

    def expect(self, wanted: Iterable[Job]) -> None:
        """Announce jobs that will be asked for, so that they share attacked or corrupted images.

        Those images are never stored, so a trial that is announced late has them made again.

        Args:
            wanted: Those jobs.
        """
        for job in self.jobs(wanted):
            if isinstance(job, Trial) and job not in self._expected[job.shared_work]:
                self._expected[job.shared_work].append(job)

    def protocol(self, trial: Trial) -> Protocol:
        """Return the protocol of `trial`, at this scale and precision."""
        protocol = self.scale.protocol(trial.protocol)
        if protocol.attack and self.options.precision != "auto":
            return replace(protocol, precision=cast(Precision, self.options.precision))
        return protocol

    def subject(self, trial: Trial) -> nn.Module | Path | str:
        """Return the model that `trial` tests, once it is trained."""
        model = self.networks.trained(trial.model)
        if trial.ventral is None:
            return model
        return around(models.load(model), open_model(self.networks.trained(trial.ventral)))

    def result(self, trial: Trial) -> Result:
        """Return the result of `trial`. Expected trials that share its work are done with it."""
        if trial not in self._results:
            self.expect([trial])
            sharing = self._expected[trial.shared_work]
            self._run([each for each in sharing if each not in self._results])
        return self._results[trial]

    def has_finished(self, trial: Trial) -> bool:
        """Whether this folder has the result of `trial`, for the models that it now holds."""
        return self._marker(trial).exists()

    def _run(self, left: list[Trial]) -> None:
        """Every model sees the smallest set of images first, so that no image is made twice."""
        shown: list[int] = []
        while left:
            samples = min(map(self.inputs.samples, left), key=len)
            new = samples.select(~np.isin(samples.ids, shown))
            if 0 < len(new) < len(samples):
                # Evaluation repeats a batch that has any new image. After this, none has.
                self._evaluate(left, new)
            shown += new.ids.tolist()
            for trial, result in self._evaluate(left, samples).items():
                if self.inputs.samples(trial) is samples:
                    self._finish(trial, result)
            left = [trial for trial in left if trial not in self._results]

    def _evaluate(self, trials: list[Trial], samples: Samples) -> dict[Trial, Result]:
        first, named = trials[0], _by_name(trials)
        variants = {name: self._variant(trial) for name, trial in named.items()}
        protocol = self.protocol(first).without(*first.own_fields)
        arguments = variants, samples, protocol, self.output / "results"
        options: dict[str, Any] = {
            "corrupted": self._corrupted(first),
            "batch_size": self.batch_size,
            "device": self.device,
            "compile": self.options.compile,
            "workers": self.workers,
            "progress": self.progress,
        }
        with warnings.catch_warnings():
            # One protocol serves all the rows of a table, whatever their front ends.
            warnings.simplefilter("ignore", IdleOptionWarning)
            if first.surrogate is None:
                found = evaluate_models(*arguments, **options)
            else:
                surrogate = self.networks.trained(first.surrogate)
                found = evaluate_transfer(
                    surrogate, *arguments, name=first.surrogate.name, **options
                )
        return {trial: found[name] for name, trial in named.items()}

    def _variant(self, trial: Trial) -> Variant:
        changes = self.protocol(trial).changes()
        own = {name: changes[name] for name in trial.own_fields if name in changes}
        gaze = self.networks.trained(trial.gaze) if trial.gaze else None
        return Variant(self.subject(trial), own, gaze)

    def _corrupted(self, trial: Trial) -> Path | None:
        return self.data.get(f"{trial.dataset}-c") if trial.protocol.corruption else None

    def _finish(self, trial: Trial, result: Result) -> None:
        self._results[trial] = result
        if rank() == 0:
            marker = self._marker(trial)
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()

    def _marker(self, trial: Trial) -> Path:
        """An empty file for plans, which read no weights. Evaluation never relies on it."""
        protocol = self.protocol(trial)
        stamps = {job.name: self.networks.stamp(job) for job in trial.needs}
        images = trial.variant, trial.images, self.scale.images, bool(self._corrupted(trial))
        key = digest(trial.name, stamps, images, protocol.changes(), current_versions(protocol))
        return self.output / "results" / "finished" / key

    def _is_supplied(self, job: Job) -> bool:
        return not isinstance(job, Trial) and self.networks.is_supplied(job)


def _by_name(trials: list[Trial]) -> dict[str, Trial]:
    """A model that comes again, with other views or images, gets a number."""
    named: dict[str, Trial] = {}
    for trial in trials:
        earlier = sum(other.name == trial.name for other in named.values())
        named[f"{trial.name} ({earlier + 1})" if earlier else trial.name] = trial
    return named
