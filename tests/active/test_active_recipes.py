import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from active_models import CLASSES, blobs, small_gfnet
from PIL import Image, ImageColor
from torchvision.transforms.functional import pil_to_tensor
from training.training_jobs import RECIPES, torchrun

from fovtransforms import models
from fovtransforms.models.active import draw_prediction
from fovtransforms.training.active import Foveation
from fovtransforms.training.active.gfnet_objectives import PatchChoice

JOB = "--batch-size 8 --workers 0 --device cpu --no-tensorboard --checkpoint-minutes 0"
MODELS = {
    "falcon": "--layers 4,M,4 --width 8 --cell 8 --glimpse-size 4 --steps 2 --training-steps 2 --epochs 2",
    "gfnet": "--encoder 4,M,4 --width 8 --patch-size 8 --steps 3 --epochs 1 1 2 1",
}


def flags(kind, root, output, more=""):
    ventral = ["--ventral", root / "ventral.pt"] if kind == "falcon" else []
    paths = ["--data", root / "canvases", "--output", output, *ventral]
    return [*map(str, paths), *f"--dataset folder --size 32 {MODELS[kind]} {JOB} {more}".split()]


@pytest.fixture
def run(monkeypatch):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(RECIPES / script), run_name="__main__")

    return run


def weights(folder):
    return torch.load(folder / "last.pt")["weights"]


@pytest.mark.parametrize(("kind", "objective"), [("falcon", Foveation), ("gfnet", PatchChoice)])
def test_a_stopped_job_resumes_exactly_and_its_model_is_usable(
    kind, objective, few_stripes, tmp_path, monkeypatch, run
):
    script, output, data = f"train_{kind}.py", tmp_path / "run", few_stripes / "canvases"
    run(script, *flags(kind, few_stripes, tmp_path / "unbroken"))
    forward, calls = objective.forward, []

    def stop_at_the_fifth_step(*arguments):
        calls.append(None)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return forward(*arguments)

    monkeypatch.setattr(objective, "forward", stop_at_the_fifth_step)
    with pytest.raises(SystemExit):
        run(script, *flags(kind, few_stripes, output))
    run(script, *flags(kind, few_stripes, output))
    assert len(calls) == 7
    torch.testing.assert_close(weights(output), weights(tmp_path / "unbroken"), atol=0, rtol=0)
    with pytest.raises(SystemExit, match="seed was"):
        run(script, *flags(kind, few_stripes, output, "--seed 3"))

    model = models.load(output)
    assert (model.classes, bool(model.trained)) == (CLASSES, True)
    run("show_glimpses.py", output, "--data", data, "--output", tmp_path / "looks.png")
    assert Image.open(tmp_path / "looks.png").height > 6 * 192


def test_falcon_takes_boxes_from_elsewhere_and_notices_a_change(few_stripes, tmp_path, run, capsys):
    root = shutil.copytree(few_stripes, tmp_path / "copy")
    own = root / "canvases" / "train" / "annotations.json"
    some = dict(list(json.loads(own.read_text()).items())[:16])
    own.unlink()
    with pytest.raises(SystemExit, match="has no boxes"):
        run("train_falcon.py", *flags("falcon", root, tmp_path / "run"))

    boxes = tmp_path / "boxes.json"
    arguments = flags("falcon", root, tmp_path / "run", f"--boxes {boxes}")
    boxes.write_text(json.dumps(some))
    run("train_falcon.py", *arguments)
    assert "the 16 of 24 images that have a box" in capsys.readouterr().err
    boxes.write_text(json.dumps({name: [0, 0, 0.5, 0.5] for name in some}))
    with pytest.raises(SystemExit, match="boxes_digest was"):
        run("train_falcon.py", *arguments)


def test_gfnet_refuses_a_used_folder_before_its_first_stage(few_stripes, tmp_path, run):
    (tmp_path / "best.pt").write_text("mine")
    with pytest.raises(SystemExit, match=r"holds best\.pt"):
        run("train_gfnet.py", *flags("gfnet", few_stripes, tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["best.pt"]


def test_calibration_writes_a_model_that_exits_early(few_stripes, tmp_path, run):
    model = small_gfnet().float()
    models.save(model, tmp_path / "full.pt")
    paths = "--data", few_stripes / "canvases", "--output", tmp_path / "early.pt"
    run(
        "calibrate_gfnet.py",
        tmp_path / "full.pt",
        *paths,
        "--budget",
        model.costs()[0],
        "--workers",
        0,
    )
    assert models.load(tmp_path / "early.pt").predict(blobs(4, 24, 24)).steps.tolist() == [1] * 4


def test_the_regressor_gives_every_image_a_box(few_stripes, tmp_path, run):
    data, output = few_stripes / "canvases", tmp_path / "boxes.json"
    paths = "--data", data, "--boxes", data / "train" / "annotations.json", "--output", output
    small = f"--backbone wideresnet-10-0.25 --no-pretrained --size 8 --epochs 1 {JOB}".split()
    run("../datasets/pseudo_boxes.py", "regress", *paths, *small)
    name, record = list(json.loads(output.read_text()).items())[5]
    pixels = Image.open(data / "train" / name).resize((8, 8), Image.Resampling.BILINEAR)
    [[x, y, width, height]] = models.load(f"{output}.run")(pil_to_tensor(pixels)[None]).tolist()
    expected = [x, y, min(x + width, 1), min(y + height, 1)]
    assert record["boxes"] == [pytest.approx(expected, abs=1e-3)]
    assert len(json.loads(output.read_text())) == 24
    with pytest.raises(SystemExit, match="exists already"):
        run("../datasets/pseudo_boxes.py", "regress", *paths, *small)


def test_the_picture_has_each_box_and_each_glimpse():
    images, model = torch.zeros(1, 3, 24, 24), small_gfnet(steps=2)
    images[:, 1, 16:, 4:12] = 1
    prediction = model.predict(images, places=torch.tensor([[[1, 0.25]]]))
    picture = draw_prediction(images, prediction, CLASSES)
    assert picture.getpixel((6 + 4 * 8, 6 + 20 * 8)) == ImageColor.getrgb("#00e5ff")
    assert picture.getpixel((6 + 2 * 198 + 96, 100)) == (0, 255, 0)


@pytest.mark.parametrize("kind", MODELS)
def test_format_1_checkpoints_still_open(kind):
    stored = Path(__file__).parent / "format_1" / f"{kind}.pt"
    example = torch.load(stored)["example"]
    prediction = models.load(stored).predict(example["images"])
    torch.testing.assert_close(prediction.logits, example["logits"], atol=1e-4, rtol=0)
    torch.testing.assert_close(prediction.boxes, example["boxes"], equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_two_ranks_train_under_torchrun(kind, few_stripes, tmp_path):
    command = torchrun(f"train_{kind}.py", flags(kind, few_stripes, tmp_path, "--accumulate 2"))
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr
    assert "on 2 × cpu" in finished.stderr
    assert models.load(tmp_path).trained
