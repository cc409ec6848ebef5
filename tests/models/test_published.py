import argparse
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch
from support import authors_layouts as authors

from fovtransforms import models

RECIPE = Path(__file__).parents[2] / "recipes" / "import_published.py"
IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def config(backbone="xresnet-18-0.125", classes=3, **fields):
    return models.ClassifierConfig(tuple(map(str, range(classes))), backbone, 32, **fields)


def their_weights(network=authors.xresnet_18_eighth, images=IMAGES, classes=3, **options):
    torch.manual_seed(0)
    weights = authors.Weights()
    logits = network(weights, images, classes, **options)
    return dict(weights), logits


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.fixture
def imported(tmp_path):
    def convert(contents, config):
        torch.save(contents, tmp_path / "theirs.ckpt")
        return models.import_published(tmp_path / "theirs.ckpt", config)

    return convert


@pytest.mark.parametrize(
    ("backbone", "network"),
    [
        ("wideresnet-16-0.5", authors.wideresnet_16_half),
        ("xresnet-18-0.125", authors.xresnet_18_eighth),
        ("mixer-2-16", authors.mixer_2_16),
        ("vit-2-16", authors.vit_2_16),
    ],
)
@pytest.mark.parametrize("noisy", [False, True])
def test_imported_weights_give_the_authors_logits(imported, backbone, network, noisy):
    noise = 0.25 * noisy * torch.randn(1, 3, 32, 32)
    weights, logits = their_weights(network, IMAGES + noise)
    if noisy:
        weights = prefixed("classifier.", weights) | {"feature_model.layers.0.noise_patch": noise}
    model = imported(
        {"state_dict": prefixed("model.", weights)}, config(backbone, noise_std=noisy / 4)
    )
    torch.testing.assert_close(model(IMAGES), logits, atol=1e-4, rtol=1e-4)


def test_voneblock_brings_its_banks_and_may_have_imagenets_head(imported):
    block = models.VOneBlock(32).eval()
    block.in_phase.data, block.quadrature.data = block.in_phase.flip(1), block.quadrature.flip(1)
    weights, logits = their_weights(images=block(2 * IMAGES - 1), classes=1000, after_v1=True)
    front = {
        "0.mean": torch.full((1, 3, 1, 1), 0.5),
        "0.std": torch.full((1, 3, 1, 1), 0.5),
        "1.voneblock.0.simple_conv_q0.weight": block.in_phase,
        "1.voneblock.0.simple_conv_q1.weight": block.quadrature,
        "1.voneblock.1.weight": block.bottleneck.weight,
    }
    weights = prefixed("classifier.", weights) | prefixed("feature_model.layers.", front)
    model = imported(weights, config(classes=565, front_end="voneblock"))
    torch.testing.assert_close(model(IMAGES), logits[:, :565], atol=1e-4, rtol=1e-4)


def test_every_misfit_is_named(imported):
    weights, _ = their_weights()
    weights["resnet.9.weight"] = weights.pop("resnet.5.0.idpath.1.0.weight")
    with pytest.raises(ValueError, match="does not fit") as error:
        imported(weights, config(classes=4))
    assert "unexpected resnet.9.weight" in str(error.value)
    assert "missing backbone.trunk.5.0.idpath.1.0.weight" in str(error.value)
    assert "classifier.bias is [3], not [4]" in str(error.value)


def test_a_baseline_does_not_pass_for_rblur(imported):
    with pytest.raises(ValueError, match="trained without noise or a front end"):
        imported(their_weights()[0], config(front_end="rblur"))


def test_objects_beside_the_weights_are_skipped_and_never_run(imported, tmp_path):
    class Touches:
        def __reduce__(self):
            return shutil.copyfile, (__file__, str(tmp_path / "touched"))

    weights, logits = their_weights()
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.1, 100)
    lightning = {
        "state_dict": prefixed("model.", weights),
        "hyper_parameters": argparse.Namespace(trap=Touches()),
        "lr_schedulers": [{"anneal_func": schedule.get_lr}],  # torch 1 stored a bound method
    }
    torch.testing.assert_close(imported(lightning, config())(IMAGES), logits, atol=1e-4, rtol=1e-4)
    assert not (tmp_path / "touched").exists()


def test_a_pickled_module_is_refused(imported):
    with pytest.raises(ValueError, match="whole pickled module"):
        imported(torch.nn.Linear(2, 2), config())


def test_the_recipe_writes_a_checkpoint_for_load(tmp_path, monkeypatch):
    weights, _ = their_weights(classes=1000)
    torch.save(prefixed("classifier.", weights), tmp_path / "theirs.ckpt")
    flags = "--dataset imagenet --method rblur --backbone xresnet-18-0.125 --output ours.pt"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(RECIPE), "theirs.ckpt", *flags.split()])
    runpy.run_path(str(RECIPE), run_name="__main__")
    model = models.load("ours.pt")
    assert (model.classes[0], model.config.front_end) == ("n01440764", "rblur")
    assert torch.equal(model.backbone.head.bias, weights["classifier.bias"])


def test_a_path_may_start_at_the_home_folder(tmp_path, monkeypatch):
    weights, logits = their_weights()
    torch.save(weights, tmp_path / "theirs.ckpt")
    monkeypatch.setenv("HOME", str(tmp_path))
    model = models.import_published("~/theirs.ckpt", config())
    torch.testing.assert_close(model(IMAGES), logits, atol=1e-4, rtol=1e-4)
