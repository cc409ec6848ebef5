"""Which images a run trains on. It records them, and knows them again wherever they have moved."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._utils.digests import digest
from .._utils.distributed import TrainingError, from_rank_zero, gather
from ..datasets import SPLIT_VERSION, Data, Samples, Splits, load_splits, open_samples
from ..datasets.boxes import BoxedStore
from ..datasets.loader_contents import fingerprints_of, samples_of, tells_every_image
from ..models.checkpoints import LAST, read_checkpoint
from ..models.image_records import is_complete, trained_on, with_unknown_images
from .logs import announce
from .older_runs import require_version_1_data
from .run_folder import require_same_on_all_ranks

_MOST_CHANGED = 0.01  # of the training images, rounded up: room to delete or mend bad ones
_COMPARED_BY_RANKS = 1024
_FEW_HELD_OUT = 50  # below which a 95% interval can be wider than ±14 points


def open_splits(
    dataset: str, data: Data, output: str | Path, seen_before: Tensor | None = None
) -> Splits:
    """Return the data's splits, as any run in `output` had them. Call it on every rank.

    No validation or test image is one that the run trains on, or among the fingerprints
    `seen_before`, which are those of the model that it starts from.
    """
    recorded = recorded_split(output)
    splits = load_splits(dataset, data, version=recorded.get("version", SPLIT_VERSION))
    parts = {"training": splits.train, "validation": splits.validation, "test": splits.test}
    counts = {f"{name}_images": len(samples) for name, samples in parts.items()}
    contents = digest(_identities(splits.train.spread(_COMPARED_BY_RANKS)))
    require_same_on_all_ranks(counts | {"classes": splits.classes, "the images' digest": contents})
    if "train" in recorded:
        splits = _as_recorded(splits, recorded)

    known = splits.train.fingerprints(), recorded.get("train"), seen_before
    seen = np.concatenate([np.asarray(part) for part in known if part is not None])
    validation = _unseen(splits.validation, "validation", seen)
    test = _unseen(splits.test_subset, "test", seen)
    if splits.validation.drawn and seen_before is not None and not is_complete(seen_before):
        announce(
            "The starting model trained on images that it did not record. If those held out here "
            "were among them, their scores flatter it"
        )
    _say_if_too_few(test or validation, splits.train)
    return replace(splits, validation=validation, test_subset=test)


def keeps_best(dataset: str, splits: Splits, output: str | Path) -> bool:
    """Whether a run chooses its epoch by default. One in `output` goes on as it began.

    Without a test part, the images that chose the epoch would be the ones to score it. The papers'
    data sets follow their own protocols.
    """
    last = Path(output).expanduser() / LAST

    def decide() -> bool:
        if last.exists():
            return read_checkpoint(last).get("settings", {}).get("keep_best", True)
        return dataset != "folder" or bool(splits.test_subset)

    return from_rank_zero(decide)


def recorded_split(output: str | Path) -> dict[str, Any]:
    """What the run in `output` records of the split that it began with, if there is one."""
    return from_rank_zero(lambda: _read_record(Path(output).expanduser() / LAST))


def _read_record(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    return read_checkpoint(path).get("split", {"version": 1}) or {}


def _as_recorded(splits: Splits, recorded: dict[str, Any]) -> Splits:
    """Undo a new draw of the held-out images, as after a deletion from one of the paper's sets."""
    if not splits.validation.drawn:
        return splits
    trained = recorded["train"].numpy()
    held_out = np.setdiff1d(recorded["validation"].numpy(), trained)
    now_trained, now_held_out = splits.train.fingerprints(), splits.validation.fingerprints()
    left_training = np.setdiff1d(np.intersect1d(trained, now_held_out), now_trained)
    if not left_training.size and not np.isin(now_trained, held_out).any():
        return splits
    everything = Samples.of(splits.train.store)
    train, validation = (
        everything.select(np.isin(everything.fingerprints(), part)).with_classes(splits.classes)
        for part in (trained, held_out)
    )
    added = len(splits.train) + len(splits.validation) - len(train) - len(validation)
    if added > _allowance(len(trained)):
        return splits  # which `record_split` refuses
    announce("The data has changed, and the run keeps the split that it began with")
    train, validation = replace(train, part="train"), replace(validation, part="val", drawn=True)
    return replace(splits, train=train, validation=validation)


def _unseen(samples: Samples, name: str, trained: np.ndarray) -> Samples:
    seen = np.isin(samples.fingerprints(), trained)
    if seen.any():
        announce(
            f"{seen.sum():,} of the {len(samples):,} {name} images are training images too, such "
            f"as {samples.name(samples.ids[seen][0])}. They are not scored"
        )
    return samples.select(~seen)


