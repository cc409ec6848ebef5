"""Stored work is reused only where it still holds, and is never shown once it does not."""

import copy
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support.evaluation_toys import CLASSES, SIDE, Colours, classifier, columns, run
from torch import nn

from fovtransforms import attacks
from fovtransforms.evaluation import Protocol, load_results, report, results, write_report
from fovtransforms.evaluation.attack_table import ATTACKS
from fovtransforms.evaluation.engine.identity import identify
from fovtransforms.evaluation.reporting.report import update_report

PGD = Protocol(attack="pgd", budgets=(0.01, 0.03), steps=1, check=False)
EVERYTHING = {"clean": 24, "pgd linf 0.01": 24, "pgd linf 0.03": 24}


def timm_model():
    model = timm.create_model("test_resnet", num_classes=3)
    model.classes, model.size = CLASSES, SIDE
    return model


@pytest.mark.parametrize("make", [partial(classifier, noise_std=0.1), timm_model])
def test_our_kinds_and_timms_are_reused_budget_by_budget(make, tinted, tmp_path, capsys):
    model = make()
    both = run(model, tinted, PGD, tmp_path)
    model.eval()(torch.rand(1, 3, 40, 40))  # which fills its caches
    one = run(copy.deepcopy(model), tinted, replace(PGD, budgets=(0.03,)), tmp_path, progress=True)
    assert (both.reused, one.reused) == ({}, {"clean": 24, "pgd linf 0.03": 24})
    assert "pgd linf 0.03: reused 24 images" in capsys.readouterr().err
    assert columns(one)[0.03] == columns(both)[0.03]
    assert run(model, tinted, Protocol(), tmp_path, batch_size=5).reused == {"clean": 24}
    assert len(load_results(tmp_path)) == 3


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: next(model.backbone.parameters()).data.mul_(2),
        lambda model: setattr(model.front_end, "beta", 0.2),
        lambda model: setattr(model, "policy", lambda images: torch.ones(len(images), 1, 2)),
        lambda model: model.backbone.register_forward_hook(lambda _, __, logits: -logits),
        lambda model: model.backbone.add_module("head", nn.Sequential(model.backbone.head)),
    ],
)
def test_an_edited_model_of_ours_is_measured_again(edit, tinted, tmp_path):
    model, few = classifier(), tinted.select(slice(2))
    run(model, few, Protocol(), tmp_path)
    edit(model)
    assert not run(model, few, Protocol(), tmp_path).reused


def test_a_recurrent_layer_is_not_the_users_code():
    assert not identify(nn.GRU(2, 2)).has_own_code


def test_a_patched_library_class_is_the_users_code(tinted, tmp_path, monkeypatch):
    model = classifier("none")
    for factor in (1, -1):
        monkeypatch.setattr(nn.Linear, "forward", lambda _, values, k=factor: k * values[:, :3])
        assert not run(model, tinted, Protocol(), tmp_path).reused


def test_fixing_an_attack_retires_its_results_alone(tinted, tmp_path, monkeypatch):
    model = classifier("none")
    run(model, tinted, PGD, tmp_path)
    run(model, tinted, Protocol(), tmp_path)
    monkeypatch.setitem(ATTACKS, "pgd", replace(ATTACKS["pgd"], version=2))
    assert [result.protocol.attack for result in load_results(tmp_path)] == [None]
    assert "a measure has been fixed" in update_report(tmp_path).read_text(encoding="utf-8")
    assert run(model, tinted, PGD, tmp_path).reused == {"clean": 24}
    monkeypatch.setitem(results.MEASURE_VERSIONS, "scoring", 2)
    assert not load_results(tmp_path)
    assert not run(model, tinted, PGD, tmp_path).reused


def test_each_image_is_known_by_its_content(tinted_folder, tmp_path):
    data, model = shutil.copytree(tinted_folder, tmp_path / "data"), classifier("none")
    run(model, data, PGD, tmp_path)
    moved = shutil.copytree(data, tmp_path / "moved")
    assert run(model, moved, PGD, tmp_path / ".").reused == EVERYTHING
    run(model, data, PGD, tmp_path)
    Image.new("RGB", (SIDE, SIDE), "red").save(data / "green/5.png")
    again = run(model, data, Protocol(), tmp_path)
    assert again.reused == {"clean": 23}
    assert columns(again) == columns(run(model, data, Protocol(), tmp_path / "fresh"))
    standing = {(r.data["path"], r.protocol.attack) for r in load_results(tmp_path)}
    assert standing == {(str(data), None), (str(moved), "pgd")}


def test_fewer_images_supersede_nothing(tinted, tmp_path):
    model = classifier("none")
    run(model, tinted, Protocol(), tmp_path)
    assert run(model, tinted.spread(5), Protocol(), tmp_path).reused == {"clean": 5}
    assert len(load_results(tmp_path)) == 2


class Defence(nn.Module):
    def __init__(self, step):
        super().__init__()
        self._step = step

    def forward(self, images):
        return self._step(images)


def edited(source, **constants):
    """The same class, before and after a change to its script."""
    scope = {"nn": nn, "__name__": "__main__", **constants}
    exec(f"class Edited(nn.Module):\n def forward(self, images): return {source} * images", scope)
    return scope["Edited"]()


