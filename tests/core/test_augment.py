"""The loader's operators, against their twins, which are torch's and torchvision's functions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fovtransforms.core.augment import OPERATIONS, augment_twin, resized_crop_twin

ops = torch.ops.fovtransforms
MAGNITUDES = {"Warp": [0, 1], "Posterize": [4, 7], "Solarize": [0, 127.5, 255]}


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


axes = st.tuples(st.integers(1, 60), st.integers(-9, 30), st.integers(1, 40)).map(list)


@given(
    size=st.tuples(st.integers(1, 70), st.integers(1, 200)),
    layout=st.sampled_from(["RGBX", "RGB", "planes", "window"]),
    rows=axes,
    columns=axes,
    options=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_crops_are_those_of_interpolate(backend, size, layout, rows, columns, options):
    pixels = {
        "RGBX": noise(*size, 4),
        "RGB": noise(*size, 3),
        "planes": noise(3, *size).permute(1, 2, 0),
        "window": noise(size[0] + 3, size[1] + 2, 4)[3:, 2:],
    }[layout]
    crop = ops.resized_crop(pixels.to(backend.device), rows, columns, *options)
    assert torch.equal(crop.cpu(), resized_crop_twin(pixels, rows, columns, *options))


def assorted(size):
    """Images, each of the operations for each, and two warps."""
    images = noise(3, 3, *size)
    images[1] = images[1] // 4 + 60
    images[2, 0] = 77
    steps = [
        (code, magnitude)
        for code, name in enumerate(OPERATIONS)
        for magnitude in MAGNITUDES.get(name, [-0.45, 0.9])
    ]
    numbers = torch.arange(size[0] * size[1], dtype=torch.int32)
    warps = torch.stack([(numbers - 21).clamp(min=-1), numbers.flip(0)]).view(2, *size)
    return images.repeat(len(steps), 1, 1, 1), torch.tensor(steps).repeat_interleave(3, 0), warps


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (23, 41)])
def test_each_operation_is_torchvisions_to_a_level(size):
    images, steps, warps = assorted(size)
    steps = torch.stack([steps, torch.zeros_like(steps)], 1)
    expected = augment_twin(images, steps, warps)
    torch.testing.assert_close(ops.augment(images, steps, warps), expected, rtol=0, atol=1)


@pytest.mark.parametrize("size", [(2, 1), (23, 41)])
def test_all_kernels_give_the_same_bytes_for_two_steps(backend, size):
    images, steps, warps = assorted(size)
    pairs = torch.stack([steps, steps[torch.randperm(len(steps))]], 1)
    result = ops.augment(*(tensor.to(backend.device) for tensor in (images, pairs, warps)))
    ops.use_cpu_kernels("baseline")
    for step in pairs.unbind(1):
        images = ops.augment(images, torch.stack([torch.zeros_like(step), step], 1), warps)
    assert torch.equal(result.cpu(), images)


def test_a_direct_call_cannot_reach_past_a_tensor(backend):
    images, steps = (
        noise(2, 3, 4, 20).to(backend.device),
        torch.ones(2, 2, 2, device=backend.device),
    )
    warps = torch.arange(70, 150, dtype=torch.int32, device=backend.device).view(1, 4, 20)
    assert torch.equal(ops.augment(images, steps, warps), images)  # There is no second warp.
    assert torch.equal(ops.augment(images, steps * torch.nan, warps), images)
    steps[..., 1] = 0
    assert not ops.augment(images, steps, warps).any()
    for bad in [
        (images.float(), steps, warps),
        (images, steps[:1], warps),
        (images, steps, warps.mT),
    ]:
        with pytest.raises(ValueError, match="must"):
            ops.augment(*bad)
    for pixels, axis in [
        (images[0], [0, 0, 1]),
        (images[0], [4, 0]),
        (images[0, ..., :2], [1, 0, 1]),
    ]:
        with pytest.raises(ValueError, match="must"):
            ops.resized_crop(pixels, axis, axis, False, False, False)


def test_opcheck(device):
    images, steps, warps = (tensor.to(device) for tensor in assorted((5, 6)))
    for operator, arguments in [
        (ops.augment, (images, torch.stack([steps, steps], 1), warps)),
        (ops.resized_crop, (images[0].permute(1, 2, 0), [4, 0, 4], [7, 1, 4], True, False, False)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}
