"""The short form of benchmarks/active_learning.py, with striped objects on smaller canvases."""

import torch
from support.active_models import write_stripes
from torch.nn.functional import interpolate

from fovtransforms import datasets, models, training
from fovtransforms.models.active import calibrate
from fovtransforms.training.active import (
    BoxGrowing,
    FalconSettings,
    GFNetSettings,
    train_falcon,
    train_gfnet,
)

JOB = {"options": training.Options(tensorboard=False), "device": "cpu", "workers": 0}
COUNTS = {"train": 1200, "val": 30, "test": 300}


def batch(folder, size):
    samples = datasets.open_samples(folder)
    options = {"train": False, "size": size, "workers": 0, "fields": "boxes"}
    return next(iter(datasets.make_loader(samples, batch_size=len(samples), **options)))


def share(hits):
    return hits.float().mean(0).tolist()


def test_falcon_learns_to_box_objects_and_beats_its_ventral(tmp_path):
    look = {"period": 4, "shaded": True}
    canvases = write_stripes(tmp_path, COUNTS, 40, (20, 24), **look) / "canvases"
    close_ups = write_stripes(tmp_path / "close", {"train": 480, "val": 24}, 24, (18, 24), **look)
    shape = {"backbone": "wideresnet-10-0.25", "size": 16, "augmentation": "none"}
    ventral = training.paper_settings("folder", "plain", epochs=4, batch_size=24, **shape)
    training.train_classifier(ventral, close_ups / "canvases", tmp_path / "ventral", **JOB)
    config = models.FalconConfig("16,M,32,M,32", 128, size=40, cell=4, glimpse_size=8, steps=6)
    short = {"epochs": 6, "batch_size": 16, "training_steps": 5, "schedule": "cosine"}
    settings = FalconSettings(config, "folder", optimiser="adam", lr=0.002, **short)
    train_falcon(settings, tmp_path / "ventral", canvases, tmp_path / "falcon", **JOB)

    model = models.load(tmp_path / "falcon" / "last.pt")
    images, labels, boxes = batch(canvases / "test", 40)
    with torch.no_grad():
        scores = BoxGrowing(model).measure(images, labels, boxes)
        whole = model.ventral(interpolate(images / 255, 16, mode="bilinear", antialias=True))
    assert share(scores["localised"]) >= 0.7
    assert share(scores["accuracy"]) > share(whole.argmax(1) == labels) + 0.2


def test_gfnets_policy_learns_to_beat_random_patches_within_a_budget(tmp_path):
    canvases = write_stripes(tmp_path, COUNTS | {"val": 150, "test": 1500}) / "canvases"
    config = models.GFNetConfig(
        encoder="8,M,16", patch_size=8, steps=3, width=32, size=32, preset="squash"
    )
    short = {"epochs": (0, 5, 5, 3), "batch_size": 32, "encoder_lr": 0.05, "policy_lr": 0.002}
    train_gfnet(
        GFNetSettings(config, "folder", augmentation="none", **short), canvases, tmp_path, **JOB
    )

    model, (images, labels, _) = models.load(tmp_path), batch(canvases / "test", 32)
    with torch.no_grad():
        learned, random = (
            share(model.predict(images, places=places).labels == labels[:, None])
            for places in (None, torch.rand(len(images), 2, 2))
        )
        costs = torch.tensor(model.costs(), dtype=torch.float64)
        budget = 0.75 * costs[-1].item()
        # A budget holds for images like those that set it. Each part shows only 24 objects, and
        # one part's can be a tenth dearer than another's, so both sets come from the same part.
        seen, fresh = torch.randperm(len(images)).split([150, len(images) - 150])
        early = model.predict(images[fresh], calibrate(model, [(images[seen],)], budget))
    assert learned[-1] > random[-1] + 0.1
    assert learned[0] + 0.2 < min(learned[1:])
    assert costs[early.steps - 1].mean() <= budget
    assert share(early.logits.argmax(1) == labels[fresh]) > learned[0] + 0.2
