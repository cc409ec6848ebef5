import copy
import gc
import math
import pickle
import weakref

import pytest
import torch
from support.gaze_fixtures import small_classifier, small_gaze

from fovtransforms import models
from fovtransforms.models import GazeModel, use_scanpaths


def joined(front_end="rblur", shared=True, count=5, **changes):
    classifier = small_classifier(front_end, **changes)
    gaze = small_gaze(classifier if shared else small_classifier(front_end, **changes))
    return use_scanpaths(classifier, gaze, count), gaze


def one_path(classifier, gaze, image, spread, count=5):
    """The published loop, on one image."""
    height, width = image.shape[1:]
    mask, x, y, path = torch.ones(height, width), 0, 0, []
    for _ in range(count):
        reach = int(2 * spread)
        for row in range(max(y - reach, 0), min(y + reach + 1, height)):
            columns = torch.arange(max(x - reach, 0), min(x + reach + 1, width))
            squared = (row - y) ** 2 + (columns - x) ** 2
            mask[row, columns] *= 1 - torch.exp(-squared / (2 * spread**2)) + 1e-8
        view = classifier.views(image[None], torch.tensor([[[x, y]]]).float())[0]
        y, x = divmod((gaze(view)[0] + mask.log()).argmax().item(), width)
        path.append([x, y])
    return path


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    ("front_end", "width"), [("rblur", 64), ("rblur", 83), ("rwarp", 64), ("foveate", 83)]
)
@torch.no_grad()
def test_batched_paths_equal_those_found_one_at_a_time(front_end, width, shared):
    classifier, gaze = joined(front_end, shared)
    images = torch.rand(4, 3, 64, width)
    paths = classifier.policy(images).tolist()
    spread = classifier.policy.spread(width)
    assert classifier.policy.shares_trunk == shared
    assert paths == [one_path(classifier, gaze, image, spread) for image in images]
    assert len({str(path) for path in paths}) > 1


def test_inhibition_has_the_published_width():
    assert joined("rblur")[0].policy.spread(224) == 32
    assert joined("rwarp")[0].policy.spread(224) == 28


def test_a_path_visits_peaks_in_order_and_gives_x_first():
    classifier = small_classifier("rwarp")
    gaze = GazeModel.on(classifier)
    peaks = [[48, 8], [8, 40], [56, 56]]
    with torch.no_grad():
        gaze.readout.output.weight.zero_()
        for height, (x, y) in zip((3, 2.5, 2), peaks, strict=True):
            gaze.readout.centre_bias[y, x] += height / 4
    path = use_scanpaths(classifier, gaze, 3).policy(torch.rand(1, 3, 64, 64))[0]
    # A peak is a cell of 4×4 pixels.
    assert (path // 4 * 4).tolist() == peaks


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("count", [1, 3])
def test_logits_and_gradients_are_those_of_the_frozen_path(shared, count, device):
    classifier = joined(shared=shared, count=count)[0].to(device)
    images = torch.rand(3, 3, 64, 64, device=device, requires_grad=True)
    free, frozen = classifier(images), classifier(images, classifier.policy(images))
    tolerance = {"atol": 1e-2, "rtol": 1e-2} if device == "cuda" else {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(free, frozen, **tolerance)
    gradients = [torch.autograd.grad(logits[:, 0].sum(), images) for logits in (free, frozen)]
    torch.testing.assert_close(*gradients, **tolerance)


@pytest.mark.parametrize(("shared", "passes"), [(True, 6), (False, 10)])
def test_a_shared_trunk_sees_each_view_once(shared, passes):
    classifier, gaze = joined(shared=shared)
    stems, seen = [model.backbone.trunk[0] for model in (classifier, gaze.classifier)], []
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, _, out: seen.append(len(out)) if module in stems else None
    ):
        classifier(torch.rand(2, 3, 64, 64))
    assert sum(seen) == 2 * passes


@pytest.mark.parametrize(("front_end", "shape"), [("rblur", (96, 96)), ("rwarp", (64, 90))])
@torch.no_grad()
def test_other_shapes_of_image_give_points_on_them(front_end, shape):
    classifier, images = joined(front_end)[0], torch.randint(256, (2, 3, *shape), dtype=torch.uint8)
    path = classifier.policy(images)
    assert ((path >= 0) & (path < torch.tensor(shape[::-1]))).all()
    assert torch.equal(classifier(images), classifier(images, path))


def test_the_classifier_still_saves_copies_casts_and_trains(tmp_path):
    classifier, images = joined()[0], torch.rand(2, 3, 64, 64)
    models.save(classifier, tmp_path / "model.pt")
    assert models.load(tmp_path / "model.pt").config == classifier.config

    twin = copy.deepcopy(classifier).double()
    assert twin.policy.classifier is twin
    assert twin(images).dtype == torch.float64
    assert classifier.train().view_logits(images).shape == (2, 1, 3)


def test_nothing_is_drawn_at_random():
    classifier, images = joined()[0], torch.rand(2, 3, 64, 64)
    state = torch.get_rng_state()
    assert math.isfinite(classifier(images).sum().item())
    assert torch.equal(torch.get_rng_state(), state)


def test_wrong_pairs_are_refused():
    classifier, gaze = joined()
    with pytest.raises(ValueError, match="need a gaze model, not a Classifier"):
        use_scanpaths(classifier, classifier)
    with pytest.raises(ValueError, match="R-Blur or R-Warp"):
        use_scanpaths(small_classifier("none"), gaze)
    with pytest.raises(ValueError, match="at least 1"):
        use_scanpaths(classifier, gaze, 0)


@pytest.mark.parametrize("shared", [True, False])
def test_a_checkpoint_keeps_the_scanpaths(shared, tmp_path):
    classifier, images = joined(shared=shared, count=3)[0], torch.rand(2, 3, 64, 64)
    models.save(classifier, tmp_path / "model.pt")
    loaded = models.load(tmp_path / "model.pt")
    assert torch.equal(loaded.view_logits(images), classifier.view_logits(images))
    assert loaded.policy.shares_trunk == shared
    assert models.load(tmp_path / "model.pt", fixations="five").policy(images).shape == (2, 5, 2)


@pytest.mark.parametrize(
    "change",
    [
        lambda model, gaze: model.load_state_dict(small_classifier().state_dict()),
        lambda model, gaze: next(model.backbone.parameters()).data.neg_(),
        lambda model, gaze: model.train()(torch.rand(4, 3, 64, 64) / 4),
        lambda model, gaze: next(gaze.classifier.backbone.parameters()).neg_(),
    ],
    ids=["loaded", "edited", "norm statistics", "the gaze model's"],
)
@torch.no_grad()
def test_paths_stay_the_gaze_models_own_when_weights_change(change):
    (classifier, gaze), images = joined(count=2), torch.rand(3, 3, 64, 64)
    classifier(images)
    change(classifier, gaze)
    paths, spread = classifier.eval().policy(images), classifier.policy.spread(64)
    assert not classifier.policy.shares_trunk
    assert paths.tolist() == [one_path(classifier, gaze, image, spread, 2) for image in images]


def test_a_copy_is_freed_without_the_cycle_collector():
    classifier = joined()[0]
    gc.disable()
    try:
        for copier in (copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))):
            twin = copier(classifier)
            assert twin.policy.classifier is twin
            alive = weakref.ref(twin)
            del twin
            assert alive() is None
    finally:
        gc.enable()


def test_a_map_in_a_warps_coordinates_is_not_taken_for_the_images():
    with pytest.raises(ValueError, match="leaves pixels in place"):
        joined("log-polar")
