import json
import shutil

import pytest
import timm
import torch
from safetensors.torch import save_file
from support.training_jobs import records, write_images
from torch import nn

from fovtransforms import cli, datasets, models
from fovtransforms.training import Options, fine_tune
from fovtransforms.training.fine_tuning import default_optimisation

TIMM, OURS = "test_resnet.r160_in1k", "wideresnet-10-0.25"
JOB = {"options": Options(tensorboard=False), "workers": 0, "device": "cpu"}
# So that a run ends with its first weights, of which the new ones are unlike any other draw.
FROZEN = {"lr": 1e-12, "epochs": 1, "size": 32, "seed": 7, **JOB}


def settings_of(run):
    return json.loads((run / "settings.json").read_text())


def moved(model, weights):
    """The names of the backbone's parameters that are not those in `weights`."""
    return {
        name
        for name, ours in model.backbone.named_parameters()
        if ours.shape != weights[name].shape or not torch.allclose(ours, weights[name], atol=1e-6)
    }


@pytest.fixture(scope="module")
def earlier(four_colours, tmp_path_factory):
    run = tmp_path_factory.mktemp("earlier")
    fine_tune(
        four_colours, run, "gnoise", pretrained=False, backbone=OURS, size=16, epochs=1, **JOB
    )
    return run


def test_the_command_fine_tunes_timms_weights_from_a_file_of_flags(
    four_colours, tmp_path, monkeypatch
):
    create, published = timm.create_model, timm.create_model(TIMM).state_dict()

    def offline(name, pretrained, **options):
        return create(
            name, pretrained, pretrained_cfg_overlay={"state_dict": dict(published)}, **options
        )

    monkeypatch.setattr(timm, "create_model", offline)
    flags = f"data: {four_colours / 'train'}\nbackbone: {TIMM}\npretrained: true\nlr: 1e-12\n"
    (tmp_path / "flags.yaml").write_text(flags + "tensorboard: false\nworkers: 0\nepochs: 5\n")
    typed = f"train --config {tmp_path}/flags.yaml --epochs 1 --size 32 -o {tmp_path}/run"
    assert cli.main([*typed.split(), "--front-end-options", "quantize=False"]) == 0

    model, settings = models.load(tmp_path / "run"), settings_of(tmp_path / "run")
    assert moved(model, published) == {"fc.weight", "fc.bias"}
    assert (model.config.front_end, model.config.noise_std) == ("rblur", 0.125)
    assert model.config.front_end_options == {"quantize": False}
    assert (settings["optimisation"]["optimiser"], settings["optimisation"]["epochs"]) == (
        "adamw",
        1,
    )
    assert not (tmp_path / "run/best.pt").exists()
    trained = datasets.load_splits("folder", four_colours / "train").train
    assert set(model.trained_on.tolist()) == set(trained.fingerprints().tolist())


@pytest.mark.parametrize("form", ["wrapped", "headless", "as many classes", "safetensors", "named"])
def test_a_file_gives_all_but_the_last_layer(four_colours, tmp_path, form):
    weights = timm.create_model(
        TIMM, num_classes=4 if form == "as many classes" else 7
    ).state_dict()
    path, how = tmp_path / "weights.pt", {"backbone": TIMM}
    if form == "wrapped":
        torch.save({"state_dict": {f"module.{name}": w for name, w in weights.items()}}, path)
    elif form == "safetensors":
        save_file(weights, path := path.with_suffix(".safetensors"))
    else:
        torch.save({n: w for n, w in weights.items() if form != "headless" or "fc" not in n}, path)
    if form == "named":
        path, how = f"{TIMM}={path}", {}
    fine_tune(four_colours, tmp_path / "run", pretrained=path, **how, **FROZEN)
    assert moved(models.load(tmp_path / "run"), weights) == {"fc.weight", "fc.bias"}


