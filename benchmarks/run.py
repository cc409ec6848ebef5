"""Time fovtransforms beside its fastest peers and a floor, and check its speed targets.

    python benchmarks/run.py --json cpu.json
    python benchmarks/run.py transforms --transform rblur --interface functional --size 1080x1920
    python benchmarks/run.py --read cpu.json gpu.json --chart chart.png

Times are medians for one result. On one thread they are CPU time, which other programs disturb
least; on a GPU or several threads, the clock's. The suites that start processes count their CPU
time too. Peak memory is what one call adds on the device, its result included.
"""

import argparse
import importlib
import platform
import shlex
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import torch
from chart import draw_chart
from rows import Run, tables
from suites import SUITES
from suites.catalogue import TRANSFORMS
from suites.transforms import INTERFACES
from targets import target_table
from timing import measure

from fovtransforms import core
from fovtransforms._utils.arguments import make_parser, plain_errors


def size(text: str) -> tuple[int, int]:
    height, width = map(positive, text.lower().split("x"))
    return height, width


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options(argv: Sequence[str]) -> argparse.Namespace:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"(all: {', '.join(SUITES)})")
    add("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--quick", action="store_true", help="short timings and small models: a check, no figures")
    add("--seconds", type=float, help="to spend on each timing (0.2; 0.02 if quick)")
    add("--threads", type=positive, default=1, help="of torch and OpenCV (1)")
    add("--kernels", choices=core.cpu_kernels(), help="the CPU's vector width (its widest)")
    add("--batch-size", type=positive, help="(each suite's own, for the device)")
    add("--json", type=Path, metavar="FILE", help="write the results here as they come")
    add("--read", type=Path, nargs="+", metavar="FILE", help="show these results; measure nothing")
    add("--chart", type=Path, metavar="FILE", help="draw the transforms' results")

    add = parser.add_argument_group("transforms").add_argument
    add("--transform", nargs="+", choices=TRANSFORMS, default=list(TRANSFORMS))
    add("--interface", nargs="+", choices=INTERFACES, default=INTERFACES)
    add("--size", type=size, nargs="+", metavar="HxW", help="time every other case at these sizes")

    add = parser.add_argument_group("data and models").add_argument
    add("--data", type=Path, help="class folders of JPEGs (generated ones)")
    add("--workers", type=int, help="of a loader (1; in training, the loader's choice)")
    add("--backbone", help="for training and fixations (xresnet-18-2)")
    add("--compile", action="store_true", help="the training step")
    add("--learned", type=Path, metavar="DIR", help="active_learning.py's output, to time as well")

    options = parser.parse_args(argv)
    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"{unknown[0]!r} is not among the suites: {', '.join(SUITES)}")
    for path in filter(None, (options.json, options.chart)):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    options.on_gpu = options.device.type == "cuda"
    options.seconds = options.seconds or (0.02 if options.quick else 0.2)
    options.backbone = options.backbone or ("xresnet-18-0.25" if options.quick else "xresnet-18-2")
    return options


def describe_hardware(options: argparse.Namespace) -> str:
    if options.on_gpu:
        return torch.cuda.get_device_name(options.device)
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    threads = "One core" if options.threads == 1 else f"{options.threads} threads"
    return f"{threads} of {name} ({core.cpu_kernels()[0]})"


def run_suites(run: Run, options: argparse.Namespace) -> int:
    """Add each race's rows to `run`. One that fails is reported, and counted in the result."""
    failures = []

    @contextmanager
    def going_on() -> Iterator[None]:
        try:
            yield
        except Exception:
            traceback.print_exc()
            failures.append(suite)

    for suite in options.suites or SUITES:
        builders = []
        with going_on():  # A peer may not be installed.
            builders = importlib.import_module(f"suites.{suite}").races(options)
        for build in builders:
            torch.manual_seed(0)
            with going_on():
                rows = measure(suite, build(), options)
                print(tables(rows), end="", flush=True)
                run.rows += rows
            if options.json:
                run.save(options.json)
    return len(failures)


def main(argv: Sequence[str]) -> None:
    options, failures = parse_options(argv), 0
    warnings.filterwarnings("ignore", "`torch.jit.* is deprecated")
    with plain_errors():
        runs = [Run.load(path) for path in options.read or []]
        for run in runs:
            print(run.heading, tables(run.rows), target_table(run), sep="\n", end="\n\n")
        if not runs:
            torch.set_num_threads(options.threads)
            cv2.setNumThreads(options.threads)
            if options.kernels:
                torch.ops.fovtransforms.use_cpu_kernels(options.kernels)
            software = f"torch {torch.__version__}, OpenCV {cv2.__version__}"
            command = shlex.join(["benchmarks/run.py", *argv])
            run = Run(describe_hardware(options), software, options.on_gpu, options.quick, command)
            runs = [run]
            print(run.heading)
            with tempfile.TemporaryDirectory() as scratch:
                options.scratch = Path(scratch)
                failures = run_suites(run, options)
            print(target_table(run))
        if options.chart:
            draw_chart(runs, options.chart)
    if failures:
        sys.exit(f"{failures} of the tables could not be measured")


if __name__ == "__main__":
    main(sys.argv[1:])
