import argparse
import os

import pytest
import safetensors.torch
import timm
import torch

from fovtransforms import models
from fovtransforms.models import open_model
from fovtransforms.models.attributes import crop_of, takes_one_size

NAME = "test_resnet.r160_in1k"


@pytest.fixture(scope="module")
def network():
    return timm.create_model(NAME).eval()


def prefixed(network, *prefixes):
    return {start + key: w for start in prefixes for key, w in network.state_dict().items()}


@pytest.mark.parametrize(
    "layout",
    [
        lambda net: net.state_dict(),
        lambda net: {"state_dict": prefixed(net, "module."), "epoch": 3},
        lambda net: {
            "model": prefixed(net, "module.model.", "module.attacker.model.")
            | {"module.normalizer.new_mean": torch.zeros(3, 1, 1)}
        },
        lambda net: {"model": net.state_dict(), "args": argparse.Namespace(lr=1)},
    ],
    ids=["bare", "cutmix", "madry", "rvt"],
)
def test_a_named_file_fills_the_architecture(layout, network, tmp_path):
    torch.save(layout(network), tmp_path / "eps=8.pt")
    model, images = open_model(f"{NAME}={tmp_path}/eps=8.pt"), torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(model(images), network((images - 0.5) / 0.5))
    assert (model.config.preset, model.fixed_size) == ("margin", False)


def test_a_files_code_is_not_run(network, tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for zipped in (True, False):
        contents = {"state_dict": network.state_dict(), "extra": Call()}
        torch.save(contents, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
        with pytest.raises(ValueError, match="without running code"):
            open_model(f"{NAME}={tmp_path}/w.pt")
    assert not (tmp_path / "ran").exists()


def test_files_that_do_not_fit_are_named(network, tmp_path):
    weights = network.state_dict()
    for contents, reason in [
        ({key: w for key, w in weights.items() if key != "fc.bias"}, r"(?s)Missing.*fc\.bias"),
        (weights | {"layer9.weight": torch.ones(1)}, r"(?s)Unexpected.*layer9"),
        ({"epoch": 3}, "holds no state dict"),
    ]:
        torch.save(contents, tmp_path / "w.pt")
        with pytest.raises(ValueError, match=reason):
            open_model(f"{NAME}={tmp_path}/w.pt")


def test_a_users_architecture_also_goes_into_falcon(tmp_path, monkeypatch):
    (tmp_path / "users_networks.py").write_text(
        "from torch import nn\n"
        "def build(pretrained):\n"
        "    return nn.Sequential(nn.AvgPool2d(224), nn.Flatten(), nn.Linear(3, 1000))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    weights = {"2.weight": torch.zeros(1000, 3), "2.bias": torch.eye(1000)[7]}
    torch.save({"model": weights}, "w.pt")
    own = models.Classifier(models.ClassifierConfig(("a", "b"), "wideresnet-10-0.25", 8))
    falcon = models.Falcon(own, layers="4", width=4, size=20, glimpse_size=8)
    falcon.trained.fill_(True)
    models.save(falcon, "c++.pt")
    model = open_model("c++.pt+users_networks:build=w.pt")
    assert model(torch.rand(1, 3, 20, 20)).argmax() == 7
    assert model.config.ventral_size == 224
    with pytest.raises(ValueError, match="not on Python's path"):
        open_model("users_networks:other=w.pt")


def test_safetensors_fill_an_architecture_too(network, tmp_path):
    safetensors.torch.save_file(network.state_dict(), tmp_path / "w.safetensors")
    model = open_model(f"{NAME}={tmp_path}/w.safetensors", size=48)
    assert torch.equal(model.backbone.fc.weight, network.fc.weight)
    assert model.config.size == 48


@pytest.mark.parametrize("name", [NAME, "test_vit.r160_in1k"])
def test_timms_models_are_classifiers_that_keep_their_preprocessing(name, monkeypatch, tmp_path):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda n, pretrained, **rest: create(n, **rest))
    models.save(opened := open_model(name), tmp_path / "model.pt")
    model, stated = models.load(tmp_path / "model.pt"), timm.get_pretrained_cfg(name)
    expected = 160, "short-side", 0.95, stated.interpolation
    assert crop_of(model) == crop_of(opened.backbone) == expected
    assert takes_one_size(model) == takes_one_size(opened.backbone) == stated.fixed_input_size
    assert model.normalise.std.flatten().tolist() == pytest.approx(stated.std)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("convnext_tiny.fb_in22k", "21841 outputs"),
        ("resnet50.no_such_tag", "neither a run folder"),
        ("hf-hub:timm", "neither a run folder"),
    ],
)
def test_other_names_are_refused_before_any_download(name, reason):
    with pytest.raises(ValueError, match=reason):
        open_model(name)
