import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support.training_jobs import (
    COLOURS,
    flags,
    plant,
    records,
    train_apart,
    train_here,
    write_images,
)

from fovtransforms import models
from fovtransforms.cli import train as command
from fovtransforms.datasets import make_loader
from fovtransforms.training import Engine, Options, paper_settings, train_classifier
from fovtransforms.training.run_folder import RunFolder


@pytest.fixture(scope="module")
def finished(four_colours, tmp_path_factory):
    output = tmp_path_factory.mktemp("finished")
    train_here(four_colours, output)
    return output


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_folder_describes_itself(finished, four_colours):
    settings = json.loads((finished / "settings.json").read_text())
    assert settings["fovtransforms_format"] == 1
    assert (settings["optimisation"]["lr"], settings["augmentation"]) == (0.1, "randaugment")
    assert json.loads((finished / "classes.json").read_text()) == list(COLOURS)
    assert [record["step"] for record in records(finished, "train")] == list(range(1, 10))

    model = models.load(finished)
    assert model.classes == tuple(COLOURS)
    ((images, labels),) = make_loader(
        four_colours / "val", batch_size=99, train=False, size=16, workers=0
    )
    loss = torch.nn.functional.cross_entropy(model(images / 255), labels).item()
    last = json.loads((finished / "results.json").read_text())["last"]
    assert last["validation"]["loss"] == pytest.approx(loss, rel=1e-4)


def test_the_best_epoch_is_kept_and_tested(four_colours, tmp_path, monkeypatch):
    accuracies, weights = iter([0.2, 0.9, 0.5, 0.0, 0.0]), []

    def score(engine, batches):
        weights.append(engine.model.backbone.head.weight.clone())
        return {"accuracy": next(accuracies)}

    monkeypatch.setattr(Engine, "score", score)
    train_here(four_colours, tmp_path, "--dataset imagenet")
    _, second, third, last_tested, best_tested = weights
    assert not torch.equal(second, third)
    assert torch.equal(last_tested, third)
    assert torch.equal(best_tested, second)
    assert torch.equal(models.load(tmp_path).backbone.head.weight, second)
    assert torch.equal(models.load(tmp_path / "last.pt").backbone.head.weight, third)
    assert json.loads((tmp_path / "results.json").read_text())["best"]["epoch"] == 2


def test_progress_reaches_the_terminal_and_tensorboard(four_colours, tmp_path, capsys):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    command.main(argv=[f for f in flags(four_colours, tmp_path) if f != "--no-tensorboard"])
    assert "images/s  0:00:00 left" in capsys.readouterr().err
    board = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    losses = [record["loss"] for record in records(tmp_path, "train")]
    assert [event.value for event in board.Scalars("train/loss")] == pytest.approx(losses)
    assert [event.step for event in board.Scalars("validation/accuracy")] == [3, 6, 9]


def test_a_finished_run_is_left_as_it_is_even_if_its_data_has_moved(run, four_colours, tmp_path):
    before = contents(run)
    train_here(shutil.copytree(four_colours, tmp_path / "moved"), run, "--log-every 2")
    after = contents(run)
    assert all(after[name] == before[name] for name in ("last.pt", "log.jsonl", "results.json"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--lr 0.05", "lr was 0.1 and is now 0.05"),
        ("--epochs 2 --seed 1", "epochs was 3 and is now 2; seed was 0 and is now 1"),
        ("--method rwarp", "front_end was 'rblur' and is now 'rwarp'"),
        ("--backbone mixer-1-8", "backbone was 'wideresnet-10-0.25'"),
    ],
)
def test_other_settings_are_refused_by_name(run, four_colours, change, message):
    before = contents(run)
    with pytest.raises(SystemExit, match=message):
        train_here(four_colours, run, change)
    assert contents(run) == before


