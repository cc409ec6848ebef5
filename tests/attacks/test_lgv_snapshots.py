"""LGV's order of models, and the folders that they come from."""

import weakref

import pytest
import timm
import torch
import torchvision
from torch import nn

from fovtransforms import attacks, models

TINY = "test_resnet.r160_in1k"


def classifier(backbone="wideresnet-10-0.25"):
    return models.Classifier(models.ClassifierConfig(tuple("abc"), backbone, 16)).eval()


@pytest.fixture
def batch():
    return torch.rand(2, 3, 16, 16), torch.tensor([0, 2])


@pytest.fixture
def saved(tmp_path):
    originals = [classifier() for _ in range(4)]
    for number, model in enumerate(originals):
        models.save(model, tmp_path / f"{number}.pt")
    return originals


def test_shuffles_once_and_then_goes_round(batch):
    members, order = [nn.Sequential(nn.Flatten(), nn.Linear(768, 3)) for _ in range(6)], []
    for member in members:
        member.register_forward_hook(lambda called, *_: order.append(members.index(called)))
    attacks.lgv(nn.ModuleList(members), *batch, steps=14)
    assert sorted(order[:6]) == list(range(6)) != order[:6]
    assert order == (3 * order[:6])[:14]


def test_refuses_with_the_reason(batch):
    with pytest.raises(TypeError, match="list of models"):
        attacks.lgv(nn.Sequential(classifier()), *batch)
    with pytest.raises(ValueError, match="there are 0"):
        attacks.lgv([], *batch)
    with pytest.raises(ValueError, match="base must be"):
        attacks.lgv([classifier()], *batch, base="mim")


def test_a_folder_gives_the_attack_of_the_models_in_it(saved, batch, tmp_path):
    (tmp_path / "._0.pt").write_bytes(b"left by macOS")
    state = torch.get_rng_state()
    snapshots = attacks.load_snapshots(tmp_path)
    assert torch.equal(torch.get_rng_state(), state)
    for ours, theirs in ((snapshots, saved), (list(snapshots), saved), (snapshots[1:], saved[1:])):
        found = [
            attacks.lgv(members, *batch, steps=3, per_step=2, shuffle=False)
            for members in (ours, theirs)
        ]
        assert torch.equal(*found)


def test_an_attack_holds_one_steps_snapshots(saved, batch, tmp_path):
    snapshots, alive, counts = attacks.load_snapshots(tmp_path), [], []

    def count(model, _):
        alive.append(weakref.ref(next(model.parameters())))
        counts.append(sum(weight() is not None for weight in alive))

    snapshots.first.register_forward_pre_hook(count)  # which every snapshot copies
    attacks.lgv(snapshots, *batch, steps=5)
    assert counts == [1] * 5


@pytest.mark.parametrize(
    ("backbone", "build"),
    [
        (TINY, lambda: timm.create_model(TINY)),
        pytest.param("resnet50.tv_in1k", torchvision.models.resnet50, marks=pytest.mark.slow),
    ],
)
def test_reads_the_published_layout(backbone, build, batch, tmp_path):
    networks, stated = [build().eval(), build().eval()], timm.get_pretrained_cfg(backbone)
    torch.save({"state_dict": networks[0].state_dict()}, tmp_path / "iter-00000.pt")
    parallel = {f"module.{name}": value for name, value in networks[1].state_dict().items()}
    old_format = {"_use_new_zipfile_serialization": False}
    torch.save({"state_dict": parallel}, tmp_path / "iter-00001.pt", **old_format)
    normalised = torchvision.transforms.Normalize(stated.mean, stated.std)(batch[0])
    snapshots = attacks.load_snapshots(tmp_path, backbone=backbone)
    for snapshot, network in zip(snapshots, networks, strict=True):
        torch.testing.assert_close(snapshot(batch[0]), network(normalised), rtol=1e-3, atol=1e-3)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


def test_names_the_file_that_it_cannot_use(saved, tmp_path):
    (tmp_path / "1.pt").write_bytes((tmp_path / "1.pt").read_bytes()[:999])
    models.save(classifier("wideresnet-10-0.5"), tmp_path / "2.pt")
    torch.save({"state_dict": Touches(tmp_path / "ran")}, tmp_path / "3.pt")
    torch.save(saved[0].state_dict(), tmp_path / "4.pt")
    snapshots = attacks.load_snapshots(tmp_path)
    for number, reason in enumerate(["damaged", "architecture", "more than", "state_dict"], 1):
        with pytest.raises(ValueError, match=f"{number}.pt .*{reason}"):
            snapshots[number]
    assert not (tmp_path / "ran").exists()


def test_a_runs_checkpoints_are_not_snapshots(tmp_path):
    models.save(classifier(), tmp_path / "last.pt")
    with pytest.raises(FileNotFoundError, match="collect_lgv"):
        attacks.load_snapshots(tmp_path)
