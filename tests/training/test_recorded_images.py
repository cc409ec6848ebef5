"""A run knows the images that trained it and those that chose its epoch, whatever its loader."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from support.training_jobs import COLOURS, run_ranks, train_here, write_images
from torch.utils.data import ConcatDataset, DataLoader, Subset, SubsetRandomSampler, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fovtransforms import models
from fovtransforms._utils.distributed import rank
from fovtransforms.datasets import DataError, open_samples
from fovtransforms.evaluation import Protocol, evaluate
from fovtransforms.models.image_records import chosen_on, is_complete
from fovtransforms.training import Classification, Engine, Options, join_ranks, train

CROP = v2.Compose([v2.RandomResizedCrop(8), v2.PILToTensor()])


class Photos(ImageFolder):
    pass


def fingerprints(folder, positions=slice(None)):
    return sorted(open_samples(folder).fingerprints()[positions])


def fit(output, loader, classes=tuple(COLOURS), model=None, **more):
    model = model or models.Classifier(models.ClassifierConfig(classes, "wideresnet-10-0.125", 8))
    schedule = torch.optim.lr_scheduler.ConstantLR(torch.optim.SGD(model.parameters(), 0.01))
    options = Options(tensorboard=False)
    engine = Engine(Classification(model), schedule, torch.device("cpu"), options)
    train(engine, loader, epochs=1, output=output, settings={}, **more)
    return model


def test_no_epoch_is_chosen_by_the_only_held_out_images(tmp_path):
    data, run = write_images(tmp_path / "data", train=3, val=1), tmp_path / "run"
    train_here(data, run, "--epochs 1")
    # A run goes on as it began.
    write_images(tmp_path / "more", 1, train=0, val=1).joinpath("val").rename(data / "test")
    train_here(data, run, "--epochs 2")
    assert list(json.loads((run / "results.json").read_text())) == ["last"]
    assert not (run / "best.pt").exists()
    assert chosen_on(models.load(run)) is None

    train_here(data, tmp_path / "tested", "--epochs 2")
    assert chosen_on(models.load(tmp_path / "tested")).tolist() == fingerprints(data / "val")
    assert chosen_on(models.load(tmp_path / "tested/last.pt")) is None
    train_here(data, tmp_path / "tuned", f"--epochs 1 --pretrained {tmp_path / 'tested'}")
    assert chosen_on(models.load(tmp_path / "tuned")).tolist() == fingerprints(data / "val")


def test_a_small_folder_is_told_how_little_is_held_out(tmp_path, capsys):
    train_here(write_images(tmp_path / "data", train=4) / "train", tmp_path / "run", "--epochs 1")
    held_out = 16 - len(models.load(tmp_path / "run").trained_on)
    assert f"Only {held_out} of the images can be scored" in capsys.readouterr().err


def _among_tensors(photos):
    unknown = TensorDataset(torch.zeros(2, 3, 8, 8, dtype=torch.uint8), torch.tensor([0, 1]))
    photos.target_transform = torch.tensor
    return DataLoader(Subset(ConcatDataset([unknown, photos]), [0, 3, 23]), 3)


@pytest.mark.parametrize(
    ("make_loader", "positions"),
    [
        (lambda photos: DataLoader(photos, 20, shuffle=True), slice(None)),
        (lambda photos: DataLoader(Subset(Subset(photos, range(1, 40)), [0, 20]), 2), [1, 21]),
        (lambda photos: DataLoader(Subset(photos, torch.tensor([1, 21])), 2), [1, 21]),
        (lambda photos: DataLoader(photos, 2, sampler=SubsetRandomSampler([1, 21])), [1, 21]),
    ],
)
def test_a_data_loaders_files_are_recorded(four_colours, tmp_path, make_loader, positions):
    fit(tmp_path, make_loader(Photos(four_colours / "train", CROP)))
    recorded = models.load(tmp_path).trained_on
    assert recorded.tolist() == fingerprints(four_colours / "train", positions)


def test_a_loader_that_tells_of_some_images_leaves_the_record_open(four_colours, tmp_path):
    recorded = fit(tmp_path, _among_tensors(Photos(four_colours / "train", CROP))).trained_on
    assert set(fingerprints(four_colours / "train", [1, 21])) < set(recorded.tolist())
    assert not is_complete(recorded)


def _batches_of(folder):
    return list(DataLoader(ImageFolder(folder, CROP), 20))


def test_the_images_of_any_other_loader_can_be_named(four_colours, tmp_path, capsys):
    fit(tmp_path, _batches_of(four_colours / "train"), training_data=four_colours)
    assert models.load(tmp_path).trained_on.tolist() == fingerprints(four_colours / "train")
    assert "does not say" not in capsys.readouterr().err


def test_unnamed_images_never_pass_for_held_out_ones(four_colours, tmp_path, capsys):
    photos = shutil.copytree(four_colours / "val", tmp_path / "photos")
    known = fit(tmp_path / "known", DataLoader(ImageFolder(four_colours / "train", CROP), 20))
    fit(tmp_path / "tuned", _batches_of(photos), model=known)
    assert "does not say which images it reads" in capsys.readouterr().err
    job = {"device": "cpu", "workers": 0, "progress": False}
    for run, held_out in (("known", True), ("tuned", False)):
        result = evaluate(tmp_path / run, photos, Protocol(), tmp_path / "results", **job)
        assert result.data["held_out"] == held_out
    flags = f"--epochs 1 --backbone wideresnet-10-0.125 --pretrained {tmp_path / 'tuned'}"
    train_here(photos, tmp_path / "again", flags)
    assert "trained on images that it did not record" in capsys.readouterr().err


def _fit_own_share(folder, output):
    with join_ranks("cpu"):
        fit(output, DataLoader(Subset(ImageFolder(folder, CROP), [rank(), 20 + rank()]), 2))


def test_every_ranks_share_is_recorded(four_colours, tmp_path):
    folder, run = four_colours / "train", tmp_path / "run"
    outcomes = run_ranks(partial(_fit_own_share, folder, run), run, 2)
    assert [code for code, _ in outcomes] == [0, 0], outcomes
    assert models.load(run).trained_on.tolist() == fingerprints(folder, [0, 1, 20, 21])


def test_a_held_out_loader_of_training_images_is_pointed_out(four_colours, tmp_path, capsys):
    photos = ImageFolder(four_colours / "train", CROP)
    loader, held_out = (DataLoader(Subset(photos, part), 4) for part in ([0, 1, 20], [20, 21]))
    model = fit(tmp_path, loader, validation=held_out)
    assert "1 of the 2 validation images are training images too" in capsys.readouterr().err
    assert model.chosen_on.tolist() == fingerprints(four_colours / "train", [20, 21])


def test_numbered_folders_in_the_order_of_text_are_refused(four_colours, tmp_path):
    numbers = tuple(map(str, range(11)))
    for name in numbers:
        shutil.copytree(four_colours / "val/n01440764", tmp_path / "data" / name)
    loader = DataLoader(ImageFolder(tmp_path / "data", CROP), 33)
    with pytest.raises(ValueError, match="class '10' the label 2, and the model gives it 10"):
        fit(tmp_path / "run", loader, numbers)
    fit(tmp_path / "run", loader, tuple(sorted(numbers)))


def test_a_subclass_of_image_folder_is_known_by_its_files(four_colours):
    assert fingerprints(Photos(four_colours / "val", CROP)) == fingerprints(four_colours / "val")


@pytest.mark.parametrize("transform", [CROP, v2.RandomHorizontalFlip()])
def test_a_dataset_whose_images_could_not_be_known_again_is_refused(transform):
    class Augmented:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            pixels = np.random.default_rng(index).integers(0, 256, (12, 12, 3), np.uint8)
            return transform(Image.fromarray(pixels)), index

    torch.manual_seed(0)
    with pytest.raises(DataError, match="Leave out its random transforms"):
        open_samples(Augmented())
