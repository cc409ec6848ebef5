"""Adversarial attacks. Each takes a model, images in [0, 1] and labels, and returns images."""

from .fast import fast_fgsm

__all__ = ["fast_fgsm"]
