import pytest
import torch

from fovtransforms.models import Classifier, ClassifierConfig
from fovtransforms.models.backbones import backbone_for, make_backbone


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("name", "classes", "parameters"),
    [
        ("wideresnet-22-4", 10, 4_302_122),
        ("wideresnet", 10, 4_302_122),
        ("xresnet-18-2", 1000, 45_637_448),
        ("xresnet", 10, 44_612_448 + 10_250),
        ("mixer", 10, 18_020_394),
        ("vit", 10, 25_720_330),
    ],
)
def test_sizes_are_those_of_the_published_networks(name, classes, parameters):
    with torch.device("meta"):
        _, network = make_backbone(name, classes, 224)
    assert count(network) == parameters


def test_xresnet_has_the_published_shapes():
    with torch.device("meta"):
        _, network = make_backbone("xresnet", 10, 224)
        _, behind_v1 = backbone_for(ClassifierConfig("abcdefghij", front_end="voneblock"))
        x, shapes = torch.empty(2, 3, 224, 224), []
    for module in network.trunk:
        x = module(x)
        shapes.append(tuple(x.shape[1:3]))
    assert shapes[:4] == [(32, 112), (32, 112), (64, 112), (64, 56)]
    assert shapes[4:] == [(128, 56), (256, 28), (512, 14), (1024, 7)]
    assert count(behind_v1.trunk) == 44_657_664


def test_xresnet_blocks_start_as_their_skip_path_and_take_odd_sizes():
    _, network = make_backbone("xresnet-18-0.125", 3, 32)
    x = torch.rand(2, 8, 5, 5)
    assert torch.equal(network.trunk[4][1](x), x)
    assert network(torch.rand(2, 3, 37, 51)).shape == (2, 3)


@pytest.mark.parametrize(("name", "mean"), [("test_resnet", 0.5), ("resnet10t", 0.485)])
def test_timm_backbones_bring_their_own_normalisation(name, mean):
    pytest.importorskip("timm")
    normalise, network = make_backbone(name, 3, 32)
    assert normalise.mean[0, 0].item() == pytest.approx(mean)
    assert network(torch.rand(2, 3, 32, 32)).shape == (2, 3)


def test_timm_transformers_are_built_for_the_size():
    pytest.importorskip("timm")
    _, network = make_backbone("test_vit", 3, 48)
    assert network(torch.rand(2, 3, 48, 48)).shape == (2, 3)


@pytest.mark.parametrize("name", ["resnet-fifty", "local-dir:resnet18"])
def test_only_timms_own_names_reach_timm(name):
    pytest.importorskip("timm")
    with pytest.raises(ValueError, match="backbone must be one of"):
        make_backbone(name, 3, 32)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("wideresnet-20-1", {}, "depth"),
        ("xresnet-50-1", {}, "depth"),
        ("mixer-1-8", {"size": 40}, "16 divides"),
        ("vit-1-12", {}, "heads"),
        ("wideresnet", {"front_end": "voneblock"}, "needs an xresnet"),
        ("xresnet", {"pretrained": True}, "Only timm"),
    ],
)
def test_impossible_backbones_are_refused(name, options, message):
    pretrained = options.pop("pretrained", False)
    with pytest.raises(ValueError, match=message):
        Classifier(ClassifierConfig("abc", name, **{"size": 32} | options), pretrained)
