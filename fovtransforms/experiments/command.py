"""The command line of recipes/reproduce.py."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..attacks.target import check_count
from ..training import command, join_ranks
from ..training.distributed import rank
from .panels import Experiment
from .rblur_paper import DATASETS, EXPERIMENTS
from .reports import plan, reproduce
from .scales import SMALL, Scale
from .study import Study

_DATA = {
    "cifar10": None,
    "ecoset": "also the source of Ecoset-10",
    "imagenet": None,
    "salicon": "for the gaze models",
    "ecoset-c": "corrupted copies, which are otherwise generated as they are read",
    "imagenet-c": "likewise",
}


def _parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description,
        epilog="experiments:\n"
        + "\n".join(f"  {e.name:10}{e.title}" for e in EXPERIMENTS.values()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("names", nargs="+", choices=[*EXPERIMENTS, "all"], metavar="NAME", help="see below, or all")
    add(
        "--output", required=True, type=Path, help="for the models, results and reports of them all"
    )
    add("--plan", action="store_true", help="list the data, models and evaluations, and stop")
    add("--only", nargs="+", choices=DATASETS, help="leave out the panels of other data sets")
    add("--batch-size", type=int, default=32, help="of evaluation and timing, on each rank (32)")
    add = parser.add_argument_group("data (as published, or packed)").add_argument
    for name, help in _DATA.items():
        add(f"--{name}", dest=name, type=Path, metavar="DIR", help=help)
    add = parser.add_argument_group("scale (by default, the paper's)").add_argument
    add("--small", action="store_true", help="tiny networks, images and attacks, to try on a CPU")
    add("--epochs", type=int, help="of every model")
    add("--images", type=int, help="the most that any evaluation takes")
    command.add_job_arguments(parser)
    return parser


def _chosen(names: list[str], only: list[str] | None) -> list[Experiment]:
    every = "all" in names
    chosen = [EXPERIMENTS[name] for name in dict.fromkeys(EXPERIMENTS if every else names)]
    chosen = [experiment.only(only or list(DATASETS)) for experiment in chosen]
    if not every and (empty := [experiment.name for experiment in chosen if not experiment.panels]):
        raise ValueError(f"--only leaves nothing of {', '.join(empty)}")
    return [experiment for experiment in chosen if experiment.panels]


def main(description: str | None = None, argv: Sequence[str] | None = None) -> None:
    arguments = command.given_arguments(_parser(description), argv)

    def given(*names: str) -> dict:
        return {name: arguments[name] for name in names if name in arguments}

    with command.plain_errors():
        check_count("--batch-size", arguments["batch_size"])
        experiments = _chosen(arguments["names"], arguments.get("only"))
        scale = replace(SMALL if arguments["small"] else Scale(), **given("epochs", "images"))
        job = given("device", "workers", "batch_size")
        options = command.pop_options(arguments)
        study = Study(arguments["output"], given(*_DATA), scale, options, **job)
        if arguments["plan"]:
            print(plan(experiments, study))
            return
        study.check_data(job for experiment in experiments for job in experiment.needs)
        with join_ranks(study.device):
            for experiment in experiments:
                text = reproduce(experiment, study)
                if rank() == 0:
                    print(text, flush=True)
