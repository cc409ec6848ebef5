"""The command line of recipes/reproduce.py."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .._utils.arguments import given_arguments, make_parser, plain_errors
from .._utils.checks import check_count
from .._utils.distributed import join_ranks, rank
from ..experiments import EXPERIMENTS
from ..experiments.active import paper as active_paper
from ..experiments.inputs import WEIGHTS, flag
from ..experiments.jobs import IMAGENET_A
from ..experiments.panels import Experiment
from ..experiments.planning import plan
from ..experiments.rblur import paper as rblur_paper
from ..experiments.reproduction import reproduce
from ..experiments.scales import SMALL, Scale
from ..experiments.study import Study
from .training_flags import add_job_arguments, pop_options

_DATASETS = *rblur_paper.DATASETS, IMAGENET_A
_GROUPS = {"all": rblur_paper.EXPERIMENTS, "active-all": active_paper.EXPERIMENTS}
_DATA = {
    "cifar10": None,
    "ecoset": "also the source of Ecoset-10",
    "imagenet": None,
    "salicon": "for the gaze models",
    "ecoset-c": "corrupted copies, which are otherwise generated as they are read",
    "imagenet-c": "likewise",
    IMAGENET_A: None,
    "boxes": "ImageNet's, to train FALcon: as for recipes/train_falcon.py",
    "backgrounds": "images to paste composites on",
    "lgv": "LGV's snapshots, which are otherwise collected here",
    "cutmix": "the weights of CutMix's ResNet-50, or a run of recipes/imagenet_cutmix.py",
    "adversarial": "likewise, an adversarially trained ResNet-50",
    "rvt": "the weights of RVT-Ti*, whose authors' robust_models.py must be on Python's path",
}


def _parser(description: str | None) -> argparse.ArgumentParser:
    parser = make_parser(description)
    titles = (f"  {experiment.name:18}{experiment.title}" for experiment in EXPERIMENTS.values())
    parser.epilog = "\n".join(["experiments:", *titles])
    parser.allow_abbrev = False
    add = parser.add_argument
    groups = "see below; all is the R-Blur paper, and active-all the active-vision paper"
    add("names", nargs="+", choices=[*EXPERIMENTS, *_GROUPS], metavar="NAME", help=groups)
    add(
        "--output", required=True, type=Path, help="for the models, results and reports of them all"
    )
    add("--plan", action="store_true", help="list the flags and the work left, and stop")
    add("--only", nargs="+", choices=_DATASETS, help="leave out the panels of other data sets")
    add("--without", nargs="+", choices=WEIGHTS, help="leave out the rows that need these weights")
    add("--batch-size", type=int, default=32, help="of evaluation and timing, on each rank (32)")
    add = parser.add_argument_group("data (as published, or packed)").add_argument
    for name, help in _DATA.items():
        add(f"--{name}", dest=name, type=Path, metavar=flag(name).split()[1], help=help)
    add = parser.add_argument_group("scale (by default, the paper's)").add_argument
    add("--small", action="store_true", help="tiny networks, images and attacks, to try on a CPU")
    add("--epochs", type=int, help="of every model")
    add("--images", type=int, help="the most that any evaluation takes")
    add_job_arguments(parser)
    return parser


def _chosen(names: list[str], only: Sequence[str], without: Sequence[str]) -> list[Experiment]:
    each = dict.fromkeys(name for given in names for name in _GROUPS.get(given, [given]))
    chosen = [EXPERIMENTS[name].only(only or _DATASETS).without(without) for name in each]
    empty = [experiment.name for experiment in chosen if not experiment.panels]
    if empty and not _GROUPS.keys() & names:
        flags = " with ".join(f for f, given in [("--only", only), ("--without", without)] if given)
        raise ValueError(f"{flags} leaves nothing of {', '.join(empty)}")
    return [experiment for experiment in chosen if experiment.panels]


def main(description: str | None = None, argv: Sequence[str] | None = None) -> None:
    arguments = given_arguments(_parser(description), argv)

    def given(*names: str) -> dict:
        return {name: arguments[name] for name in names if name in arguments}

    with plain_errors():
        check_count("--batch-size", arguments["batch_size"])
        experiments = _chosen(*(arguments.get(name, ()) for name in ("names", "only", "without")))
        scale = replace(SMALL if arguments["small"] else Scale(), **given("epochs", "images"))
        job = given("device", "workers", "batch_size")
        options = pop_options(arguments)
        study = Study(arguments["output"], given(*_DATA), scale, options, **job)
        if arguments["plan"]:
            print(plan(experiments, study))
            return
        needs = [job for experiment in experiments for job in experiment.needs]
        study.check_data(needs)
        study.expect(needs)
        with join_ranks(study.device):
            for experiment in experiments:
                text = reproduce(experiment, study)
                if rank() == 0:
                    print(text, flush=True)
