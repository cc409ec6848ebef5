"""Make a box for each training image, without annotations, for recipes/train_falcon.py.

python datasets/pseudo_boxes.py ddt --data DIR --output ddt.json
python datasets/pseudo_boxes.py regress --data DIR --boxes ddt.json --output boxes.json

`ddt` boxes what each class's images have in common. `regress` fits a network to those boxes, in the
run folder OUTPUT.run, and writes its better ones. Both run under torchrun too.
"""

import argparse
from pathlib import Path

from fovtransforms._utils.arguments import given_arguments, make_parser, number, plain_errors
from fovtransforms._utils.atomic_files import write_atomically
from fovtransforms._utils.distributed import from_rank_zero, join_ranks
from fovtransforms.cli import training_flags
from fovtransforms.datasets import open_samples
from fovtransforms.datasets.boxes import boxes_as_json, read_boxes
from fovtransforms.training.active import RegressorSettings, ddt_boxes, regressed_boxes
from fovtransforms.training.settings import settings_from


def parse_arguments() -> dict:
    parser, paths = make_parser(__doc__), argparse.ArgumentParser(add_help=False)
    paths.add_argument("--data", required=True, help="as published, or packed")
    paths.add_argument("--output", required=True, type=Path, help="the JSON file to write")
    steps = parser.add_subparsers(dest="step", required=True)

    add = steps.add_parser("ddt", parents=[paths]).add_argument
    add("--size", type=int, help="to which images are squashed (448; 224 for tiny ones)")
    add("--device", default="auto", help="auto, cpu, cuda or another of torch's")
    add("--workers", type=int, help="decoding processes for each rank")

    regress = steps.add_parser("regress", parents=[paths])
    add = regress.add_argument
    add("--boxes", required=True, type=Path, help="the rough boxes")
    add("--backbone", help="a timm name (resnet50.tv_in1k), or as in recipes/train.py")
    add("--no-pretrained", dest="pretrained", action="store_false", default=None)
    for name in ("size", "epochs", "batch-size", "seed"):
        add(f"--{name}", type=int)
    add("--lr", type=number)
    training_flags.add_job_arguments(regress)
    return given_arguments(parser)


def main() -> None:
    arguments = parse_arguments()
    step, data, output = (arguments.pop(name) for name in ("step", "data", "output"))
    job = {name: arguments.pop(name, None) for name in ("device", "workers")}
    with plain_errors(), join_ranks(job["device"]):
        if output.exists():
            raise ValueError(f"{output} exists already")
        output.parent.mkdir(parents=True, exist_ok=True)
        samples = open_samples(data, train=True)
        if step == "ddt":
            boxed = ddt_boxes(samples, **arguments, **job)
        else:
            options = training_flags.pop_options(arguments)
            rough = read_boxes(arguments.pop("boxes"), samples)
            settings = settings_from(RegressorSettings(), **arguments)
            boxed = regressed_boxes(settings, rough, samples, f"{output}.run", options, **job)
        from_rank_zero(lambda: write_atomically(output, boxes_as_json(boxed)))


if __name__ == "__main__":
    main()