def _say_if_too_few(held_out: Samples, train: Samples) -> None:
    classes = np.unique(train.labels)
    present = np.isin(classes, held_out.labels).sum()
    if len(held_out) < _FEW_HELD_OUT:
        announce(
            f"Only {len(held_out)} of the images can be scored, from {present} of the "
            f"{len(classes):,} classes, which is too few for an accuracy to mean much. Put more "
            "in a val/ folder, beside train/"
        )


def images_of(loader: Any) -> Tensor | None:
    """The fingerprints of the images that the ranks' loaders read, as far as they tell."""
    own = fingerprints_of(loader)
    known = own if samples_of(loader) is not None else np.concatenate(gather(own))
    return torch.tensor(np.unique(known)) if len(known) else None


def record_training_images(model: nn.Module, loader: Any, data: Data | None) -> None:
    """Add to `model.trained_on` the images of `data`, or else those that the loader tells of."""
    images: Tensor | None
    if data is not None:
        samples = data if isinstance(data, Samples) else open_samples(data, train=True)
        images = torch.tensor(np.concatenate(gather(samples.fingerprints())))
    else:
        images = images_of(loader)
        if not all(gather(tells_every_image(loader))):
            images = with_unknown_images(images)
            if hasattr(model, "classes"):
                announce(
                    "This loader does not say which images it reads, so evaluation cannot leave "
                    "them out. Name them with train(..., training_data=)"
                )
    _set_union(model, "trained_on", [trained_on(model), images])


def record_split(
    model: nn.Module, loader: Any, validation: Any, checkpoint: dict[str, Any] | None
) -> dict[str, Any] | None:
    """Return the split for a run's checkpoints, if its loader tells.

    A run that resumes also adds the images of its earlier jobs to `model.trained_on`.

    Raises:
        TrainingError: The run in `checkpoint` had other images.
    """
    samples, held_out = samples_of(loader), samples_of(validation)
    recorded = checkpoint.get("split") if checkpoint else None
    if samples is not None:
        is_older = checkpoint is not None and "split" not in checkpoint
        if checkpoint and is_older:
            require_version_1_data(samples, checkpoint["settings"].get("data"))
        split = {
            "version": 1 if is_older else SPLIT_VERSION,
            "train": torch.tensor(samples.fingerprints()),
            "identities": torch.tensor(_identities(samples)),
            "validation": torch.tensor(
                held_out.fingerprints() if held_out else [], dtype=torch.int64
            ),
        }
        if recorded:
            _require_nearly_same(recorded["identities"].numpy(), _identities(samples))
        recorded = recorded or split
    earlier = checkpoint.get("trained_on", {}).get("") if checkpoint else None
    _set_union(model, "trained_on", [trained_on(model), earlier])
    return recorded


def record_choice(model: nn.Module, images: Tensor | None) -> None:
    """Add to the fingerprints of the images that chose the model's epoch."""
    _set_union(model, "chosen_on", [getattr(model, "chosen_on", None), images])


def _set_union(model: nn.Module, name: str, records: list[Tensor | None]) -> None:
    if known := [fingerprints for fingerprints in records if fingerprints is not None]:
        setattr(model, name, torch.cat(known).unique())


def _identities(samples: Samples) -> np.ndarray:
    """A number for each image together with what is learnt from it: its label, and any box."""
    identities = samples.fingerprints() + samples.labels
    if isinstance(samples.store, BoxedStore):
        identities += samples.store.boxes[samples.ids].view(np.int64) @ np.array([3, 5, 7, 11])
    return identities


def _allowance(count: int) -> int:
    return math.ceil(_MOST_CHANGED * count)


def _require_nearly_same(old: np.ndarray, new: np.ndarray) -> None:
    kinds, kind = np.unique(np.concatenate([old, new]), return_inverse=True)
    before, after = (np.bincount(k, minlength=len(kinds)) for k in np.split(kind, [len(old)]))
    gone, added = (before - after).clip(0).sum(), (after - before).clip(0).sum()
    change = (
        f"{gone:,} of this run's {len(old):,} training images are gone or changed, and {added:,} "
        "are new"
    )
    if max(gone, added) > _allowance(len(old)):
        raise TrainingError(
            f"{change}. It can resume with up to {_allowance(len(old)):,} of each. Restore its "
            "data, or choose another output folder; a classifier can start there from this run's "
            "weights, with --pretrained RUN"
        )
    if gone or added:
        announce(change)
