"""Measure models' accuracy and robustness. The same command resumes a job that was stopped.

fovtransforms evaluate run --data photos --output results
fovtransforms evaluate resnet50.tv_in1k --data imagenet --output results --images 500 --corruptions
torchrun --nproc-per-node 4 -m fovtransforms evaluate run --data photos --output results --eps 1/255
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from typing import Any, get_args

from torch import nn

from .._utils.arguments import given_arguments, make_parser, number, plain_errors
from .._utils.distributed import join_ranks, rank
from .._utils.extras import require
from .._utils.user_modules import add_import_flag
from ..attacks import NORMS
from ..datasets import PRESETS, Samples
from ..datasets.arguments import add_image_arguments, choose_part, limit_images
from ..datasets.derived.corrupted import CORRUPTIONS, SEVERITIES
from ..datasets.loading.crops import Interpolation
from ..evaluation import (
    IdleOptionWarning,
    Protocol,
    Result,
    evaluate,
    evaluate_models,
    evaluate_transfer,
    report,
)
from ..evaluation.attack_table import TRANSFER_ATTACKS, TRANSFER_DEFAULTS, WHITE_BOX_ATTACKS
from ..evaluation.engine.held_out import leave_out_training_images, training_record
from ..evaluation.engine.prepared_model import name_of
from ..evaluation.protocol import CROP_FIELDS, ClassSubset, Fixations, Precision
from ..evaluation.reporting.report import update_report
from ..models import Falcon, GFNet, open_model

_PAPER_BUDGETS = {"linf": (0.002, 0.004, 0.008), "l2": (0.5, 1.0, 2.0)}
_CERTIFY_FIELDS = "certify_samples", "certify_alpha", "certify_radii"


def _parser() -> argparse.ArgumentParser:
    parser = make_parser(__doc__, "fovtransforms evaluate")
    add = parser.add_argument
    kinds = "a run folder, a checkpoint, a timm name, ARCHITECTURE=WEIGHTS or FALCON+MODEL"
    add("models", nargs="+", metavar="MODEL", help=kinds)
    add("--names", nargs="+", metavar="NAME", help="for the models in tables and plots")
    add("--data", required=True, help="as published, packed, a table or a URL")
    add("--output", required=True, type=Path, help="results gather here, and are reused")
    add_import_flag(parser)
    add_image_arguments(parser)
    switch: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
    add("--training-images", **switch, help="also score images that a model was trained on")

    add = parser.add_argument_group("views (by default, the model's own)").add_argument
    add(
        "--fixations",
        choices=get_args(Fixations),
        help="the oracle uses the label, so it is a bound",
    )
    add("--gaze", type=Path, metavar="RUN_FOLDER", help="follow this gaze model's scanpaths")
    add("--fixation-count", type=int, metavar="K", help="a scanpath's length (5)")
    add("--viewing-distance", type=int, metavar="N")
    add("--test-noise", **switch, help="add the model's frozen noise")
    add("--affine-views", **switch, help="average five fixed affine views")
    add("--size", type=int, help="of the crop, which is then resized to the model's own")
    add("--preset", choices=PRESETS, help="of the crop")
    add("--crop-ratio", type=number, help="the crop's share of the resized image")
    add("--interpolation", choices=get_args(Interpolation), help="of that resize")
    add("--downsample", type=int, metavar="SIDE", help="shrink the images, after any attack")
    add("--downsample-first", **switch, help="shrink them before it instead")
    add(
        "--class-subset",
        choices=get_args(ClassSubset),
        help="to predict (imagenet-a, on that data)",
    )
    add("--diagnostics", **switch, help="record confidences, and count FALcon's fixation points")

    add = parser.add_argument_group("attack (runs unless only the others are asked)").add_argument
    add(
        "--attack",
        choices=(*WHITE_BOX_ATTACKS, "none"),
        help="(adaptive, which is apgd on a passive model)",
    )
    add("--norm", choices=NORMS, help="(linf)")
    budgets = "such as 0.004 or 8/255 (linf: 0.002 0.004 0.008; l2: 0.5 1 2)"
    add("--eps", dest="budgets", type=number, nargs="+", metavar="EPS", help=budgets)
    add("--steps", type=int, help="(25; 100 for each stage of AutoAttack)")
    add("--step-size", type=number, help="(the attack's own)")
    add("--queries", type=int, help="of AutoAttack's Square stage (5000)")
    add("--eot", type=int, metavar="N", help="passes for each gradient (1; 10 for a random model)")
    add("--precision", choices=get_args(Precision), help="of the attack (float32, as for scores)")
    add("--straight-through", **switch, help="take the front end's gradient to be the identity")
    add("--freeze-fixations", **switch, help="keep the clean image's scanpath (on)")
    add("--check", **switch, help="look for masked gradients (on)")

    add = parser.add_argument_group(
        "transfer (by the attack flags; without --attack, FALcon and GFNet get adaptive too)"
    ).add_argument
    add("--surrogate", nargs="+", metavar="MODEL", help="attack these, and test each MODEL on that")
    attacks = f"{', '.join(TRANSFER_ATTACKS)} (pgd), each with its paper's budget and steps"
    add("--transfer", nargs="+", choices=TRANSFER_ATTACKS, metavar="ATTACK", help=attacks)

    add = parser.add_argument_group("corruptions").add_argument
    add("--corruptions", nargs="*", metavar="NAME", help=f"(all: {', '.join(CORRUPTIONS)})")
    add("--severities", type=int, nargs="+", choices=SEVERITIES, help="(all)")
    copies = "ImageNet-C, CIFAR-10-C or datasets/corrupt.py's output (generate them)"
    add("--corrupted", type=Path, metavar="DIR", help=copies)

    add = parser.add_argument_group("certification").add_argument
    add("--certify", type=number, nargs="+", metavar="SIGMA", help="run CERTIFY with this noise")
    add("--certify-samples", type=int, metavar="N", help="draws for each image (100000)")
    add("--certify-alpha", type=number, metavar="ALPHA", help="its failure probability (0.001)")
    add("--certify-radii", type=number, nargs="+", metavar="R", help="decide just these, sooner")

    add = parser.add_argument_group("job").add_argument
    add("--seed", type=int, help="(0)")
    add("--batch-size", type=int, help="for each rank (32)")
    add("--device", default="auto", help="such as cuda:1 or cpu (auto)")
    add("--compile", **switch, help="run the models through torch.compile")
    add("--workers", type=int, help="decoding processes for each rank (its share of the cores)")
    return parser


def _protocol_fields(arguments: dict[str, Any]) -> dict[str, Any]:
    given = {f.name: arguments[f.name] for f in fields(Protocol) if f.name in arguments}
    if "gaze" in arguments and given.setdefault("fixations", "scanpath") != "scanpath":
        raise ValueError(f"--gaze gives scanpaths, so it excludes --fixations {given['fixations']}")
    return given


def plan(arguments: dict[str, Any]) -> list[Protocol]:
    """The protocols that the given flags ask of each model. Each measurement is made on its own."""
    given = _protocol_fields(arguments)
    attack = given.pop("attack", None)
    if "certify" not in arguments and given.keys() & set(_CERTIFY_FIELDS):
        raise ValueError("--certify-samples, -alpha and -radii need --certify SIGMA")
    certifying = {name: given.pop(name) for name in _CERTIFY_FIELDS if name in given}
    attacked = Protocol(**given, attack="adaptive" if attack in (None, "none") else attack)
    clean = attacked.unattacked()
    has_attack_flags = replace(clean, attack=attacked.attack) != attacked
    if "transfer" in arguments and "surrogate" not in arguments:
        raise ValueError("--transfer needs --surrogate MODEL, on which the attacks are made")
    if attack == "none" and has_attack_flags and "surrogate" not in arguments:
        raise ValueError("--attack none excludes the other flags of an attack")

    others = [
        replace(clean, certify_sigma=sigma, **certifying) for sigma in arguments.get("certify", ())
    ]
    if arguments.keys() & {"corruptions", "severities", "corrupted"}:
        others += [
            replace(clean, corruption=name, severity=severity)
            for name in arguments.get("corruptions") or CORRUPTIONS
            for severity in arguments.get("severities", SEVERITIES)
        ]
    if "surrogate" in arguments:
        budgets = [eps for protocol in plan_transfer(arguments) for eps in protocol.budgets]
        if attack == "none":
            return others
        return [replace(attacked, budgets=tuple(budgets)), *others]
    if attack == "none" or (others and not attack and not has_attack_flags):
        return [clean, *others]
    return [replace(attacked, budgets=attacked.budgets or _PAPER_BUDGETS[attacked.norm]), *others]


def plan_transfer(arguments: dict[str, Any]) -> list[Protocol]:
    """The protocols to run from each surrogate."""
    given, protocols = _protocol_fields(arguments), []
    given = {name: value for name, value in given.items() if name not in _CERTIFY_FIELDS}
    for attack in dict.fromkeys(arguments.get("transfer", ["pgd"])):
        if "budgets" not in given and given.get("norm", "linf") != "linf":
            raise ValueError("An L2 attack from a surrogate needs --eps")
        default: dict[str, Any] = {"budgets": TRANSFER_DEFAULTS[attack][:1]}
        protocols.append(Protocol(**default | given | {"attack": attack}))
    return protocols


def _open(arguments: dict[str, Any]) -> tuple[dict[str, nn.Module], Samples]:
    """The models by name, and the images that they are all evaluated on."""
    sources = list(dict.fromkeys(arguments["models"]))
    names = arguments.get("names", [name_of(source) for source in sources])
    if len(set(names)) != len(names) or len(names) != len(sources):
        raise ValueError(f"--names needs a different name for each of the {len(sources)} models")
    samples = choose_part(arguments)
    models = {name: open_model(source) for name, source in zip(names, sources, strict=True)}
    if not arguments.get("training_images"):  # before --images picks among them
        records = [training_record(model, samples, strict=True) for model in models.values()]
        samples, notes = leave_out_training_images(samples, records)
        _say(notes)
    return models, limit_images(samples, arguments.get("images"))


def _say(notes: Sequence[str]) -> None:
    for note in notes if rank() == 0 else ():
        print(f"note: {note}", file=sys.stderr)


def _run(arguments: dict[str, Any], protocols: list[Protocol]) -> list[Result]:
    """Run any transfer matrices, and then `protocols` on each model."""
    models, samples = _open(arguments)
    names = "output", "gaze", "batch_size", "device", "compile", "workers"
    options = {name: arguments[name] for name in names if name in arguments}
    results: list[Result] = []
    said: set[str] = set()

    def add(*found: Result) -> None:
        results.extend(found)
        notes = dict.fromkeys(note for result in found for note in result.notes)
        _say([note for note in notes if note not in said])
        said.update(notes)

    for name in dict.fromkeys(arguments.get("surrogate", ())):
        for protocol in plan_transfer(arguments):
            add(*evaluate_transfer(name, models, samples, protocol, **options).values())
    # Beside a matrix, every measurement is on the surrogate's crops.
    crops = {tuple(result.model[name] for name in CROP_FIELDS) for result in results}
    for crop, protocol in product(sorted(crops, key=str) or [()], protocols):
        if crop:
            protocol = replace(protocol, **dict(zip(CROP_FIELDS, crop, strict=True)))
        if protocol.corruption:  # Each image is then corrupted once for all the models.
            copies = arguments.get("corrupted")
            add(*evaluate_models(models, samples, protocol, corrupted=copies, **options).values())
            continue
        only_active = protocol.attack and "surrogate" in arguments and "attack" not in arguments
        for name, model in models.items():
            if isinstance(model, Falcon | GFNet) or not only_active:
                add(evaluate(model, samples, protocol, name=name, **options))
    return results


def main(argv: Sequence[str] | None = None) -> None:
    """Evaluate the models that the command line names, and report on them."""
    arguments = given_arguments(_parser(), argv)
    with plain_errors(), join_ranks(arguments["device"]), warnings.catch_warnings():
        warnings.simplefilter("ignore", IdleOptionWarning)  # They are printed as notes.
        protocols = plan(arguments)
        require("matplotlib", "evaluate")  # now, rather than after hours of work
        results = _run(arguments, protocols)
        if rank() == 0:
            print(report(results))
            print(f"All the folder's results, with plots: {update_report(arguments['output'])}")
