"""Write corrupted copies of test images, for `recipes/evaluate.py --corrupted OUTPUT`."""

import argparse
from pathlib import Path

from fovtransforms.datasets import PRESETS
from fovtransforms.evaluation import CORRUPTIONS, SEVERITIES, write_corrupted
from fovtransforms.evaluation.command import add_image_arguments, choose_images
from fovtransforms.training.command import given_arguments, plain_errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="as published, or packed")
    add("output", type=Path, help="a new folder, or one to resume or add to")
    add("--corruptions", nargs="+", metavar="NAME", help=f"(all: {', '.join(CORRUPTIONS)})")
    add("--severities", type=int, nargs="+", choices=SEVERITIES, help="(all)")
    add("--size", type=int, help="the side of the crop (224; 32 for --dataset cifar10)")
    add("--preset", choices=PRESETS, help="the resize before it (short-side)")
    add("--seed", type=int, help="(0)")
    add("--workers", type=int, help="processes (one for each core)")
    add_image_arguments(parser)

    arguments = given_arguments(parser)
    if arguments.get("dataset") == "cifar10":
        arguments.setdefault("size", 32)
    names = "output", "corruptions", "severities", "size", "preset", "seed", "workers"
    options = {name: arguments[name] for name in names if name in arguments}
    with plain_errors():
        write_corrupted(choose_images(arguments), **options)


if __name__ == "__main__":
    main()
