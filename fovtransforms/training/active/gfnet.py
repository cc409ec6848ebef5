"""GFNet's four stages of training, each a run of the one loop."""

import math
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import optim

from ..._utils.checks import check_amount, require_positive
from ..._utils.distributed import from_rank_zero, join_ranks
from ...datasets import Data, make_loader
from ...models.active import GFNet, GFNetConfig
from ...models.image_records import copy_image_records, trained_on
from ...models.weights.opening import open_model
from ..classifiers import held_out_loader
from ..engine import Engine, Options
from ..loop import train
from ..recorded_splits import keeps_best, open_splits
from ..run_folder import RunFolder
from ..weight_digests import weights_digest
from .gfnet_objectives import Glance, PatchChoice, Recognition, Stage

STAGES = ("glance", "random-patches", "policy", "fine-tuning")


@dataclass(frozen=True)
class GFNetSettings:
    """Everything that defines GFNet's training. The defaults are its authors' for ImageNet.

    Attributes:
        model: The GFNet to build. The data supplies its classes.
        dataset: Whose splits to use, as in `datasets.load_splits`.
        epochs: Those of the four stages: "glance", "random-patches", "policy" and "fine-tuning". 0
            skips one.
        batch_size: Images in a step, over all ranks.
        encoder_lr: The encoders' first learning rate, in the first two stages.
        classifier_lr: The recurrent classifier's, on random patches.
        policy_lr: The policy's, which is constant.
        fine_tuning_lr: That of the encoders and the classifier, in the last stage.
        weight_decay: The L2 penalty on all but the policy.
        augmentation: As in `datasets.make_loader`.
        pretrained: Whether timm's encoders start from their published weights.
        seed: Fixes the initial weights, the order of the images and all other draws.

    Raises:
        ValueError: Unless there are four counts of epochs, not all 0, and the batch size and the
            rates are above 0; or for a negative seed.
    """

    model: GFNetConfig = field(default_factory=GFNetConfig)
    dataset: str = "imagenet"
    epochs: tuple[int, ...] = (60, 60, 15, 60)
    batch_size: int = 256
    encoder_lr: float = 0.01
    classifier_lr: float = 0.1
    policy_lr: float = 3e-4
    fine_tuning_lr: float = 0.01
    weight_decay: float = 1e-4
    augmentation: str = "resized-crop"
    pretrained: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "epochs", tuple(self.epochs))
        rates = "encoder_lr", "classifier_lr", "policy_lr", "fine_tuning_lr"
        require_positive(self, "batch_size", *rates)
        if len(self.epochs) != len(STAGES) or min(self.epochs) < 0 or not any(self.epochs):
            raise ValueError(f"epochs must count those of {STAGES}, not be {self.epochs}")
        check_amount("seed", self.seed)


