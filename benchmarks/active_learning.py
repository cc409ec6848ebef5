"""Show that small FALcons and GFNets learn, on CIFAR-10 objects in cluttered 64×64 canvases.

python benchmarks/active_learning.py --cifar DIR --output DIR [--photos DIR] [falcon] [gfnet] [ddt]

The canvases and the run folders are kept in the output folder, and a rerun resumes there. All
figures are from canvases of CIFAR-10's test images, which nothing is trained or calibrated on. The
exit status is 1 if a target is missed.
"""

import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode
from torchvision.ops import box_iou

from fovtransforms import datasets, models, training
from fovtransforms._utils.arguments import make_parser
from fovtransforms.datasets.boxes import having_boxes
from fovtransforms.datasets.derived.canvases import write_canvases
from fovtransforms.functional import glimpse
from fovtransforms.models import active
from fovtransforms.training.active import (
    BoxGrowing,
    FalconSettings,
    GFNetSettings,
    ddt_boxes,
    train_falcon,
    train_gfnet,
)

SIZE, LAYERS = 64, "16,M,32,M,48,M,64"
COUNTS = {"train": 30_000, "val": 1_000, "test": 2_000}
_SMALL: dict[str, Any] = {"backbone": "wideresnet-10-0.5", "size": 20, "lr": 0.2}
VENTRAL = training.paper_settings("cifar10", "plain", epochs=2, augmentation="crop-flip", **_SMALL)
# The ventral network knows only bare objects, so a fairer rival learns from the canvases.
RIVAL = training.paper_settings(
    "folder",
    "plain",
    epochs=4,
    batch_size=128,
    weight_decay=5e-5,
    augmentation="resized-crop",
    **_SMALL,
)
FALCON = FalconSettings(
    active.FalconConfig(LAYERS, width=128, size=SIZE, cell=6, glimpse_size=16, steps=8),
    dataset="folder",
    epochs=6,
    batch_size=48,
    optimiser="adam",
    lr=0.002,
    schedule="cosine",
    weight_decay=0.0,
    training_steps=6,
)
# GFNet's encoders start pretrained: here, by a glance stage on the bare objects.
ENCODER = GFNetSettings(
    active.GFNetConfig(encoder=LAYERS, patch_size=24, steps=3, width=64, size=24),
    dataset="cifar10",
    epochs=(2, 0, 0, 0),
    batch_size=64,
    encoder_lr=0.05,
    augmentation="crop-flip",
)
GFNET = GFNetSettings(
    replace(ENCODER.model, size=SIZE, preset="squash"),
    dataset="folder",
    epochs=(1, 1, 1, 2),
    batch_size=64,
    policy_lr=0.001,
    fine_tuning_lr=0.02,
    augmentation="crop-flip",
)
OPTIONS = training.Options(tensorboard=False, log_every=50)
SCRAPS = 3, 6, 24
KINDS = {  # by ImageNet's indices
    "bird": [*range(80, 101), *range(127, 147)],
    "car": [407, 436, 468, 511, 555, 569, 609, 627, 656, 661, 675, 717, 734, 751, 817, 864, 867],
    "dog": [*range(151, 269)],
    "monkey": [*range(365, 385)],
}
JOB: dict[str, Any] = {"device": "cpu", "workers": 0}

Targets = dict[str, bool]


def make_canvases(cifar: Path, folder: Path) -> None:
    splits = datasets.load_splits("cifar10", cifar)
    parts = {"train": splits.train, "val": splits.validation, "test": splits.test}
    for seed, (part, objects) in enumerate(parts.items()):
        if not (folder / part / "annotations.json").exists():
            write_canvases(
                datasets.balanced_subset(objects, COUNTS[part]), folder / part, seed=seed
            )


def held_out(folder: Path, *fields: str) -> datasets.Loader:
    return datasets.make_loader(
        folder, batch_size=250, train=False, size=SIZE, workers=0, fields=fields
    )


@torch.no_grad()
def mean_of(measure: Callable[..., Tensor], batches: Iterable[tuple[Tensor, ...]]) -> list[float]:
    """The mean of each column that `measure` gives."""
    return torch.cat([measure(*batch) for batch in batches]).double().mean(0).tolist()


def falcon(cifar: Path, output: Path) -> Targets:
    canvases = output / "canvases"
    training.train_classifier(VENTRAL, cifar, output / "ventral", OPTIONS, **JOB)
    training.train_classifier(RIVAL, canvases, output / "rival", OPTIONS, **JOB)
    train_falcon(FALCON, output / "ventral", canvases, output / "falcon", OPTIONS, **JOB)
    model, rival = models.load(output / "falcon"), models.load(output / "rival")

    def measure(images: Tensor, labels: Tensor, boxes: Tensor) -> Tensor:
        scores = BoxGrowing(model).measure(images, labels, boxes)
        whole = torch.nn.functional.interpolate(
            images / 255, VENTRAL.model.size, mode="bilinear", antialias=True
        )
        views = images, whole, glimpse(images, boxes[:, 0], VENTRAL.model.size)
        passive = [*map(model.ventral, views), rival(whole)]
        return torch.stack([*scores.values(), *(x.argmax(1) == labels for x in passive)], 1)

    top, bound, fallback, localised, *whole, true_box, rivals = mean_of(
        measure, held_out(canvases / "test", "boxes")
    )
    print(f"FALcon: Top {top:.1%}, Any (a bound) {bound:.1%}, no survivor {fallback:.1%}")
    print(f"  its top box has IoU ≥ 0.5 on {localised:.1%}")
    print(f"  its ventral network on the whole canvas {whole[0]:.1%}, or shrunk {whole[1]:.1%}")
    print(f"  its ventral network on the true box {true_box:.1%}")
    print(f"  the same network, trained on whole canvases {rivals:.1%}")
    return {"IoU ≥ 0.5 on 70%": localised >= 0.7, "FALcon beats its ventral": top > max(whole)}


