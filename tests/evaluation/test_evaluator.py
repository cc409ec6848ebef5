import copy
import traceback
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.evaluation_toys import CLASSES, Colours, classifier, columns, run
from torch import nn

from fovtransforms import attacks, models
from fovtransforms._utils.digests import derive_seed
from fovtransforms.datasets import DataError
from fovtransforms.evaluation import Protocol, oracle_grid
from fovtransforms.evaluation.engine import scoring
from fovtransforms.evaluation.engine.identity import identify
from fovtransforms.evaluation.engine.images import Batch
from fovtransforms.evaluation.engine.prepared_model import prepare

CPU = torch.device("cpu")
APGD = Protocol(attack="apgd", budgets=(0.01, 0.03), steps=5)


def test_attacked_accuracy_is_the_true_one(tinted, tinted_batch, tmp_path, device):
    images, labels = tinted_batch
    result = run(Colours(), tinted, replace(APGD, budgets=(0, 0.01, 0.03)), tmp_path, device=device)
    top = images.mean((2, 3)).flip(1).topk(2)
    radii = torch.where(top.indices[:, 0] == labels, -top.values.diff()[:, 0] / 2, -1)
    assert result.records["correct"].tolist() == (radii > 0).tolist()
    for eps, records in result.attacked.items():
        assert records["correct"].tolist() == (radii > eps).tolist()
        assert records["distance"].max() == pytest.approx(eps, abs=1e-6)
    assert 1 > result.accuracy(0).value > result.accuracy(0.01).value > result.accuracy(0.03).value
    assert result.findings == ()


def test_the_attack_is_few_calls_from_evaluate(tinted, tmp_path):
    depths = []

    def attack(model, images, labels, eps):
        depths.append([frame.name for frame in traceback.extract_stack()][::-1].index("evaluate"))
        return images

    run(Colours(), tinted, Protocol(attack=attack, budgets=(0.01,), check=False), tmp_path)
    assert depths == [8]


def test_an_attack_never_puts_an_image_right(monkeypatch):
    """FALcon's wrong images are attacked too, while some box of theirs has the true label."""
    answers = iter([1, 0])

    def classify(model, target, batch):
        predictions = (batch.labels + next(answers)) % 3
        right = predictions == batch.labels
        return {"prediction": predictions, "correct": right, "any_correct": right | True}

    monkeypatch.setattr(scoring, "_classify", classify)
    monkeypatch.setattr(scoring, "attack", lambda *a, **_: (a[2].images, torch.zeros(1)))
    batch = Batch(torch.rand(1, 3, 8, 8), torch.tensor([0]), torch.tensor([0]))
    model = prepare(Colours(), Protocol(), None, CPU)
    found = scoring.score(model, Protocol(budgets=(0.1,)), False, batch, None)
    assert (found["prediction"].tolist(), found["correct"].tolist()) == ([1], [False])


def test_leaves_the_model_and_the_random_state_as_they_were(tinted, tmp_path):
    model = classifier(noise_std=0.1).train()
    before, state = copy.deepcopy(model), torch.get_rng_state()
    protocol = replace(APGD, fixations="center", viewing_distance=0, straight_through=True)
    run(model, tinted.select(slice(3)), protocol, tmp_path)
    assert torch.equal(torch.get_rng_state(), state)
    assert identify(model) == identify(before)
    assert model.training
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


def test_a_wrapper_has_its_classifiers_crop_and_labels(tinted, tmp_path):
    model = classifier("none")
    model.config = replace(model.config, classes=CLASSES[::-1])
    bare = run(model, tinted, Protocol(), tmp_path)
    wrapped = run(nn.Sequential(nn.Identity(), model), tinted, Protocol(), tmp_path)
    assert wrapped.model["size"] == 32
    assert columns(wrapped) == columns(bare)


