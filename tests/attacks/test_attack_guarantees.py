"""What every attack promises, whatever the model."""

import copy
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.models import VisionTransformer
from torch import nn

from fovtransforms import attacks
from fovtransforms.attacks.target import Target, log_cross_entropy
from fovtransforms.models import Classifier, ClassifierConfig

TRANSFER = {
    **{
        name: partial(getattr(attacks, name), steps=3)
        for name in ("bim", "mim", "vmi", "ti_fgsm", "pi_fgsm")
    },
    "last_mistake": partial(attacks.apgd, steps=3, last_mistake=True),
    "lgv": lambda model, *batch: attacks.lgv([model, model], *batch, 3, base="pgd"),
}
BRIEF = {
    **TRANSFER,
    "apgd": partial(attacks.apgd, steps=4),
    "pgd": partial(attacks.pgd, steps=2),
    "autoattack": partial(attacks.autoattack, steps=2, queries=3),
    "fast_fgsm": attacks.fast_fgsm,
}
every_attack = pytest.mark.parametrize("attack", BRIEF.values(), ids=BRIEF)


def network(classes=5):
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Dropout(), nn.Tanh()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, classes))


def correct_batch(model, *shape, device="cpu"):
    images = (1.4 * torch.rand(shape, device=device) - 0.2).clamp(0, 1)  # some at both ends
    return images, copy.deepcopy(model).eval()(images).argmax(1)


@pytest.mark.parametrize("name", ["apgd", "pgd", "autoattack"])
@given(
    norm=st.sampled_from(attacks.NORMS),
    eps=st.floats(1e-4, 1),
    shape=st.tuples(st.integers(1, 3), st.integers(6, 9), st.integers(6, 9)),
    classes=st.sampled_from([2, 3, 5]),
    eot=st.integers(1, 2),
)
def test_stays_in_the_ball_and_in_range(name, norm, eps, shape, classes, eot):
    model = network(classes)
    images, labels = correct_batch(model, shape[0], 3, *shape[1:])
    before = images.clone()
    found = BRIEF[name](model, images, labels, eps, norm=norm, eot=eot)
    distances = (found - images).flatten(1).norm(p=2 if norm == "l2" else torch.inf, dim=1)
    assert found.shape == images.shape
    assert distances.max() <= eps + 1e-6
    assert 0 <= found.min() <= found.max() <= 1
    assert torch.equal(images, before)
    assert not found.requires_grad


@pytest.mark.parametrize("name", [*TRANSFER, "tgr"])
@given(
    eps=st.floats(1e-4, 1),
    shape=st.tuples(st.integers(0, 3), st.just(3), st.integers(1, 24), st.integers(1, 24)),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_transfer_attacks_keep_the_budget_range_and_shape(name, eps, shape, dtype, layout):
    model, attack = network(), TRANSFER.get(name, partial(attacks.tgr, steps=2))
    if name == "tgr":
        model = VisionTransformer(shape[2:], 1, num_classes=5, embed_dim=4, depth=1, num_heads=1)
    images, labels = correct_batch(model, *shape)
    images, seen = images.to(dtype, memory_format=layout), set()
    before = images.clone()
    model.register_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].shape[1:]))
    found = attack(model.to(dtype), images, labels, eps)
    assert (found.shape, found.dtype, found.requires_grad) == (shape, dtype, False)
    assert found.is_contiguous(memory_format=layout) or not len(found)
    assert seen <= {shape[1:]}
    assert ((found - images).abs() <= eps + 1e-6).all()
    assert ((found >= 0) & (found <= 1)).all()
    assert torch.equal(images, before)


@pytest.mark.parametrize("name", ["bim", "mim", "vmi", "ti_fgsm", "pi_fgsm"])
def test_a_zero_gradient_leaves_the_image_in_place(name):
    model = network()
    model[0].weight.data.zero_()
    images, labels = correct_batch(model, 2, 3, 8, 8)
    assert torch.equal(TRANSFER[name](model, images, labels, 0.1), images)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("bim", "step_size", -1),
        ("mim", "decay", float("nan")),
        ("vmi", "neighbours", 0),
        ("vmi", "spread", -1),
        ("ti_fgsm", "kernel_size", 4),
        ("ti_fgsm", "diversity", 50),
        ("pi_fgsm", "amplification", -1),
        ("pi_fgsm", "steps", 0),
    ],
)
def test_refuses_an_option_by_name(name, option, value):
    model = network()
    with pytest.raises(ValueError, match=option):
        TRANSFER[name](model, *correct_batch(model, 2, 3, 8, 8), 0.1, **{option: value})


@every_attack
def test_no_budget_changes_nothing(attack):
    model = network()
    images, labels = correct_batch(model, 3, 3, 8, 8)
    assert torch.equal(attack(model, images, labels, 0), images)


@every_attack
def test_leaves_the_model_as_it_was(attack, device):
    model = network().to(device)
    images, labels = correct_batch(model, 4, 3, 8, 8, device=device)
    model[2].eval()
    model[0].weight.grad = torch.ones_like(model[0].weight)
    model[-1].bias.requires_grad_(False)
    before = copy.deepcopy(model)
    with torch.no_grad():
        attack(model, images, labels, 0.001)
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    first, *others = model.parameters()
    assert first.grad.eq(1).all()
    assert all(weight.grad is None for weight in others)
    assert [weight.requires_grad for weight in model.parameters()] == [True] * 5 + [False]


