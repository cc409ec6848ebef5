"""Each transform against an independent statement of it."""

import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
import torch
from support.catalogue import photographs, seeded
from torchvision.transforms import v2

import fovtransforms as fov
from fovtransforms import functional as F
from fovtransforms.functional._affine_views import view_parameters


def test_no_blur_keeps_the_blend_and_no_desaturation_the_colours():
    image = torch.rand(3, 32, 32)
    colour, grey, _ = F.acuity_tables(32)
    c, g = float(colour[-1, 1]), float(grey[-1, 1])
    blend = fov.RBlur((-99, 0), 0, 0, beta=0)(image)
    torch.testing.assert_close(blend, (c * image + g * image.mean(0)) / (c + g))
    blurred = scipy.ndimage.gaussian_filter(
        image, float(colour[-1, 2]), mode="mirror", radius=4, axes=(1, 2)
    )
    np.testing.assert_allclose(
        fov.RBlur((-99, 0), 0, 0, desaturate=False)(image), blurred, atol=1e-6
    )


def test_a_glimpse_of_its_own_size_is_a_plain_crop():
    image = torch.rand(3, 30, 40)
    assert torch.equal(fov.GlimpseCrop((6, 8), fixation=(20, 10))(image), image[:, 7:13, 16:24])
    assert torch.equal(fov.GlimpseCrop(5, fixation=(20.5, 10.2))(image), image[:, 8:13, 18:23])


@pytest.mark.parametrize("size", [15, 70])
def test_cortical_views_blur_and_subsample(size):
    image, sides = torch.rand(3, 430, 440), [size * step for step in (1, 2, 3, 6)]
    for view, side in zip(fov.CorticalCrops(sides, size, (221, 212))(image), sides, strict=True):
        step, top, left = side // size, 212 - side // 2, 221 - side // 2
        crop = image[:, top : top + side, left : left + side]
        blurred = scipy.ndimage.gaussian_filter(
            crop, step / 2, mode="constant", radius=2 * step, axes=(1, 2)
        )
        np.testing.assert_allclose(
            view, blurred[:, step // 2 :: step, step // 2 :: step], atol=1e-6
        )


def test_a_shuffle_is_never_the_identity():
    results = fov.PatchShuffle((1, 3))(torch.arange(3.0).expand(300, 1, 1, 3))
    assert results.flatten(1).unique(dim=0).tolist() == [
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ]


def test_uniform_blur_has_the_papers_45_taps():
    image = torch.rand(3, 50, 60)
    expected = scipy.ndimage.gaussian_filter(image, 10.5, mode="mirror", radius=22, axes=(1, 2))
    np.testing.assert_allclose(fov.UniformBlur(10.5)(image), expected, atol=1e-6)


def test_grey_is_the_plain_mean_and_keeps_alpha():
    pixel = torch.tensor([30, 60, 150, 7], dtype=torch.uint8).view(4, 1, 1)
    assert fov.Grey()(pixel).flatten().tolist() == [80, 80, 80, 7]


def test_affine_views_are_torchvisions_seeded_draws():
    image, seeds = torch.rand(3, 224, 224), (43699768, 18187898, 89517585, 69239841, 80428875)
    ranges = [-15, 15], [0.22, 0.22], None, [-8.594, 8.594] * 2, [224, 224]
    for view, seed, (angle, shift, shear) in zip(
        fov.AffineViews()(image), seeds, view_parameters(), strict=True
    ):
        torch.manual_seed(seed)
        drawn = v2.RandomAffine.get_params(*ranges)
        assert [drawn[0], *drawn[1], *drawn[3]] == pytest.approx([angle, *shift, *shear], abs=0.006)
        expected = v2.functional.affine(image, angle, list(shift), 1.0, list(shear))
        assert (view != expected).float().mean() < 2e-4  # rounding ties


def test_composite_pieces_do_not_overlap_where_there_is_room():
    images, masks = torch.rand(40, 3, 48, 48) + 1, torch.zeros(48, 48)
    masks[10:28, 5:25] = 1
    results = fov.ForegroundComposite(torch.zeros(3, 1, 1), parts=3).at(images, masks)
    for result, image in zip(results, images, strict=True):
        assert torch.equal(result[result > 0].sort()[0], image[:, masks > 0].flatten().sort()[0])


def test_grabcut_finds_a_plain_object_and_names_a_failure():
    images = photographs(2, size=(40, 48))
    assert torch.equal(fov.transforms.grabcut(images), images[:, 0] > 0.5)
    with pytest.raises(ValueError, match="no foreground"):
        fov.ForegroundComposite(images)(torch.zeros(3, 40, 48))


def test_backgrounds_come_from_folders_and_lists(tmp_path):
    images = [PIL.Image.new("RGB", (9, 30), "red"), PIL.Image.new("L", (40, 7), 51)]
    for name, image in zip(("a.PNG", "b.bmp"), images, strict=True):
        image.save(tmp_path / name)
    (tmp_path / "._a.PNG").write_bytes(b"junk")
    for source in (tmp_path, str(tmp_path), images):
        scripted = torch.jit.script(fov.ForegroundComposite(source))
        results = scripted(torch.zeros(20, 3, 5, 5, dtype=torch.uint8), torch.zeros(5, 5))
        assert results.movedim(1, -1).flatten(0, 2).unique(dim=0).tolist() == [
            [51, 51, 51],
            [255, 0, 0],
        ]


@pytest.mark.parametrize(
    ("mode", "result_mode"),
    [("P", "RGB"), ("CMYK", "RGB"), ("YCbCr", "RGB"), ("1", "L"), ("PA", "RGBA")],
)
def test_other_pil_modes_count_as_their_colours(mode, result_mode):
    image = v2.functional.to_pil_image(photographs()).convert(mode)
    assert seeded(fov.RBlur(), image) == seeded(fov.RBlur(), image.convert(result_mode))


@pytest.mark.parametrize(
    ("dtype", "white"), [(np.uint16, 65535), (np.int32, 65535), (np.float32, 1)]
)
def test_deep_grey_keeps_its_depth(dtype, white):
    levels = (photographs(channels=1)[0].numpy() * white).astype(dtype)
    result = F.rblur(PIL.Image.fromarray(levels), (4, 4))
    assert result.mode == PIL.Image.fromarray(levels).mode
    expected = F.rblur(torch.from_numpy(levels / white)[None], (4, 4))[0]
    np.testing.assert_allclose(np.asarray(result) / white, expected, atol=1e-5)
