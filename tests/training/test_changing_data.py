"""A run scores the weights and the data that it has now, and keeps its split."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.training_jobs import assert_same_run, plant, records, train_here, write_images

from fovtransforms import datasets, models
from fovtransforms.datasets import splits as split_rules
from fovtransforms.models.image_records import is_complete
from fovtransforms.training import Classification, Options, fine_tune

STOPPED = Path(__file__).with_name("stopped_0_2_0")
OLD_FLAGS = "--backbone wideresnet-10-0.125 --batch-size 6"


@pytest.fixture
def data(tmp_path):
    """48 training images, so 4 steps an epoch, and 3 once one is deleted."""
    root = write_images(tmp_path / "data", train=12, val=2)
    write_images(tmp_path / "more", seed=1, train=0, val=2).joinpath("val").rename(root / "test")
    return root


def results(run):
    return json.loads((run / "results.json").read_text())


def loss_on(checkpoint, source):
    ((images, labels),) = datasets.make_loader(
        source, batch_size=99, train=False, size=16, workers=0
    )
    loss = torch.nn.functional.cross_entropy(models.load(checkpoint)(images), labels)
    return pytest.approx(loss.item(), rel=1e-4)


def assert_results_are_current(run, data):
    for name, entry in results(run).items():
        assert entry["validation"]["loss"] == loss_on(run / f"{name}.pt", data / "val")
        assert entry["test"]["loss"] == loss_on(run / f"{name}.pt", data / "test")


def names_trained_on(run, data):
    samples = datasets.open_samples(data)
    known = np.isin(samples.fingerprints(), models.load(run).trained_on)
    return {samples.name(id) for id in samples.ids[known]}


def stop_in_step(monkeypatch, step, *job):
    with monkeypatch.context() as patch:
        plant(patch.setattr, "nan loss", step)
        with pytest.raises(SystemExit, match="The loss became nan"):
            train_here(*job)


def test_a_finished_run_takes_more_epochs_on_the_longer_schedule(data, tmp_path, monkeypatch):
    run = tmp_path / "run"
    train_here(data, tmp_path / "long", "--epochs 4")
    train_here(data, run, "--epochs 2")
    stop_in_step(monkeypatch, 2, data, run, "--epochs 4")
    assert not (run / "results.json").exists()

    train_here(data, run, "--epochs 4")
    rates, expected = ([r["lr"] for r in records(f, "train")] for f in (run, tmp_path / "long"))
    assert rates[8:] == expected[8:]
    assert results(run)["last"]["epoch"] == 4
    assert json.loads((run / "settings.json").read_text())["optimisation"]["epochs"] == 4
    assert_results_are_current(run, data)


@pytest.mark.parametrize("part", ["val", "test"])
def test_a_finished_run_scores_held_out_images_that_have_changed(data, tmp_path, part):
    run = tmp_path / "run"
    train_here(data, run)
    before = results(run)
    for name in ("n01440764/0.JPEG", "n01443537/1.JPEG"):
        Image.new("RGB", (40, 40), (len(part) * 50, 0, int(name[-6]) * 255)).save(
            data / part / name
        )
    train_here(data, run)
    assert results(run) != before
    assert_results_are_current(run, data)
    assert (
        results(run)["best"]["validation"]["accuracy"]
        >= results(run)["last"]["validation"]["accuracy"]
    )
    assert len(records(run, "test")) == len({entry["epoch"] for entry in results(run).values()})


def test_a_held_out_image_that_is_also_trained_on_is_not_scored(data, tmp_path, capsys):
    copies = [data / part / "n01440764/copy.JPEG" for part in ("val", "test")]
    for copy in copies:
        shutil.copy(data / "train/n01440764/0.JPEG", copy)
    train_here(data, tmp_path / "run", "--epochs 1")
    assert "1 of the 9 test images are training images too" in capsys.readouterr().err
    for copy in copies:
        copy.unlink()
    assert_results_are_current(tmp_path / "run", data)


def test_a_run_goes_on_past_bad_images_and_resumes_once_they_are_deleted(
    data, tmp_path, monkeypatch
):
    run, bad = tmp_path / "run", [data / part / "n01440764/1.JPEG" for part in ("train", "val")]
    for length, path in enumerate(bad):
        path.write_bytes(path.read_bytes()[: 100 * length])
    with pytest.warns(UserWarning, match=r"1\.JPEG") as warned:
        stop_in_step(monkeypatch, 7, data, run, "--checkpoint-minutes 0")
    assert all(any(str(path) in str(warning.message) for warning in warned) for path in bad)

    for path in bad:
        path.unlink()
    train_here(data, run)
    steps = [(record["step"], record["epoch"]) for record in records(run, "train")]
    assert steps == list(enumerate([1] * 4 + [2] * 3 + [3] * 3, start=1))
    assert_results_are_current(run, data)


def test_an_error_in_validation_loses_no_step(data, tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise OSError("The disk has gone")

    train_here(data, tmp_path / "unbroken", "--ema 0.9")
    with monkeypatch.context() as patch:
        patch.setattr(Classification, "measure", fail)
        with pytest.raises(SystemExit, match="The disk has gone"):
            train_here(data, tmp_path / "run", "--ema 0.9")
    train_here(data, tmp_path / "run", "--ema 0.9")
    assert "at step 4 of 12" in capsys.readouterr().err
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.parametrize("change", ["deleted", "added", "relabelled"])
def test_more_than_a_few_changed_training_images_are_refused(data, tmp_path, change):
    train_here(data, tmp_path / "run", "--epochs 1")
    for index in range(2):
        path = data / f"train/n01440764/{index}.JPEG"
        if change == "deleted":
            path.unlink()
        elif change == "added":
            shutil.copy(path, path.with_stem(f"copy{index}"))
        else:
            path.rename(data / f"train/n01443537/moved{index}.JPEG")
    with pytest.raises(SystemExit, match=r"of this run's 48 training images.*up to 1 of each"):
        train_here(data, tmp_path / "run", "--epochs 2")


@pytest.mark.parametrize("change", ["renamed", "deleted"])
def test_a_run_keeps_its_split_when_the_data_would_draw_another(
    data, tmp_path, monkeypatch, change
):
    photos, run = data / "train", tmp_path / "run"
    flags = "--dataset cifar10" if change == "deleted" else ""
    quota = replace(split_rules._PROTOCOLS["cifar10"], train_quota=9)
    monkeypatch.setitem(split_rules._PROTOCOLS, "cifar10", quota)
    train_here(photos, run, f"{flags} --epochs 1")
    trained = models.load(run).trained_on
    if change == "deleted":
        (photos / min(names_trained_on(run, photos))).unlink()
    else:
        for path in list(photos.glob("*/*")):
            path.rename(path.with_stem(f"photo-{path.stem}"))

    train_here(photos, run, f"{flags} --epochs 2")
    assert torch.equal(models.load(run / "last.pt").trained_on, trained)
    samples = datasets.open_samples(photos)
    held_out = samples.select(~np.isin(samples.fingerprints(), trained))
    assert results(run)["last"]["validation"]["loss"] == loss_on(run / "last.pt", held_out)


def test_a_run_that_0_2_0_left_resumes_on_the_split_that_it_had(tmp_path, monkeypatch):
    """It was killed in its fifth step. The figures are those of 0.2.0's unbroken run."""
    photos, run = (shutil.copytree(STOPPED / name, tmp_path / name) for name in ("photos", "run"))
    stop_in_step(monkeypatch, 3, photos, run, f"{OLD_FLAGS} --checkpoint-minutes 0")
    train_here(photos, run, OLD_FLAGS)

    losses = [0.55395, 0.61744, 0.60513, 0.58058, 0.48534, 0.43077, 0.55497, 0.58071, 0.54047]
    assert [record["loss"] for record in records(run, "train")] == pytest.approx(losses, abs=1e-3)
    scores = {name: (r["epoch"], r["validation"]["loss"]) for name, r in results(run).items()}
    assert scores["last"] == pytest.approx((3, 0.5027), abs=1e-3)
    assert scores["best"] == pytest.approx((1, 0.5460), abs=1e-3)
    every = {f"{name}/{index}.png" for name in ("dark", "light") for index in range(10)}
    assert every - names_trained_on(run, photos) == {"dark/5.png", "light/0.png"}


