"""The authors' layouts, written out from their code. Their files themselves are not to hand."""

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

from fovtransforms import models


def linear(name, inputs, outputs):
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def gru(name, inputs, width):
    sizes = {"weight_ih": [inputs], "weight_hh": [width], "bias_ih": [], "bias_hh": []}
    return {f"{name}.{key}_l0": (3 * width, *rest) for key, rest in sizes.items()}


def shapes(module):
    return {key: tuple(value.shape) for key, value in module.state_dict().items()}


class Settings(dict):
    pass


class Harmful:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_the_dorsal_network_has_the_authors_keys_and_count():
    with torch.device("meta"):
        model, vgg = models.Falcon(nn.Identity()), torchvision.models.vgg16()
    expected = {key: shape for key, shape in shapes(vgg).items() if key.startswith("features.")}
    expected |= linear("fovea_control.0", 512, 256) | linear("fovea_control.2", 256, 128)
    expected |= linear("fovea_control.4", 128, 4)
    expected |= linear("saccade_control.0", 512, 256) | linear("saccade_control.2", 256, 1)
    assert shapes(model.dorsal) == expected
    assert sum(parameter.numel() for parameter in model.dorsal.parameters()) == 15_011_013
    assert list(map(type, model.dorsal.features)) == list(map(type, vgg.features[:30]))


@pytest.mark.parametrize(("patch_size", "inputs", "macs"), [(96, 18432, 751), (128, 32768, 1335)])
def test_gfnet_has_the_authors_keys_and_cost(patch_size, inputs, macs):
    with torch.device("meta"):
        model, resnet = models.GFNet(patch_size=patch_size), torchvision.models.resnet50()
    assert shapes(model.global_encoder) == shapes(model.local_encoder) == shapes(resnet)
    classifier = gru("rnn", 2048, 1024) | linear("fc", 1024, 1000)
    assert shapes(model.classifier) == classifier
    policy = linear("state_encoder.0", inputs, 2048) | linear("state_encoder.2", 2048, 1024)
    policy |= gru("gru", 1024, 1024) | linear("actor.0", 1024, 2) | linear("critic.0", 1024, 1)
    assert shapes(model.policy) == policy
    head = sum(np.prod(shape) for shape in classifier.values() if len(shape) == 2)
    assert len(model.costs()) == 5
    assert round((model.costs()[0] - head) / 1e6) == macs


SMALL_FALCON = {"layers": "4,M,6", "size": 8, "cell": 4, "glimpse_size": 4}
SMALL_GFNET = {"encoder": "4,M", "width": 4}


def test_falcons_file_is_read_and_nothing_in_it_runs(tmp_path):
    weights = models.Falcon(nn.Identity(), **SMALL_FALCON).dorsal.state_dict()
    extras = {"log": {"loss": [np.float64(1), np.ones(2)]}, "other": Harmful(tmp_path / "ran")}
    torch.save({"model": weights, "config_3": Settings(lr=0.01)} | extras, tmp_path / "model.pth")
    model = models.import_falcon(tmp_path / "model.pth", nn.Identity(), **SMALL_FALCON)
    torch.testing.assert_close(model.dorsal.state_dict(), weights, atol=0, rtol=0)
    assert model.trained
    assert not (tmp_path / "ran").exists()

    weights["extra"] = weights.pop("saccade_control.2.bias")
    torch.save({"model": weights}, tmp_path / "model.pth")
    with pytest.raises(ValueError, match=r"(?s)Missing.*saccade_control.2.bias.*Unexpected.*extra"):
        models.import_falcon(tmp_path / "model.pth", nn.Identity(), **SMALL_FALCON)


@pytest.mark.parametrize(("prefix", "zipped"), [("module.", False), ("", True)])
def test_gfnets_file_is_read_with_or_without_its_prefix(tmp_path, prefix, zipped):
    source = models.GFNet(patch_size=6, steps=3, **SMALL_GFNET)
    source.trained.fill_(True)

    def prefixed(encoder):
        return {prefix + key: value for key, value in encoder.state_dict().items()}

    contents = {
        "model_prime_state_dict": prefixed(source.global_encoder),
        "model_state_dict": prefixed(source.local_encoder),
        "fc": source.classifier.state_dict(),
        "policy": source.policy.state_dict(),
        "model_name": "resnet50",
        "patch_size": 6,
        "flops": [np.float64(1), 2, 3],
    }
    torch.save(contents, tmp_path / "theirs.pth.tar", _use_new_zipfile_serialization=zipped)
    model = models.import_gfnet(tmp_path / "theirs.pth.tar", **SMALL_GFNET)
    assert model.config == source.config
    torch.testing.assert_close(model.state_dict(), source.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("contents", "message"),
    [({"model_name": "densenet121"}, "only resnet50"), ([1], "no state dict under 'model_prime")],
)
def test_other_files_are_refused(tmp_path, contents, message):
    torch.save(contents, tmp_path / "file")
    with pytest.raises(ValueError, match=message):
        models.import_gfnet(tmp_path / "file", patch_size=6, **SMALL_GFNET)
