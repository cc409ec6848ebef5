"""Times rival implementations in one run, and prints them as a Markdown table."""

import argparse
import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import torch

from fovtransforms import core

Rivals = dict[str, Callable[[], object]]


def parse_options(description: str | None) -> argparse.Namespace:
    """Read the command line, set the threads, and say what is being measured."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--batch-size", type=int, help="default: 32 on a CPU, 256 on a GPU")
    parser.add_argument("--size", type=int, nargs=2, default=[224, 224], metavar=("H", "W"))
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    options.on_gpu = torch.device(options.device).type == "cuda"
    options.batch_size = options.batch_size or (256 if options.on_gpu else 32)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    torch.manual_seed(0)

    if options.on_gpu:
        hardware = torch.cuda.get_device_name(options.device)
    else:
        names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        hardware = f"one core of {(names or [platform.machine()])[0]} ({core.cpu_kernels()[0]})"
    height, width = options.size
    print(f"{hardware}, torch {torch.__version__}, batch {options.batch_size}, 3×{height}×{width}")
    return options


def _seconds(function: Callable[[], object], calls: int, on_gpu: bool) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    if on_gpu:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def compare(title: str, rivals: Rivals, count: int, options: argparse.Namespace) -> None:
    """Print each rival's median time for one of `count` results, and its ratio to the first's.

    Rivals take turns, so that a change in the machine's load falls on all of them. One that takes
    over a second is timed once.
    """
    calls, times = {}, {}
    for name, function in rivals.items():
        _seconds(function, 1, options.on_gpu)  # may compile
        first = _seconds(function, 1, options.on_gpu)
        for _ in range(3 if first < 1 else 0):  # TorchScript optimises after a few calls
            first = _seconds(function, 1, options.on_gpu)
        calls[name] = max(int(0.02 / first), 1) if first < 1 else 0
        times[name] = [] if calls[name] else [first]
    for _ in range(options.rounds):
        for name, function in rivals.items():
            if calls[name]:
                times[name].append(_seconds(function, calls[name], options.on_gpu))

    medians = {name: statistics.median(values) / count * 1e6 for name, values in times.items()}
    print(f"\n| {title} | µs each | Ratio |\n|---|--:|--:|")
    for name, median in medians.items():
        ratio, digits = median / next(iter(medians.values())), 2 if median < 10 else 0
        print(f"| {name} | {median:,.{digits}f} | {ratio:.2f} |")


def with_backward(
    function: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor
) -> Callable[[], object]:
    leaf = images.clone().requires_grad_()
    gradients = torch.rand_like(function(images))
    return lambda: torch.autograd.grad(function(leaf), leaf, gradients)
