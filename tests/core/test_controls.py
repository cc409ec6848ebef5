import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import strategies
from support.strategies import DTYPES, assert_adjoint, assert_matches

from fovtransforms import core

ops = torch.ops.fovtransforms


@given(data=st.data())
def test_grey_equals_the_twin(backend, data):
    images = data.draw(strategies.images(backend.device, DTYPES))
    assert_matches(ops.grey(images), core.controls.grey_twin(images))
    assert_adjoint(ops.grey, core.images.to_float(images))


@given(data=st.data(), sigma=st.sampled_from([1.5, 10.5, 1e-30, 0.4, 70.0]), adjoint=st.booleans())
def test_uniform_blur_equals_the_twin(backend, data, sigma, adjoint):
    images = data.draw(strategies.images(backend.device, DTYPES[:3] if adjoint else DTYPES))
    arguments = images, sigma, 2 * int(sigma + 1), adjoint
    assert_matches(ops.uniform_blur(*arguments), core.controls.uniform_blur_twin(*arguments), 2)


# Tenths meet many rounding ties, which a fused multiply-add would settle otherwise.
MAPS = st.tuples(*[st.integers(-15, 15).map(lambda n: n / 10)] * 4, *[st.integers(-99, 99)] * 2)


@given(data=st.data(), maps=st.lists(MAPS, min_size=1, max_size=3))
def test_affine_views_equal_the_twin(backend, data, maps):
    images = data.draw(strategies.images(backend.device, DTYPES, batches=[(1,), (2, 1), (0, 1)]))
    views = images.expand(*images.shape[:-4], len(maps), -1, -1, -1)
    numbers = [float(number) for view in maps for number in view]
    expected = core.affine_views.twin(views, numbers, False)
    torch.testing.assert_close(ops.affine_views(views, numbers, False), expected, atol=0, rtol=0)
    assert_adjoint(lambda x: ops.affine_views(x, numbers, False), core.images.to_float(views))


@pytest.mark.parametrize("layout", ["contiguous", "channels last", "cropped"])
def test_grey_bytes_are_the_rounded_mean(backend, layout):
    for width in (63, 66, 67, 200):
        image = strategies.LAYOUTS[layout](torch.randint(256, (3, 3, width), dtype=torch.uint8))
        expected = (image.double().mean(0).round()).expand_as(image)
        assert torch.equal(ops.grey(image.to(backend.device)).cpu().double(), expected)


@pytest.mark.parametrize("layout", ["contiguous", "channels last", "cropped"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_affine_views_in_long_runs_equal_the_twin(backend, layout, dtype):
    images = strategies.LAYOUTS[layout](
        torch.randint(256, (2, 3, 21, 150)).to(backend.device, dtype)
    )
    maps = [0.99, 0.03, -0.05, 1.01, 9, -4, 1, 0, 0, 1, 0, 0]
    assert torch.equal(
        ops.affine_views(images, maps, False), core.affine_views.twin(images, maps, False)
    )


@pytest.mark.parametrize("layout", ["contiguous", "channels last"])
@pytest.mark.parametrize(("count", "height", "width"), [(1, 300, 250), (2, 370, 360), (3, 9, 70)])
def test_affine_views_of_a_batch_share_their_bands(backend, layout, count, height, width):
    images = torch.randint(256, (count, 1, 2, height, width), dtype=torch.uint8)
    views = strategies.LAYOUTS[layout](images.to(backend.device)).expand(-1, 2, -1, -1, -1)
    maps = [0.97, -0.2, 0.3, 1.01, -9, 4, 1, 0.01, 0, 1, 0, -30]
    expected = core.affine_views.twin(views, maps, False)
    assert torch.equal(ops.affine_views(views, maps, False), expected)