def test_a_missing_class_cannot_shift_the_labels(tinted, tmp_path):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 4))
    with pytest.raises(DataError, match=r"4 outputs, but .* has 3 classes"):
        run(model, tinted, Protocol(), tmp_path)
    model.classes = ("amber", *CLASSES)
    assert run(model, tinted, Protocol(), tmp_path).records["label"].min() == 1


def test_random_fixations_are_drawn_afresh_under_attack(tinted, tmp_path, monkeypatch):
    model, given, forward = classifier("rwarp"), [], models.Classifier.forward
    model.policy = lambda images: 32 * torch.rand(len(images), 1, 2)

    def watched(model, images, fixations=None):
        given.append(fixations)
        return forward(model, images, fixations)

    monkeypatch.setattr(models.Classifier, "forward", watched)
    protocol = replace(APGD, budgets=(0.01,), steps=1, check=False)
    result = run(model, tinted.select(slice(2)), protocol, tmp_path)
    assert [finding.kind for finding in result.findings] == ["random"]
    assert all(fixations is None for fixations in given)
    assert not result.protocol.freeze_fixations


def test_the_batch_size_changes_nothing(tinted, tmp_path):
    protocol = replace(APGD, attack="pgd", steps=1, norm="l2", budgets=(1,), check=False)
    small, large = (
        run(Colours(), tinted, protocol, tmp_path / str(size), batch_size=size).attacked[1]
        for size in (5, 24)
    )
    np.testing.assert_allclose(small["distance"], large["distance"], rtol=1e-5)
    assert small["correct"].tolist() == large["correct"].tolist()


@pytest.mark.parametrize(
    "changes",
    [{"viewing_distance": 0, "test_noise": False}, {"fixations": "center", "affine_views": True}],
)
def test_views_are_those_of_a_model_loaded_so(changes, tinted_batch, tmp_path):
    model, images = classifier(noise_std=0.1), tinted_batch[0][:2]
    models.save(model, tmp_path / "model.pt")
    ready = prepare(model, Protocol(**changes), None, CPU)
    prepared, protocol = ready.scored, ready.protocol
    assert torch.equal(prepared(images), models.load(tmp_path / "model.pt", **changes)(images))
    assert not torch.equal(prepared(images), model(images))
    own = {"fixations": "five", "viewing_distance": 3, "test_noise": True, "affine_views": False}
    assert protocol == Protocol(**own | changes)


def test_the_oracle_takes_any_fixation_that_is_right(tinted, tinted_batch, tmp_path):
    grid = oracle_grid(224, 224)
    assert grid[:8].tolist() == [*([x, 0] for x in (0, 37, 74, 111, 148, 185, 223)), [0, 37]]
    model, (images, labels) = classifier("rwarp"), (part[::4] for part in tinted_batch)
    result = run(model, tinted.select(slice(None, None, 4)), Protocol(fixations="oracle"), tmp_path)
    hits = model.view_logits(images, oracle_grid(32, 32)[None]).argmax(2) == labels[:, None]
    assert result.records["fixation_correct"].tolist() == hits.tolist()
    assert result.records["correct"].tolist() == hits.any(1).tolist() != hits.all(1).tolist()
    assert result.is_bound


def test_the_oracle_is_attacked_at_each_fixation(tinted, tinted_batch, tmp_path):
    model, (images, labels) = classifier("rwarp"), (part[::8] for part in tinted_batch)
    protocol = Protocol(fixations="oracle", attack="apgd", budgets=(0.004,), steps=1, check=False)
    result = run(model, tinted.select(slice(None, None, 8)), protocol, tmp_path)
    hits, seeds = (
        result.attacked[0.004]["fixation_correct"],
        [derive_seed(0, n) for n in (0, 8, 16)],
    )
    assert 0 < hits.sum() < result.records["fixation_correct"].sum()
    for index, point in enumerate(oracle_grid(32, 32)[:, None, None]):
        found = attacks.apgd(model, images, labels, 0.004, 1, fixations=point, seeds=seeds)
        assert hits[:, index].tolist() == (model(found, point).argmax(1) == labels).tolist()


