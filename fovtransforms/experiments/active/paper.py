"""The tables and figures of "On Inherent Adversarial Robustness of Active Vision Systems"."""

from collections.abc import Callable, Iterator
from functools import partial

from ..cells import Average, Score
from ..jobs import RESNET_50, ImageSet, Published, Snapshots
from ..panels import Panel, Paper, Picture
from . import pictures
from .protocols import (
    ADVERSARIAL,
    ALL,
    ANY_NOTE,
    CAIT,
    CUTMIX,
    DENSENET,
    FOCALNET,
    PIT,
    RESNET_34,
    RVT,
    SOME,
    SWIN,
    TITLES,
    VGG,
    VIT,
    alone_and_in_falcon,
    attacks_from,
    falcon,
    gfnet,
    matrix,
    passive,
    top_and_any,
)

ITERATIVE = "pgd", "mim", "vmi", "pi_fgsm", "ti_fgsm"
TOP, ANY = top_and_any()

# fmt: off
TABLE_1 = {  # Clean, then the attacks of ITERATIVE
    RESNET_34: {
        "ResNet-50":                   (76.15, 31.46, 20.20, 11.61, 31.62, 28.08),
        TOP:                           (72.97, 49.83, 37.01, 29.40, 40.46, 35.20),
        ANY:                           (None,  53.76, 41.28, 33.74, 44.72, 39.08),
        "CutMix":                      (78.60, 43.47, 30.92, 21.32, 41.34, 38.78),
        "FALcon-CutMix-Top":           (None,  52.48, 39.88, 31.97, 44.21, 42.04),
        "FALcon-CutMix-Any (a bound)": (None,  55.86, 43.95, 36.25, 48.07, 45.96),
        "Adv-T":                       (47.91, 47.63, 47.37, 47.16, 46.85, 46.43),
        "GFNet":                       (75.88, 57.82, 48.60, 41.17, 46.93, 41.42),
    },
    RESNET_50: {
        "ResNet-50":                   (76.15,  0.00,  0.00,  0.00,  0.00,  0.00),
        TOP:                           (72.97, 31.73, 19.96, 12.07, 27.37, 14.63),
        ANY:                           (None,  37.54, 25.60, 16.64, 32.37, 19.14),
        "GFNet":                       (75.88, 51.85, 42.16, 32.33, 43.33, 34.30),
    },
}
TABLE_2 = {
    RESNET_50: {"GFNet": (75.88, 56.54), TOP: (72.97, 31.00), ANY: (None, 37.80)},
    VGG:       {TOP: (72.97, 52.98), ANY: (None, 57.11)},
}
TABLE_3: dict[str, dict] = {  # Clean, then PGD and MIM from ResNet-34, and from ResNet-50
    "Attack, then downsample (settings 1 and 2)": {
        "ResNet-50 at 96":  (52.42, 46.03, 41.05, 46.00, 41.07),
        "ResNet-50 at 128": (64.42, 54.10, 45.73, 51.41, 42.31),
        "GFNet at 96":      (75.88, 57.82, 48.60, 51.85, 42.16),
        "GFNet at 128":     (76.70, 55.46, 44.72, 45.98, 34.76),
    },
    "Downsample, then attack (setting 3)": {
        "ResNet-50 at 96":  (52.42, 13.24,  8.17,  0.30,  0.35),
        "ResNet-50 at 128": (64.42, 19.64, 12.33,  0.13,  0.16),
        "GFNet at 96":      (None,  34.40, 24.30, 17.96, 10.63),
        "GFNet at 128":     (None,  36.24, 24.95, 12.12,  6.80),
    },
}
TABLE_4 = {  # Clean, PGD, VMI and PI-FGSM
    "ResNet-50": (76.15, 30.91, 12.33, 30.45),
    TOP:         (72.97, 43.19, 20.00, 35.70),
    ANY:         (None,  47.30, 23.80, 39.56),
}
FIGURE_11: dict[Published, tuple[str, ...]] = {  # alone, Top and Any
    RESNET_50:   ("about 0", "5.32", "7.47"),
    CUTMIX:      ("7.00", "10.37", "13.72"),
    ADVERSARIAL: ("1.88", "3.79", "5.04"),
    RVT:         ("14.12", "17.16", "21.76"),
}
# fmt: on

EXPERIMENTS = Paper("active-")
experiment = EXPERIMENTS.experiment

TARGETS = alone_and_in_falcon(RESNET_50, CUTMIX, ADVERSARIAL) | {"GFNet": gfnet()}
# Figures 6 to 9 share these trials, and so their attack.
COUNTED = falcon().but(diagnostics=True)
COUNTED_PGD = COUNTED.under("pgd", RESNET_34, SOME)


