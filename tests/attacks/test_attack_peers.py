"""The transfer attacks against torchattacks, from the same start and with the same draws."""

import pytest
import torch
import torchattacks
from torch import nn

from fovtransforms import attacks

EPS = 8 / 255
PEERS = {
    "bim": lambda model: torchattacks.BIM(model, EPS, 2 / 255, 10),
    "pgd": lambda model: torchattacks.PGD(model, EPS, 2 / 255, 10),
    "mim": lambda model: torchattacks.MIFGSM(model, EPS, 2 / 255, 10),
    "vmi": lambda model: torchattacks.VMIFGSM(model, EPS, 2 / 255, 10),
    "ti_fgsm": lambda model: torchattacks.TIFGSM(model, EPS, 2 / 255, 10),
    "pi_fgsm": lambda model: torchattacks.PIFGSM(model, EPS, 10),
}


def curved_network():
    """Smooth, and so curved that the gradient turns within the ball and the attacks part ways."""
    first, last = nn.Conv2d(3, 8, 5, 2), nn.Linear(8 * 16, 7)
    first.weight.data *= 20
    last.weight.data *= 4
    layers = first, nn.Tanh(), nn.AdaptiveAvgPool2d(4), nn.Flatten(), last
    return nn.Sequential(*layers).eval()


def batch(model, *shape):
    images = (1.2 * torch.rand(shape) - 0.1).clamp(0, 1)
    return images, model(images).argmax(1)


def share_that_differs(ours, theirs):
    return ((ours - theirs).abs() > 1e-6).float().mean().item()


@pytest.mark.parametrize("name", PEERS)
def test_takes_the_steps_of_torchattacks(name, monkeypatch):
    # Its VMI overwrites a normal draw with the uniform one that it uses.
    monkeypatch.setattr(torch, "randn_like", torch.empty_like)
    model = curved_network()
    images, labels = batch(model, 4, 3, 33, 33)
    torch.manual_seed(1)
    ours = getattr(attacks, name)(model, images, labels, EPS)
    for peer, make in PEERS.items():
        torch.manual_seed(1)
        differs = share_that_differs(ours, make(model)(images, labels))
        assert differs == 0 if peer == name else differs > 0.05, peer
