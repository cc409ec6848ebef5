"""A run knows a front end or backbone that was passed as a module by its settings."""

from dataclasses import dataclass
from functools import partial

import pytest
import timm
import torch
from torch import nn

from fovtransforms import RBlur
from fovtransforms.models import Classifier, ClassifierConfig
from fovtransforms.training import Options, TrainingError, fine_tune
from fovtransforms.training.given_modules import given_settings


@dataclass
class Knobs:
    gain: float = 1.0


class Posterise(nn.Module):
    def __init__(self, levels=4, extra=None):
        super().__init__()
        self._levels, self.extra, self.limit = levels, extra, float("nan")
        self.calls, self.log, self.device = 0, [], f"cuda:{torch.randint(99, ())}"
        self.pattern = torch.rand(3)

    def forward(self, images):
        self.calls += 1
        self.log.append(len(images))
        return (images * self._levels).round() / self._levels


def network(dropout=0.1, *more):
    return nn.Sequential(nn.Flatten(), nn.Dropout(dropout), nn.Linear(3 * 8 * 8, 4), *more)


def test_a_run_resumes_with_like_modules_and_refuses_others(four_colours, tmp_path):
    def run(front_end, backbone):
        job = {"options": Options(tensorboard=False), "workers": 0, "device": "cpu"}
        parts = {"front_end": front_end, "backbone": backbone}
        return fine_tune(four_colours, tmp_path, size=8, epochs=1, **parts, **job)

    used = Posterise(), network()
    assert run(*used) == run(*used) == run(Posterise(), network())
    for parts, message in [
        ((Posterise(8), network()), "front_end._levels was 4 and is now 8"),
        ((Posterise(), network(0.2)), "backbone.1.p was 0.1 and is now 0.2"),
        ((Posterise(), network(0.1, nn.ReLU())), "backbone.3: ReLU"),
    ]:
        with pytest.raises(TrainingError, match=message):
            run(*parts)


@pytest.mark.parametrize(
    ("first", "then"), [([], [1]), ({}, {"a": 1}), ({"a": 1}, {"a": 1, "b": 2}), ({1}, {2})]
)
def test_a_run_refuses_an_option_that_it_did_not_have(four_colours, tmp_path, first, then):
    job = {"options": Options(tensorboard=False), "workers": 0, "device": "cpu"}
    run = partial(fine_tune, four_colours, tmp_path, size=8, epochs=1, backbone=network(), **job)
    assert run(front_end=Posterise(4, first)) == run(front_end=Posterise(4, first))
    with pytest.raises(TrainingError, match=r"front_end\.extra differ"):
        run(front_end=Posterise(4, then))


def settings(**parts):
    return given_settings(Classifier(ClassifierConfig("abcd", "wideresnet-10-0.25", 32), **parts))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (None, 0.5),
        ([1, 2], [1, 3]),
        ({"a": (1,)}, {"a": (2,)}),
        (Knobs(), Knobs(2.0)),
        (torch.relu, torch.tanh),
        (partial(torch.clamp, max=1), partial(torch.clamp, max=2)),
    ],
)
def test_an_argument_is_noticed_in_any_usual_form(one, other):
    first, again, second = (settings(front_end=Posterise(4, x)) for x in (one, one, other))
    assert first == again != second


def test_the_modules_of_libraries_are_known_by_their_arguments_and_not_by_use():
    def parts(beta=0.05, drop_rate=0.0):
        backbone = timm.create_model("test_resnet", num_classes=4, drop_rate=drop_rate)
        return {"front_end": RBlur(beta=beta), "backbone": backbone}

    used = parts()
    used["backbone"](used["front_end"](torch.rand(2, 3, 32, 32)))
    assert settings(**used) == settings(**parts())
    assert settings(**parts(beta=0.1)) != settings(**used) != settings(**parts(drop_rate=0.1))
    assert settings() == {}