def test_a_run_of_0_2_0_refuses_other_images(tmp_path):
    photos, run = (shutil.copytree(STOPPED / name, tmp_path / name) for name in ("photos", "run"))
    (photos / "dark/0.png").unlink()
    with pytest.raises(SystemExit, match="on 18 images, and resumes only on exactly those"):
        train_here(photos, run, OLD_FLAGS)


@pytest.mark.parametrize("flags", ["--cutmix 1", "--ema 0.9", "--front-end-options quantize=False"])
def test_a_run_of_0_2_0_does_not_take_on_newer_settings(tmp_path, flags):
    photos, run = (shutil.copytree(STOPPED / name, tmp_path / name) for name in ("photos", "run"))
    with pytest.raises(SystemExit, match=r"other settings: \w+ was (0.0|{}) and is now"):
        train_here(photos, run, f"{OLD_FLAGS} {flags}")


def test_fine_tuning_a_run_of_0_2_0_validates_on_nothing_that_it_saw(tmp_path):
    job = {"options": Options(tensorboard=False), "workers": 0, "epochs": 1}
    found = fine_tune(STOPPED / "photos", tmp_path, pretrained=STOPPED / "run", **job)
    unseen = {"dark/5.png", "light/0.png"} - names_trained_on(tmp_path, STOPPED / "photos")
    assert len(names_trained_on(tmp_path, STOPPED / "photos")) == 20 - len(unseen)
    assert bool(found["last"]["validation"]) == bool(unseen)


def test_fine_tuning_a_run_of_0_2_0_does_not_guess_what_it_saw(tmp_path):
    photos = shutil.copytree(STOPPED / "photos", tmp_path / "photos")
    (photos / "dark/0.png").unlink()
    with pytest.raises(datasets.DataError, match="Divide the data into train/ and val/"):
        fine_tune(photos, tmp_path / "run", pretrained=models.load(STOPPED / "run"))
    job = {"options": Options(tensorboard=False), "workers": 0, "epochs": 1}
    parts = {"train": photos, "val": Path(__file__).with_name("format_1") / "data/val"}
    fine_tune(parts, tmp_path / "run", pretrained=STOPPED / "run", **job)
    assert not is_complete(models.load(tmp_path / "run").trained_on)


def test_one_class_is_no_task(data, tmp_path):
    for folder in sorted((data / "train").iterdir())[1:]:
        shutil.rmtree(folder)
    with pytest.raises(SystemExit, match="one class"):
        train_here(data / "train", tmp_path / "run", "--dataset imagenet")
