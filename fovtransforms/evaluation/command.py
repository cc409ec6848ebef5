"""The command line of `recipes/evaluate.py`."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ..attacks import NORMS
from ..datasets import DATASETS, Samples, balanced_subset, load_splits, open_samples
from ..extras import require
from ..training.command import given_arguments, number, plain_errors
from ..training.distributed import join_ranks, rank
from .corruptions import CORRUPTIONS, SEVERITIES
from .evaluator import evaluate
from .protocol import ATTACKS, FIXATIONS, Protocol
from .reports import report, write_report
from .results import Result, load_results
from .subjects import open_model

_PAPER_BUDGETS = {"linf": (0.002, 0.004, 0.008), "l2": (0.5, 1.0, 2.0)}
_SPLITS = {"test": "test", "subset": "test_subset", "validation": "validation"}


def add_image_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `choose_images` reads, apart from `data`."""
    add = parser.add_argument_group("images (by default, the val or test part of the data)")
    add.add_argument("--dataset", choices=DATASETS, help="split the data as the R-Blur paper does")
    add.add_argument("--split", choices=_SPLITS, help="of --dataset; subset is the paper's (test)")
    add.add_argument("--images", type=int, metavar="N", help="at most N, balanced over the classes")


def choose_images(arguments: dict[str, Any]) -> Samples:
    if "dataset" in arguments:
        splits = load_splits(arguments["dataset"], arguments["data"])
        samples = getattr(splits, _SPLITS[arguments.get("split", "test")])
    elif "split" in arguments:
        raise ValueError("--split needs --dataset")
    else:
        samples = open_samples(arguments["data"])
    if arguments.get("images", 1) < 1:
        raise ValueError(f"--images must be at least 1, not {arguments['images']}")
    count = arguments.get("images", len(samples))
    return balanced_subset(samples, count) if count < len(samples) else samples


def _parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="a run folder, a checkpoint or a timm name")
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

    add = parser.add_argument_group("attack (runs unless only the others are asked)").add_argument
    add("--attack", choices=(*ATTACKS, "none"), help="(apgd)")
    add("--norm", choices=NORMS, help="(linf)")
    budgets = "such as 0.004 or 8/255 (linf: 0.002 0.004 0.008; l2: 0.5 1 2)"
    add("--eps", dest="budgets", type=number, nargs="+", metavar="EPS", help=budgets)
    add("--steps", type=int, help="(25; 100 for each stage of AutoAttack)")
    add("--queries", type=int, help="of AutoAttack's Square stage (5000)")
    add("--eot", type=int, metavar="N", help="passes for each gradient (1; 10 for a random model)")
    add("--straight-through", **switch, help="take the front end's gradient to be the identity")
    add("--freeze-fixations", **switch, help="keep the clean image's scanpath (on)")
    add("--check", **switch, help="look for masked gradients (on)")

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


def plan(arguments: dict[str, Any]) -> list[Protocol]:
    """The protocols that the given flags ask for. Each measurement is made on its own."""
    given = {f.name: arguments[f.name] for f in fields(Protocol) if f.name in arguments}
    attack = given.pop("attack", None)
    if "gaze" in arguments and given.setdefault("fixations", "scanpath") != "scanpath":
        raise ValueError(f"--gaze gives scanpaths, so it excludes --fixations {given['fixations']}")
    if "certify" not in arguments and given.keys() & {"certify_samples", "certify_alpha"}:
        raise ValueError("--certify-samples and --certify-alpha need --certify SIGMA")
    attacked = Protocol(**given, attack="apgd" if attack in (None, "none") else attack)
    clean = attacked.unattacked()
    has_attack_flags = replace(clean, attack=attacked.attack) != attacked
    if attack == "none" and has_attack_flags:
        raise ValueError("--attack none excludes the other flags of an attack")

    others = [replace(clean, certify_sigma=sigma) for sigma in arguments.get("certify", ())]
    if arguments.keys() & {"corruptions", "severities", "corrupted"}:
        others += [
            replace(clean, corruption=name, severity=severity)
            for name in arguments.get("corruptions") or CORRUPTIONS
            for severity in arguments.get("severities", SEVERITIES)
        ]
    if attack == "none" or (others and not attack and not has_attack_flags):
        return [clean, *others]
    return [replace(attacked, budgets=attacked.budgets or _PAPER_BUDGETS[attacked.norm]), *others]


def _note_idle_flags(asked: Protocol, result: Result) -> None:
    for name, value in asked.changes().items():
        acted = getattr(result.protocol, name) != getattr(Protocol, name)
        if not acted and not name.startswith("certify") and rank() == 0:
            print(f"note: {name}={value} has no effect on {result.model['name']}", file=sys.stderr)


def main(description: str | None = None, argv: Sequence[str] | None = None) -> None:
    """Evaluate the models that the command line names, and report on them."""
    arguments = given_arguments(_parser(description), argv)
    names = "gaze", "corrupted", "batch_size", "device", "workers"
    options = {name: arguments[name] for name in names if name in arguments}
    output = arguments["output"].expanduser()
    with plain_errors(), join_ranks(arguments["device"]):
        protocols = plan(arguments)
        require("matplotlib", "evaluate")  # now, rather than after hours of work
        samples, results = choose_images(arguments), []
        for name in arguments["models"]:
            model = open_model(name)
            for protocol in protocols:
                results.append(evaluate(model, samples, protocol, output, name=name, **options))
                if protocol is protocols[0]:
                    _note_idle_flags(protocol, results[-1])
        if rank() == 0:
            print(report(results))
            everything = sorted(load_results(output), key=lambda result: result.model["name"])
            print(f"All the folder's results, with plots: {write_report(everything, output)}")
