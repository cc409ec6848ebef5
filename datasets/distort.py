"""Write a class folder of shuffled or composite copies of test images."""

import sys
from pathlib import Path

from fovtransforms import ForegroundComposite, PatchShuffle
from fovtransforms._utils.arguments import given_arguments, make_parser, plain_errors
from fovtransforms.datasets import write_distorted
from fovtransforms.datasets.arguments import add_copy_arguments, choose_images, copy_options


def main() -> None:
    parser = make_parser(__doc__)
    kinds = parser.add_subparsers(required=True, metavar="DISTORTION")
    shuffle = kinds.add_parser("shuffle", help="permute a grid of patches")
    shuffle.add_argument("--grid", type=int, default=4, help="patches a side (4)")
    composite = kinds.add_parser("composite", help="scatter the foreground on a background")
    add = composite.add_argument
    add("--backgrounds", type=Path, required=True, help="an image, or a folder of them")
    add("--masks", type=Path, help="a PNG file for each image, by the same path (GrabCut)")
    add("--parts", type=int, default=2, help="pieces a side (2)")
    for kind in (shuffle, composite):
        add_copy_arguments(kind, preset="margin")

    arguments = given_arguments(parser)
    with plain_errors():
        transform = (
            PatchShuffle(arguments["grid"])
            if "grid" in arguments
            else ForegroundComposite(arguments["backgrounds"], arguments["parts"])
        )
        samples, options = choose_images(arguments), copy_options(arguments, "masks")
        if left_out := write_distorted(samples, transform=transform, **options):
            sys.exit("\n".join([*left_out, f"{len(left_out)} of {len(samples)} were left out"]))


if __name__ == "__main__":
    main()
