"""The adaptive attack, on small models with random weights and on ones built to need steering."""

import copy

import pytest
import torch
from torch import nn

from fovtransforms import attacks
from fovtransforms.models import Falcon, GFNet


def sharpened(model):
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) / weight[0].numel() ** 0.5 * (weight.ndim > 1)
    model.trained.fill_(True)
    return model.eval()


def falcon(ventral=None):
    ventral = ventral or nn.Sequential(nn.Flatten(), nn.Linear(3 * 16, 4))
    sizes = {"size": 12, "cell": 4, "glimpse_size": 4, "ventral_size": 4, "steps": 2}
    return sharpened(Falcon(ventral, layers="4", width=4, threshold=0.6, **sizes))


def gfnet(**changes):
    sizes = {"patch_size": 8, "size": 16, "steps": 3, "width": 8}
    return sharpened(GFNet(classes=tuple("abcd"), encoder="4,M", **sizes | changes))


MODELS = {
    "falcon": falcon,
    "gfnet": gfnet,
    "exits": lambda: gfnet(exit_thresholds=(0.4, 0.4)),
    "wrapped": lambda: nn.Sequential(nn.Upsample(size=14, mode="bilinear"), gfnet()),
}


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.03), ("l2", 0.4)])
@pytest.mark.parametrize("name", MODELS)
def test_fools_whatever_apgd_does_and_keeps_the_guarantees(name, norm, eps, device):
    model, images = MODELS[name]().to(device), torch.rand(24, 3, 13, 18, device=device)
    labels, options = model(images).argmax(1), {"steps": 3, "norm": norm, "seeds": range(24)}
    by_apgd = model(attacks.apgd(model, images, labels, eps, **options)).argmax(1) != labels
    before, state = copy.deepcopy(model.train()), torch.get_rng_state()
    with torch.no_grad():
        found = attacks.adaptive(model, images, labels, eps, **options)
    assert torch.equal(torch.get_rng_state(), state)
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert all(weight.grad is None for weight in model.parameters())
    assert not any(module._forward_pre_hooks for module in model.modules())

    distances = (found - images).flatten(1).norm(p=2 if norm == "l2" else torch.inf, dim=1)
    assert distances.max() <= eps + 1e-6
    assert 0 <= found.min() <= found.max() <= 1
    assert 0 < by_apgd.sum() < 24
    assert (model.eval()(found).argmax(1) != labels)[by_apgd].all()


class Redness(nn.Module):
    """Class 0 if the view is redder than `level`, by a margin that no small budget can undo."""

    def __init__(self, level):
        super().__init__()
        self.level = level

    def forward(self, views):
        margin = views[:, 0].mean((1, 2)) - self.level
        return torch.stack([margin, -margin], 1)


class Greenness(nn.Module):
    """A dorsal network that never moves an edge, and drops a box unless it is green enough."""

    def forward(self, views):
        switch = 10 * (0.3 - views[:, 1].mean((1, 2)))  # normalised, 0.3 is about 0.52
        return nn.functional.pad(switch[:, None], (4, 0), value=-9)


def test_makes_falcon_drop_the_boxes_that_it_cannot_mislabel():
    model = falcon(Redness(0.5))
    model.dorsal, labels = Greenness(), torch.zeros(1, dtype=torch.int64)
    images = torch.full((1, 3, 12, 12), 0.2)
    images[:, 0, :4, :4], images[:, 0, 8:, 8:], images[:, 1] = 1, 0.9, 0.55
    by_apgd = model.predict(attacks.apgd(model, images, labels, 0.05))
    assert by_apgd.labels[0, 0] == 0
    ours = model.predict(attacks.adaptive(model, images, labels, 0.05))
    assert not ours.any_bound(labels)


def test_makes_gfnet_look_away_from_what_it_cannot_mislabel():
    """Its patch follows the glance's greenness from left to right, and only redness is a class."""
    model = gfnet(steps=2, exit_thresholds=(2,))
    for encoder in (model.global_encoder, model.local_encoder):
        encoder.features = nn.AdaptiveAvgPool2d(1)
    model.classifier.rnn.forward = lambda features, _: features
    model.classifier.fc = nn.Linear(3, 2, bias=False)
    model.classifier.fc.weight.data = torch.tensor([[1.0, 0, 0], [-1, 0, 0]])
    model.policy.state_encoder, model.policy.gru.forward = nn.Identity(), lambda maps, _: maps
    model.policy.actor = nn.Linear(3, 2)
    model.policy.actor.weight.data = torch.tensor([[0.0, 0, 0], [0, 10, 0]])
    model.policy.actor.bias.data.zero_()
    images, labels = torch.full((1, 3, 8, 32), 0.456), torch.zeros(1, dtype=torch.int64)
    images[:, 0] = torch.linspace(1, 0.3, 32)
    assert model(attacks.apgd(model, images, labels, 0.05)).argmax() == 0
    assert model(attacks.adaptive(model, images, labels, 0.05)).argmax() == 1


def test_a_wrapper_that_changes_the_logits_is_still_fooled():
    model, images = nn.Sequential(gfnet(), nn.Linear(4, 4, bias=False)), torch.rand(40, 3, 16, 16)
    labels = model(images).argmax(1)
    ours, theirs = (
        model(attack(model, images, labels, 0.05, 3, seeds=range(40))).argmax(1) != labels
        for attack in (attacks.adaptive, attacks.apgd)
    )
    assert theirs.any()
    assert ours[theirs].all()


def test_refuses_with_the_reason():
    images, labels = torch.rand(2, 3, 16, 16), torch.tensor([0, 1])
    with pytest.raises(TypeError, match="one Falcon or GFNet"):
        attacks.adaptive(Redness(0.5), images, labels, 0.01)
    with pytest.raises(ValueError, match="give 8/255"):
        attacks.adaptive(gfnet(), images, labels, 8)
    assert torch.equal(attacks.adaptive(gfnet(), images, labels, 0), images)
    assert attacks.adaptive(falcon(), images[:0], labels[:0], 0.1).shape == (0, 3, 16, 16)
