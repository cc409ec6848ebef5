"""All that a user writes for a front end with weights, and for an attack."""

import torch
from torch import nn

from fovtransforms import models


@models.register_front_end("learnt-blur")
class LearntBlur(nn.Conv2d):
    def __init__(self, width=3):
        super().__init__(3, 3, width, padding="same", groups=3, bias=False)
        nn.init.constant_(self.weight, 1 / width**2)


def sign_step(model, images, labels, eps):
    images = images.clone().requires_grad_()
    [gradient] = torch.autograd.grad(nn.functional.cross_entropy(model(images), labels), images)
    return (images + eps * gradient.sign()).clamp(0, 1)
