"""The check must catch planted faults, and the numbers must not be fooled by them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.evaluation_toys import Colours, Rounding, classifier, columns, run
from torch import nn

from fovtransforms.evaluation import IdleOptionWarning, Protocol, report
from fovtransforms.evaluation.masked_gradients import budget_findings
from fovtransforms.transforms import GaussianNoise

APGD = Protocol(attack="apgd", budgets=(0.03,), steps=5)


def kinds(result):
    return {finding.kind for finding in result.findings}


@pytest.fixture(scope="module")
def honest(tinted, tmp_path_factory):
    return run(Colours(), tinted, APGD, tmp_path_factory.mktemp("honest"))


def test_an_honest_model_passes(honest):
    assert not honest.findings
    assert "check found nothing" in report([honest])


def test_straight_through_is_not_named_where_there_is_no_front_end(tinted, tmp_path):
    with pytest.warns(IdleOptionWarning, match="straight_through=True has no effect on Colours"):
        result = run(Colours(), tinted, replace(APGD, straight_through=True), tmp_path)
    assert not result.protocol.straight_through
    assert "straight-through" not in report([result])


def test_straight_through_finds_a_wrapped_front_end_or_refuses(honest, tinted, tmp_path):
    protocol = replace(APGD, straight_through=True)
    wrapped = run(nn.Sequential(Colours(front_end=Rounding())), tinted, protocol, tmp_path)
    assert wrapped.accuracy(0.03) == honest.accuracy(0.03)
    for front in (Rounding(), GaussianNoise(0.1)):
        with pytest.raises(ValueError, match="as its attribute front_end"):
            run(nn.Sequential(front, classifier("none")), tinted, protocol, tmp_path)


def test_a_rounding_front_end_is_caught_and_straight_through_undoes_it(honest, tinted, tmp_path):
    model = Colours(front_end=Rounding())
    masked = run(model, tinted, APGD, tmp_path)
    assert kinds(masked) == {"zero-gradients", "survives-large-eps"}
    assert masked.accuracy(0.03).value > honest.accuracy(0.03).value + 0.3
    assert "Warning (zero-gradients)" in report([masked])

    through = run(model, tinted, replace(APGD, straight_through=True), tmp_path)
    assert not through.findings
    assert through.accuracy(0.03) == honest.accuracy(0.03)

    unchecked = run(model, tinted, replace(APGD, check=False), tmp_path)
    assert not unchecked.findings
    assert "turned off" in report([unchecked])


@pytest.mark.parametrize("attack", ["apgd", "autoattack"])
def test_a_model_without_gradients_is_caught(attack, tinted, tmp_path):
    class Detach(nn.Module):
        def forward(self, images):
            return images.detach()

    protocol = replace(APGD, attack=attack, steps=2, queries=2)
    with pytest.warns(UserWarning, match="attack is blind"):
        result = run(Colours(front_end=Detach()), tinted, protocol, tmp_path)
    assert "zero-gradients" in kinds(result)


def test_logits_times_100_are_caught_and_gain_nothing(honest, tinted, tmp_path):
    result = run(Colours(100 * Colours().scale), tinted, APGD, tmp_path)
    assert kinds(result) == {"saturated"}
    assert columns(result)[0.03]["correct"] == columns(honest)[0.03]["correct"]


@pytest.mark.parametrize("attack", ["apgd", "autoattack"])
def test_fresh_noise_is_caught_and_attacked_with_eot(attack, honest, tinted, tmp_path):
    protocol = replace(APGD, attack=attack, check=attack == "apgd")
    result = run(Colours(front_end=GaussianNoise(0.05)), tinted, protocol, tmp_path)
    assert kinds(result) == {"random"}
    assert result.protocol.eot == 10
    assert result.accuracy(0.03).value == pytest.approx(honest.accuracy(0.03).value, abs=0.05)


def test_a_random_models_lucky_mistakes_are_not_the_attacks(tinted, tmp_path):
    class Erratic(Colours):
        def forward(self, images):
            logits = super().forward(images)
            return torch.where(torch.rand(len(images), 1) < 0.2, logits.roll(1, 1), logits)

    # No image can be broken at this budget, but nearly all would slip once in 25 steps.
    protocol = Protocol(attack="apgd", budgets=(1e-5,), check=False)
    assert run(Erratic(), tinted, protocol, tmp_path).accuracy(1e-5).value > 0.5


def test_accuracy_that_rises_with_the_budget_is_caught(tinted, tmp_path):
    class Detector(nn.Module):
        """Hides its gradient on images that a large random start has made rough."""

        def forward(self, images):
            rough = images.std((2, 3), keepdim=True).mean(1, keepdim=True) > 0.1
            return torch.where(rough, images.detach() + 0 * images, images)

    result = run(
        Colours(front_end=Detector()), tinted, replace(APGD, budgets=(0.03, 0.2)), tmp_path
    )
    assert result.accuracy(0.2).value > result.accuracy(0.03).value
    assert "rises-with-eps" in kinds(result)


@pytest.mark.parametrize(("rise", "random", "found"), [(1, False, 1), (3, True, 0), (20, True, 1)])
def test_a_random_models_rise_must_be_more_than_luck(rise, random, found):
    records = {0.1: {"correct": np.arange(100) < 50}, 0.2: {"correct": np.arange(100) < 50 + rise}}
    assert len(list(budget_findings(records, random))) == found
