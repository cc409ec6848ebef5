"""Inputs for the property tests. Pixels come from a seed, so that examples shrink quickly."""

import torch
from hypothesis import strategies as st
from torch.nn.functional import pad

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)
# One rounding step of values up to 2, or float32's promised accuracy.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2, torch.uint8: 1}

LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.movedim(-3, -1).contiguous().movedim(-1, -3),
    "transposed": lambda x: x.mT.contiguous().mT,
    "every other column": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "padded pixels": lambda x: pad(x.movedim(-3, -1), [0, 1])[..., :-1].movedim(-1, -3),
    "cropped": lambda x: pad(x, [1, 2, 3, 1])[..., 3:-1, 1:-2],
}


def random(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def sizes(least=1):
    """Small, odd and very oblong (H, W)."""
    side, short, long = st.integers(least, 72), st.integers(least, least + 3), st.integers(90, 170)
    return st.tuples(side, side) | st.tuples(short, long) | st.tuples(long, short)


@st.composite
def images(draw, device, dtypes=(torch.float32,), least=1, batches=((), (0,), (2,), (2, 1))):
    shape = (
        *draw(st.sampled_from(batches)),
        draw(st.sampled_from([3, 1, 4, 2])),
        *draw(sizes(least)),
    )
    values, dtype = random(*shape, seed=draw(st.integers(0, 99))), draw(st.sampled_from(dtypes))
    values = values * 255 if dtype == torch.uint8 else values
    return LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](values.to(device, dtype))


@st.composite
def fixations(draw, images):
    """One for each image, on a 1/8-pixel grid, and sometimes far off the image."""
    height, width = images.shape[-2:]
    reach = draw(st.sampled_from([0, 0, 30, 500]))
    x, y = (st.integers(-8 * reach, 8 * (size + reach)) for size in (width, height))
    count = images.shape[:-3].numel()
    points = draw(st.lists(st.tuples(x, y), min_size=count, max_size=count))
    return torch.tensor(points, device=images.device).view(*images.shape[:-3], 2) / 8


def assert_matches(result, expected, scale=1):
    """To the dtype's tolerance, and with the same strides."""
    atol = TOLERANCES[expected.dtype] * scale
    torch.testing.assert_close(result, expected, atol=atol, rtol=0, check_stride=True)


def assert_adjoint(operation, x):
    """⟨Ax, y⟩ = ⟨x, Aᵀy⟩, with Aᵀ from backward."""
    x = (x - 0.5).requires_grad_()
    result = operation(x)
    y = random(*result.shape, seed=100).to(x.device) - 0.5
    (transposed,) = torch.autograd.grad(result, x, y)
    left, right = (result.double() * y).sum(), (x.double() * transposed).sum()
    torch.testing.assert_close(left, right, atol=1e-6 * (1 + y.numel()) ** 0.5, rtol=1e-6)
