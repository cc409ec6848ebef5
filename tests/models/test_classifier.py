import copy

import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

from fovtransforms import AffineViews, demo
from fovtransforms import functional as F
from fovtransforms.models import Classifier, ClassifierConfig, GazeModel, front_ends, use_scanpaths
from fovtransforms.models.fixations import centre, five_fixed

FRONT_ENDS = list(front_ends.FRONT_ENDS)
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
MAP = torch.tensor([[1.0, 0.5], [0.01, 0.2]])
FIVE = [(5, 5), (27, 5), (16, 16), (5, 27), (27, 27)]


def small(**changes):
    torch.manual_seed(0)
    fields = {"classes": "abc", "backbone": "xresnet-10-0.125", "size": 32, "blur_sigma": 1.5}
    return Classifier(ClassifierConfig(**fields | changes))


@pytest.fixture
def images():
    return torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(1))


def paper_noise(std, shape=(1, 3, 32, 32)):
    return torch.empty(shape).normal_(std=std, generator=torch.Generator().manual_seed(51972691))


def test_policies_give_the_papers_points_as_x_then_y():
    wide = torch.empty(2, 3, 32, 224)
    assert five_fixed(wide)[1].tolist() == [[37, 5], [187, 5], [112, 16], [37, 27], [187, 27]]
    assert centre(wide).tolist() == [[[112, 16]]] * 2


