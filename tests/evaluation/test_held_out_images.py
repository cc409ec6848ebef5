"""A model's training images are scored only on request, and are then marked."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support.evaluation_toys import SIDE, Colours, classifier, run

from fovtransforms import PatchShuffle, models
from fovtransforms.cli.evaluate import main
from fovtransforms.datasets import DataError, distort, load_splits, make_loader, open_samples, pack
from fovtransforms.evaluation import Protocol, evaluate_transfer, load_results, report, write_report

OLD = Path(__file__).parents[1] / "training/stopped_0_2_0"
DOUBT = "Nothing shows that the images were held out"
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


def test_a_train_folder_that_a_record_does_not_know_is_marked(tinted, tinted_folder, tmp_path):
    data = shutil.copytree(tinted_folder, tmp_path / "train")
    resaved = trained_on(tinted, Colours())
    resaved.trained_on += 1
    assert run(resaved, data, Protocol(), tmp_path).protocol.training_images
    rest = run(trained_on(tinted.spread(20), Colours()), data, Protocol(), tmp_path)
    assert (rest.data["images"], rest.protocol.training_images) == (4, False)


@pytest.mark.parametrize("form", ["packed", "distorted", "corrupted", "in a FALcon", "parallel"])
def test_they_are_known_in_every_form(form, tinted, tinted_folder, tmp_path):
    model, data, protocol = trained_on(tinted.select(tinted.ids > 2)), tinted, Protocol()
    if form == "packed":
        pytest.importorskip("webdataset")
        pack(tinted_folder, data := tmp_path / "packed", workers=0, progress=False)
    elif form == "distorted":
        data = distort(tinted, PatchShuffle(2), size=SIDE)
    elif form == "corrupted":
        pytest.importorskip("imagecorruptions")
        protocol = Protocol(corruption="contrast", severity=1)
    elif form == "in a FALcon":
        model = models.Falcon(model, layers="4,M", width=8, size=40, glimpse_size=16)
    else:
        model = trained_on(tinted.select(tinted.ids > 2), torch.nn.DataParallel(Colours()))
    assert run(model, data, protocol, tmp_path).records["id"].tolist() == [0, 1, 2]


def test_a_loader_with_training_images_is_refused_or_marked(tinted, tmp_path):
    model = trained_on(tinted.spread(2), Colours())
    loader = make_loader(tinted, batch_size=8, train=False, size=SIDE, workers=0)
    with pytest.raises(DataError, match="The loader has training images"):
        run(model, loader, Protocol(), tmp_path)
    assert run(model, loader, Protocol(training_images=True), tmp_path).protocol.training_images


def test_images_that_cannot_be_checked_are_doubted_in_every_table(tinted, tinted_batch, tmp_path):
    pytest.importorskip("safetensors")
    model = trained_on(tinted.spread(2))
    models.export(model, tmp_path / "exported")
    assert DOUBT not in report([run(tmp_path / "exported", tinted, Protocol(), tmp_path / "whole")])
    (tmp_path / "exported/fingerprints.safetensors").unlink()
    unknown = [run(tmp_path / "exported", tinted, Protocol(), tmp_path)]
    unknown.append(run(model, [tinted_batch], Protocol(), tmp_path))
    assert all(DOUBT in report([result]) for result in unknown)
    write_report(unknown, tmp_path)
    for kind, mark in {"md": DOUBT, "tex": DOUBT, "csv": "maybe-training-images"}.items():
        assert mark in (tmp_path / f"accuracy.{kind}").read_text(encoding="utf-8")
    known = [run(model, tinted, Protocol(), tmp_path)]
    known.append(run(Colours(), replace(tinted, part="test"), Protocol(), tmp_path))
    assert DOUBT not in report(known)


def test_a_drawn_tenth_is_held_out_only_from_a_model_that_says_so(tinted_folder, tmp_path):
    splits = load_splits("folder", tinted_folder)
    assert DOUBT in report([run(Colours(), splits.held_out, Protocol(), tmp_path)])
    ours = trained_on(splits.train, Colours())
    assert DOUBT not in report([run(ours, splits.held_out, Protocol(), tmp_path)])


@pytest.mark.parametrize("form", ["folder", "copied file", "module", "wrapped"])
def test_a_run_of_0_2_0_is_scored_on_what_it_held_out(form, tmp_path):
    model = OLD / "run"
    if form == "copied file":
        model = shutil.copy(model / "last.pt", tmp_path)
    elif form != "folder":
        model = models.load(model) if form == "module" else torch.nn.Sequential(models.load(model))
    held_out = load_splits("folder", OLD / "photos", version=1).validation
    result = run(model, OLD / "photos", Protocol(), tmp_path)
    assert result.records["id"].tolist() == held_out.ids.tolist()
    assert result.notes == ("18 of 20 images were used in training, and are left out",)


def test_a_run_of_0_2_0_is_not_scored_on_a_split_that_it_never_had(tmp_path):
    drawn = replace(open_samples(OLD / "photos"), part="val")  # as --dataset folder draws some
    assert run(OLD / "run", drawn, Protocol(), tmp_path).data["images"] == 2

    grown = shutil.copytree(OLD / "photos", tmp_path / "photos")
    shutil.copy(grown / "dark/0.png", grown / "dark/new.png")
    for samples in (grown, load_splits("folder", grown).validation):
        with pytest.raises(DataError, match="did not record its training images"):
            run(OLD / "run", samples, Protocol(), tmp_path)
    assert run(OLD / "run", grown.rename(tmp_path / "test"), Protocol(), tmp_path).data["held_out"]
    assert len(load_results(tmp_path)) == 2


def test_images_that_chose_the_epoch_are_said_to_flatter(tinted, tmp_path):
    model = Colours()
    model.chosen_on = torch.from_numpy(tinted.spread(2).fingerprints())
    assert "chose the epoch" in report([run(model, tinted, Protocol(), tmp_path)])
    assert "chose the epoch" not in report([run(model, tinted.select([1]), Protocol(), tmp_path)])
