"""`fovtransforms info`."""

import argparse
import importlib.metadata
import platform
from collections.abc import Sequence

import torch

from .. import __version__, core


def main(argv: Sequence[str] | None = None) -> None:
    """Show versions, the kernels that loaded, and why any did not."""
    argparse.ArgumentParser("fovtransforms info", description=main.__doc__).parse_args(argv)
    print(f"fovtransforms {__version__}, Python {platform.python_version()}")
    names = "torch", "torchvision", "numpy", "pillow"
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in names))
    print(f"CPU kernels: {core.cpu_kernels()[0]}, from {core.CPU_LIBRARY}")
    if core.cuda_problem:
        print(f"CUDA kernels: not loaded: {core.cuda_problem}")
    else:
        print(f"CUDA kernels: loaded, from {core.CUDA_LIBRARY}")
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    print(f"GPUs: {', '.join(gpus) or 'none'}")
