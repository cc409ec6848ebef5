"""The command line of `recipes/evaluate.py`."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from typing import Any

from .._utils.arguments import given_arguments, make_parser, number, plain_errors
from .._utils.distributed import join_ranks, rank
from .._utils.extras import require
from ..attacks import NORMS
from ..datasets import PRESETS, Samples
from ..datasets.arguments import add_image_arguments, choose_images
from ..datasets.derived.corrupted import CORRUPTIONS, SEVERITIES
from ..evaluation.evaluator import evaluate
from ..evaluation.protocol import (
    ATTACKS,
    CLASS_SUBSETS,
    FIXATIONS,
    TRANSFER_ATTACKS,
    TRANSFER_DEFAULTS,
    Protocol,
)
from ..evaluation.reporting.report import report, write_report
from ..evaluation.results import Result, load_results
from ..evaluation.transfer import evaluate_transfer
from ..models import Falcon, GFNet
from ..models.weights.opening import open_model

_PAPER_BUDGETS = {"linf": (0.002, 0.004, 0.008), "l2": (0.5, 1.0, 2.0)}


def _parser(description: str | None) -> argparse.ArgumentParser:
    parser = make_parser(description)
    add = parser.add_argument
    kinds = "a run folder, a checkpoint, a timm name, ARCHITECTURE=WEIGHTS or FALCON+MODEL"
    add("models", nargs="+", metavar="MODEL", help=kinds)
    add("--data", required=True, type=Path, help="as published, or packed")
    add("--output", required=True, type=Path, help="results gather here, and are reused")
    add_image_arguments(parser)
    switch: dict[str, Any] = {"action": argparse.BooleanOptionalAction}

    add = parser.add_argument_group("views (by default, the model's own)").add_argument
    add("--fixations", choices=FIXATIONS, help="the oracle uses the label, so it is a bound")
    add("--gaze", type=Path, metavar="RUN_FOLDER", help="follow this gaze model's scanpaths")
    add("--fixation-count", type=int, metavar="K", help="a scanpath's length (5)")
    add("--viewing-distance", type=int, metavar="N")
    add("--test-noise", **switch, help="add the model's frozen noise")
    add("--affine-views", **switch, help="average five fixed affine views")
    add("--size", type=int, help="of the crop, which is then resized to the model's own")
    add("--preset", choices=PRESETS, help="of the crop")
    add("--downsample", type=int, metavar="SIDE", help="shrink the images, after any attack")
    add("--downsample-first", **switch, help="shrink them before it instead")
    add("--class-subset", choices=CLASS_SUBSETS, help="to predict (imagenet-a, on that data)")
    add("--diagnostics", **switch, help="record confidences, and count FALcon's fixation points")

    add = parser.add_argument_group("attack (runs unless only the others are asked)").add_argument
    add("--attack", choices=(*ATTACKS, "none"), help="(apgd)")
    add("--norm", choices=NORMS, help="(linf)")
    budgets = "such as 0.004 or 8/255 (linf: 0.002 0.004 0.008; l2: 0.5 1 2)"
    add("--eps", dest="budgets", type=number, nargs="+", metavar="EPS", help=budgets)
    add("--steps", type=int, help="(25; 100 for each stage of AutoAttack)")
    add("--step-size", type=number, help="(the attack's own)")
    add("--queries", type=int, help="of AutoAttack's Square stage (5000)")
    add("--eot", type=int, metavar="N", help="passes for each gradient (1; 10 for a random model)")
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

    add = parser.add_argument_group("job").add_argument
    add("--seed", type=int, help="(0)")
    add("--batch-size", type=int, help="for each rank (32)")
    add("--device", choices=("auto", "cuda", "cpu"), default="auto")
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
    if "certify" not in arguments and given.keys() & {"certify_samples", "certify_alpha"}:
        raise ValueError("--certify-samples and --certify-alpha need --certify SIGMA")
    attacked = Protocol(**given, attack="apgd" if attack in (None, "none") else attack)
    clean = attacked.unattacked()
    has_attack_flags = replace(clean, attack=attacked.attack) != attacked
    if "transfer" in arguments and "surrogate" not in arguments:
        raise ValueError("--transfer needs --surrogate MODEL, on which the attacks are made")
    if attack == "none" and has_attack_flags and "surrogate" not in arguments:
        raise ValueError("--attack none excludes the other flags of an attack")

    others = [replace(clean, certify_sigma=sigma) for sigma in arguments.get("certify", ())]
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
        return [replace(attacked, attack=attack or "adaptive", budgets=tuple(budgets)), *others]
    if attack == "none" or (others and not attack and not has_attack_flags):
        return [clean, *others]
    return [replace(attacked, budgets=attacked.budgets or _PAPER_BUDGETS[attacked.norm]), *others]


def plan_transfer(arguments: dict[str, Any]) -> list[Protocol]:
    """The protocols to run from each surrogate."""
    given, protocols = _protocol_fields(arguments), []
    for attack in dict.fromkeys(arguments.get("transfer", ["pgd"])):
        if "budgets" not in given and given.get("norm", "linf") != "linf":
            raise ValueError("An L2 attack from a surrogate needs --eps")
        default: dict[str, Any] = {"budgets": TRANSFER_DEFAULTS[attack][:1]}
        protocols.append(Protocol(**default | given | {"attack": attack}))
    return protocols


def _run_transfer(
    arguments: dict[str, Any], samples: Samples, protocols: list[Protocol], **options: Any
) -> list[Result]:
    """Run the matrix, and then `protocols` on each target with the same crops."""
    targets = {name: open_model(name) for name in arguments["models"]}
    results: list[Result] = []
    for name, protocol in product(dict.fromkeys(arguments["surrogate"]), plan_transfer(arguments)):
        results += evaluate_transfer(name, targets, samples, protocol, **options).values()
    for name, model in targets.items():
        own = [result for result in results if result.model["name"] == name]
        crops = dict.fromkeys((result.model["size"], result.model["preset"]) for result in own)
        attacked = "attack" in arguments or isinstance(model, Falcon | GFNet)
        for protocol in protocols:
            for size, preset in crops if attacked or not protocol.attack else ():
                cropped = replace(protocol, size=size, preset=preset)
                results.append(evaluate(model, samples, cropped, name=name, **options))
    _note_idle_flags(plan_transfer(arguments)[0], results, "these models")
    return results


def _run_each(
    arguments: dict[str, Any], samples: Samples, protocols: list[Protocol], **options: Any
) -> list[Result]:
    results = []
    for name in arguments["models"]:
        model = open_model(name)
        for protocol in protocols:
            results.append(evaluate(model, samples, protocol, name=name, **options))
            if protocol is protocols[0]:
                _note_idle_flags(protocol, results[-1:], name)
    return results


def _note_idle_flags(asked: Protocol, results: list[Result], subject: str) -> None:
    for name, value in asked.without("size", "preset").changes().items():
        acted = any(name in result.protocol.changes() for result in results)
        if not acted and not name.startswith("certify") and rank() == 0:
            print(f"note: {name}={value} has no effect on {subject}", file=sys.stderr)


def main(description: str | None = None, argv: Sequence[str] | None = None) -> None:
    """Evaluate the models that the command line names, and report on them."""
    arguments = given_arguments(_parser(description), argv)
    names = "gaze", "corrupted", "batch_size", "device", "workers"
    options = {name: arguments[name] for name in names if name in arguments}
    output = arguments["output"].expanduser()
    with plain_errors(), join_ranks(arguments["device"]):
        protocols = plan(arguments)
        require("matplotlib", "evaluate")  # now, rather than after hours of work
        run = _run_transfer if "surrogate" in arguments else _run_each
        results = run(arguments, choose_images(arguments), protocols, output=output, **options)
        if rank() == 0:
            print(report(results))
            everything = sorted(load_results(output), key=lambda result: result.model["name"])
            print(f"All the folder's results, with plots: {write_report(everything, output)}")
