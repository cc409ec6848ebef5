import lzma
import math
from pathlib import Path

import pytest
import torch
from scipy.ndimage import gaussian_filter
from support.gaze_fixtures import small_classifier, small_gaze
from torch.nn import functional as F

from fovtransforms import models
from fovtransforms.models import Classifier, ClassifierConfig, GazeConfig, GazeModel


def deepgaze(model, views):
    """The model as it is published: every layer at a quarter of the image's side."""
    readout, trunk, maps = model.readout, model.classifier.backbone.trunk, []
    blocks = trunk[6][1], trunk[7][0], trunk[7][1]
    hooks = [block.register_forward_hook(lambda _, __, out: maps.append(out)) for block in blocks]
    trunk(model.classifier.normalise(views))
    for hook in hooks:
        hook.remove()
    grid = [math.ceil(side / 4) for side in views.shape[2:]]
    x = torch.cat([F.interpolate(m, grid) for m in maps], 1)
    for stage in readout.stages:
        x = F.group_norm(x, 1, stage.scale, stage.shift, 1e-12)
        x = F.softplus(F.conv2d(x, stage.linear.weight[..., None, None], stage.linear.bias))
    x = F.conv2d(x, readout.output.weight[..., None, None])
    sigma = readout.sigma.item()
    x = gaussian_filter(x, sigma, mode="nearest", radius=math.ceil(3 * sigma), axes=(2, 3))
    bias = readout.centre_bias_weight * F.interpolate(readout.centre_bias[None, None], grid)
    x = F.interpolate(torch.from_numpy(x) + bias, views.shape[2:])
    return x.flatten(1).log_softmax(1).view(-1, *views.shape[2:])


@pytest.mark.parametrize(
    ("height", "width", "sigma"), [(64, 64, 1.4), (96, 128, 8.0), (75, 101, 0.6), (90, 70, 2.0)]
)
@torch.no_grad()
def test_the_readout_equals_deepgaze_at_a_quarter_size(height, width, sigma):
    model = small_gaze(small_classifier(size=min(height, width))).double()
    model.readout.sigma.fill_(sigma)
    views = torch.rand(2, 3, height, width, dtype=torch.float64)
    torch.testing.assert_close(model(views), deepgaze(model, views))


def test_the_papers_model_trains_28413_parameters():
    with torch.device("meta"):
        model = GazeModel(GazeConfig(ClassifierConfig(("a",), front_end="rblur")))
    assert sum(p.numel() for p in model.parameters() if p.requires_grad) == 28_413


def test_the_width_of_the_blur_is_learnt():
    readout = small_gaze(small_classifier()).readout.double()
    maps = [torch.rand(1, *shape).double() for shape in ((32, 4, 4), (64, 2, 2), (64, 2, 2))]

    def density(sigma):
        return torch.func.functional_call(readout, {"sigma": sigma}, (maps, (64, 64), (16, 16)))

    sigma = torch.tensor(1.4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(density, sigma, fast_mode=True)


@torch.no_grad()
def test_other_sizes_are_seen_at_the_trunks_scale():
    model, views = small_gaze(small_classifier()), torch.rand(2, 3, 64, 96)
    doubled = model(F.interpolate(views, scale_factor=2))
    torch.testing.assert_close(doubled[:, ::2, ::2], model(views) - math.log(4))


@torch.no_grad()
def test_autocast_leaves_the_density_in_float32(device):
    model = small_gaze(small_classifier()).to(device)
    with torch.autocast(device, torch.bfloat16):
        density = model(torch.rand(2, 3, 64, 64, device=device))
    torch.testing.assert_close(density.exp().sum((1, 2)).cpu(), torch.ones(2))


@torch.no_grad()
def test_a_checkpoint_needs_no_other_file(tmp_path):
    model, views = small_gaze(small_classifier()), torch.rand(2, 3, 64, 64)
    models.save(model, tmp_path / "gaze.pt")
    loaded = models.load(tmp_path / "gaze.pt")
    assert loaded.config == model.config
    assert torch.equal(loaded(views), model(views))


@torch.no_grad()
def test_a_stored_checkpoint_of_format_1_predicts_as_it_did(tmp_path):
    file = tmp_path / "gaze.pt"
    file.write_bytes(lzma.decompress((Path(__file__).parent / "format_1.pt.xz").read_bytes()))
    stored = torch.load(file, weights_only=True)
    density = models.load(file)(stored["views"] / 255)
    torch.testing.assert_close(density, stored["density"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("changes", [{"backbone": "wideresnet-10-1"}, {"front_end": "voneblock"}])
def test_other_trunks_are_refused(changes):
    config = ClassifierConfig(("a",), **{"backbone": "xresnet-10-0.125", "size": 32} | changes)
    with pytest.raises(ValueError, match="trunk of an xresnet"):
        GazeModel.on(Classifier(config))


def test_bytes_are_refused():
    with pytest.raises(ValueError, match="must be float"):
        small_gaze(small_classifier())(torch.zeros(1, 3, 64, 64, dtype=torch.uint8))
