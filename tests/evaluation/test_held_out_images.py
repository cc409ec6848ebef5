"""A model's training images are scored only on request, and are then marked."""

import shutil
from pathlib import Path

import pytest
import torch
from support.evaluation_toys import Colours, classifier, run

from fovtransforms import models
from fovtransforms.cli.evaluate import main
from fovtransforms.datasets import DataError, open_samples
from fovtransforms.evaluation import Protocol, evaluate_transfer, load_results, write_report

MARK = "ON TRAINING IMAGES"
PGD = {"attack": "pgd", "budgets": (0.01,), "steps": 1, "check": False}


def trained_on(samples, model=None):
    model = model or classifier("none")
    model.trained_on = torch.from_numpy(samples.fingerprints())
    return model


def test_training_images_are_left_out_however_they_are_named(tinted, tinted_folder, tmp_path):
    model = trained_on(tinted.select(tinted.ids % 8 < 6))
    data = shutil.copytree(tinted_folder, tmp_path / "test")
    (data / "red/0.png").rename(data / "red/new.png")
    for wrapped in (model, torch.nn.Sequential(model)):
        result = run(wrapped, data, Protocol(), tmp_path)
        names = {Path(open_samples(data).name(id)).name for id in result.records["id"]}
        assert (result.data["images"], names) == (6, {"6.png", "7.png"})
        assert result.notes == ("18 of 24 images were used in training, and are left out",)


def test_only_training_images_are_refused(tinted, tmp_path):
    with pytest.raises(DataError, match=r"All 24 images .* --training-images"):
        run(trained_on(tinted), tinted, Protocol(), tmp_path)


def test_a_request_for_them_is_marked_in_every_table(tinted, tmp_path):
    seen, unseen = trained_on(tinted.spread(2)), trained_on(tinted.select(slice(0)))
    protocol = Protocol(training_images=True, **PGD)
    results = [run(seen, tinted, protocol, tmp_path, name="seen")]
    assert results[0].data["images"] == 24
    assert not run(unseen, tinted, protocol, tmp_path).protocol.training_images
    results += evaluate_transfer(
        Colours(), {"seen": seen}, tinted, protocol, tmp_path, workers=0, progress=False
    ).values()
    text = write_report(results, tmp_path).read_text(encoding="utf-8")
    assert all(MARK in line for line in text.splitlines() if "`seen`" in line)
    for kind in ("md", "csv", "tex"):
        assert MARK in (tmp_path / f"accuracy.{kind}").read_text(encoding="utf-8")


def test_a_train_folder_is_marked_for_a_model_with_no_record(tinted_folder, tmp_path):
    data = shutil.copytree(tinted_folder, tmp_path / "data/train")
    assert run(Colours(), data, Protocol(), tmp_path).protocol.training_images
    with pytest.raises(DataError):
        run(Colours(), data.parent, Protocol(), tmp_path)


def test_the_command_compares_models_on_what_none_has_seen(tinted, tinted_folder, tmp_path, capsys):
    for name, first in (("a", 0), ("b", 3)):
        chosen = (first <= tinted.ids % 8) & (tinted.ids % 8 < first + 3)
        models.save(trained_on(tinted.select(chosen)), tmp_path / name)
    flags = "--names one two --attack none --images 3 --workers 0 --device cpu"
    paths = [tmp_path / "a", tmp_path / "b", "--data", tinted_folder, "--output", tmp_path / "out"]
    main(argv=[*map(str, paths), *flags.split()])
    results = {
        result.model["name"]: result.records["id"] for result in load_results(tmp_path / "out")
    }
    assert results["one"].tolist() == results["two"].tolist()
    assert len(results["one"]) == 3
    assert (results["one"] % 8 >= 6).all()
    assert "18 of 24 images were used in training" in capsys.readouterr().err