def beside_counted(model: Published) -> Score:
    return passive(model).but(diagnostics=True).under("pgd", RESNET_34, SOME)


def picture(title: str, height: float, draw: Callable[..., None], *scores: Score) -> Picture:
    return Picture(title, [score.trial for score in scores], partial(draw, *scores), height)


def comparison(title: str, height: float, active: Score, *passives: Score) -> Picture:
    trials = [score.trial for score in (active, *passives)]
    return Picture(title, trials, partial(pictures.draw_comparison, active, passives), height)


@experiment(
    "Transfer from ResNets",
    "FALcon and GFNet keep more accuracy than a passive ResNet-50, under every attack.",
)
def table1() -> Iterator[Panel]:
    for surrogate, published in TABLE_1.items():
        rows = {name: TARGETS[name] for name in published}
        attacks = attacks_from(surrogate, ITERATIVE)
        yield matrix(f"From {TITLES[surrogate]}", rows, attacks, ALL, published)


@experiment(
    "Transfer of APGD, from the ventral and the dorsal architecture",
    "an attack on FALcon's ventral ResNet-50 transfers better than one on its dorsal VGG16. Both "
    "active models keep some accuracy even so.",
)
def table2() -> Iterator[Panel]:
    streams = {RESNET_50: "ventral", VGG: "dorsal"}
    for surrogate, published in TABLE_2.items():
        rows = {name: TARGETS[name] for name in published}
        attacks = attacks_from(surrogate, ["apgd"])
        title = f"From {TITLES[surrogate]} ({streams[surrogate]})"
        yield matrix(title, rows, attacks, ALL, published)


@experiment(
    "Transfer of LGV",
    "around CutMix, FALcon's Top gains 24 points under BIM and 28 under PGD, and Any 3 to 4 more. "
    "Around Adv-T it gains about 2 on clean images, and nothing under attack.",
)
def figure5a() -> Iterator[Panel]:
    rows = alone_and_in_falcon(RESNET_50, CUTMIX, ADVERSARIAL)
    attacks = attacks_from(Snapshots(), ["lgv_bim", "lgv_pgd"])
    yield matrix("From snapshots of ResNet-50", rows, attacks, SOME)


@experiment(
    "Transfer of TGR, from transformers",
    "in FALcon, Swin V2 and RVT gain 14 to 16 points against ViT and CaiT, and FocalNet mainly "
    "against CaiT. Against PiT all gain 2 to 6. CNNs gain less.",
)
def figure5bc() -> Iterator[Panel]:
    attacks = {f"TGR from {TITLES[model]}": ("tgr", model) for model in (VIT, PIT, CAIT)}
    yield matrix("(b) CNNs", alone_and_in_falcon(RESNET_50, CUTMIX, ADVERSARIAL), attacks, SOME)
    yield matrix("(c) Transformers", alone_and_in_falcon(SWIN, FOCALNET, RVT), attacks, SOME)


@experiment(
    "Downsampling",
    "downsampling after the attack removes much of its effect. Before it, GFNet still leads.",
)
def table3() -> Iterator[Panel]:
    attacks = {
        f"{name} from {TITLES[surrogate]}": made
        for surrogate in (RESNET_34, RESNET_50)
        for name, made in attacks_from(surrogate, ["pgd", "mim"]).items()
    }
    for first, (title, published) in zip((False, True), TABLE_3.items(), strict=True):
        rows = {}
        for side in (96, 128):
            shrunk = {"downsample": side, "downsample_first": first}
            rows[f"ResNet-50 at {side}"] = passive(RESNET_50).but(**shrunk)
            # After an attack, a GFNet shrinks the image for itself.
            rows[f"GFNet at {side}"] = gfnet(side).but(**shrunk) if first else gfnet(side)
        yield matrix(title, {name: rows[name] for name in published}, attacks, ALL, published)


@experiment(
    "FALcon's fixation points under attack",
    "potential and correct points both fall as the attack gets stronger.",
)
def figure6() -> Iterator[Panel]:
    attacks = attacks_from(RESNET_34, ITERATIVE)
    scores = {"Clean": COUNTED.clean(SOME)}
    scores |= {name: COUNTED.under(*made, SOME) for name, made in attacks.items()}
    counts = {
        title: {name: Average(score, column) for name, score in scores.items()}
        for title, column in {"Potential": "potential_points", "Correct": "right_points"}.items()
    }
    precision = {
        name: Average(score, "right_points", per="potential_points", percent=True)
        for name, score in scores.items()
    }
    axis = "attack from ResNet-34"
    yield Panel("Points", counts, axis, "Mean for an image")
    yield Panel("Precision", {"FALcon": precision}, axis, "Correct among potential points (%)")