@pytest.mark.parametrize(
    ("changes", "transform"),
    [
        ({"front_end": "rblur", "viewing_distance": 1}, lambda x, at: F.rblur(x, at, 1)),
        (
            {"front_end": "rblur", "beta": 0.02, "desaturate": False},
            lambda x, at: F.rblur(x, at, 3, beta=0.02, desaturate=False),
        ),
        ({"front_end": "rwarp"}, lambda x, at: F.rwarp(x, at, sampling="published")),
        (
            {"front_end": "rblur", "front_end_options": {"visual_field": 64, "quantize": False}},
            lambda x, at: F.rblur(x, at, 3, visual_field=64, quantize=False),
        ),
        ({"front_end": "rwarp", "front_end_options": {"sampling": "bilinear"}}, F.rwarp),
        (
            {"front_end": "log-polar", "front_end_options": {"size": (24, 16), "fovea": 3}},
            lambda x, at: F.log_polar(x, at, (24, 16), fovea=3),
        ),
        (
            {"front_end": "foveate", "front_end_options": {"field_of_view": 90, "scotoma": 5}},
            lambda x, at: F.foveate(x, at, field_of_view=90, scotoma=5),
        ),
        (
            {"front_end": "foveate", "front_end_options": {"field_of_view": 90, "acuity_map": MAP}},
            lambda x, at: F.foveate(x, at, field_of_view=90, acuity_map=MAP),
        ),
        ({"front_end": "cortical-warp"}, lambda x, at: F.cortical_warp(x, at, 32)),
    ],
)
def test_evaluation_averages_five_noisy_views(images, changes, transform):
    model = small(noise_std=0.25, **changes).eval()
    noisy = images + paper_noise(0.25)
    views = [transform(noisy, torch.tensor(point).float()) for point in FIVE]
    expected = torch.stack([model.backbone((view - MEAN) / STD) for view in views], 1)
    torch.testing.assert_close(model.view_logits(images), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(model(images), expected.mean(1), atol=1e-4, rtol=1e-4)


def test_fixations_can_be_given_for_each_image_or_by_a_policy(images):
    model = small(front_end="rblur", viewing_distance=0).eval()
    points = torch.rand(3, 2, 2) * 32
    one_by_one = torch.cat([model(x[None], at[None]) for x, at in zip(images, points, strict=True)])
    torch.testing.assert_close(model(images, points), one_by_one)
    assert not torch.allclose(model(images), one_by_one)
    model.policy = lambda _: points
    torch.testing.assert_close(model(images), one_by_one)


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_training_is_random_and_evaluation_is_not(images, front_end):
    model = small(front_end=front_end, noise_std=0.1)
    assert model.view_logits(images).shape == (3, 1, 3)
    assert not torch.equal(model(images), model(images))

    model.eval()
    logits = model(images.requires_grad_())
    assert torch.equal(logits, model(images))
    torch.testing.assert_close(logits[1:2], model(images[1:2]), atol=1e-4, rtol=1e-4)
    assert model(images[:0]).shape == (0, 3)
    (gradient,) = torch.autograd.grad(logits[:, 0].sum(), images)
    assert gradient.isfinite().all()
    assert gradient.any()


def test_each_training_image_draws_its_own_fixation(images):
    for front_end in ("rblur", "rwarp"):
        views = small(front_end=front_end).views(images[:1].expand(8, -1, -1, -1))
        assert len(views.unique(dim=0)) > 4


def test_noise_on_uint8_images_is_not_clamped():
    white = torch.full((8, 3, 32, 32), 255, dtype=torch.uint8)
    views = small(noise_std=0.25).views(white)
    assert views.mean().item() == pytest.approx(1, abs=0.01)
    assert views.std().item() == pytest.approx(0.25, abs=0.01)


def test_noise_comes_before_the_uniform_blur():
    views = small(front_end="blur", noise_std=0.25).views(torch.zeros(8, 3, 32, 32))
    assert 0.03 < views.std() < 0.07  # white noise shrinks by 2 σ √π


def test_frozen_noise_can_be_switched_off_and_fits_other_sizes():
    black = torch.zeros(2, 3, 24, 40)
    noise = small(noise_std=0.25).eval().views(black)
    torch.testing.assert_close(noise[1], paper_noise(0.25, (1, 3, 24, 40)))
    assert not small(noise_std=0.25, test_noise=False).eval().views(black).any()


def test_affine_views_are_taken_after_normalisation(images):
    model = small(affine_views=True).eval()
    views = AffineViews()((images - MEAN) / STD)
    expected = torch.stack([model.backbone(five).mean(0) for five in views])
    torch.testing.assert_close(model(images), expected, atol=1e-4, rtol=1e-4)


def test_bad_input_is_refused(images):
    model = small(front_end="rblur").eval()
    with pytest.raises(ValueError, match=r"\[B, 3, H, W\], not \[3, 32, 32\]"):
        model(images[0])
    with pytest.raises(TypeError, match="int64"):
        model(images.long())
    for shape in ((2, 5, 2), (3, 2), (3, 0, 2)):
        with pytest.raises(ValueError, match=r"\[3, K, 2\]"):
            model(images, torch.zeros(shape))
    with pytest.raises(ValueError, match="takes no fixations"):
        small().eval()(images, torch.zeros(1, 5, 2))
    with pytest.raises(ValueError, match="eval"):
        model.train()(images, torch.zeros(1, 5, 2))
    with pytest.raises(ValueError, match="front_end must be one of"):
        small(front_end="r-blur")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_a_gpu_gives_the_same_logits(images, front_end):
    model = small(front_end=front_end, noise_std=0.1).eval()
    expected = model(images)
    torch.testing.assert_close(model.cuda()(images.cuda()).cpu(), expected, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("scanpaths", [False, True])
def test_a_pil_image_is_refused_with_advice(scanpaths):
    model = small(front_end="rblur").eval()
    if scanpaths:
        use_scanpaths(model, GazeModel.on(model))
    with pytest.raises(TypeError, match=r"models\.predict"):
        model(Image.new("RGB", (32, 32)))


@pytest.mark.parametrize("scanpaths", [False, True])
def test_a_hook_sees_every_view_in_one_call(scanpaths):
    model, seen = small(front_end="rblur", size=224).eval(), []
    if scanpaths:
        use_scanpaths(model, GazeModel.on(model))
    model.backbone.trunk[-1].register_forward_hook(lambda _, __, maps: seen.append(len(maps)))
    model(torch.rand(2, 3, 224, 224))
    assert seen == [10]


def test_views_change_as_if_the_model_were_built_so(images):
    changes = {"fixations": "center", "viewing_distance": 0, "test_noise": False}
    changes["affine_views"] = True
    fields = {"front_end": "rblur", "noise_std": 0.25}
    model, built = small(**fields).eval(), small(**fields, **changes).eval()
    model.policy = lambda _: torch.zeros(1, 1, 2)
    model.set_views(**changes)
    assert model.config == built.config
    assert torch.equal(model(images), built(images))
    assert model.acting_views() == tuple(changes)
    assert small(front_end="rwarp").acting_views() == ("fixations", "affine_views")
    with pytest.raises(ValueError, match="but not beta"):
        model.set_views(beta=0.1)


def test_images_in_another_range_are_pointed_out_but_noisy_ones_are_not(recwarn):
    model, photograph = small().eval(), to_tensor(demo.photograph())[None]
    model(photograph + torch.randn_like(photograph))
    assert not recwarn
    with pytest.warns(UserWarning, match="255"):
        model(255 * photograph)
    with pytest.warns(UserWarning, match="normalised"):
        model((photograph - MEAN) / STD)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"front_end": "rblur", "front_end_options": {"beta": 1}}, "beta in the config itself"),
        ({"front_end": "rwarp", "front_end_options": {"smapling": 1}}, "refuses.*smapling"),
        ({"front_end_options": {"sigma": len}}, "must be a dict of numbers"),
        ({"backbone_options": {"drop_rate": 0.1}}, "takes no options"),
        ({"backbone": "test_resnet", "backbone_options": {"checkpoint_path": "a"}}, "not checkp"),
        ({"front_end": torch.nn.Identity()}, r"Classifier\(config, front_end=module\)"),
        ({"preset": "centre"}, "preset must be one of"),
        ({"crop_ratio": 87.5}, "crop_ratio must be from 0.1 to 2"),
    ],
)
def test_options_that_cannot_act_are_refused(changes, reason):
    with pytest.raises(ValueError, match=reason):
        small(**changes)


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_it_scripts_for_any_size_and_leaves_its_fingerprints_out(images, front_end, tmp_path):
    model = small(front_end=front_end, noise_std=0.1, affine_views=front_end == "grey").eval()
    model.trained_on = torch.arange(3)
    torch.jit.script(copy.deepcopy(model)).save(tmp_path / "model.ts")
    scripted = torch.jit.load(tmp_path / "model.ts")
    assert not hasattr(scripted, "trained_on")
    for batch in (images[:1], torch.rand(1, 3, 20, 24)):
        torch.testing.assert_close(scripted(batch), model(batch))


def test_vmap_gives_each_images_gradient_at_a_size_never_seen():
    model, images = small(front_end="rblur", noise_std=0.1).eval(), torch.rand(2, 3, 19, 23)
    each = torch.func.vmap(torch.func.grad(lambda image: model(image[None])[0, 0]))(images)
    (together,) = torch.autograd.grad(model(images.requires_grad_())[:, 0].sum(), images)
    torch.testing.assert_close(each, together)