def through_numpy(factor):
    return Defence(lambda images: torch.from_numpy(factor * images.numpy()))


@pytest.mark.parametrize(
    "scaling",
    [
        lambda factor: Defence(partial(torch.mul, other=factor)),
        lambda factor: Defence(torch.abs if factor > 0 else torch.neg),
        lambda factor: torch.jit.trace(edited(factor), torch.rand(1)),
        lambda factor: edited("settings['factor']", settings={"factor": factor}),
        edited,
        through_numpy,
    ],
)
def test_an_edited_defence_is_measured_again_and_supersedes_the_old(scaling, tinted, tmp_path):
    kept, negated = (
        run(Colours(front_end=scaling(factor)), tinted, Protocol(), tmp_path) for factor in (1, -1)
    )
    assert negated.accuracy().value < 0.2 < 0.8 < kept.accuracy().value
    assert [result.accuracy() for result in load_results(tmp_path)] == [negated.accuracy()]
    text = update_report(tmp_path).read_text(encoding="utf-8")
    assert "the model has changed since" in text
    assert str(kept.accuracy()) not in text


def test_a_users_model_is_measured_afresh_and_keeps_its_other_results(tinted, tmp_path):
    for protocol in (PGD, Protocol(), PGD):
        assert not run(Colours(), tinted, protocol, tmp_path).reused
    assert len(load_results(tmp_path)) == 2
    assert not list(tmp_path.glob("journals/**/*.jsonl"))


def test_an_edit_retires_the_old_attack_and_its_plots(tinted, tmp_path):
    run(Colours(), tinted, PGD, tmp_path, name="mine")
    update_report(tmp_path)
    run(Colours(-1.0), tinted, Protocol(), tmp_path, name="mine")
    run(Colours(2.0), tinted, Protocol(), tmp_path, name="another")
    assert "PGD" not in update_report(tmp_path).read_text(encoding="utf-8")
    assert not list(tmp_path.glob("attacks-*"))
    assert (len(load_results(tmp_path)), len(load_results(tmp_path, superseded=True))) == (2, 3)


def test_unnamed_modules_with_other_weights_stand_side_by_side(tinted, tmp_path):
    both = [run(classifier("none"), tinted, Protocol(), tmp_path) for _ in range(2)]
    assert len(load_results(tmp_path)) == 2
    text = report(both)
    assert "Superseded" not in text
    assert all(text.count(result.model["digest"][:8]) == 2 for result in both)
    named = [run(classifier("none"), tinted, Protocol(), tmp_path, name="run") for _ in range(2)]
    assert "Superseded" in write_report(named, tmp_path).read_text(encoding="utf-8")


class Stoppable(Colours):
    """Is interrupted at its `limit`th batch of five."""

    limit = None

    def forward(self, images):
        if len(images) == 5 and not images.requires_grad and Stoppable.limit is not None:
            Stoppable.limit -= 1
            if Stoppable.limit < 0:
                Stoppable.limit = None
                raise KeyboardInterrupt
        return super().forward(images)


def stop(model, data, protocol, output, batches):
    Stoppable.limit = batches
    with pytest.raises(KeyboardInterrupt):
        run(model, data, protocol, output, batch_size=5)
    assert not load_results(output)


def test_a_stopped_job_resumes_after_its_last_whole_batch(tinted, tmp_path):
    expected = run(Stoppable(), tinted, Protocol(), tmp_path / "whole")
    stop(Stoppable(), tinted, Protocol(), tmp_path, 3)
    [journal] = tmp_path.glob("journals/**/*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-20])
    resumed = run(Stoppable(), tinted, Protocol(), tmp_path, batch_size=8)
    assert resumed.reused == {"clean": 10}
    assert columns(resumed) == columns(expected)


@pytest.mark.parametrize(
    "step",
    [lambda images: 0.99 * images, lambda images: 2 * images.detach() - images],
    ids=["logits", "gradients"],
)
def test_a_stopped_job_does_not_resume_after_an_edit(step, tinted, tmp_path):
    stop(Stoppable(front_end=Defence(lambda images: images)), tinted, Protocol(), tmp_path, 3)
    assert not run(Stoppable(front_end=Defence(step)), tinted, Protocol(), tmp_path).reused


def test_a_model_that_draws_from_numpy_is_known_again(tinted, tmp_path):
    def noisy():
        return Colours(front_end=Defence(lambda images: images + 0.01 * np.random.randn()))

    state = np.random.get_state()[1].copy()
    first, second = (run(noisy(), tinted, protocol, tmp_path) for protocol in (Protocol(), PGD))
    assert first.model["digest"] == second.model["digest"]
    assert (np.random.get_state()[1] == state).all()


def test_a_users_attack_is_never_reused(tinted, tmp_path):
    model = classifier("none")
    for steps in (1, 2):
        attack = partial(attacks.bim, steps=steps)
        result = run(model, tinted, Protocol(attack=attack, budgets=(0.01,)), tmp_path)
    assert result.reused == {"clean": 24}
