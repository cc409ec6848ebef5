"""R-Blur, with a fixation for each image, beside uniform blurs of the same radius and a copy."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

import cv2
import kornia
import torch
from timing import Rivals, compare, parse_options, with_backward
from torch import Tensor
from torchvision.transforms import v2

from fovtransforms import RBlur, core
from fovtransforms import functional as F


def on_two_threads(function: Callable[[], object]) -> None:
    torch.set_num_threads(2)
    function()
    torch.set_num_threads(1)


def extra_memory(function: Callable[[], Tensor], options: argparse.Namespace) -> float:
    """The peak memory of a call beyond its output, in outputs."""

    def resident(field: str) -> int:
        return 1024 * int(
            re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        )

    if options.on_gpu:
        torch.cuda.reset_peak_memory_stats()
        before, size = torch.cuda.memory_allocated(), function().nbytes
        return (torch.cuda.max_memory_allocated() - before) / size - 1
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, size = resident("VmRSS"), function().nbytes
    return (resident("VmHWM") - before) / size - 1


def main() -> None:
    options = parse_options(__doc__)
    count, (height, width) = options.batch_size, options.size
    images = torch.rand(count, 3, height, width, device=options.device)
    fixations = (torch.rand(count, 2) * torch.tensor([width, height])).to(options.device)
    distances = torch.randint(5, (count,), device=options.device)

    def blur(images: Tensor = images) -> Tensor:
        return F.rblur(images, fixations, distances)

    F.rblur(images[:1, :, :8, :8], fixations[:1])  # loads the code, which would count as memory
    print(f"Peak memory beyond the output: {extra_memory(blur, options):.2f} outputs")

    tables = F.acuity_tables(max(height, width))
    taps, sigma = 2 * tables.radius + 1, float(tables.colour[-1, 2])
    noisy = RBlur()
    scripted: Callable[..., Tensor] = torch.jit.script(RBlur())
    compiled = torch.compile(noisy.at, fullgraph=True)
    packed = images.contiguous(memory_format=torch.channels_last)
    levels, halves = (packed * 255).byte(), images.bfloat16()
    rivals: Rivals = {
        "`F.rblur`": blur,
        "with backward": with_backward(blur, images),
        "bfloat16": lambda: blur(halves),
        "channels last": lambda: blur(packed),
        "uint8, channels last": lambda: blur(levels),
        "`RBlur`, with noise": lambda: noisy.at(images, fixations),
        "`RBlur`, scripted": lambda: scripted(images, fixations),
        "`RBlur`, compiled": lambda: compiled(images, fixations),
    }
    if not options.on_gpu:
        pipeline, pictures = v2.Compose([noisy]), [v2.ToPILImage()(image) for image in levels]
        arrays = packed.movedim(1, -1).numpy()
        target = arrays[0].copy()
        rivals |= {
            "`Compose([RBlur()])` on PIL images": lambda: [pipeline(p) for p in pictures],
            "`F.rblur`, two threads": lambda: on_two_threads(blur),
            f"OpenCV, uniform {taps} taps": lambda: [
                cv2.GaussianBlur(array, (taps, taps), sigma, dst=target) for array in arrays
            ],
        }
    if tables.radius < min(height, width):
        rivals[f"kornia, uniform {taps} taps"] = lambda: kornia.filters.gaussian_blur2d(
            images, (taps, taps), (sigma, sigma)
        )
    if max(height, width) <= 512:  # beyond, it takes minutes
        twin = core.rblur.twin
        rivals["the twin"] = lambda: twin(images, fixations, distances, None, 0.05, True, True)
    compare("R-Blur", rivals | {"a copy": images.clone}, count, options)


if __name__ == "__main__":
    main()
