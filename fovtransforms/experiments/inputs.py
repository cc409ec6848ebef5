"""The data that a study was given, and the images of each trial."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from .._utils.distributed import from_rank_zero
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
from ..datasets.derived.originals import copies_in
from ..transforms import ForegroundComposite, PatchShuffle
from .jobs import IMAGENET_A, Dataset, ImageSet, Trial
from .scales import Scale

Distorted = Literal["shuffled", "composite"]
WEIGHTS = "cutmix", "adversarial", "rvt"


class Inputs:
    """Opens each set of images once. Distorted copies are written into `folder`."""

    def __init__(
        self, paths: Mapping[str, Path], scale: Scale, folder: Path, workers: int | None
    ) -> None:
        self.paths, self.scale, self.folder, self.workers = paths, scale, folder, workers
        self._splits: dict[Dataset, Splits] = {}
        self._samples: dict[tuple[Dataset, ImageSet | None, int | None], Samples] = {}

    def splits(self, dataset: Dataset) -> Splits:
        if dataset not in self._splits:
            self._splits[dataset] = load_splits(dataset, self.paths[source_of(dataset)])
        return self._splits[dataset]

    def samples(self, trial: Trial) -> Samples:
        """The same object for all the trials that have the same images."""
        if (key := (trial.dataset, trial.variant, trial.images)) not in self._samples:
            self._samples[key] = self._open(trial)
        return self._samples[key]

    def distortion(self, kind: Distorted) -> Distortion:
        if kind == "shuffled":
            return PatchShuffle()
        return ForegroundComposite(self.paths["backgrounds"])

    def _open(self, trial: Trial) -> Samples:
        if trial.dataset == IMAGENET_A:
            return self._at_scale(open_samples(self.paths[IMAGENET_A]))
        splits = self.splits(trial.dataset)
        if not splits.test:
            raise DataError(f"{self.paths[source_of(trial.dataset)]} has no test part")
        clean = balanced_subset(splits.test, trial.images) if trial.images else splits.test_subset
        clean = self._at_scale(clean)
        if trial.variant is None:
            return clean

        # An image with no foreground has no composite, and so stays out of all three sets.
        composites = self._write("composite", clean)
        intact = clean.select(np.isin(clean.ids, list(copies_in(composites))))
        if not intact:
            raise DataError(f"GrabCut finds no foreground in any of {len(clean):,} test images")
        if trial.variant == "shuffled":
            return open_samples(self._write("shuffled", intact))
        return open_samples(composites) if trial.variant == "composite" else intact

    def _at_scale(self, samples: Samples) -> Samples:
        if self.scale.images and self.scale.images < len(samples):
            return balanced_subset(samples, self.scale.images)
        return samples

    def _write(self, kind: Distorted, clean: Samples) -> Path:
        size = self.scale.side(224)
        folder = self.folder / f"{kind}-{len(clean)}-{size}"
        write = partial(write_distorted, clean, folder, size=size, workers=self.workers)
        from_rank_zero(lambda: write(self.distortion(kind)))
        return folder


def flag(source: str) -> str:
    """How the command line gives one of a study's `data`."""
    if source in WEIGHTS:
        return f"--{source} FILE"
    return f"--{source} PATH" if source == "boxes" else f"--{source} DIR"


def source_of(dataset: Dataset) -> str:
    """The key of a study's `data` that this data set is read from."""
    return "ecoset" if dataset == "ecoset10" else dataset
