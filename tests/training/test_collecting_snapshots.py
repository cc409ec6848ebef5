import subprocess
from dataclasses import replace

import pytest
import torch
from support.training_jobs import COLOURS, records, torchrun

from fovtransforms import attacks, datasets, models
from fovtransforms.training import Classification, Options, TrainingError, snapshots

# 40 training images, so 5 steps an epoch, and snapshots after steps 2, 5, 7 and 10.
SMALL = snapshots.LGVSettings("folder", epochs=2, per_epoch=2, batch_size=8)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    path = tmp_path_factory.mktemp("start") / "model.pt"
    classes = tuple(reversed(COLOURS))  # not the folders' order
    models.save(models.Classifier(models.ClassifierConfig(classes, "wideresnet-10-0.25", 16)), path)
    return path


@pytest.fixture
def collect(four_colours, start):
    def run(output, **changes):
        options = Options(checkpoint_minutes=0, tensorboard=False)
        settings = replace(SMALL, **changes)
        snapshots.collect_lgv(
            four_colours, output, start, settings, options, device="cpu", workers=0
        )
        return [model.state_dict() for model in attacks.load_snapshots(output)]

    return run


def test_snapshots_are_points_on_one_path_of_plain_sgd(collect, four_colours, start, tmp_path):
    model, expected = models.load(start).train().to(memory_format=torch.channels_last), []
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)
    options = {"size": 16, "workers": 0, "augmentation": "resized-crop", "classes": model.classes}
    loader = datasets.make_loader(four_colours / "train", batch_size=8, train=True, **options)
    for epoch in range(2):
        loader.set_epoch(epoch)
        for step, (images, labels) in enumerate(loader, start=1):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimiser.step()
            if step in (2, 5):
                expected.append({name: value.clone() for name, value in model.state_dict().items()})
    torch.testing.assert_close(collect(tmp_path), expected)


@pytest.mark.parametrize(
    ("owner", "name", "call"), [(snapshots, "save", 2), (Classification, "forward", 8)]
)
def test_a_stopped_job_resumes_to_the_same_snapshots(collect, tmp_path, owner, name, call):
    original, calls = getattr(owner, name), []

    def stopping(*arguments):
        calls.append(None)
        if len(calls) == call:
            raise KeyboardInterrupt
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, stopping)
        with pytest.raises(KeyboardInterrupt):
            collect(tmp_path / "broken")
    resumed = collect(tmp_path / "broken")
    assert records(tmp_path / "broken", "start")[-1]["step"] in (4, 7)
    torch.testing.assert_close(resumed, collect(tmp_path / "whole"), rtol=0, atol=0)


def test_refuses_and_keeps_what_is_there(collect, tmp_path):
    with pytest.raises(ValueError, match="5 steps cannot give 6"):
        collect(tmp_path, per_epoch=6)
    (tmp_path / "snapshots").mkdir()
    (tmp_path / "snapshots" / "snapshot-1.pt").write_text("precious")
    with pytest.raises(TrainingError, match="holds other snapshots"):
        collect(tmp_path)
    assert (tmp_path / "snapshots" / "snapshot-1.pt").read_text() == "precious"


@pytest.mark.slow
def test_the_recipe_runs_on_two_ranks(four_colours, start, tmp_path):
    paths = ["--data", str(four_colours), "--output", str(tmp_path), "--classifier", str(start)]
    flags = "--dataset folder --epochs 3 --batch-size 8 --workers 0 --device cpu --no-tensorboard"
    flags += " --per-epoch 4 --lr 0.01 --weight-decay 0 --augmentation none --seed 1"
    subprocess.run(torchrun("collect_lgv.py", [*paths, *flags.split()]), check=True, timeout=300)
    collected = attacks.load_snapshots(tmp_path)
    assert len(collected) == 12
    last = models.load(tmp_path / "last.pt").state_dict()
    torch.testing.assert_close(collected[-1].state_dict(), last, rtol=0, atol=0)


def test_validation_has_the_crop_of_the_model(four_colours, tmp_path):
    crop = {"preset": "margin", "crop_ratio": 0.5, "interpolation": "bicubic"}
    config = models.ClassifierConfig(COLOURS, "wideresnet-10-0.25", 16, **crop)
    models.save(models.Classifier(config), start := tmp_path / "start.pt")
    job = replace(SMALL, epochs=1), Options(tensorboard=False)
    found = snapshots.collect_lgv(
        four_colours, tmp_path / "run", start, *job, device="cpu", workers=0
    )

    held_out = datasets.load_splits("folder", four_colours).validation
    options = {"size": 16, "workers": 0, "classes": COLOURS, **crop}
    [(images, labels)] = datasets.make_loader(held_out, batch_size=99, train=False, **options)
    loss = torch.nn.functional.cross_entropy(models.load(tmp_path / "run")(images), labels)
    assert found["last"]["validation"]["loss"] == pytest.approx(loss.item(), rel=1e-4)
