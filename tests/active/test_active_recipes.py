import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor
from support.active_models import CLASSES, blobs, small_gfnet
from support.training_jobs import RECIPES, torchrun
from torchvision.ops import box_convert, box_iou

from fovtransforms import models
from fovtransforms.datasets import make_loader, open_samples, pack
from fovtransforms.models.active import draw_prediction
from fovtransforms.training.active import BoxGrowing, open_ventral, pseudo_boxes
from fovtransforms.training.active.gfnet_objectives import PatchChoice

JOB = "--batch-size 8 --workers 0 --device cpu --no-tensorboard --checkpoint-minutes 0"
MODELS = {
    "falcon": "--layers 4,M,4 --width 8 --cell 8 --glimpse-size 4 "
    "--steps 2 --training-steps 2 --epochs 2",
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


@pytest.mark.parametrize(("kind", "objective"), [("falcon", BoxGrowing), ("gfnet", PatchChoice)])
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


def test_glimpses_are_drawn_from_a_url(few_stripes, tmp_path, run):
    pack(few_stripes / "canvases" / "val", tmp_path / "packed", workers=0, progress=False)
    stored, url = Path(__file__).parent / "format_1" / "gfnet.pt", (tmp_path / "packed").as_uri()
    run("show_glimpses.py", stored, "--data", url, "--count", 2, "--output", tmp_path / "looks.png")
    assert Image.open(tmp_path / "looks.png").height > 2 * 192


@pytest.mark.parametrize("kind", MODELS)
def test_evaluation_takes_the_model_as_it_is(kind, few_stripes, tmp_path, run):
    stored = Path(__file__).parent / "format_1" / f"{kind}.pt"
    paths = "--data", few_stripes / "canvases", "--output", tmp_path
    run("evaluate.py", stored, *paths, "--attack=pgd", "--eps=8/255", "--steps=2", "--workers=0")
    [result] = (json.loads(file.read_text()) for file in tmp_path.glob("pgd-*.result.json"))
    model = models.load(stored)
    crop = {"size": model.config.size, "preset": model.preset}
    assert crop.items() <= result["model"].items()
    [(images, _)] = make_loader(paths[1], batch_size=6, train=False, workers=0, **crop)
    assert result["records"]["prediction"] == model(images).argmax(1).tolist()


def test_gfnets_encoders_can_start_from_another_run(few_stripes, tmp_path, run):
    source = small_gfnet(encoder="4,M,4").float()
    source.trained_on = torch.tensor(open_samples(few_stripes / "canvases").fingerprints())
    models.save(source, tmp_path / "source.pt")
    more = f"--epochs 0 0 1 0 --encoder-from {tmp_path / 'source.pt'}"
    run("train_gfnet.py", *flags("gfnet", few_stripes, tmp_path / "run", more))
    started = models.load(tmp_path / "run").local_encoder
    torch.testing.assert_close(started.state_dict(), source.global_encoder.state_dict())
    # That run trained on all the validation images.
    assert json.loads((tmp_path / "run/results.json").read_text())["last"]["validation"] == {}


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
    with pytest.raises(SystemExit, match="16 training images are gone or changed"):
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
    paths += "--dataset", "folder"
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


def test_calibration_uses_no_training_image(few_stripes, tmp_path, run):
    model, data = small_gfnet().float(), few_stripes / "canvases"
    model.trained_on = torch.tensor(open_samples(data).fingerprints()[1:])
    models.save(model, tmp_path / "full.pt")
    flags = f"--data {data} --dataset folder --output {tmp_path}/early.pt --budget 1e9 --workers 0"
    with pytest.raises(SystemExit, match="at least two images"):
        run("calibrate_gfnet.py", tmp_path / "full.pt", *flags.split())


def test_ddts_script_boxes_each_image_of_each_class(few_stripes, tmp_path, run, monkeypatch):
    # Brightness stands in for VGG16's features.
    vgg = torch.nn.ModuleDict({"features": torch.nn.AvgPool2d(8)})
    monkeypatch.setattr(pseudo_boxes, "make_backbone", lambda *_, **__: (torch.nn.Identity(), vgg))
    data, output = few_stripes / "canvases", tmp_path / "ddt.json"
    more = "--size", 96, "--workers", 0
    run("../datasets/pseudo_boxes.py", "ddt", "--data", data, "--output", output, *more)
    found = json.loads(output.read_text())
    truth = json.loads((data / "train" / "annotations.json").read_text())
    ours, theirs = (torch.tensor([file[n]["boxes"] for n in truth]) for file in (found, truth))
    assert box_iou(32 * ours, theirs).median() > 0.6


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_regressor_gives_every_image_its_box(few_stripes, tmp_path, run, ranks):
    data, output = few_stripes / "canvases", tmp_path / "boxes.json"
    paths = "--data", data, "--boxes", data / "train" / "annotations.json", "--output", output
    small = f"--backbone wideresnet-10-0.25 --no-pretrained --size 8 --epochs 1 {JOB}".split()
    script, arguments = "../datasets/pseudo_boxes.py", ["regress", *map(str, paths), *small]
    if ranks == 1:
        run(script, *arguments)
    else:
        subprocess.run(torchrun(script, arguments), check=True, timeout=600)

    loader = make_loader(data / "train", batch_size=24, train=False, size=8, workers=0)
    expected = models.load(f"{output}.run")(next(iter(loader))[0])
    found = json.loads(output.read_text())
    found = torch.tensor([found[loader.samples.name(id)]["boxes"][0] for id in range(24)])
    torch.testing.assert_close(found, box_convert(expected, "xywh", "xyxy").clamp(0, 1))
    with pytest.raises(SystemExit, match="exists already"):
        run(script, *arguments)


def test_the_picture_has_each_box_and_each_glimpse():
    images, model = torch.zeros(1, 3, 24, 24), small_gfnet(steps=2)
    images[:, 1, 16:, 4:12] = 1
    prediction = model.predict(images, places=torch.tensor([[[1, 0.25]]]))
    picture = draw_prediction(images, prediction, CLASSES)
    assert picture.getpixel((6 + 4 * 8, 6 + 20 * 8)) == ImageColor.getrgb("#00e5ff")
    assert picture.getpixel((6 + 2 * 198 + 96, 100)) == (0, 255, 0)
    assert draw_prediction(images, prediction, np.array(CLASSES), np.array([""])) == picture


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


def test_a_missing_ventral_run_is_not_taken_for_a_timm_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        open_ventral(str(tmp_path / "absent"))
