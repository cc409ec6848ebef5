import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import savemat
from support.gaze_fixtures import planted, small_classifier, write_image, write_salicon

from fovtransforms import models
from fovtransforms.datasets import DataError, make_loader
from fovtransforms.datasets.formats.salicon import open_salicon
from fovtransforms.training import Options, TrainingError
from fovtransforms.training.gaze import GazeSettings, centre_bias, information_gain, train_gaze

RECIPE = Path(__file__).parents[2] / "recipes" / "train_gaze.py"


def batch_of(root, size):
    samples = open_salicon(root, "train")
    options = {"train": False, "size": size, "workers": 0, "fields": ["recorded_fixations"]}
    return next(iter(make_loader(samples, batch_size=8, **options)))


def test_mouse_samples_land_on_their_pixels(tmp_path):
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[10, 40] = 255
    write_image(tmp_path, "train", "b", pixels, [[(41, 11)], [], [(9, 1), (56, 48)]])
    write_image(tmp_path, "train", "a", pixels, [[(41, 11)]])
    images, _, points = batch_of(tmp_path, 48)
    assert divmod(images[0, 0].argmax().item(), 48) == (10, 32)
    torch.testing.assert_close(points[1], torch.tensor([[32.5, 10.5], [0.5, 0.5], [47.5, 47.5]]))
    assert points[0, 1:].isnan().all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "1 of the images .* have no fixations"),
        (lambda file: file.write_bytes(file.read_bytes()[:200]), "Cannot read .*0.mat"),
        (lambda file: savemat(file, {"other": 1}), "0.mat: it has no `gaze`"),
        (lambda file: file.parent.rename(file.parent.with_name("x")), "SALICON has images/"),
    ],
)
def test_faults_in_the_data_are_named(tmp_path, spoil, message):
    write_salicon(tmp_path, 2, 0)
    spoil(min((tmp_path / "fixations" / "train").iterdir()))
    with pytest.raises(DataError, match=message):
        batch_of(tmp_path, 48)


def test_information_gain_counts_only_points_on_the_image():
    density = torch.tensor([[0.5, 0.25, 0.125], [0.125, 0, 0]]).log().expand(2, -1, -1)
    nowhere = [[math.nan, math.nan], [3.0, 0.5], [0.5, -0.5]]
    points = torch.tensor([[[0.5, 0.5], [2.9, 0.0], *nowhere], [*nowhere, *nowhere[:2]]])
    expected = (math.log2(0.5 * 6) + math.log2(0.125 * 6)) / 2
    assert information_gain(density, points).tolist() == pytest.approx([expected, 0])


def test_the_centre_bias_is_a_blurred_histogram():
    density = centre_bias([(None, None, torch.tensor([[[70.5, 20.5]]]))], 100).exp()
    assert density.sum().item() == pytest.approx(1)
    assert divmod(density.argmax().item(), 100) == (20, 70)
    assert density[20, 72] / density[20, 70] == pytest.approx(math.exp(-2 / 2.17**2))
    assert density.min().item() == pytest.approx(2e-17, rel=1e-3, abs=0)


def fit(folder, classifier, **settings):
    models.save(classifier, folder / "classifier.pt")
    paths = folder / "classifier.pt", folder / "data", folder / "run"
    options = Options(tensorboard=False, log_every=100)
    return train_gaze(*paths, GazeSettings(**settings), options, workers=0)


def test_the_readout_learns_to_find_a_planted_target(tmp_path):
    write_salicon(tmp_path / "data", 160, 16, 96, 128)
    classifier = small_classifier(size=96, backbone="xresnet-10-0.125")
    scores = fit(tmp_path, classifier, epochs=5, lr=0.02)["best"]["validation"]
    assert scores["bits"] > max(scores["centre_bias_bits"], 0) + 1.5

    generator = np.random.default_rng(1)
    images, targets = map(
        np.stack, zip(*(planted(generator, 96, 96) for _ in range(20)), strict=True)
    )
    gaze = models.load(tmp_path / "run")
    policy = models.use_scanpaths(classifier, gaze, 1).policy
    points = policy(torch.from_numpy(images).permute(0, 3, 1, 2))[:, 0]
    # The trunk's finest map has cells of 16 pixels. A guess would be this near one time in six.
    assert ((points - torch.from_numpy(targets)).abs().amax(1) <= 16).sum() >= 17
    assert policy.shares_trunk  # training has left the trunk and its statistics alone


def test_a_run_is_not_resumed_on_another_trunk(tmp_path):
    write_salicon(tmp_path / "data", 4, 1)
    classifier = small_classifier("rwarp", 32)
    assert fit(tmp_path, classifier, epochs=1) == fit(tmp_path, classifier, epochs=1)
    with pytest.raises(TrainingError, match="trunk was"):
        fit(tmp_path, small_classifier("rwarp", 32), epochs=1)


@pytest.mark.slow
def test_the_recipe_runs_on_two_ranks(tmp_path):
    write_salicon(tmp_path / "data", 8, 3)
    alone = fit(tmp_path, small_classifier("none", 32), epochs=2)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    flags = "classifier.pt --data data --output two --epochs 2 --workers 0 --device cpu"
    subprocess.run([*launch, RECIPE, *flags.split()], cwd=tmp_path, check=True, timeout=300)
    together = json.loads((tmp_path / "two" / "results.json").read_text())
    assert together["last"]["validation"] == pytest.approx(alone["last"]["validation"], abs=1e-3)
