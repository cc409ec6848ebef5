"""Front ends and backbones of a user's own."""

import sys

import pytest
import torch
import torchvision
from torch import nn

from fovtransforms import attacks, demo, models
from fovtransforms.cli import main
from fovtransforms.models import Classifier, ClassifierConfig
from fovtransforms.models.backbones import BACKBONES
from fovtransforms.models.front_ends import FRONT_ENDS

IMAGES = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


class Posterise(nn.Module):
    def __init__(self, levels=4):
        super().__init__()
        self.levels, self.gain = levels, nn.Parameter(torch.rand(()) + 0.5)

    def forward(self, images):
        return self.gain * (images * self.levels).round() / self.levels


class Spotlight(nn.Module):
    def forward(self, images):
        return images

    def at(self, images, fixations):
        away = torch.arange(images.shape[-1]) - fixations[..., 0, None, None, None]
        return images * (away.abs() < 2)


class Network(nn.Module):
    """As in many a tutorial: `view` refuses the channels-last layout, and `squeeze` is careless."""

    def __init__(self, num_classes=2, width=4):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, width, 3), nn.Linear(36 * width, num_classes)

    def forward(self, images):
        return self.head(self.conv(images).view(len(images), -1)).squeeze()


@pytest.fixture(autouse=True)
def _own_registries(monkeypatch):
    for registry in (FRONT_ENDS, BACKBONES):
        monkeypatch.setattr(registry, "_builders", dict(registry._builders))


def config(**fields):
    return ClassifierConfig(("a", "b"), **{"size": 8, "backbone": "wideresnet-10-0.25"} | fields)


@pytest.mark.parametrize(
    ("front_end", "backbone"),
    [
        (Posterise, Network),
        (lambda _, levels: Posterise(levels), lambda c, width: Network(len(c.classes), width)),
    ],
    ids=["classes", "functions"],
)
def test_registered_parts_are_saved_with_their_options_and_weights(front_end, backbone, tmp_path):
    models.register_front_end("steps")(front_end)
    models.register_backbone("mine")(backbone)
    options = {"front_end_options": {"levels": 2}, "backbone_options": {"width": 5}}
    model = Classifier(config(front_end="steps", backbone="mine", **options))
    model(IMAGES).sum().backward()
    assert model.front_end.gain.grad.abs() > 0
    assert [name for name in model.state_dict() if "gain" in name] == ["front_end.gain"]

    models.save(model, tmp_path / "model.pt")
    loaded = models.load(tmp_path / "model.pt")
    expected = model.backbone(model.front_end.gain * (IMAGES * 2).round() / 2)
    torch.testing.assert_close(loaded(IMAGES), expected)
    torch.testing.assert_close(loaded(IMAGES[:1]), expected[:1])


def test_passed_modules_are_asked_for_again(tmp_path):
    model = Classifier(config(), front_end=Posterise(), backbone=Network()).eval()
    models.save(model, path := tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"a Posterise.*load\(path, front_end=module\)"):
        models.load(path)
    with pytest.raises(ValueError, match=r"register_backbone\('<Network>'\)"):
        models.load(path, front_end=Posterise())
    with pytest.raises(ValueError, match="does not fit"):
        models.load(path, front_end=Posterise(), backbone=Network(width=3))
    loaded = models.load(path, front_end=Posterise(), backbone=Network())
    assert torch.equal(loaded(IMAGES), model(IMAGES))

    models.register_front_end("<Posterise>")(lambda config: Posterise())
    models.register_backbone("<Network>")(lambda config: Network())
    assert torch.equal(models.load(path)(IMAGES), model(IMAGES))


def test_a_front_end_with_at_takes_the_fixations():
    model = Classifier(config(fixations="center"), front_end=Spotlight()).eval()
    assert model.views(IMAGES)[0, 0, 0, 0].nonzero().flatten().tolist() == [3, 4, 5]
    assert model.view_logits(IMAGES, torch.zeros(2, 3, 2)).shape == (2, 3, 2)


def test_straight_through_passes_a_users_rounding():
    model = Classifier(config(), front_end=Posterise()).eval()
    images = IMAGES.clone().requires_grad_()
    twin = attacks.straight_through(model)
    assert torch.equal(twin(images), model(images))
    assert not torch.autograd.grad(model(images)[:, 0].sum(), images)[0].any()
    assert torch.autograd.grad(twin(images)[:, 0].sum(), images)[0].any()


def test_torchvisions_networks_get_their_normalisation_and_lose_auxiliary_heads():
    network = torchvision.models.squeezenet1_1(num_classes=2).eval()
    model, images = Classifier(config(), backbone=network).eval(), torch.rand(2, 3, 32, 32)
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    torch.testing.assert_close(model(images), network(normalise(images)))
    network.register_forward_hook(lambda _, __, logits: (logits, -logits))
    torch.testing.assert_close(model(images), network(normalise(images))[0])


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"2 logits for each of 2 views, not \[2, 5\]"):
        Classifier(config(), backbone=Network(5))(IMAGES)
    with pytest.raises(ValueError, match="is taken"):
        models.register_front_end("rblur")(Posterise)
    for name in ("vit-2-8", "resnet18"):
        with pytest.raises(ValueError, match="is taken"):
            models.register_backbone(name)
    with pytest.raises(TypeError, match="Give a name"):
        models.register_front_end(Posterise)


@pytest.mark.parametrize("module", ["my_defence", "lib/my_defence.py"])
def test_a_command_imports_only_what_the_user_names(module, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = tmp_path / f"{module.removesuffix('.py')}.py"
    source.parent.mkdir(exist_ok=True)
    source.write_text(
        "import torch, fovtransforms.models as m\n"
        "m.register_front_end('my_defence')(lambda config: torch.nn.Tanh())\n"
    )
    demo.photograph().save("a.jpg")
    models.save(Classifier(config()), "m.pt", config=vars(config(front_end="my_defence")))

    assert main(["predict", "m.pt", "a.jpg"]) == 2
    assert "--import MODULE" in capsys.readouterr().err
    assert "my_defence" not in sys.modules
    assert main(["predict", "m.pt", "a.jpg", "--import", module]) == 0
    assert capsys.readouterr().out.startswith("a.jpg\t")
    del sys.modules["my_defence"]
    with pytest.raises(SystemExit):
        main(["predict", "m.pt", "a.jpg", "--import", "absent_defence"])
    assert "No module named 'absent_defence'" in capsys.readouterr().err
