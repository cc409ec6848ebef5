"""The attacks against the reference library, and against the exact answer for a linear model."""

import copy
from functools import partial

import pytest
import torch
from pyautoattack.autopgd_base import APGDAttack
from torch import nn

from fovtransforms import attacks
from fovtransforms.attacks._apgd import windows
from fovtransforms.attacks.ball import Ball

LIBRARY_NORMS = {"linf": "Linf", "l2": "L2"}


@pytest.fixture(scope="module")
def trained():
    """A small network that has learnt ten noisy patterns, and 1,000 images that it has not seen."""
    torch.manual_seed(0)
    labels = torch.randint(10, [3000])
    patterns = 0.5 + 0.07 * torch.randn(10, 3, 6, 6)
    images = (patterns[labels] + 0.2 * torch.randn(3000, 3, 6, 6)).clamp(0, 1)
    hidden = nn.Linear(108, 48), nn.BatchNorm1d(48), nn.ReLU(), nn.Linear(48, 48), nn.ReLU()
    model = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(48, 10))
    optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for rows in torch.randint(1000, 3000, [150, 64]):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimiser.step()
    return model.eval().requires_grad_(False), images[:1000], labels[:1000]


def accuracy(model, images, labels):
    return (model(images).argmax(1) == labels).float().mean().item()


def test_windows_are_the_published_ones():
    assert list(windows(25).values())[:6] == [5, 4, 3, 2, 1, 1]
    assert list(windows(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.025), ("l2", 0.2)])
def test_apgd_is_within_a_point_of_the_librarys(trained, norm, eps):
    model, images, labels = trained
    library = APGDAttack(model, n_iter=25, norm=LIBRARY_NORMS[norm], eps=eps, device="cpu")
    expected = accuracy(model, library.perturb(images, labels), labels)
    ours = accuracy(model, attacks.apgd(model, images, labels, eps, norm=norm), labels)
    assert 0.2 < expected < accuracy(*trained) - 0.2
    assert ours == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.05), ("l2", 0.5)])
def test_apgd_takes_the_librarys_steps_from_the_same_start(trained, norm, eps):
    model, images, labels = trained
    # In float32 the library's loss rounds to zero on the surest images, and ours does not.
    model, images = copy.deepcopy(model).double(), images[:200].double()
    labels, seeds = labels[:200], range(200)
    library = APGDAttack(model, n_iter=25, norm=LIBRARY_NORMS[norm], eps=eps, device="cpu")
    library.init_hyperparam(images)
    start = Ball(images, eps, norm).random_point(seeds, surface=True)
    expected = library.attack_single_run(images, labels, x_init=start)[0]
    ours = attacks.apgd(model, images, labels, eps, norm=norm, seeds=seeds, stop_early=False)
    loss = partial(nn.functional.cross_entropy, target=labels, reduction="none")
    torch.testing.assert_close(loss(model(ours)), loss(model(expected)), rtol=1e-3, atol=0)
    # Where a step stays in place, rounding decides whether the loss rose.
    same = (ours - expected).abs().amax((1, 2, 3)) < 1e-3 * eps
    assert same.float().mean() > 0.9


@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
@pytest.mark.parametrize(
    "attack",
    [
        attacks.apgd,
        partial(attacks.pgd, steps=100),
        partial(attacks.autoattack, steps=10, queries=5),
    ],
    ids=["apgd", "pgd", "autoattack"],
)
def test_breaks_a_linear_model_exactly_where_it_can_be_broken(attack, norm, dual, scale):
    linear = nn.Linear(75, 2).requires_grad_(False)
    linear.weight *= scale
    linear.bias.copy_(-linear.weight.sum(1) / 2)
    model, images = nn.Sequential(nn.Flatten(), linear), 0.3 + 0.4 * torch.rand(100, 3, 5, 5)
    labels = model(images).argmax(1)
    distances = model(images).diff().abs()[:, 0] / linear.weight.diff(dim=0).norm(p=dual)
    eps = distances.median().item()
    survives = model(attack(model, images, labels, eps, norm=norm)).argmax(1) == labels
    assert survives[distances > 1.001 * eps].all()
    assert not survives[distances < 0.97 * eps].any()


@pytest.mark.slow
def test_standard_autoattack_is_at_least_as_strong_as_apgd(trained):
    model, images, labels = trained
    images, labels = images[:100], labels[:100]
    by_apgd = accuracy(model, attacks.apgd(model, images, labels, 0.025), labels)
    assert 0 < accuracy(model, attacks.autoattack(model, images, labels, 0.025), labels) <= by_apgd
