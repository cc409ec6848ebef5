import threading

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from fovtransforms.models.state import copy_modules, evaluating, own_random_state, private_copy

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
IMAGES = torch.rand(2, 3, 4, 4)


def pruned(network):
    prune.l1_unstructured(network[0], "weight", 0.5)
    return network


def hooked_norm(network):
    nn.utils.weight_norm(network[0])
    return network


def parametrised_norm(network):
    parametrizations.weight_norm(network[0])
    return network


def with_a_lock(network):
    network[1].guards = {"lock": threading.Lock()}
    return network


def with_kept_activations(network):
    network.seen = [network[0](IMAGES)]
    return network


def exported(network):
    return nn.Sequential(torch.export.export(network, (IMAGES,)).module(), nn.Dropout())


def traced(network):
    return torch.jit.trace(network, IMAGES)


def scripted_inside(network):
    return nn.Sequential(torch.jit.script(network), nn.Dropout())


KINDS = [
    torch.jit.script,
    traced,
    scripted_inside,
    pruned,
    hooked_norm,
    parametrised_norm,
    with_a_lock,
    with_kept_activations,
    exported,
]


def network():
    return nn.Sequential(nn.Conv2d(3, 2, 4), nn.BatchNorm2d(2), nn.Flatten()).eval()


@pytest.mark.parametrize("kind", KINDS)
def test_any_module_is_copied_with_its_own_weights_or_the_same(kind):
    model = kind(network())
    modes = [module.training for module in model.modules()]
    with evaluating(model):
        logits = model(IMAGES)
        shared = copy_modules(model)
    own = private_copy(model)
    for weight in own.parameters():
        weight.requires_grad_(False)
    assert [module.training for module in model.modules()] == modes
    assert all(weight.requires_grad for weight in model.parameters())

    torch.testing.assert_close(shared(IMAGES), logits)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 1
    torch.testing.assert_close(own(IMAGES), logits)
    with evaluating(model):
        torch.testing.assert_close(shared(IMAGES), model(IMAGES))
    assert not torch.allclose(shared(IMAGES), logits)


def test_a_frozen_script_has_no_mode_to_restore():
    model = torch.jit.freeze(torch.jit.script(network()))
    with evaluating(model):
        torch.testing.assert_close(private_copy(model)(IMAGES), model(IMAGES))


def test_gpus_that_torch_cannot_use_are_left_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda *_: pytest.fail("a GPU was started"))
    state = torch.get_rng_state()
    with own_random_state():
        torch.rand(1)
    assert torch.equal(torch.get_rng_state(), state)
