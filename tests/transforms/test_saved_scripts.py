"""Transforms that release 0.2.0 scripted and saved, with what they gave there after seed 1."""

import lzma
from pathlib import Path

import torch
from support.catalogue import seeded


def test_each_gives_the_same_values_and_gradients():
    with lzma.open(Path(__file__).with_name("scripted_by_0.2.0.pt.xz")) as file:
        saved = torch.jit.load(file)
    assert len(saved.results) == 11
    for name, transform in saved.named_children():
        image = saved.image.clone().requires_grad_()
        masks = [image[0] > 0.5] if name == "ForegroundComposite" else []
        result = seeded(transform, image, *masks)
        (gradient,) = torch.autograd.grad(result, image, result)
        torch.testing.assert_close(result, saved.results[name])
        torch.testing.assert_close(gradient, saved.gradients[name])