@pytest.mark.parametrize("freeze", [True, False])
def test_scanpaths_are_frozen_on_the_clean_image(freeze, tinted, tinted_batch, tmp_path):
    model = classifier(backbone="xresnet-10-0.25", viewing_distance=0)
    gaze, (images, _) = models.GazeModel.on(model), (part[::6] for part in tinted_batch)
    follower = models.use_scanpaths(copy.deepcopy(model), gaze.eval(), count=2)
    labels = follower(images).argmax(1).detach()
    samples = replace(tinted.select(slice(None, None, 6)), labels=labels.numpy())
    protocol = Protocol(attack="pgd", norm="l2", budgets=(9,), steps=2, check=False)
    protocol = replace(protocol, fixation_count=2, freeze_fixations=freeze)
    result = run(model, samples, protocol, tmp_path, gaze=gaze)

    fixations = follower.policy(images) if freeze else None
    seeds = [derive_seed(0, id) for id in samples.ids.tolist()]
    found = attacks.pgd(follower, images, labels, 9, 2, norm="l2", fixations=fixations, seeds=seeds)
    distances = (found - images).flatten(1).norm(dim=1)
    np.testing.assert_allclose(result.attacked[9]["distance"], distances, rtol=1e-4)
    expected = follower(found, fixations).argmax(1)
    assert result.attacked[9]["prediction"].tolist() == expected.tolist()
    assert (result.protocol.fixations, result.protocol.fixation_count) == ("scanpath", 2)

    other = run(model, samples, protocol, tmp_path, gaze=models.GazeModel.on(model))
    assert other.model["gaze"] != result.model["gaze"]
    assert prepare(follower, Protocol(), None, CPU).protocol.fixation_count == 2


def test_any_module_says_how_to_crop_and_label_its_images(tinted, tmp_path):
    class Config:
        size, preset, classes = 20, "margin", ("mauve", *reversed(CLASSES))

    class Other(nn.Module):
        config = Config

        def forward(self, images):
            assert images.shape[1:] == (3, 20, 20)
            return nn.functional.pad(images.mean((2, 3)), (1, 0))

    result = run(Other(), tinted, Protocol(), tmp_path)
    assert result.records["label"].tolist() == [3] * 8 + [2] * 8 + [1] * 8
    assert result.accuracy().value > 0.8
    assert result.model["preset"] == "margin"


def test_models_that_do_not_fit_are_refused(tinted, tmp_path):
    stranger, short = (
        Colours(),
        nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2)),
    )
    stranger.classes = ("cat", "dog", "red")
    with pytest.raises(DataError, match="not among"):
        run(stranger, tinted, Protocol(), tmp_path)
    for model, protocol, reason in [
        (short, Protocol(), "label 2, but the model 2 outputs"),
        (Colours(float("nan")), Protocol(), "NaN"),
        (nn.Identity(), Protocol(), r"\[B, classes\] logits"),
        (classifier(), Protocol(fixations="scanpath"), "need a gaze model"),
        (Colours(), Protocol(attack="apgd"), "needs budgets"),
    ]:
        with pytest.raises(ValueError, match=reason):
            run(model, tinted, protocol, tmp_path)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"attack": "apgd", "budgets": [8]}, "give 8/255"),
        ({"attack": "fgsm", "budgets": [0.1]}, "attack must be"),
        ({"budgets": 0.03}, r"write \[0.03\]"),
        ({"norm": "l1"}, "norm must be"),
        ({"corruption": "fog"}, "go together"),
        ({"corruption": "rain", "severity": 1}, "corruption must be"),
        ({"steps": 0}, "at least 1"),
        ({"viewing_distance": -1}, "viewing_distance"),
        ({"certify_sigma": 0.1, "fixations": "oracle"}, "neither an attack nor the oracle"),
    ],
)
def test_bad_protocols_are_refused(fields, reason):
    with pytest.raises(ValueError, match=reason):
        Protocol(**fields)
