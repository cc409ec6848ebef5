"""Decode every image of a data set, and list its bad files and other faults.

The status is 0 if there are none, and otherwise 1. Nothing is changed.
"""

from collections.abc import Sequence

import numpy as np

from .._utils.arguments import make_parser
from .._utils.terminal import printable
from ..datasets import Samples, check


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser(__doc__, prog="fovtransforms check")
    parser.add_argument("data", help="class folders, a table, shards, parquet or FFCV files")
    parser.add_argument("--workers", type=int, metavar="N", help="processes (one for each core)")
    arguments = parser.parse_args(argv)

    found = check(arguments.data, workers=arguments.workers)
    lines = [f"{name}: {_describe(samples)}" for name, samples in found.parts.items()]
    lines += [f"note: {note}" for note in found.notes]
    lines += [f"fault: {fault}" for fault in found.faults]
    for line in lines:
        print(printable(line))
    print(f"Faults: {len(found.faults):,}" if found.faults else "No faults.")
    return 1 if found.faults else 0


def _describe(samples: Samples) -> str:
    _, counts = np.unique(samples.labels, return_counts=True)
    sizes = " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
    return f"{len(samples):,} images, {len(counts):,} classes, {sizes} in each"
