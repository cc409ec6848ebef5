"""The tables and figures of the R-Blur paper (Shah et al. 2023), with its published numbers."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

from ...evaluation import CORRUPTION_GROUPS, Protocol
from ..cells import Difference
from ..jobs import Dataset, Model, Trial
from ..panels import Panel, Paper, Picture
from ..speed import Slowdown, Speed
from .pictures import draw_first_scanpath, draw_oracle_maps
from .protocols import DEFAULT, METHODS, PLAIN, Norm, Subject, subject

Subjects = dict[str, Subject]
Timing = tuple[int, float]  # images per second, and the slowdown against the ResNet

DATASETS: dict[Dataset, str] = {
    "cifar10": "CIFAR-10",
    "ecoset10": "Ecoset-10",
    "ecoset": "Ecoset",
    "imagenet": "ImageNet",
}
LARGE: tuple[Dataset, ...] = "ecoset", "imagenet"
NORMS: dict[Norm, str] = {"linf": "L∞ ε", "l2": "L2 ε"}
ORACLE = Protocol(fixations="oracle", viewing_distance=3, test_noise=False, steps=25)
RBLUR = subject("imagenet", "R-Blur")

# fmt: off
TABLE_1 = {  # Mean, CC, WB and Clean
    "ResNet":     {"ecoset": (37.1, 39.4,  0.8, 71.2), "imagenet": (34.7, 33.6,  0.1, 70.3)},
    "RandAffine": {"ecoset": (35.7, 35.8,  3.6, 67.6), "imagenet": (33.7, 30.8,  2.0, 68.3)},
    "AT":         {"ecoset": (49.0, 38.5, 47.5, 61.1), "imagenet": (46.3, 34.2, 43.5, 61.3)},
    "R-Warp":     {"ecoset": (38.5, 40.0,  4.5, 71.1), "imagenet": (34.1, 32.5,  2.2, 67.7)},
    "VOneBlock":  {"ecoset": (42.9, 40.7, 16.1, 72.0), "imagenet": (38.8, 35.8, 11.9, 68.7)},
    "R-Blur":     {"ecoset": (44.2, 45.6, 23.8, 63.3), "imagenet": (38.9, 39.0, 17.2, 60.5)},
}
TABLE_4: tuple[tuple[str, str, dict[str, Any], Timing | None, Timing | None], ...] = (
    # method, its fixations, and its published timings in training and in testing
    ("ResNet",    "",               {},                    (410, 1.0), (370, 1.0)),
    ("AT",        "",               {},                    (232, 1.8), None),
    ("VOneBlock", "",               {},                    (277, 1.5), (289, 1.3)),
    ("R-Warp",    "",               {},                    (377, 1.1), (314, 1.2)),
    ("R-Blur",    "",               {},                    (369, 1.1), (334, 1.1)),
    ("R-Blur",    ", 5 fixed",      {"fixations": "five"}, None,       (111, 3.3)),
    ("R-Blur",    ", 1 predicted",  {"predicted": 1},      None,       (115, 3.2)),
    ("R-Blur",    ", 5 predicted",  {"predicted": 5},      None,       (29, 12.9)),
    ("R-Warp",    ", 5 predicted",  {"predicted": 5},      None,       (26, 14.2)),
)
# fmt: on

EXPERIMENTS = Paper()
experiment = EXPERIMENTS.experiment


def subjects(dataset: Dataset, names: Iterable[str], protocol: Protocol | None = None) -> Subjects:
    return {name: subject(dataset, name, protocol) for name in names}


def curves(title: str, rows: Subjects, norm: Norm, **published: Any) -> Panel:
    return Panel(
        title, {name: row.curve(norm) for name, row in rows.items()}, NORMS[norm], **published
    )


@experiment("Choosing fixations", "each view's heat map, less the places visited, gives the next.")
def figure4() -> Iterator[Picture]:
    trial = Trial(RBLUR.model, DEFAULT.unattacked())
    yield Picture("R-Blur on ImageNet", [trial], partial(draw_first_scanpath, trial))


@experiment("Accuracy under APGD", "R-Blur leads on every data set, norm and budget.")
def figure5() -> Iterator[Panel]:
    for norm in NORMS:
        low, high = (0.002, 0.004) if norm == "linf" else (0.5, 1)
        baseline, rblur = {low: "about 10", high: 0}, {low: "35 to 44", high: "18 to 22"}
        published = {"ResNet": baseline, "RandAffine": baseline, "R-Blur": rblur}
        for dataset, title in DATASETS.items():
            rows = subjects(dataset, published)
            yield curves(title, rows, norm, published=published if dataset in LARGE else {})


@experiment(
    "R-Blur's lead over other biological defences",
    "R-Blur leads at every budget: R-Warp by up to 33 points, and VOneBlock by up to 15.",
)
def figure6() -> Iterator[Panel]:
    for norm, dataset in product(NORMS, LARGE):
        ours = subject(dataset, "R-Blur").attacked(norm)
        rows = {
            f"Over {name}": {
                e: Difference(ours[e], cell) for e, cell in rival.attacked(norm).items()
            }
            for name, rival in subjects(dataset, ["R-Warp", "VOneBlock"]).items()
        }
        yield Panel(DATASETS[dataset], rows, NORMS[norm], "Lead in accuracy (points)")


@experiment(
    "Certified accuracy",
    "G-Noise leads slightly at σ = 0.125. At 0.25 R-Blur leads, on ImageNet by over 10 points near "
    "radius 1. Trained without noise, it keeps over half of its certified accuracy.",
)
def figure7() -> Iterator[Panel]:
    for dataset, sigma in product(LARGE, (0.125, 0.25)):
        rows = subjects(dataset, ["G-Noise", "R-Blur"], PLAIN)
        if dataset == "ecoset":
            rows["R-Blur, centre"] = rows["R-Blur"].but(fixations="center")
            rows["R-Blur, trained without noise"] = subject(dataset, "No noise", PLAIN)
        cells = {name: row.certified(sigma) for name, row in rows.items()}
        yield Panel(f"{DATASETS[dataset]}, σ = {sigma}", cells, "L2 radius", "Certified (%)")


@experiment("Common corruptions", "R-Blur is best above severity 1.")
def figure8() -> Iterator[Panel]:
    for dataset in LARGE:
        rows = {name: row.corrupted() for name, row in subjects(dataset, TABLE_1).items()}
        yield Panel(DATASETS[dataset], rows, "severity")


@experiment(
    "Corruptions (CC), white-box attacks (WB), clean images, and their mean",
    "R-Blur is best on corruptions, and second to adversarial training under attack.",
)
def table1() -> Iterator[Panel]:
    for dataset in LARGE:
        rows = {name: row.summary() for name, row in subjects(dataset, TABLE_1).items()}
        published = {n: dict(zip(rows[n], TABLE_1[n][dataset], strict=True)) for n in rows}
        yield Panel(DATASETS[dataset], rows, published=published)


@experiment(
    "Ablations on Ecoset-10",
    "noise matters most, then blur, several fixations and desaturation. Scanpaths add nothing "
    "over five fixed points.",
)
def figure9() -> Iterator[Panel]:
    whole = subject("ecoset10", "R-Blur")
    parts = subjects("ecoset10", ["R-Blur", "No noise", "No blur", "No desaturation"])
    parts |= {"1 fixation": whole.but(fixation_count=1), "5 fixed": whole.but(fixations="five")}
    uniform = subjects("ecoset10", ["Noise and blur", "G-Noise", "G-Blur", "Grey", "ResNet"])
    uniform = {"R-Blur": whole} | {name: row.but(steps=100) for name, row in uniform.items()}
    attacked = {"R-Blur": 45, "No noise": 11, "G-Blur": 5, "ResNet": 0}
    published = {name: {"L∞ 0.008": value} for name, value in attacked.items()}
    for title, rows in {"Less one part": parts, "Uniform transforms": uniform}.items():
        cells = {name: row.clean_and_at(0.008) for name, row in rows.items()}
        yield Panel(title, cells, published=published)


@experiment(
    "R-Blur against uniform blur and noise",
    "uniform blur gains nothing beyond σ = 8, and stays below R-Blur. On ImageNet, G-Noise is 8 to "
    "10 points below R-Blur, and G-Blur scores 1 at moderate budgets.",
)
def figure10() -> Iterator[Panel]:
    blur, adaptive = subjects("ecoset10", ["G-Blur", "No noise"]).values()
    rows = {"σ = 0": subject("ecoset10", "ResNet")}
    rows |= {f"σ = {sigma}": blur.retrained(blur_sigma=sigma) for sigma in (3, 5, 8, 10.5)}
    rows["R-Blur's blur alone"] = adaptive.retrained(desaturate=False).but(fixations="five")
    yield curves("Ecoset-10", rows, "linf")
    for norm in NORMS:
        yield curves("ImageNet", subjects("imagenet", ["R-Blur", "G-Noise", "G-Blur"]), norm)


@experiment(
    "Is the attack strong enough?",
    "accuracy is flat from 50 steps, and within 0.1 of that at 25. EOT changes nothing, and the "
    "straight-through gradient weakens the attack.",
)
def figure11() -> Iterator[Panel]:
    by_steps = {steps: RBLUR.but(steps=steps).at(0.004) for steps in (1, 5, 10, 25, 50, 100)}
    yield Panel("ImageNet, L∞ 0.004", {"R-Blur": by_steps}, "steps of APGD")
    variants: dict[str, dict] = {
        "APGD": {},
        "EOT-10": {"eot": 10},
        "Straight-through": {"straight_through": True},
    }
    by_attack = {name: RBLUR.but(**changes).at(0.004) for name, changes in variants.items()}
    yield Panel("ImageNet, L∞ 0.004", {"R-Blur": by_attack}, "attack")


@experiment("APGD against AutoAttack", "AutoAttack is at most 3 points below APGD.")
def figure12() -> Iterator[Panel]:
    fixed = RBLUR.but(fixations="five", steps=100)
    for norm in NORMS:
        rows = {"APGD": fixed, "AutoAttack": fixed.but(attack="autoattack")}
        yield curves("R-Blur on ImageNet", rows, norm)


@experiment(
    "The best of 49 fixations",
    "the right fixation, which only the label can pick, raises clean and attacked accuracy.",
)
def figure13() -> Iterator[Panel]:
    gains: dict[Dataset, int] = {"ecoset10": 5, "ecoset": 11, "imagenet": 10}
    for dataset, gain in gains.items():
        rows = {
            name: row.clean_and_at(0.004)
            for name, row in subjects(dataset, ["R-Blur", "AT"]).items()
        }
        oracle = rows["Oracle (a bound)"] = subject(dataset, "R-Blur", ORACLE).clean_and_at(0.004)
        lead = "Oracle less R-Blur"
        rows[lead] = {key: Difference(oracle[key], rows["R-Blur"][key]) for key in oracle}
        yield Panel(DATASETS[dataset], rows, published={lead: {"Clean": gain}})


@experiment(
    "Which fixations are right",
    "some images have few right fixations, and they may be at neither the centre nor a corner.",
)
def figure14() -> Iterator[Picture]:
    trial = Trial(RBLUR.model, ORACLE.unattacked())
    title = "R-Blur on ImageNet: right at the green dots, wrong at the red crosses"
    yield Picture(title, [trial], partial(draw_oracle_maps, trial), 6.0)


@experiment("Three backbones on Ecoset-10", "R-Blur beats R-Warp at the larger budgets.")
def figure15() -> Iterator[Panel]:
    rows = subjects("ecoset10", ["ResNet", "AT", "R-Warp", "R-Blur"], PLAIN)
    rows = {"Baseline": rows.pop("ResNet")} | rows
    yield curves("ResNet", rows, "linf")
    for title, backbone in {"MLP-Mixer": "mixer", "ViT": "vit"}.items():
        yield curves(
            title, {n: row.retrained(backbone=backbone) for n, row in rows.items()}, "linf"
        )


@experiment(
    "Common corruptions, by group",
    "R-Blur is best at the highest severities of most groups, and by far on noise.",
)
def figure16() -> Iterator[Panel]:
    for dataset, (group, names) in product(LARGE, CORRUPTION_GROUPS.items()):
        rows = {name: row.corrupted(names) for name, row in subjects(dataset, TABLE_1).items()}
        yield Panel(f"{DATASETS[dataset]}, {group}", rows, "severity")


@experiment(
    "R-Blur's noise and β on Ecoset-10",
    "more noise is more robust, at little cost on clean images. β matters little beyond 0.01.",
)
def figure17() -> Iterator[Panel]:
    centre = subject("ecoset10", "R-Blur", PLAIN).but(fixations="center")
    noises = {f"σ = {std}": centre.retrained(noise_std=std) for std in (0.125, 0.25, 0.5)}
    betas = {f"β = {beta}": centre.retrained(beta=beta) for beta in (0.001, 0.01, 0.025, 0.05)}
    yield curves("Noise", noises, "linf")
    yield curves("Blur", betas, "linf")


@experiment(
    "Viewing distance and the number of fixations",
    "distance 3 is best, and more fixations are better.",
)
def figure18() -> Iterator[Panel]:
    for field, axis in {
        "viewing_distance": "viewing distance",
        "fixation_count": "fixations",
    }.items():
        varied = {value: RBLUR.but(**{field: value}) for value in range(1, 6)}
        rows = {
            "Clean": {value: row.clean() for value, row in varied.items()},
            "L∞ 0.004": {value: row.at(0.004) for value, row in varied.items()},
        }
        yield Panel("R-Blur on ImageNet", rows, axis)


@experiment(
    "Every model of the table of training settings",
    "that table lists settings alone. The published accuracies here are Table 1's.",
)
def table3() -> Iterator[Panel]:
    for dataset, title in DATASETS.items():
        names = ["ResNet", "AT", "R-Warp", "R-Blur", "G-Noise", "VOneBlock"]
        if dataset == "cifar10":
            names.remove("VOneBlock")
        rows = {name: {"Clean": row.clean()} for name, row in subjects(dataset, names).items()}
        known = [name for name in names if dataset in TABLE_1.get(name, {})]
        yield Panel(title, rows, published={n: {"Clean": TABLE_1[n][dataset][-1]} for n in known})


@experiment(
    "Speed",
    "on one 2080 Ti, R-Blur slows a ResNet 1.1×, and five predicted fixations 12.9×. Ours are from "
    "this machine, so compare the ratios.",
)
def table4() -> Iterator[Panel]:
    speeds, timings = {}, {}
    for name, detail, looks, training, testing in TABLE_4:
        model, row = Model("imagenet", METHODS[name]), name + detail
        cells = {"Training": Speed(model, training=True), "Testing": Speed(model, **looks)}
        timings[row] = {k: t for k, t in {"Training": training, "Testing": testing}.items() if t}
        speeds[row] = {key: cells[key] for key in timings[row]}
    rates = {name: {key: rate for key, (rate, _) in row.items()} for name, row in timings.items()}
    yield Panel("The ImageNet models", speeds, unit="Images per second", published=rates)

    slowdowns = {
        name: {key: Slowdown(speed, speeds["ResNet"][key]) for key, speed in row.items()}
        for name, row in speeds.items()
        if name != "ResNet"
    }
    ratios = {name: {key: ratio for key, (_, ratio) in timings[name].items()} for name in slowdowns}
    yield Panel("Slowdown", slowdowns, unit="Times the ResNet's time", published=ratios)
