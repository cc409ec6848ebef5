import pytest
import torch
from PIL import Image
from support import plain_loops
from support.active_models import blobs, small_gfnet
from torch.nn.utils import prune
from torch.utils.flop_counter import FlopCounterMode

from fovtransforms import models
from fovtransforms.models.active import UntrainedWarning, calibrate
from fovtransforms.models.active.budget import thresholds_for_budget, thresholds_for_ratio


@pytest.mark.parametrize("shape", [(24, 24), (19, 40), (8, 8)])
def test_every_patch_and_label_equals_the_plain_loops(shape, device):
    model, images = small_gfnet().to(device), blobs(5, *shape).to(device)
    prediction = model.predict(images)
    for row, image in enumerate(images):
        logits, boxes = plain_loops.gfnet(model, image)
        assert prediction.boxes[row].tolist() == [[0, 0, *shape[::-1]], *boxes]
        assert prediction.labels[row].tolist() == logits.argmax(1).tolist()
        torch.testing.assert_close(prediction.confidences[row], logits.softmax(1).amax(1))
        torch.testing.assert_close(prediction.logits[row], logits[-1])
    assert shape == (8, 8) or len(prediction.boxes.flatten(0, 1).unique(dim=0)) > 5


def test_finished_images_leave_the_batch_and_the_rest_are_unchanged(device):
    model, images = small_gfnet().to(device), blobs(24, 24, 24).to(device)
    thresholds, exits = thresholds_for_ratio(model.predict(images).confidences.cpu(), 1.0)
    thresholds = [threshold - 1e-9 for threshold in thresholds]
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        early = model.predict(images, thresholds)
    assert early.steps.tolist() == (exits + 1).tolist()
    assert early.steps.bincount().tolist() == [0, 6, 6, 6, 6]
    assert counter.get_total_flops() == 2 * 6 * sum(model.costs())
    for row, steps in enumerate(early.steps.tolist()):
        logits, boxes = plain_loops.gfnet(model, images[row])
        torch.testing.assert_close(early.logits[row], logits[steps - 1])
        assert early.boxes[row, 1:steps].tolist() == boxes[: steps - 1]
        assert early.boxes[row, steps:].isnan().all()


def test_an_image_at_its_threshold_exits():
    model, images = small_gfnet(), blobs(1, 24, 24)
    first = model.predict(images, [2, 2, 2]).confidences[0, 0].item()
    assert model.predict(images, [first, 2, 2]).steps.tolist() == [1]


def test_thresholds_that_no_image_reaches_change_nothing(device):
    model, images = small_gfnet().to(device), blobs(3, 24, 24).to(device)
    torch.testing.assert_close(model.predict(images, [2, 2, 2]), model.predict(images))


def test_thresholds_are_ranks_among_the_images_still_running():
    confidences = torch.tensor([[9, 8, 7, 6, 5, 4, 3], [9, 1, 2, 8, 7, 6, 5], [0] * 7]).T / 16
    thresholds, exits = thresholds_for_ratio(confidences, 2.01)  # shares of about 1, 2 and 4 in 7
    assert (thresholds, exits.tolist()) == ((1e8, 9 / 16), [1, 2, 2, 2, 2, 2, 2])
    thresholds, exits = thresholds_for_ratio(confidences, 1.0)
    assert (thresholds, exits.tolist()) == ((8 / 16, 7 / 16), [0, 0, 2, 1, 1, 2, 2])


@pytest.mark.parametrize("share", [0, 0.2, 0.5, 0.9, 1])
def test_fresh_images_meet_the_budget_and_use_most_of_it(share):
    model, (seen, fresh) = small_gfnet().float(), blobs(3000, 24, 24, torch.float32).chunk(2)
    costs = torch.tensor(model.costs(), dtype=torch.float64)
    budget = torch.lerp(costs[0], costs[-1], share).item()
    thresholds = calibrate(model, [(batch,) for batch in seen.split(500)], budget)
    with torch.no_grad():
        spent = costs[model.predict(fresh, thresholds).steps - 1].mean()
    assert 0.9 * budget <= spent <= budget


def test_a_budget_under_one_glance_is_refused():
    with pytest.raises(ValueError, match="under a glance's"):
        calibrate(small_gfnet(), [], 100)


def test_gradients_pass_through_the_glance_and_the_patches(device):
    model, images = small_gfnet().to(device), blobs(1, 24, 24).to(device).requires_grad_()
    [ours] = torch.autograd.grad(model(images)[0, 0], images)
    with torch.backends.cudnn.flags(enabled=False):
        [plain] = torch.autograd.grad(plain_loops.gfnet(model, images[0])[0][-1, 0], images)
    assert ours.abs().sum() > 0
    torch.testing.assert_close(ours, plain)


def test_the_recurrences_find_their_weights_in_replicas_and_after_pruning():
    cell, inputs = small_gfnet().policy.gru, torch.rand(2, 12, dtype=torch.float64)
    expected = cell(inputs, inputs / 2)
    replica = cell._replicate_for_data_parallel()
    for name, weight in cell.named_parameters():
        setattr(replica, name, weight.clone())  # as DataParallel does
    torch.testing.assert_close(replica(inputs, inputs / 2), expected)
    torch.testing.assert_close(prune.identity(cell, "weight_ih_l0")(inputs, inputs / 2), expected)


def test_places_are_rows_then_columns():
    places = torch.tensor([[[0, 1], [1, 0], [0.5, 0.26]]])
    boxes = small_gfnet().predict(blobs(1, 18, 28), places=places).boxes
    assert boxes[0, 1:, :2].tolist() == [[20, 0], [0, 10], [5, 5]]


def test_an_untrained_policy_says_so():
    model = models.GFNet(encoder="4", patch_size=4, width=4).eval()
    assert "untrained" in repr(model)
    with pytest.warns(UntrainedWarning):
        assert model(torch.rand(1, 3, 8, 8)).shape == (1, 1000)


def test_bytes_empty_batches_and_autocast():
    model, pixels = small_gfnet().float(), (blobs(2, 30, 30) * 255).byte()
    torch.testing.assert_close(model(pixels), model(pixels / 255))
    assert model(pixels[:0]).shape == (0, 3)
    with torch.autocast("cpu", torch.bfloat16):
        assert model.predict(pixels, [0.6] * 3).boxes.dtype == torch.float32
    with pytest.raises(ValueError, match="at least 8×8"):
        model(pixels[..., :7])
    with pytest.raises(TypeError, match="prepare_images"):
        model(Image.new("RGB", (30, 30)))


@pytest.mark.parametrize(
    "change", [{"steps": 1}, {"size": 4}, {"exit_thresholds": [0.5]}, {"encoder": "xresnet"}]
)
def test_impossible_configs_are_refused(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        small_gfnet(**change)


def test_counting_costs_leaves_a_frozen_encoder_frozen():
    model = small_gfnet().train()
    model.global_encoder.eval()
    model.costs()
    assert model.local_encoder.training
    assert not model.global_encoder.training


def test_a_low_budget_is_rarely_exceeded_after_calibrating_on_few_images():
    # Confidences are uniform and independent, so a share t of those left passes a threshold t.
    costs, budget, exceeded, used = [10, 20, 30, 40, 50], 12.4, 0, 0
    for confidences in torch.rand(150, 150, 5, generator=torch.Generator().manual_seed(0)):
        thresholds = torch.tensor(thresholds_for_budget(confidences, costs, budget, 3.0))
        further = 10 * thresholds.clamp(0, 1).cumprod(0).sum().item()
        exceeded, used = exceeded + (10 + further > budget), used + further / 150
    assert exceeded <= 1
    assert used > 0.5
