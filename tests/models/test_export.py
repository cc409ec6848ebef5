"""Whole classifiers in other programs' formats."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from fovtransforms import cli, models
from fovtransforms.models.front_ends import FRONT_ENDS

BUILT_IN = list(FRONT_ENDS)
SIZE = 24


def classifier(front_end="rblur", classes=("cat", "ship", "été"), module=None, **fields):
    backbone = "xresnet-18-1" if front_end == "voneblock" else "wideresnet-10-1"
    fields = {"noise_std": 0.1, "blur_sigma": 1.5, "viewing_distance": 1} | fields
    config = models.ClassifierConfig(classes, backbone, SIZE, front_end, **fields)
    model = models.Classifier(config, front_end=module)
    with torch.no_grad():  # so that the statistics fit, and the logits depend on the image
        for _ in range(20):
            model(photographs(4))
    return model.eval()


def photographs(count):
    return nn.functional.interpolate(torch.rand(count, 3, 5, 5), SIZE, mode="bilinear")


def open_file(path):
    """A function from images to logits, and the facts that the file holds."""
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        assert session.get_inputs()[0].shape == ["batch", 3, SIZE, SIZE]
        facts = session.get_modelmeta().custom_metadata_map
        return lambda x: torch.tensor(session.run(["logits"], {"images": x.numpy()})[0]), facts
    facts = {"fovtransforms": ""}
    if path.suffix == ".ts":
        return torch.jit.load(path, _extra_files=facts), facts
    return torch.export.load(path, extra_files=facts).module(), facts


def assert_exports(model, path, **options):
    assert models.export(model, path, **options) < 1e-4
    if path.suffix == ".ts" and not options.get("native"):
        with zipfile.ZipFile(path) as archive:
            code = b"".join(
                archive.read(name) for name in archive.namelist() if name.endswith(".py")
            )
        assert b"ops.fovtransforms" not in code
    run, facts = open_file(path)
    for count in (1, 2, 7):
        images = photographs(count)
        assert_close(run(images), model(images), atol=1e-4, rtol=0)
    assert model(images).std(0).min() > 1e-3
    facts = json.loads(facts["fovtransforms"])
    assert (facts["classes"], facts["size"]) == (list(model.classes), SIZE)
    assert list(path.parent.iterdir()) == [path]
    return run


@pytest.mark.parametrize("suffix", [".onnx", ".pt2", ".ts"])
def test_r_blur_gives_the_same_logits_for_any_batch(suffix, tmp_path):
    assert_exports(classifier(), tmp_path / f"model{suffix}")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".onnx", ".ts"])
@pytest.mark.parametrize("front_end", [name for name in BUILT_IN if name != "rblur"])
def test_so_does_every_other_front_end(front_end, suffix, tmp_path):
    model = classifier(front_end, affine_views=front_end == "grey")
    assert_exports(model, tmp_path / f"model{suffix}")


@pytest.mark.slow
def test_the_files_run_without_fovtransforms(tmp_path):
    model, images = classifier("rwarp"), photographs(3)
    for suffix in ("onnx", "pt2", "ts"):
        models.export(model, tmp_path / f"model.{suffix}")
    np.save(tmp_path / "images.npy", images.numpy())
    script = """
import sys
sys.modules["fovtransforms"] = None
import numpy as np, onnxruntime, torch
images = np.load("images.npy")
logits = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images})
for model in (torch.export.load("model.pt2").module(), torch.jit.load("model.ts")):
    logits.append(model(torch.from_numpy(images)).numpy())
np.save("logits.npy", logits)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert np.abs(np.load(tmp_path / "logits.npy") - model(images).detach().numpy()).max() < 1e-4
    assert str(models.__path__[0]).encode() not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize("suffix", [".pt2", ".ts"])
def test_native_files_keep_the_kernels(suffix, tmp_path):
    run = assert_exports(classifier(), tmp_path / f"model{suffix}", native=True)
    assert (
        "fovtransforms::rblur" in str(run.inlined_graph) if suffix == ".ts" else "rblur" in run.code
    )


def test_a_trace_refuses_other_images_and_leaves_the_model_as_it_was(tmp_path):
    model = classifier("none").train().double()
    models.export(model, tmp_path / "model.ts")
    assert model.training
    assert all(w.requires_grad and w.dtype == torch.float64 for w in model.parameters())
    for images in (torch.rand(1, 3, 32, 32), (255 * photographs(1)).byte()):
        with pytest.raises(torch.jit.Error, match=r"float32 batch of shape \[3, 24, 24\]"):
            torch.jit.load(tmp_path / "model.ts")(images)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


@pytest.mark.parametrize(
    ("function", "suffix", "message"),
    [
        (lambda x: x + torch.randn_like(x), ".ts", "logits are off by .* random"),
        (lambda x: x.view(len(x), 3, SIZE, SIZE), ".ts", r"fails on a batch of 1.*shape\[0\]"),
        (lambda x: x if x.mean() > 0.5 else -x, ".pt2", r"torch\.export cannot hold this model"),
    ],
)
def test_an_unfaithful_file_never_replaces_a_good_one(function, suffix, message, tmp_path):
    path = tmp_path / f"model{suffix}"
    path.write_text("good")
    with pytest.raises(ValueError, match=message):
        models.export(classifier(module=Calling(function)), path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["good"]


def test_a_folder_opens_again_and_its_card_keeps_names_as_text(tmp_path):
    names = "a\n```\n# <script>", "[b](c) {d}", "---"
    model, images = classifier(classes=names, fixations="center"), photographs(2)
    model.trained_on = torch.tensor([7])
    assert models.export(model.to(memory_format=torch.channels_last), tmp_path / "v1.2") is None
    loaded = models.load(tmp_path / "v1.2")
    assert (loaded.config, loaded.trained_on.tolist()) == (model.config, [7])
    assert_close(loaded(images), model(images))

    before, _, between, config, after = (tmp_path / "v1.2/README.md").read_text().split("\n```")
    assert json.loads(config.removeprefix("json"))["classes"] == list(names)
    assert not any(text in before + between + after for text in ("<script>", "[b]"))


def test_refusals(tmp_path):
    model = classifier("none")
    (tmp_path / "taken.onnx").write_text("mine")
    for path, options, message in (
        ("model.pt", {}, r"must end in \.onnx, \.pt2, \.ts, or name a folder"),
        ("model.onnx", {"native": True}, "native kernels"),
        ("taken.onnx", {}, "exists already"),
        ("", {"overwrite": True}, "holds other files"),
    ):
        with pytest.raises((ValueError, FileExistsError), match=message):
            models.export(model, tmp_path / path, **options)
    with pytest.raises(ValueError, match="Only a Classifier exports as one file, not a Linear"):
        models.export(nn.Linear(2, 2), tmp_path / "model.ts")
    assert [file.name for file in tmp_path.iterdir()] == ["taken.onnx"]


def test_the_command(tmp_path, capsys):
    model, images = classifier(), photographs(2)
    models.save(model, tmp_path / "run/best.pt")
    command = ["export", str(tmp_path / "run"), "-o", str(tmp_path / "out/model.ts")]
    assert cli.main([*command, "--fixations", "center"]) == 0
    assert "logits are within" in capsys.readouterr().out
    model.set_views(fixations="center")
    assert_close(torch.jit.load(command[-1])(images), model(images), atol=1e-4, rtol=0)
    assert cli.main(command) == 2
    assert "--overwrite" in capsys.readouterr().err