def test_a_file_that_lacks_other_weights_is_refused(four_colours, tmp_path):
    weights = timm.create_model(TIMM).state_dict()
    del weights["layer2.0.conv1.weight"]
    torch.save(weights, tmp_path / "weights.pt")
    with pytest.raises(ValueError, match=r"(?s)does not fit.*layer2\.0\.conv1\.weight"):
        fine_tune(
            four_colours,
            tmp_path / "run",
            pretrained=tmp_path / "weights.pt",
            backbone=TIMM,
            **FROZEN,
        )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("method", "renamed", "front_end", "noise_std"),
    [(None, False, "none", 0.125), ("rwarp", True, "rwarp", 0)],
)
def test_an_earlier_run_hands_on_its_weights_and_its_images(
    earlier, tmp_path, method, renamed, front_end, noise_std
):
    data, source = write_images(tmp_path / "data", seed=1, train=2, val=1), models.load(earlier)
    for part in ("train", "val") if renamed else ():
        (data / part / "n01491361").rename(data / part / "night")
    fine_tune(data, tmp_path / "run", method, pretrained=earlier, **FROZEN)

    model = models.load(tmp_path / "run")
    head = {"head.weight", "head.bias"} if renamed else set()
    assert moved(model, source.backbone.state_dict()) == head
    assert (model.config.front_end, model.config.noise_std) == (front_end, noise_std)
    assert len(model.trained_on) == len(source.trained_on) + 8


def test_an_earlier_runs_method_carries_on(four_colours, tmp_path):
    fine_tune(
        four_colours, tmp_path / "a", "adversarial", pretrained=False, backbone=OURS, **FROZEN
    )
    fine_tune(four_colours, tmp_path / "b", pretrained=tmp_path / "a/last.pt", **FROZEN)
    settings = settings_of(tmp_path / "b")
    assert (settings["eps"], settings["model"]["front_end"]) == (0.008, "none")


def test_images_that_the_earlier_run_trained_on_are_not_held_out(earlier, four_colours, tmp_path):
    data = write_images(tmp_path / "data", seed=1, train=2, val=0)
    shutil.copytree(four_colours / "train", data / "val", dirs_exist_ok=True)
    assert (
        fine_tune(data, tmp_path / "run", pretrained=earlier, **FROZEN)["last"]["validation"] == {}
    )


def test_other_starting_weights_are_refused_on_resuming(earlier, four_colours, tmp_path):
    fine_tune(four_colours, tmp_path, pretrained=earlier, **FROZEN)
    other = models.load(earlier)
    nn.init.zeros_(other.backbone.head.weight)
    with pytest.raises(RuntimeError, match="pretrained_weights was"):
        fine_tune(four_colours, tmp_path, pretrained=other, **FROZEN)


def test_a_module_is_fine_tuned_as_it_is_passed(four_colours, tmp_path):
    class Flattening(nn.Module):
        def __init__(self):
            super().__init__()
            self.features, self.head = nn.Conv2d(3, 2, 8, 8), nn.Linear(8, 4)

        def forward(self, images):
            return self.head(self.features(images - 0.4).view(len(images), -1))

    found = fine_tune(
        four_colours, tmp_path, "plain", backbone=Flattening(), size=16, lr=0.05, epochs=30, **JOB
    )
    assert found["last"]["validation"]["accuracy"] == 1
    assert models.load(tmp_path, backbone=Flattening()).config.backbone == "<Flattening>"


@pytest.mark.parametrize(
    ("images", "batch_size", "epochs"),
    [(20, 32, 100), (100, 32, 34), (360, 32, 12), (3600, 32, 12), (10**6, 256, 10)],
)
def test_defaults_follow_the_data_and_the_backbone(images, batch_size, epochs):
    for norm, lr in ((nn.BatchNorm2d(1), 1e-3), (nn.LayerNorm(1), 1e-4)):
        found = default_optimisation(images, norm)
        assert (found.batch_size, found.epochs, found.lr) == (batch_size, epochs, lr)


def test_a_callback_gets_every_line_of_the_log(four_colours, tmp_path):
    lines = []
    job = JOB | {"options": Options(tensorboard=False, callback=lines.append)}
    data = shutil.copytree(four_colours, tmp_path / "data")
    shutil.copytree(data / "val", data / "test")
    fine_tune(data, tmp_path / "run", pretrained=False, backbone=OURS, size=16, epochs=2, **job)
    events = "start", "train", "validation", "train", "validation", "test"
    assert [line["event"] for line in lines] == list(events)
    for event in set(events):
        assert [line for line in lines if line["event"] == event] == records(
            tmp_path / "run", event
        )
