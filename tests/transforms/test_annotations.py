"""Geometric transforms move annotations with the image, or refuse them by name."""

import pytest
import torch
from support.catalogue import FACTORIES, boxes, photographs
from torchvision import tv_tensors
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2

import fovtransforms as fov

SIZE = 60, 75
MOVING = {
    "bilinear": fov.RWarp,
    "nearest": lambda: fov.RWarp(sampling="nearest"),
    "published": lambda: fov.RWarp(sampling="published"),
    "glimpse": lambda: fov.GlimpseCrop((120, 90), (70, 81)),
    "log-polar": lambda: fov.LogPolar((300, 120), radius=100, fovea=50),
    "cortical warp": lambda: fov.CorticalWarp(200, radius=100, fovea=50),
    "shuffle": lambda: fov.PatchShuffle((4, 2)),
    "cortical": lambda: fov.CorticalCrops([90, 180], 90),
}


@pytest.mark.parametrize("name", MOVING)
def test_a_dot_keeps_its_key_point(name, device):
    points = torch.stack(
        [torch.randint(1, SIZE[1] - 1, (60,)), torch.randint(1, SIZE[0] - 1, (60,))], -1
    )
    images = torch.zeros(60, 1, *SIZE)
    images[torch.arange(60), 0, points[:, 1], points[:, 0]] = 1
    given = tv_tensors.KeyPoints(points.float(), canvas_size=SIZE)
    results, moved = MOVING[name]()(images.to(device), given)
    assert type(moved) is tv_tensors.KeyPoints
    assert tuple(moved.canvas_size) == results.shape[-2:]
    results, moved = results.reshape(-1, *results.shape[-2:]).cpu(), moved.reshape(-1, 2).cpu()
    seen = results.flatten(1).amax(1) > 0.1  # a warp skips some pixels, and a crop loses others
    assert seen.sum() > 20
    for result, point in zip(results[seen], moved[seen], strict=True):
        brightest = (result == result.max()).nonzero().flip(-1).float().mean(0)
        assert (brightest - point).abs().max() < 1.01


@pytest.mark.parametrize("name", ["nearest", "published", "shuffle"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bool])
def test_masks_move_exactly_as_the_pixels_do(name, device, dtype):
    images = torch.randint(2 if dtype == torch.bool else 256, (3, 2, *SIZE), device=device).byte()
    factor = 2**30 + 1 if dtype == torch.int64 else 1  # beyond float32
    results, masks = MOVING[name]()(images, tv_tensors.Mask((images.long() * factor).to(dtype)))
    assert (type(masks), masks.dtype) == (tv_tensors.Mask, dtype)
    assert torch.equal(masks.long(), results.long() * factor)


@pytest.mark.parametrize("name", ["bilinear", "published", "glimpse"])
@pytest.mark.parametrize("box_format", ["XYXY", "CXCYWH"])
def test_boxes_and_masks_stay_around_their_object(name, box_format):
    image = torch.zeros(1, *SIZE)
    image[:, 20:42, 25:55] = 1
    given = v2.ConvertBoundingBoxFormat(box_format)(boxes([[25.0, 20, 55, 42]], SIZE))
    for _ in range(20):
        result, mask, moved = MOVING[name]()(image, tv_tensors.Mask(7 * image.long()), given)
        assert set(mask.unique().tolist()) == {0, 7}
        assert ((mask > 0) != (result > 0.5)).sum() <= 0.02 * (mask > 0).sum()
        assert (moved.format.name, tuple(moved.canvas_size)) == (box_format, result.shape[-2:])
        corners = v2.ConvertBoundingBoxFormat("XYXY")(moved)
        edges = masks_to_boxes(mask) + torch.tensor([0, 0, 1, 1])  # it gives the last pixel's index
        assert (corners - edges).abs().max() < 0.7


def test_a_composite_moves_its_mask():
    images, masks = photographs(3) + 1, torch.zeros(3, 2, 26, 32, dtype=torch.int64)
    masks[:, 0, 3:9, 4:10], masks[:, 1, 9:12, 6:13] = 4, 9
    results, moved = FACTORIES["ForegroundComposite"]()(images, tv_tensors.Mask(masks))
    assert torch.equal(moved.any(1), results[:, 0] >= 1)
    assert torch.equal(moved.sum((-2, -1)), masks.sum((-2, -1)))


def test_a_videos_annotations_move_with_every_frame():
    video = tv_tensors.Video(torch.rand(4, 1, *SIZE))
    given = boxes([[5, 5, 30, 30], [40, 20, 60, 50]], SIZE)
    result, mask, moved = MOVING["nearest"]()(video, tv_tensors.Mask(video[:, 0]), given)
    assert torch.equal(mask, result[:, 0])
    assert (moved.shape, moved.dtype) == (given.shape, given.dtype)


ANNOTATIONS = {
    "Mask": tv_tensors.Mask(torch.ones(26, 32)),
    "BoundingBoxes": boxes([[1, 2, 8, 9]], (26, 32)),
    "rotated BoundingBoxes": boxes([[8.0, 9, 4, 4, 30]], (26, 32), "CXCYWHR"),
    "KeyPoints": tv_tensors.KeyPoints([[3, 4]], canvas_size=(26, 32)),
}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("RWarp", "rotated BoundingBoxes"),
        ("PatchShuffle", "BoundingBoxes"),
        *[("CorticalCrops", kind) for kind in ("Mask", "BoundingBoxes")],
        *[("ForegroundComposite", kind) for kind in ("KeyPoints", "BoundingBoxes")],
        *[("AffineViews", kind) for kind in ("Mask", "KeyPoints", "BoundingBoxes")],
    ],
)
def test_what_cannot_move_is_refused_by_name(name, kind):
    with pytest.raises(TypeError, match=f"{name} cannot move {kind}"):
        FACTORIES[name]()(photographs(), ANNOTATIONS[kind])


def test_annotations_that_fit_no_image_are_refused():
    with pytest.raises(ValueError, match=r"Mask must start with .* \[2\].* \[26, 32\]"):
        fov.RWarp()(photographs(2), ANNOTATIONS["Mask"])
    with pytest.raises(TypeError, match="BoundingBoxes of a batch"):
        fov.RWarp()(photographs(2), ANNOTATIONS["BoundingBoxes"])
    with pytest.raises(ValueError, match=r"KeyPoints must have the image's size \(20, 20\)"):
        fov.RWarp()(photographs(size=(20, 20)), ANNOTATIONS["KeyPoints"])
