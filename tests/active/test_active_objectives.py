import math

import pytest
import torch
from support import plain_loops
from support.active_models import blobs, small_falcon, small_gfnet
from torch.distributions import MultivariateNormal
from torch.nn.functional import cross_entropy

from fovtransforms.training.active import BoxGrowing, FalconSettings, GFNetSettings
from fovtransforms.training.active.falcon import make_schedule
from fovtransforms.training.active.gfnet import make_stage
from fovtransforms.training.active.gfnet_objectives import PatchChoice, Recognition


def rates(schedule, steps):
    found = []
    for _ in range(steps):
        found.append([group["lr"] for group in schedule.optimizer.param_groups])
        schedule.optimizer.step()
        schedule.step()
    return torch.tensor(found, dtype=torch.float64)


def test_falcons_loss_equals_the_plain_loops():
    model, images = small_falcon(), blobs(16, 26, 26)
    corners = torch.randint(12, (16, 2)).double()
    targets = torch.cat([corners, corners + torch.randint(6, 15, (16, 2))], 1)
    small, padding = torch.cat([corners, corners + 1], 1), torch.full_like(targets, torch.nan)
    objective = BoxGrowing(model, steps=4)
    torch.manual_seed(1)
    ours = objective(images, None, torch.stack([small, targets, padding], 1))
    torch.manual_seed(1)
    starts = [values.tolist() for values in objective.draw_starts(targets)]
    rows = zip(images, targets.tolist(), *starts, strict=True)
    torch.testing.assert_close(ours, sum(plain_loops.falcon_loss(model, *r, 4) for r in rows) / 16)


def test_starts_are_uniform_inside_and_outside_or_anywhere_if_none_is():
    objective = BoxGrowing(small_falcon(size=12))
    # The points are at 1.5, 5.5 and 9.5, and one on the border is inside.
    target = torch.tensor([[1.5, 2, 5.5, 6]]).expand(7000, 4)
    inside, outside, astray = objective.draw_starts(target)
    nowhere, _, _ = objective.draw_starts(torch.tensor([[2.0, 2, 3, 3]]).expand(7000, 4))
    assert inside.unique(dim=0).tolist() == [[0, 4, 4, 8], [4, 4, 8, 8]]
    assert len(torch.cat([inside, outside]).unique(dim=0)) == 9
    for draws, choices in ((inside, 2), (outside, 7), (nowhere, 9), (astray, 2)):
        counts = draws.unique(dim=0, return_counts=True)[1].tolist()
        assert counts == pytest.approx([7000 / choices] * choices, rel=0.15)


def test_falcons_rate_falls_tenfold_after_epochs_30_60_and_90():
    schedule = make_schedule(FalconSettings(), small_falcon(), steps_per_epoch=2)
    expected = [1e-2] * 60 + [1e-3] * 60 + [1e-4] * 60 + [1e-5] * 20
    assert rates(schedule, 200)[:, 0].tolist() == pytest.approx(expected)
    assert schedule.optimizer.defaults["momentum"] == 0


@pytest.mark.parametrize(
    ("stage", "parts", "first_rates"),
    [
        ("glance", ["global_encoder"], [0.01]),
        ("random-patches", ["classifier", "global_encoder", "local_encoder"], [0.01, 0.01, 0.1]),
        ("policy", ["policy"], [3e-4]),
        ("fine-tuning", ["classifier", "global_encoder", "local_encoder"], [0.01] * 3),
    ],
)
def test_each_stage_changes_its_own_parts_alone(stage, parts, first_rates):
    model = small_gfnet().float()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    objective, schedule = make_stage(stage, model, GFNetSettings(), steps_per_epoch=2)
    with torch.autocast("cpu", torch.bfloat16):
        objective.train()(blobs(6, 24, 24), torch.arange(6) % 3).backward()
    assert all((weight.grad is not None) == weight.requires_grad for weight in model.parameters())
    found = rates(schedule, 42)
    changed = {k.split(".")[0] for k, v in model.state_dict().items() if not v.equal(before[k])}
    assert sorted(changed) == parts
    decay = 1 if stage == "policy" else (1 + math.cos(math.pi * 20 / 60)) / 2
    assert found[0].tolist() == found[1].tolist() == first_rates
    torch.testing.assert_close(found[41], found[0] * decay)


def test_the_classification_loss_is_the_mean_of_both_heads_over_steps():
    model, images, labels = small_gfnet(), blobs(4, 24, 24), torch.tensor([0, 1, 2, 0])
    objective = Recognition(model, random_patches=True).eval()
    torch.manual_seed(1)
    steps = list(objective.unroll(images))
    encoders = [model.global_encoder] + [model.local_encoder] * 3
    heads = [e.fc(step.maps.mean((2, 3))) for e, step in zip(encoders, steps, strict=True)]
    total = sum(cross_entropy(logits, labels) for logits in heads + [s.logits for s in steps])
    torch.manual_seed(1)
    torch.testing.assert_close(objective(images, labels), total / 4)


def test_ppo_equals_a_replay_of_the_stored_maps():
    model, images, labels = small_gfnet().float(), blobs(5, 24, 24), torch.arange(5) % 3
    objective, policy = PatchChoice(model).train(), model.policy
    torch.manual_seed(1)
    ours = objective(images, labels)
    torch.manual_seed(1)
    with torch.no_grad():
        steps = list(objective.unroll(images))

    p = [step.logits.softmax(1)[range(5), labels] for step in steps]
    returns = torch.stack(
        [sum(0.7 ** (u - t) * (p[u] - p[u - 1]) for u in range(t, 4)) for t in (1, 2, 3)]
    )
    returns = (returns - returns.mean()) / (returns.std() + 1e-5)
    states = policy.state_encoder(torch.stack([step.maps.flatten(1) for step in steps[:-1]]))
    states, _ = torch.nn.GRU.forward(policy.gru, states)
    places, means = (torch.stack([getattr(s, k) for s in steps[1:]]) for k in ("place", "mean"))
    new, old = (
        MultivariateNormal(mean, scale_tril=0.1 * torch.eye(2))
        for mean in (policy.actor(states).sigmoid(), means)
    )
    ratio, values = (
        (new.log_prob(places) - old.log_prob(places)).exp(),
        policy.critic(states)[..., 0],
    )
    advantage = returns - values.detach()
    gain = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    plain = (-gain + 0.5 * (values - returns) ** 2 - 0.01 * new.entropy()).mean()

    torch.testing.assert_close(ours, plain)
    gradients = (torch.autograd.grad(loss, list(policy.parameters())) for loss in (ours, plain))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    assert 0 <= places.min() <= places.max() <= 1
