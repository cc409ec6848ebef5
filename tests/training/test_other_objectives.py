"""The loop knows nothing about images or classes."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

from fovtransforms import models
from fovtransforms.models.checkpoints import KINDS
from fovtransforms.training import Engine, Objective, Options, train


@dataclass(frozen=True)
class LineConfig:
    inputs: int


class Line(nn.Linear):
    def __init__(self, config):
        super().__init__(config.inputs, 1)
        self.config = config


class SquaredError(Objective):
    def forward(self, x, y):
        return (self.model(x) - y).square().mean()


class Points:
    def __len__(self):
        return 50

    def set_epoch(self, epoch, start_step=0):
        self.steps = range(start_step, len(self))

    def __iter__(self):
        x = torch.tensor([[-1.0], [1.0]])
        return ((x, 3 * x + 1) for _ in self.steps)


def fit(output):
    model = Line(LineConfig(1))
    schedule = torch.optim.lr_scheduler.StepLR(torch.optim.SGD(model.parameters(), 0.1), 50)
    engine = Engine(SquaredError(model), schedule, torch.device("cpu"), Options(tensorboard=False))
    return train(engine, Points(), epochs=2, output=output, settings={"task": "line"})


def test_a_new_kind_of_model_trains_without_validation_and_loads(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "line", (Line, LineConfig))
    assert fit(tmp_path) == {"last": {"epoch": 2, "validation": {}, "test": {}}}
    line = models.load(tmp_path)
    assert [line.weight.item(), line.bias.item()] == pytest.approx([3, 1], abs=1e-3)


def test_a_model_that_cannot_be_saved_is_refused_at_once(tmp_path):
    with pytest.raises(TypeError, match="A Line is not among"):
        fit(tmp_path / "run")
    assert not (tmp_path / "run").exists()