@experiment(
    "Initial fixation point maps",
    "an attack leaves fewer potential and correct points, but some correct ones.",
)
def figure7() -> Iterator[Picture]:
    title = "PGD from ResNet-34. Points are red, potential ones blue, then green or magenta"
    yield picture(title, 4.8, pictures.draw_fixation_maps, COUNTED_PGD)


@experiment(
    "Occlusion maps and FALcon's glimpses",
    "an attack moves what passive models rest on, while FALcon still frames the object.",
)
def figure8() -> Iterator[Picture]:
    passives = beside_counted(RESNET_34), beside_counted(RESNET_50)
    title = "PGD from ResNet-34. Darker places matter more to the prediction"
    yield comparison(title, 6.8, COUNTED_PGD, *passives)


@experiment(
    "Final glimpses from several starts",
    "on one attacked image, the starting point decides whether the label is right.",
)
def figure9() -> Iterator[Picture]:
    title = "PGD from ResNet-34. Green glimpses get the true label, and red ones do not"
    yield picture(title, 5.2, pictures.draw_glimpses, COUNTED_PGD, beside_counted(RESNET_50))


@experiment(
    "ImageNet-A images that FALcon gets right",
    "where a passive model is badly wrong, FALcon frames the object and names it.",
)
def figure10() -> Iterator[Picture]:
    scores = falcon().natural(), passive(RESNET_50).natural()
    yield picture("FALcon's top box, and a passive ResNet-50", 7.8, pictures.draw_rescues, *scores)


@experiment("ImageNet-A", "FALcon improves on each classifier that it is put around.")
def figure11() -> Iterator[Panel]:
    columns = "Alone", TOP, ANY
    rows, published = {}, {}
    for model, figures in FIGURE_11.items():
        cells = (target.natural() for target in alone_and_in_falcon(model).values())
        rows[TITLES[model]] = dict(zip(columns, cells, strict=True))
        published[TITLES[model]] = dict(zip(columns, figures, strict=True))
    rows["GFNet"], published["GFNet"] = {"Alone": gfnet().natural()}, {"Alone": "3.34"}
    yield Panel("Among its 200 classes", rows, published=published, notes=[ANY_NOTE])


@experiment(
    "Shuffled and composite images",
    "in pictures alone, FALcon is the steadier. On one intact dog it is 75% confident and "
    "ResNet-50 42%, and shuffling lowers the first and raises the second.",
)
def figure12() -> Iterator[Panel | Picture]:
    targets = {"ResNet-50": passive(RESNET_50).but(diagnostics=True), TOP: COUNTED}
    kinds: list[ImageSet] = ["intact", *pictures.DISTORTIONS]
    rows = {
        name: {kind.capitalize(): target.on(kind) for kind in kinds}
        for name, target in targets.items()
    }
    confidences = {
        name: {key: Average(score, "confidence", percent=True) for key, score in row.items()}
        for name, row in rows.items()
    }
    yield Panel("Accuracy", rows)
    yield Panel("Confidence", confidences, unit="Probability of the predicted label (%)")
    scores = rows[TOP]["Intact"], rows["ResNet-50"]["Intact"]
    title = (
        "A passive ResNet-50, and FALcon on each part that it finds\n"
        "Green is right and red wrong. A box is dashed under 50%, and grew from its dot"
    )
    yield picture(title, 7.2, pictures.draw_distorted, *scores)


@experiment("Transfer from DenseNet-121", "FALcon's lead holds from another family of surrogate.")
def table4() -> Iterator[Panel]:
    attacks = attacks_from(DENSENET, ["pgd", "vmi", "pi_fgsm"])
    yield matrix("From DenseNet-121", alone_and_in_falcon(RESNET_50), attacks, ALL, TABLE_4)


@experiment(
    "Swin V2 under TGR, alone and in FALcon",
    "the attack turns passive Swin V2 to the background. FALcon's box moves, but holds the object.",
)
def figure14() -> Iterator[Picture]:
    scores = (target(SWIN).under("tgr", CAIT, SOME) for target in (falcon, passive))
    title = "TGR from CaiT-S/24. Darker places matter more to the prediction"
    yield comparison(title, 8.8, *scores)


@experiment(
    "How FALcon fails",
    "the box stays and the ventral classifier is fooled, or the box is pulled to the background.",
)
def figure15() -> Iterator[Picture]:
    score = falcon(SWIN).under("tgr", CAIT, SOME)
    yield picture(
        "TGR from CaiT-S/24, on FALcon around Swin V2", 7.6, pictures.draw_failures, score
    )


@experiment(
    "A better ventral classifier, on ImageNet-A",
    "on the same box, CutMix corrects the plain ResNet-50.",
)
def figure16() -> Iterator[Picture]:
    scores = falcon().natural(), falcon(CUTMIX).natural()
    yield picture("FALcon's top box around each", 7.6, pictures.draw_corrections, *scores)
