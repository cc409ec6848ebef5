import math
from dataclasses import astuple, replace

import pytest
import torch

from fovtransforms.models import Classifier
from fovtransforms.models.backbones import family
from fovtransforms.training import Classification, Engine, Options, paper_settings
from fovtransforms.training.settings import METHODS

NARROW = {
    "wideresnet": "wideresnet-10-0.25",
    "xresnet": "xresnet-10-0.125",
    "mixer": "mixer-1-16",
    "vit": "vit-1-16",
}
ROWS = [
    paper_settings(dataset, method)
    for method in METHODS
    for dataset in ("cifar10", "ecoset10", "ecoset", "imagenet")
    if (dataset, method) != ("cifar10", "voneblock")
] + [
    paper_settings("ecoset10", method, backbone=backbone)
    for backbone in ("mixer-8-512", "vit-8-512")
    for method in ("plain", "adversarial", "rwarp", "rblur")
]
each_row = pytest.mark.parametrize(
    "row",
    ROWS,
    ids=lambda row: f"{row.dataset}-{row.method}-{family(row.model.backbone)}",
)


def assert_takes_a_step(row, **changes):
    torch.manual_seed(0)
    model = Classifier(replace(row.model, classes="abc", **changes))
    schedule = row.optimisation.build(model.parameters(), 10)
    engine = Engine(Classification(model, row.eps), schedule, torch.device("cpu"), Options())
    *_, head = model.backbone.parameters()
    before, size = head.clone(), model.config.size
    batch = torch.randint(256, (2, 3, size, size), dtype=torch.uint8), torch.tensor([0, 2])
    assert engine.step(batch).isfinite()
    assert not torch.equal(head, before)
    assert engine.is_finite()
    assert math.isfinite(engine.score([batch])["loss"])


@each_row
def test_every_row_takes_a_step_on_a_narrow_backbone(row):
    assert_takes_a_step(row, backbone=NARROW[family(row.model.backbone)], size=32)


@pytest.mark.slow
@each_row
def test_every_row_takes_a_step_at_full_size(row):
    assert_takes_a_step(row)


@pytest.mark.parametrize(
    ("datasets", "methods", "printed"),
    [
        ("cifar10", "plain adversarial rwarp rblur gnoise", (128, 60, 0.4, "linear", 0.2, 5e-5)),
        ("ecoset10", "plain adversarial rwarp gnoise grey", (128, 60, 0.4, "linear", 0.2, 5e-4)),
        ("ecoset10", "rblur voneblock gblur noise-blur", (128, 60, 0.1, "linear", 0.1, 5e-4)),
        ("ecoset imagenet", "plain adversarial", (256, 25, 0.2, "linear", 0.2, 5e-4)),
        ("ecoset imagenet", "rwarp", (256, 25, 0.1, "linear", 0.2, 5e-4)),
        ("ecoset imagenet", "rblur voneblock gnoise gblur", (256, 25, 0.1, "cosine", 0.1, 5e-4)),
    ],
)
def test_methods_take_their_row_of_the_papers_table(datasets, methods, printed):
    for dataset in datasets.split():
        for method in methods.split():
            assert astuple(paper_settings(dataset, method).optimisation) == ("sgd", *printed)


def test_noise_and_exceptions_follow_the_paper():
    sets = ("cifar10", "ecoset10", "ecoset", "imagenet")
    assert [paper_settings(s, "rblur").model.noise_std for s in sets] == [
        1 / 16,
        1 / 4,
        1 / 8,
        1 / 8,
    ]
    assert paper_settings("imagenet", "rwarp").model.noise_std == 0
    assert paper_settings("imagenet", "voneblock").augmentation == "crop-flip"
    assert paper_settings("ecoset10", "voneblock").augmentation is None
    vit = paper_settings("ecoset10", "rblur", backbone="vit")
    assert astuple(vit.optimisation) == ("adam", 128, 60, 0.001, "linear", 0.2, 5e-5)
    assert (vit.model.noise_std, vit.model.viewing_distance) == (0.25, 0)


def test_changes_reach_their_field_or_are_refused():
    changed = paper_settings("ecoset10", "gblur", blur_sigma=3, epochs=5, seed=2)
    assert (changed.model.blur_sigma, changed.optimisation.epochs, changed.seed) == (3, 5, 2)
    with pytest.raises(ValueError, match="no voneblock model for cifar10"):
        paper_settings("cifar10", "voneblock")
    with pytest.raises(ValueError, match="beta has no effect"):
        paper_settings("cifar10", "plain", beta=0.01)
    with pytest.raises(ValueError, match="8/255"):
        paper_settings("cifar10", "adversarial", eps=8)


def rates_and_momenta(dataset, steps):
    optimisation = paper_settings(dataset, "rblur", epochs=1).optimisation
    schedule = optimisation.build([torch.nn.Parameter(torch.zeros(1))], steps)
    seen = []
    for _ in range(steps):
        (group,) = schedule.optimizer.param_groups
        seen.append((group["lr"], group["momentum"]))
        schedule.optimizer.step()
        schedule.step()
    return seen


@pytest.mark.parametrize(
    ("dataset", "corners"),
    [
        ("cifar10", {0: (0.016, 0.95), 19: (0.4, 0.85), 59: (0.2000008, 0.9), 99: (1.6e-6, 0.95)}),
        ("imagenet", {0: (0.01, 0.95), 9: (0.1, 0.85), 18: (0.01, 0.95), 99: (1e-6, 0.95)}),
    ],
)
def test_schedules_pass_through_the_papers_corners(dataset, corners):
    seen = rates_and_momenta(dataset, 100)
    for step, expected in corners.items():
        assert seen[step] == pytest.approx(expected)


@pytest.mark.parametrize("dataset", ["cifar10", "imagenet"])
def test_the_shortest_runs_have_a_schedule(dataset):
    for steps in range(1, 22):
        assert all(0 < lr <= 0.4001 for lr, _ in rates_and_momenta(dataset, steps))