def train_gfnet(
    settings: GFNetSettings,
    data: Data,
    output: str | Path,
    options: Options | None = None,
    *,
    encoder_from: str | Path | None = None,
    device: str = "auto",
    workers: int | None = None,
) -> dict[str, Any]:
    """Train GFNet through its stages, or resume in whichever was stopped. Call it on every rank.

    Each stage starts from the weights that the one before kept.

    Args:
        settings: What defines the run.
        data: Anything that `datasets.load_splits` takes.
        output: The last stage's run folder. The other stages' lie inside it.
        options: How the job uses its machines.
        encoder_from: Another GFNet's run or checkpoint. Both encoders start from its global one.
        device: As for `join_ranks`.
        workers: Decoding processes for each rank. By default, its share of the cores.

    Returns:
        What `training.train` gives, under the name of each stage.

    Raises:
        DataError: If the data is missing or damaged.
        ValueError: If `encoder_from` holds no GFNet with the same encoder.
        TrainingError: As in `training.train`.
    """
    options, output = options or Options(), Path(output)
    planned = {name: count for name, count in zip(STAGES, settings.epochs, strict=True) if count}
    folders = {stage: output / stage for stage in planned} | {list(planned)[-1]: output}
    with join_ranks(device) as on:
        first = next(iter(folders.values()))
        source = _open_source(encoder_from, settings.model.encoder) if encoder_from else None
        splits = open_splits(settings.dataset, data, first, trained_on(source) if source else None)
        config = replace(settings.model, classes=tuple(splits.classes))
        record = asdict(replace(settings, model=config))
        record["classes"] = record["model"].pop("classes")
        # As a list, a change of order or of a repeated count would go unnamed in a refusal.
        record["epochs"] = dict(zip(STAGES, settings.epochs, strict=True))
        record["keep_best"] = keeps_best(settings.dataset, splits, first)

        torch.manual_seed(settings.seed)
        model = GFNet(config, pretrained=settings.pretrained and source is None)
        record["encoder_from"] = _copy_encoder(source, model) if source else None
        from_rank_zero(partial(_check_folder, output, record))
        if options.compile:
            for encoder in (model.global_encoder, model.local_encoder):
                encoder.forward_features = torch.compile(encoder.forward_features)
        job: dict[str, Any] = {
            "batch_size": settings.batch_size,
            "size": config.size,
            "preset": config.preset,
            "augmentation": settings.augmentation,
            "workers": workers,
            "device": on,
        }
        validation = held_out_loader(splits.validation, **job)

        results = {}
        for stage, epochs in planned.items():
            seed = settings.seed * len(STAGES) + STAGES.index(stage)
            loader = make_loader(splits.train, train=True, seed=seed, **job)
            objective, schedule = make_stage(stage, model, settings, len(loader))
            results[stage] = train(
                Engine(objective, schedule, on, options),
                loader,
                epochs=epochs,
                output=folders[stage],
                settings=record,
                validation=validation,
                seed=seed,
                keep_best=record["keep_best"],
            )
        return results


def _open_source(path: str | Path, encoder: str) -> GFNet:
    source = open_model(path)
    if not isinstance(source, GFNet) or source.config.encoder != encoder:
        raise ValueError(f"{path} holds no GFNet with the encoder {encoder}")
    return source


def _copy_encoder(source: GFNet, model: GFNet) -> str:
    """Start both encoders from the global one of `source`, and return its digest."""
    copy_image_records(source, model)
    for encoder in (model.global_encoder, model.local_encoder):
        own = encoder.state_dict()
        # The head fits only if there are as many classes.
        theirs = source.global_encoder.state_dict().items()
        encoder.load_state_dict(own | {k: v for k, v in theirs if v.shape == own[k].shape})
    return weights_digest(source.global_encoder.parameters())


def _check_folder(output: Path, record: dict[str, Any]) -> None:
    """Refuse another run's folder now, and not when the last stage comes to it."""
    folder = RunFolder(output, record)
    try:
        folder.claim()
    finally:
        folder.release()


def make_stage(
    stage: str, model: GFNet, settings: GFNetSettings, steps_per_epoch: int
) -> tuple[Stage, optim.lr_scheduler.LRScheduler]:
    """Return the objective and the schedule of one of `STAGES`."""
    objective: Stage
    if stage == "policy":
        adam = optim.Adam(model.policy.parameters(), settings.policy_lr)
        return PatchChoice(model), optim.lr_scheduler.LambdaLR(adam, lambda _: 1)
    if stage == "glance":
        objective, rates = Glance(model), [settings.encoder_lr]
    elif stage == "random-patches":
        objective = Recognition(model, random_patches=True)
        rates = [settings.encoder_lr, settings.encoder_lr, settings.classifier_lr]
    else:
        objective, rates = Recognition(model, random_patches=False), [settings.fine_tuning_lr] * 3

    groups = [
        {"params": part.parameters(), "lr": rate}
        for part, rate in zip(objective.parts, rates, strict=True)
    ]
    sgd = optim.SGD(groups, momentum=0.9, weight_decay=settings.weight_decay, nesterov=True)
    epochs = settings.epochs[STAGES.index(stage)]
    return objective, optim.lr_scheduler.LambdaLR(
        sgd, lambda step: (1 + math.cos(math.pi * (step // steps_per_epoch) / epochs)) / 2
    )
