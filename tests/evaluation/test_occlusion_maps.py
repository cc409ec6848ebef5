from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from fovtransforms.evaluation.occlusion import draw_occlusion_map, occlusion_map


def small_model():
    layers = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Tanh(), nn.AdaptiveAvgPool2d(3), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(36, 5)).double().eval()
    model[-1].weight.data *= 20
    return model


@torch.no_grad()
def plain_loop(model, image, side, stride):
    label = model(image[None]).argmax()
    total, count = torch.zeros_like(image[0]), torch.zeros_like(image[0])
    tops, lefts = ({*range(0, n - side, stride), max(n - side, 0)} for n in image.shape[1:])
    for top in tops:
        for left in lefts:
            square, covered = np.s_[..., top : top + side, left : left + side], image.clone()
            covered[square] = image.mean((1, 2), keepdim=True)
            total[square] += model(covered[None]).softmax(1)[0, label]
            count[square] += 1
    return total / count


@pytest.mark.parametrize(
    ("shape", "side", "stride"),
    [((16, 16), 8, 4), ((13, 22), 5, 3), ((3, 17), 6, 6), ((1, 1), 4, 2)],
)
def test_equals_a_plain_loop(shape, side, stride, device):
    model, images = small_model(), torch.rand(3, 3, *shape, dtype=torch.float64)
    expected = torch.stack([plain_loop(model, image, side, stride) for image in images])
    maps = occlusion_map(
        model.to(device), images.to(device), side=side, stride=stride, chunk_size=7
    )
    torch.testing.assert_close(maps.cpu(), expected)


def test_takes_a_model_whose_output_holds_its_logits():
    model, images = small_model(), torch.rand(2, 3, 8, 8, dtype=torch.float64)
    expected = occlusion_map(model, images, side=4, stride=4)
    model.register_forward_hook(lambda _, inputs, logits: SimpleNamespace(logits=logits))
    assert torch.equal(occlusion_map(model, images, side=4, stride=4), expected)


def test_finds_the_one_pixel_that_a_model_reads():
    class Reader(nn.Module):
        def forward(self, images):
            return torch.stack([images[:, 0, 5, 9], images[:, 1, 5, 9]], 1) * 2

    images = torch.zeros(2, 3, 8, 12, dtype=torch.uint8)
    images[:, 0] = 255
    maps = occlusion_map(Reader(), images, torch.tensor([0, 1]), side=4, stride=4, colour=0.3)
    expected = torch.tensor([2.0, -2.0]).sigmoid()[:, None, None].repeat(1, 8, 12)
    expected[:, 4:, 8:] = 0.5
    torch.testing.assert_close(maps, expected)

    red = np.asarray(draw_occlusion_map(images[0], maps[0]))[..., 0]
    assert red[4:, 8:].max() < 50
    assert red[:4].min() == red[:, :8].min() == 255


def test_sees_a_chunk_at_a_time_and_leaves_the_model_as_it_was():
    model, sizes = small_model().train(), []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    images = torch.rand(6, 3, 12, 12, dtype=torch.float64)
    occlusion_map(model, images, side=4, stride=4, chunk_size=5)
    assert (max(sizes), sum(sizes)) == (5, 6 + 6 * 9)
    assert model[1].training
    assert model[1].num_batches_tracked == 0
    assert occlusion_map(model, images[:0]).shape == (0, 12, 12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"side": 4}, "leaves gaps"),
        ({"chunk_size": 0}, "chunk_size must"),
        ({"colour": (128, 128, 128)}, "colour must"),
        ({"labels": torch.tensor([0])}, "labels must"),
    ],
)
def test_refuses_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        occlusion_map(small_model(), torch.rand(2, 3, 8, 8), **options)
