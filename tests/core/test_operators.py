"""The operators as torch sees them."""

import pytest
import torch
from support.strategies import LAYOUTS, random

from fovtransforms import core

ops = torch.ops.fovtransforms


def arguments_of(name, images):
    points, numbers = random(3, 2).to(images.device) * 9, torch.arange(3, device=images.device)
    boxes, other = torch.cat([points, points + 5], -1), images.detach()
    learned = points.clone().requires_grad_(images.requires_grad)
    blur = images, points, numbers, None, 0.05, True, True
    sigma = (random(3, 1, 10, 12) * 9).to(images.device, core.images.float_dtype(images))
    sigma.requires_grad_(images.requires_grad)
    return {
        "add_noise": (images, 0.1, numbers),
        "rblur": (*blur, 0.1, numbers),
        "rblur_adjoint": blur,
        "variable_blur": (images, sigma),
        "variable_blur_adjoint": (images, sigma),
        "variable_blur_with_slopes": (other, sigma.detach()),
        "rwarp": (images, learned, "bilinear"),
        "rwarp_adjoint": (images, other, points, "nearest"),
        "rwarp_slopes": (other, other, points),
        "glimpse": (images, boxes, numbers % 2, 5, 7, False),
        "glimpse_adjoint": (images, other[:, 0], boxes[:2, None], numbers[1], False),
        "log_warp": (images, learned, 5, 7, True, None, 2.0, False, True),
        "log_warp_adjoint": (images, other, points, False, 9.0, None, False, True),
        "log_warp_slopes": (other, other, points, True, None, None, True),
        "cortical_crops": (images, points, [3, 9], 3),
        "cortical_crops_adjoint": (images[..., :10], other, points[:2], [20]),
        "shuffle_patches": (images, random(3, 6).argsort().to(images.device), 2, 3),
        "paste": (images, (other[..., :1, :, :] > 0.5).byte(), images, numbers[[0, 0, 2, 2, 1, 1]]),
        "grey": (images,),
        "uniform_blur": (images, 1.5, 4, False),
        "affine_views": (images, [0.9, 0.2, -0.1, 1.1, 30.0, -20.0], False),
    }[name]


NAMES = [
    *("add_noise", "rblur", "rblur_adjoint", "rwarp", "rwarp_adjoint", "rwarp_slopes"),
    *("variable_blur", "variable_blur_adjoint", "variable_blur_with_slopes"),
    *("glimpse", "glimpse_adjoint", "shuffle_patches", "paste"),
    *("log_warp", "log_warp_adjoint", "log_warp_slopes"),
    *("cortical_crops", "cortical_crops_adjoint"),
    *("grey", "uniform_blur", "affine_views"),
]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        (torch.float32, "contiguous"),
        (torch.uint8, "channels last"),
        pytest.param(torch.float64, "cropped", marks=pytest.mark.slow),
        pytest.param(torch.bfloat16, "channels last", marks=pytest.mark.slow),
    ],
)
def test_opcheck(device, name, dtype, layout):
    images = LAYOUTS[layout]((random(2, 1, 3, 10, 12) * 2).to(device, dtype)).detach()
    images.requires_grad_(dtype.is_floating_point)
    results = torch.library.opcheck(getattr(ops, name).default, arguments_of(name, images))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", NAMES)
def test_a_direct_call_cannot_reach_past_a_tensor(name):
    good = arguments_of(name, random(2, 1, 3, 10, 12))
    last = max(i for i, value in enumerate(good) if isinstance(value, torch.Tensor))
    for place, bad in (
        (0, random(10, 12)),
        (0, random(2, 1, 5, 10, 12)),
        (0, good[0].int()),
        (last, good[last].short()),
        (last, good[last].new_zeros(7, 7, 7)),
    ):
        with pytest.raises(ValueError, match="must"):
            getattr(ops, name)(*good[:place], bad, *good[place + 1 :])


def test_the_widest_kernels_are_in_use():
    expected = {"AVX512": "avx512", "AVX2": "avx2"}.get(torch.backends.cpu.get_cpu_capability())
    assert core.cpu_kernels()[0] == (expected or "baseline")
