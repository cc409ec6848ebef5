"""`fovtransforms demo`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from .. import core, demo


def main(argv: Sequence[str] | None = None) -> None:
    """Draw every transform of a bundled photograph."""
    parser = argparse.ArgumentParser("fovtransforms demo", description=main.__doc__)
    parser.add_argument("-o", "--output", type=Path, default="demo.png", help="default: demo.png")
    output = parser.parse_args(argv).output
    output.parent.mkdir(parents=True, exist_ok=True)
    demo.draw().save(output)
    print(f"Wrote {output}, using the native {core.cpu_kernels()[0]} kernels")
