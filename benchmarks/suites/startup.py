"""What is paid once: the import, and the tables for a size of image."""

import subprocess
import sys
from argparse import Namespace
from functools import partial

import torch
from timing import Builder, Case, Elapsed, Race

from fovtransforms import functional as F

_IMPORT = """
import time
{before}
start = time.process_time()
import {module}
print(time.process_time() - start)
"""
_SIZES, _CALLS = range(64, 128, 4), 8


def _time_import(module: str, before: str = "") -> Elapsed:
    program = _IMPORT.format(module=module, before=before)
    return Elapsed(subprocess.check_output([sys.executable, "-c", program]))


def _imports() -> Race:
    ours = partial(_time_import, "fovtransforms", "import torchvision")
    case = Case(
        "fovtransforms", ours, 1, ("import torchvision", partial(_time_import, "torchvision"))
    )
    detail = "What it adds once torchvision is imported. Memory is the whole process's."
    return Race("import", detail, [case], processes=True, steady=True)


def _sizes(options: Namespace) -> Race:
    images = [torch.rand(3, side, side, device=options.device) for side in _SIZES]
    fixation = torch.tensor([30.0, 30.0], device=options.device)
    mixed, grouped = images * _CALLS, [image for image in images for _ in range(_CALLS)]

    def case(name: str) -> Case:
        def run(order: list[torch.Tensor]) -> None:
            for image in order:
                getattr(F, name)(image, fixation)

        return Case(
            name, partial(run, mixed), len(mixed), ("a size at a time", partial(run, grouped))
        )

    detail = f"Images of {len(images)} sizes take turns, which is slow if tables are rebuilt."
    return Race("changing sizes", detail, [case("rblur"), case("rwarp")])


def races(options: Namespace) -> list[Builder]:
    return [_imports, partial(_sizes, options)]
