"""Pack a data set into WebDataset shards or FFCV files.

Large training images are shrunk. Validation and test images keep their exact pixels.
"""

from collections.abc import Sequence

from .._utils.arguments import given_arguments, make_parser
from ..datasets import FORMATS, pack


def main(argv: Sequence[str] | None = None, prog: str = "fovtransforms pack") -> None:
    parser = make_parser(__doc__, prog)
    add = parser.add_argument
    add("folder", help="class folders, a table, shards or parquet files, with or without parts")
    add("output", help="a new path, which appears once it is complete")
    add("--format", choices=FORMATS, help="(webdataset)")
    for name, meaning in {
        "short-side": "shrink training images to this; 0 keeps them (256; 0 if there are no parts)",
        "held-out-short-side": "shrink validation and test images too, which changes figures (0)",
        "quality": "JPEG quality of shrunk images (90)",
        "shard-size": "samples in each WebDataset shard (10,000)",
        "workers": "encoding processes (one for each core)",
    }.items():
        add(f"--{name}", type=int, metavar="N", help=meaning)
    arguments = given_arguments(parser, argv)
    pack(**arguments)
    print(f"Wrote {arguments['output']}")
