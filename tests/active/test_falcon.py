import pytest
import torch
import torchvision
from PIL import Image
from support import plain_loops
from support.active_models import blobs, small_classifier, small_falcon
from torch import nn

from fovtransforms import models
from fovtransforms.models.active import UntrainedWarning


def assert_equals_the_plain_loop(model, images):
    """Return the threshold at which each image ended, and how many boxes it kept."""
    prediction, ends = model.predict(images), []
    scale = images.new_tensor([images.shape[3], images.shape[2]] * 2) / model.config.size
    for row, image in enumerate(images):
        kept, survivors, threshold = plain_loops.falcon(model, image, 12)
        used, search = slice(len(kept)), prediction.search
        expected = {
            "boxes": image.new_tensor([item.box for item in kept]) * scale,
            "points": image.new_tensor([item.point for item in kept]) * scale[:2],
            "labels": torch.stack([item.logits.argmax() for item in kept]),
            "confidences": image.new_tensor([item.confidence for item in kept]),
        }
        for name, values in expected.items():
            ours = getattr(prediction, name)[row]
            torch.testing.assert_close(ours[used], values)
            padding = ours[len(kept) :]
            assert (padding == -1).all() if name == "labels" else padding.isnan().all()
        torch.testing.assert_close(prediction.logits[row], kept[0].logits)
        assert prediction.fallback[row] == (not survivors)
        assert search.threshold[row] == threshold

        cells = [item.cell for item in survivors]
        assert search.survived[row].nonzero()[:, 0].tolist() == cells
        boxes = image.new_tensor([item.box for item in survivors]).view(-1, 4)
        torch.testing.assert_close(search.boxes[row, cells], boxes * scale)
        objectness = image.new_tensor([item.objectness for item in survivors])
        torch.testing.assert_close(search.objectness[row, cells], objectness)
        ends.append((threshold, len(kept) if survivors else 0))
    return ends


@pytest.mark.parametrize("shape", [(26, 26), (45, 31)])
def test_every_box_and_label_equals_the_plain_loops(shape, device):
    model = small_falcon(switch=-1.5, chunk_size=37).to(device)
    ends = assert_equals_the_plain_loop(model, blobs(4, *shape).to(device))
    assert len({kept for _, kept in ends}) > 1


def test_images_back_off_apart_and_one_with_no_survivor_is_flagged(device):
    model, images = small_falcon(switch=2.2).to(device), blobs(5, 26, 26).to(device)
    # A flat image of the colour that the network switches away from most.
    flat = torch.rand(64, 3, 1, 1).to(images).expand(-1, -1, 26, 26)
    images[2] = flat[model.dorsal(model.normalise(flat[..., :6, :6]))[:, 4].argmax()]
    ends = assert_equals_the_plain_loop(model, images)
    assert ends[2] == (0.95, 0)
    assert len({threshold for threshold, kept in ends if kept}) > 1


def test_the_papers_geometry_equals_the_plain_loop():
    model = small_falcon(switch=0.5, size=256, cell=20, steps=16)
    [(_, kept)] = assert_equals_the_plain_loop(model, blobs(1, 224, 224))
    assert kept > 0


def test_ties_go_to_the_lower_cell():
    model = small_falcon()
    for head in (
        model.dorsal.fovea_control,
        model.dorsal.saccade_control,
        model.ventral.backbone.head,
    ):
        for parameter in head.parameters():
            parameter.data.zero_()
    model.dorsal.fovea_control[-1].bias.data = torch.tensor([-1.0, 1, -1, -1]).double()
    model.dorsal.saccade_control[-1].bias.data -= 3
    [(_, kept)] = assert_equals_the_plain_loop(model, blobs(1, 26, 26))
    assert kept > 7


def test_no_glimpse_is_seen_twice_and_none_in_too_large_a_chunk():
    model, seen = small_falcon(switch=1.0, chunk_size=20), []
    for network in (model.dorsal, model.ventral):
        network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    assert (
        model.predict(blobs(3, 26, 26) + 0.01 * torch.rand(3, 3, 26, 26)).search.threshold.max()
        > 0.2
    )
    assert max(map(len, seen)) == 20
    glimpses = torch.cat([chunk.flatten(1) for chunk in seen if chunk.shape[-1] == 6])
    assert len(glimpses.unique(dim=0)) == len(glimpses)


def test_all_survivors_are_classified_on_request_and_any_bounds_top():
    model, images = small_falcon(switch=-1.5), blobs(4, 26, 26)
    kept, every = model.predict(images), model.predict(images, all_survivors=True)
    assert (every.labels >= 0).sum(1).tolist() == every.search.survived.sum(1).tolist()
    assert every.labels.shape[1] > kept.labels.shape[1]
    for label in range(3):
        bound = kept.any_bound(torch.full((4,), label))
        assert bound.tolist() == [label in row for row in kept.labels.tolist()]
    assert kept.any_bound(model(images).argmax(1)).all()


