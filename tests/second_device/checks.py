"""What only a second device can show: waits, stray tensors, and jobs on the CUDA branches."""

import copy
import multiprocessing
import os
from functools import partial
from pathlib import Path

import pytest
import torch
from support import catalogue, training_jobs
from support.gaze_fixtures import small_classifier, small_gaze

from fovtransforms import CorticalWarp, Foveate, LogPolar, attacks, models
from fovtransforms.models.front_ends import FRONT_ENDS

from . import NAME
from .rules import recording_waits


def waits_of(function, *arguments):
    """Those of a second call: the first may move constants to the device."""
    function(*arguments)
    with recording_waits() as waits:
        function(*arguments)
    return waits


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x, torch.ones(3)]),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.ones(3).add_(x),
        lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
        lambda x: x.numpy(),
    ],
)
def test_the_device_refuses_what_cuda_does(mistake):
    with pytest.raises((RuntimeError, TypeError), match="device"):
        mistake(torch.ones(3, device=NAME))


@pytest.mark.parametrize(
    ("action", "count"),
    [
        (lambda x: x.sum().item(), 1),
        (lambda x: x.cpu(), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: torch.ones(3).to(x.device), 1),
        (lambda x: torch.ones(3).to(x.device, non_blocking=True) + x * torch.tensor(2), 0),
    ],
)
def test_the_device_counts_waits(action, count):
    assert len(waits_of(action, torch.ones(3, device=NAME))) == count


@pytest.mark.parametrize("name", catalogue.FACTORIES)
def test_transforms_never_wait(name):
    transform = catalogue.OnTensors(catalogue.FACTORIES[name]())
    images = catalogue.photographs(2, device=NAME).requires_grad_()
    assert waits_of(lambda: transform(images).sum().backward()) == []


def test_an_acuity_map_never_waits():
    transform = Foveate(acuity_map=torch.ones(3, 3), field_of_view=40)
    assert waits_of(transform, torch.rand(2, 3, 8, 8, device=NAME)) == []


@pytest.mark.parametrize("kind", [LogPolar, CorticalWarp])
def test_a_warps_maps_never_wait(kind):
    warp, fixations = kind(8), torch.rand(2, 2, device=NAME)
    for method, shape in [
        (warp.points_to_view, (2, 2)),
        (warp.points_to_image, (2, 2)),
        (warp.boxes_to_view, (2, 4)),
        (warp.boxes_to_image, (2, 4)),
        (warp.masks_to_image, (2, 8, 8)),
        (warp.unwarp, (2, 1, 8, 8)),
    ]:
        assert waits_of(method, torch.ones(shape, device=NAME), fixations, (9, 12)) == []


@pytest.mark.parametrize("front_end", list(FRONT_ENDS))
def test_classifiers_give_the_cpus_logits_and_never_wait(front_end):
    fields = {"front_end": front_end, "noise_std": 0.1, "blur_sigma": 1.5}
    model = models.Classifier(models.ClassifierConfig("ab", "xresnet-10-0.125", 16, **fields))
    moved = copy.deepcopy(model).to(NAME).eval()
    for size in ((16, 16), (20, 24)):
        images = torch.rand(2, 3, *size)
        torch.testing.assert_close(moved(images.to(NAME)).cpu(), model.eval()(images))
        assert waits_of(moved, images.to(NAME)) == []
    assert waits_of(lambda x: moved.train()(x).sum().backward(), images.to(NAME)) == []


@pytest.mark.parametrize("shared", [True, False])
def test_scanpaths_never_wait_and_still_notice_new_weights(shared):
    model, images = small_classifier(), torch.rand(1, 3, 64, 64, device=NAME)
    models.use_scanpaths(model, small_gaze(model if shared else small_classifier()), 2).to(NAME)
    model(images)  # The trunks are compared again once the gaze model has moved.
    assert waits_of(model, images) == []
    assert model.policy.shares_trunk == shared
    with torch.no_grad():
        next(model.backbone.parameters()).neg_()
    assert not model.policy.shares_trunk


def test_pgds_waits_do_not_grow_with_its_steps():
    model = models.Classifier(models.ClassifierConfig("ab", "wideresnet-10-0.25", 8)).eval()
    images = torch.rand(2, 3, 8, 8, device=NAME)
    attack = partial(attacks.pgd, model, images, model.to(NAME)(images).argmax(1), 1e-6)
    assert waits_of(partial(attack, steps=4)) == waits_of(partial(attack, steps=2))


def test_a_checkpoint_from_the_device_opens_on_the_cpu(tmp_path):
    model, images = small_classifier(), torch.rand(1, 3, 64, 64)
    logits = model(images)
    models.save(model.to(NAME), tmp_path / "model.pt")
    assert torch.equal(models.load(tmp_path / "model.pt")(images), logits)


def _train(data, output, rank=0, ranks=1, port=0):
    if ranks > 1:
        group = {"RANK": rank, "WORLD_SIZE": ranks, "LOCAL_RANK": 0, "MASTER_PORT": port}
        os.environ.update({name: str(n) for name, n in group.items()}, MASTER_ADDR="127.0.0.1")
    training_jobs.train_here(data, output, f"--device {NAME} --epochs 1")


def test_training_waits_at_no_step_that_it_does_not_log(tmp_path):
    counts = []
    for images in (10, 30):
        data = training_jobs.write_images(tmp_path / f"data{images}", train=images)
        with recording_waits() as waits:
            _train(data, tmp_path / f"run{images}")
        counts.append(len(waits))
    assert counts[0] == counts[1]


def test_two_ranks_train_under_nccls_rules(tmp_path, monkeypatch):
    data, port = training_jobs.write_images(tmp_path / "data"), training_jobs._free_port()
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["second_device.plugin", __name__])
    start = context.Process
    jobs = [start(target=_train, args=(data, tmp_path / "run", n, 2, port)) for n in range(2)]
    try:
        for job in jobs:
            job.start()
        for job in jobs:
            job.join(120)
        assert [job.exitcode for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            job.kill()
    assert models.load(tmp_path / "run").classes == tuple(training_jobs.COLOURS)
