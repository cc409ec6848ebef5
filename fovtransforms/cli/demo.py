"""`fovtransforms demo`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .. import core, demo
from ..io.encoding import write_picture
from ..io.images import format_to_write
from ..io.picture import Picture


def main(argv: Sequence[str] | None = None) -> None:
    """Draw every transform of a bundled photograph."""
    parser = argparse.ArgumentParser("fovtransforms demo", description=main.__doc__)
    parser.add_argument("-o", "--output", type=Path, default="demo.png", help="default: demo.png")
    output = parser.parse_args(argv).output
    output.parent.mkdir(parents=True, exist_ok=True)
    write_picture(output, Picture(np.asarray(demo.draw()), format_to_write(output)))
    print(f"Wrote {output}, using the native {core.cpu_kernels()[0]} kernels")
