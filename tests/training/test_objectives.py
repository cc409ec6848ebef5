"""CutMix and PGD training, against their definitions."""

import pytest
import torch
from torch import nn

from fovtransforms.training import Classification, paper_settings


def watched_linear_model():
    model, seen = nn.Sequential(nn.Flatten(), nn.Linear(3 * 12 * 20, 3)), []
    model.register_forward_hook(lambda _, inputs, logits: seen.append((inputs[0], logits)))
    return model, seen


@pytest.mark.parametrize("seed", range(4))
def test_cutmix_weighs_each_label_by_the_area_that_shows_it(seed):
    torch.manual_seed(seed)
    (model, seen), labels = watched_linear_model(), torch.arange(3)
    images = labels.float().view(3, 1, 1, 1).repeat(1, 3, 12, 20)
    loss = Classification(model, cutmix=1.0)(images, labels)

    [(mixed, logits)] = seen
    pasted = mixed[0, 0] != 0
    assert pasted.any()
    assert torch.equal(pasted, pasted.any(1, True) & pasted.any(0, True))  # one box
    areas = nn.functional.one_hot(mixed.flatten(1).long(), 3).float().mean(1)
    torch.testing.assert_close(loss, nn.functional.cross_entropy(logits, areas))
    assert (images == labels.view(3, 1, 1, 1)).all()


def test_several_attack_steps_reach_the_corner_that_is_worst_for_a_linear_model():
    model, seen = watched_linear_model()
    model[1] = nn.Linear(3 * 12 * 20, 2)
    images, labels = torch.full([1, 3, 12, 20], 0.5), torch.tensor([0])
    Classification(model, eps=0.01, attack_steps=4)(images, labels)
    worst = 0.5 + 0.01 * (model[1].weight[1] - model[1].weight[0]).sign()
    torch.testing.assert_close(seen[-1][0].flatten(), worst)
    assert model.training


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"mixup": 0.2, "cutmix": 1.0}, "not both"), ({"attack_steps": 3}, "without eps")],
)
def test_options_that_cannot_act_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        paper_settings("imagenet", "plain", **changes)