def test_other_images_or_classes_are_refused(run, tmp_path):
    data = write_images(tmp_path / "other", seed=1)
    with pytest.raises(SystemExit, match=r"of this run's \d+ training images are gone or changed"):
        train_here(data, run)
    for part in ("train", "val"):
        (data / part / "n01491361").rename(data / part / "night")
    with pytest.raises(SystemExit, match=r"without \['n01491361'\], with \['night'\]"):
        train_here(data, run)


def test_nothing_that_cannot_be_resumed_is_overwritten(run, four_colours, tmp_path):
    (run / "last.pt").write_bytes((run / "last.pt").read_bytes()[:1000])
    with pytest.raises(SystemExit, match=r"last\.pt is damaged"):
        train_here(four_colours, run)
    (run / "last.pt").unlink()
    with pytest.raises(SystemExit, match=r"holds results\.json but no last\.pt"):
        train_here(four_colours, run)
    (tmp_path / "settings.json").write_text("someone else's")
    with pytest.raises(SystemExit, match=r"holds settings\.json"):
        train_here(four_colours, tmp_path)


def test_two_jobs_cannot_share_a_folder(four_colours, tmp_path):
    first = RunFolder(tmp_path / "run", {})
    first.claim()
    ((code, errors),) = train_apart(flags(four_colours, tmp_path / "run"))
    first.release()
    assert code == 1
    assert "Another job is training" in errors
    train_here(four_colours, tmp_path / "run")  # the first left no checkpoint, so it has no claim


@pytest.mark.parametrize(
    ("fault", "message"),
    [("nan loss", "The loss became nan"), ("infinite gradient", "weights stopped being finite")],
)
def test_divergence_stops_the_job_and_spares_the_checkpoint(
    four_colours, tmp_path, monkeypatch, fault, message
):
    plant(monkeypatch.setattr, fault, 5)
    with pytest.raises(SystemExit, match=f"{message} by step 5.*last.pt keeps step 4"):
        train_here(four_colours, tmp_path, "--checkpoint-minutes 0")
    assert models.load(tmp_path / "last.pt")(torch.rand(1, 3, 16, 16)).isfinite().all()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--epochs 0", "epochs must be"),
        ("--accumulate 0", "accumulate must be"),
        ("--method adversarial --eps 8", "such as 8/255"),
        ("--data nowhere", "nowhere"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(four_colours, tmp_path, more, message):
    with pytest.raises(SystemExit, match=message):
        train_here(four_colours, tmp_path / "run", more)
    assert not (tmp_path / "run").exists()


def test_a_run_stored_in_format_1_still_loads_and_resumes(tmp_path):
    stored = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "stored")
    model = models.load(stored / "run")
    ramp = torch.linspace(0, 1, 3 * 16 * 16).view(1, 3, 16, 16)
    assert model.classes == ("dark", "light")
    assert model(ramp)[0].tolist() == pytest.approx([-0.084, 0.0115], abs=2e-4)

    train_here(stored / "data", stored / "run", "--backbone wideresnet-10-0.125 --batch-size 2")
    assert [record["step"] for record in records(stored / "run", "start")] == [0, 2]
    assert [record["step"] for record in records(stored / "run", "train")] == list(range(1, 7))


def test_settings_from_a_numpy_sweep_give_a_run_that_opens(four_colours, tmp_path):
    swept = {"lr": np.logspace(-2, -1, 2)[1], "noise_std": np.float32(0.25), "seed": np.int64(1)}
    small = {"backbone": "wideresnet-10-0.25", "size": np.int64(16), "epochs": np.int64(1)}
    job = paper_settings("folder", "rblur", **swept, **small), four_colours, tmp_path
    first, again = (train_classifier(*job, Options(tensorboard=False), workers=0) for _ in range(2))
    assert first == again
    assert models.load(tmp_path).config.noise_std == 0.25


def test_an_imagenet_that_is_half_unpacked_is_refused(four_colours, tmp_path):
    data = shutil.copytree(four_colours, tmp_path / "data")
    shutil.rmtree(data / "train/n01484850")
    with pytest.raises(SystemExit, match=r"no images of 1 of the classes .*n01484850"):
        train_here(data, tmp_path / "run", "--dataset imagenet")
