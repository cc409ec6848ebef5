"""Whatever module a user brings is scored as it stands."""

import copy
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support.evaluation_toys import CLASSES, SIDE, Colours, classifier, columns, run
from torch import nn
from torch.nn.utils import parametrizations, prune

from fovtransforms import models
from fovtransforms.evaluation import (
    IdleOptionWarning,
    Protocol,
    Variant,
    evaluate_models,
    load_results,
)
from fovtransforms.evaluation.transfer import prepare_surrogate
from fovtransforms.models.normalisation import with_own_normalisation

CPU = torch.device("cpu")
APGD = Protocol(attack="apgd", budgets=(0.03,), steps=3, size=SIDE)
EXAMPLE = torch.rand(2, 3, SIDE, SIDE)


def plain():
    linear = nn.Linear(3, 3, bias=False)
    linear.weight.data = 30 * torch.eye(3).flip(0)
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), linear).eval()


class Around(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.inner, self.finish = plain(), finish

    def forward(self, images):
        return self.finish(self.inner(images))


def altered(change):
    model = plain()
    change(model[2])
    return model


class InPlace(Around):
    """Normalises its input in place, and keeps a count where others keep names."""

    classes = 3

    def forward(self, images):
        return super().forward(images.sub_(0.5))


class Spectral(Around):
    def __init__(self):
        super().__init__(lambda logits: logits)
        self.register_buffer("turn", torch.tensor(1j))

    def forward(self, images):
        return super().forward((images * self.turn).imag)


def with_array_of_names():
    model = plain()
    model.classes = np.array(CLASSES)
    return model


def exported():
    batch = {0: torch.export.Dim.AUTO}
    return torch.export.export(plain(), (EXAMPLE,), dynamic_shapes=(batch,)).module()


MODULES = {
    "scripted": lambda: torch.jit.script(plain()),
    "traced": lambda: torch.jit.trace(plain(), EXAMPLE),
    "fx": lambda: torch.fx.symbolic_trace(plain()),
    "exported": exported,
    "compiled": lambda: torch.compile(plain(), backend="eager"),
    "parallel": lambda: nn.DataParallel(plain()).cpu(),
    "pruned": lambda: altered(lambda layer: prune.l1_unstructured(layer, "weight", 6)),
    "weight norm": lambda: altered(nn.utils.weight_norm),
    "parametrised": lambda: altered(parametrizations.weight_norm),
    "holding a lock": lambda: altered(lambda layer: setattr(layer, "lock", threading.Lock())),
    "bfloat16": lambda: plain().bfloat16(),
    "float64": lambda: plain().double(),
    "in place": lambda: InPlace(lambda logits: logits),
    "complex": Spectral,
    "array of names": with_array_of_names,
    "squeezing": lambda: Around(torch.squeeze),
    "hugging face": lambda: Around(lambda logits: SimpleNamespace(logits=logits)),
}


@pytest.fixture(scope="module")
def expected(tinted, tmp_path_factory):
    return run(plain(), tinted, APGD, tmp_path_factory.mktemp("plain"))


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("kind", MODULES)
def test_every_form_of_a_module_has_its_accuracy(kind, expected, tinted, tmp_path):
    result = run(MODULES[kind](), tinted, APGD, tmp_path, batch_size=23)  # and a batch of one
    for eps in (0, 0.03):
        assert result.at(eps)["correct"].tolist() == expected.at(eps)["correct"].tolist()
    assert 0 < result.accuracy(0.03).value < result.accuracy().value
    assert not result.findings


def test_a_squeezing_model_is_certified(tinted, tmp_path):
    protocol = Protocol(certify_sigma=0.1, certify_samples=34, size=SIDE)
    squeezed, kept = (
        run(model, tinted.spread(3), protocol, tmp_path, batch_size=33)
        for model in (Around(torch.squeeze), plain())
    )
    assert columns(squeezed) == columns(kept)


def test_a_bare_timm_module_gets_its_own_resizing_and_normalisation(tmp_path):
    model = timm.create_model("test_resnet.r160_in1k", num_classes=2).eval()
    model.pretrained_cfg |= {"mean": (0.1, 0.5, 0.9), "crop_pct": 0.7, "interpolation": "bicubic"}
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = []
    for name, side in (("a", 250), ("b", 331)):
        (tmp_path / "data" / name).mkdir(parents=True)
        image = Image.fromarray(torch.randint(256, (9, 12, 3), dtype=torch.uint8).numpy())
        image = image.resize((side, 240), Image.Resampling.NEAREST)
        image.save(tmp_path / "data" / name / "0.png")
        expected.append(model(transform(image)[None]).softmax(1).max().item())
    result = run(model, tmp_path / "data", Protocol(diagnostics=True), tmp_path)
    assert result.records["confidence"] == pytest.approx(expected, abs=2e-5)
    assert (result.model["crop_ratio"], result.model["interpolation"]) == (0.7, "bicubic")
    for running in (nn.DataParallel(model), torch.compile(model, backend="eager")):
        same = run(running, tmp_path / "data", Protocol(diagnostics=True), tmp_path / "running")
        assert same.records["confidence"] == pytest.approx(expected, abs=2e-5)


def test_lgvs_bare_surrogates_get_their_normalisation():
    model = timm.create_model("test_resnet", num_classes=2).eval()
    surrogate = prepare_surrogate([model], Protocol(attack="lgv_bim", budgets=(0.1,)), None, CPU)
    expected = with_own_normalisation(model)(EXAMPLE)
    assert torch.equal(surrogate.attacked[0](EXAMPLE), expected)


@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_logits_that_an_attack_breaks_yield_no_figure(fault, tinted, tmp_path):
    class Fragile(Colours):
        def forward(self, images):
            is_clean = ((255 * images).frac() - 0.5).abs().amin((1, 2, 3)) > 0.49
            return super().forward(images).where(is_clean[:, None], fault)

    assert run(Fragile(), tinted, Protocol(), tmp_path / "clean").accuracy().value > 0.8
    with pytest.raises(ValueError, match="NaN or infinite"):
        run(Fragile(), tinted, replace(APGD, check=False), tmp_path)
    assert not load_results(tmp_path)


@pytest.mark.parametrize(
    ("fields", "options", "idle"),
    [
        ({"viewing_distance": 1}, {}, "viewing_distance=1"),
        ({"fixations": "center"}, {}, "fixations=center"),
        ({"steps": 7}, {}, "steps=7"),
        ({"budgets": (0.1,), "steps": 1, "step_size": 0.1}, {}, "step_size=0.1"),
        ({"budgets": (0.1,), "steps": 1, "precision": "tf32"}, {}, "precision=tf32"),
        ({"certify_samples": 5}, {}, "certify_samples=5"),
        ({"corruption": "contrast", "severity": 1, "crop_ratio": 0.5}, {}, "crop_ratio=0.5"),
        ({}, {"gaze": "runs/gaze"}, "The gaze model"),
        ({}, {"corrupted": "imagenet-c"}, "corrupted"),
    ],
)
def test_an_option_that_cannot_act_is_named(fields, options, idle, tinted, tmp_path):
    if "corruption" in fields:
        pytest.importorskip("imagecorruptions")
    with pytest.warns(IdleOptionWarning, match=f"{idle}.* has no effect on mine"):
        run(Colours(), tinted.spread(2), Protocol(**fields), tmp_path, name="mine", **options)
    [stored] = load_results(tmp_path)
    assert len(stored.notes) == 1
    assert idle in stored.notes[0]


def test_a_variants_option_that_cannot_act_is_named(tinted, tmp_path):
    named = {"mine": Variant(Colours(), {"viewing_distance": 1}, gaze="runs/gaze")}
    with pytest.warns(IdleOptionWarning):
        found = evaluate_models(named, tinted.spread(2), Protocol(), tmp_path, progress=False)
    idle = "viewing_distance=1", "Its gaze model"
    assert found["mine"].notes == tuple(f"{option} has no effect on mine" for option in idle)


def test_numbered_folders_are_noted_for_a_model_without_names(tmp_path):
    for number in range(11):
        (tmp_path / f"data/{number}").mkdir(parents=True)
        Image.new("RGB", (SIDE, SIDE)).save(tmp_path / f"data/{number}/0.png")
    model = nn.Sequential(plain(), nn.Linear(3, 11))
    [note] = run(model, tmp_path / "data", Protocol(size=SIDE), tmp_path).notes
    assert "sorts them as text" in note
    model.classes = sorted(map(str, range(11)))
    assert not run(model, tmp_path / "data", Protocol(size=SIDE), tmp_path).notes


@pytest.mark.filterwarnings("error::fovtransforms.evaluation.IdleOptionWarning")
def test_options_that_act_are_not_named(tinted, tmp_path):
    views = {"viewing_distance": 3, "fixations": "center", "test_noise": False, "size": 40}
    protocol = Protocol(budgets=(0.1,), steps=1, straight_through=True, check=False, **views)
    assert not run(classifier(noise_std=0.1), tinted.spread(2), protocol, tmp_path).notes


@pytest.mark.filterwarnings("ignore:.*trained")
def test_active_models_get_the_adaptive_attack_or_a_finding(tinted, tmp_path):
    gfnet = models.GFNet(classes=CLASSES, encoder="4,M", patch_size=16, width=8, size=SIDE)
    protocol, few = Protocol(budgets=(0.03,), steps=1, check=False), tinted.spread(3)
    for model in (gfnet, nn.Sequential(nn.Identity(), gfnet)):
        assert run(model, few, protocol, tmp_path).protocol.attack == "adaptive"
    assert run(Colours(), few, protocol, tmp_path).protocol.attack == "apgd"
    weaker = run(gfnet, few, replace(protocol, attack="apgd"), tmp_path)
    assert [finding.kind for finding in weaker.findings] == ["not-adaptive"]


def test_several_models_give_what_each_gives_alone(tinted, tmp_path):
    small = copy.deepcopy(Colours(20.0))
    small.size = 16
    named = {"colours": Colours(), "small": small, "rblur": classifier()}
    protocol = replace(APGD, size=None, steps=1, check=False)
    options = {"workers": 0, "progress": False, "device": "cpu"}
    together = evaluate_models(named, tinted.spread(6), protocol, tmp_path / "all", **options)
    for name, model in named.items():
        assert columns(together[name]) == columns(run(model, tinted.spread(6), protocol, tmp_path))


def test_half_precision_attacks_but_float32_scores(tinted, tmp_path, device):
    seen = set()

    def watch(logits):
        seen.add((logits.dtype, logits.requires_grad))
        return logits

    # At this scale bfloat16 makes many mistakes that float32 does not.
    protocol = replace(APGD, budgets=(0.004, 0.02, 0.03), check=False)
    exact = run(plain(), tinted, protocol, tmp_path, device=device)
    half = run(
        Around(watch), tinted, replace(protocol, precision="bfloat16"), tmp_path, device=device
    )
    assert (torch.bfloat16, True) in seen
    assert half.protocol.precision == "bfloat16"
    for eps in (0, *protocol.budgets):
        assert half.at(eps)["correct"].tolist() == exact.at(eps)["correct"].tolist()


def test_a_mistake_of_half_precision_alone_does_not_end_the_attack(expected, tinted, tmp_path):
    def wrong_in_half(logits):
        return logits.roll(1, 1) if logits.dtype == torch.bfloat16 else logits

    result = run(Around(wrong_in_half), tinted, replace(APGD, precision="bfloat16"), tmp_path)
    assert result.accuracy(0.03) == expected.accuracy(0.03)


def test_a_gpu_scores_without_tf32_and_leaves_the_setting(tinted, tmp_path):
    seen = set()
    model = Around(lambda logits: seen.add(torch.backends.cudnn.allow_tf32) or logits)
    run(model, tinted, Protocol(size=SIDE), tmp_path)
    assert seen == {False}
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.slow
def test_a_compiled_evaluation_has_the_same_accuracy(expected, tinted, tmp_path, device):
    result = run(plain(), tinted, APGD, tmp_path, compile=True, device=device)
    assert result.at(0.03)["correct"].tolist() == expected.at(0.03)["correct"].tolist()
