"""A folder of models and results, which does each job that it does not yet hold."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..datasets import Samples, Splits, balanced_subset, load_splits
from ..datasets.salicon import open_salicon
from ..evaluation import Result, evaluate
from ..models.checkpoints import LAST
from ..training import Options, train_classifier
from ..training.distributed import from_rank_zero
from ..training.gaze import train_gaze
from ..training.run_folder import RESULTS
from .jobs import Gaze, Job, Model, Trial, distinct
from .scales import Scale

Paths = Mapping[str, str | os.PathLike]


class Study:
    """Keeps run folders in `output`/models, and evaluations in `output`/results.

    A checkpoint at models/NAME.pt is used as it is, in place of training NAME. Under torchrun,
    make the same calls on every rank, within `training.join_ranks()`.

    Args:
        output: The folder.
        data: Where each data set is: "cifar10", "ecoset", "imagenet" and "salicon". Ecoset-10 is
            cut from Ecoset. "imagenet-c" and "ecoset-c" are corrupted copies, which are otherwise
            generated.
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
        self.scale, self.options = scale or Scale(), options or Options()
        self.device, self.workers = device, workers
        self.batch_size, self.progress = batch_size, progress
        self._trained: dict[Model | Gaze, Path] = {}
        self._results: dict[Trial, Result] = {}
        self._splits: dict[str, Splits] = {}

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
        return sorted({_source(job.dataset) for job in jobs if not self._is_supplied(job)})

    def check_data(self, wanted: Iterable[Job]) -> None:
        """Raise now, and not after days of training, if a data set is not given or not found."""
        jobs = [job for job in self.jobs(wanted) if not self._is_supplied(job)]
        if missing := [name for name in self.sources(jobs) if name not in self.data]:
            raise ValueError(f"Say where the data is: {' '.join(f'--{n} DIR' for n in missing)}")
        for name, path in self.data.items():
            if name.endswith("-c") and not path.is_dir():
                raise ValueError(f"{path} is not a folder")
        for dataset in {job.dataset for job in jobs}:
            if dataset == Gaze.dataset:
                open_salicon(self.data[dataset], "train")
            else:
                self.splits(dataset)

    def status(self, model: Model | Gaze) -> str:
        """Return "supplied", "done", "resume" or "train"."""
        if self._is_supplied(model):
            return "supplied"
        if (self._folder(model) / RESULTS).exists():
            return "done"
        return "resume" if (self._folder(model) / LAST).exists() else "train"

    def trained(self, model: Model | Gaze) -> Path:
        """Return the model's checkpoint or run folder, once it is trained."""
        if model not in self._trained:
            supplied = from_rank_zero(lambda: self._is_supplied(model))
            self._trained[model] = self._checkpoint(model) if supplied else self._train(model)
        return self._trained[model]

    def result(self, trial: Trial) -> Result:
        if trial not in self._results:
            self._results[trial] = evaluate(
                self.trained(trial.model),
                self.samples(trial),
                self.scale.protocol(trial.protocol),
                self.output / "results",
                gaze=self.trained(gaze) if (gaze := trial.gaze) else None,
                corrupted=self.data.get(f"{trial.dataset}-c"),
                name=trial.model.name,
                batch_size=self.batch_size,
                device=self.device,
                workers=self.workers,
                progress=self.progress,
            )
        return self._results[trial]

    def samples(self, trial: Trial) -> Samples:
        splits = self.splits(trial.dataset)
        samples = balanced_subset(splits.test, trial.images) if trial.images else splits.test_subset
        if self.scale.images and self.scale.images < len(samples):
            return balanced_subset(samples, self.scale.images)
        return samples

    def splits(self, dataset: str) -> Splits:
        if dataset not in self._splits:
            self._splits[dataset] = load_splits(dataset, self.data[_source(dataset)])
        return self._splits[dataset]

    def _train(self, model: Model | Gaze) -> Path:
        # A finished run is opened too: that checks it against these settings and this data.
        data, folder = self.data[_source(model.dataset)], self._folder(model)
        job: dict = {"options": self.options, "device": self.device, "workers": self.workers}
        if isinstance(model, Gaze):
            train_gaze(self.trained(model.source), data, folder, self.scale.gaze_settings(), **job)
        else:
            train_classifier(self.scale.settings(model), data, folder, **job)
        return folder

    def _folder(self, model: Model | Gaze) -> Path:
        return self.output / "models" / model.name

    def _checkpoint(self, model: Model | Gaze) -> Path:
        return self.output / "models" / f"{model.name}.pt"

    def _is_supplied(self, job: Job) -> bool:
        return not isinstance(job, Trial) and self._checkpoint(job).exists()


def _source(dataset: str) -> str:
    return "ecoset" if dataset == "ecoset10" else dataset
