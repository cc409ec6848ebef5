"""Files as other people's training scripts write them."""

import argparse
import collections
import enum
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from fovtransforms.models.weights.files import read_weights
from fovtransforms.models.weights.foreign import read_state_dict

FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "before torch 1.6"])


class Schedule:
    """As torch 1's OneCycleLR, which holds a method of its own: a cycle, for pickle."""

    def __init__(self):
        self.anneal_func = self.curve

    def curve(self): ...


class Layer(nn.Linear):
    class Settings: ...

    def __init__(self):
        super().__init__(2, 2)
        self.settings = Layer.Settings()


class Stage(enum.Enum):
    FIT = "fit"


class Entries(dict):
    """As Lightning's AttributeDict."""


def weights():
    whole = torch.randn(6, 5)
    return collections.OrderedDict(
        part=whole[2:, 1:4].T,
        whole=whole,
        parameter=nn.Parameter(torch.randn(3)),
        count=torch.tensor(7),
        half=torch.randn(3).bfloat16(),
        mask=torch.tensor([True, False]),
        empty=torch.empty(0, 2),
    )


def write(path, contents, zipped, protocol=2):
    torch.save(contents, path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    return path


@FORMATS
@pytest.mark.parametrize("protocol", [2, 4])
def test_objects_beside_the_weights_are_skipped_and_never_run(zipped, protocol, tmp_path):
    class Copies:
        def __reduce__(self):
            return shutil.copyfile, (__file__, str(tmp_path / "copied"))

    others = {
        "lr_schedulers": [dict(vars(Schedule()))],
        "callbacks": {Schedule: {"best": torch.tensor(0.5), "folder": Path("runs")}},
        "args": argparse.Namespace(stage=Stage.FIT, seen={1, 2}, last=collections.deque([1])),
        "history": [np.arange(3.0), np.float32(1), collections.defaultdict(list, a=[1]), b"\xff"],
        "criterion": Layer(),
        "trap": Copies(),
    }
    expected = weights()
    path = write(tmp_path / "w.ckpt", Entries(others, state_dict=expected), zipped, protocol)
    torch.testing.assert_close(read_state_dict(path), expected, atol=0, rtol=0)
    assert not (tmp_path / "copied").exists()


@FORMATS
@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: {"model": module}])
def test_a_whole_module_is_called_that(wrap, zipped, tmp_path):
    with pytest.raises(ValueError, match="whole pickled module"):
        read_state_dict(write(tmp_path / "w.pt", wrap(nn.Sequential(Layer())), zipped))


@FORMATS
@pytest.mark.parametrize("kept", [0.1, 0.5, 0.99])
def test_a_cut_file_is_damaged(kept, zipped, tmp_path):
    contents = {"schedule": Schedule(), "state_dict": {"weight": torch.ones(1000)}}
    path = write(tmp_path / "w.pt", contents, zipped)
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(ValueError, match="damaged"):
        read_state_dict(path)


def test_a_scripted_module_is_not_opened(tmp_path):
    torch.jit.script(nn.Linear(2, 2)).save(tmp_path / "w.pt")
    with pytest.raises(ValueError, match="TorchScript"):
        read_state_dict(tmp_path / "w.pt")


def test_what_is_no_fault_of_the_file_is_not_called_damage(tmp_path, monkeypatch):
    def load(*_, **__):
        raise torch.AcceleratorError("CUDA error: an illegal memory access")

    path = write(tmp_path / "w.pt", weights(), zipped=True)
    monkeypatch.setattr(torch, "load", load)
    with pytest.raises(torch.AcceleratorError):
        read_weights(path)
