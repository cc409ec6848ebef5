"""Classify image files, with the model's own resize and crop.

It prints a line for each image, with tabs between its path, class and probability.
"""

import argparse
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import nn

from .._utils.arguments import make_parser
from .._utils.checks import check_count
from .._utils.distributed import join_ranks, rank, world_size
from .._utils.terminal import printable
from .._utils.user_modules import add_import_flag
from ..io.images import list_images
from ..models import GazeModel, open_model
from ..models.active import BoxRegressor
from ..models.prediction import batch_size_for, class_names, classify_crops, loader_crop, read_crop


def _parser() -> argparse.ArgumentParser:
    parser = make_parser(__doc__, "fovtransforms predict")
    parser.add_argument("model", help="a run folder, a checkpoint, timm's name, or ARCH=FILE")
    parser.add_argument("images", nargs="+", type=Path, help="files, or folders to search")
    parser.add_argument("--top", type=int, default=1, help="classes to show on each line")
    parser.add_argument("--batch-size", type=int, help="by default, one that suits the device")
    parser.add_argument("--device", default="auto", help="by default, a GPU if there is one")
    add_import_flag(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if some files could not be read, and otherwise 0."""
    options = _parser().parse_args(argv)
    check_count("--top", options.top)
    if options.batch_size is not None:
        check_count("--batch-size", options.batch_size)
    paths = [path for given in options.images for path in _files_in(given.expanduser())]
    model = open_model(options.model)
    if isinstance(model, GazeModel | BoxRegressor):
        raise ValueError(f"{options.model} holds a {type(model).__name__}, not a classifier")

    failures = 0
    with join_ranks(options.device) as device, ThreadPoolExecutor(torch.get_num_threads()) as pool:
        model.to(device)
        paths, step = paths[rank() :: world_size()], options.batch_size or batch_size_for(model)
        for start in range(0, len(paths), step):
            failures += _print_batch(model, paths[start : start + step], options.top, pool)
    return 1 if failures else 0


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (found := list_images(path)):
        raise ValueError(f"There are no images in {path}")
    return found


def _print_batch(model: nn.Module, paths: list[Path], top: int, pool: ThreadPoolExecutor) -> int:
    """Print a line for each file, and return how many could not be read."""
    crop = loader_crop(model)
    crops, read = [], []
    for path, reading in [(path, pool.submit(read_crop, path, crop)) for path in paths]:
        try:
            crops.append(reading.result())
            read.append(path)
        except ValueError as error:
            print(f"fovtransforms: {printable(str(error))}", file=sys.stderr)
    if not crops:
        return len(paths)

    probabilities = classify_crops(model, crops)
    names = class_names(model, probabilities.shape[1])
    for path, row in zip(read, probabilities, strict=True):
        cells = [str(path)]
        for label in row.argsort(descending=True, stable=True)[:top].tolist():
            cells += [names[label], f"{row[label]:.4f}"]
        # One write, so that the lines of several ranks stay whole.
        print("\t".join(map(printable, cells)) + "\n", end="", flush=True)
    return len(paths) - len(read)
