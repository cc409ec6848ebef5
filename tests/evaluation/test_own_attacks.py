from dataclasses import replace

import pytest
import torch
from support.evaluation_toys import Colours, classifier, run
from torch import nn

from fovtransforms.evaluation import Protocol, load_results, report


def fgsm(model, images, labels, eps):
    images.requires_grad_()
    nn.functional.cross_entropy(model(images), labels).backward()
    return (images + eps * images.grad.sign()).clamp(0, 1)


def test_a_users_attack_finds_the_true_accuracy(tinted, tmp_path, device):
    protocol = Protocol(attack=fgsm, budgets=(0.01, 0.03), check=False)
    mine = run(Colours(), tinted, protocol, tmp_path, device=device)
    apgd = run(Colours(), tinted, replace(protocol, attack="apgd"), tmp_path, device=device)
    for eps in protocol.budgets:
        assert mine.accuracy(eps) == apgd.accuracy(eps)
        assert mine.attacked[eps]["distance"].max() == pytest.approx(eps, abs=1e-6)
    stored = load_results(tmp_path)
    assert "function fgsm" in report(stored)
    with pytest.raises(ValueError, match="by its function"):
        run(Colours(), tinted, mine.protocol, tmp_path)


def test_a_weak_attack_is_doubted(tinted, tmp_path):
    result = run(Colours(), tinted, Protocol(attack=lambda *a: a[1], budgets=(0.03,)), tmp_path)
    assert [finding.kind for finding in result.findings] == ["survives-large-eps"]


@pytest.mark.parametrize(
    ("norm", "cheat", "reason"),
    [
        ("linf", lambda images, eps: images + 1.01 * eps, "by 0.0101 in linf, over the budget"),
        ("linf", lambda images, eps: images.add_(2 * eps), "over the budget"),
        ("l2", lambda images, eps: images + eps, "in l2, over the budget"),
        ("linf", lambda images, eps: images - 1, r"in \[0, 1\]"),
        ("linf", lambda images, eps: images * torch.nan, r"in \[0, 1\]"),
        ("linf", lambda images, eps: images[:1], "must return images"),
        ("linf", lambda images, eps: (images, images), "not a tuple"),
    ],
)
def test_it_is_held_to_the_budget(norm, cheat, reason, tinted, tmp_path):
    def attack(model, images, labels, eps):
        return cheat(images, eps)

    with pytest.raises(ValueError, match=reason):
        run(
            Colours(),
            tinted,
            Protocol(attack=attack, norm=norm, budgets=(0.01,), check=False),
            tmp_path,
        )
    assert not load_results(tmp_path)


def test_it_cannot_change_the_labels_or_the_mode(tinted, tmp_path):
    def meddle(model, images, labels, eps):
        model.train()(images)
        labels.zero_()
        return images

    protocol = Protocol(attack=meddle, budgets=(0.01,), check=False)
    result = run(classifier(noise_std=0.3), tinted, protocol, tmp_path)
    assert result.attacked[0.01]["prediction"].tolist() == result.records["prediction"].tolist()
