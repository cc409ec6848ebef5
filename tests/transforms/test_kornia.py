import kornia.augmentation as K
import pytest
import torch
from kornia.constants import DataKey
from support.catalogue import FACTORIES, VIEWS, photographs

import fovtransforms as fov
from fovtransforms.transforms.kornia import KorniaAdapter


@pytest.mark.parametrize("name", sorted(FACTORIES.keys() - VIEWS.keys()))
def test_replays_and_shares_a_draw(name, device):
    images = photographs(device=device).repeat(4, 1, 1, 1)
    pipeline = K.AugmentationSequential(KorniaAdapter(FACTORIES[name]()), K.RandomCrop((8, 8)))
    result = pipeline(images)
    assert torch.equal(pipeline(images, params=pipeline._params), result)
    together = K.AugmentationSequential(KorniaAdapter(FACTORIES[name]()), same_on_batch=True)
    assert len(together(images).unique(dim=0)) == 1


def test_draws_for_each_image_with_probability_p():
    images = photographs().repeat(40, 1, 1, 1)
    results = KorniaAdapter(fov.RBlur(), p=0.5)(images)
    changed = (results != images).flatten(1).any(1)
    assert 10 < changed.sum() < 30
    assert len(results[changed].unique(dim=0)) == changed.sum()


@pytest.mark.parametrize("p", [1.0, 0.5])
@pytest.mark.parametrize(("key", "centre"), [("keypoints", 0), ("keypoints_edge", 0.5)])
@pytest.mark.parametrize("transform", [fov.PatchShuffle(2), fov.GlimpseCrop(24, fixation=(10, 13))])
def test_masks_and_key_points_move(transform, key, centre, p):
    if key.upper() not in DataKey.__members__:
        pytest.skip(f"this kornia has no {key}")
    images, points = torch.zeros(6, 1, 24, 24), torch.tensor([5.0, 14.0]).repeat(6, 1, 1)
    images[..., 14, 5] = 1
    pipeline = K.AugmentationSequential(
        KorniaAdapter(transform, p), data_keys=["input", "mask", key]
    )
    results, masks, moved = pipeline(images, images.clone(), points + centre)
    assert not torch.equal(results, images)
    assert torch.equal(masks, results)
    assert torch.equal(results[:, 0].nonzero()[:, [2, 1]] + centre, moved[:, 0])


@pytest.mark.parametrize("transform", [fov.RWarp((5, 5)), fov.RBlur("center", 0, noise_seed=0)])
def test_fixed_parameters_serve_a_video(transform):
    videos = photographs(2, 3)
    torch.testing.assert_close(
        K.VideoSequential(KorniaAdapter(transform))(videos), transform(videos)
    )


def test_refusals():
    inputs, keys = (photographs(1), torch.tensor([[[1.0, 1, 9, 9]]])), ["input", "bbox_xyxy"]
    kept = K.AugmentationSequential(KorniaAdapter(fov.RBlur()), data_keys=keys)(*inputs)[1]
    assert torch.equal(kept, inputs[1])
    with pytest.raises(TypeError, match="RWarp cannot move kornia's Boxes"):
        K.AugmentationSequential(KorniaAdapter(fov.RWarp()), data_keys=keys)(*inputs)
    with pytest.raises(TypeError, match="one image for each, got AffineViews"):
        KorniaAdapter(fov.AffineViews())


def test_an_old_kornia_may_blur_but_not_warp(monkeypatch):
    monkeypatch.setattr("fovtransforms.transforms.kornia.version", lambda name: "0.8.2")
    KorniaAdapter(fov.RBlur())
    with pytest.raises(ImportError, match=r"RWarp needs kornia 0\.9"):
        KorniaAdapter(fov.RWarp())