def test_gradients_are_those_of_the_top_crop():
    model, images = small_falcon(switch=-1.5), blobs(2, 26, 26).requires_grad_()
    prediction = model.predict(images)
    crops = map(plain_loops.crop, images, prediction.boxes[:, 0].long().tolist(), (12, 12))
    ours, plain = (
        torch.autograd.grad(logits[:, 0].sum(), images)[0]
        for logits in (prediction.logits, model.ventral(torch.cat(list(crops))))
    )
    assert ours.abs().sum() > 0
    torch.testing.assert_close(ours, plain)


def test_another_ventral_ranks_the_same_boxes_and_cannot_be_saved(tmp_path):
    model, images, sides = small_falcon(switch=-1.5), blobs(2, 26, 26), []
    colours = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    colours.register_forward_pre_hook(lambda _, inputs: sides.append(inputs[0].shape[-1]))
    other = model.with_ventral(colours)
    for ours, theirs in zip(model.predict(images).boxes, other.predict(images).boxes, strict=True):
        assert sorted(ours.nan_to_num().tolist()) == sorted(theirs.nan_to_num().tolist())
    assert sides == [256]
    with pytest.raises(TypeError, match="only around the `Classifier`"):
        models.save(other, tmp_path / "other.pt")


@pytest.mark.parametrize("source", ["torchvision", "timm"])
def test_a_bare_classifier_sees_the_normalisation_that_its_weights_expect(source):
    if source == "timm":
        network = pytest.importorskip("timm").create_model("test_resnet")
        statistics = [0.5] * 3, [0.5] * 3
    else:
        network = torchvision.models.shufflenet_v2_x0_5(num_classes=3)
        statistics = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    model, images, seen = small_falcon(switch=2.2, ventral_size=8), blobs(1, 26, 26), []
    network.double().register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for ventral in (network, nn.Sequential(network)):
        model.with_ventral(ventral)(images)
    bare, wrapped = seen
    assert 0 <= wrapped.min() <= wrapped.max() <= 1
    expected = torchvision.transforms.Normalize(*statistics)(wrapped)
    torch.testing.assert_close(bare, expected, atol=1e-6, rtol=0)


def test_a_shared_dorsal_network_keeps_its_shape():
    with pytest.raises(ValueError, match="width cannot change"):
        small_falcon().with_ventral(small_classifier(), width=8)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_model_in_half_precision_takes_any_size(dtype):
    model, images = small_falcon().to(dtype), blobs(1, 45, 31)
    expected = small_falcon().squash(images).to(dtype)
    torch.testing.assert_close(model.squash(images), expected, atol=0.01, rtol=0)
    assert model(images).dtype == dtype


def test_an_untrained_model_says_so_even_after_saving(tmp_path):
    fresh = models.Falcon(small_classifier(), layers="4", size=8, cell=4, glimpse_size=4)
    models.save(fresh, tmp_path / "fresh.pt")
    model = models.load(tmp_path / "fresh.pt").with_ventral(small_classifier())
    assert "untrained" in repr(model)
    with pytest.warns(UntrainedWarning, match="not those of the paper's"):
        model(torch.rand(1, 3, 8, 8))
    assert "untrained" not in repr(small_falcon())


def test_a_vgg_gives_the_same_answer_in_a_batch_as_alone():
    dorsal = models.Falcon(nn.Identity(), layers="vgg11").dorsal
    glimpses = torch.randn(33, 3, 19, 22).contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        few_at_a_time = torch.cat([dorsal(few) for few in glimpses.split(11)])
        torch.testing.assert_close(dorsal(glimpses), few_at_a_time, atol=1e-7, rtol=0)
    assert few_at_a_time.std(0).min() > 1e-5


def test_the_ventral_stays_in_evaluation_mode():
    assert not small_falcon().train().ventral.training


def test_bytes_empty_batches_and_autocast():
    model, pixels = small_falcon(switch=-1.5).float(), (blobs(2, 30, 30) * 255).byte()
    torch.testing.assert_close(model(pixels), model(pixels / 255))
    assert model(pixels[:0]).shape == (0, 3)
    with torch.autocast("cpu", torch.bfloat16):
        assert model.predict(pixels).boxes.dtype == torch.float32
    with pytest.raises(ValueError, match=r"\[B, 3, H, W\]"):
        model(pixels[0])
    with pytest.raises(TypeError, match="prepare_images"):
        model(Image.new("RGB", (30, 30)))


@pytest.mark.parametrize(
    "change",
    [{"cell": 0}, {"threshold": 0}, {"size": 4096}, {"layers": "vgg"}, {"glimpse_size": 8}],
)
def test_impossible_configs_are_refused(change):
    with pytest.raises(ValueError, match=r"must be|down to nothing"):
        models.Falcon(nn.Identity(), **change)