@every_attack
def test_follows_the_callers_generator_and_never_reseeds_it(attack):
    model = network()
    images, labels = correct_batch(model, 4, 3, 8, 8)

    def run(seed):
        torch.manual_seed(seed)
        found = attack(model, images, labels, 0.3)
        assert torch.initial_seed() == seed
        return found, torch.rand(4)

    torch.testing.assert_close(run(1), run(1), rtol=0, atol=0)
    assert not torch.equal(run(1)[1], run(2)[1])


@every_attack
def test_refuses_with_the_reason(attack):
    model = network()
    images, labels = correct_batch(model, 2, 3, 8, 8)
    with pytest.raises(ValueError, match="move the normalisation into the model"):
        attack(model, (images - 0.45) / 0.22, labels, 0.01)
    with pytest.raises(ValueError, match="give 8/255"):
        attack(model, images, labels, 8)
    with pytest.raises(ValueError, match="out of range"):
        attack(model, images, labels, float("nan"))
    with pytest.raises(TypeError, match="float"):
        attack(model, (255 * images).byte(), labels, 0.01)
    with pytest.raises(ValueError, match="labels must be"):
        attack(model, images, labels[:1], 0.01)
    with torch.inference_mode(), pytest.raises(ValueError, match="need gradients"):
        attack(model, images, labels, 0.01)


@pytest.mark.parametrize("name", ["apgd", "pgd"])
def test_seeds_make_an_image_independent_of_its_batch(name):
    model = network().double()
    images = torch.rand(4, 3, 8, 8, dtype=torch.float64)
    labels = model.eval()(images).argmax(1)
    state = torch.get_rng_state()
    whole = BRIEF[name](model, images, labels, 0.5, norm="l2", seeds=[5, 6, 7, 8])
    half = BRIEF[name](model, images[2:], labels[2:], 0.5, norm="l2", seeds=[7, 8])
    torch.testing.assert_close(whole[2:], half)
    assert torch.equal(torch.get_rng_state(), state)


class Watchful(nn.Module):
    """Image i is flat at grey level i / 10, and must come with the fixation (i, i)."""

    def forward(self, images, fixations):
        level = 10 * images.mean((1, 2, 3))
        assert torch.equal(level.round(), fixations[:, 0, 0].expand_as(level))
        # Brighter images take a larger push to fool, so they leave the attack at different times.
        margin = 0.02 * fixations[:, 0, 0] - 0.03 - (level - level.round())
        return torch.stack([margin, *(k * margin - 1 + 1 / (k + 1) for k in (0, 0.1, 0.2, 0.3))], 1)


@pytest.mark.parametrize("name", ["apgd", "pgd", "autoattack"])
def test_each_image_keeps_its_fixations(name):
    index = torch.arange(1.0, 9.0)
    images = (index / 10)[:, None, None, None].expand(8, 3, 6, 6)
    fixations, labels = index[:, None, None].expand(8, 1, 2), torch.zeros(8, dtype=torch.int64)
    found = BRIEF[name](Watchful(), images, labels, 0.01, fixations=fixations)
    assert (Watchful()(found, fixations).argmax(1) == 0).tolist() == [False] * 6 + [True] * 2


def test_loss_is_the_logarithm_of_the_cross_entropy():
    logits, labels = 5 * torch.randn(50, 7, dtype=torch.float64), torch.randint(7, [50])
    expected = nn.functional.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(log_cross_entropy(logits, labels).exp(), expected)


def test_eot_gives_the_gradient_of_the_mean_cross_entropy():
    class Noisy(nn.Linear):
        def forward(self, images):
            return super().forward((images * torch.randn_like(images)).flatten(1))

    model, labels = Noisy(12, 4).double(), torch.tensor([0, 3])
    images = torch.rand(2, 3, 2, 2, dtype=torch.float64, requires_grad=True)
    torch.manual_seed(1)
    response = Target.of(model, images, labels, eot=6).respond(images)
    torch.manual_seed(1)
    losses = [
        nn.functional.cross_entropy(model(images), labels, reduction="none") for _ in range(6)
    ]
    (expected,) = torch.autograd.grad(sum(losses).log().sum(), images)
    torch.testing.assert_close(response.gradient, expected)


@pytest.mark.parametrize("front_end", ["rblur", "rwarp", "grey"])
def test_straight_through_keeps_the_logits_and_skips_the_front_ends_gradient(front_end):
    model = Classifier(ClassifierConfig(tuple("abc"), "wideresnet-10-0.25", 32, front_end)).eval()
    images = torch.rand(2, 3, 32, 32, requires_grad=True)
    logits = attacks.straight_through(model)(images)
    assert torch.equal(logits, model(images))

    views = model.views(images).detach().requires_grad_()
    per_view = model.backbone(model.normalise(views.flatten(0, 1))).unflatten(0, views.shape[:2])
    (at_views,) = torch.autograd.grad(per_view.mean(1)[:, 0].sum(), views)
    torch.testing.assert_close(torch.autograd.grad(logits[:, 0].sum(), images)[0], at_views.sum(1))
    own = torch.autograd.grad(model(images)[:, 0].sum(), images)[0]
    assert not torch.allclose(own, at_views.sum(1))


def test_straight_through_needs_a_front_end():
    with pytest.raises(ValueError, match="no front_end"):
        attacks.straight_through(network())
    plain = Classifier(ClassifierConfig(tuple("abc"), "wideresnet-10-0.25", 32))
    with pytest.raises(ValueError, match="no front_end"):
        attacks.straight_through(plain)
