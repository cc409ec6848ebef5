"""Plain `torch.onnx.export`, run by ONNX Runtime."""

import onnxruntime
import pytest
import torch
from support.catalogue import FACTORIES, photographs
from torch.testing import assert_close

import fovtransforms as fov
from fovtransforms import functional as F

# Exporting is slow, and tests/models/test_export.py has these.
FRONT_ENDS = "Foveate", "LogPolar", "CorticalWarp", "UniformBlur", "Grey", "RWarp, published"


def through_onnx(module, *examples):
    """The module as a function of tensors, whose first dimension is free."""
    batch = torch.export.Dim("batch")
    shapes = [{0: batch} for _ in examples]
    program = torch.onnx.export(module.eval(), examples, dynamic_shapes=shapes, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(*tensors):
        feeds = {i.name: x.numpy() for i, x in zip(session.get_inputs(), tensors, strict=True)}
        return torch.from_numpy(session.run(None, feeds)[0])

    return run


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images, other):
        return self.function(images, other)


class Replaying(torch.nn.Module):
    """A transform with one draw for all, since ONNX has a generator of its own."""

    def __init__(self, transform):
        super().__init__()
        self.transform = transform
        self.params = transform.draw([3, 26, 32], torch.device("cpu"))

    def forward(self, images):
        params = self.params | {"masks": images[:, 0] > 0.5}
        with fov.core.use_twins() if torch.compiler.is_exporting() else torch.no_grad():
            return self.transform.run(images, params)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FACTORIES if not name.startswith(FRONT_ENDS)])
def test_a_transform_gives_the_same_pixels_for_any_batch(name):
    module, images = Replaying(FACTORIES[name]()), photographs(3)
    assert_close(through_onnx(module, photographs(2))(images), module(images), atol=2e-5, rtol=0)


def test_a_transform_needs_no_preparation_and_keeps_drawing():
    images = photographs().expand(9, -1, -1, -1).contiguous()
    shuffled = through_onnx(torch.nn.Sequential(fov.PatchShuffle(2)), photographs(2))(images)
    assert len(shuffled.unique(dim=0)) > 1
    assert torch.equal(shuffled.flatten(1).sort().values, images.flatten(1).sort().values)


def test_nor_does_a_function_on_uint8():
    images, points = (255 * photographs(3)).byte(), 30 * torch.rand(3, 2)
    run = through_onnx(Calling(lambda x, at: F.rblur(x, at, 1)), images[:2], points[:2])
    assert_close(run(images, points), F.rblur(images, points, 1), atol=1, rtol=0)
