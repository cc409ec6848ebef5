"""Write corrupted copies of test images, for `recipes/evaluate.py --corrupted OUTPUT`."""

from fovtransforms._utils.arguments import given_arguments, make_parser, plain_errors
from fovtransforms.datasets.arguments import add_copy_arguments, choose_images, copy_options
from fovtransforms.evaluation import CORRUPTIONS, SEVERITIES, write_corrupted


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--corruptions", nargs="+", metavar="NAME", help=f"(all: {', '.join(CORRUPTIONS)})")
    add("--severities", type=int, nargs="+", choices=SEVERITIES, help="(all)")
    add_copy_arguments(parser, preset="short-side")

    arguments = given_arguments(parser)
    options = copy_options(arguments, "corruptions", "severities")
    with plain_errors():
        write_corrupted(choose_images(arguments), **options)


if __name__ == "__main__":
    main()
