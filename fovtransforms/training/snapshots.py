"""Collecting LGV's surrogates: snapshots of a trained classifier that is trained further."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from .._utils.checks import check_amount, check_count, require_positive
from .._utils.distributed import TrainingError, from_rank_zero, join_ranks
from ..attacks.snapshots import PUBLISHED_BACKBONE, SNAPSHOTS
from ..datasets import Data, make_loader
from ..models import save
from .classifiers import held_out_loader, resizing_of
from .engine import Engine, Options
from .loop import train
from .objectives import Classification
from .recorded_splits import open_splits
from .run_folder import SETTINGS, require_same_on_all_ranks
from .starting_weights import open_classifier
from .weight_digests import weights_digest

_MOMENTUM = 0.9


@dataclass(frozen=True)
class LGVSettings:
    """What defines a collection of snapshots. The defaults are the published ones.

    Attributes:
        dataset: Whose splits to use, as in `datasets.load_splits`.
        epochs: Passes over the training images.
        per_epoch: Snapshots in each epoch, evenly spaced. The last ends the epoch.
        batch_size: Images in a step, over all ranks.
        lr: The constant learning rate.
        weight_decay: SGD's L2 penalty.
        augmentation: As in `datasets.make_loader`.
        seed: Fixes the order of the images and all other draws.
    """

    dataset: str = "imagenet"
    epochs: int = 10
    per_epoch: int = 4
    batch_size: int = 256
    lr: float = 0.05
    weight_decay: float = 1e-4
    augmentation: str = "resized-crop"
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("epochs", "per_epoch", "batch_size"):
            check_count(name, getattr(self, name))
        check_amount("weight_decay", self.weight_decay)
        require_positive(self, "lr")
        check_amount("seed", self.seed)


def collect_lgv(
    data: Data,
    output: str | Path,
    classifier: str | Path = PUBLISHED_BACKBONE,
    settings: LGVSettings | None = None,
    options: Options | None = None,
    *,
    device: str = "auto",
    workers: int | None = None,
) -> dict[str, Any]:
    """Train a classifier further, and keep snapshots of it for `attacks.load_snapshots`.

    Call it on every rank. A job that was stopped resumes.

    Args:
        data: Anything that `datasets.load_splits` takes.
        output: The run folder, which the snapshots go into.
        classifier: A run folder or a checkpoint, or the timm name of a pretrained ImageNet model.
        settings: What defines the run.
        options: How the job uses its machines.
        device: As for `join_ranks`.
        workers: Decoding processes for each rank.

    Returns:
        Each checkpoint's scores, as `train` gives them.
    """
    settings, output = settings or LGVSettings(), Path(output).expanduser()
    with join_ranks(device) as on:
        model = open_classifier(classifier)
        splits = open_splits(settings.dataset, data, output, model.trained_on)
        job: dict[str, Any] = {
            "batch_size": settings.batch_size,
            "size": model.config.size,
            **resizing_of(model.config),
            "classes": model.classes,
            "workers": workers,
            "seed": settings.seed,
            "device": on,
        }
        loader = make_loader(splits.train, train=True, augmentation=settings.augmentation, **job)
        validation = held_out_loader(splits.validation, **job)
        if settings.per_epoch > len(loader):
            raise ValueError(
                f"An epoch of {len(loader)} steps cannot give {settings.per_epoch} snapshots"
            )
        record = asdict(settings) | {"classes": list(model.classes)}
        record["classifier"] = weights_digest(model.state_dict().values())
        require_same_on_all_ranks(record)

        weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimiser = torch.optim.SGD(
            weights, settings.lr, _MOMENTUM, weight_decay=settings.weight_decay
        )
        constant = torch.optim.lr_scheduler.ConstantLR(optimiser, factor=1.0)
        engine = Engine(Classification(model), constant, on, options or Options())
        collector = _Collector(engine, output, settings, len(loader))
        from_rank_zero(collector.refuse_to_overwrite)
        return train(
            engine,
            loader,
            epochs=settings.epochs,
            output=output,
            settings=record,
            validation=validation,
            seed=settings.seed,
            after_step=collector.after_step,
        )


class _Collector:
    """Saves the snapshots. A resumed job writes again any that came after its checkpoint."""

    def __init__(self, engine: Engine, output: Path, settings: LGVSettings, steps: int) -> None:
        self.engine, self.folder = engine, output / SNAPSHOTS
        count = settings.epochs * settings.per_epoch
        self.names = {
            number * steps // settings.per_epoch: f"snapshot-{number:0{len(str(count))}}.pt"
            for number in range(1, count + 1)
        }

    def refuse_to_overwrite(self) -> None:
        if any(self.folder.glob("*.pt")) and not self.folder.with_name(SETTINGS).exists():
            raise TrainingError(f"{self.folder} holds other snapshots. Choose another output")

    def after_step(self, step: int) -> None:
        if step == 1:
            from_rank_zero(self._start)
        if step in self.names:
            from_rank_zero(lambda: self._save(step))

    def _start(self) -> None:
        self.folder.mkdir(exist_ok=True)
        # A job that died before its first checkpoint may have had other settings.
        for stale in self.folder.glob("snapshot-*.pt"):
            stale.unlink()

    def _save(self, step: int) -> None:
        if not self.engine.is_finite():
            raise TrainingError(f"The weights stopped being finite by step {step}. Lower the lr")
        save(self.engine.model, self.folder / self.names[step])
