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


@pytest.mark.parametrize("room", [1, 4])
def test_vmi_is_the_same_however_many_neighbours_share_a_pass(room, monkeypatch):
    model, sizes = curved_network(), []
    images, labels = batch(model, 2, 3, 9, 11)
    torch.manual_seed(1)
    expected = attacks.vmi(model, images, labels, EPS, 3)
    monkeypatch.setattr(attacks._mim, "_CPU_PIXELS", room * 2 * 9 * 11)
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    torch.manual_seed(1)
    assert torch.equal(attacks.vmi(model, images, labels, EPS, 3), expected)
    assert (max(sizes), sum(sizes)) == (2 * room, 2 * (1 + 6 + 6))


@pytest.fixture
def doubles():
    """APGD branches on whether the loss rose, which torchattacks records in the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("steps", [1, 10, 30])
def test_apgd_can_keep_the_last_mistake_as_torchattacks_does(steps, doubles):
    model, eps = curved_network(), 2 / 255
    images, labels = batch(model, 40, 3, 13, 13)
    labels[-3:] = (labels[-3:] + 1) % 7  # last, since it draws no start for them
    theirs = torchattacks.APGD(model, eps=eps, steps=steps, seed=3)(images, labels)
    torch.manual_seed(3)
    ours = attacks.apgd(model, images, labels, eps, steps, last_mistake=True)
    first = attacks.apgd(model, images, labels, eps, steps)
    moved = (ours != images).flatten(1).any(1)
    assert 5 < moved.sum() < 32
    assert not moved[-3:].any()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-9)
    assert steps == 1 or share_that_differs(ours[moved], first[moved]) > 0.05


@pytest.mark.parametrize("per_step", [1, 2])
@pytest.mark.parametrize(("base", "peer"), [("bim", torchattacks.BIM), ("pgd", torchattacks.PGD)])
def test_lgv_takes_the_steps_of_torchattacks(base, peer, per_step):
    models = [curved_network() for _ in range(5)]
    images, labels = batch(models[0], 2, 3, 13, 17)
    budget = {"eps": 4 / 255, "alpha": 0.4 / 255, "steps": 50}
    theirs = torchattacks.LGV(models[0], None, n_grad=per_step, attack_class=peer, **budget)
    theirs.order, theirs.verbose = None, False
    theirs.load_models(models)
    torch.manual_seed(1)
    ours = attacks.lgv(models, images, labels, base=base, per_step=per_step, shuffle=False)
    torch.manual_seed(1)
    assert share_that_differs(ours, theirs(images, labels)) == 0


@pytest.mark.parametrize("name", PEERS)
def test_a_confident_model_does_not_stall_the_attack_as_it_does_torchattacks(name):
    linear = nn.Linear(3, 2).requires_grad_(False)
    linear.weight.copy_(1e4 * torch.tensor([[1.0] * 3, [-1.0] * 3]))
    linear.bias.copy_(-linear.weight.sum(1) / 2)
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), linear)
    images, labels = torch.full((2, 3, 20, 20), 0.52), torch.zeros(2, dtype=torch.int64)
    options = {"diversity": 0} if name == "ti_fgsm" else {}
    assert model(getattr(attacks, name)(model, images, labels, EPS, **options)).argmax(1).all()
    if name != "ti_fgsm":  # whose black border alone fools this model
        assert not model(PEERS[name](model)(images, labels)).argmax(1).any()
