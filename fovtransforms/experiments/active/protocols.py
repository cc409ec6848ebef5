"""The active-vision paper's models, and how it scores them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...evaluation import Protocol
from ...evaluation.attack_table import ATTACKS, TRANSFER_DEFAULTS
from ..cells import AnyBound, Score
from ..jobs import IMAGENET_A, RESNET_50, Dorsal, GlanceFocus, ImageSet, Published, Snapshots, Trial
from ..panels import Panel

ALL, SOME = 50_000, 1_000  # of ImageNet's validation images
CROP = Protocol(size=224, preset="margin")
WHITE_BOX = "White-box"

RESNET_34 = Published("resnet34", "resnet34.tv_in1k")
DENSENET = Published("densenet121", "densenet121.tv_in1k")
VGG = Published("vgg16", "vgg16.tv_in1k")
VIT = Published("vit", "vit_base_patch16_224.augreg_in21k_ft_in1k")
PIT = Published("pit", "pit_b_224.in1k")
CAIT = Published("cait", "cait_s24_224.fb_dist_in1k")
SWIN = Published("swin", "swinv2_tiny_window8_256.ms_in1k")
FOCALNET = Published("focalnet", "focalnet_tiny_srf.ms_in1k")
CUTMIX = Published("cutmix", RESNET_50.architecture, from_file=True)
ADVERSARIAL = Published("adversarial", RESNET_50.architecture, from_file=True)
RVT = Published("rvt", "robust_models:rvt_tiny_plus", from_file=True)

TITLES = {
    RESNET_34: "ResNet-34",
    RESNET_50: "ResNet-50",
    DENSENET: "DenseNet-121",
    VGG: "VGG16",
    VIT: "ViT-B/16",
    PIT: "PiT-B",
    CAIT: "CaiT-S/24",
    SWIN: "Swin V2",
    FOCALNET: "FocalNet",
    CUTMIX: "CutMix",
    ADVERSARIAL: "Adv-T",
    RVT: "RVT-Ti",
}

_WHITE_BOX_NOTE = (
    f"**Transfer accuracy is not robustness.** {WHITE_BOX} is not in the paper: it attacks the "
    f"target itself at the same budget, on at most {SOME:,} images. That is APGD, or for FALcon "
    "and GFNet the adaptive attack, which chooses their glimpses anew at each step."
)
ANY_NOTE = "Any counts an image if some box has its true label. No classifier knows that label."


@dataclass(frozen=True)
class Target:
    """A row of a table: a model, and whether the row is FALcon's Any."""

    trial: Trial
    bound: bool = False

    def but(self, **changes: Any) -> "Target":
        """The same row under another protocol."""
        protocol = replace(self.trial.protocol, **changes)
        return replace(self, trial=replace(self.trial, protocol=protocol))

    def clean(self, images: int) -> Score:
        return self._score(replace(self.trial, images=images))

    def on(self, variant: ImageSet) -> Score:
        """On distorted copies, which come cropped, or on the intact images that have them."""
        target = self if variant == "intact" else self.but(preset="short-side")
        return self._score(replace(target.trial, images=SOME, variant=variant))

    def natural(self) -> Score:
        """On ImageNet-A. A passive model's confidence costs nothing to record."""
        masked = self.but(class_subset=IMAGENET_A, diagnostics=self.trial.model != Dorsal())
        return self._score(replace(masked.trial, variant=IMAGENET_A))

    def under(self, attack: str, surrogate: Published | Snapshots, images: int) -> Score:
        eps, steps = TRANSFER_DEFAULTS[attack]
        trial = self.but(attack=attack, budgets=(eps,), steps=steps).trial
        return self._score(replace(trial, images=images, surrogate=surrogate), eps)

    def white_box(self, eps: float) -> Score:
        attack = "apgd" if isinstance(self.trial.model, Published) else "adaptive"
        trial = self.but(attack=attack, budgets=(eps,), steps=25).trial
        return self._score(replace(trial, images=SOME), eps)

    def _score(self, trial: Trial, eps: float = 0.0) -> Score:
        return (AnyBound if self.bound else Score)(trial, eps)


Targets = dict[str, Target]


def passive(model: Published) -> Target:
    return Target(Trial(model, CROP))


def falcon(ventral: Published = RESNET_50) -> Target:
    return Target(Trial(Dorsal(), CROP, ventral=ventral))


def gfnet(patch_size: int = 96) -> Target:
    return Target(Trial(GlanceFocus(patch_size), CROP))


def top_and_any(ventral: Published = RESNET_50) -> Targets:
    name = "FALcon" if ventral == RESNET_50 else f"FALcon-{TITLES[ventral]}"
    top = falcon(ventral)
    return {f"{name}-Top": top, f"{name}-Any (a bound)": replace(top, bound=True)}


def alone_and_in_falcon(*models: Published) -> Targets:
    rows: Targets = {}
    for model in models:
        rows |= {TITLES[model]: passive(model)} | top_and_any(model)
    return rows


def attacks_from(
    surrogate: Published | Snapshots, attacks: Iterable[str]
) -> dict[str, tuple[str, Published | Snapshots]]:
    return {ATTACKS[attack].title: (attack, surrogate) for attack in attacks}


def matrix(
    title: str,
    targets: Targets,
    attacks: Mapping[str, tuple[str, Published | Snapshots]],
    images: int,
    published: Mapping[str, Iterable[float | None]] | None = None,
) -> Panel:
    """Targets by attacks of one budget. `published` gives a row's clean figure, then the others."""
    [eps] = {TRANSFER_DEFAULTS[attack][0] for attack, _ in attacks.values()}
    rows = {}
    for name, target in targets.items():
        row = {column: target.under(*made, images) for column, made in attacks.items()}
        rows[name] = {"Clean": target.clean(images)} | row | {WHITE_BOX: target.white_box(eps)}
    figures = {
        name: {
            key: f"{n:.2f}"
            for key, n in zip(["Clean", *attacks], row, strict=True)
            if n is not None
        }
        for name, row in (published or {}).items()
    }
    notes = [_WHITE_BOX_NOTE]
    if any(target.bound for target in targets.values()):
        notes.append(ANY_NOTE)
    return Panel(
        title, rows, f"attack at ε = {round(255 * eps)}/255", published=figures, notes=notes
    )
