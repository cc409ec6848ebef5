"""Augmentation policies."""

AUGMENTATIONS = ("randaugment", "autoaugment", "crop-flip", "none")