def gfnet(cifar: Path, output: Path) -> Targets:
    canvases = output / "canvases"
    train_gfnet(ENCODER, cifar, output / "encoder", OPTIONS, **JOB)
    train_gfnet(GFNET, canvases, output / "gfnet", OPTIONS, encoder_from=output / "encoder", **JOB)
    model, test = models.load(output / "gfnet"), list(held_out(canvases / "test"))

    def by_step(model: active.GFNet, random: bool) -> list[float]:
        def measure(images: Tensor, labels: Tensor) -> Tensor:
            places = torch.rand(len(images), model.config.steps - 1, 2) if random else None
            return model.predict(images, places=places).labels == labels[:, None]

        torch.manual_seed(0)
        return mean_of(measure, test)

    rows = {
        "its policy": by_step(model, random=False),
        "random patches": by_step(model, random=True),
        "random patches, as trained on them": by_step(
            models.load(output / "gfnet" / "random-patches"), random=True
        ),
    }
    for name, accuracies in rows.items():
        print(f"GFNet by step, {name}: {', '.join(f'{share:.1%}' for share in accuracies)}")
    learned, *random = rows.values()
    targets = {
        "the policy beats random patches": all(learned[-1] > other[-1] for other in random),
        "accuracy rises by step": learned == sorted(set(learned)),
    }

    costs = torch.tensor(model.costs())
    for share in (0.5, 0.65, 0.8):
        budget = share * costs[-1].item()
        thresholds = active.calibrate(model, held_out(canvases / "val"), budget)
        model.config = replace(model.config, exit_thresholds=thresholds)
        # Counted from the operations that really ran, and not from the steps that it reports.
        with FlopCounterMode(display=False) as counter:
            [accuracy] = mean_of(lambda x, labels: (model(x).argmax(1) == labels)[:, None], test)
        cost = counter.get_total_flops() / 2 / COUNTS["test"]
        print(f"  budget {budget:,.0f} multiply-adds: spent {cost:,.0f}, accuracy {accuracy:.1%}")
        targets[f"a budget of {share:.0%} is met"] = cost <= budget
    return targets


def ddt_share(objects: datasets.Samples, side: int, scraps: int, size: int | None = None) -> float:
    """Return on what share of canvases DDT's box has IoU ≥ 0.5 with the pasted image."""
    with tempfile.TemporaryDirectory() as folder:
        write_canvases(objects, folder, side, scraps=scraps, seed=len(COUNTS))
        samples = datasets.open_samples(folder)
        found, truth = (
            torch.tensor([boxes.store.record(id)["boxes"] for id in samples.ids])
            for boxes in (ddt_boxes(samples, size, **JOB), having_boxes(samples))
        )
    overlaps = box_iou(found, truth)
    share = (overlaps >= 0.5).float().mean().item()
    print(
        f"  {len(samples)} canvases of {side} pixels, {scraps} scraps, size {size or 'unset'}: "
        f"IoU ≥ 0.5 on {share:.0%}, mean {overlaps.mean():.2f}"
    )
    return share


def ddt(cifar: Path, _: Path) -> Targets:
    print("DDT on CIFAR-10")
    objects = datasets.balanced_subset(datasets.load_splits("cifar10", cifar).test, 100)
    boxed = {scraps: ddt_share(objects, SIZE, scraps) for scraps in SCRAPS}
    ddt_share(objects, SIZE, SCRAPS[-1], size=448)
    # Among more scraps, DDT's first component tells edges from black and not objects from scraps.
    return {f"DDT boxes most objects among {SCRAPS[0]} scraps": boxed[SCRAPS[0]] > 0.5}


def ddt_on_photographs(imagenet: Path) -> Targets:
    """The same canvases with detail in them, and without, to tell blur from clutter."""
    print("DDT on photographs")
    photos = datasets.open_samples(imagenet).with_classes(datasets.imagenet_classes())
    groups = [np.flatnonzero(np.isin(photos.labels, kind))[-10:] for kind in KINDS.values()]
    labels = np.repeat(np.arange(len(KINDS)), list(map(len, groups)))
    objects = replace(photos.select(np.concatenate(groups)), labels=labels, classes=list(KINDS))
    sharp = {scraps: ddt_share(objects, 448, scraps) for scraps in SCRAPS}
    for scraps in SCRAPS:
        ddt_share(objects, SIZE, scraps)
    return {f"DDT boxes most photographs among {n} scraps": x > 0.5 for n, x in sharp.items()}


def main() -> None:
    parts = {part.__name__: part for part in (falcon, gfnet, ddt)}
    parser = make_parser(__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default, all")
    parser.add_argument("--cifar", required=True, type=Path, help="as published, or class folders")
    parser.add_argument("--output", required=True, type=Path)
    parser.add_argument("--photos", type=Path, help="ImageNet's class folders, for more of DDT")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")

    if arguments.parts != ["ddt"]:
        make_canvases(arguments.cifar, arguments.output / "canvases")
    targets: Targets = {}
    for name in arguments.parts or parts:
        targets |= parts[name](arguments.cifar, arguments.output)
    if arguments.photos:
        targets |= ddt_on_photographs(arguments.photos)
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED':8}{target}")
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
