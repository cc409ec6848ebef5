"""Points, boxes and masks go from an image to its log-polar or cortical view, and back."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.catalogue import boxes
from support.strategies import random
from torchvision import tv_tensors
from torchvision.ops import box_iou

import fovtransforms as fov
from fovtransforms import functional as F
from fovtransforms.core.log_geometry import pixel_centres

KINDS = pytest.mark.parametrize("kind", [fov.LogPolar, fov.CorticalWarp])
HD, SIZE = (1080, 1920), (90, 120)
FIXATION = torch.tensor([50.3, 40.8])


def filled_with_points(box):
    """`[N, 2]`, with the edges."""
    x, y = (torch.linspace(box[axis], box[axis + 2], 200) for axis in (0, 1))
    return torch.cartesian_prod(x, y)


def bounds(points, size):
    limits = torch.tensor(size[::-1] * 2)
    return torch.cat([points.amin(0), points.amax(0)]).clamp(min=0).minimum(limits)


def some_boxes(height, width):
    def ends(size):
        return st.lists(st.integers(0, 4 * size), min_size=2, max_size=2).map(sorted)

    return st.tuples(ends(width), ends(height)).map(lambda xy: torch.tensor(xy).T.flatten() / 4)


@KINDS
@pytest.mark.parametrize("options", [{}, {"radius": 500, "fovea": 1}, {"fovea": 1e4}])
def test_a_point_mapped_there_and_back_stays(kind, options, device):
    extent, warp = torch.tensor(HD[::-1]), kind((224, 160), **options)
    fixations, points = (
        (random(4, 2) * extent).to(device),
        (random(4, 5000, 2, seed=1) * extent).to(device),
    )
    points[:, 0], points[:, 1] = fixations, fixations + 0.01
    back = warp.points_to_image(warp.points_to_view(points, fixations, HD), fixations, HD)
    assert (back - points).norm(dim=-1).max() < 0.01


@KINDS
def test_a_views_pixels_map_to_what_they_show(kind):
    warp, ramps = kind((24, 30), radius=22, antialias=False), pixel_centres(*SIZE, like=FIXATION)
    shown = warp.at(ramps.movedim(-1, 0), FIXATION).movedim(0, -1)
    mapped = warp.points_to_image(pixel_centres(24, 30, FIXATION), FIXATION, SIZE)
    near = (mapped - FIXATION).norm(dim=-1) < 38
    assert near.sum() > 500
    torch.testing.assert_close(shown[near], mapped[near], atol=1e-4, rtol=0)


@KINDS
def test_points_have_finite_gradients_at_the_fixation(kind):
    fixation, warp = FIXATION.clone().requires_grad_(), kind(16)
    there = warp.points_to_view(FIXATION, fixation, SIZE)
    (there.sum() + warp.points_to_image(there, fixation, SIZE).sum()).backward()
    assert fixation.grad.isfinite().all()


@KINDS
@given(box=some_boxes(*SIZE))
def test_a_box_in_the_view_is_the_smallest_around_its_points(kind, box):
    warp = kind((40, 48), radius=100, fovea=20)
    expected = bounds(warp.points_to_view(filled_with_points(box), FIXATION, SIZE), (40, 48))
    found = warp.boxes_to_view(box, FIXATION, SIZE)
    assert (found[:2] <= expected[:2] + 1e-3).all()
    assert (found[2:] >= expected[2:] - 1e-3).all()
    if box[2] > box[0] + 1 and box[3] > box[1] + 1:  # or its points may all miss the seam
        torch.testing.assert_close(found, expected, atol=0.5, rtol=0)


@KINDS
@given(box=some_boxes(40, 48))
def test_a_box_in_the_image_is_the_smallest_around_its_points(kind, box):
    warp = kind((40, 48), radius=45)
    expected = bounds(warp.points_to_image(filled_with_points(box), FIXATION, SIZE), SIZE)
    torch.testing.assert_close(
        warp.boxes_to_image(box, FIXATION, SIZE), expected, atol=0.05, rtol=0
    )


def test_a_log_polar_box_on_the_seam_or_the_fixation_covers_every_row():
    given = torch.tensor([[70, 30, 90, 50], [40, 30, 60, 50], [10, 30, 30, 50]])
    moved = fov.LogPolar((40, 48)).boxes_to_view(given, FIXATION, SIZE)
    assert moved[:2, 1::2].tolist() == [[0, 40], [0, 40]]
    assert moved[1, 0] == pytest.approx(0.5, abs=1e-3)
    assert 16 < moved[2, 1] < moved[2, 3] < 25


@KINDS
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bool])
def test_a_mask_mapped_there_and_back_stays(kind, dtype, device):
    label = {torch.uint8: 200, torch.int64: 2**40 + 1, torch.bool: True}[dtype]
    masks = torch.zeros(2, 3, *SIZE, dtype=dtype, device=device)
    masks[:, 0, 30:50, 40:80], masks[:, 1, 5:25, 10:30], masks[:, 2, 60:85, 70:110] = (label,) * 3
    warp, fixations = kind(320, radius=90, fovea=20), torch.stack([FIXATION, FIXATION + 11])
    seen = warp.masks_to_view(tv_tensors.Mask(masks), fixations)
    back = warp.masks_to_image(seen, fixations, SIZE)
    assert (type(back), back.dtype, seen.shape) == (tv_tensors.Mask, dtype, (2, 3, 320, 320))
    assert back.unique().tolist() == [0, label]
    assert ((back != masks).sum((-2, -1)) < 0.05 * (masks != 0).sum((-2, -1))).all()


@KINDS
def test_unwarping_restores_a_smooth_image_of_any_channels(kind):
    image = torch.nn.functional.interpolate(random(1, 6, 4, 5), SIZE, mode="bicubic")[0]
    warp = kind(200, radius=90, fovea=30)
    views = torch.cat([warp.at(part, FIXATION) for part in image.split(3)])
    back = warp.unwarp(views, FIXATION, SIZE)
    torch.testing.assert_close(back[:, 6:-6, 6:-6], image[:, 6:-6, 6:-6], atol=0.01, rtol=0)
    beyond = kind(8, radius=5).unwarp(torch.ones(1, 8, 8), FIXATION, SIZE)
    assert (beyond[0, 40, 50], beyond[0, 0, 0]) == (1, 0)


def test_a_detection_in_the_view_returns_to_its_object():
    image, found = torch.zeros(1, *HD), torch.tensor([[1000.0, 420, 1060, 500]])
    image[:, 420:500, 1000:1060] = 1
    warp, fixation = fov.CorticalWarp(224), (1030, 450)
    y, x = (warp.at(image, fixation)[0] > 0.5).nonzero().T
    seen = torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1])
    assert box_iou(warp.boxes_to_image(seen[None], fixation, HD), found) > 0.7


@KINDS
def test_a_sample_moves_as_the_maps_do(kind):
    warp, given = kind((40, 48), tuple(FIXATION.tolist())), boxes([[60.0, 50, 100, 80]], SIZE)
    mask = tv_tensors.Mask(torch.randint(9, SIZE))
    point = tv_tensors.KeyPoints([[7.0, 9]], canvas_size=SIZE)
    _, *moved = warp(torch.rand(3, *SIZE), mask, given, point)
    assert torch.equal(moved[0], warp.masks_to_view(mask, FIXATION))
    torch.testing.assert_close(moved[1].data, warp.boxes_to_view(given, FIXATION, SIZE))
    torch.testing.assert_close(moved[2].data + 0.5, warp.points_to_view(point, FIXATION, SIZE))


WARP, IMAGE = fov.LogPolar((8, 9)), torch.zeros(3, *SIZE)
ERRORS = {
    "radius must be from 0.001 to 1,000,000 pixels, got -3": lambda: fov.LogPolar(8, radius=-3),
    "fovea must be from .* got nan": lambda: F.cortical_warp(IMAGE, FIXATION, 8, fovea=math.nan),
    "radius must be a number, not a tensor": lambda: F.log_polar(IMAGE, FIXATION, 8, FIXATION[0]),
    "size must be from 1 to 32768, got 40000 by 1": lambda: F.log_polar(
        IMAGE, FIXATION, (40000, 1)
    ),
    r"at least one pixel, got \[3, 0, 120\]": lambda: WARP(IMAGE[:, :0]),
    "sampling must be .* got cubic": lambda: F.log_polar(IMAGE, FIXATION, 8, sampling="cubic"),
    "fixations require a gradient": lambda: F.log_polar(
        IMAGE, torch.ones(2, requires_grad=True), 8, sampling="nearest"
    ),
    r"points must start with .* \[3\], got shape \[4, 3, 2\]": lambda: WARP.points_to_view(
        torch.zeros(4, 3, 2), torch.zeros(3, 2), SIZE
    ),
    r"boxes must have shape \[..., 4\], got \[2\]": lambda: WARP.boxes_to_image(
        FIXATION, FIXATION, SIZE
    ),
    "format XYXY, got XYWH": lambda: WARP.boxes_to_view(
        boxes([[1, 1, 4, 4]], SIZE, "XYWH"), FIXATION, SIZE
    ),
    r"a view must be 8x9, got 9x8": lambda: WARP.masks_to_image(torch.zeros(9, 8), FIXATION, SIZE),
    "image_size must be an int, or two": lambda: WARP.points_to_image(FIXATION, FIXATION, IMAGE),
    "views must be float or uint8": lambda: WARP.unwarp(
        torch.zeros(1, 8, 9).long(), FIXATION, SIZE
    ),
}


@pytest.mark.parametrize("message", ERRORS)
def test_bad_input_is_named(message):
    with pytest.raises((TypeError, ValueError), match=message):
        ERRORS[message]()
